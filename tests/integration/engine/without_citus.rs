//! What is there for Citus, on a target that has none. `tests/citus` has the rest.

use super::rig::{Rig, until_value};
use crate::support::Sql;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v int)";

#[tokio::test]
async fn a_distribution_is_refused_and_leaves_nothing() {
    let rig = Rig::empty(TABLE).await;
    for (options, reason) in [
        ("distribute_by = 'id'", "does not have the extension citus"),
        ("reference = true", "does not have the extension citus"),
        ("distribute_by = 'id, v'", "takes one column"),
        ("distribute_by = 'id', reference = true", "cannot be given together"),
    ] {
        let error = rig.console.error(&format!("ADD TABLE t WITH ({options})")).await;
        assert!(error.message().contains(reason), "{error:?}");
    }
    assert_eq!(rig.target.value("SELECT to_regclass('t')").await, "");
    rig.console.run("ADD TABLE t WITH (reference = false)").await;
    rig.assert_same("t").await;
}

#[tokio::test]
async fn a_warning_at_a_commit_is_not_taken_for_a_lost_worker() {
    let rig = Rig::start(TABLE).await;
    rig.target
        .run(
            "CREATE FUNCTION grumble() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING 'hm'; RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER grumble AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION grumble();
            ALTER TABLE t ENABLE ALWAYS TRIGGER grumble",
        )
        .await;
    rig.source.run("INSERT INTO t VALUES (1)").await;
    rig.assert_same("t").await;
    assert!(rig.pair.target.log().contains("WARNING:  hm"));
    assert_eq!(rig.freshgate.metric("freshgate_sync_restarts_total").await, 0.0);
}

/// Without the extension, the setting is only a name with a value.
#[tokio::test]
async fn a_standby_that_would_read_from_standbys_of_workers_is_refused() {
    let rig = Rig::start(TABLE).await;
    for (primary, follow) in [(&rig.pair.target, None), (&rig.pair.source, Some("standby"))] {
        let mut standby = primary.standby().await;
        standby.configure("citus.use_secondary_nodes = always");
        standby.restart().await;
        until_value(&standby.connect().await, "SELECT count(*) FROM pg_stat_wal_receiver", "1")
            .await;
        let node = rig.pair.freshgate().target(&standby.url());
        let node = follow.into_iter().fold(node, |node, kind| node.flag("--follow", kind));
        let log = node.start_error().await;
        assert!(log.contains("citus.use_secondary_nodes = never"), "{log}");
    }
}
