//! The console: commands over PostgreSQL's protocol, in the database `freshgate` on the proxy port.

mod inbox;
mod ledger;
mod parser;
mod session;
mod words;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::SinkExt;
use pgwire::api::{ClientInfo, DefaultClient, NoopHandler, PgWireConnectionState};
use pgwire::error::{ErrorInfo, PgWireError};
use pgwire::messages::response::{ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::server::{PgWireMessageServerCodec, process_error, process_message};
use tokio_postgres::error::SqlState;
use tokio_util::codec::Framed;

use self::inbox::{Arrival, Inbox};
use self::ledger::Item;
use self::session::Session;
use super::Admin;
use crate::limits::Account;
use crate::pg::{Diagnostic, Duplex};
use crate::proxy::Console;

/// What drivers expect to be told. The version is the oldest that Freshgate supports.
const PARAMETERS: [(&str, &str); 7] = [
    ("server_version", concat!("15.0 (Freshgate ", env!("CARGO_PKG_VERSION"), ")")),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("TimeZone", "UTC"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
];

#[async_trait]
impl Console for Admin {
    async fn serve(&self, client: Box<dyn Duplex>, role: String, memory: Account) {
        if let Err(error) = converse(self.clone(), client, role, memory).await {
            tracing::debug!(%error, "a console connection broke");
        }
    }
}

async fn converse(
    admin: Admin,
    client: Box<dyn Duplex>,
    role: String,
    memory: Account,
) -> io::Result<()> {
    // The proxy has done the start-up and the login; pgwire's record of the peer is not used.
    let mut state = DefaultClient::new(SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)), false);
    state.state = PgWireConnectionState::ReadyForQuery;
    let mut socket = Framed::new(client, PgWireMessageServerCodec::new(state));

    if let Err(refusal) = admin.rights.check(&role).await {
        tracing::warn!(cause = refusal.message, "refused a console login");
        let refusal = PgWireBackendMessage::ErrorResponse(error_info("FATAL", refusal).into());
        socket.feed(refusal).await?;
        return socket.close().await;
    }
    for (name, value) in PARAMETERS {
        let status = ParameterStatus::new(name.into(), value.into());
        socket.feed(PgWireBackendMessage::ParameterStatus(status)).await?;
    }
    let ready = ReadyForQuery::new(TransactionStatus::Idle);
    socket.send(PgWireBackendMessage::ReadyForQuery(ready)).await?;

    let (session, mut inbox) = (Arc::new(Session::new(admin, role, memory)), Inbox::default());
    loop {
        session.ledger().strike(&Item::Message);
        let is_skipping = matches!(socket.state(), PgWireConnectionState::AwaitingSync);
        let (outcome, is_extended) = match inbox.next(socket.get_mut(), &session).await? {
            Arrival::Message(PgWireFrontendMessage::Terminate(_)) => return Ok(()),
            Arrival::Message(message) => {
                let (is_extended, none) = (message.is_extended_query(), || Arc::new(NoopHandler));
                let handling = async {
                    if !is_skipping {
                        session.account_for(&message).map_err(failure)?;
                    }
                    let (simple, prepared) = (Arc::clone(&session), Arc::clone(&session));
                    process_message(message, &mut socket, none(), simple, prepared, none(), none())
                        .await
                };
                (handling.await, is_extended)
            }
            Arrival::Refused { .. } if is_skipping => continue,
            Arrival::Refused { error, is_extended } => (Err(failure(*error)), is_extended),
            Arrival::Breach(message) => {
                let breach = Diagnostic::new(SqlState::PROTOCOL_VIOLATION, message);
                (Err(PgWireError::UserError(Box::new(error_info("FATAL", breach)))), true)
            }
        };
        if let Err(error) = outcome {
            let is_fatal = error.is_fatal();
            process_error(&mut socket, error, is_extended).await?;
            if is_fatal {
                return Ok(());
            }
        }
    }
}

fn error_info(severity: &str, diagnostic: Diagnostic) -> ErrorInfo {
    let mut info =
        ErrorInfo::new(severity.into(), diagnostic.code.code().into(), diagnostic.message);
    (info.detail, info.hint) = (diagnostic.detail, diagnostic.hint);
    info
}

fn failure(diagnostic: Diagnostic) -> PgWireError {
    PgWireError::UserError(Box::new(error_info("ERROR", diagnostic)))
}
