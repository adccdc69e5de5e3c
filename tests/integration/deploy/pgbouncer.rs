//! PgBouncer in front of Freshgate: which ways of setting the register are safe in which mode.

use tokio_postgres::Client;

use crate::program::{make_lag, pair_with_table, serve};
use crate::support::{Background, Pooler, Signal, Sql, connect, psql, try_connect};

const READ: &str = "SELECT count(*) FROM t";
const OPTION: &str = "?options=-c%20freshgate.waitfordata%3D5";
const SHOW: &str = "SHOW freshgate.waitfordata";

/// The table lags, so a read that does not time out has not waited.
async fn assert_waits(client: &Client, sql: &str) {
    assert_eq!(client.error(sql).await.code().code(), "57W01", "{sql}");
}

#[tokio::test]
async fn in_session_mode_a_set_stays_with_its_client_but_the_connection_option_is_lost() {
    let pair = pair_with_table().await;
    let freshgate = serve(&pair).await;
    let _blocker = make_lag(&pair).await;
    let settings =
        "pool_mode = session\ndefault_pool_size = 1\nignore_startup_parameters = options";
    let pooler = Pooler::before(freshgate.port(), settings).await;

    let first = connect(&pooler.url()).await;
    let backend = first.value("SELECT pg_backend_pid()").await;
    first.run("SET CURRENT QUERY WAITFORDATA = 0.05").await;
    assert_waits(&first, READ).await;
    drop(first);

    let mut impatient = psql(&pooler.url()).into_std();
    impatient.args(["-c", "SET CURRENT QUERY WAITFORDATA = 600", "-c", READ]);
    let impatient = Background::start(|_| impatient);
    freshgate.wait_for_waiters(1).await;
    impatient.signal(Signal::INT);
    impatient.wait_for("canceling statement").await;

    let next = connect(&(pooler.url() + OPTION)).await;
    assert_eq!(next.value("SELECT pg_backend_pid()").await, backend);
    assert_eq!([next.value(SHOW).await, next.value(READ).await], ["0.0", "0"]);
}

#[tokio::test]
async fn in_transaction_mode_a_set_goes_to_another_client_and_the_read_is_stale() {
    let pair = pair_with_table().await;
    let freshgate = serve(&pair).await;
    let _blocker = make_lag(&pair).await;
    let pooler = Pooler::before(freshgate.port(), "pool_mode = transaction").await;
    let (one, other) = (connect(&pooler.url()).await, connect(&pooler.url()).await);
    one.run("SET CURRENT QUERY WAITFORDATA = 5").await;
    other.run("BEGIN").await;
    assert_eq!([other.value(SHOW).await, one.value(READ).await], ["5.0", "0"]);
}

#[tokio::test]
async fn comments_set_local_and_a_default_of_the_role_hold_in_both_modes() {
    let pair = pair_with_table().await;
    let freshgate = serve(&pair).await;
    let (_blocker, target) = (make_lag(&pair).await, pair.target.connect().await);
    for mode in ["session", "transaction"] {
        let settings =
            format!("pool_mode = {mode}\nserver_check_delay = 0\nserver_check_query = select 1");
        let pooler = Pooler::before(freshgate.port(), &settings).await;
        try_connect(&(pooler.url() + OPTION)).await.unwrap_err();
        let client = connect(&pooler.url()).await;
        assert_waits(&client, &format!("/* waitfordata=0.05 */ {READ}")).await;
        client.run("BEGIN").await;
        client.run("SET LOCAL freshgate.waitfordata = 0.05").await;
        assert_waits(&client, READ).await;
        client.run("ROLLBACK").await;
        assert_eq!(client.value(SHOW).await, "0.0");

        // The default counts for connections that the pooler opens from now on.
        target.run("ALTER ROLE postgres SET freshgate.waitfordata = 0.05").await;
        let pooler = Pooler::before(freshgate.port(), &settings).await;
        for _ in 0..3 {
            assert_waits(&connect(&pooler.url()).await, READ).await;
        }
        target.run("ALTER ROLE postgres RESET ALL").await;
    }
    let slept = freshgate.metric(r#"freshgate_wait_seconds_count{outcome="slept"}"#).await;
    assert_eq!(slept, 0.0, "no health check sleeps");
}
