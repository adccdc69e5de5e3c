//! The leader's side: keeps its lease, and broadcasts its gate while other nodes ask for it.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::sleep_until;

use crate::control::{BoardWriter, Broadcast, Term, lease};
use crate::freshness::{
    Demand, Feed, FeedError, FeedResult, Revision, Setbacks, Trust, connect, export,
};
use crate::pg::{Endpoint, Session};

/// The board is kept up for this long after a follower was last heard of. With none, it costs nothing.
const FOLLOWER_MEMORY: Duration = Duration::from_secs(10);
/// Watermarks are broadcast for this long after a follower's read was last known to wait.
const DEMAND_MEMORY: Duration = Duration::from_millis(300);

/// Runs for as long as this node leads, or tries to lead again.
pub async fn run(feed: &Feed, target: &Endpoint, term: watch::Receiver<Term>) -> Infallible {
    let beating = async {
        let mut setbacks = Setbacks::default();
        loop {
            setbacks
                .pause_after("renewing the lease", beat(feed, target, term.clone()).await)
                .await;
        }
    };
    let broadcasting = async {
        let mut setbacks = Setbacks::default();
        loop {
            let ended = broadcast(feed, target, term.clone()).await;
            setbacks.pause_after("broadcasting to other nodes", ended).await;
        }
    };
    tokio::select! {
        never = beating => never,
        never = broadcasting => never,
    }
}

async fn beat(
    feed: &Feed,
    target: &Endpoint,
    mut term: watch::Receiver<Term>,
) -> FeedResult<Infallible> {
    let session = connect_watched(feed, target, "lease").await?;
    session.batch_execute("SET synchronous_commit = off").await?;
    loop {
        // From before the beat is sent: another node counts from when it sees it.
        let (Term { epoch, is_informed }, sent, round) =
            (*term.borrow_and_update(), Instant::now(), feed.revalidations().begin());
        let leads = lease::beat(&session, epoch).await?;
        if leads && is_informed && !term.has_changed().unwrap_or(true) {
            feed.set_trust(Trust::Until(sent + lease::TERM));
            feed.revalidations().end(round);
        } else if !leads {
            feed.set_trust(Trust::Never);
        }
        tokio::select! {
            () = sleep_until((sent + lease::BEAT).into()) => {}
            Ok(()) = term.changed() => {}
            () = feed.revalidations().asked(), if leads && is_informed => {}
        }
    }
}

async fn broadcast(
    feed: &Feed,
    target: &Endpoint,
    mut term: watch::Receiver<Term>,
) -> FeedResult<Infallible> {
    let board = BoardWriter::open(connect_watched(feed, target, "board").await?).await?;
    // After a lost connection, the row may be one that was written and has not been kept up.
    let (mut heard, mut demanded) = (Instant::now() - FOLLOWER_MEMORY, None::<Instant>);
    let (mut written, mut is_urgent) = (Some((0, Revision::default())), true);
    loop {
        let (Term { epoch, is_informed }, round) =
            (*term.borrow_and_update(), feed.broadcasts().begin());
        if demanded.take_if(|at| at.elapsed() > DEMAND_MEMORY).is_some() {
            feed.serve_demand(None);
        }
        let (known, now) =
            (written.filter(|(of, _)| *of == epoch).map(|(_, revision)| revision), feed.revision());
        if !is_informed || heard.elapsed() >= FOLLOWER_MEMORY {
            if written.take().is_some() {
                board.write(epoch, None).await?;
            }
        } else if known.is_none_or(|known| {
            known.tables != now.tables || known != now && (is_urgent || demanded.is_some())
        }) {
            let (revision, tables, positions) = export(feed, known.map(|known| known.tables));
            let (tables, positions) = (
                tables.map(|tables| serde_json::to_string(&tables)).transpose()?,
                serde_json::to_string(&positions)?,
            );
            let state = Broadcast { revision: (epoch, revision.tables as i64), tables, positions };
            board.write(epoch, Some(state)).await?;
            written = Some((epoch, revision));
        }
        feed.broadcasts().end(round);

        is_urgent = false;
        let memory_ends = demanded.map_or(heard + FOLLOWER_MEMORY, |at| at + DEMAND_MEMORY);
        tokio::select! {
            payload = board.session.notification() => {
                let payload = payload.ok_or(FeedError::Lost("target"))?;
                (heard, is_urgent) = (Instant::now(), true);
                // Any role can notify, which at worst has us broadcast or start a cycle.
                if let Ok(demand) = serde_json::from_str::<Demand>(&payload) {
                    demanded = Some(heard);
                    feed.serve_demand(Some(demand));
                }
            }
            () = feed.broadcasts().asked() => is_urgent = true,
            () = feed.revised(), if written.is_some() => {}
            () = sleep_until(memory_ends.into()), if written.is_some() => {}
            Ok(()) = term.changed() => {}
        }
    }
}

/// Connects to the target, which must still be the server that the watermarks are for.
async fn connect_watched(feed: &Feed, target: &Endpoint, purpose: &str) -> FeedResult<Session> {
    let session = feed.require_server(connect(target, purpose).await?);
    session.map_err(|cause| FeedError::Unreachable(target.to_string(), cause))
}
