//! A primary and its standby, which can change places.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use super::{Cluster, Relay, Sql, eventually};

const OUR_SLOT: &str =
    "FROM pg_replication_slots WHERE starts_with(slot_name, 'freshgate') AND NOT temporary";

pub struct Couple {
    pub primary: Cluster,
    pub standby: Cluster,
    /// One for each server, in the order in which they were made.
    pub relays: [Relay; 2],
    /// The primary's port, for tasks that follow it.
    pub port: Arc<AtomicU16>,
    /// From PostgreSQL 17 on, a standby copies logical slots by itself.
    pub has_failover_slots: bool,
}

impl Couple {
    /// Gives `primary` a standby that is set up as the manual says.
    pub async fn around(primary: Cluster) -> Self {
        let version = "SELECT current_setting('server_version_num')::int >= 170000";
        let has_failover_slots = primary.connect().await.value(version).await == "t";
        let mut standby = Cluster::unstarted();
        standby.configure("hot_standby_feedback = on\nprimary_slot_name = 'standby'");
        primary.configure("hot_standby_feedback = on\nprimary_slot_name = 'standby'");
        for server in [&primary, &standby] {
            server.configure(
                "wal_retrieve_retry_interval = 100ms\nwal_receiver_status_interval = 1s",
            );
            // A slot that is copied later needs it.
            server.configure("wal_keep_size = 64MB");
            if has_failover_slots {
                server.configure("sync_replication_slots = on");
            }
        }
        make_slot_for_standby(&primary).await;
        standby.rebuild_as_standby_of(&primary).await;
        let relays = [Relay::to(primary.port()).await, Relay::to(standby.port()).await];
        let port = Arc::new(primary.port().into());
        Self { primary, standby, relays, port, has_failover_slots }
    }

    /// Names both servers.
    pub fn url(&self) -> String {
        let [a, b] = self.relays.each_ref().map(Relay::port);
        format!(
            "postgresql://postgres@127.0.0.1:{a},127.0.0.1:{b}/app?target_session_attrs=read-write"
        )
    }

    /// Waits until the standby has a usable copy of Freshgate's slot, and keeps its catalog rows.
    pub async fn until_slot_is_copied(&mut self) {
        let (primary, count) =
            (self.primary.connect().await, format!("SELECT count(*) {OUR_SLOT}"));
        if !self.has_failover_slots {
            self.copy_slot().await;
        }
        let kept =
            "SELECT count(catalog_xmin) FROM pg_replication_slots WHERE slot_type = 'physical'";
        let synced = if self.has_failover_slots { format!("{count} AND synced") } else { count };
        eventually("the standby has a copy of the slot", async || {
            if self.has_failover_slots {
                primary.run("SELECT pg_current_xact_id(); SELECT pg_log_standby_snapshot()").await;
            }
            // A new connection also wakes the postmaster, which otherwise takes a minute to replace a
            // slot sync worker that has failed.
            let standby = self.standby.connect().await;
            standby.value(&synced).await == "1" && primary.value(kept).await == "1"
        })
        .await;
    }

    /// Copies the slot's file while the standby is down, which is how Patroni does it.
    async fn copy_slot(&mut self) {
        let primary = self.primary.connect().await;
        let oldest = "SELECT min(name) FROM pg_ls_waldir() WHERE length(name) = 24";
        let oldest = self.standby.connect().await.value(oldest).await;
        let has_wal = format!(
            "CHECKPOINT; SELECT right(pg_walfile_name(restart_lsn), 16) >= right('{oldest}', 16) {OUR_SLOT}"
        );
        eventually("the standby has the slot's WAL", async || primary.value(&has_wal).await == "t")
            .await;
        let name = primary.value(&format!("CHECKPOINT; SELECT slot_name {OUR_SLOT}")).await;
        let path = format!("pg_replslot/{name}");
        let state = std::fs::read(self.primary.data_directory().join(&path).join("state")).unwrap();
        self.until_standby_has_all().await;
        self.standby.stop().await;
        self.standby.create_directory(&path);
        self.standby.write_file(&format!("{path}/state"), state);
        self.standby.start_again().await;
        self.until_standby_has_all().await;
    }

    /// All that the primary has written by now.
    pub async fn until_standby_has_all(&self) {
        let primary = self.primary.connect().await;
        let written = primary.value("SELECT pg_current_wal_flush_lsn()").await;
        let has_all = format!(
            "SELECT pg_last_wal_replay_lsn() >= '{written}' AND EXISTS (
                SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming')"
        );
        let standby = self.standby.connect().await;
        eventually("the standby has caught up", async || standby.value(&has_all).await == "t")
            .await;
    }

    /// The standby gets nothing more from the primary.
    pub async fn cut_standby_off(&self) {
        let standby = self.standby.connect().await;
        standby.run("ALTER SYSTEM SET primary_conninfo = ''").await;
        standby.run("SELECT pg_reload_conf()").await;
        let receivers = "SELECT count(*) FROM pg_stat_wal_receiver";
        eventually("the standby is cut off", async || standby.value(receivers).await == "0").await;
    }

    /// Makes the standby the primary. The old one, now [`Self::standby`], stays as it is.
    pub async fn promote(&mut self) {
        let standby = self.standby.connect().await;
        standby.run("SELECT pg_promote(wait => false)").await;
        let is_standby = async || standby.value("SELECT pg_is_in_recovery()").await == "t";
        eventually("the standby is promoted", async || !is_standby().await).await;
        std::mem::swap(&mut self.primary, &mut self.standby);
        self.port.store(self.primary.port(), SeqCst);
    }

    /// A planned switchover, which loses nothing.
    pub async fn switch_over(&mut self) {
        self.until_standby_has_all().await;
        self.primary.stop().await;
        self.promote().await;
    }

    /// After a switchover, starts the old primary as a standby. It keeps its slots.
    pub async fn rejoin(&mut self) {
        make_slot_for_standby(&self.primary).await;
        let conninfo = format!("primary_conninfo = '{}'\n", self.primary.url());
        self.standby.write_file("postgresql.auto.conf", conninfo);
        self.standby.write_file("standby.signal", "");
        self.standby.start_again().await;
        let left = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = 'standby'";
        self.standby.connect().await.run(left).await;
    }

    /// After any failover, makes the old primary a new copy of the present one.
    pub async fn rebuild_standby(&mut self) {
        self.standby.crash().await;
        make_slot_for_standby(&self.primary).await;
        self.standby.rebuild_as_standby_of(&self.primary).await;
    }
}

async fn make_slot_for_standby(primary: &Cluster) {
    primary
        .connect()
        .await
        .run("SELECT pg_create_physical_replication_slot('standby', true)")
        .await;
}
