//! Takes a statement's names through the catalog to every table that it can reach.
//!
//! The walk does no I/O. Where it lacks a fact it notes the key and goes on elsewhere, so that one
//! round trip fetches all that one level of views needs; then it resumes.
//!
//! The names in a function's body are looked up when it runs. So each step carries the search path
//! that would be in force there, or none if that is in doubt: then a name means all that have it.

mod bodies;
mod effects;
mod functions;
mod names;
mod objects;
mod proof;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::facts::{Edge, FIRST_USER_OID, Fact, Key, Object, Oid, Relation, Role};
use super::proof::{Objection, Proof};
use super::readings::{Reading, Readings, Source};
use super::store::{Known, Store};
use super::verdict::Stamp;
use super::{Reason, Resolution, SearchPath, Verdict};
use crate::freshness::{Gate, Names, ObjectClass, Scope, TableId};
use crate::pg::TablePattern;
use crate::sql::{Access, Call, Doubt, Effects, Name, Reads};

type Path<'a> = Option<&'a SearchPath>;

/// What a walk works from.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub gate: &'a Gate,
    /// The gate's, or none if only the catalog counts.
    pub names: &'a Names,
    pub store: &'a Store,
    pub readings: &'a Readings,
    /// Those that the operator vouches for, as far as the walk's goal is concerned.
    pub listed_functions: &'a [TablePattern],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Every table that may be read. It gives up at the first thing that it cannot see into.
    Wait,
    /// The tables that are seen to be read. It gives up only at computed SQL, and at its limits.
    Trace,
    /// What may be left in the session. What it cannot see into, it notes as a doubt.
    Effects,
    /// Whether it may run on a replica. What it cannot see into, it notes as an objection.
    Proof,
}

/// What a walk needs before it can go on.
pub enum Lack {
    Facts(Vec<Key>),
    Readings(Vec<Source>),
}

/// Something still to be looked into.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Step {
    Name(Name, Access),
    Call(Call),
    Relation(Oid, Access),
    Edges {
        of: Oid,
        access: Access,
        for_writing: bool,
    },
    Function(Oid),
    Body(Oid),
    /// Whether an IMMUTABLE function is what it says.
    Folding(Oid),
}

/// Why a step was not completed.
enum Stop {
    /// What it needs has been noted as missing.
    Pending,
    Unknowable(Reason),
}

pub struct Walk<'a> {
    context: Context<'a>,
    goal: Goal,
    known: Known,
    missing: HashSet<Key>,
    read: HashMap<Source, Reading>,
    unread: HashSet<Source>,
    stamp: Stamp,
    steps: Vec<(Step, Option<SearchPath>)>,
    /// No step is taken twice, which ends recursion among views, triggers and functions.
    seen: HashSet<(Step, Option<SearchPath>)>,
    /// All that the statement and the bodies name.
    reads: Reads,
    /// Every relation reached, with all the ways in which it is used.
    relations: HashMap<Oid, Access>,
    /// Every function and type reached.
    objects: HashSet<Object>,
    /// How many bodies have been entered.
    bodies: usize,
    /// Something that was reached can change the search path.
    sets_config: bool,
    tables: BTreeSet<TableId>,
    depends_on_path: bool,
    pub effects: Effects,
    proof: Proof,
}

impl<'a> Walk<'a> {
    pub fn new(context: Context<'a>, goal: Goal) -> Self {
        Self {
            context,
            goal,
            known: Known::default(),
            missing: HashSet::new(),
            read: HashMap::new(),
            unread: HashSet::new(),
            stamp: context.store.stamp(),
            steps: Vec::new(),
            seen: HashSet::new(),
            reads: Reads::default(),
            relations: HashMap::new(),
            objects: HashSet::new(),
            bodies: 0,
            sets_config: false,
            tables: BTreeSet::new(),
            depends_on_path: false,
            effects: Effects::default(),
            proof: Proof::default(),
        }
    }

