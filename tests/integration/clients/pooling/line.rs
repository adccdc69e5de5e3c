//! The line for a connection, and the pool's size.

use futures_util::future::join_all;

use super::PID;
use crate::clients::Shop;
use crate::clients::raw::*;
use crate::support::{Sql, eventually};

#[tokio::test]
async fn clients_are_served_in_turn_and_the_line_has_a_limit() {
    let shop = Shop::pooled(1, "pool_queue_limit = 4").await;
    shop.target.run("CREATE TABLE local (id serial)").await;
    let mut clients = join_all((0..5).map(|_| shop.raw())).await;
    let (mut last, mut occupant) = (clients.pop().unwrap(), shop.occupant().await);
    for (number, client) in clients.iter_mut().enumerate() {
        client.send(&[query("INSERT INTO local DEFAULT VALUES RETURNING id")]).await;
        shop.until_pool("in_use waiting", &format!("1 {}", number + 1)).await;
    }
    assert_eq!(shop.freshgate.metric("freshgate_pool_waiting_clients").await, 4.0);
    last.send(&[run("SELECT 1"), sync()]).await;
    let error = last.replies("Z").await.remove(0);
    assert_eq!(error.field(b'C'), "53300");
    assert!(error.field(b'H').contains("proxy.pool_queue_limit (4)"), "{error:?}");

    clients[1].cancel().await;
    assert_eq!(clients.remove(1).until("Z").await, "57014 ZI");
    occupant.query("COMMIT").await;
    for (number, client) in clients.iter_mut().enumerate() {
        assert_eq!(client.until("Z").await, format!("T [{}] INSERT 0 1 ZI", number + 1));
    }
    assert_eq!(last.value("SELECT 1").await, "1");
    assert_eq!(
        shop.freshgate.metric("freshgate_pool_refusals_total{reason=\"queue_full\"}").await,
        1.0
    );
}

#[tokio::test]
async fn the_line_has_a_timeout_and_a_reload_changes_the_size() {
    let shop = Shop::pooled(1, "pool_queue_timeout_seconds = 1\npool_idle_seconds = 1").await;
    let (mut client, mut occupant) = (shop.raw().await, shop.occupant().await);
    client.send(&[query("SELECT 1")]).await;
    let error = client.replies("Z").await.remove(0);
    assert_eq!(error.field(b'M'), "no connection to the target came free within 1 s");
    assert!(error.field(b'D').contains("1 are in use and 0 are pinned"), "{error:?}");

    shop.freshgate
        .rewrite_config("pool = 'transaction'\n[proxy]\npool_size = 2\npool_idle_seconds = 1");
    shop.freshgate.hang_up().await;
    assert_eq!(client.value("SELECT 1").await, "1");
    occupant.query("SET work_mem = '9MB'; COMMIT").await;
    eventually("the idle connections are closed", async || shop.backends().await == 0).await;
    assert_eq!(shop.pool("size clients idle").await, "2 2 0");
    assert_eq!(occupant.value("SHOW work_mem").await, "9MB");
}

#[tokio::test]
async fn a_client_that_never_pauses_lets_others_in() {
    let shop = Shop::pooled(1, "").await;
    shop.target.run("CREATE TABLE local (id int)").await;
    let (mut greedy, mut other) = (shop.raw().await, shop.raw().await);
    shop.blocker.run("BEGIN; LOCK local").await;
    greedy.send(&vec![query("INSERT INTO local VALUES (1)"); 200]).await;
    shop.until_pool("in_use", "1").await;
    other.send(&[query("SELECT count(*) < 200 FROM local")]).await;
    shop.until_pool("waiting", "1").await;
    shop.blocker.run("COMMIT").await;
    assert_eq!(other.until("Z").await, "T [t] SELECT 1 ZI");
    assert_eq!(greedy.replies(&"Z".repeat(200)).await.len(), 400);
}

#[tokio::test]
async fn roles_have_pools_of_their_own() {
    let shop = Shop::pooled(1, "").await;
    shop.target.run("CREATE ROLE clerk LOGIN").await;
    let mut clerk = Raw::connect(shop.freshgate.port(), &[("user", "clerk")]).await;
    let mut occupant = shop.occupant().await;
    assert_ne!(clerk.value(PID).await, occupant.value(PID).await);
    clerk.query("SELECT set_config('role', 'none', false); RESET SESSION AUTHORIZATION").await;
    assert_eq!(clerk.value("SELECT current_user").await, "clerk");
    shop.until_pool("role in_use idle", "clerk 0 1 postgres 1 0").await;
}

#[tokio::test]
async fn there_is_no_pool_unless_it_is_asked_for() {
    let mut shop = Shop::open().await;
    let (mut one, mut two) = (shop.raw().await, shop.raw().await);
    assert_ne!(one.value(PID).await, two.value(PID).await);
    assert_eq!(shop.pool("role").await, "");
    assert!(!shop.freshgate.get("/metrics").await.body.contains("freshgate_pool"));

    shop.freshgate.restart_with("pool = 'Transaction'").await;
    let _client = shop.raw().await;
    assert_eq!(shop.pool("role size clients idle").await, "postgres 20 1 1");
}

#[tokio::test]
async fn no_statement_commits_on_its_own_because_its_begin_got_no_connection() {
    let shop = Shop::pooled(1, "pool_queue_timeout_seconds = 1").await;
    let (mut simple, mut extended) = (shop.raw().await, shop.raw().await);
    let _occupant = shop.occupant().await;
    simple.send(&[query("BEGIN"), query("SELECT 1")]).await;
    extended.send(&[run("START TRANSACTION"), sync(), query("SELECT 1")]).await;
    assert_eq!([simple.until("Z").await, extended.until("Z").await], ["53300", "53300"]);
}

#[tokio::test]
async fn an_idle_connection_makes_way_for_a_login() {
    let shop = Shop::pooled(5, "").await;
    shop.target.run("CREATE ROLE clerk LOGIN CONNECTION LIMIT 1").await;
    let log_in = async || Raw::connect(shop.freshgate.port(), &[("user", "clerk")]).await;
    drop(log_in().await);
    shop.until_pool("clients idle", "0 1").await;
    let (mut one, mut two) = (log_in().await, log_in().await);
    one.query("BEGIN").await;
    two.send(&[query("SELECT 2")]).await;
    shop.until_pool("waiting", "1").await;
    one.query("COMMIT").await;
    assert_eq!(two.until("Z").await, "T [2] SELECT 1 ZI");
}

#[tokio::test]
async fn a_client_whose_options_are_refused_takes_no_other_with_it() {
    let shop = Shop::pooled(1, "").await;
    shop.target.run("CREATE ROLE chief; CREATE ROLE clerk LOGIN IN ROLE chief").await;
    let port = shop.freshgate.port();
    let mut odd = Raw::connect(port, &[("user", "clerk"), ("options", "-c role=chief")]).await;
    let mut plain = Raw::connect(port, &[("user", "clerk")]).await;
    shop.target.run("REVOKE chief FROM clerk").await;
    assert_eq!(odd.query("SELECT 1").await, "08006");
    assert_eq!(plain.value("SELECT 1").await, "1");
}
