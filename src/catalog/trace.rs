//! The tables that a statement is seen to read, though it may read others too.
//!
//! The [`super::walk`] gives up at the first function that it cannot see into, because a wait must
//! miss no table. To keep a statement from a dropped table's old rows without failing every statement
//! that calls such a function, a trace goes on: past what it cannot know, and by guessing at code.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::analysts::Analyst;
use super::facts::Oid;
use super::walk::Goal;
use super::{Catalog, Reason, SearchPath, Verdict};
use crate::freshness::{Scope, TableId};
use crate::sql::{Code, Encoding, Reads, Shape};

/// Where a trace starts.
#[derive(Clone, Copy)]
pub enum TraceStart<'a> {
    Shape(&'a Shape),
    Code(&'a Code),
    /// A FunctionCall, by OID.
    Function(Oid),
}

pub struct Trace {
    pub tables: BTreeSet<TableId>,
    /// The session's search path may rule some of them out.
    pub depends_on_path: bool,
}

impl Catalog {
    /// `None` if some code could not be read or computes its SQL, or the catalog did not answer.
    pub async fn trace(
        &self,
        starts: &[TraceStart<'_>],
        path: Option<&SearchPath>,
    ) -> Option<Trace> {
        let mut walk = self.walk(Goal::Trace);
        for start in starts {
            let reads = match start {
                TraceStart::Shape(shape) => match self.analyse(shape).await {
                    Ok(reads) => reads,
                    Err(Reason::CatalogUnavailable) => return None,
                    Err(_) => self.guess(shape.text().ok()?, shape.encoding()).await?,
                },
                TraceStart::Code(code) => self.guess(&code.text, code.encoding).await?,
                TraceStart::Function(oid) => {
                    walk.enter_function(*oid, path);
                    continue;
                }
            };
            walk.enter(&reads, path.filter(|_| !reads.may_set_path()));
        }
        let resolution = self.finish(walk).await;
        let tables = match resolution.verdict {
            Verdict::All(_) => return None,
            Verdict::Tables(Scope::Tables(ids)) => ids.iter().copied().collect(),
            _ => BTreeSet::new(),
        };
        Some(Trace { tables, depends_on_path: resolution.depends_on_path })
    }

    pub(super) async fn guess(&self, text: &[u8], encoding: Encoding) -> Option<Arc<Reads>> {
        let text = self.decode(text, encoding).await.ok()??;
        let analyst = self.in_time(Analyst::next_free()).await.ok()?;
        analyst.run(move || Reads::of_code(&text)).await?.ok().map(Arc::new)
    }
}
