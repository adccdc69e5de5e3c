//! Our own queries on the client's backend. They run only while nothing is owed, under a name of
//! their own so that the unnamed statement and portal survive, and the client sees none of it.

use bytes::Bytes;
use postgres_protocol::message::frontend;

use super::{Outcome, Session};
use crate::catalog::SearchPath;
use crate::pg::frame::{self, Fields, Frame};
use crate::pg::{Diagnostic, ServerRun};
use crate::proxy::login::UNHINDERED;
use crate::proxy::wire;
use crate::sql::Isolation;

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
    /// Which server it is on. This comes before all of the client's messages.
    Server,
}

pub struct Question {
    topic: Topic,
    /// Otherwise it ends with a Flush, so as not to commit the client's implicit transaction.
    ends_with_sync: bool,
    closed: u8,
    answer: Result<Vec<u8>, Diagnostic>,
}

/// The backend's search path, or the error that asking for it raised.
pub type PathAnswer = Result<Option<SearchPath>, Diagnostic>;

impl Session {
    /// Call once the backend's greeting is in `down`. Asks for its `server`, unless the login has.
    pub fn begin(&mut self, server: Option<ServerRun>) {
        match server {
            Some(server) => self.server = server,
            // The greeting is no part of the answer. A breach in it comes up again at the next look.
            None if self.advance_replies().is_ok() => {
                let text = format!("{UNHINDERED}; {}\0", ServerRun::QUERY);
                frame::put(self.up.inject(), b'Q', &[text.as_bytes()]);
                let (topic, answer) = (Topic::Server, Ok(Vec::new()));
                self.question = Some(Question { topic, ends_with_sync: true, closed: 0, answer });
            }
            None => {}
        }
    }

    /// Only for a read whose [`super::PathAccess`] allows it.
    pub fn ask_search_path(&mut self) {
        self.ask(Topic::SearchPath);
    }

    pub fn take_search_path(&mut self) -> Option<PathAnswer> {
        self.path_answer.take()
    }

    pub(super) fn ask(&mut self, topic: Topic) {
        let ends_with_sync = topic == Topic::Nothing || !self.batch.is_open;
        let out = self.up.inject();
        let text = match topic {
            Topic::Nothing | Topic::Server => None,
            Topic::Isolation => Some("SHOW transaction_isolation"),
            Topic::SearchPath => Some(SearchPath::QUERY),
        };
        if let Some(text) = text {
            // A question that failed has left its statement behind.
            frame::put(out, b'C', &[b"S", NAME, b"\0"]);
            wire::Parse { name: NAME, text: text.as_bytes(), types: Vec::new() }.put(out);
            frame::put(out, b'B', &[NAME, b"\0", NAME, &[0; 7]]);
            frame::put(out, b'E', &[NAME, &[0; 5]]);
            frame::put(out, b'C', &[b"P", NAME, b"\0"]);
            frame::put(out, b'C', &[b"S", NAME, b"\0"]);
        }
        if ends_with_sync {
            frontend::sync(out)
        } else {
            frontend::flush(out)
        }
        self.question = Some(Question { topic, ends_with_sync, closed: 0, answer: Ok(Vec::new()) });
    }

    /// Takes one reply to the question.
    pub(super) fn hear(&mut self, mut question: Question, tag: u8, body: Bytes) {
        match tag {
            b'D' => {
                let mut fields = Fields(&body);
                let value = fields.u16().and_then(|_| fields.value()?);
                question.answer = Ok(value.unwrap_or_default().to_vec());
            }
            b'E' => {
                question.answer = Err(Frame { tag, body }.diagnostic());
                // The transaction is lost already, and the refusal starts the skipping anew.
                if !std::mem::replace(&mut question.ends_with_sync, true) {
                    frontend::sync(self.up.inject());
                }
            }
            b'3' => question.closed += 1,
            b'Z' => {
                if std::mem::take(&mut self.batch.is_open) || question.answer.is_err() {
                    self.state.ready(body.first().copied().unwrap_or_default());
                }
                return self.conclude(question);
            }
            _ => {}
        }
        if question.closed == CLOSES && !question.ends_with_sync {
            self.conclude(question);
        } else {
            self.question = Some(question);
        }
    }

    fn conclude(&mut self, question: Question) {
        self.batch.is_timed = false;
        match (question.topic, question.answer) {
            (Topic::SearchPath, answer) => {
                self.path_answer = Some(answer.map(|value| SearchPath::from_reply(&value)));
            }
            (Topic::Server, answer) => {
                self.server = answer.map_or(ServerRun::UNKNOWN, |run| ServerRun::from_reply(&run));
            }
            (_, Err(error)) => self.release(Outcome::refusing(0, error)),
            (Topic::Isolation, Ok(value)) => {
                let level = Some(Isolation::named(&value).unwrap_or(Isolation::PerTransaction));
                self.admission.isolation = level;
                if self.is_in_transaction() {
                    self.state.transaction.isolation = level;
                } else {
                    self.state.transaction.default_isolation = level;
                }
            }
            (Topic::Nothing, Ok(_)) => {}
        }
    }
}
