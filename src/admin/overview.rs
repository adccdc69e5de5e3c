//! All that the dashboard shows, in one answer and from one look at the tables.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::listings::{POOLS, PROBLEMS, REASONS, SERVERS, SETS, STATUS, TABLES, WAITERS};
use super::options::Options;
use super::report::{Facts, Front, Layout, Row};
use super::selection::{self, Selection};
use crate::freshness::{Gate, TableState};
use crate::pg::Diagnostic;
use crate::proxy::{PoolStatus, Servers};
use crate::sync::{Engine, Problem, Report, ops};

const MAX_WAITERS: usize = 20;
const MAX_POOLS: usize = 50;
/// Unless the request asks for another number.
const PROBLEMS_LISTED: usize = 3;

/// Which rows of the long listings are wanted.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Query {
    tables: Selection,
    /// One table that is wanted whatever the selection, as listings name it.
    table: Option<String>,
    problems: usize,
}

impl Query {
    pub fn take_from(given: &mut Options) -> Result<Self, Diagnostic> {
        Ok(Self {
            tables: Selection::take_from(given, &TABLES.columns(Front::Api))?,
            table: given.text("table")?,
            problems: selection::count(given, "problems")?.unwrap_or(PROBLEMS_LISTED),
        })
    }

    /// What the leader knows, or a node in front of a replica that PostgreSQL keeps.
    pub fn answer(&self, Report { status, sets, tables }: Report, problems: Vec<Problem>) -> Facts {
        let named = |name| tables.iter().find(|it| it.source.to_string() == name).cloned();
        let table = self.table.clone().and_then(named);
        facts(json!({
            "status": all(&STATUS, [status])[0],
            "sets": all(&SETS, sets),
            "table_states": census(tables.iter().map(|table| table.state)),
            "table": all(&TABLES, table)[0],
            "tables": page(&TABLES, tables, &self.tables),
            "problems": page(&PROBLEMS, problems, &Selection::first(self.problems)),
        }))
    }
}

/// What only the leader can add.
pub fn of_engine(engine: &Engine) -> Facts {
    facts(json!({
        "failover": engine.failover(),
        "object_states": ops::objects::states(engine.shared()).map(census),
        "has_citus": engine.shared().has_citus(),
    }))
}

/// What each node knows of its own clients.
pub fn of_node(gate: &Gate, pools: Option<Vec<PoolStatus>>, servers: Option<&Servers>) -> Facts {
    let servers = servers.filter(|servers| servers.is_used());
    facts(json!({
        "waiters": page(&WAITERS, gate.waiters(), &Selection::first(MAX_WAITERS)),
        "pools": pools.map(|pools| page(&POOLS, pools, &Selection::first(MAX_POOLS))),
        "servers": servers.map(|servers| all(&SERVERS, servers.status())),
        "reasons": servers.and_then(Servers::reasons).map(|reasons| all(&REASONS, reasons)),
    }))
}

fn facts(object: Json) -> Facts {
    serde_json::from_value(object).expect("it is an object")
}

fn census(states: impl IntoIterator<Item = TableState>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    states.into_iter().for_each(|state| *counts.entry(state.to_string()).or_default() += 1);
    counts
}

fn all<T>(layout: &Layout<T>, items: impl IntoIterator<Item = T>) -> Json {
    page(layout, items, &Selection::ALL)["rows"].take()
}

fn page<T>(layout: &Layout<T>, items: impl IntoIterator<Item = T>, wanted: &Selection) -> Json {
    let (items, total) = wanted.apply(Vec::from_iter(items), |it, place| layout.value(it, place));
    let (columns, rows) = (layout.columns(Front::Api), layout.reply(items).rows.into_iter());
    json!({ "rows": Vec::from_iter(rows.map(|values| Row(&columns, values))), "total": total })
}
