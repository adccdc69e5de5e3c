//! Our own queries on the client's backend. They run only while nothing is owed, under a name of
//! their own so that the unnamed statement and portal survive, and the client sees none of it.

use bytes::BytesMut;
use postgres_protocol::message::frontend;

use crate::catalog::SearchPath;
use crate::pg::frame::{self, Frame};
use crate::pg::{Diagnostic, ServerRun};
use crate::proxy::wire::{OVERRIDE_ROLE_DEFAULTS, Parse};

const NAME: &[u8] = b"freshgate asks";
/// How many Close messages a question has.
const CLOSES: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Topic {
    /// Only a Sync.
    Nothing,
    /// SHOW takes no snapshot.
    Isolation,
    SearchPath,
    /// Has it take in changes to the catalog. In a transaction, it does that only with a new lock.
    Catalog(NewLock),
    /// Which server it is on. This comes before all of the client's messages.
    Server,
}

/// A lock that the transaction does not have yet, on a catalog that hardly anything uses.
#[derive(Clone, Copy, PartialEq)]
pub enum NewLock {
    /// It is released at once, but the statement takes a snapshot.
    Passing,
    /// These take none, and serve once in a transaction.
    First,
    Second,
}

pub struct Question {
    pub topic: Topic,
    pub answer: Result<Vec<u8>, Diagnostic>,
    /// Otherwise it ends with a Flush, so as not to commit the client's implicit transaction.
    ends_with_ready: bool,
    closed: u8,
}

impl Question {
    pub fn put(topic: Topic, in_pipeline: bool, out: &mut BytesMut) -> Self {
        let ends_with_ready = topic == Topic::Nothing || !in_pipeline;
        let mut run = |text: &str| {
            // A question that failed has left its statement behind.
            frame::put(out, b'C', &[b"S", NAME, b"\0"]);
            Parse { name: NAME, text: text.as_bytes(), types: Vec::new() }.put(out);
            frame::put(out, b'B', &[NAME, b"\0", NAME, &[0; 7]]);
            frame::put(out, b'E', &[NAME, &[0; 5]]);
            frame::put(out, b'C', &[b"P", NAME, b"\0"]);
            frame::put(out, b'C', &[b"S", NAME, b"\0"]);
            frame::put(out, if ends_with_ready { b'S' } else { b'H' }, &[]);
        };
        match topic {
            Topic::Nothing => frontend::sync(out),
            Topic::Isolation => run("SHOW transaction_isolation"),
            Topic::SearchPath => run(SearchPath::QUERY),
            Topic::Catalog(lock) => run(match lock {
                NewLock::Passing => "SELECT pg_catalog.pg_relation_size('pg_catalog.pg_transform')",
                NewLock::First => "LOCK pg_catalog.pg_ts_parser IN ACCESS SHARE MODE",
                NewLock::Second => "LOCK pg_catalog.pg_ts_template IN ACCESS SHARE MODE",
            }),
            Topic::Server => {
                let text = format!("{OVERRIDE_ROLE_DEFAULTS}; {}\0", ServerRun::QUERY);
                frame::put(out, b'Q', &[text.as_bytes()]);
            }
        }
        Self { topic, answer: Ok(Vec::new()), ends_with_ready, closed: 0 }
    }

    /// Takes one reply. True if it is the last.
    pub fn hear(&mut self, reply: &Frame, out: &mut BytesMut) -> bool {
        match reply.tag {
            b'D' => self.answer = Ok(reply.first_value().unwrap_or_default().to_vec()),
            b'E' => {
                self.answer = Err(reply.diagnostic());
                // The transaction is lost already, and the refusal starts the skipping anew.
                if !std::mem::replace(&mut self.ends_with_ready, true) {
                    frontend::sync(out);
                }
            }
            b'3' => self.closed += 1,
            _ => {}
        }
        reply.tag == b'Z' || (self.closed == CLOSES && !self.ends_with_ready)
    }
}
