//! A TCP relay on loopback that can cut the connections through it, silence them, and balance them.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;
use tokio::task::{JoinHandle, JoinSet};
use tokio_postgres::Client;

use super::Sql;

pub struct Relay {
    port: u16,
    /// The open connections; `None` while new ones are turned away.
    links: Arc<Mutex<Option<JoinSet<()>>>>,
    upstreams: Arc<Mutex<Vec<u16>>>,
    silenced: broadcast::Sender<u16>,
    acceptor: JoinHandle<()>,
}

impl Relay {
    /// Relays to a port of 127.0.0.1.
    pub async fn to(upstream: u16) -> Self {
        Self::round_robin(&[upstream]).await
    }

    /// Relays each connection to the next of these ports of 127.0.0.1.
    pub async fn round_robin(ports: &[u16]) -> Self {
        let upstreams = Arc::new(Mutex::new(ports.to_vec()));
        let turns = Arc::clone(&upstreams);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let links = Arc::new(Mutex::new(Some(JoinSet::new())));
        let open = Arc::clone(&links);
        let silenced = broadcast::Sender::new(256);
        let news = silenced.clone();
        let acceptor = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let upstream = {
                    let mut turns = turns.lock();
                    let next = turns[0];
                    turns.rotate_left(1);
                    next
                };
                if let Some(links) = open.lock().as_mut() {
                    let silenced = news.subscribe();
                    links.spawn(async move { drop(link(client, upstream, silenced).await) });
                }
            }
        });
        Self { port, links, upstreams, silenced, acceptor }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Stops forwarding on the connection that has this `client_port` on the server, and keeps it open.
    pub fn silence(&self, client_port: u16) {
        self.silenced.send(client_port).ok();
    }

    /// Silences all of Freshgate's own connections to the server that `server` is with.
    pub async fn silence_freshgate(&self, server: &Client) {
        let ports =
            "SELECT client_port FROM pg_stat_activity WHERE application_name ^@ 'freshgate'";
        server.lines(ports).await.iter().for_each(|port| self.silence(port.parse().unwrap()));
    }

    /// Has new connections go to these ports, beginning with the first. Open ones stay.
    pub fn lead_to(&self, ports: &[u16]) {
        *self.upstreams.lock() = ports.to_vec();
    }

    /// The superuser's URL for the database `app`, through the relay.
    pub fn url(&self) -> String {
        format!("postgresql://postgres@127.0.0.1:{}/app", self.port)
    }

    /// Closes every open connection. New ones are let through.
    pub fn cut(&self) {
        *self.links.lock() = Some(JoinSet::new());
    }

    /// Closes every open connection, and each new one until `restore`.
    pub fn block(&self) {
        *self.links.lock() = None;
    }

    pub fn restore(&self) {
        self.links.lock().get_or_insert_default();
    }
}

async fn link(
    mut client: TcpStream,
    upstream: u16,
    mut silenced: broadcast::Receiver<u16>,
) -> std::io::Result<(u64, u64)> {
    let mut server = TcpStream::connect(("127.0.0.1", upstream)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let port = server.local_addr()?.port();
    let until_silenced = async { while silenced.recv().await.is_ok_and(|it| it != port) {} };
    tokio::select! {
        biased;
        () = until_silenced => std::future::pending().await,
        copied = tokio::io::copy_bidirectional(&mut client, &mut server) => copied,
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}
