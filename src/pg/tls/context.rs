//! OpenSSL's settings for one connection string: whom to trust, and what to present.
//!
//! libpq reads its files for each connection, so renewed certificates and revocation lists count
//! at once. That is slow, so we read them again only when one has changed.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{
    SslContext, SslContextBuilder, SslFiletype, SslMethod, SslMode, SslVerifyMode, SslVersion,
};
use openssl::x509::store::X509Lookup;
use openssl::x509::verify::X509VerifyFlags;
use parking_lot::Mutex;

use super::Mode;
use crate::pg::UrlError;
use crate::pg::conninfo::Keywords;

/// From the oldest to the newest.
const VERSIONS: [(&str, SslVersion); 4] = [
    ("TLSv1", SslVersion::TLS1),
    ("TLSv1.1", SslVersion::TLS1_1),
    ("TLSv1.2", SslVersion::TLS1_2),
    ("TLSv1.3", SslVersion::TLS1_3),
];

#[derive(Default)]
pub struct Context {
    mode: Mode,
    min_version: Option<SslVersion>,
    max_version: Option<SslVersion>,
    root: Option<Source>,
    crl: Option<Source>,
    crl_directory: Option<Source>,
    certificate: Option<Source>,
    key: Option<Source>,
    key_password: String,
    key_log: Option<Source>,
    built: Mutex<Option<Built>>,
}

/// What came of reading the files, and the stamps that they had.
struct Built {
    stamps: [Option<Stamp>; 5],
    outcome: Result<SslContext, UrlError>,
}

/// A file that a keyword names, or its default in `~/.postgresql`. The path is UTF-8 without a zero
/// byte, on which the bindings would panic.
struct Source {
    keyword: &'static str,
    path: PathBuf,
    is_named: bool,
}

/// A file's inode, size and time of change.
type Stamp = (u64, u64, i64, i64);

impl Source {
    fn stamp(&self) -> Option<Stamp> {
        let file = self.path.metadata().ok()?;
        Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
    }

    fn unusable(&self, cause: impl ToString, remedy: &'static str) -> UrlError {
        let (key, path) = (self.keyword, self.path.clone());
        UrlError::File { key, path, cause: cause.to_string(), remedy }
    }

    /// The error for a file that OpenSSL could not load.
    fn unreadable(&self, errors: &ErrorStack) -> UrlError {
        let cause =
            File::open(&self.path).map_or_else(|error| error.to_string(), |_| reason(errors));
        self.unusable(cause, "give a readable PEM file")
    }
}

impl Context {
    pub fn new(keywords: &Keywords, mode: Mode) -> Result<Self, UrlError> {
        let named =
            |keyword| Some(Source { keyword, path: keywords.get(keyword)?.into(), is_named: true });
        let named_or = |keyword, default: &str| {
            let path = keywords.in_home(&format!(".postgresql/{default}"));
            named(keyword).or(path.map(|path| Source { keyword, path, is_named: false }))
        };
        let version = |key| keywords.get(key).map_or(Ok(None), |_| keywords.choice(key, &VERSIONS));
        let min_version = version("ssl_min_protocol_version")?;
        let max_version = version("ssl_max_protocol_version")?;
        let age = |version| VERSIONS.iter().position(|(_, known)| *known == version);
        if max_version.is_some_and(|max| age(max) < age(min_version.unwrap_or(SslVersion::TLS1_2)))
        {
            let expected = "no less than ssl_min_protocol_version, which is TLSv1.2 by default";
            return Err(UrlError::invalid("ssl_max_protocol_version", expected));
        }
        // The bindings do not tell whether a server has asked for a certificate.
        let modes = [("disable", Some(false)), ("allow", Some(true)), ("require", None)];
        let sends_certificate = keywords.choice("sslcertmode", &modes)?.unwrap_or(Some(true));
        let sends_certificate = sends_certificate.ok_or(UrlError::Unavailable {
            what: "sslcertmode=require",
            remedy: "leave it out, and demand the certificate with clientcert in pg_hba.conf",
        })?;
        let trusts_system = keywords.get("sslrootcert") == Some("system");
        let crl_directory = named("sslcrldir");
        let has_default_crl = crl_directory.is_none() && !trusts_system;
        Ok(Self {
            mode,
            min_version,
            max_version,
            root: named_or("sslrootcert", "root.crt").filter(|_| !trusts_system),
            crl: named_or("sslcrl", "root.crl").filter(|crl| crl.is_named || has_default_crl),
            crl_directory,
            certificate: named_or("sslcert", "postgresql.crt").filter(|_| sends_certificate),
            key: named_or("sslkey", "postgresql.key"),
            key_password: keywords.get("sslpassword").unwrap_or_default().to_owned(),
            key_log: named("sslkeylogfile"),
            built: Mutex::default(),
        })
    }

