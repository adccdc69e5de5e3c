//! The memory budget that the clients of the proxy, the console and the API share.

use serde_json::json;

use super::raw::*;
use super::{COUNT, Shop};
use crate::support::{Sql, eventually};

const MEGABYTE: usize = 1 << 20;

impl Shop {
    async fn with_budget(megabytes: usize) -> Self {
        Self::with_config(&format!("proxy.max_memory_megabytes = {megabytes}")).await
    }

    async fn raw_console(&self) -> Raw {
        Raw::connect(self.freshgate.port(), &[("database", "freshgate")]).await
    }

    async fn until_memory_is_back(&self) {
        let used = async || self.freshgate.metric("freshgate_client_memory_bytes").await;
        eventually("no client holds memory", async || used().await == 0.0).await;
    }
}

/// A Query of that size, whose answer is 1.
fn padded(megabytes: usize) -> Message {
    query(format!("SELECT 1 --{}", "x".repeat(megabytes * MEGABYTE)))
}

#[tokio::test]
async fn under_a_cap_large_statements_are_refused_and_small_ones_run() {
    let shop = Shop::with_budget(64).await;
    let (statement, before) = (padded(20), shop.freshgate.memory_bytes("VmRSS"));
    let (most, rest) = statement.split_at(statement.len() - 1000);
    // The stack of a thread that analyses SQL counts too, with 32 MB. All nine statements would take 180.
    shop.freshgate.cap_memory_growth(132 * MEGABYTE as u64);
    let mut clients = Vec::new();
    for _ in 0..9 {
        let mut client = shop.raw().await;
        client.send(&[most.to_vec()]).await;
        clients.push(client);
    }

    // The refusals come before the statements are complete.
    for client in &mut clients[2..] {
        let refusal = &client.replies("Z").await[0];
        assert_eq!(refusal.field(b'C'), "53200");
        assert!(refusal.field(b'H').contains("proxy.max_memory_megabytes"), "{refusal:?}");
    }
    assert_eq!(shop.freshgate.metric("freshgate_client_memory_refusals_total").await, 7.0);
    assert_eq!(shop.waiting("30").await.query(COUNT).await, "T [1] SELECT 1 ZI");
    let names = json!({ "tables": vec!["public.t"; 10_000] });
    shop.freshgate.api().post("tables/verify", names).await.assert_refused(503, "53200");

    for (place, client) in clients.iter_mut().enumerate() {
        client.send(&[rest.to_vec()]).await;
        if place < 2 {
            assert_eq!(client.until("Z").await, "T [1] SELECT 1 ZI");
        }
        assert_eq!(client.query("SELECT 2").await, "T [2] SELECT 1 ZI");
    }
    shop.until_memory_is_back().await;
    let kept = shop.freshgate.memory_bytes("VmRSS").saturating_sub(before);
    assert!(kept < 16 * MEGABYTE as u64, "{kept} bytes are kept");
}

#[tokio::test]
async fn the_default_budget_fits_a_raised_statement_limit_and_a_smaller_one_is_warned_of() {
    let raised = format!("proxy.max_statement_bytes = {}", 500 * MEGABYTE);
    let Shop { freshgate, pair: _pair, .. } = Shop::with_config(&raised).await;
    let budget = freshgate.metric("freshgate_client_memory_limit_bytes").await;
    assert_eq!(budget, (2000 * MEGABYTE) as f64);

    freshgate.rewrite_config(&format!("{raised}\nproxy.max_memory_megabytes = 512"));
    freshgate.hang_up().await;
    freshgate.wait_for_log("raise it to 2000").await;
}

