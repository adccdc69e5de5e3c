//! Asks the source for fences: one probe in flight, shared by all reads that arrived before it.
//!
//! On a quiet source a probe asks only for the snapshot. If that is the last sample's, nothing has
//! committed since, not even DDL, so the last fence is still good, and the precondition true.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, Histogram};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_postgres::SimpleQueryMessage;

use super::fencer::{Fencer, Flush};
use super::sampler::Sampler;
use super::{Fence, Fences};
use crate::pg::{ConnectError, Endpoint, Lsn, ServerRun, Session, describe_error};

/// How long a busy source gets to flush a fence by itself.
const FLUSH_GRACE: Duration = Duration::from_millis(2);
/// A probe that takes longer has lost its connection.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// To ask only for the snapshot wastes a round trip if that has changed. So it takes this many equal
/// fences in a row, and a source that has answered this fast.
const QUIET_PROBES: u32 = 8;
const NEAR_SOURCE: Duration = Duration::from_micros(500);

const FLUSH_SINCE_17: &str = "
    SELECT NULL FROM pg_logical_emit_message(false, 'freshgate', '', true);
    SELECT pg_current_wal_flush_lsn()";
const FLUSH_BY_COMMIT: &str = "
    BEGIN; SET LOCAL synchronous_commit = local;
    SELECT pg_current_xact_id() FROM pg_logical_emit_message(true, 'freshgate', '');
    COMMIT; SELECT pg_current_wal_flush_lsn()";

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error("{0}")]
    Connect(#[from] ConnectError),
    #[error("{}", describe_error(.0))]
    Query(#[from] tokio_postgres::Error),
    #[error("the source did not answer a probe")]
    NoAnswer,
    #[error("the source is not the server, or not in the state, that the stream was opened for")]
    PreconditionFailed,
    #[error("another server has taken the source's place")]
    Superseded,
}

/// What must be true for the stream to carry all that a fence covers. Every probe checks it, so no
/// fence is given out after it has ceased to be.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Precondition {
    /// A SQL expression of type text.
    pub expression: String,
    /// Its value on the connection that carries the changes.
    pub value: String,
    /// Set if the stream does not tell of all DDL: a SQL expression of type text that changes with
    /// it. Fences are then held back until the feed has compared the catalog that their probes saw.
    #[serde(default)]
    pub catalog_version: Option<String>,
}

impl Precondition {
    pub fn new(expression: impl Into<String>, value: impl Into<String>) -> Self {
        Self { expression: expression.into(), value: value.into(), catalog_version: None }
    }
}

/// Two connections to the source, so that a flush never delays a probe.
pub struct Prober {
    fences: Arc<Fences>,
    source: Endpoint,
    sampler: Sampler,
    precondition: Precondition,
    flusher: Flusher,
}

struct Flusher {
    session: Session,
    flush_statement: &'static str,
    /// Otherwise a flush may run on another server, whose xid would hide one of the source's commits.
    is_direct: bool,
    fencer: Mutex<Fencer>,
}

impl Prober {
    pub async fn connect(
        fences: Arc<Fences>,
        source: &Endpoint,
        precondition: Precondition,
    ) -> Result<Self, ProbeError> {
        // The session first: it settles which server the sampler goes to.
        let session = source.connect("flush").await?;
        let Precondition { expression, catalog_version, .. } = &precondition;
        let sampler = Sampler::open(source, expression, catalog_version.as_deref());
        let sampler = tokio::time::timeout(PROBE_TIMEOUT, sampler);
        let sampler = sampler.await.map_err(|_| ProbeError::NoAnswer)??;
        let facts = "SELECT current_setting('wal_block_size')::int8,
            pg_size_bytes(current_setting('wal_segment_size')),
            current_setting('server_version_num')::int >= 170000";
        let row = session.query_one(facts, &[]).await?;
        let bytes = |column: usize| row.get::<_, i64>(column).unsigned_abs();
        let fencer = Mutex::new(Fencer::new(bytes(0), bytes(1)));
        let flush_statement = if row.get(2) { FLUSH_SINCE_17 } else { FLUSH_BY_COMMIT };
        let flusher = Flusher { session, flush_statement, is_direct: sampler.is_direct(), fencer };
        source.look_around().await;
        Ok(Self { fences, source: source.clone(), sampler, precondition, flusher })
    }

