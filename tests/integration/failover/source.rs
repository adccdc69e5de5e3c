//! The source fails over.

use std::time::{Duration, Instant};

use super::bank::{self, Bank};
use super::{status, until_problem};
use crate::engine::rig::until_value;
use crate::support::{
    Cluster, Couple, Freshgate, FreshgateBuilder, Pair, Relay, Sql, binary, eventually, released,
    run_command,
};

const RELOAD: &str = "[sync]\nreload_after_gap = true";
const LOADED: &str = "freshgate_loaded_rows_total";

struct Scene {
    node: Freshgate,
    source: Couple,
    target: Cluster,
}

impl Scene {
    /// The standby has no copy of the slot yet, unless it makes that itself.
    async fn start(
        more: &str,
        adjust: impl FnOnce(FreshgateBuilder, &Couple) -> FreshgateBuilder,
    ) -> Self {
        let Pair { source, target } = Pair::start().await;
        source.connect().await.run(&format!("{}; {more}", bank::TABLES)).await;
        let source = Couple::around(source).await;
        let node = Freshgate::builder(&source.url(), &target.url()).tables("public.*");
        let node = adjust(node, &source).start().await;
        node.wait_until_active().await;
        Self { node, source, target }
    }

    async fn ready(more: &str, config: &str) -> Self {
        let mut scene = Self::start(more, |node, _| node.config(config)).await;
        scene.source.until_slot_is_copied().await;
        scene
    }

    /// The target gets `statements`, and the standby that is then promoted does not.
    async fn lose(&mut self, statements: &str) {
        self.source.until_standby_has_all().await;
        self.source.cut_standby_off().await;
        self.source.primary.connect().await.run(statements).await;
        self.node.waiting_client(50).await.run("DO 'BEGIN END'; TABLE marks").await;
        self.source.primary.crash().await;
        self.source.promote().await;
    }

    async fn assert_same(&self, table: &str) {
        let all = format!("SELECT * FROM {table} ORDER BY 1");
        let expected = self.source.primary.connect().await.lines(&all).await;
        assert_eq!(self.node.waiting_client(50).await.lines(&all).await, expected, "{table}");
    }

    async fn check(&self) -> String {
        let arguments = ["check", "--source", &self.source.url(), "--target", &self.target.url()];
        let mut check = binary();
        check.args(arguments).env("FRESHGATE_CONFIG", self.node.config_file());
        run_command(&mut check, "").await.success()
    }
}

#[tokio::test]
async fn a_switchover_and_back_under_load_needs_no_load_and_no_operator() {
    let Scene { node, mut source, target } = Scene::ready("", "").await;
    let follower = Freshgate::builder(&source.url(), &target.url()).start().await;
    let (mut bank, loaded) =
        (Bank::open(&source.port, &[&node, &follower], 1), node.metric(LOADED).await);
    for round in 0..2 {
        bank.until_fresh(2).await;
        let ddl = format!("ALTER TABLE accounts ADD c{round} int DEFAULT {round}");
        source.primary.connect().await.run(&ddl).await;
        source.switch_over().await;
        let promoted = Instant::now();
        bank.until_fresh(2).await;
        println!("fresh again after {:?}", promoted.elapsed());
        assert!(promoted.elapsed() < Duration::from_secs(15));
        source.rejoin().await;
        if round == 0 {
            source.until_slot_is_copied().await;
        }
    }
    let tally = bank.close(&source.primary, &follower).await;
    assert_eq!(node.metric(LOADED).await, loaded);
    assert!(!tally.refusals.lock().contains_key("55W02"));
}

#[tokio::test]
async fn only_the_tables_that_got_lost_commits_have_a_gap() {
    let mut scene = Scene::ready("", "").await;
    // These push the positions of the new timeline past all that we have seen of the old one.
    let padding = "INSERT INTO ledger SELECT 9, n, 0 FROM generate_series(1, 2000) n";
    scene.lose("UPDATE quiet SET v = 'lost'").await;
    scene.source.primary.connect().await.run(&format!("UPDATE marks SET n = 7; {padding}")).await;

    let error = scene.node.waiting_client(50).await.error("TABLE quiet").await;
    assert_eq!(error.code().code(), "55W02");
    assert!(error.detail().unwrap().contains("has lost commits"), "{error:?}");
    for table in ["marks", "ledger", "accounts"] {
        scene.assert_same(table).await;
    }
    scene.node.console().await.run("RELOAD TABLE quiet").await;
    scene.assert_same("quiet").await;
}

