//! Whether the stream would go on after a failover of the source.
//!
//! It does if the standby has a copy of our slot. Standbys that `--source` lists are asked for it. Of
//! others, the primary can tell only that they keep catalog rows for some logical slot.

use std::time::Duration;

use futures_util::future::join_all;
use tokio_postgres::Row;

use crate::pg::{Endpoint, Lsn, STANDBYS, ServerRun, Session};
use crate::sync::model::{Problem, ProblemKind, Result, Settings, SyncError, unreachable};
use crate::sync::source::slot::Slot;
use crate::sync::source::standbys::AWAITED;

const PATIENCE: Duration = Duration::from_secs(2);
/// A copy of our slot that is further behind is taken for one that nobody advances.
const MAX_COPY_LAG_BYTES: u64 = 1 << 30;

const SERVER: &str = "
    SELECT pg_is_in_recovery() AS is_standby,
        current_setting('wal_level') = 'logical' AS is_logical,
        current_setting('hot_standby_feedback')::bool AS gives_feedback,
        current_setting('primary_slot_name') <> '' AS has_own_slot,
        current_setting('sync_replication_slots', true)::bool AS syncs,
        confirmed_flush_lsn AS confirmed, temporary,
        wal_status = 'lost' OR to_jsonb(slot) ->> 'invalidation_reason' IS NOT NULL
            OR coalesce((to_jsonb(slot) ->> 'conflicting')::bool, false) AS is_invalid,
        (to_jsonb(slot) ->> 'synced')::bool AS synced
    FROM (SELECT) one LEFT JOIN pg_replication_slots slot ON slot_name = $1::text";

/// How a failover of the source would end.
#[derive(Default)]
pub struct Outlook {
    has_standbys: bool,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Survival {
    #[default]
    Unknown,
    NoStandby,
    Survived,
    /// It would cost a reload or an operator.
    AtRisk,
}

impl Outlook {
    pub fn survival(&self) -> Survival {
        match (self.has_standbys, self.problems.is_empty()) {
            (false, _) => Survival::NoStandby,
            (true, true) => Survival::Survived,
            (true, false) => Survival::AtRisk,
        }
    }
}

/// Keeps a session with each listed host from one look to the next.
#[derive(Default)]
pub struct Failover {
    hosts: Vec<Option<Session>>,
}

struct Look<'a> {
    /// The name of our slot, if it has been made.
    slot: Option<&'a str>,
    primary: ServerRun,
    /// The primary's answer to [`SERVER`].
    facts: Row,
    mends: bool,
}

impl Failover {
    /// With `mends`, an old primary that is a standby now loses the slot that we had there. That slot
    /// would keep WAL, and stop the standby from copying any slot of its new primary. Ask for that only
    /// while changes flow, since the old primary might be promoted again otherwise.
    pub async fn look(
        &mut self,
        (source, endpoint): (&Session, &Endpoint),
        slot: Option<&str>,
        settings: &Settings,
        mends: bool,
    ) -> Result<Outlook> {
        let question = format!(
            "SELECT cardinality({STANDBYS}) > 0, {AWAITED} IS NOT NULL, EXISTS (
                SELECT FROM pg_replication_slots WHERE slot_type = 'physical' AND catalog_xmin IS NOT NULL)"
        );
        let row = source.query_typed_one(&question, &[]).await?;
        let (is_listed, waits, is_copied) = (endpoint.host_count() > 1, row.get(1), row.get(2));
        if !is_listed && !row.get::<_, bool>(0) {
            return Ok(Outlook::default());
        }
        let facts = source.query_one(SERVER, &[&slot]).await?;
        if facts.get("is_standby") {
            return Ok(Outlook::default());
        }
        let mends = mends && facts.get::<_, Option<bool>>("is_invalid") == Some(false);
        let look = Look { slot, primary: source.server, facts, mends };
        let mut lacks = Vec::new();
        if is_listed {
            self.hosts.resize_with(endpoint.host_count(), || None);
            let hosts = self.hosts.iter_mut().enumerate();
            let looks =
                hosts.map(|(host, kept)| look.at(endpoint.on_host(host).any_server(), kept));
            lacks.extend(join_all(looks).await.into_iter().flatten());
        } else if let (Some(_), false) = (slot, is_copied) {
            let cause = "no standby of the source keeps a copy of our slot, so a failover would leave every table with a gap";
            lacks.push((cause.into(), look.how_to_copy()));
        }
        lacks.extend(look.loss(waits).filter(|_| !settings.reload_after_gap));
        let problem = |(cause, remedy)| Problem::new(ProblemKind::Failover, None, cause, remedy);
        Ok(Outlook { has_standbys: true, problems: lacks.into_iter().map(problem).collect() })
    }
}

