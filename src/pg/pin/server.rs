//! What a server says of itself.

use std::sync::LazyLock;

use tokio_postgres::Row;

use crate::pg::session::connect_error;
use crate::pg::{ConnectError, Endpoint, ServerRun, Session};

const STANDBY: &str = "pg_catalog.pg_is_in_recovery()";
const LINEAGE: &str = "CASE WHEN NOT pg_catalog.pg_is_in_recovery() THEN pg_catalog.concat(
    (pg_catalog.pg_control_system()).system_identifier, ' ',
    pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_insert_lsn())) END";

#[derive(Clone, Copy, PartialEq)]
pub struct Server {
    pub run: ServerRun,
    /// Its place in the list of hosts.
    pub host: usize,
    /// Whether it is of the kind that is wanted: a primary, or a standby.
    pub is_fit: bool,
    /// Known of a primary that is one of several hosts.
    pub lineage: Option<Lineage>,
}

/// Each promotion begins a timeline with a higher number.
#[derive(Clone, Copy, PartialEq)]
pub struct Lineage {
    cluster: i64,
    timeline: u32,
}

/// A session, with its server and the PID of its backend.
pub struct Landing {
    pub server: Server,
    pub session: Session,
    pub pid: i32,
}

/// Asks one of an endpoint's hosts.
#[derive(Clone, Copy)]
pub struct Inquiry {
    pub host: usize,
    pub is_one_of_several: bool,
    pub wants_standby: bool,
}

impl Server {
    /// Whether it has been promoted in the place of `other`, or of a successor of that.
    pub fn succeeds(&self, other: &Self) -> bool {
        let lineages = self.lineage.zip(other.lineage);
        lineages.is_some_and(|(a, b)| a.cluster == b.cluster && a.timeline > b.timeline)
    }
}

impl Inquiry {
    pub async fn land(self, endpoint: &Endpoint, purpose: &str) -> Result<Landing, ConnectError> {
        let mut session = endpoint.on_host(self.host).connect_anywhere(purpose).await?;
        let asking = async {
            let row = session.query_typed_one(self.question(), &[]).await?;
            Ok((self.read(&row)?, row.try_get(2)?))
        };
        let (server, pid) = endpoint.in_time(async { asking.await.map_err(connect_error) }).await?;
        session.server = server.run;
        Ok(Landing { server, session, pid })
    }

    /// It may run under the role's own `search_path`.
    pub fn question(self) -> &'static str {
        static QUESTIONS: LazyLock<[String; 2]> = LazyLock::new(|| {
            let basic = format!("{}, {STANDBY}, pg_catalog.pg_backend_pid()", ServerRun::QUERY);
            [basic.clone(), format!("{basic}, {LINEAGE}")]
        });
        &QUESTIONS[usize::from(self.is_one_of_several)]
    }

    pub fn read(self, row: &Row) -> Result<Server, tokio_postgres::Error> {
        let run = ServerRun::from_reply(row.try_get::<_, &str>(0)?.as_bytes());
        let is_fit = row.try_get::<_, bool>(1)? == self.wants_standby;
        let lineage = if self.is_one_of_several { row.try_get(3)? } else { None };
        Ok(Server { run, host: self.host, is_fit, lineage: lineage.and_then(Lineage::parse) })
    }
}

impl Lineage {
    fn parse(text: &str) -> Option<Self> {
        let (cluster, wal_file) = text.split_once(' ')?;
        let timeline = u32::from_str_radix(wal_file.get(..8)?, 16).ok()?;
        Some(Self { cluster: cluster.parse().ok()?, timeline })
    }
}
