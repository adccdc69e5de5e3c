//! TLS toward a server, with libpq's meaning of each `ssl…` keyword.
//!
//! It is OpenSSL's, as libpq's is, so the same certificates pass. rustls refuses some that
//! PostgreSQL's manual makes: those of X.509 version 1, and a self-signed one as its own root.

mod certificate;
mod context;

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;

use bytes::BytesMut;
use openssl::ssl::{Ssl, SslVerifyMode};
use openssl::x509::X509VerifyResult;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

pub use self::certificate::channel_binding;
use self::context::Context;
use super::conninfo::Keywords;
use super::{Stream, UrlError};

/// `sslmode`, from the weakest to the strictest.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Mode {
    Disable,
    Allow,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: &[(&str, Mode)] = &[
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

/// Whether one attempt to connect uses TLS.
#[derive(Clone, Copy, PartialEq)]
pub enum Encryption {
    Off,
    IfOffered,
    Needed,
}

/// How to secure a connection. The default takes TLS if it is offered, and reads no file.
#[derive(Clone, Default)]
pub struct ClientTls {
    mode: Mode,
    /// Whether the handshake begins without an SSLRequest.
    is_direct: bool,
    omits_sni: bool,
    context: Arc<Context>,
}

impl ClientTls {
    pub fn from_keywords(keywords: &Keywords) -> Result<Self, UrlError> {
        // Anybody can get a certificate from the system's authorities, so only its name proves something.
        let mode = match (keywords.choice("sslmode", MODES)?, keywords.get("sslrootcert")) {
            (None | Some(Mode::VerifyFull), Some("system")) => Mode::VerifyFull,
            (_, Some("system")) => {
                return Err(UrlError::invalid("sslmode", "verify-full with sslrootcert=system"));
            }
            (mode, _) => mode.unwrap_or_default(),
        };
        let negotiations = [("postgres", false), ("direct", true)];
        let is_direct = keywords.choice("sslnegotiation", &negotiations)? == Some(true);
        if is_direct && mode < Mode::Require {
            let expected = "require or stricter with sslnegotiation=direct";
            return Err(UrlError::invalid("sslmode", expected));
        }
        let omits_sni = keywords.get("sslsni").is_some_and(|value| !value.starts_with('1'));
        Ok(Self { mode, is_direct, omits_sni, context: Context::new(keywords, mode)?.into() })
    }

    /// Whether a server without TLS is refused.
    pub fn is_required(&self) -> bool {
        self.mode >= Mode::Require
    }

    /// Fails if a certificate file would make every connection fail.
    pub fn check_files(&self) -> Result<(), UrlError> {
        if self.is_required() { self.context.build().map(drop) } else { Ok(()) }
    }

    /// The attempts to make over TCP, in order.
    pub fn attempts(&self) -> &'static [Encryption] {
        match self.mode {
            Mode::Disable => &[Encryption::Off],
            Mode::Allow => &[Encryption::Off, Encryption::Needed],
            Mode::Prefer => &[Encryption::IfOffered, Encryption::Off],
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => &[Encryption::Needed],
        }
    }

    /// Asks the server `host` for TLS. The socket comes back as it is if the server has none.
    pub async fn negotiate(&self, mut socket: TcpStream, host: &str) -> io::Result<Stream> {
        if !self.is_direct {
            let mut request = BytesMut::new();
            postgres_protocol::message::frontend::ssl_request(&mut request);
            socket.write_all(&request).await?;
            // One byte only: any after it must go through the handshake.
            match socket.read_u8().await? {
                b'S' => {}
                b'N' => return Ok(Stream::Tcp(socket)),
                _ => return Err(io::Error::other("the server did not answer as PostgreSQL does")),
            }
        }
        let secured = self.handshake(socket, host).await?;
        if self.is_direct && secured.ssl().selected_alpn_protocol() != Some(b"postgresql") {
            return Err(io::Error::other("the server did not agree to PostgreSQL's protocol"));
        }
        if self.mode == Mode::VerifyFull {
            let presented = secured.ssl().peer_certificate();
            if !presented.is_some_and(|presented| certificate::is_for(&presented, host)) {
                let text = format!("the server's certificate is not for the host {host:?}");
                return Err(io::Error::other(text));
            }
        }
        Ok(Stream::OpenSsl(Box::new(secured)))
    }

    async fn handshake(&self, socket: TcpStream, host: &str) -> io::Result<SslStream<TcpStream>> {
        let context = self.context.current().map_err(io::Error::other)?;
        let mut ssl = Ssl::new(&context)?;
        if !self.omits_sni && host.parse::<IpAddr>().is_err() {
            ssl.set_hostname(host)?;
        }
        let mut secured = SslStream::new(ssl, socket)?;
        let Err(error) = Pin::new(&mut secured).connect().await else { return Ok(secured) };
        let verdict = secured.ssl().verify_result();
        let verifies = context.verify_mode() != SslVerifyMode::NONE;
        Err(io::Error::other(if verifies && verdict != X509VerifyResult::OK {
            format!("the server's certificate is not trusted: {verdict}")
        } else {
            let cause = error.ssl_error().map_or_else(|| error.to_string(), context::reason);
            let hint =
                if self.is_direct { " (sslnegotiation=direct needs PostgreSQL 17)" } else { "" };
            format!("the TLS handshake failed: {cause}{hint}")
        }))
    }
}
