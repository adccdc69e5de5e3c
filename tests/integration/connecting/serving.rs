//! The same rules on the stream, the probe and clients' connections to the target.

use super::{ROLES, certificates, with_tls};
use crate::engine::rig::Rig;
use crate::support::{Freshgate, Output, Pair, Sql, psql, run_command};

/// Says whether the client's connection to the target has TLS.
async fn log_in(freshgate: &Freshgate, login: &str) -> Output {
    let ssl = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    run_command(psql(&freshgate.url_for(login, "app")).arg("-At"), ssl).await
}

#[tokio::test]
async fn every_kind_of_connection_follows_its_string() {
    let files = certificates::make().await;
    let pair = Pair::start_with(with_tls(&files), with_tls(&files)).await;
    pair.target.connect().await.run(ROLES).await;
    let path = |name: &str| files.path().join(name).display().to_string();
    let verifying = format!("sslmode=verify-full&sslrootcert={}", path("root.crt"));
    let identity = format!("sslcert={}&sslkey={}", path("client.crt"), path("server.key"));
    let certified = format!("{}?{verifying}&{identity}", pair.source.url_for("certified", "app"));
    let (plain_source, plain_target) =
        (pair.source.url_for("plain", "app"), pair.target.url_for("plain", "app"));
    let setup = format!("{ROLES}; CREATE TABLE t (id int PRIMARY KEY, v text)");
    let mut rig =
        Rig::on(pair, &setup, |it| it.source(&certified).target(&plain_target).tables("t")).await;

    // More than the sockets hold, in both directions.
    rig.source
        .run("INSERT INTO t SELECT n, repeat(md5(n::text), 99) FROM generate_series(1, 3000) n")
        .await;
    rig.assert_same("t").await;
    let long = "x".repeat(8 << 20);
    let length = rig.reader.query_one("SELECT length($1) FROM t LIMIT 1", &[&long]).await.unwrap();
    assert_eq!(length.get::<_, i32>(0), 8 << 20);
    assert_eq!(log_in(&rig.freshgate, "secured").await.success(), "t\n");
    assert_eq!(log_in(&rig.freshgate, "plain").await.success(), "f\n");
    assert!(log_in(&rig.freshgate, "near").await.failure().contains("pg_hba.conf rejects"));
    rig.freshgate.stop().await;

    std::fs::copy(path("empty.crl"), path("current.crl")).unwrap();
    let target = rig.pair.target.url_for("scram:secret", "app");
    let target = format!("{target}?{verifying}&sslcrl={}", path("current.crl"));
    for (demand, refusal) in [
        ("require_auth=scram-sha-256", "require_auth does not allow"),
        ("channel_binding=require", "did not use channel binding"),
    ] {
        let builder = rig.pair.freshgate().source(&plain_source);
        let mut freshgate = builder.target(&format!("{target}&{demand}")).start().await;
        rig.source.run("DELETE FROM t WHERE id = (SELECT max(id) FROM t)").await;
        let read = "SET CURRENT QUERY WAITFORDATA = 30; SELECT count(*) FROM t";
        let mut client = psql(&freshgate.url_for("scram:secret", "app"));
        let count = run_command(client.arg("-qAt"), read).await.success();
        assert_eq!(count.trim(), rig.source.value("SELECT count(*) FROM t").await);
        for login in ["postgres", "hashed:secret", "cleartext:secret"] {
            let error = log_in(&freshgate, login).await.failure();
            assert!(error.contains(refusal), "{login} under {demand}: {error}");
        }

        // A renewed file counts without a restart.
        std::fs::copy(path("revoked.crl"), path("current.crl")).unwrap();
        assert!(log_in(&freshgate, "scram:secret").await.failure().contains("revoked"));
        std::fs::copy(path("empty.crl"), path("current.crl")).unwrap();
        assert_eq!(log_in(&freshgate, "scram:secret").await.success(), "t\n");
        freshgate.stop().await;
    }
}
