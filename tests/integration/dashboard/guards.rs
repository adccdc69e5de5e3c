//! Who may use the dashboard and the API, from where, and over what.

use serde_json::json;

use super::pair_with_roles;
use crate::support::{Api, Freshgate, Pair, Sql, connect, eventually};

fn stranger(freshgate: &Freshgate) -> Api {
    Api::at(&format!("http://{}/", freshgate.http_address()))
}

#[tokio::test]
async fn only_the_consoles_roles_get_in() {
    let pair = pair_with_roles().await;
    let freshgate = pair.freshgate().start().await;
    let api = stranger(&freshgate);
    api.get("status").await.assert_refused(401, "not logged in");
    api.post("sync/stop", "").await.assert_refused(401, "not logged in");
    api.header("Authorization: Bearer guess").get("status").await.assert_refused(401, "ended");
    api.login("operator", "wrong").get("status").await.assert_refused(401, "28P01");
    api.login("operator", "").get("status").await.assert_refused(401, "28P01");
    api.login("reader", "READER").get("status").await.assert_refused(403, "freshgate_admin");
    assert_eq!(api.login("operator", "OPERATOR").column("status", "state").await, ["Started"]);
    assert!(!freshgate.log().contains("READER"), "a password is in the log");
}

#[tokio::test]
async fn a_session_ends_at_logout_and_changes_nothing_once_its_role_has_lost_the_right() {
    let pair = pair_with_roles().await;
    let freshgate = pair.freshgate().start().await;
    let login = json!({ "role": "operator", "password": "OPERATOR" });
    let log_in = async || {
        let answer = stranger(&freshgate).post("session", &login).await;
        assert!(!answer.head.contains("set-cookie"), "{}", answer.head);
        let token = answer.json()["token"].take();
        stranger(&freshgate).header(&format!("Authorization: Bearer {}", token.as_str().unwrap()))
    };
    let api = log_in().await;
    api.post("sync/stop", "").await.json();
    freshgate.wait_for_log(r#"request{role="operator"}: ran STOP SYNC"#).await;
    assert_eq!(api.with("--request", "DELETE").get("session").await.status, 204);
    api.get("status").await.assert_refused(401, "the session has ended");

    let tables = json!({ "tables": "*.*" }).to_string();
    let regain = "ALTER ROLE operator LOGIN; GRANT freshgate_admin TO operator";
    for loss in ["ALTER ROLE operator NOLOGIN", "REVOKE freshgate_admin FROM operator"] {
        for (path, body) in [
            ("sync/start", ""),
            ("tables/disable", &tables),
            ("tables/preview", &tables),
            ("tables/verify", &tables),
        ] {
            pair.target.psql(regain).await.success();
            let api = log_in().await;
            pair.target.psql(loss).await.success();
            api.post(path, body).await.assert_refused(403, "no administrator");
        }
    }
}

#[tokio::test]
async fn a_session_outlasts_an_outage_of_the_target_but_not_its_role() {
    let mut pair = pair_with_roles().await;
    let freshgate = pair.freshgate().start().await;
    let login = json!({ "role": "operator", "password": "OPERATOR" });
    let token = stranger(&freshgate).post("session", login).await.json()["token"].take();
    let header = format!("Authorization: Bearer {}", token.as_str().unwrap());
    let api = stranger(&freshgate).header(&header);
    let console = connect(&freshgate.url_for("operator:OPERATOR", "freshgate")).await;

    pair.target.stop().await;
    // Past the time for which a check of the rights holds.
    tokio::time::sleep(std::time::Duration::from_millis(5200)).await;
    assert_eq!(api.column("sets", "health").await, ["Interrupted"]);

    pair.target.start_again().await;
    pair.target.psql("DROP ROLE operator").await.success();
    eventually("the session ends", async || api.get("status").await.status == 401).await;
    assert_eq!(console.error("SHOW STATUS").await.code().code(), "42501");
}

#[tokio::test]
async fn other_sites_and_rebound_names_are_refused_even_with_a_login() {
    let pair = Pair::start().await;
    let freshgate = pair.freshgate().start().await;
    let api = freshgate.api();
    for (header, why) in [
        ("Origin: http://other.invalid", "another site"),
        ("Origin: http://127.0.0.1:1", "another site"),
        ("Origin: null", "another site"),
        ("Sec-Fetch-Site: cross-site", "another site"),
        ("Sec-Fetch-Site: same-site", "another site"),
        ("Host: rebound.invalid", "allowed_hosts"),
        ("Host: localhost.rebound.invalid", "allowed_hosts"),
        ("Host: 127.0.0.1.rebound.invalid", "allowed_hosts"),
    ] {
        let api = api.header(header);
        api.post("sync/stop", "").await.assert_refused(403, why);
        api.post("session", json!({ "role": "postgres" })).await.assert_refused(403, why);
    }
    let own = api.header("Host: localhost:1").header("Origin: http://localhost:1");
    assert_eq!(own.column("status", "state").await, ["Started"]);

    let rebound = stranger(&freshgate).header("Host: rebound.invalid");
    rebound.page("").await.assert_refused(403, "allowed_hosts");
    assert_eq!(rebound.page("metrics").await.status, 200);
    assert!(api.page("").await.head.contains("frame-ancestors 'none'"));
}

#[tokio::test]
async fn under_a_public_name_a_role_that_the_target_trusts_still_needs_its_password() {
    let pair = Pair::start().await;
    pair.target.psql("CREATE ROLE boss LOGIN SUPERUSER PASSWORD 'BOSS'").await.success();
    let config = "[dashboard]\nallowed_hosts = ['gate.invalid']";
    let freshgate = pair.freshgate().config(config).start().await;
    let api = stranger(&freshgate).header("Host: Gate.Invalid:443");
    api.login("boss", "wrong").get("status").await.assert_refused(401, "28P01");
    api.login("postgres", "").get("status").await.assert_refused(401, "28P01");
    api.login("boss", "BOSS").get("status").await.json();
}

#[tokio::test]
async fn behind_a_proxy_that_hides_the_name_a_trusted_role_needs_its_password_however_odd() {
    const PASSWORD: &str = " p:ä\u{a0}ß\"\\%41&+ ";
    let pair = Pair::start().await;
    let role = format!("CREATE ROLE \"Zoë B\" LOGIN SUPERUSER PASSWORD '{PASSWORD}'");
    pair.target.connect().await.run(&role).await;
    let freshgate = pair.freshgate().config("[dashboard]\nallow_plain_http = true").start().await;
    let api = stranger(&freshgate);
    api.login("Zoë B", PASSWORD.trim()).get("status").await.assert_refused(401, "28P01");
    api.login("Zoë B", PASSWORD).get("status").await.json();
    api.post("session", json!({ "role": "Zoë B", "password": PASSWORD })).await.json();
}

#[tokio::test]
async fn the_port_speaks_tls_and_can_insist_on_it_for_logins() {
    let pair = Pair::start().await;
    let files = tempfile::tempdir().unwrap();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let [certificate, key] =
        ["crt", "key"].map(|name| format!("{}/{name}", files.path().display()));
    std::fs::write(&certificate, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let freshgate = pair.freshgate().flag("--tls-cert", &certificate).flag("--tls-key", &key);
    let freshgate = freshgate.config("[proxy]\nrequire_tls = true").start().await;

    let secure = Api::at(&format!("https://{}/", freshgate.http_address()));
    let secure = secure.with("--cacert", &certificate).login("postgres", "");
    assert_eq!(secure.column("status", "state").await, ["Started"]);
    assert_eq!(secure.page("metrics").await.status, 200);
    freshgate.api().get("status").await.assert_refused(403, "Use https://");
    freshgate.api().page("").await.assert_refused(403, "Use https://");
    assert_eq!(freshgate.get("/readyz").await.status, 200);
}