#[tokio::test]
async fn what_a_session_keeps_counts_until_it_lets_go() {
    let shop = Shop::with_budget(1).await;
    let text = format!("SELECT 1 WHERE {}true", "1 = 1 AND ".repeat(2000));
    let ways: [&dyn Fn(usize) -> Message; 3] = [
        &|n| [parse(&format!("s{n}"), &text), sync()].concat(),
        &|n| query(format!("PREPARE s{n} AS {text}")),
        &|n| [parse("", &text), bind(&format!("p{n}"), "", &[]), sync()].concat(),
    ];
    for keep in ways {
        let mut client = shop.raw().await;
        client.query("BEGIN").await;
        let mut kept = 0;
        while !client.exchange(&[keep(kept)], "Z").await.ends_with("53200 ZE") {
            kept += 1;
            assert!(kept < 40, "nothing is refused");
        }
        assert!(kept > 5, "only {kept} are kept");
        assert_eq!(client.query("ROLLBACK; DEALLOCATE ALL").await, "ROLLBACK DEALLOCATE ALL ZI");
        shop.until_memory_is_back().await;
    }

    let mut console = shop.raw_console().await;
    let prepare = |n| [parse(&format!("s{n}"), format!("SHOW HELP --{text}")), sync()];
    let mut kept = 0;
    while console.exchange(&prepare(kept), "Z").await == "1 ZI" {
        kept += 1;
        assert!(kept < 40, "nothing is refused");
    }
    for n in 0..kept {
        console.exchange(&[close(&format!("Ss{n}")), sync()], "Z").await;
    }
    shop.until_memory_is_back().await;

    // The text is short, and what is noted of each statement is not.
    assert_eq!(shop.raw().await.query(&"END;".repeat(10_000)).await, "53200 ZI");
}

#[tokio::test]
async fn the_console_and_the_api_hold_one_answer_and_only_so_many_names() {
    let shop = Shop::open().await;
    let (mut console, before) = (shop.raw_console().await, shop.freshgate.peak_rss_bytes());
    console.send(&[query("SHOW HELP;".repeat(8000))]).await;
    let mut answers = 0;
    while let Some(reply) = console.next().await.filter(|reply| reply.tag != b'Z') {
        answers += usize::from(reply.tag == b'C');
    }
    assert_eq!(answers, 8000);

    let names = vec!["t"; 600_000];
    let refused = shop.freshgate.api().post("tables/verify", json!({ "tables": names })).await;
    refused.assert_refused(413, "at most 100000 names");
    assert_eq!(console.query(&format!("VERIFY TABLE {}", names.join(","))).await, "54000 ZI");
    let growth = shop.freshgate.peak_rss_bytes().saturating_sub(before);
    assert!(growth < 16 * MEGABYTE as u64, "grew by {growth} bytes");
}

#[tokio::test]
async fn an_oversized_or_malformed_request_is_answered_at_once() {
    let shop = Shop::open().await;
    let (mut console, large) = (shop.raw_console().await, padded(9));
    assert_eq!(console.exchange(&[large[..100].to_vec()], "Z").await, "54000 ZI");
    console.send(&[large[100..].to_vec()]).await;
    assert_eq!(console.exchange(&[message(b'Q', &[b"SHOW HELP"])], "Z").await, "08P01 ZI");
    assert!(console.query("SHOW STATUS").await.contains("SELECT 1"));
    for breach in [
        message(b'?', &[]),
        message(b'p', &[b"secret\0"]),
        message(b'B', &[b"x"]),
        vec![b'Q', 0, 0, 0, 1],
        vec![b'Q', 255, 0, 0, 0],
        vec![b'S', 1, 0, 0, 0],
    ] {
        assert_eq!(shop.raw_console().await.exchange(&[breach], "Z").await, "08P01");
    }

    let api = shop.freshgate.api().with("--max-time", "10");
    let endless = api.header("Content-Length: 10000000000");
    for path in ["session", "tables/add"] {
        endless.post(path, "{").await.assert_refused(413, "Send less");
    }
    api.post("tables/add", " ".repeat(9 * MEGABYTE)).await.assert_refused(413, "Send less");
    shop.freshgate.console().await.run("SHOW STATUS").await;
}