    /// Serves reads until a connection fails. Withdraw the watermarks then: that forgets the fences.
    pub async fn run(self) -> ProbeError {
        let Self { fences, source, sampler, precondition, flusher } = self;
        let (unflushed, wanted) = watch::channel((Lsn::ZERO, Flush::Done));
        let Err(error) = tokio::select! {
            result = probe(&fences, (&source, flusher.session.server), sampler, &precondition, &flusher.fencer, &unflushed) => result,
            result = flusher.run(&fences, wanted) => result,
            // It is closed when the source's address comes to lead elsewhere. The sampler is not.
            () = flusher.session.closed() => Err(ProbeError::NoAnswer),
        };
        error
    }
}

async fn probe(
    fences: &Fences,
    (source, run): (&Endpoint, ServerRun),
    mut sampler: Sampler,
    precondition: &Precondition,
    fencer: &Mutex<Fencer>,
    unflushed: &watch::Sender<(Lsn, Flush)>,
) -> Result<Infallible, ProbeError> {
    let (probes, seconds) = match source.side() {
        // Those for the target's own standbys cost the source nothing.
        "target" | "primary" => (Counter::noop(), Histogram::noop()),
        _ => (
            metrics::counter!("freshgate_fence_probes_total"),
            metrics::histogram!("freshgate_fence_probe_seconds"),
        ),
    };
    let (mut position, mut repeats, mut fastest) = (Lsn::ZERO, 0_u32, Duration::MAX);
    let mut is_crowded = false;
    loop {
        sampler.budget.rest().await;
        if is_crowded {
            // Reads that have come but not yet run then share this probe.
            tokio::task::yield_now().await;
        }
        let (probe, reads) = tokio::select! {
            biased;
            next = fences.next_probe() => next,
            error = sampler.closed() => return Err(error.into()),
        };
        is_crowded = reads > 1;
        let (sent, is_quiet) = (Instant::now(), repeats >= QUIET_PROBES && fastest < NEAR_SOURCE);
        let asking = async {
            if is_quiet && sampler.is_direct() && sampler.is_unchanged().await? {
                return Ok(None);
            }
            sampler.sample().await.map(Some)
        };
        let (answer, is_primary) =
            tokio::join!(tokio::time::timeout(PROBE_TIMEOUT, asking), source.is_still(run));
        if !is_primary {
            return Err(ProbeError::Superseded);
        }
        let mut flush = Flush::Done;
        if let Some((sample, value)) = answer.map_err(|_| ProbeError::NoAnswer)?? {
            if value != precondition.value {
                return Err(ProbeError::PreconditionFailed);
            }
            let before = position;
            (position, flush) = fencer.lock().fence(sample);
            repeats = if position == before && flush == Flush::Done {
                repeats.saturating_add(1)
            } else {
                0
            };
        }
        fences.answer(Fence { probe, position, sent }, sampler.sighting.as_ref());
        if flush != Flush::Done {
            unflushed.send_replace((position, flush));
        }
        let took = sent.elapsed();
        fastest = fastest.min(took);
        probes.increment(1);
        seconds.record(took);
    }
}

impl Flusher {
    async fn run(
        &self,
        fences: &Fences,
        mut wanted: watch::Receiver<(Lsn, Flush)>,
    ) -> Result<Infallible, ProbeError> {
        let flushes = metrics::counter!("freshgate_fence_flushes_total");
        let mut flushed = Lsn::ZERO;
        loop {
            wanted.changed().await.expect("the probing half outlives this one");
            let (fence, flush) = *wanted.borrow_and_update();
            if flush == Flush::Likely {
                tokio::time::sleep(FLUSH_GRACE).await;
            }
            if fence <= flushed.max(fences.flushed()) {
                continue;
            }
            let replies = self.session.simple_query(self.flush_statement).await?;
            let mut values = replies.iter().filter_map(|reply| match reply {
                SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default()),
                _ => None,
            });
            let xid = values.next().and_then(|xid| xid.parse().ok());
            flushed = values.next().and_then(|lsn| lsn.parse().ok()).ok_or(ProbeError::NoAnswer)?;
            self.fencer.lock().flushed(flushed, xid.filter(|_| self.is_direct));
            flushes.increment(1);
        }
    }
}
