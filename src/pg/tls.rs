//! TLS toward a server, with libpq's meaning of each `sslmode`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ring::digest;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912 as oid;

use super::UrlError;
use super::conninfo::Keywords;

/// The one TLS stack, for clients and servers alike.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum algorithms, but builds with Rust and a C compiler alone"
)]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// How to secure a connection.
#[derive(Clone)]
pub struct ClientTls {
    /// Whether a server without TLS is refused.
    pub required: bool,
    pub config: Arc<ClientConfig>,
}

impl ClientTls {
    /// Reads the `ssl…` keywords. `None` means no TLS.
    pub fn from_keywords(keywords: &Keywords) -> Result<Option<Self>, UrlError> {
        let root = keywords.get("sslrootcert").map(String::as_str);
        let default_mode = if root == Some("system") { "verify-full" } else { "prefer" };
        let mode = keywords.get("sslmode").map_or(default_mode, String::as_str);
        let roots = match mode {
            "disable" => return Ok(None),
            "allow" | "prefer" => None,
            "require" if root.is_none() => None,
            "require" | "verify-ca" | "verify-full" => Some(trusted_roots(root)?),
            _ => {
                let expected = "disable, allow, prefer, require, verify-ca or verify-full";
                return Err(UrlError::Value { key: "sslmode", expected });
            }
        };
        let provider = crypto_provider();
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { roots, check_name: mode == "verify-full", algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match keywords.get("sslcert").map(Path::new) {
            None => builder.with_no_client_auth(),
            Some(cert) => {
                let key_file = keywords.get("sslkey").map_or(cert, Path::new);
                let key = PrivateKeyDer::from_pem_file(key_file)
                    .map_err(|error| unreadable("sslkey", key_file, error))?;
                builder
                    .with_client_auth_cert(certificates("sslcert", cert)?, key)
                    .map_err(|error| unreadable("sslkey", key_file, error))?
            }
        };
        let required = !matches!(mode, "allow" | "prefer");
        Ok(Some(Self { required, config: Arc::new(config) }))
    }
}

/// The `tls-server-end-point` data of a certificate (RFC 5929), if its signature names a hash.
pub fn channel_binding(certificate: &CertificateDer<'_>) -> Option<Vec<u8>> {
    let parsed = x509_cert::Certificate::from_der(certificate).ok()?;
    let algorithm = match parsed.signature_algorithm.oid {
        oid::SHA_1_WITH_RSA_ENCRYPTION
        | oid::SHA_256_WITH_RSA_ENCRYPTION
        | oid::ECDSA_WITH_SHA_256 => &digest::SHA256,
        oid::SHA_384_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_384 => &digest::SHA384,
        oid::SHA_512_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_512 => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(algorithm, certificate).as_ref().to_vec())
}

fn trusted_roots(setting: Option<&str>) -> Result<RootCertStore, UrlError> {
    let file = match setting {
        Some("system") => None,
        Some(path) => Some(PathBuf::from(path)),
        None => std::env::home_dir()
            .map(|home| home.join(".postgresql/root.crt"))
            .filter(|path| path.exists()),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match file {
        Some(path) => certificates("sslrootcert", &path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    Ok(roots)
}

fn certificates(key: &'static str, path: &Path) -> Result<Vec<CertificateDer<'static>>, UrlError> {
    let found = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .map_err(|error| unreadable(key, path, error))?;
    if found.is_empty() { Err(unreadable(key, path, "no certificate found")) } else { Ok(found) }
}

fn unreadable(key: &'static str, path: &Path, cause: impl ToString) -> UrlError {
    UrlError::File { key, path: path.to_owned(), cause: cause.to_string() }
}

/// rustls checks chain and name together; libpq's modes check neither, the chain, or both.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(end_entity)?;
            let all = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
            if self.check_name {
                verify_server_name(&parsed, server_name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        dss: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, cert, dss, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        dss: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, cert, dss, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