/// Its methods return a cause and a remedy.
impl Look<'_> {
    async fn at(&self, host: Endpoint, kept: &mut Option<Session>) -> Option<(String, String)> {
        let asking = async {
            let session = match kept.take().filter(|session| !session.is_closed()) {
                Some(session) => session,
                None => host.connect("findings").await.map_err(unreachable("host", &host))?,
            };
            let lack = match ServerRun::now(&session).await? {
                run if run == self.primary => None,
                _ => self.lack_of(&session).await?,
            };
            *kept = Some(session);
            Ok(lack)
        };
        let silent = |_| SyncError::later(format!("{host} does not answer"));
        match tokio::time::timeout(PATIENCE, asking).await.map_err(silent).flatten() {
            Ok(lack) => lack.map(|(lack, remedy)| (format!("{host} {lack}"), remedy)),
            Err(error) => Some((
                format!("a promotion of one of the source's hosts would go unseen: {error}"),
                "Start that server and admit our role there, or take it out of --source.".into(),
            )),
        }
    }

    async fn lack_of(&self, standby: &Session) -> Result<Option<(String, String)>> {
        let facts = standby.query_one(SERVER, &[&self.slot]).await?;
        let flag = |name: &str| facts.get::<_, Option<bool>>(name);
        let gap =
            |lack: &str| format!("{lack}, so its promotion would leave every table with a gap");
        let set = |setting: &str| format!("There, run ALTER SYSTEM SET {setting}, and restart it.");
        let (ours, copy) = (self.facts.get::<_, Option<Lsn>>("confirmed"), facts.get("confirmed"));
        let slot = self.slot.unwrap_or_default();
        let drop = || {
            format!("There, run SELECT pg_drop_replication_slot('{slot}'). {}", self.how_to_copy())
        };
        Ok(Some(match (ours, copy) {
            _ if flag("is_standby") == Some(false) => (
                "is a second primary".into(),
                "Stop it, make it a standby, or take it out of --source.".into(),
            ),
            _ if flag("is_logical") == Some(false) => {
                (gap("has no wal_level = logical"), set("wal_level = logical"))
            }
            _ if flag("gives_feedback") == Some(false) => {
                (gap("has hot_standby_feedback off"), set("hot_standby_feedback = on"))
            }
            _ if flag("has_own_slot") == Some(false) => (
                gap("streams without a slot"),
                "Create a physical slot for it on the primary, and set its primary_slot_name."
                    .into(),
            ),
            (None, _) if flag("syncs") != Some(false) => return Ok(None),
            (_, None) => (gap("has no copy of our slot"), self.how_to_copy()),
            _ if flag("syncs") == Some(true) && flag("synced") == Some(false) => {
                if self.mends {
                    Slot::drop(standby, slot).await?;
                    tracing::info!("dropped the slot that was left on an earlier primary");
                }
                (gap("still has our slot from its time as the primary"), drop())
            }
            _ if flag("temporary") == Some(true) => (
                gap("has a copy of our slot that is not ready yet"),
                "It becomes ready by itself once the primary has had some writes.".into(),
            ),
            _ if flag("is_invalid") == Some(true) => {
                (gap("has an invalid copy of our slot"), drop())
            }
            (Some(ours), Some(copy)) if ours.bytes_since(copy) > MAX_COPY_LAG_BYTES => {
                ("keeps WAL for a copy of our slot that is far behind".into(), drop())
            }
            _ => return Ok(None),
        }))
    }

    fn has_failover_slots(&self) -> bool {
        self.facts.get::<_, Option<bool>>("syncs").is_some()
    }

    fn how_to_copy(&self) -> String {
        match self.has_failover_slots() {
            true => "On the standby, set sync_replication_slots and hot_standby_feedback to on, primary_slot_name, and a dbname in primary_conninfo.".into(),
            false => format!(
                "Have Patroni or pg_failover_slots copy the slot {} to the standby, or upgrade to PostgreSQL 17.",
                self.slot.unwrap_or_default()
            ),
        }
    }

    /// Unless the source `waits` for its standbys, we can get ahead of them.
    fn loss(&self, waits: bool) -> Option<(String, String)> {
        let cause = "the source can send us commits that its standbys lack, so an unplanned failover can put tables in Error";
        let or = match self.has_failover_slots() {
            true => ", or list the standbys' slots in the source's synchronized_standby_slots",
            false => "",
        };
        (!waits).then(|| (cause.into(), format!("Set sync.reload_after_gap = true{or}.")))
    }
}