    /// Takes on all that a statement or a body names.
    pub fn enter(&mut self, reads: &Reads, path: Path) {
        let for_cursor = path.filter(|_| reads.opens_cursor).map(SearchPath::for_cursor);
        let names = reads.relations.iter().map(|(name, access)| Step::Name(name.clone(), *access));
        for step in names.chain(reads.calls.iter().cloned().map(Step::Call)) {
            self.plan(step, for_cursor.as_ref().or(path));
        }
        self.reads.merge(reads);
    }

    /// Takes on a FunctionCall message.
    pub fn enter_function(&mut self, oid: Oid, path: Path) {
        self.reads.has_other_purpose = true;
        self.reach(Object::Function(oid), Access::READ, path);
    }

    pub fn learn_facts(&mut self, facts: Known) {
        self.known.extend(facts);
    }

    pub fn learn_readings(&mut self, readings: HashMap<Source, Reading>) {
        self.read.extend(readings);
    }

    /// Goes as far as what is at hand allows. An error has what it must learn next.
    pub fn advance(&mut self) -> Result<Resolution, Lack> {
        let verdict = match self.run() {
            Err(Stop::Pending) if self.unread.is_empty() => {
                return Err(Lack::Facts(self.missing.drain().collect()));
            }
            Err(Stop::Pending) => return Err(Lack::Readings(self.unread.drain().collect())),
            Err(Stop::Unknowable(reason)) => Verdict::All(reason),
            Ok(()) if !self.tables.is_empty() => {
                Verdict::Tables(Scope::Tables(self.tables.iter().copied().collect()))
            }
            Ok(()) if self.reads.has_other_purpose || !self.relations.is_empty() => Verdict::NoWait,
            Ok(()) => Verdict::NoTable,
        };
        let depends_on_path = self.depends_on_path && verdict.scope().is_some();
        Ok(Resolution { verdict, depends_on_path, stamp: Some(self.stamp) })
    }

    fn run(&mut self) -> Result<(), Stop> {
        loop {
            self.take_steps()?;
            self.check_hazards()?;
            if self.steps.is_empty() {
                break;
            }
        }
        self.operators_as_objects();
        let is_lost = match self.goal {
            // The path may change before a body runs, or in it for the statements to come.
            Goal::Wait => self.sets_config && self.bodies > 0,
            Goal::Trace => self.reads.computes_sql,
            Goal::Effects | Goal::Proof => false,
        };
        if is_lost { Err(Stop::Unknowable(Reason::Function)) } else { Ok(()) }
    }

    fn take_steps(&mut self) -> Result<(), Stop> {
        // Asked for now, these share the first round trip.
        let server = if self.goal == Goal::Proof { self.server_in_proof() } else { Ok(()) };
        let hazards = self.fact(Key::Hazards).and(server);
        let mut pending = Vec::new();
        while let Some((step, path)) = self.steps.pop() {
            match self.take(&step, path.as_ref()) {
                Err(Stop::Pending) => pending.push((step, path)),
                Err(Stop::Unknowable(why))
                    if self.goal == Goal::Proof && why != Reason::TooComplex =>
                {
                    self.proof.object(if why == Reason::Function {
                        Objection::Function
                    } else {
                        Objection::Unproven
                    });
                }
                Err(Stop::Unknowable(Reason::UnresolvedName)) if self.goal != Goal::Wait => {}
                Err(Stop::Unknowable(why))
                    if self.goal != Goal::Wait && why != Reason::TooComplex =>
                {
                    self.effects.suspect(Doubt::UnseenSql);
                }
                outcome => outcome?,
            }
        }
        self.steps = pending;
        if self.steps.is_empty() { hazards } else { Err(Stop::Pending) }
    }

    fn plan(&mut self, step: Step, path: Path) {
        let step = (step, path.cloned());
        if self.seen.insert(step.clone()) {
            self.steps.push(step);
        }
    }

