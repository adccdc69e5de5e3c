//! `sslmode` and the certificate files.

use super::Psql::{Agrees, AgreesSince, Differs};
use super::{CONNECTS, Trial, certificates, with_tls};

const UNTRUSTED: Result<(), &str> = Err("certificate is not trusted");
const MISNAMED: Result<(), &str> = Err("certificate is not for the host");
const REVOKED: Result<(), &str> = Err("certificate revoked");
const REJECTED: Result<(), &str> = Err("pg_hba.conf rejects");

async fn start() -> Trial {
    let files = certificates::make().await;
    Trial::start(with_tls(&files), files).await
}

#[tokio::test]
async fn each_sslmode_tries_and_checks_what_it_does_in_psql() {
    let mut trial = start().await;
    let directories = "mkdir empty revoked; cp empty.crl empty; cp revoked.crl revoked
        openssl rehash empty revoked";
    trial.shell(directories).await;
    let cases = [
        ("user=secured", CONNECTS),
        ("user=plain", CONNECTS),
        ("user=secured sslmode=allow", CONNECTS),
        ("user=plain sslmode=allow", CONNECTS),
        ("user=secured sslmode=require", CONNECTS),
        ("user=secured sslmode=disable", REJECTED),
        ("user=plain sslmode=require", REJECTED),
        ("user=plain requiressl=1", REJECTED),
        ("user=plain PGREQUIRESSL=1", REJECTED),
        ("user=scram password=wrong", Err("password authentication failed")),
        ("user=plain sslrootcert=own.crt", CONNECTS),
        ("user=secured sslrootcert=own.crt", UNTRUSTED),
        ("sslmode=require sslrootcert=own.crt", UNTRUSTED),
        ("sslmode=verify-ca", Err("give sslrootcert")),
        ("sslmode=verify-full", UNTRUSTED),
        ("sslmode=verify-full sslrootcert=root.crt", CONNECTS),
        ("sslmode=verify-full sslrootcert=root.crt host=other hostaddr=127.0.0.1", MISNAMED),
        ("sslmode=verify-ca sslrootcert=root.crt host=other hostaddr=127.0.0.1", CONNECTS),
        ("sslmode=require sslrootcert=root.crt sslcrl=empty.crl", CONNECTS),
        ("sslmode=require sslrootcert=root.crt PGSSLCRL=revoked.crl", REVOKED),
        ("sslmode=require sslrootcert=root.crt sslcrldir=empty", CONNECTS),
        ("sslmode=require sslrootcert=root.crt sslcrldir=revoked", REVOKED),
        ("user=secured ssl_max_protocol_version=tlsv1.2 sslsni=0 sslcompression=0", CONNECTS),
        ("ssl_max_protocol_version=TLSv1.1", Err("no less than")),
    ];
    trial.all(Agrees, &cases).await;
    let cases = [
        ("sslrootcert=system SSL_CERT_FILE=root.crt", CONNECTS),
        ("sslrootcert=system", UNTRUSTED),
        ("sslrootcert=system sslmode=prefer", Err("verify-full with sslrootcert=system")),
    ];
    trial.all(AgreesSince(16), &cases).await;
    let direct = if trial.version >= 17 { CONNECTS } else { Err("needs PostgreSQL 17") };
    trial.one(Agrees, "sslnegotiation=direct sslmode=require", direct).await;
    trial.one(Agrees, "sslnegotiation=direct", Err("require or stricter")).await;
    let cases = [
        ("sslmode=require sslrootcert=missing", Err("No such file")),
        ("sslmode=require sslrootcert=root.crt sslcrl=missing", Err("No such file")),
        ("sslmode=require sslcrl=revoked.crl", Err("give sslrootcert too")),
        ("sslmode=verify-full SSL_CERT_FILE=root.crt", CONNECTS),
    ];
    trial.all(Differs, &cases).await;

    for (files, expected) in [
        ("cp own.crt .postgresql/root.crt", UNTRUSTED),
        ("cp root.crt .postgresql/root.crt", CONNECTS),
        ("cp revoked.crl .postgresql/root.crl", REVOKED),
    ] {
        trial.shell(&format!("mkdir -p .postgresql; {files}")).await;
        trial.one(Agrees, "sslmode=require", expected).await;
    }
    trial.shell("rm -r .postgresql").await;

    trial.server.configure("ssl_max_protocol_version = 'TLSv1.2'");
    trial.server.restart().await;
    let newest = "sslmode=require ssl_min_protocol_version=TLSv1.3";
    trial.one(Agrees, newest, Err("protocol version")).await;
    trial.server.configure("ssl = off");
    trial.server.restart().await;
    trial.one(Agrees, "sslmode=require", Err("the server has no TLS")).await;
    trial.one(Agrees, "sslmode=allow user=secured", REJECTED).await;
}

