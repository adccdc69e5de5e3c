//! Which of the target's objects are ours, and which versions of the source's they are.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::control::{self, ObjectRow};
use crate::pg::Session;
use crate::sync::inventory::{Address, Catalog, Grant, Object};
use crate::sync::model::{ObjectKey, Result, SyncError};

/// This is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// For a table, this has the source's name.
    pub key: ObjectKey,
    /// Where it is on the target. That outlasts a change of its name, but means something only while
    /// the control schema is the one that `home` names.
    pub address: Address,
    home: String,
    pub source_oid: u32,
    /// The digests of both stamps when it was made. The source's is empty if it is unfit for reading.
    pub source: String,
    pub target: String,
    /// Whether its owner on the source could have run anything as our role anyway.
    pub is_trusted: bool,
    /// The names of a table's policies that are ours.
    pub policies: BTreeSet<String>,
    /// Where we have put comments, as in `Rights::comments`.
    pub commented: BTreeSet<String>,
    /// Its grants to roles that only the target has, which it gets back if it has to be made again.
    pub local_grants: BTreeSet<Grant>,
}

pub struct Ledger {
    pub records: BTreeMap<ObjectKey, Record>,
    stored: BTreeMap<ObjectKey, Record>,
    home: String,
    /// Those that have been made since the target was last listed.
    fresh: BTreeSet<ObjectKey>,
    /// The records as they were when the pass began.
    pub initial: BTreeMap<ObjectKey, Record>,
}

impl Ledger {
    pub async fn read(target: &Session) -> Result<Self> {
        let (records, home) = control::read_objects::<Record>(target).await?;
        let records = BTreeMap::from_iter(records.into_iter().map(|it| (it.key.clone(), it)));
        Ok(Self {
            stored: records.clone(),
            initial: records.clone(),
            records,
            home,
            fresh: BTreeSet::new(),
        })
    }

    /// Whether `actual` is what we made of `wanted` as it is now.
    pub fn is_current(&self, wanted: &Object, actual: Option<&Object>) -> bool {
        self.records.get(&wanted.key).zip(actual).is_some_and(|(record, actual)| {
            record.source == wanted.digest() && record.target == actual.digest()
        })
    }

    /// Takes charge of `actual`, which is yet to be made like `wanted`.
    pub fn adopt(&mut self, wanted: &Object, actual: Option<&Object>) -> &mut Record {
        self.records.entry(wanted.key.clone()).or_insert_with(|| Record {
            key: wanted.key.clone(),
            address: actual.map(|actual| actual.address).unwrap_or_default(),
            home: self.home.clone(),
            source_oid: wanted.oid(),
            source: String::new(),
            target: actual.map(Object::digest).unwrap_or_default(),
            is_trusted: false,
            policies: BTreeSet::new(),
            commented: BTreeSet::new(),
            local_grants: BTreeSet::new(),
        })
    }

    /// Says that the target's object of that name is now `wanted`.
    pub fn note_made(&mut self, wanted: &Object, is_trusted: bool) -> &mut Record {
        self.fresh.insert(wanted.key.clone());
        let record = self.adopt(wanted, None);
        (record.source_oid, record.source, record.is_trusted) =
            (wanted.oid(), wanted.digest(), is_trusted);
        record
    }

    /// Says that the object is not to be taken for any version of the source's.
    pub fn note_unfit(&mut self, key: &ObjectKey) {
        self.records.entry(key.clone()).and_modify(|record| record.source.clear());
    }

    /// Finds each record's object in a new listing of the target, and forgets those that are gone.
    /// After an error, the pass must be undone.
    pub fn locate(&mut self, present: &Catalog) -> Result<()> {
        let by_address =
            HashMap::from_iter(present.objects.iter().map(|(key, it)| (it.address, key)));
        for (key, mut record) in std::mem::take(&mut self.records) {
            let is_fresh = self.fresh.remove(&key);
            let has_address = record.home == self.home && record.address != Address::default();
            let at_address = by_address.get(&record.address).copied().filter(|_| has_address);
            // If it has another name by now, our statement has met a namesake, or has made one.
            if is_fresh && at_address.is_some_and(|now| *now != key) {
                return Err(SyncError::later(format!(
                    "{} was renamed as it was replaced",
                    key.described()
                )));
            }
            let key = if is_fresh || !has_address { Some(&key) } else { at_address };
            let Some((key, actual)) = key.and_then(|key| present.objects.get_key_value(key)) else {
                continue;
            };
            (record.key, record.address) = (key.clone(), actual.address);
            record.home.clone_from(&self.home);
            if is_fresh {
                record.target = actual.digest();
            }
            self.records.insert(key.clone(), record);
        }
        Ok(())
    }

    /// Stores what has changed, in the session's transaction.
    pub async fn save(&mut self, target: &Session) -> Result<()> {
        let identity = |key: &ObjectKey| serde_json::json!(key).to_string();
        let outdated = self.stored.values().filter(|it| self.records.get(&it.key) != Some(it));
        let changed = self.records.values().filter(|it| self.stored.get(&it.key) != Some(it));
        let rows = changed.map(|record| {
            let (catalog, oid) = record.address;
            ObjectRow {
                identity: identity(&record.key),
                catalog,
                oid,
                name: &record.key.name.name,
                record,
            }
        });
        let (outdated, rows) =
            (Vec::from_iter(outdated.map(|it| identity(&it.key))), Vec::from_iter(rows));
        if !(outdated.is_empty() && rows.is_empty()) {
            control::mark(target).await?;
            control::save_objects(target, &outdated, &rows).await?;
            self.stored.clone_from(&self.records);
        }
        Ok(())
    }
}
