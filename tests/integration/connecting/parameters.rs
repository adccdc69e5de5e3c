//! Login methods, sockets, and the files and variables that supply parameters.

use std::os::unix::fs::MetadataExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;

use super::Psql::{Agrees, AgreesSince};
use super::{CONNECTS, Trial, certificates, with_tls};
use crate::support::Sql;

#[tokio::test]
async fn a_login_is_held_to_what_the_string_demands() {
    let files = certificates::make().await;
    let trial = Trial::start(with_tls(&files), files).await;
    let forbidden = Err("require_auth does not allow");
    let cases = [
        ("PGREQUIREAUTH=scram-sha-256", forbidden),
        ("require_auth=!none", forbidden),
        ("require_auth=none,md5", CONNECTS),
        ("user=scram password=secret require_auth=scram-sha-256", CONNECTS),
        ("user=hashed password=secret require_auth=scram-sha-256", forbidden),
        ("user=hashed password=secret require_auth=!password", CONNECTS),
        ("user=cleartext password=secret require_auth=!password,!md5", forbidden),
        ("require_auth=md5,!password", Err("require_auth is invalid")),
    ];
    trial.all(AgreesSince(16), &cases).await;
    let unbound = Err("did not use channel binding");
    let cases = [
        ("user=cleartext password=secret", CONNECTS),
        ("user=scram", Err("asks for a password")),
        ("user=scram password=secret channel_binding=require sslmode=disable", unbound),
        ("user=hashed password=secret channel_binding=require", unbound),
        ("channel_binding=require", unbound),
        ("gssencmode=require", Err("gssencmode=require, which Freshgate cannot give")),
        ("PGGSSENCMODE=require", Err("gssencmode=require")),
        ("gssencmode=disable krbsrvname=x keepalives_idle=5 tcp_user_timeout=9000", CONNECTS),
        ("keepalives=0 connect_timeout=-1 target_session_attrs=read-write", CONNECTS),
        ("host=/nowhere,127.0.0.1", CONNECTS),
        ("host=/nowhere,127.0.0.1,127.0.0.1 target_session_attrs=prefer-standby", CONNECTS),
        ("target_session_attrs=standby", Err("rules out this primary")),
        ("PGOPTIONS=--no_such=1", Err("unrecognized configuration parameter")),
        ("PGOPTIONS=--no_such=1 options=''", CONNECTS),
        ("no_such=1", Err("\"no_such\" is not supported")),
    ];
    trial.all(Agrees, &cases).await;
    for (case, words) in [
        ("host=127.0.0.1,127.0.0.1 port=1,2,3", "one for each host"),
        ("host=a,b,c hostaddr=127.0.0.1,127.0.0.1", "one address for each host"),
        ("min_protocol_version=3.2", "which Freshgate cannot give"),
    ] {
        assert!(trial.ours(case).await.contains(words), "{case}");
    }

    let stored = "SELECT split_part(split_part(rolpassword, '$', 2), ':', 2)
        FROM pg_authid WHERE rolname = 'scram'";
    let salt = BASE64_STANDARD.decode(trial.server.connect().await.value(stored).await).unwrap();
    let salted = pgwire::api::auth::sasl::scram::gen_salted_password("secret", &salt, 4096);
    let [client, server] = ["Client Key", "Server Key"].map(|name| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &salted);
        BASE64_STANDARD.encode(hmac::sign(&key, name.as_bytes()))
    });
    for (server, expected) in [(&server, CONNECTS), (&client, Err("did not prove"))] {
        let case = format!("user=scram scram_client_key={client} scram_server_key={server}");
        trial.one(AgreesSince(18), &case, expected).await;
    }
}

#[tokio::test]
async fn sockets_password_files_and_services_work_as_in_psql() {
    let files = certificates::make().await;
    let mut trial = Trial::start(with_tls(&files), files).await;
    let (data, port) = (trial.server.data_directory(), trial.server.port());
    let owner = uzers::get_user_by_uid(data.metadata().unwrap().uid()).unwrap();
    let (data, owner) = (data.display(), owner.name().display());
    trial.server.configure(&format!("unix_socket_directories = '{data},@freshgate,/tmp'"));
    trial.server.restart().await;
    let files = format!(
        r"echo '{data}:{port}:app:scram:secret' >.pgpass
        printf '# Ours\n[other]\nuser=nobody\n[own]\n user=plain\nsslmode=require\n' >.pg_service.conf
        printf '[shared]\nuser=secured\n[own]\nuser=nobody\n' >pg_service.conf"
    );
    trial.shell(&files).await;
    let cases = [
        (&*format!("host={data} user=scram"), CONNECTS),
        ("user=scram", Err("asks for a password")),
        ("host=@freshgate user=near", CONNECTS),
        (&format!("host={data} user=near sslmode=verify-full sslrootcert=missing"), CONNECTS),
        (&format!("host={data} user=near hostaddr=127.0.0.1"), Err("pg_hba.conf rejects")),
        (&format!("host={data} requirepeer={owner}"), CONNECTS),
        (&format!("host={data} PGREQUIREPEER=stranger"), Err("but the server runs as")),
        ("service=own PGSSLMODE=disable", Err("pg_hba.conf rejects")),
        ("PGSERVICE=own PGSYSCONFDIR=. sslmode=disable", CONNECTS),
        ("service=shared PGSYSCONFDIR=. sslmode=disable", Err("user \"secured\"")),
        ("service=shared PGSERVICEFILE=pg_service.conf", CONNECTS),
        ("service=none PGSYSCONFDIR=.", Err("service is invalid")),
    ];
    trial.all(Agrees, &cases).await;

    // psql's default directory depends on its build, so it is no oracle here.
    assert!(trial.ours("host='' user=near").await.contains("has not run"));
    assert!(trial.ours("host='' user=near sslmode=require").await.contains("pg_hba.conf rejects"));
    assert!(trial.ours("host='' requirepeer=stranger").await.contains("but the server runs as"));
    // A fast shutdown removes the socket in /tmp.
    trial.server.stop().await;
}
