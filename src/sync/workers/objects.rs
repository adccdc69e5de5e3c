//! Runs the passes of `--schema full`: at once after DDL, and else when either catalog has changed.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use crate::pg::{Lsn, Session};
use crate::sync::inventory::versions::version;
use crate::sync::lifecycle::dropped;
use crate::sync::model::{Result, Visibility, backoff};
use crate::sync::objects;
use crate::sync::pgoutput::{Xid, malformed};
use crate::sync::shared::Shared;

/// How often the catalogs' versions are read, for what no trigger tells.
const POLL: Duration = Duration::from_secs(1);
/// What has failed is tried again this often, even if nothing seems to have changed.
const RETRY: Duration = Duration::from_secs(30);
/// Unless a read waits for it, work is followed by a rest of this many times its length.
const PASS_REST_FACTOR: u32 = 2;
const POLL_REST_FACTOR: u32 = 20;
/// Work that took longer than usual has most likely waited for a server.
const MAX_REST: Duration = Duration::from_secs(5);

struct Worker {
    shared: Arc<Shared>,
    /// These two only read versions and snapshots.
    source: Session,
    target: Session,
    /// The versions from just before the last pass.
    versions: (String, String),
}

pub async fn run(shared: Arc<Shared>) -> Result<Infallible> {
    let (source, target) =
        (shared.connect_source("versions").await?, shared.connect_target("versions").await?);
    let mut worker =
        Worker { shared: Arc::clone(&shared), source, target, versions: Default::default() };
    let (tables, mut attempts) = (&shared.tables, 0);
    loop {
        tables.until(|view| view.registry.instance.started).await;
        let began = Instant::now();
        let is_unfinished = match worker.pass().await {
            Err(error) if error.needs_restart() => return Err(error),
            Err(error) => {
                tables.passes().failed(error.to_string());
                sleep(backoff(attempts)).await;
                attempts += 1;
                continue;
            }
            Ok(is_unfinished) => is_unfinished,
        };
        if is_unfinished {
            continue;
        }
        let retry = tables.read(|view| match view.objects {
            objects if objects.are_waiting() => backoff(attempts),
            objects if objects.have_failed() => RETRY,
            _ => Duration::MAX,
        });
        attempts = tokio::select! {
            () = tables.signals.ddl_heard.notified() => 0,
            is_news = worker.until_due(began.elapsed(), retry) => if is_news? { 0 } else { attempts + 1 },
        };
    }
}

impl Worker {
    async fn pass(&mut self) -> Result<bool> {
        let shared = &*self.shared;
        let unseen = shared.tables.read(|view| view.objects.unseen());
        fail::fail_point!("objects-before-pass");
        self.until_visible(&unseen.xids).await?;
        // Reads do not wait for the versions. Without them, the next poll is followed by a pass.
        self.versions = match unseen.xids.is_empty() {
            true => self.read_versions().await?,
            false => Default::default(),
        };
        let mut is_unfinished = objects::pass(shared).await?;
        shared.tables.passes().saw(&unseen);
        is_unfinished |= dropped::drop_from_target(shared).await?;
        Ok(is_unfinished)
    }

    /// A commit is in the stream a moment before other sessions see it.
    async fn until_visible(&self, xids: &[Xid]) -> Result<()> {
        for attempts in (0..).take_while(|_| !xids.is_empty()) {
            let snapshot = self.source.query_one("SELECT pg_current_snapshot()::text", &[]).await?;
            let snapshot = Visibility::parse(snapshot.get(0), Lsn::MAX).ok_or_else(malformed)?;
            if xids.iter().all(|xid| snapshot.has_ended(*xid)) {
                break;
            }
            sleep(backoff(attempts) / 20).await;
        }
        Ok(())
    }

    /// Returns when a table or a catalog has changed, with true, or else after `retry`.
    async fn until_due(&self, last_cost: Duration, retry: Duration) -> Result<bool> {
        sleep(MAX_REST.min(last_cost * PASS_REST_FACTOR)).await;
        let polling = async {
            let mut rest = POLL;
            while timeout(rest, self.shared.tables.signals.pass_wanted.notified()).await.is_err() {
                let began = Instant::now();
                if self.read_versions().await? != self.versions {
                    break;
                }
                rest = (began.elapsed() * POLL_REST_FACTOR).clamp(POLL, MAX_REST);
            }
            Ok(true)
        };
        timeout(retry, polling).await.unwrap_or(Ok(false))
    }

    async fn read_versions(&self) -> Result<(String, String)> {
        tokio::try_join!(version(&self.source), version(&self.target))
    }
}
