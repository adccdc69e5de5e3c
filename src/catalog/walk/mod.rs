//! Takes a statement's names through the catalog to every table that it can reach.
//!
//! The walk does no I/O. Where it lacks a fact it notes the key and goes on elsewhere, so that one
//! round trip fetches all that one level of views needs; then it resumes.

mod functions;
mod names;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::facts::{Edge, FIRST_USER_OID, Fact, Key, Object, Oid, Relation, Role};
use super::store::{Known, Store};
use super::verdict::Stamp;
use super::{Reason, Resolution, SearchPath, Verdict};
use crate::freshness::{Gate, Scope, TableId};
use crate::pg::TablePattern;
use crate::sql::{Access, Call, Name, Reads};

/// What a walk works from.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub reads: &'a Reads,
    pub path: Option<&'a SearchPath>,
    pub gate: &'a Gate,
    pub store: &'a Store,
    pub tableless_functions: &'a [TablePattern],
}

/// Something still to be looked into.
#[derive(Clone, Copy)]
enum Step<'a> {
    Name(&'a Name, Access),
    Call(&'a Call),
    Relation(Oid, Access),
    Edges { of: Oid, access: Access, for_writing: bool },
    Function(Oid),
}

/// Why a step was not completed.
enum Stop {
    /// The fact that it needs has been noted as missing.
    Pending,
    Unknowable(Reason),
}

pub struct Walk<'a> {
    context: Context<'a>,
    known: Known,
    missing: HashSet<Key>,
    stamp: Stamp,
    steps: Vec<Step<'a>>,
    /// Every relation reached, with all the ways in which it is used.
    relations: HashMap<Oid, Access>,
    /// Every function and type reached.
    objects: HashSet<Object>,
    tables: BTreeSet<TableId>,
    depends_on_path: bool,
    /// For a walk that goes on past what it cannot see into: the functions that may read tables.
    unseen: Option<BTreeSet<Oid>>,
}

impl<'a> Walk<'a> {
    pub fn new(context: Context<'a>) -> Self {
        let names = context.reads.relations.iter().map(|(name, access)| Step::Name(name, *access));
        Self {
            context,
            known: Known::default(),
            missing: HashSet::new(),
            stamp: context.store.stamp(),
            steps: names.chain(context.reads.calls.iter().map(Step::Call)).collect(),
            relations: HashMap::new(),
            objects: HashSet::new(),
            tables: BTreeSet::new(),
            depends_on_path: false,
            unseen: None,
        }
    }

    /// Makes it go on where it would give up. Its verdict then has the tables that it did find.
    pub fn never_give_up(&mut self) {
        self.unseen = Some(BTreeSet::new());
    }

    /// The functions that were found and not looked into, by a walk that never gives up.
    pub fn unseen(&self) -> impl Iterator<Item = Oid> {
        self.unseen.iter().flatten().copied()
    }

    pub fn add(&mut self, object: Object) {
        self.reach(object, Access::READ);
    }

    pub fn learn(&mut self, facts: Known) {
        self.known.extend(facts);
    }

    /// Goes as far as the facts at hand allow. An error has the keys to [`Self::learn`] next.
    pub fn advance(&mut self) -> Result<Resolution, Vec<Key>> {
        let verdict = match self.take_steps().and_then(|()| self.check_hazards()) {
            Err(Stop::Pending) => return Err(self.missing.drain().collect()),
            Err(Stop::Unknowable(reason)) => Verdict::All(reason),
            Ok(()) if !self.tables.is_empty() => {
                Verdict::Tables(Scope::Tables(self.tables.iter().copied().collect()))
            }
            Ok(()) if self.context.reads.has_other_purpose || !self.relations.is_empty() => {
                Verdict::NoWait
            }
            Ok(()) => Verdict::NoTable,
        };
        let depends_on_path =
            self.depends_on_path && (verdict.scope().is_some() || self.unseen.is_some());
        Ok(Resolution { verdict, depends_on_path, stamp: Some(self.stamp) })
    }

