//! Logins by every method, with TLS on either leg, both or neither.

use std::path::PathBuf;

use freshgate::testing::Port;
use tempfile::TempDir;

use super::raw::Raw;
use crate::support::{
    Cluster, Freshgate, FreshgateBuilder, Output, Pair, Sql, connect, psql, run_command,
};

/// Servers with TLS, and on the target a role for each method, whose password is its name.
struct Site {
    pair: Pair,
    files: TempDir,
}

impl Site {
    async fn start() -> Self {
        let files = TempDir::new().unwrap();
        let certify = |name: &str| {
            let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
            let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
            std::fs::write(files.path().join(format!("{name}.crt")), &certificate).unwrap();
            std::fs::write(files.path().join(format!("{name}.key")), &key).unwrap();
            Cluster::builder()
                .setting("ssl", "on")
                .file("server.crt", certificate)
                .file("server.key", key)
        };
        certify("proxy");
        let target = certify("target")
            .hba("host all scram,expired,ghost 127.0.0.1/32 scram-sha-256")
            .hba("host all hashed 127.0.0.1/32 md5")
            .hba("host all plain 127.0.0.1/32 password");
        let pair = Pair::start_with(certify("source"), target).await;
        let roles = "CREATE ROLE scram LOGIN SUPERUSER PASSWORD 'scram';
            CREATE ROLE expired LOGIN PASSWORD 'expired' VALID UNTIL '2001-01-01';
            CREATE ROLE plain LOGIN PASSWORD 'plain';
            CREATE ROLE trusted LOGIN PASSWORD 'trusted';
            CREATE ROLE barred NOLOGIN;
            SET password_encryption = md5;
            CREATE ROLE hashed LOGIN PASSWORD 'hashed'";
        pair.target.connect().await.run(roles).await;
        Self { pair, files }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    fn verifying(&self, server: &str) -> String {
        format!("sslmode=verify-full&sslrootcert={}", self.file(&format!("{server}.crt")).display())
    }

    /// Freshgate with a certificate, and as `role` toward the target.
    fn freshgate(&self, role: &str, target_options: &str) -> FreshgateBuilder {
        (self.pair.freshgate())
            .source(&format!("{}?{}", self.pair.source.url(), self.verifying("source")))
            .target(&format!("{}?{target_options}", self.pair.target.url_for(role, "app")))
            .flag("--tls-cert", self.file("proxy.crt").to_str().unwrap())
            .flag("--tls-key", self.file("proxy.key").to_str().unwrap())
    }

    /// A role that can run Freshgate, and cannot read verifiers.
    async fn add_modest_role(&self) {
        let role = "CREATE ROLE modest LOGIN; ALTER DATABASE app OWNER TO modest;
            GRANT SET ON PARAMETER session_replication_role TO modest";
        self.pair.target.connect().await.run(role).await;
    }
}

/// Says who is logged in, and whether the target's leg has TLS.
async fn log_in(port: u16, login: &str, options: &str) -> Output {
    let url = format!("postgresql://{login}@127.0.0.1:{port}/app?{options}");
    let who = "SELECT current_user, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    run_command(psql(&url).arg("-At"), who).await
}

async fn expect_refusal(port: u16, login: &str, options: &str, cause: &str) {
    let error = log_in(port, login, options).await.failure();
    assert!(error.contains(cause), "{login} with {options}: {error}");
}

#[tokio::test]
async fn every_method_works_with_tls_on_any_leg() {
    let site = Site::start().await;
    let bound = format!("{}&channel_binding=require", site.verifying("proxy"));
    for (target_leg, secured) in [("sslmode=disable", 'f'), (&site.verifying("target"), 't')] {
        let mut freshgate = site.freshgate("postgres", target_leg).start().await;
        let port = freshgate.port();
        for client_leg in ["sslmode=disable", "sslmode=prefer"] {
            for role in ["scram", "hashed", "plain"] {
                let output = log_in(port, &format!("{role}:{role}"), client_leg).await;
                assert_eq!(output.success(), format!("{role}|{secured}\n"));
            }
            for login in ["scram:no", "hashed:no", "plain:no", "expired:expired", "ghost:ghost"] {
                expect_refusal(port, login, client_leg, "password authentication failed").await;
            }
        }
        assert_eq!(
            log_in(port, "scram:scram", &bound).await.success(),
            format!("scram|{secured}\n")
        );
        freshgate.stop().await;
    }
}

#[tokio::test]
async fn without_the_right_to_read_verifiers_each_way_on_works() {
    let site = Site::start().await;
    site.add_modest_role().await;
    let start = async |toml| site.freshgate("modest", "sslmode=require").config(toml).start().await;

    let mut freshgate = start("[proxy]\nask_password_over_tls = true").await;
    log_in(freshgate.port(), "scram:scram", "").await.success();
    expect_refusal(freshgate.port(), "scram:no", "sslmode=require", "password authentication")
        .await;
    freshgate.stop().await;

    let freshgate = start("").await;
    let grant = "GRANT SELECT ON pg_catalog.pg_authid TO \"modest\"";
    expect_refusal(freshgate.port(), "scram:scram", "sslmode=require", grant).await;
    log_in(freshgate.port(), "scram:scram", "sslmode=require&channel_binding=disable")
        .await
        .success();
    site.pair.target.connect().await.run(grant).await;
    log_in(freshgate.port(), "scram:scram", "channel_binding=require").await.success();
}

#[tokio::test]
async fn on_a_public_address_trust_is_not_enough() {
    let site = Site::start().await;
    site.add_modest_role().await;
    let reserved = Port::reserve().unwrap();
    let port = reserved.number();
    let start = async |role, toml| -> Freshgate {
        let public = site.freshgate(role, "").flag("--listen", &format!("0.0.0.0:{port}"));
        public.config(toml).start().await
    };

    let mut freshgate = start("modest", "").await;
    expect_refusal(port, "trusted:trusted", "", "proxy.allow_passwordless").await;
    freshgate.stop().await;

    let mut freshgate = start("postgres", "").await;
    expect_refusal(port, "trusted", "", "no password supplied").await;
    expect_refusal(port, "trusted:no", "", "password authentication failed").await;
    expect_refusal(port, "postgres:any", "", "password authentication failed").await;
    let console = format!("postgresql://postgres@127.0.0.1:{port}/freshgate");
    assert!(run_command(&mut psql(&console), "").await.failure().contains("no password supplied"));
    log_in(port, "trusted:trusted", "sslmode=disable").await.success();
    freshgate.stop().await;

    let _freshgate = start("postgres", "[proxy]\nallow_passwordless = true").await;
    log_in(port, "trusted", "").await.success();
}

#[tokio::test]
async fn refusals_say_why() {
    let mut site = Site::start().await;
    let freshgate =
        site.freshgate("postgres", "").config("[proxy]\nrequire_tls = true").start().await;
    let port = freshgate.port();
    assert_eq!(Raw::connect(port, &[]).await.greeting[0].field(b'C'), "28000");
    for (login, options, cause) in [
        ("postgres", "sslmode=disable", "proxy.require_tls"),
        ("postgres", "replication=database", "does not relay replication connections"),
        ("postgres", "dbname=postgres", "database \"postgres\" is not served"),
        ("barred", "", "not permitted to log in"),
        ("nobody", "dbname=freshgate", "does not exist"),
        ("scram:no", "dbname=freshgate", "password authentication failed"),
    ] {
        expect_refusal(port, login, options, cause).await;
    }
    let console = freshgate.url_for("scram:scram", "freshgate");
    run_command(&mut psql(&console), "SHOW STATUS").await.success();

    // The session that reads verifiers is lost with the server, and made anew.
    site.pair.target.stop().await;
    expect_refusal(port, "postgres", "", "cannot reach the target").await;
    site.pair.target.start_again().await;
    log_in(port, "scram:scram", "channel_binding=require").await.success();
}

#[tokio::test]
async fn a_server_with_another_certificate_is_not_trusted() {
    let site = Site::start().await;
    let log = site.freshgate("postgres", &site.verifying("proxy")).start_error().await;
    assert!(log.contains("certificate"), "{log}");
}

/// Ends the role's backends, so that a pool has to log in by itself.
async fn end_backends(site: &Site, role: &str) {
    let end = format!(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = '{role}'"
    );
    site.pair.target.connect().await.run(&end).await;
}

#[tokio::test]
async fn a_pool_opens_connections_by_every_method_and_checks_every_login() {
    let site = Site::start().await;
    let freshgate =
        site.freshgate("postgres", &site.verifying("target")).flag("--pool", "transaction");
    let (freshgate, target) = (freshgate.start().await, site.pair.target.connect().await);
    let port = freshgate.port();
    for role in ["scram", "hashed", "plain", "trusted"] {
        let login = format!("{role}:{role}");
        let client = connect(&freshgate.url_for(&login, "app")).await;
        end_backends(&site, role).await;
        assert_eq!(client.value("SELECT current_user").await, role);
        assert_eq!(log_in(port, &login, "sslmode=require").await.success(), format!("{role}|t\n"));

        if role != "trusted" {
            expect_refusal(port, &format!("{role}:no"), "", "password authentication failed").await;
            target.run(&format!("ALTER ROLE {role} PASSWORD 'new'")).await;
            expect_refusal(port, &login, "", "password authentication failed").await;
            assert_eq!(client.value("SELECT current_user").await, role);
            log_in(port, &format!("{role}:new"), "").await.success();
        }
        target.run(&format!("ALTER ROLE {role} NOLOGIN")).await;
        expect_refusal(port, &format!("{role}:new"), "", "not permitted to log in").await;
        end_backends(&site, role).await;
        target.run(&format!("DROP ROLE {role}")).await;
        log_in(port, &format!("{role}:new"), "").await.failure();
        assert_eq!(client.error("SELECT 1").await.severity(), "FATAL", "{role}");
    }
}

#[tokio::test]
async fn without_verifiers_a_pool_lives_on_its_clients_logins() {
    let site = Site::start().await;
    site.add_modest_role().await;
    let toml = "pool = 'transaction'\n[proxy]\npool_size = 2\npool_idle_seconds = 1";
    let freshgate = site.freshgate("modest", "sslmode=disable").config(toml).start().await;
    let mut clients = Vec::new();
    for number in 0..6 {
        let options = format!("options=-cwork_mem%3D{}MB", 1 + number % 3);
        clients
            .push(connect(&format!("{}?{options}", freshgate.url_for("scram:scram", "app"))).await);
    }
    // Longer than pool_idle_seconds.
    clients[0].run("SELECT pg_sleep(1.3)").await;
    for (number, client) in clients.iter().enumerate() {
        assert_eq!(client.value("SHOW work_mem").await, format!("{}MB", 1 + number % 3));
    }
    let pools = freshgate.console().await.records("SHOW POOLS").await;
    assert_eq!(pools[0].get("can_open"), Some("no"));
    end_backends(&site, "scram").await;
    let error = clients[0].error("SELECT 1").await;
    assert!(error.hint().unwrap().contains("GRANT SELECT ON pg_catalog.pg_authid"), "{error}");
    log_in(freshgate.port(), "scram:scram", "sslmode=disable").await.success();
}
