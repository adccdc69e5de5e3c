//! Which of the source's functions may run in our own sessions.
//!
//! An index, a generated column or a domain's check calls its functions as whoever writes the row,
//! and on the target that is our role. PostgreSQL admits only IMMUTABLE functions there, but takes
//! their owners' word for it. So a function whose owner is no superuser keeps that label only if it
//! is *pure*: it reads no table, runs no dynamic SQL, and calls nothing that has effects or is not pure
//! itself. Others are made STABLE, which changes none of their answers.
//!
//! A function that a table already uses is never replaced by one that is not IMMUTABLE and pure. It is
//! dropped, or else gets the body [`REFUSAL`] for as long as it is used.
//!
//! Calls go by name alone, in any schema. The target's older versions count too, since those stay in
//! use until their tables have caught up.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::oneshot;

use crate::pg::{Session, as_typed};
use crate::sql::{Language, Reads};
use crate::sync::inventory::{Code, Object};
use crate::sync::model::{ObjectKey, ObjectKind, Result, SyncError};

/// The target's functions that have effects, or that show what only our role may see.
const RISKY: &str = "SELECT DISTINCT proname::text FROM pg_proc WHERE provolatile = 'v' AND prosrc <> $1
    OR oid < 16384 AND provolatile = 's' AND proname ~ '_to_xml|^current_setting$|^pg_(?!typeof|column_size)'";

/// A statement can use these without spelling them, as IN does.
const IMPLIED_OPERATORS: [&str; 6] = ["=", "<>", "<", ">", "<=", ">="];

/// The body of a function that must not run, and that cannot be dropped. One that has it on the source
/// is not copied, since its default arguments could call anything.
pub const REFUSAL: &str = "BEGIN RAISE EXCEPTION USING ERRCODE = '55000', \
    MESSAGE = 'a function is not as on the source; see SHOW OBJECTS'; END";

/// Whether writing a row may call the target's `function`, in a place that admits only IMMUTABLE ones.
pub fn is_bound(function: &Object) -> bool {
    let is_bound = |code: &Code| code.serves_tables && (code.is_immutable || refuses(code));
    function.kind() == ObjectKind::Function && function.facts.code.as_ref().is_some_and(is_bound)
}

pub fn refuses(code: &Code) -> bool {
    code.body.as_deref() == Some(REFUSAL)
}

/// One version of a routine, an operator or a cast.
pub struct Version {
    pub key: ObjectKey,
    pub is_on_target: bool,
    code: Code,
    is_trusted: bool,
}

impl Version {
    pub fn of(object: &Object, is_trusted: bool, is_on_target: bool) -> Option<Self> {
        Some(Self {
            key: object.key.clone(),
            code: object.facts.code.clone().filter(|code| !(is_on_target && refuses(code)))?,
            is_trusted,
            is_on_target,
        })
    }

    /// All that it calls, and why it is impure whatever those are.
    fn read(&self) -> (BTreeSet<String>, Option<&'static str>) {
        let Code { is_volatile, language, body, reads_tables, calls, .. } = &self.code;
        let mut calls = BTreeSet::from_iter(calls.iter().cloned());
        let reads = match (body, &**language) {
            _ if *is_volatile => None,
            (None, _) | (_, "c" | "internal") => None,
            (Some(body), "sql") => Some(Reads::of_body(body, Language::Sql).ok()),
            (Some(body), "plpgsql") => Some(Reads::of_body(body, Language::PlPgSql).ok()),
            _ => Some(None),
        };
        if let Some(Some(reads)) = &reads {
            calls.extend(reads.calls.iter().map(|call| call.name.name.clone()));
            calls
                .extend(reads.operators.iter().cloned().chain(IMPLIED_OPERATORS.map(String::from)));
        }
        let fault = match reads {
            _ if *is_volatile => Some("it is VOLATILE"),
            Some(None) => Some("what its body runs cannot be told"),
            Some(Some(reads)) if !reads.relations.is_empty() => Some("it reads a table"),
            _ => reads_tables.then_some("it reads a table"),
        };
        (calls, fault.filter(|_| !self.is_trusted))
    }
}

/// The impure versions, by whether each is the target's and by its key, with the reason.
pub type Impure = BTreeMap<(bool, ObjectKey), String>;

pub async fn judge(target: &Session, versions: Vec<Version>) -> Result<Impure> {
    let is_at_stake = |it: &Version| it.code.is_immutable && it.key.kind != ObjectKind::Aggregate;
    if versions.iter().all(|it| it.is_trusted) || !versions.iter().any(is_at_stake) {
        return Ok(Impure::new());
    }
    let risky = target.query(RISKY, &[&REFUSAL]).await?.iter().map(|row| row.get(0)).collect();
    let (reply, answer) = oneshot::channel();
    let thread =
        std::thread::Builder::new().name("sql-analysis".into()).stack_size(Reads::STACK_BYTES);
    thread.spawn(move || drop(reply.send(find_impure(&versions, &risky))))?;
    answer.await.map_err(|_| SyncError::later("the functions' bodies could not be read"))
}

fn find_impure(versions: &[Version], risky: &BTreeSet<String>) -> Impure {
    let (mut impure, mut callers, mut found) =
        (Impure::new(), BTreeMap::<_, Vec<_>>::new(), Vec::new());
    let calling = |name: &str| format!("it calls {}", as_typed(name));
    for version in versions {
        let (calls, fault) = version.read();
        let risk = calls.intersection(risky).next().filter(|_| !version.is_trusted);
        found.extend(
            fault.map(str::to_owned).or(risk.map(|it| calling(it))).map(|why| (version, why)),
        );
        calls.into_iter().for_each(|name| callers.entry(name).or_default().push(version));
    }
    while let Some((Version { key, is_on_target, .. }, why)) = found.pop() {
        impure.entry((*is_on_target, key.clone())).or_insert(why);
        let callers = callers.remove(&key.name.name).into_iter().flatten();
        found.extend(callers.map(|caller| (caller, calling(&key.name.name))));
    }
    impure
}