#[tokio::test]
async fn reload_after_gap_undoes_lost_rows_and_lost_ddl() {
    let more = "CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE m (id int PRIMARY KEY, m mood);
        CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE gone (LIKE p INCLUDING ALL);
        CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p DEFAULT;
        INSERT INTO m VALUES (1, 'calm'); INSERT INTO p VALUES (1), (2); INSERT INTO gone TABLE p";
    let mut scene = Scene::ready(more, RELOAD).await;
    let kept =
        "REMOVE TABLE quiet; ADD TABLE quiet WITH (history = 'quiet_history', overwrite = true)";
    scene.node.console().await.run(kept).await;
    scene.node.wait_until_active().await;
    let lost = "SELECT pg_logical_emit_message(true, 'other', repeat('x', 20000));
        UPDATE quiet SET v = 'lost'; ALTER TABLE quiet ADD lost int; DROP TABLE p1, gone;
        ALTER TYPE mood RENAME VALUE 'calm' TO 'lost'";
    scene.lose(lost).await;
    scene.node.wait_for_log("which this source has not").await;
    let catch_up = "SELECT pg_logical_emit_message(true, 'other', repeat('x', 200000))";
    scene.source.primary.connect().await.run(catch_up).await;
    for table in ["quiet", "m", "p", "marks"] {
        scene.assert_same(table).await;
    }
    scene.node.wait_until_active().await;
    scene.source.primary.connect().await.run("INSERT INTO gone VALUES (3)").await;
    scene.assert_same("gone").await;

    let slot = status(&scene.node, "slot").await;
    let unpublish =
        format!("ALTER PUBLICATION {slot} DROP TABLE quiet; UPDATE quiet SET v = 'missed'");
    scene.source.primary.connect().await.run(&unpublish).await;
    scene.assert_same("quiet").await;
}

