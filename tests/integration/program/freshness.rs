//! The guarantee, counted: commit on the source, read through the proxy, under concurrent load.

use futures_util::future::join_all;
use tokio_postgres::Client;

use super::{pair_with_table, serve};
use crate::support::{Freshgate, Pair, Sql};

const WRITERS: i64 = 10;

/// Each writer commits and reads back its own row, so the others are its load. Every second writer
/// commits asynchronously. Returns the number of stale answers.
async fn commit_then_read(pair: &Pair, freshgate: &Freshgate, register: u32, reads: i64) -> usize {
    let writer = async |id: i64| {
        let (source, reader) =
            (pair.source.connect().await, freshgate.waiting_client(register).await);
        source.run(&format!("SET synchronous_commit = {}", id % 2 == 0)).await;
        let mut stale = 0;
        for round in 0..reads / WRITERS {
            stale += usize::from(
                !reads_back(&source, &reader, id, &format!("{register}.{round}")).await,
            );
        }
        stale
    };
    join_all((0..WRITERS).map(writer)).await.into_iter().sum()
}

async fn reads_back(source: &Client, reader: &Client, id: i64, value: &str) -> bool {
    let upsert = "ON CONFLICT (id) DO UPDATE SET v = excluded.v";
    source.run(&format!("INSERT INTO t VALUES ({id}, '{value}') {upsert}")).await;
    reader.lines(&format!("SELECT v FROM t WHERE id = {id}")).await == [value]
}

#[tokio::test]
async fn none_of_ten_thousand_waiting_reads_is_stale_but_plain_reads_are() {
    let pair = pair_with_table().await;
    let freshgate = serve(&pair).await;
    let without = commit_then_read(&pair, &freshgate, 0, 1_000).await;
    let with = commit_then_read(&pair, &freshgate, 60, 10_000).await;
    println!("stale answers: {without} of 1,000 with the register at 0, {with} of 10,000 at 60");
    assert!(without > 0, "this loop cannot see a stale answer, so it proves nothing");
    assert_eq!(with, 0);
}
