//! What libpq reads from a server's certificate, once OpenSSL has checked its chain.

use std::net::IpAddr;

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::x509::X509;

/// Whether the certificate names `host`. OpenSSL's own check differs from libpq's, which also finds
/// an IP address in a DNS name or in the Common Name.
pub fn is_for(certificate: &X509, host: &str) -> bool {
    let address = host.parse().ok().map(|address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    });
    let alternatives = certificate.subject_alt_names();
    let alternatives = || alternatives.iter().flatten();
    let names: Vec<&str> = alternatives().filter_map(|name| name.dnsname()).collect();
    let addresses: Vec<&[u8]> = alternatives().filter_map(|name| name.ipaddress()).collect();

    // The Common Name counts only if no alternative name is of the host's kind.
    let has_its_kind = if address.is_some() { !addresses.is_empty() } else { !names.is_empty() };
    let common = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next();
    let common = common.and_then(|entry| str::from_utf8(entry.data().as_slice()).ok());
    address.is_some_and(|address| addresses.contains(&address.as_slice()))
        || names.into_iter().chain(common.filter(|_| !has_its_kind)).any(|name| covers(name, host))
}

/// A leading `*` stands for exactly one label.
fn covers(name: &str, host: &str) -> bool {
    match name.strip_prefix("*.").zip(host.split_once('.')) {
        Some((domain, (label, rest))) => {
            !label.is_empty() && !domain.is_empty() && domain.eq_ignore_ascii_case(rest)
        }
        None => name.eq_ignore_ascii_case(host),
    }
}

/// The `tls-server-end-point` data of a certificate (RFC 5929), if its signature names a hash.
pub fn channel_binding(certificate: &X509) -> Option<Vec<u8>> {
    let hash = match certificate.signature_algorithm().object().nid() {
        Nid::RSASSAPSS => pss_hash(certificate)?,
        algorithm => algorithm.signature_algorithms()?.digest,
    };
    let hash = if matches!(hash, Nid::MD5 | Nid::SHA1) { Nid::SHA256 } else { hash };
    Some(certificate.digest(MessageDigest::from_nid(hash)?).ok()?.to_vec())
}

/// RSA-PSS has its hash among its parameters, which the bindings show only in the printed form.
/// The signature is printed last.
fn pss_hash(certificate: &X509) -> Option<Nid> {
    let printed = certificate.to_text().ok()?;
    let printed = String::from_utf8_lossy(&printed);
    let name = printed.rsplit_once("Hash Algorithm: ")?.1.split_whitespace().next()?;
    Some(MessageDigest::from_name(name)?.type_())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_covers_one_label() {
        assert!(covers("*.Example.com", "db.example.com"));
        for host in ["example.com", ".example.com", "a.db.example.com", "db.example.com.evil"] {
            assert!(!covers("*.example.com", host), "{host}");
        }
        assert!(!covers("d*.example.com", "db.example.com"));
        assert!(!covers("db.example.com\0.evil", "db.example.com"));
    }
}