#[tokio::test]
async fn a_slot_that_was_made_after_the_promotion_is_a_gap() {
    let mut scene = Scene::ready("", "").await;
    scene.source.until_standby_has_all().await;
    scene.source.cut_standby_off().await;
    let (old, slot) = (scene.source.primary.connect().await, status(&scene.node, "slot").await);
    // What is acknowledged then lies above the new slot's position.
    old.run("SELECT pg_logical_emit_message(true, 'other', repeat('x', 1000000))").await;
    let written = old.value("SELECT pg_current_wal_flush_lsn()").await;
    let is_past = format!("SELECT acknowledged >= '{written}' FROM freshgate.sync_instance");
    until_value(&scene.target.connect().await, &is_past, "t").await;
    scene.node.stop().await;
    scene.source.primary.crash().await;
    scene.source.promote().await;
    let new = scene.source.primary.connect().await;
    new.run("UPDATE quiet SET v = 'missed'").await;
    new.run(&format!("SELECT pg_drop_replication_slot('{slot}')")).await;
    new.run(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")).await;
    scene.node.start_again().await;
    assert_eq!(
        scene.node.waiting_client(50).await.error("TABLE quiet").await.code().code(),
        "55W02"
    );
}

#[tokio::test]
async fn a_copy_of_the_slot_without_its_wal_is_a_gap() {
    let mut scene = Scene::ready("", RELOAD).await;
    scene.node.stop().await;
    let primary = scene.source.primary.connect().await;
    primary.run("UPDATE quiet SET v = 'missed'").await;
    let needed = primary.value("SELECT pg_walfile_name(pg_current_wal_lsn())").await;
    primary.run("SELECT pg_switch_wal()").await;
    scene.source.switch_over().await;
    std::fs::remove_file(scene.source.primary.data_directory().join("pg_wal").join(needed))
        .unwrap();
    scene.node.start_again().await;
    scene.assert_same("quiet").await;
}

/// Promotes the standby while the primary goes on, and reads at once what the new one commits.
async fn assert_no_fence_from_the_old_primary(scene: &mut Scene, moved: impl FnOnce(&Cluster)) {
    let (reader, writer) =
        (scene.node.waiting_client(50).await, scene.source.standby.connect().await);
    reader.run("TABLE quiet").await;
    scene.source.promote().await;
    moved(&scene.source.primary);
    writer.run("UPDATE quiet SET v = 'new'").await;
    assert_eq!(reader.value("SELECT v FROM quiet").await, "new");
    scene.source.standby.connect().await.run("UPDATE quiet SET v = 'old'").await;
    assert_eq!(reader.value("SELECT v FROM quiet").await, "new");
}

#[tokio::test]
async fn a_listed_old_primary_that_keeps_running_is_left_for_good() {
    let mut scene = Scene::ready("", RELOAD).await;
    until_problem(&scene.node, None).await;
    let lookouts = "SELECT count(*) FROM pg_stat_activity
        WHERE application_name = 'freshgate lookout' AND backend_start < now() - interval '0.5 s'";
    until_value(&scene.source.standby.connect().await, lookouts, "1").await;
    assert_no_fence_from_the_old_primary(&mut scene, |_| {}).await;
    until_problem(&scene.node, Some("is a second primary")).await;

    scene.source.primary.stop().await;
    for _ in 0..2 {
        let error = scene.node.connect().await.error("/* waitfordata=0.5 */ TABLE quiet").await;
        assert_eq!(error.code().code(), "57W01", "{error:?}");
        scene.node.restart().await;
    }
    until_problem(&scene.node, Some("the source is an old primary")).await;
    scene.source.primary.start_again().await;
    scene.assert_same("quiet").await;
}

#[tokio::test]
async fn an_address_that_moves_away_from_a_primary_that_keeps_running_is_followed() {
    let address = Relay::to(0).await;
    let mut scene = Scene::start("", |node, source| {
        address.lead_to(&[source.primary.port()]);
        node.source(&address.url()).config(RELOAD)
    })
    .await;
    if !scene.source.has_failover_slots {
        until_problem(&scene.node, Some("no standby of the source keeps a copy of our slot")).await;
    }
    scene.source.until_slot_is_copied().await;
    until_problem(&scene.node, None).await;
    assert_no_fence_from_the_old_primary(&mut scene, |new| address.lead_to(&[new.port()])).await;
}

#[tokio::test]
async fn check_and_problems_say_whether_a_failover_would_be_survived() {
    // The first release knows one host, and no failover slot.
    let first = |node: FreshgateBuilder, source: &Couple| {
        node.program(released()).source(&source.primary.url())
    };
    let mut scene = Scene::start("", first).await;
    let said = scene.check().await;
    for expected in ["has no copy of our slot", "reload_after_gap", "may not be survived"] {
        assert!(said.contains(expected), "{said}");
    }
    scene.node.stop().await;
    scene.node.set_env("FRESHGATE_SOURCE", &scene.source.url());
    scene.node.upgrade().await;
    scene.source.until_slot_is_copied().await;
    until_problem(&scene.node, Some("Set sync.reload_after_gap")).await;
    std::fs::write(scene.node.config_file(), RELOAD).unwrap();
    assert!(scene.check().await.contains("A failover of the source would be survived."));

    scene.source.standby.stop().await;
    until_problem(&scene.node, Some("would go unseen")).await;
    if scene.source.has_failover_slots {
        let primary = scene.source.primary.connect().await;
        primary.run("ALTER SYSTEM SET synchronized_standby_slots = 'standby'").await;
        primary.run("SELECT pg_reload_conf()").await;
        let reader = scene.node.waiting_client(0.3).await;
        eventually("a timeout names the standby", async || {
            primary.run("UPDATE marks SET n = n + 1").await;
            let error = reader.simple_query("TABLE marks").await.err();
            let detail = error.and_then(|it| Some(it.as_db_error()?.detail()?.to_owned()));
            detail.is_some_and(|it| it.contains("the slot standby, which is not connected"))
        })
        .await;
    }
    scene.source.standby.start_again().await;
    scene.source.switch_over().await;
    scene.assert_same("marks").await;
    assert_eq!(scene.node.metric(LOADED).await, 0.0);
}

#[tokio::test]
async fn a_followed_subscription_that_got_lost_commits_is_in_error() {
    let Pair { source, target } = Pair::start().await;
    let table = "CREATE TABLE t (id int PRIMARY KEY)";
    source.connect().await.run(&format!("{table}; CREATE PUBLICATION p FOR TABLE t")).await;
    let (mut source, subscriber) = (Couple::around(source).await, target.connect().await);
    subscriber.run(table).await;
    let options = format!("CONNECTION '{}' PUBLICATION p WITH (copy_data = false)", source.url());
    subscriber.run(&format!("CREATE SUBSCRIPTION s {options}")).await;
    let node = Freshgate::builder(&source.url(), &target.url()).flag("--follow", "subscription");
    let reader = node.start().await;
    source.until_standby_has_all().await;
    source.cut_standby_off().await;
    source.primary.connect().await.run("INSERT INTO t SELECT generate_series(1, 1000)").await;
    assert_eq!(reader.waiting_client(50).await.value("SELECT count(*) FROM t").await, "1000");

    source.primary.crash().await;
    source.promote().await;
    // In place of a copy of the slot.
    let slot = "SELECT pg_create_logical_replication_slot('s', 'pgoutput')";
    source.primary.connect().await.run(slot).await;
    until_problem(&reader, Some("a failover of the source has lost")).await;
    assert_eq!(reader.waiting_client(50).await.error("TABLE t").await.code().code(), "55W02");
}
