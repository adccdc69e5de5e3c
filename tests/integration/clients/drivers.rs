//! Real drivers, each driven by its program in tests/drivers.

use std::path::Path;

use tokio::process::Command;

use super::crowd::Crowd;
use super::routing::{Over, Routing};
use super::{COUNT, Shop, TIMEOUT};
use crate::support::{Pair, Sql, psql, run_command};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn installed(file: &str) -> String {
    let path = format!("{ROOT}/target/drivers/{file}");
    assert!(Path::new(&path).exists(), "{path} is missing; run tests/drivers/install.sh");
    path
}

/// Runs `test` without a pool, and in a small one among other clients.
async fn in_both_modes(test: impl AsyncFn(&Shop)) {
    test(&Shop::open().await).await;
    let shop = Shop::pooled(2, "").await;
    let crowd = Crowd::gather(&shop, 8).await;
    test(&shop).await;
    crowd.disperse().await;
}

/// On the proxy's port, and on the routed one, where a read fails back in place of timing out.
async fn drive(runner: &[&str], program: &str) {
    let run = async |pair: &Pair, port: u16, flags: &[&str]| {
        let mut command = Command::new(runner[0]);
        command.args(&runner[1..]).arg(format!("{ROOT}/tests/drivers/{program}"));
        command.args([pair.source.port(), pair.target.port(), port].map(|port| port.to_string()));
        run_command(command.args(flags), "").await.success();
    };
    in_both_modes(async |shop| run(&shop.pair, shop.freshgate.port(), &[]).await).await;
    let rig = Routing::open(Over::Engine, "[route]\nwaitfordata = 0").await;
    run(&rig.pair, rig.freshgate.routed_port(), &["routed"]).await;
    assert!(rig.moved().await > 8.0);
    assert!(
        rig.freshgate.metric(r#"freshgate_routed_total{to="source",reason="lag"}"#).await > 8.0
    );
}

#[tokio::test]
async fn a_django_project_lives_on_the_routed_port() {
    for (over, toml) in [(Over::Engine, ""), (Over::Standby, "pool = 'transaction'")] {
        let rig = Routing::open(over, toml).await;
        rig.source.run("GRANT CREATE ON SCHEMA public TO clerk").await;
        for task in
            [&["migrate", "library", "0001"][..], &["exercise"], &["migrate"], &["exercise"]]
        {
            let mut command = Command::new(installed("venv/bin/python"));
            command
                .args(["-B", "-m", "django"])
                .args(task)
                .current_dir(format!("{ROOT}/tests/drivers/django_site"));
            command
                .env("DJANGO_SETTINGS_MODULE", "settings")
                .env("PGPORT", rig.freshgate.routed_port().to_string());
            run_command(&mut command, "").await.success();
        }
        assert_eq!(rig.source.value("SELECT count(*) FROM library_book").await, "200");
        assert!(rig.moved().await > 400.0, "{}", rig.freshgate.get("/metrics").await.body);
    }
}

async fn python(program: &str) {
    drive(&[&installed("venv/bin/python"), "-B"], program).await;
}

#[tokio::test]
async fn psycopg2() {
    python("with_psycopg2.py").await;
}

#[tokio::test]
async fn psycopg3() {
    python("with_psycopg3.py").await;
}

#[tokio::test]
async fn asyncpg() {
    python("with_asyncpg.py").await;
}

#[tokio::test]
async fn sqlalchemy() {
    python("with_sqlalchemy.py").await;
}

#[tokio::test]
async fn odbc() {
    python("with_odbc.py").await;
}

#[tokio::test]
async fn jdbc() {
    drive(&["java", "-cp", &installed("postgresql.jar")], "WithJdbc.java").await;
}

#[tokio::test]
async fn psql_takes_every_form() {
    in_both_modes(count_with_psql).await;
}

async fn count_with_psql(shop: &Shop) {
    let count = async |form, seconds| {
        let set = format!("SET CURRENT QUERY WAITFORDATA = {seconds}");
        let mut command = psql(&shop.freshgate.url());
        command.args(["-qAt", "-v", "ON_ERROR_STOP=1", "-v", &format!("seconds={seconds}")]);
        let script = match form {
            "own call" => format!("{set}; {COUNT};"),
            "one string" => format!("{set} \\; {COUNT};"),
            _ => format!("SET CURRENT QUERY WAITFORDATA = :'seconds'; {COUNT};"),
        };
        run_command(&mut command, script).await
    };
    for (form, rows) in [("own call", "2\n"), ("one string", "3\n"), ("variable", "4\n")] {
        shop.lag("t").await;
        assert!(count(form, "0.02").await.failure().contains("TIMEOUT"), "{form}");
        let (output, ()) = tokio::join!(count(form, "30"), shop.catch_up_for_waiter());
        assert_eq!(output.success(), rows, "{form}");
    }
}

#[tokio::test]
async fn tokio_postgres_takes_every_form() {
    in_both_modes(count_with_tokio_postgres).await;
}

async fn count_with_tokio_postgres(shop: &Shop) {
    let client = shop.freshgate.connect().await;
    let count = async |form, seconds: f64| {
        let set = format!("SET CURRENT QUERY WAITFORDATA = {seconds}");
        let text = match form {
            "own call" => client.batch_execute(&set).await.map(|()| COUNT.to_owned())?,
            "one string" => format!("{set}; {COUNT}"),
            _ => client
                .execute("SET CURRENT QUERY WAITFORDATA = $1", &[&seconds])
                .await
                .map(|_| COUNT.to_owned())?,
        };
        client.query_one(&text, &[]).await.map(|row| row.get::<_, i64>(0))
    };
    for (form, rows) in [("own call", 2), ("one string", 3), ("bound value", 4)] {
        shop.lag("t").await;
        assert_eq!(count(form, 0.02).await.unwrap_err().code().unwrap().code(), TIMEOUT, "{form}");
        let (counted, ()) = tokio::join!(count(form, 30.0), shop.catch_up_for_waiter());
        assert_eq!(counted.unwrap(), rows, "{form}");
    }
}