    /// The settings, by the files as they are now.
    pub fn current(&self) -> Result<SslContext, UrlError> {
        let files = [&self.root, &self.crl, &self.crl_directory, &self.certificate, &self.key];
        let stamps = files.map(|file| file.as_ref().and_then(Source::stamp));
        let mut built = self.built.lock();
        if let Some(built) = built.as_ref().filter(|built| built.stamps == stamps) {
            return built.outcome.clone();
        }
        let outcome = self.build().inspect_err(|error| {
            tracing::warn!(cause = ?error.to_string(), "a connection string cannot have TLS");
        });
        built.insert(Built { stamps, outcome }).outcome.clone()
    }

    pub fn build(&self) -> Result<SslContext, UrlError> {
        let mut builder = self.builder().map_err(failed)?;
        if self.load_roots(&mut builder)? {
            builder.set_verify(SslVerifyMode::PEER);
            self.load_revocations(&mut builder)?;
        } else if let Some(list) = self.crl.iter().chain(&self.crl_directory).find(|l| l.is_named)
            && self.mode >= Mode::Require
        {
            return Err(list.unusable("no certificate is verified", "give sslrootcert too"));
        }
        self.load_identity(&mut builder)?;
        if let Some(log) = &self.key_log {
            let file = File::options().append(true).create(true).mode(0o600).open(&log.path);
            let file = file.map_err(|error| log.unusable(error, "give a writable file"))?;
            builder.set_keylog_callback(move |_, line| {
                // It is an aid to debugging, and no reason to fail a connection.
                let _ = (&file).write_all(format!("{line}\n").as_bytes());
            });
        }
        Ok(builder.build())
    }

    fn builder(&self) -> Result<SslContextBuilder, ErrorStack> {
        let mut builder = SslContextBuilder::new(SslMethod::tls_client())?;
        builder.set_min_proto_version(self.min_version.or(Some(SslVersion::TLS1_2)))?;
        builder.set_max_proto_version(self.max_version)?;
        builder.set_alpn_protos(b"\x0apostgresql")?;
        // Writes must behave as a socket's do, and an idle connection should keep no buffers.
        builder.set_mode(
            SslMode::ACCEPT_MOVING_WRITE_BUFFER
                | SslMode::ENABLE_PARTIAL_WRITE
                | SslMode::RELEASE_BUFFERS,
        );
        builder.set_read_ahead(true);
        Ok(builder)
    }

