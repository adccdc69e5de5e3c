//! Other clients of a pool. They keep taking its connections and leaving state of their own there.

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Shop;
use super::raw::*;

pub struct Crowd {
    clients: JoinSet<usize>,
    stop: CancellationToken,
}

impl Crowd {
    pub async fn gather(shop: &Shop, count: usize) -> Self {
        let mut crowd = Self { clients: JoinSet::new(), stop: CancellationToken::new() };
        for number in 0..count {
            let client =
                Raw::connect(shop.freshgate.port(), &[("application_name", "crowd")]).await;
            crowd.clients.spawn(jostle(client, number, crowd.stop.clone()));
        }
        crowd
    }

    /// Fails if one of them has had a wrong answer.
    pub async fn disperse(self) {
        self.stop.cancel();
        assert!(self.clients.join_all().await.iter().all(|rounds| *rounds > 0));
    }
}

/// Its statements have the names that tests and drivers like to use.
async fn jostle(mut client: Raw, number: usize, stop: CancellationToken) -> usize {
    let (names, memory) = (["s", "a", "p", "S_1", "_pg3_0", ""], format!("{}MB", 10 + number));
    let text = format!("SELECT current_setting('work_mem') || {number}");
    client.query(&format!("SET work_mem = '{memory}'; SET search_path = ''")).await;
    client.query("SET DateStyle = German; SET client_encoding = LATIN2").await;
    client.exchange(&[names.map(|name| parse(name, &text)).concat(), sync()], "Z").await;
    for (round, name) in names.iter().cycle().enumerate() {
        let answer = client.exchange(&[bind("", name, &[]), execute("", 0), sync()], "Z").await;
        assert_eq!(answer, format!("2 [{memory}{number}] SELECT 1 ZI"));
        if stop.is_cancelled() {
            return round + 1;
        }
        tokio::time::sleep(std::time::Duration::from_millis(3)).await;
    }
    unreachable!()
}
