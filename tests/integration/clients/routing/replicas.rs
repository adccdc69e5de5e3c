//! `--replica`: load spreads, and no read is stale while replicas come and go.

use std::cell::Cell;

use futures_util::future::join_all;

use super::*;
use crate::clients::COUNT;
use crate::support::{binary, run_command};

/// With two more replicas.
async fn open(over: Over) -> (Routing, [Cluster; 2]) {
    let pair = Routing::servers(over).await;
    let primary = if over == Over::Engine { &pair.target } else { &pair.source };
    let more = [primary.standby().await, primary.standby().await];
    let flags = |it: FreshgateBuilder| {
        it.flag("--replica", &more[0].url()).flag("--replica", &more[1].url())
    };
    (Routing::serve(over, pair, flags).await, more)
}

/// A column of SHOW SERVERS, for the target and the two replicas.
async fn column(rig: &Routing, name: &str) -> Vec<String> {
    let servers = rig.freshgate.console().await.records("SHOW SERVERS").await;
    servers[1..].iter().map(|row| row.get(name).unwrap_or_default().to_owned()).collect()
}

/// Which of the three serve any of a number of reads.
async fn serving(rig: &Routing, client: &Client) -> [bool; 3] {
    let before = column(rig, "reads").await;
    for _ in 0..30 {
        assert_eq!(client.value(COUNT).await, rig.source.value(COUNT).await);
    }
    let after = column(rig, "reads").await;
    [0, 1, 2].map(|index| after[index] != before[index])
}

#[tokio::test]
async fn reads_spread_and_pass_over_a_replica_that_lags_or_dies() {
    for over in BOTH {
        let (rig, mut more) = open(over).await;
        let clients = [rig.connect().await, rig.freshgate.waiting_client(30).await];
        let until = async |expected| {
            for client in &clients {
                eventually(&format!("{over:?}: {expected:?} serve"), async || {
                    serving(&rig, client).await == expected
                })
                .await;
            }
        };
        until([true; 3]).await;
        assert_eq!(
            serving(&rig, &rig.freshgate.connect().await).await,
            [false; 3],
            "only waiting reads move"
        );

        let first = more[0].connect().await;
        pause_replay(&first).await;
        more[1].crash().await;
        rig.source.run("SELECT adds()").await;
        until([true, false, false]).await;
        assert_eq!(column(&rig, "state").await, ["Up", "Stopped", "Down"]);
        assert_eq!(rig.freshgate.metric("freshgate_replica_up").await, 2.0);

        let mut check = binary();
        check.args([
            "check",
            "--source",
            &rig.pair.source.url(),
            "--target",
            &rig.pair.target.url(),
        ]);
        check.args(["--replica", &more[0].url(), "--replica", &more[1].url()]);
        let said =
            run_command(check.args((over == Over::Standby).then_some("--follow=standby")), "")
                .await
                .stdout;
        assert_eq!(said.matches("cannot serve reads").count(), 1, "{said}");

        first.run("SELECT pg_wal_replay_resume()").await;
        more[1].start_again().await;
        until([true; 3]).await;
        let probes =
            "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'freshgate flush'";
        assert_eq!(rig.source.value(probes).await, "1");
    }
}

#[tokio::test]
async fn a_commit_is_read_on_another_connection_while_replicas_are_paused_and_killed() {
    for over in BOTH {
        let (mut rig, mut more) = open(over).await;
        let (is_over, reads) = (Cell::new(false), Cell::new(0));
        let mut couples = Vec::new();
        for id in 1..=3 {
            couples.push((id, rig.connect().await, rig.connect().await));
        }
        let commit_then_read = async |(id, writer, reader): &(i32, Client, Client)| {
            let read = reader.prepare("SELECT name FROM names WHERE id = $1").await.unwrap();
            while !is_over.get() {
                reads.set(reads.get() + 1);
                let name = reads.get().to_string();
                writer.run(&format!("UPDATE items SET name = {name} WHERE id = {id}")).await;
                assert_eq!(reader.query_one(&read, &[id]).await.unwrap().get::<_, &str>(0), name);
            }
        };
        let go_on = async || {
            let goal = reads.get() + 60;
            eventually("reads go on", async || reads.get() > goal).await;
        };
        let [first, second] = &mut more;
        let faults = async {
            for (index, server) in [first, second, &mut rig.pair.target].into_iter().enumerate() {
                go_on().await;
                if over == Over::Standby || index < 2 {
                    pause_replay(&server.connect().await).await;
                    go_on().await;
                }
                server.crash().await;
                go_on().await;
                server.start_again().await;
            }
            go_on().await;
            is_over.set(true);
        };
        tokio::join!(faults, join_all(couples.iter().map(commit_then_read)));
        assert!(
            rig.moved().await > f64::from(reads.get()) / 4.0,
            "{over:?}: few of {} moved",
            reads.get()
        );
    }
}
