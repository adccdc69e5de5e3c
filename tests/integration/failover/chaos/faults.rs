//! The faults of the chaos run.

use std::time::{Duration, Instant};

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::time::sleep;

use super::Bank;
use crate::support::{Couple, Freshgate, Signal, Sql, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Source,
    Target,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillNode,
    PauseNode,
    Ddl,
    CutConnections(Side),
    KillBackend(Side),
    SilenceConnection(Side),
    PauseServer(Side),
    CrashServer(Side),
    Switchover(Side),
    /// The primary is killed, and the standby lacks its last commits.
    Failover(Side),
    /// The standby is promoted while the primary keeps running.
    SplitBrain(Side),
}

/// Each fault, and how often it comes in one round of a long run.
pub const DECK: [(Fault, usize); 19] = {
    use {Fault::*, Side::*};
    [
        (KillNode, 12),
        (PauseNode, 6),
        (Ddl, 16),
        (CutConnections(Source), 8),
        (CutConnections(Target), 8),
        (KillBackend(Source), 9),
        (KillBackend(Target), 9),
        (SilenceConnection(Source), 2),
        (SilenceConnection(Target), 2),
        (PauseServer(Source), 4),
        (PauseServer(Target), 4),
        (CrashServer(Source), 4),
        (CrashServer(Target), 4),
        (Switchover(Source), 2),
        (Switchover(Target), 2),
        (Failover(Source), 2),
        (Failover(Target), 2),
        (SplitBrain(Source), 2),
        (SplitBrain(Target), 2),
    ]
};

/// Each leaves the load working, and undoes itself the next time.
const DDL: [[&str; 2]; 4] = [
    ["ALTER TABLE accounts ADD extra int DEFAULT 7", "ALTER TABLE accounts DROP extra"],
    ["CREATE INDEX by_amount ON ledger (amount)", "DROP INDEX by_amount"],
    ["ALTER TABLE quiet RENAME v TO w", "ALTER TABLE quiet RENAME w TO v"],
    ["ALTER TABLE ledger ADD noise float8 DEFAULT random()", "ALTER TABLE ledger DROP noise"],
];

const OURS: &str = "FROM pg_stat_activity WHERE application_name ~ '^freshgate(?! spare)'";

pub struct Stage {
    pub nodes: [Freshgate; 2],
    pub source: Couple,
    pub target: Couple,
    pub bank: Bank,
    pub rng: StdRng,
}

impl Stage {
    /// Returns how long it took from the end of the fault until both nodes gave fresh reads.
    pub async fn strike(&mut self, fault: Fault) -> Duration {
        let Self { nodes, source, target, bank, rng } = self;
        let couple = match fault {
            Fault::CutConnections(Side::Target)
            | Fault::KillBackend(Side::Target)
            | Fault::SilenceConnection(Side::Target)
            | Fault::PauseServer(Side::Target)
            | Fault::CrashServer(Side::Target)
            | Fault::Switchover(Side::Target)
            | Fault::Failover(Side::Target)
            | Fault::SplitBrain(Side::Target) => target,
            _ => source,
        };
        // The same numbers are drawn whatever the servers do, so that a seed names one series.
        let (node, choice) = (&mut nodes[rng.random_range(0..2)], rng.random_range(0..1000));
        let (pause, ddl) = (rng.random_range(100..4500), DDL.choose(rng).unwrap());
        let pause = Duration::from_millis(pause);
        let one_of_ours = |column| {
            format!(
                "SELECT (array_agg({column} ORDER BY application_name))[1 + {choice} % count(*)] {OURS}"
            )
        };
        if let Fault::Switchover(side) | Fault::Failover(side) | Fault::SplitBrain(side) = fault {
            if side == Side::Source {
                couple.until_slot_is_copied().await;
            }
            couple.until_standby_has_all().await;
        }
        match fault {
            Fault::KillNode => {
                node.kill().await;
                node.start_again().await;
            }
            Fault::PauseNode => {
                node.signal(Signal::STOP);
                sleep(pause).await;
                node.signal(Signal::CONT);
            }
            Fault::Ddl => {
                let client = couple.primary.connect().await;
                if client.simple_query(ddl[0]).await.is_err() {
                    client.run(ddl[1]).await;
                }
            }
            Fault::CutConnections(_) => couple.relays.iter().for_each(|relay| relay.cut()),
            Fault::KillBackend(_) => {
                let end = format!("SELECT pg_terminate_backend(({}))", one_of_ours("pid"));
                couple.primary.connect().await.run(&end).await;
            }
            Fault::SilenceConnection(_) => {
                let port = couple.primary.connect().await.value(&one_of_ours("client_port")).await;
                couple.relays.iter().for_each(|relay| relay.silence(port.parse().unwrap()));
            }
            Fault::PauseServer(_) => {
                let _paused = couple.primary.pause();
                sleep(pause / 2).await;
            }
            Fault::CrashServer(_) => {
                couple.primary.crash().await;
                couple.primary.start_again().await;
            }
            Fault::Switchover(_) => couple.switch_over().await,
            Fault::Failover(_) => {
                couple.cut_standby_off().await;
                sleep(pause / 4).await;
                let failing = async {
                    couple.primary.crash().await;
                    couple.promote().await;
                };
                bank.amid(failing).await;
            }
            Fault::SplitBrain(_) => bank.amid(couple.promote()).await,
        }
        let ended = Instant::now();
        bank.until_fresh(2).await;
        let took = ended.elapsed();
        match fault {
            Fault::Switchover(_) => couple.rejoin().await,
            Fault::Failover(_) | Fault::SplitBrain(_) => couple.rebuild_standby().await,
            _ => {}
        }
        eventually("no table is loading", async || {
            let active = r#"freshgate_tables{state="active"}"#;
            nodes[0].metric(active).await == 5.0
        })
        .await;
        took
    }
}
