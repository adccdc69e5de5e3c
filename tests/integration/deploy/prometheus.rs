//! The scrape config, the alert rules and the Grafana dashboard, in a real Prometheus.

use std::collections::BTreeSet;

use freshgate::testing::Port;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::process::Command;

use crate::program::{assert_says, pair_with_table, read, repository};
use crate::support::{Background, Freshgate, Sql, connect, eventually, run_command, try_get};

async fn promtool(arguments: &[&str], input: &str) -> String {
    let mut command = Command::new("promtool");
    command.args(arguments).current_dir(repository("deploy/prometheus"));
    run_command(&mut command, input).await.success()
}

/// With the files of deploy/prometheus, at a quicker pace.
struct Prometheus {
    port: Port,
    _process: Background,
}

impl Prometheus {
    fn scraping(freshgate: &Freshgate) -> Self {
        let (port, node) = (Port::reserve().unwrap(), freshgate.http_address().to_string());
        let process = Background::start(|home| {
            for name in ["prometheus.yml", "nodes.yml", "alerts.yml"] {
                let text = read(&format!("deploy/prometheus/{name}"));
                let text = text.replace("15s", "1s").replace("127.0.0.1:9543", &node);
                std::fs::write(home.join(name), text).unwrap();
            }
            let mut command = std::process::Command::new("prometheus");
            command.current_dir(home).arg(format!("--web.listen-address={}", port.address()));
            command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
            command
        });
        Self { port, _process: process }
    }

    /// `None` while it starts.
    async fn get(&self, path: &str) -> Option<Value> {
        let response = try_get(self.port.address(), &format!("/api/v1/{path}")).await?;
        let mut answer: Value = serde_json::from_str(&response.body).ok()?;
        assert_eq!(answer["status"], "success", "{answer}");
        Some(answer["data"].take())
    }

    /// Waits until `expression` has a sample that is a number.
    async fn until_answered(&self, expression: &str) {
        let path = format!("query?query={}", utf8_percent_encode(expression, NON_ALPHANUMERIC));
        eventually(&format!("there is a value for {expression}"), async || {
            let data = self.get(&path).await.unwrap_or_default();
            list(&data["result"]).any(|sample| sample["value"][1] != "NaN")
        })
        .await;
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// With Grafana's variables filled in.
fn dashboard_expressions() -> Vec<String> {
    let text = read("deploy/grafana/dashboards/freshgate.json");
    let filled = text.replace("$job", "freshgate").replace("$__rate_interval", "5m");
    let dashboard: Value = serde_json::from_str(&filled).unwrap();
    let targets = list(&dashboard["panels"]).flat_map(|panel| list(&panel["targets"]));
    let expressions: Vec<_> =
        targets.map(|target| target["expr"].as_str().unwrap().into()).collect();
    assert_eq!(expressions.len(), text.matches("\"expr\"").count());
    expressions
}

/// Each `freshgate_name{labels}` in an expression.
fn selectors(expression: &str) -> impl Iterator<Item = &str> {
    expression.match_indices("freshgate_").map(|(start, _)| {
        let rest = &expression[start..];
        let name = rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(rest.len());
        &rest[..if rest[name..].starts_with('{') { rest.find('}').unwrap() + 1 } else { name }]
    })
}

#[tokio::test]
async fn promtool_takes_the_config_and_each_alert_passes_a_unit_test() {
    promtool(&["check", "config", "prometheus.yml"], "").await;
    promtool(&["check", "rules", "alerts.yml"], "").await;
    promtool(&["test", "rules", "alerts.test.yml"], "").await;
    let rules = read("deploy/prometheus/alerts.yml");
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert_says(&read("deploy/prometheus/alerts.test.yml"), &[&format!("\"{alert}\"")]);
        assert_says(&read("docs/monitoring.md"), &[&format!("`{alert}`")]);
    }
}

#[tokio::test]
async fn every_rule_and_every_panel_finds_its_data_in_a_real_scrape() {
    let pair = pair_with_table().await;
    let freshgate = pair.freshgate().tables("public.*").flag("--pool", "transaction");
    let freshgate = freshgate.flag("--schema", "full").routed().start().await;
    freshgate.wait_until_active().await;
    promtool(&["check", "metrics"], &freshgate.get("/metrics").await.body).await;
    let prometheus = Prometheus::scraping(&freshgate);
    prometheus.until_answered("up == 1").await;

    // Quantiles are numbers only once something has happened between two scrapes.
    let (source, reader) = (pair.source.connect().await, freshgate.waiting_client(60).await);
    source.run("INSERT INTO t VALUES (1)").await;
    reader.run("TABLE t").await;
    let routed = connect(&freshgate.routed_url("postgres")).await;
    for read in ["/* waitfordata=60 */ TABLE t", "SELECT 1"] {
        routed.run(read).await;
    }
    for expression in dashboard_expressions() {
        prometheus.until_answered(&expression).await;
    }

    let rules = async || {
        let groups = prometheus.get("rules").await.unwrap();
        list(&groups["groups"]).flat_map(|group| list(&group["rules"])).cloned().collect::<Vec<_>>()
    };
    let are_evaluated = async || rules().await.iter().all(|rule| rule["health"] == "ok");
    eventually("every rule has been evaluated", are_evaluated).await;
    // A rule about a misspelt metric or label is just as quiet as one about a healthy instance.
    for rule in rules().await {
        assert_eq!(rule["state"], "inactive", "{rule}");
        for selector in selectors(rule["query"].as_str().unwrap()) {
            prometheus.until_answered(selector).await;
        }
    }

    pair.target.psql("ALTER TABLE t ADD CHECK (id < 2)").await.success();
    source.run("INSERT INTO t VALUES (2)").await;
    reader.error("TABLE t").await;
    freshgate.console().await.run("STOP SYNC").await;
    let expected = ["FreshgateReadsFailing", "FreshgateStopped", "FreshgateTableInError"];
    eventually("the alerts that should, and no others, are pending", async || {
        let rules = rules().await;
        let pending = rules.iter().filter(|rule| rule["state"] != "inactive");
        pending.filter_map(|rule| rule["name"].as_str()).collect::<BTreeSet<_>>() == expected.into()
    })
    .await;
    drop(freshgate);
    prometheus.until_answered(r#"ALERTS{alertname="FreshgateDown"}"#).await;
}
