//! A connection that belongs to a pool, and the pool's own queries on it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use postgres_protocol::message::frontend;
use ring::digest::{SHA256, digest};
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio_postgres::error::SqlState;

use super::imprint::Imprint;
use super::shelf::Shelf;
use crate::pg::frame::{self, Frame};
use crate::pg::{Diagnostic, Peer, ServerRun, Stream};
use crate::proxy::login::startup::Startup;
use crate::proxy::login::{NewBackend, unreachable_server};
use crate::proxy::session::{Parameters, Present};
use crate::proxy::wire::OVERRIDE_ROLE_DEFAULTS;

/// No reply to a query of ours comes near this.
const MAX_REPLY_BYTES: usize = 1 << 20;
/// How long an idle backend gets to end.
const FAREWELL: Duration = Duration::from_secs(1);

/// The OID of the role that the session runs as, before any SET ROLE.
pub const SESSION_ROLE: &str =
    "pg_catalog.to_regrole(pg_catalog.quote_ident(session_user))::pg_catalog.oid";

pub struct Connection {
    pub peer: Peer,
    pub state: Box<State>,
}

/// All but the socket, which a relay takes while the connection serves its client.
pub struct State {
    /// What its server is called in messages.
    side: &'static str,
    pub server: ServerRun,
    /// The body of its BackendKeyData.
    pub key: Bytes,
    pub role: u32,
    pub imprint: Imprint,
    pub parameters: Parameters,
    pub present: Present,
    pub shelf: Shelf,
}

/// What a query of ours came to.
#[derive(Default)]
pub struct Answer {
    /// Those of all its statements. NULL is an empty string.
    pub rows: Vec<Vec<String>>,
    pub error: Option<Diagnostic>,
}

impl Answer {
    pub fn rows(self) -> Result<Vec<Vec<String>>, Diagnostic> {
        self.error.map_or(Ok(self.rows), Err)
    }
}

impl Connection {
    /// Also tells whether a trigger runs at logins, and so may have left something in the session.
    pub async fn new(
        backend: NewBackend,
        startup: &Startup,
        side: &'static str,
    ) -> Result<(Self, bool), Diagnostic> {
        let (key, mut parameters) = (backend.key(), Parameters::default());
        backend
            .greeting
            .iter()
            .filter(|it| it.tag == b'S')
            .for_each(|it| _ = parameters.set(&it.body));
        let (server, role, imprint, present, shelf) = Default::default();
        let state =
            Box::new(State { side, server, key, role, imprint, parameters, present, shelf });
        let mut connection = Self { peer: backend.peer, state };
        let question = format!(
            "{OVERRIDE_ROLE_DEFAULTS};
            SELECT {SESSION_ROLE},
                EXISTS (SELECT FROM pg_catalog.pg_event_trigger
                    WHERE evtevent = 'login' AND evtenabled <> 'D'),
                pg_catalog.current_setting('is_superuser'),
                pg_catalog.sha256(pg_catalog.textsend(ARRAY(
                    SELECT setconfig::pg_catalog.text FROM pg_catalog.pg_db_role_setting
                    WHERE setrole IN (0, {SESSION_ROLE}) AND setdatabase IN (0, (
                        SELECT oid FROM pg_catalog.pg_database
                        WHERE datname = pg_catalog.current_database()))
                    ORDER BY setdatabase, setrole)::pg_catalog.text));
            {}",
            ServerRun::QUERY
        );
        let mut answer = connection.run(question.as_bytes()).await?;
        // A role that may not ask for the server can still read without waiting.
        let has_facts = !answer.rows.is_empty();
        answer.error.take_if(|error| has_facts && error.code == SqlState::INSUFFICIENT_PRIVILEGE);
        let (rows, state) = (answer.rows()?, &mut connection.state);
        let facts = rows.first().map_or(&[][..], Vec::as_slice);
        let run = rows.get(1).and_then(|row| row.first());
        state.server = run.map_or(ServerRun::UNKNOWN, |run| ServerRun::from_reply(run.as_bytes()));
        state.role = facts.first().and_then(|oid| oid.parse().ok()).unwrap_or_default();
        let fixed = [startup.packet(), facts.join(" ").as_bytes()].concat();
        state
            .imprint
            .set_profile(digest(&SHA256, &fixed).as_ref().try_into().expect("it has 32 bytes"));
        Ok((connection, facts.get(1).is_some_and(|has_trigger| has_trigger == "t")))
    }

    /// Begins the `client`'s lease of this connection, which has been set up for it.
    pub fn meet(&mut self, client: &mut Imprint, lease: u64) {
        let State { imprint, present, .. } = &mut *self.state;
        if imprint.turn != client.turn {
            present.forget_unnamed();
        }
        client.meet(imprint, lease);
    }

    /// `Err` if the connection is lost. Notifications are left to be read again.
    pub async fn run(&mut self, sql: &[u8]) -> Result<Answer, Diagnostic> {
        let (Self { peer, state }, mut answer) = (self, Answer::default());
        state.present.forget_unnamed();
        frame::put(&mut peer.output, b'Q', &[sql, b"\0"]);
        peer.flush().await.map_err(|cause| unreachable_server(state.side, cause))?;
        let mut notifications = BytesMut::new();
        loop {
            let reply = Frame::read(&mut peer.stream, &mut peer.input, MAX_REPLY_BYTES).await;
            let lost = |cause: io::Error| {
                answer.error.take().unwrap_or(unreachable_server(state.side, cause))
            };
            let reply = reply.map_err(lost)?;
            match reply.tag {
                b'D' => answer.rows.push(reply.texts()),
                b'E' => answer.error = Some(reply.diagnostic()),
                b'S' => _ = state.parameters.set(&reply.body),
                b'A' => frame::put(&mut notifications, b'A', &[&reply.body]),
                b'Z' => break,
                _ => {}
            }
        }
        notifications.extend_from_slice(&peer.input);
        peer.input = notifications;
        Ok(answer)
    }

    /// An idle backend speaks only to say that it ends.
    pub fn is_alive(&mut self) -> bool {
        let (mut byte, unwatched) = ([0], &mut Context::from_waker(Waker::noop()));
        let stream = Pin::new(&mut self.peer.stream);
        self.peer.input.is_empty()
            && stream.poll_read(unwatched, &mut ReadBuf::new(&mut byte)).is_pending()
    }

    /// Returns once the server has room for another.
    pub async fn close(mut self) {
        frontend::terminate(&mut self.peer.output);
        let closing = async {
            self.peer.flush().await.ok();
            outlast(self.peer.stream).await;
        };
        tokio::time::timeout(FAREWELL, closing).await.ok();
    }
}

/// Ends our direction, and returns when the backend has ended too.
pub async fn outlast(mut stream: Stream) {
    stream.shutdown().await.ok();
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok();
}