    fn take_steps(&mut self) -> Result<(), Stop> {
        // Asked for now, it shares the first round trip.
        let hazards = self.fact(Key::Hazards);
        let mut pending = Vec::new();
        while let Some(step) = self.steps.pop() {
            match self.take(step) {
                Err(Stop::Pending) => pending.push(step),
                Err(Stop::Unknowable(_)) if self.unseen.is_some() => {}
                outcome => outcome?,
            }
        }
        self.steps = pending;
        if self.steps.is_empty() { hazards.map(drop) } else { Err(Stop::Pending) }
    }

    fn take(&mut self, step: Step<'a>) -> Result<(), Stop> {
        match step {
            Step::Name(name, access) => self.name(name, access),
            Step::Call(call) => self.call(call),
            Step::Relation(oid, access) => {
                let fact = self.fact(Key::Relation(oid))?;
                let dropped = Stop::Unknowable(Reason::UnresolvedName);
                self.relation(fact.relations.first().ok_or(dropped)?, access)
            }
            Step::Edges { of, access, for_writing } => {
                let key = if for_writing { Key::WriteEdges(of) } else { Key::ReadEdges(of) };
                self.fact(key)?.edges.iter().for_each(|edge| self.take_edge(edge, access));
                Ok(())
            }
            Step::Function(oid) => {
                let fact = self.fact(Key::Function(oid))?;
                self.function(fact.functions.first().ok_or(Stop::Unknowable(Reason::Function))?)
            }
        }
    }

    fn fact(&mut self, key: Key) -> Result<Arc<Fact>, Stop> {
        let Some(entry) = self.known.get(&key).cloned().or_else(|| self.context.store.get(&key))
        else {
            self.missing.insert(key);
            return Err(Stop::Pending);
        };
        self.stamp = self.stamp.older(entry.1);
        Ok(Arc::clone(&self.known.entry(key).or_insert(entry).0))
    }

    fn relation(&mut self, relation: &Relation, mut access: Access) -> Result<(), Stop> {
        let Relation { oid, is_partitioned, has_read_edges, may_lead_back, .. } = *relation;
        if may_lead_back && access.has_any(Access::SCAN) {
            return Err(Stop::Unknowable(Reason::ForeignTable));
        }
        if is_partitioned && access.has_any(Access::INSERT.and(Access::UPDATE)) {
            // New rows go to a partition, and an update can move a row from one to another.
            let moves = if access.has_any(Access::UPDATE) { Access::WRITE } else { Access::INSERT };
            access = access.and(Access::DESCEND).and(moves);
        }
        let before = self.relations.get(&oid).copied();
        let access = before.map_or(access, |before| before.and(access));
        self.relations.insert(oid, access);
        if before == Some(access) || oid < FIRST_USER_OID {
            return Ok(());
        }
        if access.has_any(Access::SCAN) {
            let (gate, descends) = (self.context.gate, access.has_any(Access::DESCEND));
            let table = gate.names.table_at(oid, &relation.name);
            self.tables
                .extend(table.filter(|_| descends).and_then(|id| gate.names.missing_children(id)));
            self.tables.extend(table);
        }
        if has_read_edges {
            self.steps.push(Step::Edges { of: oid, access, for_writing: false });
        }
        if access.has_any(Access::WRITE) {
            self.steps.push(Step::Edges { of: oid, access, for_writing: true });
        }
        Ok(())
    }

    fn take_edge(&mut self, edge: &Edge, access: Access) {
        if access.has_any(edge.when) {
            let onward = match edge.role {
                Role::Child => access,
                Role::Base => access.and(Access::READ),
                Role::Read => Access::READ,
                Role::Changed => Access::READ.and(Access::WRITE),
            };
            self.reach(edge.to, onward);
        }
    }

    fn reach(&mut self, object: Object, access: Access) {
        match object {
            Object::Relation(oid) => self.steps.push(Step::Relation(oid, access)),
            Object::Function(oid) if self.objects.insert(object) => {
                self.steps.push(Step::Function(oid));
            }
            _ => _ = self.objects.insert(object),
        }
    }
}
