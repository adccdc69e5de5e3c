//! `freshgate check`.

use super::{assert_says, invoke, pair_with_table};
use crate::support::{Cluster, Pair, Sql};

#[tokio::test]
async fn following_its_hints_gives_an_ordinary_role_all_that_it_needs() {
    let pair = Pair::start().await;
    let setup = "CREATE ROLE sync LOGIN; CREATE ROLE shop; CREATE TABLE t (id int PRIMARY KEY);
        ALTER TABLE t OWNER TO shop";
    pair.source.psql(setup).await.success();
    pair.target.psql("CREATE ROLE sync LOGIN").await.success();
    let (source, target) = (pair.source.url_for("sync", "app"), pair.target.url_for("sync", "app"));

    for round in 0.. {
        let report = invoke("check", &source, &target, "t").await;
        if report.code == Some(0) {
            assert!(round > 0);
            break;
        }
        assert!(round < 3, "{report:?}");
        for problem in report.stdout.split("\n\n").filter(|text| text.starts_with("PROBLEM")) {
            let server =
                if problem.contains("On the source") { &pair.source } else { &pair.target };
            server.psql(problem.rsplit(": ").next().unwrap()).await.success();
        }
    }
    let ours = "SELECT pubname FROM pg_publication UNION SELECT slot_name FROM pg_replication_slots
        UNION SELECT nspname FROM pg_namespace WHERE nspname ~ 'freshgate'";
    for server in [&pair.source, &pair.target] {
        assert_eq!(server.psql(ours).await.success(), "", "check changes nothing");
    }

    let mut freshgate = pair.freshgate().source(&source).target(&target).tables("t").start().await;
    pair.source.psql("INSERT INTO t VALUES (1)").await.success();
    assert_eq!(freshgate.waiting_client(60).await.value("TABLE t").await, "1");
    assert_says(&invoke("check", &source, &target, "t").await.success(), &["synchronized: 1."]);
    freshgate.stop().await;
    assert_says(&invoke("uninstall", &source, &target, "").await.success(), &["Removed"]);
}

#[tokio::test]
async fn it_lists_every_problem_at_once() {
    let source = Cluster::builder().setting("wal_level", "replica");
    let pair =
        Pair::start_with(source.setting("max_replication_slots", "1"), Cluster::builder()).await;
    let taken = "CREATE TABLE taken (id int PRIMARY KEY); INSERT INTO taken VALUES (1);";
    pair.target.psql(taken).await.success();
    pair.source.psql(&format!("{taken} CREATE TABLE keyless (n int)")).await.success();

    let report =
        invoke("check", &pair.source.url(), &pair.target.url(), "public.*,taken,gone").await;
    assert_eq!(report.code, Some(1));
    let findings = [
        "PROBLEM: the source's wal_level is replica\nHINT: ",
        "max_replication_slots",
        "PROBLEM: table public.taken cannot be synchronized: the target has rows",
        "PROBLEM: no table of the source matches public.gone",
        "WARNING: table public.keyless cannot be synchronized: it has no primary key",
        "max_slot_wal_keep_size",
    ];
    assert_says(&report.stdout, &findings);
}

#[tokio::test]
async fn it_names_a_server_that_is_away_and_one_that_is_both() {
    let mut pair = pair_with_table().await;
    let (source, target) = (pair.source.url(), pair.target.url());
    assert_says(&invoke("check", &source, &source, "").await.stdout, &["the same database"]);
    pair.target.stop().await;
    let report = invoke("check", &source, &target, "t").await;
    assert_says(&report.stdout, &["PROBLEM: cannot connect to the target"]);
    assert_says(&report.failure(), &["problems to fix: 1"]);
}
