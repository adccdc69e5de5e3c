//! What a client has set follows it, what cannot follow pins its connection, and nobody else sees either.

use super::PID;
use crate::clients::Shop;
use crate::clients::raw::*;
use crate::support::Sql;

const TENANT: &str = "SELECT coalesce(current_setting('app.tenant', true), 'undefined')";

#[tokio::test]
async fn a_custom_setting_follows_its_client_however_it_was_made() {
    let shop = Shop::pooled(1, "").await;
    let functions = "CREATE FUNCTION in_sql(text) RETURNS text STABLE RETURN set_config('app.tenant', $1, false);
        CREATE FUNCTION in_plpgsql(v text) RETURNS int LANGUAGE plpgsql
            AS $$ BEGIN EXECUTE format('SET app.tenant = %L', v); RETURN 1; END $$;
        CREATE PROCEDURE outer_one(v text) LANGUAGE plpgsql AS $$ BEGIN PERFORM in_sql(v); END $$;
        CREATE VIEW hidden AS SELECT in_sql('view');
        CREATE TABLE local (v text);
        CREATE FUNCTION emptied() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN SET app.tenant = 'truncate'; RETURN NULL; END $$;
        CREATE FUNCTION fired() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM set_config('app.tenant', NEW.v, false); RETURN NEW; END $$;
        CREATE TRIGGER emptied AFTER TRUNCATE ON local EXECUTE FUNCTION emptied();
        CREATE TRIGGER fired AFTER INSERT ON local FOR EACH ROW EXECUTE FUNCTION fired()";
    shop.target.run(functions).await;
    let bound =
        [parse("", "SELECT set_config($1, $2, false)"), bind("", "", &["app.tenant", "bound"])];
    let mut stranger = shop.raw().await;
    let mut clients = Vec::new();
    for (value, message) in [
        ("set", query("SET app.tenant = 'set'")),
        ("grüß '; --", query("SELECT set_config('App.Tenant', 'grüß ''; --', false)")),
        ("bound", [bound.concat(), execute("", 0), sync()].concat()),
        ("sql", query("BEGIN READ ONLY; SELECT in_sql('sql'); COMMIT")),
        ("plpgsql", query("SELECT in_plpgsql('plpgsql')")),
        ("procedure", query("CALL outer_one('procedure')")),
        ("view", query("TABLE hidden")),
        ("trigger", query("INSERT INTO local VALUES ('trigger')")),
        ("truncate", query("TRUNCATE local")),
        ("prepared", query("PREPARE p AS SELECT in_sql('prepared'); EXECUTE p")),
        ("", query("BEGIN; SET LOCAL app.tenant = 'local'; ROLLBACK")),
    ] {
        let mut client = shop.raw().await;
        assert!(client.exchange(&[message], "Z").await.ends_with("ZI"));
        assert_eq!(stranger.value(TENANT).await, "undefined", "after {value}");
        clients.push((client, value));
    }
    for (client, value) in &mut clients {
        assert_eq!(client.value(TENANT).await, *value);
    }
    shop.until_pool("idle pinned", "1 0").await;
}

#[tokio::test]
async fn settings_and_start_up_parameters_stay_with_their_client() {
    let shop = Shop::pooled(1, "").await;
    let connect = async |parameters| Raw::connect(shop.freshgate.port(), parameters).await;
    let mut one = connect(&[("application_name", "one")]).await;
    let mut two = connect(&[("application_name", "two")]).await;
    let mut odd = connect(&[("options", "-c work_mem=9MB")]).await;
    let state = "SELECT concat_ws(' ', current_user, current_setting('application_name'),
        current_setting('work_mem'), current_setting('transaction_isolation'))";
    one.query("SET work_mem = '5MB'; SET ROLE pg_monitor").await;
    one.query("SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE").await;
    two.query("SET CURRENT QUERY WAITFORDATA = 7").await;
    for _ in 0..2 {
        assert_eq!(odd.value(state).await, "postgres  9MB read committed");
        assert_eq!(one.value(state).await, "pg_monitor one 5MB serializable");
        assert_eq!(one.value("SHOW freshgate.waitfordata").await, "0.0");
        assert_eq!(two.value("SHOW freshgate.waitfordata").await, "7.0");
        assert_eq!(two.value("SHOW application_name").await, "two");
    }
    assert_eq!(one.value(PID).await, two.value(&format!("/* waitfordata=0 */ {PID}")).await);
    one.query("DISCARD ALL").await;
    assert_eq!(one.value(state).await, "postgres one 4MB read committed");

    // A role's new defaults are for new clients.
    shop.target.run("ALTER ROLE postgres SET work_mem = '3MB'").await;
    assert_eq!(shop.raw().await.value("SHOW work_mem").await, "3MB");
}

