//! Gives the target what a table's columns and indexes are made of: extensions, collations, types.
//!
//! Tables share a type, but each is kept in step at its own pace, and each is told of every
//! change to that type. If a late table repeated a change, it would alter the others' values. So the
//! type's comment has a [`Record`] of the source's version that it is, written in the transaction
//! that alters it, and under one lock. A type only moves forward, from its recorded version, by the
//! source's ids for its members. A late table leaves it alone, and is loaded again if the rows that
//! it has applied meanwhile could have been read with a later meaning.

mod collations;
mod domains;
mod moment;
mod present;
mod record;
mod statements;

use tokio_postgres::Error;
use tokio_postgres::error::SqlState;

use super::ddl::{CREATION_LOCK, is_true, renaming};
use super::{Ddl, TYPE_MARK, name_dependents, provide_schema};
use crate::pg::{Lsn, TableName, describe_error, quote_ident};
use crate::sync::model::{Result, Shape, SyncError, UserType};
use present::{Present, commenting};
use record::{Parts, Record};

pub use moment::Moment;

/// Creates what `new` needs and the target lacks, and carries over what changed since `old`.
/// A new enum label can be used only once the transaction has committed.
pub async fn provide(ddl: Ddl<'_>, old: &Shape, new: &Shape, moment: Moment<'_>) -> Result<()> {
    let is_as_before = (&old.extensions, &old.collations, &old.types)
        == (&new.extensions, &new.collations, &new.types);
    if new.extensions.is_empty() && new.collations.is_empty() && new.types.is_empty()
        || is_as_before && matches!(moment, Moment::Change { .. })
    {
        return Ok(());
    }
    let begin = format!("SELECT pg_current_xact_id()::text FROM ({CREATION_LOCK}) locked");
    let transaction: String = ddl.session.query_one(&begin, &[]).await?.get(0);
    for extension in &new.extensions {
        provide_extension(ddl, extension).await?;
    }
    for collation in &new.collations {
        collations::provide(ddl, &old.collations, collation, moment).await?;
    }
    for wanted in &new.types {
        let before = old.types.iter().find(|before| before.oid == wanted.oid);
        Provision { ddl, moment, transaction: &transaction, old, new, before, wanted }
            .run()
            .await?;
    }
    Ok(())
}

async fn provide_extension(ddl: Ddl<'_>, extension: &TableName) -> Result<()> {
    let TableName { schema, name } = extension;
    if is_true(ddl, "EXISTS (SELECT FROM pg_extension WHERE extname = $1::text)", name).await? {
        return Ok(());
    }
    provide_schema(ddl, schema).await?;
    let (name, schema) = (quote_ident(name), quote_ident(schema));
    match ddl.run(&format!("CREATE EXTENSION {name} SCHEMA {schema} CASCADE")).await {
        Err(error) if error.code() == Some(&SqlState::DUPLICATE_TABLE) => Err(SyncError::refused(
            SqlState::DUPLICATE_TABLE,
            format!("the target cannot create the extension {name}: {}", describe_error(&error)),
            "Drop that table on the target; if it is synchronized, with REMOVE TABLE … WITH (drop_target = true).",
        )),
        created => Ok(created?),
    }
}

/// The work on one type.
struct Provision<'a> {
    ddl: Ddl<'a>,
    moment: Moment<'a>,
    /// The ID of the target's transaction.
    transaction: &'a str,
    old: &'a Shape,
    new: &'a Shape,
    /// The same type in `old`.
    before: Option<&'a UserType>,
    wanted: &'a UserType,
}

