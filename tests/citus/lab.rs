//! A source, a coordinator with two workers, and a Freshgate between them.

use std::ops::Deref;

use crate::cluster;
use crate::rig::Rig;
use crate::support::{Cluster, ClusterBuilder, FreshgateBuilder, Pair, Sql};
use crate::tripwire::Tripwire;

/// `orders` has 40 rows of 8 tenants, and the notes of some are in TOAST.
pub const ORDERS: &str = "
    CREATE TABLE orders (tenant int, id int, total int NOT NULL, at timestamptz, note text, PRIMARY KEY (tenant, id));
    ALTER TABLE orders ALTER note SET STORAGE EXTERNAL;
    INSERT INTO orders SELECT n % 8, n, n, now(), repeat(n::text, n % 3 * 3000) FROM generate_series(1, 40) n";

pub const ADD_ORDERS: &str = "ADD TABLE orders WITH (distribute_by = 'tenant')";

pub struct Lab {
    pub rig: Rig,
    pub workers: [Cluster; 2],
    /// The coordinator reaches the first worker through it.
    pub tripwire: Tripwire,
}

/// With few shards, and no recovery by Citus itself that a test could come to rely on.
pub fn server() -> ClusterBuilder {
    Cluster::builder().setting("citus.shard_count", "4").setting("citus.recover_2pc_interval", "-1")
}

impl Lab {
    /// Runs `setup` on the source, and adds no table.
    pub async fn start(setup: &str) -> Self {
        Self::start_with(setup, |freshgate| freshgate).await
    }

    pub async fn start_with(
        setup: &str,
        adjust: impl FnOnce(FreshgateBuilder) -> FreshgateBuilder,
    ) -> Self {
        // Nothing that Freshgate writes or compares may depend on a worker's own settings.
        let odd = server().setting("TimeZone", "Asia/Kolkata").setting("IntervalStyle", "iso_8601");
        let (pair, first, second) = tokio::join!(
            Pair::start_with(Cluster::builder(), cluster::node(server()).await),
            cluster::start_worker(server()),
            cluster::start_worker(odd),
        );
        let tripwire = Tripwire::before(first.port()).await;
        cluster::join(&pair.target, &[tripwire.port, second.port()]).await;
        Self { rig: Rig::on(pair, setup, adjust).await, workers: [first, second], tripwire }
    }

    /// With [`ORDERS`] distributed and loaded.
    pub async fn with_orders() -> Self {
        let lab = Self::start(ORDERS).await;
        lab.console.run(ADD_ORDERS).await;
        lab.assert_same("orders").await;
        lab
    }

    /// Runs each of `changes` on the source, and compares `tables` after each.
    pub async fn follow(&self, changes: &[&str], tables: &[&str]) {
        for change in changes {
            self.source.run(change).await;
            eprintln!("after {change}");
            for table in tables {
                self.assert_same(table).await;
            }
        }
    }

    /// The table's distribution column and the number of its shards, as Citus tells them.
    pub async fn placement(&self, table: &str) -> String {
        let columns = "distribution_column, shard_count";
        let listed =
            format!("SELECT {columns} FROM citus_tables WHERE table_name = '{table}'::regclass");
        self.target.lines(&listed).await.concat()
    }

    pub async fn assert_verified(&self, tables: &str) {
        let results = self.console.rows(&format!("VERIFY TABLE {tables}")).await;
        assert!(!results.is_empty() && results.iter().all(|row| row[1] == "Equal"), "{results:?}");
    }
}

impl Deref for Lab {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}