#[tokio::test]
async fn a_server_certificate_passes_if_it_does_in_psql() {
    let mut trial = start().await;
    let more = "issue named db.test root subjectAltName=DNS:*.wild.test,DNS:127.0.0.1
        issue numbered 127.0.0.1 root subjectAltName=IP:127.0.0.2
        cp server.key middle.key; issue middle middle root basicConstraints=CA:true
        issue chain 127.0.0.1 middle; cat middle.crt >>chain.crt
        cp server.key client.key; issue forged 127.0.0.1 client; cat client.crt >>forged.crt
        PSS=1 issue pss 127.0.0.1 root";
    trial.shell(more).await;
    let bound = "user=scram password=secret channel_binding=require";
    let by_certificate: [(&str, &[_]); 6] = [
        ("own.crt", &[("sslrootcert=own.crt", CONNECTS), ("sslrootcert=root.crt", UNTRUSTED)]),
        (
            "named.crt",
            &[
                ("host=DB.wild.test", CONNECTS),
                ("host=127.0.0.1", CONNECTS),
                ("host=a.db.wild.test", MISNAMED),
                ("host=db.test", MISNAMED),
            ],
        ),
        ("numbered.crt", &[("host=127.0.0.2", CONNECTS), ("host=127.0.0.1", MISNAMED)]),
        ("chain.crt", &[(bound, CONNECTS), ("sslrootcert=middle.crt", UNTRUSTED)]),
        ("forged.crt", &[("host=127.0.0.1", UNTRUSTED)]),
        ("pss.crt", &[(bound, CONNECTS)]),
    ];
    for (certificate, cases) in by_certificate {
        trial.present(certificate).await;
        for (case, expected) in cases {
            let common = "hostaddr=127.0.0.1 sslmode=verify-full sslrootcert=root.crt";
            trial.one(Agrees, &format!("{common} {case}"), *expected).await;
        }
    }
}

#[tokio::test]
async fn a_client_certificate_is_presented_if_psql_presents_it() {
    let trial = start().await;
    let keys = "openssl pkey -in server.key -outform DER -out key.der
        openssl pkey -in server.key -aes128 -passout pass:secret -out locked.key
        cat client.crt server.key >both.pem";
    trial.shell(keys).await;
    let lacking = Err("requires a valid client certificate");
    for (oracle, case, expected) in [
        (Agrees, "sslkey=server.key", CONNECTS),
        (Agrees, "sslkey=key.der", CONNECTS),
        (Agrees, "sslkey=locked.key sslpassword=secret", CONNECTS),
        (Agrees, "sslkey=locked.key sslpassword=wrong", Err("with sslpassword")),
        (Agrees, "sslkey=root.key", Err("give the certificate's key")),
        (Agrees, "sslcert=missing", lacking),
        (Agrees, "sslcert=missing user=secured", CONNECTS),
        (Differs, "sslcert=both.pem", CONNECTS),
        (AgreesSince(16), "sslkey=server.key sslcertmode=disable", lacking),
        (AgreesSince(18), "sslkey=server.key sslkeylogfile=keys.log", CONNECTS),
    ] {
        let case = format!("user=certified sslmode=require sslcert=client.crt {case}");
        trial.one(oracle, &case, expected).await;
    }
    trial.shell("grep -q CLIENT_TRAFFIC_SECRET keys.log").await;
    assert!(trial.ours("sslcertmode=require").await.contains("which Freshgate cannot give"));
    let defaults = "mkdir .postgresql; cp client.crt .postgresql/postgresql.crt
        cp server.key .postgresql/postgresql.key";
    trial.shell(defaults).await;
    trial.one(Agrees, "user=certified", CONNECTS).await;
}
