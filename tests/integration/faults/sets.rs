//! The states of sets and tables, and what happens to the target's own rows.

use super::{TWO_TABLES, assert_mentions, insert_kilobytes};
use crate::engine::rig::Rig;
use crate::support::{Sql, eventually};

async fn state_of_set(rig: &Rig, name: &str) -> String {
    let sets = rig.console.records("SHOW SETS").await;
    let set = sets.iter().find(|set| set.get("set") == Some(name)).unwrap();
    set.get("state").unwrap().to_owned()
}

#[tokio::test]
async fn a_set_loads_at_once_and_follows_only_while_it_is_started() {
    let mut rig = Rig::empty(&format!("{TWO_TABLES}; {}", insert_kilobytes("b", 1, 99))).await;
    rig.source.run("ANALYZE b").await;
    rig.console.run("ADD TABLE a; CREATE REPLICATION SET later WITH (start = false)").await;
    rig.console.run("ADD TABLE b TO later WITH (enable = false)").await;
    assert_eq!(rig.reader.value("SELECT count(*) FROM b").await, "0");

    // An uncommitted row with the last key stops the load at its end.
    let obstacle = rig.pair.target.connect().await;
    obstacle.run("BEGIN; INSERT INTO b VALUES (99)").await;
    rig.console.run("ENABLE TABLE b").await;
    let column = async |name| rig.freshgate.table_column("public.b", name).await.unwrap();
    eventually("the load shows its progress", async || column("loaded_rows").await == "100").await;
    assert_eq!([column("state").await, column("estimated_rows").await], ["Loading", "100"]);
    assert_eq!(state_of_set(&rig, "later").await, "Configuring");
    drop(obstacle);
    rig.freshgate.wait_until_active().await;

    rig.source.run("UPDATE a SET v = 'second'; UPDATE b SET v = 'second'").await;
    rig.assert_same("a").await;
    rig.kill().await;
    rig.start_again().await;
    assert_eq!(state_of_set(&rig, "later").await, "Inactive");
    rig.assert_refused("b", "55W01").await;
    rig.assert_follows("a").await;
    assert_eq!(rig.target.value("SELECT v FROM b WHERE id = 0").await, "first");

    rig.console.run("START SYNC later").await;
    rig.assert_follows("b").await;
    assert_eq!(
        (state_of_set(&rig, "later").await.as_str(), rig.loaded_rows().await),
        ("Active", 0.0)
    );
}

#[tokio::test]
async fn a_blocked_table_can_be_disabled_or_removed_and_its_partner_goes_on() {
    let rig = Rig::start(TWO_TABLES).await;
    for (leave, come_back) in [
        ("DISABLE TABLE a", "ENABLE TABLE a"),
        ("REMOVE TABLE a", "ADD TABLE a WITH (overwrite = true)"),
    ] {
        let blocker = rig.block("a").await;
        rig.source.run("UPDATE a SET v = v || '+'; UPDATE b SET v = v || '+'").await;
        rig.assert_times_out("b").await;
        rig.console.run(leave).await;
        rig.assert_follows("b").await;
        rig.until_wal_is_released().await;
        drop(blocker);
        rig.console.run(come_back).await;
        rig.assert_follows("a").await;
    }
}

#[tokio::test]
async fn the_targets_own_rows_are_replaced_or_kept_only_when_asked() {
    let rig = Rig::empty(&format!("{TWO_TABLES}; CREATE TABLE c (LIKE a INCLUDING ALL)")).await;
    rig.target.run(&TWO_TABLES.replace("0, 'first'", "7, 'theirs'")).await;
    let refusal = rig.console.error("ADD TABLE c, a").await;
    assert_mentions(refusal.hint().unwrap(), "overwrite = true");
    assert_eq!(rig.console.lines("SHOW TABLES").await, [""; 0]);

    rig.console.run("ADD TABLE a WITH (overwrite = true)").await;
    rig.assert_follows("a").await;
    let taken = rig.console.error("ADD TABLE c WITH (target = 'a', overwrite = true)").await;
    assert_mentions(taken.message(), "taken by another synchronized table");

    rig.console.run("ADD TABLE b WITH (copy_data = false)").await;
    rig.source.run("INSERT INTO b VALUES (1, 'future')").await;
    assert_eq!(rig.reader.lines("TABLE b ORDER BY id").await, ["1|future", "7|theirs"]);
    rig.source.run("UPDATE b SET v = 'never copied' WHERE id = 0").await;
    rig.assert_refused("b", "55W02").await;
    rig.console.run("RELOAD TABLE b").await;
    rig.assert_follows("b").await;

    rig.console.run("ADD TABLE c WITH (target = 'elsewhere.copy')").await;
    rig.source.run("INSERT INTO c VALUES (1, 'moved')").await;
    assert_eq!(rig.reader.value("TABLE elsewhere.copy").await, "1|moved");
}
