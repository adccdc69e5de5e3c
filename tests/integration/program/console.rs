//! The console: rights, both protocols, and what SHOW shows. `tests/psql` has the commands' texts.

use tokio_postgres::error::SqlState;

use super::{make_lag, pair_with_table, read, serve};
use crate::support::{Sql, connect, eventually, psql, run_command, try_connect};

#[tokio::test]
async fn only_administrators_get_in() {
    let pair = pair_with_table().await;
    let roles =
        "CREATE ROLE boss LOGIN SUPERUSER; CREATE ROLE dba LOGIN; CREATE ROLE \"O'Hara\" LOGIN";
    pair.target.psql(roles).await.success();
    let freshgate = serve(&pair).await;
    let refusal = async |role| {
        let error = try_connect(&freshgate.url_for(role, "freshgate")).await.unwrap_err();
        error.as_db_error().unwrap().clone()
    };
    let before = refusal("dba").await;
    assert_eq!((before.severity(), before.code()), ("FATAL", &SqlState::INSUFFICIENT_PRIVILEGE));
    assert!(before.hint().unwrap().contains("GRANT freshgate_admin TO dba"));

    let grants = "CREATE ROLE freshgate_admin; CREATE ROLE team IN ROLE freshgate_admin ROLE dba";
    pair.target.psql(grants).await.success();
    for role in ["boss", "dba"] {
        connect(&freshgate.url_for(role, "freshgate")).await.run("SHOW STATUS").await;
    }
    assert_eq!(refusal("O%27Hara").await.code(), &SqlState::INSUFFICIENT_PRIVILEGE);
}

#[tokio::test]
async fn a_driver_can_prepare_commands_and_read_typed_columns() {
    let pair = pair_with_table().await;
    let freshgate = serve(&pair).await;
    let mut console = freshgate.console().await;

    let set = console.query_one("SHOW SETS", &[]).await.unwrap();
    assert_eq!((set.get("set"), set.get("state"), set.get("tables")), ("default", "Active", 1_i64));
    let table = console.query_one("SHOW TABLES", &[]).await.unwrap();
    assert_eq!((table.get("table"), table.get("target")), ("public.t", "public.t"));
    assert!(table.get::<_, f64>("lag_seconds") < 60.0);
    assert_eq!(table.get::<_, Option<&str>>("error"), None);

    let error = console.execute("RELOAD TABLE missing", &[]).await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::UNDEFINED_TABLE));
    let error = console.execute("STOP SYNC; START SYNC", &[]).await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::SYNTAX_ERROR));

    let status = console.prepare("SHOW STATUS").await.unwrap();
    let transaction = console.transaction().await.unwrap();
    for (command, state) in [("STOP SYNC", "Stopped"), ("START SYNC", "Started")] {
        transaction.execute(command, &[]).await.unwrap();
        assert_eq!(
            transaction.query_one(&status, &[]).await.unwrap().get::<_, &str>("state"),
            state
        );
    }
    transaction.commit().await.unwrap();
}

#[tokio::test]
async fn a_held_read_is_shown_and_stop_sync_fails_it_at_once() {
    let pair = pair_with_table().await;
    let mut freshgate = serve(&pair).await;
    let console = freshgate.console().await;
    let _blocker = make_lag(&pair).await;
    let reader = freshgate.waiting_client(3600).await;
    let pid = reader.value("SELECT pg_backend_pid()").await;

    let operator = async {
        eventually("the read is shown with its fence", async || {
            let waiters = console.records("SHOW WAITERS").await;
            let Some(waiter) = waiters.first() else { return false };
            let shown = ["pid", "role", "waitfordata", "tables"].map(|c| waiter.get(c).unwrap());
            assert_eq!(shown, [&pid, "postgres", "3600.0", "public.t"]);
            waiter.get("fence_lsn").is_some()
        })
        .await;
        console.run("STOP SYNC").await;
    };
    let (error, ()) = tokio::join!(reader.error("TABLE t"), operator);
    assert_eq!(error.code().code(), "55W01");

    freshgate.restart().await;
    let status = freshgate.console().await.records("SHOW STATUS").await;
    assert_eq!(status[0].get("state"), Some("Stopped"));
}

#[tokio::test]
async fn a_script_saved_on_windows_runs_like_a_clean_one() {
    let pair = pair_with_table().await;
    let freshgate = pair.freshgate().start().await;
    let script =
        "\u{FEFF}CREATE REPLICATION SET \"café\";\r\n-- Done.\r\nADD TABLE t TO \"café\";\r\n";
    let mut command = psql(&freshgate.url_for("postgres", "freshgate"));
    command.args(["-v", "ON_ERROR_STOP=1", "-f", "-"]).env("PGCLIENTENCODING", "WIN1252");
    run_command(&mut command, script).await.success();
    assert_eq!(freshgate.table_column("public.t", "set").await.unwrap(), "café");
}

#[tokio::test]
async fn the_manual_names_every_command_and_column() {
    let pair = pair_with_table().await;
    let freshgate = pair.freshgate().start().await;
    let (console, manual) = (freshgate.console().await, read("docs/console.md"));
    for row in console.rows("SHOW HELP").await {
        assert!(manual.contains(&row[0]), "docs/console.md lacks {}", row[0]);
        let optional = |part: &str| part.rsplit(']').next().unwrap().to_owned();
        let command = row[0].split('[').map(optional).collect::<String>().replace('…', "start");
        let command = command.replace("pid", "1");
        for column in console.prepare(&command).await.unwrap().columns() {
            assert!(manual.contains(&format!("`{}`", column.name())), "{command}: {column:?}");
        }
    }
}
