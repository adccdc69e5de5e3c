//! The throw-away servers that the demo and these tests share.

use std::net::TcpStream;

use crate::support::{Pair, Relay, Sql, connect, try_connect};

#[tokio::test]
async fn a_server_keeps_its_port_and_data_over_a_crash_and_leaves_nothing_behind() {
    let mut pair = Pair::start().await;
    pair.source.psql("CREATE TABLE t AS SELECT 7 AS n").await.success();
    pair.source.crash().await;
    assert!(try_connect(&pair.source.url()).await.is_err());
    pair.source.start_again().await;
    let relay = Relay::to(pair.source.port()).await;
    let client = connect(&relay.url()).await;
    assert_eq!(client.value("TABLE t").await, "7");
    relay.cut();
    assert!(client.simple_query("TABLE t").await.is_err());

    let (port, directory) = (pair.source.port(), pair.source.data_directory());
    drop(pair);
    assert!(!directory.exists());
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}
