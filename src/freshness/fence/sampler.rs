//! The connection that probes go over. Under load this is the busiest one, so it has no driver.

use std::io;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use postgres_protocol::message::frontend;

use super::fencer::{Ended, Sample};
use super::{Budget, Sighting};
use crate::pg::frame::{self, Fields};
use crate::pg::{ConnectError, Endpoint, NO_TRANSACTION_TIMEOUT, Peer};

/// The snapshot is taken when the statement starts, so before the positions are read.
const PROBE: &str =
    "SELECT pg_current_snapshot(), pg_current_wal_insert_lsn(), pg_current_wal_flush_lsn()";
/// Added to a probe that looks at the catalog, which can have changed only if the snapshot is not `$1`.
/// The time is the source's own, so that a slow network is not taken for work.
const SIGHT: &str = ",
    CASE WHEN pg_current_snapshot()::text = $1 THEN '' ELSE ({version}) END,
    extract(epoch FROM clock_timestamp() - statement_timestamp())";
/// Our start-up options make those settings. A pooler drops them, since it shares its backends.
const FACTS: &str = "SELECT 'pg_current_snapshot()'::regprocedure::oid,
    current_setting('extra_float_digits') = '3' AND current_setting('client_min_messages') = 'warning'";
/// A snapshot takes about 20 bytes for each open transaction.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

pub struct Sampler {
    /// The catalog as of the last sample, if samples look at it.
    pub sighting: Option<Sighting>,
    /// Is charged with the source's time for that.
    pub budget: Budget,
    server: Peer,
    /// The requests. A sample that looks at the catalog names the snapshot of the last one.
    sample: Bytes,
    snapshot_only: Bytes,
    /// The snapshot of the last sample.
    snapshot: Bytes,
    /// Whether the backend is ours alone. Behind a pooler, each request may go to another server.
    is_direct: bool,
}

impl Sampler {
    /// Each sample evaluates the two SQL expressions under its own snapshot.
    pub async fn open(
        source: &Endpoint,
        precondition: &str,
        catalog_version: Option<&str>,
    ) -> Result<Self, ConnectError> {
        let options = source.session_options();
        let parameters = [
            ("application_name", "freshgate probe"),
            ("client_encoding", "UTF8"),
            ("options", &options),
        ];
        let (server, _) = source.open_pinned(&parameters).await?;
        let (sighting, budget, sample, snapshot_only, snapshot, is_direct) = Default::default();
        let mut sampler =
            Self { sighting, budget, server, sample, snapshot_only, snapshot, is_direct };

        let mut out = BytesMut::new();
        frontend::query(&format!("{NO_TRANSACTION_TIMEOUT}; {FACTS}"), &mut out)?;
        let row = sampler.ask(&out.split()).await?;
        let [function, is_direct] = texts(&row)?[..] else { return Err(malformed().into()) };
        let function: u32 = function.parse().map_err(|_| malformed())?;
        sampler.is_direct = is_direct == "t";
        frame::put(&mut out, b'F', &[&function.to_be_bytes(), &[0; 6]]);
        sampler.snapshot_only = out.split().freeze();

        let sight = catalog_version.map(|version| SIGHT.replace("{version}", version));
        let probe = format!("{PROBE}, {precondition}{}", sight.unwrap_or_default());
        frontend::parse("probe", &probe, [], &mut out)?;
        frontend::sync(&mut out);
        sampler.ask(&out.split()).await?;
        sampler.sample = sample_request(catalog_version.and(Some("")))?;
        Ok(sampler)
    }

    /// A sample, and the value of the precondition.
    pub async fn sample(&mut self) -> Result<(Sample, String), ConnectError> {
        let row = self.ask(&self.sample.clone()).await?;
        let [snapshot, insert, flush, precondition, ref sight @ ..] = texts(&row)?[..] else {
            return Err(malformed().into());
        };
        if let [version, seconds] = sight
            && !version.is_empty()
        {
            self.sighting = Some(Sighting::new(version, snapshot).ok_or_else(malformed)?);
            self.sample = sample_request(Some(snapshot))?;
            let took = Duration::try_from_secs_f64(seconds.parse().map_err(|_| malformed())?);
            self.budget.spend(took.unwrap_or_default());
        }
        let sample = Sample {
            ended: Ended::parse(snapshot).ok_or_else(malformed)?,
            insert: insert.parse().map_err(|_| malformed())?,
            flush: flush.parse().map_err(|_| malformed())?,
            at: Instant::now(),
        };
        self.snapshot = Bytes::copy_from_slice(snapshot.as_bytes());
        Ok((sample, precondition.to_owned()))
    }

    /// Whether [`Self::is_unchanged`] is sure to ask the server of the last sample. A standby that
    /// lags would show the old snapshot.
    pub fn is_direct(&self) -> bool {
        self.is_direct
    }

    /// Whether no transaction has ended since the last sample. It costs the source a fraction of
    /// one, since a FunctionCall has no plan to start.
    pub async fn is_unchanged(&mut self) -> Result<bool, ConnectError> {
        let result = self.ask(&self.snapshot_only.clone()).await?;
        Ok(Fields(&result).value().flatten().ok_or_else(malformed)? == self.snapshot)
    }

    /// Returns once the connection is gone. Safe to cancel.
    pub async fn closed(&mut self) -> ConnectError {
        loop {
            if let Err(error) = self.server.answer(MAX_MESSAGE_BYTES).await {
                return error;
            }
        }
    }

    /// Returns the body of the row or the function's result.
    async fn ask(&mut self, request: &[u8]) -> Result<Bytes, ConnectError> {
        self.server.output.extend_from_slice(request);
        let mut answer = Bytes::new();
        loop {
            let frame = self.server.answer(MAX_MESSAGE_BYTES).await?;
            match frame.tag {
                b'D' | b'V' => answer = frame.body,
                b'Z' => return Ok(answer),
                _ => {}
            }
        }
    }
}

fn sample_request(parameter: Option<&str>) -> io::Result<Bytes> {
    let (mut out, statement) = (BytesMut::new(), b"\0probe\0");
    match parameter {
        None => frame::put(&mut out, b'B', &[statement, &[0; 6]]),
        Some(text) => {
            let length = (text.len() as u32).to_be_bytes();
            frame::put(
                &mut out,
                b'B',
                &[statement, &[0, 0, 0, 1], &length, text.as_bytes(), &[0; 2]],
            );
        }
    }
    frontend::execute("", 0, &mut out)?;
    frontend::sync(&mut out);
    Ok(out.freeze())
}

/// The values of a DataRow.
fn texts(row: &[u8]) -> io::Result<Vec<&str>> {
    let values = Fields(row).values().ok_or_else(malformed)?;
    values
        .into_iter()
        .map(|value| str::from_utf8(value?).ok())
        .collect::<Option<_>>()
        .ok_or_else(malformed)
}

fn malformed() -> io::Error {
    io::Error::other("the source's answer to a probe is malformed")
}