    fn take(&mut self, step: &Step, path: Path) -> Result<(), Stop> {
        match *step {
            Step::Name(ref name, access) => self.name(name, access, path),
            Step::Call(ref call) => self.call(call, path),
            Step::Relation(oid, access) => {
                let fact = self.fact(Key::Relation(oid))?;
                let dropped = Stop::Unknowable(Reason::UnresolvedName);
                self.relation(fact.relations.first().ok_or(dropped)?, access, path)
            }
            Step::Edges { of, access, for_writing } => {
                let key = if for_writing { Key::WriteEdges(of) } else { Key::ReadEdges(of) };
                let fact = self.fact(key)?;
                fact.edges.iter().for_each(|edge| self.take_edge(edge, access, path));
                let quirks = fact.quirks.iter().filter(|(when, _)| access.has_any(*when));
                quirks.for_each(|(_, quirks)| self.proof.quirks.merge(quirks));
                Ok(())
            }
            Step::Function(oid) => {
                let fact = self.fact(Key::Function(oid))?;
                let dropped = Stop::Unknowable(Reason::Function);
                self.function(fact.functions.first().ok_or(dropped)?, false, path)
            }
            Step::Body(oid) if self.goal == Goal::Effects => self.body_effects(oid),
            Step::Body(oid) => self.body(oid, path),
            Step::Folding(oid) => self.folding_in_proof(oid),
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

    /// Every relation that the walk reaches comes through here.
    fn relation(
        &mut self,
        relation: &Relation,
        mut access: Access,
        path: Path,
    ) -> Result<(), Stop> {
        let Relation { oid, is_partitioned, has_read_edges, may_lead_back, .. } = *relation;
        if self.goal == Goal::Proof && !self.relation_in_proof(relation, access) {
            return Ok(());
        }
        if may_lead_back && access.has_any(Access::SCAN) && self.goal != Goal::Effects {
            return Err(Stop::Unknowable(Reason::ForeignTable));
        }
        if is_partitioned && access.has_any(Access::INSERT.and(Access::UPDATE)) {
            // New rows go to a partition, and an update can move a row from one to another.
            let moves = if access.has_any(Access::UPDATE) { Access::WRITE } else { Access::INSERT };
            access = access.and(Access::DESCEND).and(moves);
        }
        self.relations.entry(oid).and_modify(|known| *known = known.and(access)).or_insert(access);
        if oid < FIRST_USER_OID {
            self.sets_config |=
                access.has_any(Access::UPDATE) && relation.name.name == "pg_settings";
            return Ok(());
        }
        if access.has_any(Access::SCAN) {
            let (names, descends) = (self.context.names, access.has_any(Access::DESCEND));
            let table = names.table_at(oid, &relation.name);
            self.tables
                .extend(table.filter(|_| descends).and_then(|id| names.missing_children(id)));
            self.tables.extend(table);
            self.objects_named(
                ObjectClass::Relation,
                Some(&relation.name.schema),
                &relation.name.name,
            );
            if has_read_edges {
                self.rests_on_schema();
            }
        }
        if has_read_edges {
            self.plan(Step::Edges { of: oid, access, for_writing: false }, path);
        }
        if access.has_any(Access::WRITE) {
            self.plan(Step::Edges { of: oid, access, for_writing: true }, path);
        }
        Ok(())
    }

    fn take_edge(&mut self, edge: &Edge, access: Access, path: Path) {
        if access.has_any(edge.when) && !self.is_accounted_for(edge.to) {
            let onward = match edge.role {
                Role::Child => access,
                Role::Base => access.and(Access::READ),
                Role::Read => Access::READ,
                Role::Changed => Access::READ.and(Access::WRITE),
            };
            // A cascade and a REFRESH run as the owner, and a deferred trigger runs later.
            let keeps_path = edge.role != Role::Changed && !access.has_any(Access::REFRESH);
            self.reach(edge.to, onward, path.filter(|_| keeps_path));
        }
    }

    /// Whether a call in a tree has been dealt with when the tree was read.
    fn is_accounted_for(&self, object: Object) -> bool {
        self.goal == Goal::Proof && proof::reads_setting(object)
    }

    fn reach(&mut self, object: Object, access: Access, path: Path) {
        match object {
            Object::Relation(oid) => return self.plan(Step::Relation(oid, access), path),
            Object::Function(oid) => self.plan(Step::Function(oid), path),
            Object::Type(_) => {}
        }
        self.objects.insert(object);
    }
}
