//! `--exclude`, column lists and row filters. Every value that is left out has [`SECRET`] in it.

mod columns;
mod exclude;
mod families;
mod random;
mod refusals;
mod rows;

use tokio::process::Command;

use super::rig::Rig;
use crate::support::{Cluster, ClusterBuilder, FreshgateBuilder, Pair, Sql, run_command};

const SECRET: &str = "hush-hush";

/// 12,800 characters that do not compress, and so go to TOAST.
const LARGE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)";

/// A rig whose target and Freshgate log all that they can.
async fn watched(setup: &str, adjust: impl FnOnce(FreshgateBuilder) -> FreshgateBuilder) -> Rig {
    watched_from(Cluster::builder(), setup, adjust).await
}

async fn watched_from(
    source: ClusterBuilder,
    setup: &str,
    adjust: impl FnOnce(FreshgateBuilder) -> FreshgateBuilder,
) -> Rig {
    let pair = Pair::start_with(source, Cluster::builder().setting("log_statement", "all")).await;
    Rig::on(pair, setup, |it| adjust(it.env("FRESHGATE_LOG_LEVEL", "debug"))).await
}

/// Adds one table, once `setup` has made it.
async fn added(setup: &str, table: &str) -> Rig {
    let rig = watched(setup, |it| it).await;
    rig.console.run(&format!("ADD TABLE {table}")).await;
    rig.freshgate.wait_until_active().await;
    rig
}

impl Rig {
    /// A waiting read of all of `table` gives what `query` gives on the source.
    async fn assert_holds(&self, table: &str, query: &str) {
        let rows = |query: &str| {
            format!("SELECT to_jsonb(r)::text COLLATE \"C\" FROM ({query}) r ORDER BY 1")
        };
        let found = self.reader.lines(&rows(&format!("SELECT * FROM {table}"))).await;
        let expected = self.source.lines(&rows(query)).await;
        let difference = expected.iter().zip(&found).find(|(a, b)| a != b);
        let counts = (expected.len(), found.len());
        assert!(
            expected == found,
            "{query}: {counts:?} rows; first difference: {difference:.300?}"
        );
    }

    /// Looks in both logs, and in all files of the target, which include its WAL and dead rows.
    async fn assert_no_secret(&self) {
        for log in [self.freshgate.log(), self.pair.target.log()] {
            assert_eq!(log.lines().find(|line| line.contains(SECRET)), None);
        }
        self.target.run("CHECKPOINT").await;
        let files_with = async |text: &str| {
            let mut grep = Command::new("grep");
            grep.args(["-rl", text]).arg(self.pair.target.data_directory());
            run_command(&mut grep, "").await.stdout
        };
        assert_eq!(files_with(SECRET).await, "");
        assert!(files_with("sync_instance").await.contains("pg_wal"));
    }

    async fn verdicts(&self, table: &str) -> Vec<String> {
        let rows = self.console.rows(&format!("VERIFY TABLE {table}")).await;
        rows.iter().map(|row| format!("{} {}", row[1], row[4]).trim().to_owned()).collect()
    }

    async fn listed(&self) -> Vec<String> {
        self.console.rows("SHOW TABLES").await.into_iter().map(|mut row| row.remove(0)).collect()
    }

    async fn assert_error(&self, table: &str, cause: &str) {
        let error = self.error_of(&format!("public.{table}")).await;
        assert!(error.contains(cause), "{error}");
        self.assert_refused(table, "55W02").await;
    }
}
