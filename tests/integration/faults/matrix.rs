//! Every fault at every moment: no row lost or doubled, no half transaction, no stale read, and
//! recovery with no operator.
//!
//! A trigger on the target stops the engine's writer at the chosen moment, so one pair serves all
//! faults. `entry` has a deferrable key, which the target does not enforce: a doubled row would stay.

use std::fs;

use tokio_postgres::{Client, SimpleQueryMessage};

use super::insert_kilobytes;
use crate::engine::rig::{Rig, until_value};
use crate::support::{Cluster, Pair, Relay, Sql, eventually};

const LEDGER: &str = "
    CREATE TABLE account (id int PRIMARY KEY, balance int);
    CREATE TABLE entry (id serial PRIMARY KEY DEFERRABLE, amount int);
    CREATE TABLE ballast (id int PRIMARY KEY, v text);
    INSERT INTO account VALUES (0, 0), (1, 0);
    CREATE PROCEDURE deposits() LANGUAGE plpgsql AS $$ BEGIN FOR n IN 1..10 LOOP
        UPDATE account SET balance = balance + n WHERE id = n % 2;
        INSERT INTO entry (amount) VALUES (n);
        COMMIT;
    END LOOP; END $$";

const TOTALS: &str = "SELECT (SELECT sum(balance) FROM account), sum(amount), count(*) FROM entry";

/// While lock 1 is held, a writer stops among its rows. While lock 2 is held, its COMMIT becomes
/// durable and then waits for a standby that does not exist.
const TRAP: &str = "
    CREATE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_advisory_xact_lock_shared(1);
        IF NOT pg_try_advisory_xact_lock_shared(2) THEN SET LOCAL synchronous_commit = on; END IF;
        RETURN NEW;
    END $$;
    CREATE TRIGGER trap BEFORE INSERT ON entry FOR EACH ROW WHEN (NEW.amount = 7)
        EXECUTE FUNCTION trap();
    ALTER TABLE entry ENABLE ALWAYS TRIGGER trap";

const TRAPPED: &str = "FROM pg_stat_activity WHERE wait_event IN ('advisory', 'SyncRep')";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    Loading,
    Streaming,
    MidCommit,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    LostStateDirectory,
    SpoolTakesNothing,
    TargetCrash,
    SourceCrash,
    TargetCut,
    SourceCut,
}

struct Trial {
    rig: Rig,
    source_link: Relay,
    target_link: Relay,
    /// What [`TOTALS`] gives on the source.
    totals: String,
}

#[tokio::test]
async fn every_fault_while_loading() {
    every_fault(Moment::Loading).await;
}

#[tokio::test]
async fn every_fault_while_streaming() {
    every_fault(Moment::Streaming).await;
}

#[tokio::test]
async fn every_fault_between_a_commit_and_its_reply() {
    every_fault(Moment::MidCommit).await;
}

async fn every_fault(moment: Moment) {
    let mut trial = Trial::start().await;
    // The kills come between the others because they reset the engine's back-off.
    for fault in [
        Fault::TargetCut,
        Fault::SourceCrash,
        Fault::Kill,
        Fault::SourceCut,
        Fault::TargetCrash,
        Fault::LostStateDirectory,
        Fault::SpoolTakesNothing,
    ] {
        eprintln!("{fault:?} at {moment:?}");
        let loads = trial.loads();
        let trap = trial.stop_at(moment).await;
        trial.deposit().await;
        trial.audit(moment).await;
        trial.suffer(fault, moment).await;
        drop(trap);

        trial.rig.reconnect().await;
        trial.rig.assert_same_answer(TOTALS).await;
        trial.deposit().await;
        for table in ["account", "entry"] {
            trial.rig.assert_same(table).await;
        }
        trial.rig.assert_same_answer("SELECT count(*) FROM ballast").await;
        let expected = loads + usize::from(moment == Moment::Loading);
        eventually("only the load that was asked for has run", async || trial.loads() == expected)
            .await;
    }
}

impl Trial {
    async fn start() -> Self {
        let target = Cluster::builder()
            .setting("synchronous_standby_names", "nobody")
            .setting("synchronous_commit", "local");
        let pair = Pair::start_with(Cluster::builder(), target).await;
        let source_link = Relay::to(pair.source.port()).await;
        let target_link = Relay::to(pair.target.port()).await;
        let rig = Rig::on(pair, LEDGER, |freshgate| {
            let freshgate = freshgate.source(&source_link.url()).target(&target_link.url());
            freshgate.tables("public.*").config("sync.queue_megabytes = 1")
        })
        .await;
        rig.freshgate.wait_until_active().await;
        let mut trial = Self { rig, source_link, target_link, totals: String::new() };
        trial.deposit().await;
        trial.rig.assert_same("entry").await;
        trial.rig.target.run(TRAP).await;
        eventually("the loads are logged", async || trial.loads() == 3).await;
        trial
    }

