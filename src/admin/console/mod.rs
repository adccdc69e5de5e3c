//! The console: commands over PostgreSQL's protocol, in the database `freshgate` on the proxy port.

mod parser;
mod session;
mod words;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{SinkExt, StreamExt};
use pgwire::api::{DefaultClient, NoopHandler, PgWireConnectionState};
use pgwire::error::{ErrorInfo, PgWireError};
use pgwire::messages::response::{ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::server::{PgWireMessageServerCodec, process_error, process_message};
use tokio_util::codec::Framed;

use self::session::Session;
use super::Admin;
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
    async fn serve(&self, client: Box<dyn Duplex>, role: String) {
        if let Err(error) = converse(self.clone(), client, role).await {
            tracing::debug!(%error, "a console connection broke");
        }
    }
}

async fn converse(admin: Admin, client: Box<dyn Duplex>, role: String) -> io::Result<()> {
    // The proxy has done the start-up and the login; pgwire's record of the peer is not used.
    let mut state = DefaultClient::new(SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)), false);
    state.state = PgWireConnectionState::ReadyForQuery;
    let mut socket = Framed::new(client, PgWireMessageServerCodec::new(state));

    if let Err(refusal) = admin.authorize(&role).await {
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

    let session = Arc::new(Session::new(admin, role));
    while let Some(message) = socket.next().await {
        let message = message.map_err(io::Error::other)?;
        if matches!(message, PgWireFrontendMessage::Terminate(_)) {
            break;
        }
        let extended = message.is_extended_query();
        let none = || Arc::new(NoopHandler);
        let (simple, prepared) = (Arc::clone(&session), Arc::clone(&session));
        let handling =
            process_message(message, &mut socket, none(), simple, prepared, none(), none());
        if let Err(error) = handling.await {
            let fatal = error.is_fatal();
            process_error(&mut socket, error, extended).await?;
            if fatal {
                break;
            }
        }
    }
    Ok(())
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
