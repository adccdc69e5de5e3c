//! Our own queries on the client's backend. They run only while nothing is owed, under a name of
//! their own so that the unnamed statement and portal survive, and the client sees none of it.

use bytes::BytesMut;
use postgres_protocol::message::frontend;

use super::definition::Definition;
use super::named::Name;
use crate::catalog::SearchPath;
use crate::pg::Diagnostic;
use crate::pg::frame::{self, Frame};
use crate::proxy::wire::Parse;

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
    /// What a pooled client's statement returns, once it is prepared here too.
    Statement,
    /// What a read needs of the session on a replica.
    Environment,
    /// Has the transaction take its first snapshot, as a read of it has on a replica.
    Snapshot,
    /// The types that a PREPARE has come to.
    Signature,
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
    /// How many CloseComplete are to come.
    closes: u8,
    /// For [`Topic::Statement`]: the reply that shows that the name is taken, until it has come.
    awaited: Option<u8>,
}

impl Question {
    pub fn put(topic: Topic, in_pipeline: bool, out: &mut BytesMut) -> Self {
        let question = Self::new(topic, topic == Topic::Nothing || !in_pipeline);
        let mut run = |text: &str| {
            question.put_around(NAME, out, |out| put_statement(text.as_bytes(), out));
        };
        match topic {
            Topic::Nothing | Topic::Statement | Topic::Environment | Topic::Signature => {
                frontend::sync(out)
            }
            Topic::Snapshot => run("SELECT"),
            Topic::Isolation => run("SHOW transaction_isolation"),
            Topic::SearchPath => run(SearchPath::QUERY),
            Topic::Catalog(lock) => run(match lock {
                NewLock::Passing => "SELECT pg_catalog.pg_relation_size('pg_catalog.pg_transform')",
                NewLock::First => "LOCK pg_catalog.pg_ts_parser IN ACCESS SHARE MODE",
                NewLock::Second => "LOCK pg_catalog.pg_ts_template IN ACCESS SHARE MODE",
            }),
        }
        question
    }

    /// Asks `sql` about [`Topic::Environment`], outside a pipeline.
    pub fn environment(sql: &str, out: &mut BytesMut) -> Self {
        let question = Self::new(Topic::Environment, true);
        question.put_around(NAME, out, |out| put_statement(sql.as_bytes(), out));
        question
    }

    /// Gives `name` to a client's statement, or without a `definition`, to an empty one.
    pub fn prepare(
        name: &Name,
        definition: Option<&Definition>,
        in_pipeline: bool,
        out: &mut BytesMut,
    ) -> Self {
        let (mut question, name) = (Self::new(Topic::Statement, !in_pipeline), name.as_bytes());
        let is_sql = definition.is_some_and(Definition::is_sql);
        question.awaited = Some(if is_sql { b'C' } else { b'1' });
        if is_sql {
            frame::put(out, b'C', &[b"S", NAME, b"\0"]);
            question.closes += 1;
        }
        question.put_around(name, out, |out| {
            match definition {
                Some(definition) if is_sql => put_statement(&definition.text, out),
                Some(definition) => definition.put(name, out),
                None => Parse { name, text: b"", types: Vec::new() }.put(out),
            }
            frame::put(out, b'D', &[b"S", name, b"\0"]);
        });
        question
    }

    fn new(topic: Topic, ends_with_ready: bool) -> Self {
        Self { topic, answer: Ok(Vec::new()), ends_with_ready, closes: CLOSES, awaited: None }
    }

    /// `middle` prepares a statement called `name`.
    fn put_around(&self, name: &[u8], out: &mut BytesMut, middle: impl FnOnce(&mut BytesMut)) {
        // A question that failed has left its statement behind.
        frame::put(out, b'C', &[b"S", name, b"\0"]);
        middle(out);
        frame::put(out, b'C', &[b"P", NAME, b"\0"]);
        frame::put(out, b'C', &[b"S", NAME, b"\0"]);
        frame::put(out, if self.ends_with_ready { b'S' } else { b'H' }, &[]);
    }

    /// Whether the backend has the client's statement, whatever the answer.
    pub fn has_prepared(&self) -> bool {
        self.awaited.is_none()
    }

    /// Takes one reply. True if it is the last.
    pub fn hear(&mut self, reply: &Frame, out: &mut BytesMut) -> bool {
        self.awaited.take_if(|tag| *tag == reply.tag);
        match reply.tag {
            b'D' => self.answer = Ok(reply.first_value().unwrap_or_default().to_vec()),
            b'E' => {
                self.answer = Err(reply.diagnostic());
                // The transaction is lost already, and the refusal starts the skipping anew.
                if !std::mem::replace(&mut self.ends_with_ready, true) {
                    frontend::sync(out);
                }
            }
            b'T' if self.topic == Topic::Statement => self.answer = Ok(reply.body.to_vec()),
            b'3' => self.closes = self.closes.saturating_sub(1),
            _ => {}
        }
        reply.tag == b'Z' || (self.closes == 0 && !self.ends_with_ready)
    }
}

/// Runs `text` under our name.
fn put_statement(text: &[u8], out: &mut BytesMut) {
    Parse { name: NAME, text, types: Vec::new() }.put(out);
    frame::put(out, b'B', &[NAME, b"\0", NAME, &[0; 7]]);
    frame::put(out, b'E', &[NAME, &[0; 5]]);
}