#[tokio::test]
async fn what_cannot_move_pins_the_connection_for_as_long_as_it_lasts() {
    let shop = Shop::pooled(2, "").await;
    let functions = "CREATE FUNCTION locks() RETURNS bool STABLE RETURN pg_try_advisory_lock(7);
        CREATE FUNCTION listens() RETURNS void LANGUAGE plpgsql AS $$ BEGIN LISTEN news; END $$";
    shop.target.run(functions).await;
    let (mut client, mut other) = (shop.raw().await, shop.raw().await);
    for (begin, end) in [
        ("CREATE TEMP TABLE scratch (id int)", query("DROP TABLE scratch")),
        ("SELECT 1 INTO TEMP scratch", query("DISCARD TEMP")),
        ("SELECT pg_advisory_lock(7)", query("SELECT pg_advisory_unlock(7)")),
        ("BEGIN; SELECT locks(); ROLLBACK", query("SELECT pg_advisory_unlock_all()")),
        ("LISTEN news", query("UNLISTEN *")),
        ("SELECT listens()", query("DISCARD ALL")),
        ("DECLARE c CURSOR WITH HOLD FOR TABLE t", query("CLOSE c")),
        ("DECLARE c CURSOR WITH HOLD FOR TABLE t", [close("Pc"), sync()].concat()),
        ("SET SESSION AUTHORIZATION pg_monitor", query("RESET SESSION AUTHORIZATION")),
        (
            "SELECT set_config('app.large', repeat('x', 70000), false) = ''",
            query("RESET app.large"),
        ),
    ] {
        client.query(begin).await;
        let pid = client.value(PID).await;
        shop.until_pool("pinned in_use", "1 0").await;
        assert_ne!(other.value(PID).await, pid, "{begin}");
        assert_eq!(client.value(PID).await, pid, "{begin}");
        assert!(client.exchange(&[end], "Z").await.ends_with("ZI"));
        shop.until_pool("pinned in_use", "0 0").await;
    }
    for passing in ["SELECT pg_advisory_xact_lock(7)", "CREATE TEMP TABLE gone () ON COMMIT DROP"] {
        client.query(passing).await;
        shop.until_pool("pinned in_use", "0 0").await;
    }

    // No catalog shows the name, so this one is for good. The client's leaving frees what it held.
    client.query("SELECT set_config('app.' || 'secret', 'x', false), pg_advisory_lock(7)").await;
    client.query("RESET ALL").await;
    shop.until_pool("pinned", "1").await;
    drop(client);
    assert_eq!(other.value("SELECT pg_advisory_lock(7) IS NULL").await, "f");
    assert_eq!(other.value("SELECT current_setting('app.secret', true) IS NULL").await, "t");
}

#[tokio::test]
async fn nobody_gets_the_sequence_values_of_another() {
    let shop = Shop::pooled(1, "").await;
    shop.target.run("CREATE TABLE local (id serial)").await;
    let (mut one, mut two) = (shop.raw().await, shop.raw().await);
    one.query("INSERT INTO local DEFAULT VALUES").await;
    assert_eq!(one.value("SELECT lastval()").await, "1");
    assert_eq!(two.query("SELECT lastval()").await, "T 55000 ZI");

    // The role is now known to ask, so the connection waits for that.
    one.query("INSERT INTO local DEFAULT VALUES").await;
    two.send(&[query("SELECT nextval('local_id_seq')")]).await;
    assert_eq!(one.value("SELECT currval('local_id_seq')").await, "2");
    assert_eq!(two.until("Z").await, "T [3] SELECT 1 ZI");
}

#[tokio::test]
async fn ordinary_work_pins_nothing_and_needs_no_new_connection() {
    let shop = Shop::pooled(1, "").await;
    let schema = "CREATE TABLE jobs (id serial, state text);
        CREATE FUNCTION fired() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.state IN ('load', 'reset') THEN RAISE NOTICE 'Set %', NEW.id; END IF;
            EXECUTE 'SELECT 1'; RETURN NEW; END $$;
        CREATE TRIGGER fired BEFORE INSERT ON jobs FOR EACH ROW EXECUTE FUNCTION fired()";
    shop.target.run(schema).await;
    let (mut client, mut other) = (shop.raw().await, shop.raw().await);
    let pid = other.value(PID).await;
    for text in [
        "INSERT INTO jobs (state) VALUES ('load')",
        "SELECT coalesce(state, 'set'), now(), random() FROM jobs OFFSET 0",
        "DO $$ BEGIN UPDATE jobs SET state = 'set' WHERE state = 'reset'; END $$",
        "PREPARE p (text) AS SELECT set_config($1, 'x', false)",
        "CREATE INDEX ON jobs (state)",
        "BEGIN; DECLARE c CURSOR FOR TABLE jobs; FETCH c; NOTIFY news; COMMIT",
    ] {
        client.query(text).await;
        assert_eq!(other.value(PID).await, pid, "{text}");
    }
}

#[tokio::test]
async fn a_function_that_has_just_changed_leaves_nothing_for_another_client() {
    let shop = Shop::pooled(1, "").await;
    let define = |body| format!("CREATE OR REPLACE FUNCTION f() RETURNS text RETURN {body}");
    shop.target
        .run(&define("set_config('work_mem', '9MB', false) || pg_advisory_lock(7)::text"))
        .await;
    let (mut client, mut other) = (shop.raw().await, shop.raw().await);
    client.query("BEGIN; SELECT f()").await;
    shop.target.run(&define("''")).await;
    client.query("COMMIT").await;
    assert_eq!(other.value("SHOW work_mem").await, "4MB");
    assert_eq!(
        other
            .value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 7")
            .await,
        "0"
    );
}

/// Login triggers came with PostgreSQL 17. Before that, a role's default stands in for one.
#[tokio::test]
async fn what_a_login_has_set_survives_a_reset() {
    let shop = Shop::pooled(1, "").await;
    let has_triggers = "SELECT current_setting('server_version_num')::int >= 170000";
    let setup = match shop.target.value(has_triggers).await.as_str() {
        "t" => {
            "CREATE FUNCTION welcome() RETURNS event_trigger LANGUAGE plpgsql
                AS $$ BEGIN SET app.tenant = 'login'; END $$;
            CREATE EVENT TRIGGER welcome ON login EXECUTE FUNCTION welcome()"
        }
        _ => "ALTER ROLE postgres SET app.tenant = 'login'",
    };
    shop.target.run(setup).await;
    let (mut one, mut two) = (shop.raw().await, shop.raw().await);
    one.query("SET app.tenant = 'own'").await;
    assert_eq!([two.value(TENANT).await, one.value(TENANT).await], ["login", "own"]);
}
