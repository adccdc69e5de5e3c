//! The leader's side: keeps its lease, and publishes its gate while other nodes ask for it.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::sleep_until;

use super::{FollowError, Setbacks, connect_watched};
use crate::control::{BoardWriter, Published, Term, lease};
use crate::freshness::{Demand, Gate, Revision, Trust};
use crate::pg::Endpoint;

/// The board is kept up for this long after a follower was last heard of. With none, it costs nothing.
const FOLLOWER_MEMORY: Duration = Duration::from_secs(10);
/// Watermarks are published for this long after a follower's read was last known to wait.
const DEMAND_MEMORY: Duration = Duration::from_millis(300);

/// Runs for as long as this node leads, or tries to lead again.
pub async fn run(gate: &Gate, target: &Endpoint, term: watch::Receiver<Term>) -> Infallible {
    let beating = async {
        let mut setbacks = Setbacks::default();
        loop {
            setbacks
                .pause_after("renewing the lease", beat(gate, target, term.clone()).await)
                .await;
        }
    };
    let publishing = async {
        let mut setbacks = Setbacks::default();
        loop {
            setbacks
                .pause_after("publishing to other nodes", publish(gate, target, term.clone()).await)
                .await;
        }
    };
    tokio::select! {
        never = beating => never,
        never = publishing => never,
    }
}

async fn beat(
    gate: &Gate,
    target: &Endpoint,
    mut term: watch::Receiver<Term>,
) -> Result<Infallible, FollowError> {
    let session = connect_watched(gate, target, "lease").await?;
    session.batch_execute("SET synchronous_commit = off").await?;
    loop {
        // From before the beat is sent: another node counts from when it sees it.
        let (Term { epoch, is_informed }, sent, round) =
            (*term.borrow_and_update(), Instant::now(), gate.briefings().begin());
        let leads = lease::beat(&session, epoch).await?;
        if leads && is_informed && !term.has_changed().unwrap_or(true) {
            gate.set_trust(Trust::Until(sent + lease::TERM));
            gate.briefings().end(round);
        } else if !leads {
            gate.set_trust(Trust::Never);
        }
        tokio::select! {
            () = sleep_until((sent + lease::BEAT).into()) => {}
            Ok(()) = term.changed() => {}
            () = gate.briefings().asked(), if leads && is_informed => {}
        }
    }
}

async fn publish(
    gate: &Gate,
    target: &Endpoint,
    mut term: watch::Receiver<Term>,
) -> Result<Infallible, FollowError> {
    let board = BoardWriter::open(connect_watched(gate, target, "board").await?).await?;
    // After a lost connection, the row may be one that was written and has not been kept up.
    let (mut heard, mut demanded) = (Instant::now() - FOLLOWER_MEMORY, None::<Instant>);
    let (mut written, mut is_urgent) = (Some((0, Revision::default())), true);
    loop {
        let (Term { epoch, is_informed }, round) =
            (*term.borrow_and_update(), gate.publications().begin());
        if demanded.take_if(|at| at.elapsed() > DEMAND_MEMORY).is_some() {
            gate.serve_demand(None);
        }
        let (known, now) =
            (written.filter(|(of, _)| *of == epoch).map(|(_, revision)| revision), gate.revision());
        if !is_informed || heard.elapsed() >= FOLLOWER_MEMORY {
            if written.take().is_some() {
                board.write(epoch, None).await?;
            }
        } else if known.is_none_or(|known| {
            known.roster != now.roster || known != now && (is_urgent || demanded.is_some())
        }) {
            let (revision, roster, marks) = gate.export(known.map(|known| known.roster));
            let (roster, marks) = (
                roster.map(|roster| serde_json::to_string(&roster)).transpose()?,
                serde_json::to_string(&marks)?,
            );
            board
                .write(
                    epoch,
                    Some(Published { revision: (epoch, revision.roster as i64), roster, marks }),
                )
                .await?;
            written = Some((epoch, revision));
        }
        gate.publications().end(round);

        is_urgent = false;
        let memory_ends = demanded.map_or(heard + FOLLOWER_MEMORY, |at| at + DEMAND_MEMORY);
        tokio::select! {
            payload = board.session.notification() => {
                let payload = payload.ok_or(FollowError::Lost("target"))?;
                (heard, is_urgent) = (Instant::now(), true);
                // Any role can notify, which at worst has us publish or start a cycle.
                if let Ok(demand) = serde_json::from_str::<Demand>(&payload) {
                    demanded = Some(heard);
                    gate.serve_demand(Some(demand));
                }
            }
            () = gate.publications().asked() => is_urgent = true,
            () = gate.revised(), if written.is_some() => {}
            () = sleep_until(memory_ends.into()), if written.is_some() => {}
            Ok(()) = term.changed() => {}
        }
    }
}
