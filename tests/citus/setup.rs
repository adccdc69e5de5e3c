//! `freshgate check`, and the scripts of the Compose file.

use crate::cluster;
use crate::lab::{self, Lab, ORDERS};
use crate::support::{Cluster, Output, Pair, Sql, binary, connect, psql, run_command};

async fn invoke(command: &str, source: &str, target: &str) -> Output {
    let arguments = [command, "--source", source, "--target", target];
    run_command(binary().args(arguments).env("FRESHGATE_TABLES", "orders"), "").await
}

fn assert_says(output: &Output, code: i32, text: &str) {
    assert!(output.code == Some(code) && output.stdout.contains(text), "{text:?} in {output:#?}");
}

#[tokio::test]
async fn check_tells_of_the_workers_and_of_tables_that_cannot_stay_distributed() {
    let mut lab = Lab::start(ORDERS).await;
    let (source, target) = (lab.pair.source.url(), lab.pair.target.url());
    let report = invoke("check", &source, &target).await;
    assert_says(&report, 0, "a Citus cluster. Its workers: 2.");
    assert_says(
        &report,
        0,
        &format!("the worker 127.0.0.1:{} is not set up as", lab.workers[1].port()),
    );
    assert_eq!(report.stdout.matches("is not set up as").count(), 1);
    assert_says(
        &invoke("check", &source, &lab.workers[0].url()).await,
        1,
        "is a worker of a Citus cluster",
    );

    lab.target
        .run("CREATE TABLE orders (total int); SELECT create_distributed_table('orders', 'total')")
        .await;
    assert_says(&invoke("check", &source, &target).await, 1, "lacks the distribution column total");
    lab.target.run("DROP TABLE orders").await;
    lab.workers[1].stop().await;
    assert_says(&invoke("check", &source, &target).await, 1, "cannot use its node 127.0.0.1:");
}

#[tokio::test]
async fn the_scripts_of_compose_give_ordinary_roles_a_distributed_table() {
    let server = || lab::server().hba("host all sync,shop,reader all scram-sha-256");
    let (pair, first, second) = tokio::join!(
        Pair::start_with(Cluster::builder(), cluster::node(server()).await),
        cluster::start_worker(server()),
        cluster::start_worker(server()),
    );
    let read = |file| {
        std::fs::read_to_string(format!("{}/deploy/compose/{file}", env!("CARGO_MANIFEST_DIR")))
            .unwrap()
    };
    let nodes = [("target", &pair.target), ("worker1", &first), ("worker2", &second)];
    let joining = nodes.iter().fold(read("citus.sql"), |script, (name, node)| {
        script.replace(&format!("'{name}', 5432"), &format!("'127.0.0.1', {}", node.port()))
    });
    let on_target = format!("CREATE EXTENSION citus; {} {joining}", read("target.sql"));
    for (server, script) in [(&pair.source, read("source.sql")), (&pair.target, on_target)] {
        let mut psql = psql(&server.url());
        psql.args(["-v", "ON_ERROR_STOP=1"]).env("SYNC_PASSWORD", "it's").env("APP_PASSWORD", "pw");
        run_command(&mut psql, script).await.success();
    }
    let [source, target] = [&pair.source, &pair.target].map(|it| it.url_for("sync:it%27s", "app"));
    for privilege in ["CREATE ON DATABASE app", "SET ON PARAMETER session_replication_role"] {
        first
            .psql(&format!("SET citus.enable_ddl_propagation = off; REVOKE {privilege} FROM sync"))
            .await
            .success();
        let report = invoke("check", &source, &target).await;
        assert_says(&report, 1, &format!("lacks the privilege {privilege}"));
        let remedy = report
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix("HINT: On the coordinator, run: "));
        pair.target.psql(remedy.unwrap()).await.success();
    }
    let report = invoke("check", &source, &target).await;
    assert_says(&report, 0, "Ready to serve");
    assert!(!report.stdout.contains("GRANT"), "{report:#?}");

    let mut freshgate = pair.freshgate().source(&source).target(&target).start().await;
    let console = connect(&freshgate.url_for("sync:it%27s", "freshgate")).await;
    console.run("ADD TABLE orders WITH (distribute_by = 'id')").await;
    let reader = connect(&freshgate.url_for("reader:pw", "app")).await;
    reader.run("SET CURRENT QUERY WAITFORDATA = 50").await;
    let shop = pair.source.connect().await;
    for change in [
        "INSERT INTO orders VALUES (DEFAULT, 'tea'), (DEFAULT, 'jam')",
        "ALTER TABLE orders ADD price int; UPDATE orders SET price = 3",
    ] {
        shop.run(change).await;
        let all = "SELECT * FROM orders ORDER BY id";
        assert_eq!(reader.lines(all).await, shop.lines(all).await);
    }
    assert_eq!(console.value("VERIFY TABLE orders").await, "public.orders|Equal|2|0|");
    freshgate.stop().await;
    invoke("uninstall", &source, &target).await.success();
    assert_eq!(pair.target.connect().await.value("SELECT count(*) FROM orders").await, "2");
}
