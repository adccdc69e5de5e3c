//! TLS toward clients.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use openssl::asn1::Asn1Time;
use openssl::error::ErrorStack;
use openssl::x509::X509;
use pgwire::api::auth::sasl::scram::ScramServerAuth;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::pg::Stream;

/// Why the certificate or its key cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("--tls-cert {path:?} cannot be used ({cause}); give a readable PEM certificate chain")]
    Certificate { path: PathBuf, cause: String },
    #[error(
        "--tls-key {path:?} cannot be used ({cause}); give the certificate's unencrypted PEM key"
    )]
    Key { path: PathBuf, cause: String },
}

/// The proxy's certificate and key.
#[derive(Clone)]
pub struct Tls {
    acceptor: TlsAcceptor,
    https: TlsAcceptor,
    chain: Vec<CertificateDer<'static>>,
    /// Of the first certificate, in seconds since 1970.
    pub(super) expiry: i64,
    /// SCRAM, bound to the certificate.
    pub(super) scram: ScramServerAuth,
}

impl Tls {
    pub fn load(certificate: &Path, key: &Path) -> Result<Self, TlsError> {
        let bad_certificate = |cause: &dyn ToString| TlsError::Certificate {
            path: certificate.to_owned(),
            cause: cause.to_string(),
        };
        let bad_key =
            |cause: &dyn ToString| TlsError::Key { path: key.to_owned(), cause: cause.to_string() };

        let pem = read_pem(certificate).map_err(|error| bad_certificate(&error))?;
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem).collect();
        let chain = chain.map_err(|error| bad_certificate(&error))?;
        let own = chain.first().ok_or_else(|| bad_certificate(&"it has no certificate"))?;
        let expiry = expiry_of(own).map_err(|error| bad_certificate(&error))?;
        let mut scram = ScramServerAuth::new();
        scram.configure_certificate(&pem).map_err(|error| bad_certificate(&error))?;

        let pem = read_pem(key).map_err(|error| bad_key(&error))?;
        let private = PrivateKeyDer::from_pem_slice(&pem).map_err(|error| bad_key(&error))?;
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum algorithms, but builds with Rust and a C compiler alone"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_no_client_auth()
            .with_single_cert(chain.clone(), private)
            .map_err(|error| match error {
                rustls::Error::InvalidCertificate(_) => bad_certificate(&error),
                _ => bad_key(&error),
            })?;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        // As in PostgreSQL, whose clients never resume a session.
        config.send_tls13_tickets = 0;
        let mut https = config.clone();
        https.alpn_protocols = vec![b"http/1.1".to_vec()];
        let (acceptor, https) = (Arc::new(config).into(), Arc::new(https).into());
        Ok(Self { acceptor, https, chain, expiry, scram })
    }

    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.chain
    }

    /// The same certificate, for the HTTP port.
    pub fn for_https(&self) -> TlsAcceptor {
        self.https.clone()
    }

    pub(super) async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        Ok(Stream::Tls(Box::new(self.acceptor.accept(socket).await?.into())))
    }
}

fn expiry_of(certificate: &CertificateDer) -> Result<i64, ErrorStack> {
    let since = Asn1Time::from_unix(0)?.diff(X509::from_der(certificate)?.not_after())?;
    Ok(i64::from(since.days) * 24 * 60 * 60 + i64::from(since.secs))
}

/// Reads a file without the byte order mark that some editors add.
fn read_pem(path: &Path) -> io::Result<Vec<u8>> {
    Ok(encoding_rs::UTF_8.decode(&std::fs::read(path)?).0.as_bytes().to_vec())
}
