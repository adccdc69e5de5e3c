//! The routed port, and `--replica`.

mod eligibility;
mod failback;
mod oracle;
mod replicas;
mod sessions;

use tokio_postgres::Client;

use super::raw::Raw;
use crate::support::{Cluster, Freshgate, FreshgateBuilder, Pair, Sql, connect, eventually};

/// No read fails back for want of time, and none that could have waited.
const PATIENT: &str = "acceleration = 'eligible'\n[route]\nwaitfordata = 30";
const ELIGIBLE: &str = r#"freshgate_routed_total{to="target",reason="eligible"}"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Over {
    Engine,
    Standby,
}

const BOTH: [Over; 2] = [Over::Engine, Over::Standby];

/// A running Freshgate with a routed port, over the tables of shop.sql.
pub struct Routing {
    pub freshgate: Freshgate,
    pub source: Client,
    pub pair: Pair,
    over: Over,
}

impl Routing {
    pub async fn open(over: Over, toml: &str) -> Self {
        let pair = Self::servers(over).await;
        Self::serve(over, pair, |it| it.config(toml)).await
    }

    /// The database `oracle` is a copy of `app`, OIDs and all.
    async fn servers(over: Over) -> Pair {
        let server = || Cluster::builder().hba("host all clerk 127.0.0.1/32 scram-sha-256");
        let pair = match over {
            Over::Engine => {
                Pair::start_with(server(), server().setting("TimeZone", "America/Lima")).await
            }
            Over::Standby => {
                let source = server().start().await;
                let mut target = Cluster::unstarted();
                target.configure("TimeZone = 'America/Lima'");
                target.rebuild_as_standby_of(&source).await;
                Pair { source, target }
            }
        };
        pair.source.psql(include_str!("shop.sql")).await.success();
        let postgres = connect(&pair.source.url_for("postgres", "postgres")).await;
        postgres.run("CREATE DATABASE oracle TEMPLATE app").await;
        pair
    }

    async fn serve(
        over: Over,
        pair: Pair,
        more: impl FnOnce(FreshgateBuilder) -> FreshgateBuilder,
    ) -> Self {
        let builder = match over {
            Over::Engine => pair.freshgate().tables("public.*,branch.*").flag("--schema", "full"),
            Over::Standby => pair.freshgate().flag("--follow", "standby"),
        };
        let freshgate = more(builder.routed()).start().await;
        let rig = Self { source: pair.source.connect().await, freshgate, pair, over };
        rig.until_reads_leave().await;
        rig
    }

    pub async fn until_reads_leave(&self) {
        let client = self.connect().await;
        client.run("SET CURRENT QUERY ACCELERATION ENABLE WITH FAILBACK").await;
        let all = "SELECT total() FROM t, other, names, events, notes, branch.items LIMIT 1";
        eventually("reads leave the source", async || reason(&client, all).await == "eligible")
            .await;
    }

    pub async fn connect(&self) -> Client {
        connect(&self.freshgate.routed_url("postgres")).await
    }

    async fn raw(&self) -> Raw {
        Raw::connect(self.freshgate.routed_port(), &[]).await
    }

    /// How many reads have run on a replica.
    pub async fn moved(&self) -> f64 {
        self.freshgate.metric(ELIGIBLE).await
    }

    /// Keeps changes to `t` from the target, until the client that it returns is given to [`Self::catch_up`].
    async fn lag(&self) -> Client {
        let target = self.pair.target.connect().await;
        match self.over {
            Over::Engine => target.run("BEGIN; LOCK TABLE t IN EXCLUSIVE MODE").await,
            Over::Standby => pause_replay(&target).await,
        }
        self.source.run("SELECT adds()").await;
        target
    }

    async fn catch_up(&self, target: Client) {
        target
            .run(if self.over == Over::Engine { "COMMIT" } else { "SELECT pg_wal_replay_resume()" })
            .await;
        self.until_reads_leave().await;
    }
}

async fn pause_replay(standby: &Client) {
    standby.run("SELECT pg_wal_replay_pause()").await;
    let is_paused =
        async || standby.value("SELECT pg_get_wal_replay_pause_state()").await == "paused";
    eventually("replay is paused", is_paused).await;
}

async fn last_reason(client: &Client) -> String {
    client.value("SHOW freshgate.last_route_reason").await
}

/// Why `sql` has run where it has.
async fn reason(client: &Client, sql: &str) -> String {
    client.run(sql).await;
    last_reason(client).await
}

/// The rows of `sql`, then the reason: `1,2 eligible`.
async fn answer(client: &Client, sql: &str) -> String {
    format!("{} {}", client.lines(sql).await.join(","), last_reason(client).await)
}
