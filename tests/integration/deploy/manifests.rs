//! Freshgate with what the Compose file, the systemd unit and the Kubernetes manifests give it.
//! Only addresses and paths are replaced.

use tokio::process::Command;

use crate::program::{assert_says, pair_with_table, read, repository};
use crate::support::{Cluster, Pair, Sql, binary, connect, psql, run_command, try_connect};

const PASSWORD: &str = "it's a p@ss/word";

/// The value of each line `key VALUE` in a file.
fn values(file: &str, key: &str) -> Vec<String> {
    let value = |line: &str| Some(line.trim().strip_prefix(key)?.trim().to_owned());
    read(file).lines().filter_map(value).collect()
}

#[tokio::test]
async fn the_least_privilege_of_compose_carries_an_instance_from_check_to_uninstall() {
    let server = || Cluster::builder().hba("host all sync,shop,reader all scram-sha-256");
    let pair = Pair::start_with(server(), server()).await;
    for (server, script) in [(&pair.source, "source.sql"), (&pair.target, "target.sql")] {
        let mut psql = psql(&server.url());
        psql.args(["-v", "ON_ERROR_STOP=1"])
            .env("SYNC_PASSWORD", PASSWORD)
            .env("APP_PASSWORD", "pw");
        run_command(&mut psql, read(&format!("deploy/compose/{script}"))).await.success();
    }
    let config = read("deploy/compose/freshgate.toml")
        .replace("@source/", &format!("@127.0.0.1:{}/", pair.source.port()))
        .replace("@target/", &format!("@127.0.0.1:{}/", pair.target.port()));
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("freshgate.toml"), &config).unwrap();
    let attempt = async |arguments: &[&str]| {
        let mut command = binary();
        command.args(arguments).args(["--config", "freshgate.toml"]).env("PGPASSWORD", PASSWORD);
        run_command(command.current_dir(home.path()), "").await
    };
    let run = async |arguments: &[&str]| attempt(arguments).await.success();
    assert_says(&run(&["check"]).await, &["Ready to serve"]);

    let builder = pair.freshgate().source("").target("").config(&config);
    let mut freshgate = builder.env("PGPASSWORD", PASSWORD).start().await;
    freshgate.wait_until_active().await;
    pair.source.psql(&run(&["triggers"]).await).await.success();
    let shop = connect(&pair.source.url_for("shop:pw", "app")).await;
    let reader = connect(&freshgate.url_for("reader:pw", "app")).await;
    reader.run("SET CURRENT QUERY WAITFORDATA = 60").await;
    shop.run("ALTER TABLE orders ADD price int; INSERT INTO orders VALUES (DEFAULT, 'tea', 3)")
        .await;
    assert_eq!(reader.value("TABLE orders").await, "1|tea|3");
    for forbidden in ["DELETE FROM orders", "CREATE TABLE freshgate.mine ()"] {
        assert_eq!(reader.error(forbidden).await.code().code(), "42501", "{forbidden}");
    }
    let console = freshgate.url_for("reader:pw", "freshgate");
    try_connect(&console).await.unwrap_err();
    pair.target.psql("GRANT freshgate_admin TO reader").await.success();
    assert_eq!(
        connect(&console).await.value("VERIFY TABLE orders").await,
        "public.orders|Equal|1|0|"
    );
    let listen = freshgate.port().to_string();
    assert_says(&run(&["status", "--listen", &listen]).await, &["public.orders"]);

    freshgate.stop().await;
    let refusal = attempt(&["uninstall"]).await.failure();
    let (_, removal) = refusal.split_once("have a superuser run: ").unwrap();
    pair.source.psql(removal.split("; then").next().unwrap()).await.success();
    run(&["uninstall"]).await;
    assert_eq!(shop.value("SELECT count(*) FROM pg_replication_slots").await, "0");
}

#[tokio::test]
async fn the_command_line_of_the_systemd_unit_serves_and_reloads() {
    let pair = pair_with_table().await;
    let home = tempfile::tempdir().unwrap();
    let settings = read("config/freshgate.toml").replacen("#tables = ", "tables = ['t']\n#", 1);
    std::fs::write(home.path().join("freshgate.toml"), settings).unwrap();
    let line =
        values("deploy/systemd/freshgate.service", "ExecStart=/usr/local/bin/freshgate serve");
    let fill = |word: &str| {
        let home = home.path().to_str().unwrap();
        word.replace("/etc/freshgate", home).replace("${STATE_DIRECTORY}", home)
    };
    let words: Vec<String> = line[0].split(' ').map(fill).collect();
    let builder = words.chunks(2).fold(pair.freshgate(), |all, flag| all.flag(&flag[0], &flag[1]));
    let mut freshgate = builder.start().await;
    freshgate.wait_until_active().await;

    let reload = values("deploy/systemd/freshgate.service", "ExecReload=");
    let mut shell = Command::new("sh");
    run_command(shell.args(["-c", &reload[0]]).env("MAINPID", freshgate.pid().to_string()), "")
        .await
        .success();
    freshgate.wait_for_log("reloaded the settings").await;
    freshgate.stop().await;
}

#[tokio::test]
async fn two_pods_serve_with_the_config_map_and_answer_their_probes() {
    let pair = pair_with_table().await;
    let config = repository("deploy/kubernetes/freshgate.toml");
    let pod = || pair.freshgate().flag("--config", config.to_str().unwrap()).start();
    let (mut first, second) = (pod().await, pod().await);
    let probes = values("deploy/kubernetes/deployment.yaml", "httpGet: {path:");
    assert_eq!(probes.len(), 3);
    for path in probes.iter().map(|probe| probe.split(',').next().unwrap()) {
        assert_eq!(
            [first.get(path).await.status, second.get(path).await.status],
            [200; 2],
            "{path}"
        );
    }
    first.stop().await;
    pair.source.psql("INSERT INTO t VALUES (1)").await.success();
    assert_eq!(second.waiting_client(60).await.value("SELECT id FROM t").await, "1");
}

#[tokio::test]
async fn each_variable_in_the_files_is_one_that_the_program_reads() {
    let help = run_command(binary().args(["serve", "--help"]), "").await.success();
    for file in ["Dockerfile", "compose/compose.yaml", "kubernetes/deployment.yaml"] {
        let text = read(&format!("deploy/{file}"));
        let words = text.split(|c: char| !c.is_ascii_uppercase() && c != '_');
        let flags: Vec<String> = (words.filter_map(|word| word.strip_prefix("FRESHGATE_")))
            .filter(|name| !name.is_empty())
            .map(|name| format!("--{} <", name.to_lowercase().replace('_', "-")))
            .collect();
        assert!(!flags.is_empty() && flags.iter().all(|flag| help.contains(flag)), "{flags:?}");
    }
}