impl Provision<'_> {
    async fn run(&self) -> Result<()> {
        let Self { ddl, moment, before, wanted, .. } = *self;
        provide_schema(ddl, &wanted.name.schema).await?;
        self.rename().await?;
        let Some(present) = self.read(&wanted.name).await? else {
            return self.create().await;
        };
        let is_same_type = present.record.as_ref().map(|record| record.source == wanted.oid);
        match moment {
            Moment::Adding if present.is_used && is_same_type == Some(true) => return Ok(()),
            Moment::Change { .. } if present.is_used && present.has_replaced_part() => {
                return Err(self.needs_load());
            }
            Moment::Change { .. } if before == Some(wanted) => return Ok(()),
            Moment::Change { commit }
                if self.may_have_misread(&present, commit) || self.was_missed(&present, commit) =>
            {
                return Err(self.needs_load());
            }
            _ => {}
        }
        if self.is_ahead(&present) {
            self.relax(&present).await?;
            return match moment {
                Moment::Change { .. } if is_same_type == Some(true) => Ok(()),
                Moment::Change { .. } => Err(self.needs_load()),
                _ if present.fits(wanted) => Ok(()),
                _ => Err(SyncError::Later(format!(
                    "its type {} was altered on the source as its load began",
                    wanted.name
                ))),
            };
        }
        // Other tables keep a type that cannot be made to fit just as it was.
        ddl.session.batch_execute("SAVEPOINT altering").await?;
        if present.kind.starts_with(wanted.kind) && self.alter(&present).await? {
            return Ok(ddl.session.batch_execute("RELEASE altering").await?);
        }
        ddl.session.batch_execute("ROLLBACK TO altering; RELEASE altering").await?;
        match moment {
            Moment::Change { .. } if present.is_used || !present.is_ours() => {
                Err(self.needs_load())
            }
            _ if present.is_ours() => {
                present.set_aside(ddl, &wanted.name).await?;
                self.create().await
            }
            _ => Err(SyncError::refused(
                SqlState::DATATYPE_MISMATCH,
                self.needs_load().to_string(),
                "Rename or drop it on the target; Freshgate then creates its own.",
            )),
        }
    }

    /// A record from a position that the source has not reached is of another source, or of this one
    /// before it was restored from a backup.
    async fn read(&self, name: &TableName) -> Result<Option<Present>, Error> {
        let mut present = Present::read(self.ddl, name).await?;
        if let (Some(present), Moment::Load { until, source }) = (&mut present, self.moment)
            && present.record.as_ref().is_some_and(|record| record.position >= until)
        {
            let end: Lsn =
                source.query_one("SELECT pg_current_wal_insert_lsn()", &[]).await?.get(0);
            if let Some(record) = present.record.as_mut().filter(|record| record.position > end) {
                *record = Record::default();
            }
        }
        Ok(present)
    }

    /// A type in use under the new name was renamed for another table. An unused one is left over
    /// from a type that the source has dropped.
    async fn rename(&self) -> Result<(), Error> {
        let to = &self.wanted.name;
        let Some(from) = self.before.map(|before| &before.name).filter(|from| *from != to) else {
            return Ok(());
        };
        let is_due = |record: &Record| {
            record.source == self.wanted.oid && record.position <= self.moment.position()
        };
        if !self.read(from).await?.is_some_and(|found| found.record.as_ref().is_none_or(is_due)) {
            return Ok(());
        }
        match Present::read(self.ddl, to).await? {
            Some(taken) if taken.is_used || !taken.is_ours() => return Ok(()),
            Some(leftover) => leftover.set_aside(self.ddl, to).await?,
            None => {}
        }
        self.ddl.run_all(&renaming("TYPE", from, to)).await
    }

    /// The tables of one batch apply each change together, so none of them is ahead of another.
    fn may_have_misread(&self, present: &Present, commit: Lsn) -> bool {
        self.before.zip(present.record.as_ref()).is_some_and(|(before, record)| {
            record.source != before.oid
                || record.transaction != self.transaction
                    && record.may_have_misread(before, self.wanted, commit)
        })
    }

    /// Whether a load has recorded a later position without this change, which its snapshot did not
    /// see yet. Or else the change was undone since.
    fn was_missed(&self, present: &Present, commit: Lsn) -> bool {
        self.before.zip(present.record.as_ref()).is_some_and(|(before, record)| {
            record.position > commit
                && before.has_parts(&record.parts)
                && !self.wanted.has_parts(&record.parts)
        })
    }

    /// One commit can alter a type several times. To repeat those steps from the recorded version
    /// does no harm, since they all become visible at once.
    fn is_ahead(&self, present: &Present) -> bool {
        present.record.as_ref().is_some_and(|record| match self.moment {
            Moment::Adding => false,
            Moment::Change { commit } if record.position == commit => {
                !self.before.is_some_and(|before| before.has_parts(&record.parts))
            }
            moment => record.position > moment.position(),
        })
    }

    /// Which of the source's members the present ones are, if that is known. A user may have made
    /// the type, or altered it since it was recorded.
    fn known_parts(&self, present: &Present) -> Option<Parts> {
        let recorded = match &present.record {
            Some(record) if record.source != self.wanted.oid => return None,
            record => record.as_ref().map(|record| record.parts.clone()),
        };
        let is_current = |parts: &Parts| parts.iter().map(|(_, name)| name).eq(&present.members);
        recorded.into_iter().chain(self.before.map(UserType::own_parts)).find(is_current)
    }

    /// False if the type does not fit afterwards.
    async fn alter(&self, present: &Present) -> Result<bool> {
        let Self { ddl, moment, before, wanted, .. } = *self;
        let known = self.known_parts(present);
        if let (Moment::Change { .. }, Some(before)) = (moment, before) {
            // Adding a table records no position, so it may have brought later changes, which must stay.
            let is_expected = |parts: &Parts| before.has_parts(parts) || wanted.has_parts(parts);
            if !known.as_ref().is_none_or(is_expected) {
                return Ok(false);
            }
        }
        let by_id = known.and_then(|parts| statements::alterations(&parts, wanted));
        let by_name = wanted.identify(&present.members);
        // Names alone do not tell what the values of rows that stay have come to mean.
        if by_id.is_none()
            && matches!(moment, Moment::Change { .. })
            && before.is_some_and(|before| before.is_respelled_in(wanted))
            && by_name != wanted.own_parts()
        {
            return Ok(false);
        }
        let alterations = by_id.or_else(|| statements::alterations(&by_name, wanted));
        let alterations = alterations.unwrap_or_default();
        ddl.run_all(&alterations).await.map_err(name_dependents)?;
        self.relax(present).await?;
        let altered = Present::read(ddl, &wanted.name).await?.filter(|found| found.fits(wanted));
        let Some(Present { members, .. }) = altered else { return Ok(false) };
        if members.len() > wanted.parts().len() && self.must_be_exact(present) {
            return Ok(false);
        }
        // A user's type gets no comment of ours until we alter it.
        if present.is_ours() || present.record.is_some() || !alterations.is_empty() {
            let (parts, position) = (wanted.identify(&members), moment.position());
            let earlier = present.record.clone().filter(|record| record.source == wanted.oid);
            let earlier = earlier.unwrap_or_else(|| {
                let parts = self.known_parts(present).unwrap_or(by_name);
                Record::first(wanted.oid, parts, position, self.transaction)
            });
            let record = earlier.next(wanted.kind, parts, position, self.transaction);
            ddl.run(&commenting(&wanted.name, &present.comment, &record)).await?;
        }
        Ok(true)
    }

    /// An enum cannot lose labels, so it is made anew for a type that has replaced it on the source.
    fn must_be_exact(&self, present: &Present) -> bool {
        let UserType { oid, name, .. } = self.wanted;
        let is_replaced = match &present.record {
            Some(record) => record.source != *oid,
            None => self.old.types.iter().any(|old| old.name == *name && old.oid != *oid),
        };
        present.is_ours() && (is_replaced || !present.is_used)
    }

    async fn relax(&self, present: &Present) -> Result<()> {
        if self.wanted.kind != 'd' || present.kind != "d" {
            return Ok(());
        }
        domains::relax(self.ddl, present, (self.before, self.wanted), self.new.locale.as_ref())
            .await
    }

    async fn create(&self) -> Result<()> {
        let Self { ddl, wanted, transaction, .. } = *self;
        let record =
            Record::first(wanted.oid, wanted.own_parts(), self.moment.position(), transaction);
        ddl.run_all(&[statements::creation(wanted), commenting(&wanted.name, TYPE_MARK, &record)])
            .await?;
        if wanted.kind == 'd' {
            domains::constrain(ddl, wanted).await;
            if let Some(created) = Present::read(ddl, &wanted.name).await? {
                self.relax(&created).await?;
            }
        }
        Ok(())
    }

    fn needs_load(&self) -> SyncError {
        let name = &self.wanted.name;
        SyncError::NeedsLoad(format!("the target's type {name} differs from the source's"))
    }
}
