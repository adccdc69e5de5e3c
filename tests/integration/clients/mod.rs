//! The proxy as clients meet it: the protocol, the register, logins, limits and real drivers.

mod cancel;
mod crowd;
mod drivers;
mod holding;
mod isolation;
mod limits;
mod login;
mod memory;
mod pooling;
mod portals;
mod raw;
mod redefinition;
mod register;
mod routing;
mod transparency;

use tokio_postgres::Client;

use self::raw::Raw;
use crate::support::{Freshgate, Pair, Sql};

const COUNT: &str = "SELECT count(*) FROM t";
const TIMEOUT: &str = "57W01";

/// A running Freshgate that synchronizes `t` and `other`, with one row each.
struct Shop {
    freshgate: Freshgate,
    source: Client,
    target: Client,
    /// The target connection that makes a table lag.
    blocker: Client,
    pair: Pair,
}

impl Shop {
    async fn open() -> Self {
        Self::with_config("").await
    }

    async fn with_config(toml: &str) -> Self {
        let pair = Pair::start().await;
        let source = pair.source.connect().await;
        for table in ["t", "other"] {
            source.run(&format!("CREATE TABLE {table} (id int PRIMARY KEY)")).await;
            source.run(&format!("INSERT INTO {table} VALUES (1)")).await;
        }
        let freshgate = pair.freshgate().tables("public.*").config(toml).start().await;
        freshgate.wait_until_active().await;
        let (target, blocker) = (pair.target.connect().await, pair.target.connect().await);
        Self { freshgate, source, target, blocker, pair }
    }

    /// With `--pool transaction`, and further lines for `[proxy]`.
    async fn pooled(size: usize, toml: &str) -> Self {
        Self::with_config(&format!("pool = 'transaction'\n[proxy]\npool_size = {size}\n{toml}"))
            .await
    }

    async fn raw(&self) -> Raw {
        Raw::connect(self.freshgate.port(), &[]).await
    }

    /// A raw client whose register is set.
    async fn waiting(&self, seconds: &str) -> Raw {
        let mut client = self.raw().await;
        client.query(&format!("SET CURRENT QUERY WAITFORDATA = {seconds}")).await;
        client
    }

    /// Commits a row to `table` that cannot reach the target before [`Self::catch_up`].
    async fn lag(&self, table: &str) {
        self.blocker.run(&format!("BEGIN; LOCK TABLE {table} IN EXCLUSIVE MODE")).await;
        self.source.run(&format!("INSERT INTO {table} SELECT max(id) + 1 FROM {table}")).await;
    }

    async fn catch_up(&self) {
        self.blocker.run("COMMIT").await;
    }

    /// Lets the lagging table catch up once a read is waiting for it.
    async fn catch_up_for_waiter(&self) {
        self.freshgate.wait_for_waiters(1).await;
        self.catch_up().await;
    }
}
