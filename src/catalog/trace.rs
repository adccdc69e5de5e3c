//! The tables that a statement is seen to read, though it may read others too.
//!
//! The [`super::walk`] gives up at the first function that may read a table, because a wait must miss
//! none. To keep a statement from a dropped table's old rows without failing every statement that
//! calls a function, a trace goes on: past what it cannot know, and into the functions' bodies.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::facts::{Fact, Key, Object, Oid};
use super::loader::Request;
use super::{Catalog, Reason, SearchPath, Verdict};
use crate::freshness::{Scope, TableId};
use crate::sql::{Code, Encoding, Reads, Shape};

/// Where a trace starts.
pub enum TraceStart<'a> {
    Shape(&'a Shape),
    Code(&'a Code),
    /// A FunctionCall, by OID.
    Function(Oid),
}

#[derive(Default)]
pub struct Trace {
    pub tables: BTreeSet<TableId>,
    /// The session's search path may rule some of them out.
    pub depends_on_path: bool,
}

/// What is yet to be walked. All the bodies at one depth of calls share their round trips.
#[derive(Default)]
struct Pending {
    reads: Reads,
    objects: Vec<Object>,
}

/// The part of the work that runs under the session's search path, and that under any.
const ON_PATH: usize = 0;
const ANYWHERE: usize = 1;

impl Catalog {
    /// `None` if some code could not be read or computes its SQL, or the catalog did not answer.
    pub async fn trace(
        &self,
        starts: &[TraceStart<'_>],
        path: Option<&SearchPath>,
    ) -> Option<Trace> {
        let mut pending: [Option<Pending>; 2] = Default::default();
        for start in starts {
            let (reads, function) = match start {
                TraceStart::Shape(shape) => match self.analyse(shape).await {
                    Ok(reads) => (reads, None),
                    Err(Reason::CatalogUnavailable) => return None,
                    Err(_) => (self.guess(shape.text().ok()?, shape.encoding()).await?, None),
                },
                TraceStart::Code(code) => (self.guess(&code.text, code.encoding).await?, None),
                TraceStart::Function(oid) => (Arc::default(), Some(Object::Function(*oid))),
            };
            let part = if reads.may_set_path() { ANYWHERE } else { ON_PATH };
            pending[part].get_or_insert_default().add(&reads, function.as_slice());
        }
        self.in_time(self.walk_bodies(pending, path)).await.ok()
    }

    async fn walk_bodies(
        &self,
        mut pending: [Option<Pending>; 2],
        path: Option<&SearchPath>,
    ) -> Option<Trace> {
        let mut trace = Trace::default();
        for (part, path) in [(ON_PATH, path), (ANYWHERE, None)] {
            let mut entered = HashSet::new();
            while let Some(Pending { reads, objects }) = pending[part].take() {
                if reads.computes_sql {
                    return None;
                }
                let mut walk = self.walk(&reads, path);
                walk.never_give_up();
                objects.into_iter().for_each(|object| walk.add(object));
                let resolution = self.feed(&mut walk).await?;
                trace.depends_on_path |= resolution.depends_on_path && part == ON_PATH;
                if let Verdict::Tables(Scope::Tables(ids)) = resolution.verdict {
                    trace.tables.extend(ids.iter());
                }
                let functions = walk.unseen().filter(|oid| entered.insert(*oid)).collect();
                for fact in self.bodies(functions).await? {
                    let Some(body) = &fact.body else { continue };
                    let reads = body.reads.as_ref().ok()?;
                    let next =
                        if body.has_own_path || reads.may_set_path() { ANYWHERE } else { part };
                    pending[next].get_or_insert_default().add(reads, &body.objects);
                }
            }
        }
        Some(trace)
    }

    async fn guess(&self, text: &[u8], encoding: Encoding) -> Option<Arc<Reads>> {
        let text = self.decode(text, encoding).await.ok()??;
        tokio::task::spawn_blocking(move || Reads::of_code(&text)).await.ok()?.ok().map(Arc::new)
    }

    async fn bodies(&self, functions: Vec<Oid>) -> Option<Vec<Arc<Fact>>> {
        let (mut facts, mut keys) = (Vec::new(), Vec::new());
        for key in functions.into_iter().map(Key::Body) {
            match self.store.get(&key) {
                Some((fact, _)) => facts.push(fact),
                None => keys.push(key),
            }
        }
        if !keys.is_empty() {
            let known = self.ask(|reply| Request::Facts { keys, reply }).await?;
            facts.extend(known.into_values().map(|(fact, _)| fact));
        }
        Some(facts)
    }
}

impl Pending {
    fn add(&mut self, reads: &Reads, objects: &[Object]) {
        self.reads.merge(reads);
        self.objects.extend(objects);
    }
}