    /// A file that exists, or must. libpq goes on without a named one that is missing, and so leaves
    /// out the check that was asked for.
    fn wanted<'a>(&self, file: &'a Option<Source>) -> Option<&'a Source> {
        let must_exist = |file: &Source| file.is_named && self.mode >= Mode::Require;
        file.as_ref().filter(|file| must_exist(file) || file.path.exists())
    }

    /// Returns whether there are roots. If so, the chain is verified under any `sslmode`.
    fn load_roots(&self, builder: &mut SslContextBuilder) -> Result<bool, UrlError> {
        match (self.wanted(&self.root), self.mode) {
            (Some(root), _) => builder.set_ca_file(&root.path).map_err(|e| root.unreadable(&e))?,
            // Also what sslrootcert=system comes to.
            (None, Mode::VerifyFull) => builder.set_default_verify_paths().map_err(failed)?,
            (None, Mode::VerifyCa) => {
                let expected = "verify-full, or give sslrootcert or ~/.postgresql/root.crt";
                return Err(UrlError::invalid("sslmode", expected));
            }
            (None, _) => return Ok(false),
        }
        Ok(true)
    }

    /// With a list, every certificate of the chain needs one from its issuer.
    fn load_revocations(&self, builder: &mut SslContextBuilder) -> Result<(), UrlError> {
        let store = builder.cert_store_mut();
        let file = self.wanted(&self.crl);
        let directory = self.crl_directory.as_ref();
        if let Some(file) = file {
            let lookup = store.add_lookup(X509Lookup::file()).map_err(failed)?;
            lookup.load_crl_file(&file.path, SslFiletype::PEM).map_err(|e| file.unreadable(&e))?;
        }
        if let Some(directory) = directory {
            let lookup = store.add_lookup(X509Lookup::hash_dir()).map_err(failed)?;
            lookup.add_dir(&directory.path.to_string_lossy(), SslFiletype::PEM).map_err(failed)?;
        }
        if file.or(directory).is_some() {
            let flags = X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL;
            store.set_flags(flags).map_err(failed)?;
        }
        Ok(())
    }

    fn load_identity(&self, builder: &mut SslContextBuilder) -> Result<(), UrlError> {
        let Some(certificate) = &self.certificate else { return Ok(()) };
        if !certificate.path.exists() {
            if certificate.is_named {
                tracing::warn!(file = ?certificate.path, "ignoring an sslcert that does not exist");
            }
            return Ok(());
        }
        let chain = builder.set_certificate_chain_file(&certificate.path);
        chain.map_err(|errors| certificate.unreadable(&errors))?;
        // Unless sslkey says otherwise, the key may be in the certificate's own file.
        let (source, key) = match &self.key {
            Some(named) if named.is_named => (named, self.read_key(named)?),
            default => match (self.read_key(certificate), default) {
                (Err(_), Some(default)) => (default, self.read_key(default)?),
                (key, _) => (certificate, key?),
            },
        };
        let matching = builder.set_private_key(&key).and_then(|()| builder.check_private_key());
        matching.map_err(|errors| source.unusable(reason(&errors), "give the certificate's key"))
    }

    fn read_key(&self, source: &Source) -> Result<PKey<Private>, UrlError> {
        const REMEDY: &str = "give a PEM or DER key as sslkey, with sslpassword if it is encrypted";
        let bytes = std::fs::read(&source.path).map_err(|error| source.unusable(error, REMEDY))?;
        // Without a callback, OpenSSL would ask on the terminal.
        let password =
            |mut room: &mut [u8]| Ok(room.write(self.key_password.as_bytes()).unwrap_or(0));
        PKey::private_key_from_pem_callback(&bytes, password)
            .or_else(|errors| PKey::private_key_from_der(&bytes).map_err(|_| errors))
            .or_else(|errors| {
                PKey::private_key_from_pkcs8_callback(&bytes, password).or(Err(errors))
            })
            .map_err(|errors| source.unusable(reason(&errors), REMEDY))
    }
}

/// OpenSSL's first error, without its codes and source lines.
pub fn reason(errors: &ErrorStack) -> String {
    errors.errors().iter().find_map(|error| error.reason()).unwrap_or("no reason given").to_owned()
}

/// A failure that no file explains, such as a protocol version that this OpenSSL lacks.
fn failed(errors: ErrorStack) -> UrlError {
    let expected = format!("settings that this system's OpenSSL takes ({})", reason(&errors));
    UrlError::Value { key: "TLS set-up", expected }
}
