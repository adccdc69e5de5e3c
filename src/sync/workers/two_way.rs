//! Finds the Freshgate that runs the other way: it feeds our source and reads our target.
//!
//! Whichever of the two was set up first has to look for conflicts too, and neither may copy a table
//! back over its original.

use std::collections::BTreeSet;

use crate::freshness::TableId;
use crate::pg::Session;
use crate::sync::lifecycle::publishing;
use crate::sync::model::Result;
use crate::sync::shared::Shared;
use crate::sync::{source, target};

/// Notes the tables that go both ways, so that lanes check them for conflicts.
pub async fn look(shared: &Shared, source: &Session, target: &Session) -> Result<()> {
    let read_back = match source::inspection::feeder(source).await?.publication {
        Some(publication) => target::inspection::read_back(target, &publication).await?,
        None => Vec::new(),
    };
    shared.tables.batches().set_two_way(read_back.into_iter().collect());
    Ok(())
}

/// Has the source send whole rows of the tables that go both ways.
#[derive(Default)]
pub struct Widener {
    done: BTreeSet<TableId>,
    warned: BTreeSet<TableId>,
}

impl Widener {
    /// What fails is tried again by the next call.
    pub async fn run(&mut self, shared: &Shared) {
        for id in shared.tables.read(|view| view.two_way - &self.done) {
            match publishing::widen_identities(shared, |table| table.id == id).await {
                Ok(()) => drop(self.done.insert(id)),
                Err(error) if self.warned.insert(id) => {
                    tracing::warn!(tables = ?shared.tables.names([id]), cause = ?error.to_string(), "conflicting updates go unnoticed until it has REPLICA IDENTITY FULL");
                }
                Err(_) => {}
            }
        }
    }
}
