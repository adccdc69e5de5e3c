//! Asks the source for fences: one probe in flight, shared by all reads that arrived before it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_postgres::SimpleQueryMessage;

use super::Gate;
use super::board::Fence;
use super::fence::{Ended, Fencer, Flush, Sample};
use crate::pg::{ConnectError, Endpoint, Lsn, Session, describe_error};

/// How long a busy source gets to flush a fence by itself.
const FLUSH_GRACE: Duration = Duration::from_millis(2);
/// A probe that takes longer has lost its connection.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// The snapshot is taken when the statement starts, so before the positions are read.
const PROBE: &str =
    "SELECT pg_current_snapshot()::text, pg_current_wal_insert_lsn(), pg_current_wal_flush_lsn()";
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
    #[error("the source closed the connection")]
    Closed,
    #[error("the source is not the server, or not in the state, that the stream was opened for")]
    PremiseFailed,
}

/// What must hold for the stream to carry all that a fence covers. Every probe checks it, so no
/// fence is given out after it has ceased to hold.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Premise {
    /// A SQL expression of type text.
    pub expression: String,
    /// Its value on the connection that carries the changes.
    pub value: String,
}

/// Two connections to the source, so that a flush never delays a probe.
pub struct Prober {
    gate: Arc<Gate>,
    probing: Session,
    flushing: Session,
    premise: Premise,
    flush_statement: &'static str,
    fencer: Mutex<Fencer>,
}

impl Prober {
    pub async fn connect(
        gate: Arc<Gate>,
        source: &Endpoint,
        premise: Premise,
    ) -> Result<Self, ProbeError> {
        let (probing, flushing) =
            tokio::try_join!(source.connect("probe"), source.connect("flush"))?;
        let facts = "SELECT current_setting('wal_block_size')::int8,
            pg_size_bytes(current_setting('wal_segment_size')),
            current_setting('server_version_num')::int >= 170000";
        let row = probing.query_one(facts, &[]).await?;
        let bytes = |column: usize| row.get::<_, i64>(column).unsigned_abs();
        gate.with_board(|board| board.set_premise(premise.clone()));
        let fencer = Mutex::new(Fencer::new(bytes(0), bytes(1)));
        let flush_statement = if row.get(2) { FLUSH_SINCE_17 } else { FLUSH_BY_COMMIT };
        Ok(Self { gate, probing, flushing, premise, flush_statement, fencer })
    }

    /// Serves reads until a connection fails. Withdraw the watermarks then: that forgets the fences.
    pub async fn run(self) -> ProbeError {
        let (unflushed, wanted) = watch::channel((Lsn::ZERO, Flush::Done));
        let Err(error) = tokio::select! {
            result = self.probe(&unflushed) => result,
            result = self.flush(wanted) => result,
            () = self.probing.closed() => Err(ProbeError::Closed),
        };
        error
    }

    async fn probe(&self, unflushed: &watch::Sender<(Lsn, Flush)>) -> Result<Never, ProbeError> {
        let statement =
            self.probing.prepare(&format!("{PROBE}, {}", self.premise.expression)).await?;
        let probes = metrics::counter!("freshgate_fence_probes_total");
        let seconds = metrics::histogram!("freshgate_fence_probe_seconds");
        loop {
            let probe = self.gate.next_probe().await;
            let sent = Instant::now();
            let answer =
                tokio::time::timeout(PROBE_TIMEOUT, self.probing.query_one(&statement, &[]));
            let row = answer.await.map_err(|_| ProbeError::NoAnswer)??;
            if row.get::<_, &str>(3) != self.premise.value {
                return Err(ProbeError::PremiseFailed);
            }
            let ended = Ended::parse(row.get(0)).ok_or(ProbeError::NoAnswer)?;
            let sample =
                Sample { ended, insert: row.get(1), flush: row.get(2), at: Instant::now() };
            let (position, flush) = self.fencer.lock().fence(sample);
            self.gate.with_board(|board| board.answer_probe(Fence { probe, position }));
            if flush != Flush::Done {
                unflushed.send_replace((position, flush));
            }
            probes.increment(1);
            seconds.record(sent.elapsed());
        }
    }

    async fn flush(&self, mut wanted: watch::Receiver<(Lsn, Flush)>) -> Result<Never, ProbeError> {
        let flushes = metrics::counter!("freshgate_fence_flushes_total");
        let mut flushed = Lsn::ZERO;
        loop {
            wanted.changed().await.expect("the probing half outlives this one");
            let (fence, flush) = *wanted.borrow_and_update();
            if flush == Flush::Likely {
                tokio::time::sleep(FLUSH_GRACE).await;
            }
            if fence <= flushed.max(self.gate.with_board(|board| board.captured)) {
                continue;
            }
            let replies = self.flushing.simple_query(self.flush_statement).await?;
            let mut values = replies.iter().filter_map(|reply| match reply {
                SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default()),
                _ => None,
            });
            let xid = values.next().and_then(|xid| xid.parse().ok());
            flushed = values.next().and_then(|lsn| lsn.parse().ok()).ok_or(ProbeError::NoAnswer)?;
            self.fencer.lock().flushed(flushed, xid);
            flushes.increment(1);
        }
    }
}

type Never = std::convert::Infallible;