    fn loads(&self) -> usize {
        self.rig.freshgate.log().matches(" loaded ").count()
    }

    async fn deposit(&mut self) {
        self.rig.source.run("CALL deposits()").await;
        self.totals = self.rig.source.value(TOTALS).await;
    }

    /// Returns once a writer is stopped. Dropping the connection frees one that is among its rows.
    async fn stop_at(&mut self, moment: Moment) -> Client {
        let trap = self.rig.pair.target.connect().await;
        let lock = if moment == Moment::MidCommit { 2 } else { 1 };
        trap.run(&format!("SELECT pg_advisory_lock({lock})")).await;
        match moment {
            Moment::Loading => {
                // A reload writes only the rows that differ.
                trap.run("UPDATE entry SET id = -id WHERE amount = 7").await;
                self.rig.console.run("RELOAD TABLE entry").await;
            }
            Moment::Streaming | Moment::MidCommit => self.deposit().await,
        }
        until_value(&trap, &format!("SELECT count(*) {TRAPPED}"), "1").await;
        if moment == Moment::MidCommit {
            trap.run("SELECT pg_advisory_unlock(2)").await;
        }
        trap
    }

    /// Causes the fault, and takes it away again.
    async fn suffer(&mut self, fault: Fault, moment: Moment) {
        let directory = self.rig.freshgate.state_dir();
        match fault {
            Fault::Kill => {
                self.rig.freshgate.kill().await;
                self.deposit().await;
                self.rig.freshgate.start_again().await;
            }
            Fault::LostStateDirectory => {
                let _blocker = self.rig.block("ballast").await;
                self.overflow_memory().await;
                eventually("changes are on disk", async || {
                    self.rig.status("spool_bytes").await != "0"
                })
                .await;
                fs::remove_dir_all(&directory).unwrap();
                self.deposit().await;
                self.audit(moment).await;
                self.rig.freshgate.kill().await;
                self.rig.freshgate.start_again().await;
            }
            Fault::SpoolTakesNothing => {
                // With a file in the directory's place, every write fails, as on a full disk.
                fs::remove_dir_all(&directory).unwrap();
                fs::write(&directory, "").unwrap();
                self.overflow_memory().await;
                self.rig.until_interrupted("cannot write the spool").await;
                self.deposit().await;
                self.audit(moment).await;
                fs::remove_file(&directory).unwrap();
                // The engine has not restarted, so its COMMIT is still waiting for an answer.
                let answer =
                    format!("SELECT pg_cancel_backend(pid) {TRAPPED} AND query = 'COMMIT'");
                self.rig.target.run(&answer).await;
            }
            Fault::TargetCrash => {
                self.rig.pair.target.crash().await;
                self.deposit().await;
                self.rig.pair.target.start_again().await;
            }
            Fault::SourceCrash => {
                self.rig.pair.source.crash().await;
                self.audit(moment).await;
                self.rig.pair.source.start_again().await;
            }
            Fault::TargetCut => {
                self.target_link.block();
                self.rig.until_interrupted("").await;
                self.deposit().await;
                self.target_link.restore();
            }
            Fault::SourceCut => {
                self.source_link.block();
                self.deposit().await;
                self.rig.until_interrupted("").await;
                self.audit(moment).await;
                self.source_link.restore();
            }
        }
        self.audit(moment).await;
    }

    /// One transaction of twice the queue's memory.
    async fn overflow_memory(&mut self) {
        let ballast = insert_kilobytes("ballast", 1, 2000);
        let sql = format!("TRUNCATE ballast; {ballast}; INSERT INTO entry (amount) VALUES (0)");
        self.rig.source.run(&sql).await;
        self.totals = self.rig.source.value(TOTALS).await;
    }

    /// A plain read sees whole transactions, and a waiting read times out or sees them all.
    async fn audit(&self, moment: Moment) {
        let plain = self.rig.pair.target.connect().await.rows(TOTALS).await.remove(0);
        match moment {
            // The table that is loading stays behind, but is never empty or partly filled.
            Moment::Loading => assert_eq!(plain[1].parse::<u32>().unwrap() % 55, 0, "{plain:?}"),
            Moment::Streaming | Moment::MidCommit => assert_eq!(plain[0], plain[1]),
        }
        let reader = self.rig.freshgate.connect().await;
        match reader.simple_query(&format!("/* waitfordata=0.1 */ {TOTALS}")).await {
            Err(error) => assert_eq!(error.code().unwrap().code(), "57W01", "{error:?}"),
            Ok(messages) => {
                let SimpleQueryMessage::Row(row) = &messages[1] else { panic!("{messages:?}") };
                assert_eq!([0, 1, 2].map(|at| row.get(at).unwrap()).join("|"), self.totals);
            }
        }
    }
}
