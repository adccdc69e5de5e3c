//! A relay in front of a worker that can keep the second phase of commits from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

const SECOND_PHASE: &[u8] = b"COMMIT PREPARED";

pub struct Tripwire {
    pub port: u16,
    is_armed: Arc<AtomicBool>,
    _acceptor: AbortOnDropHandle<()>,
}

impl Tripwire {
    pub async fn before(worker: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, is_armed) =
            (listener.local_addr().unwrap().port(), Arc::<AtomicBool>::default());
        let armed = Arc::clone(&is_armed);
        let acceptor = tokio::spawn(async move {
            let mut links = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                links.spawn(link(client, worker, Arc::clone(&armed)));
            }
        });
        Self { port, is_armed, _acceptor: AbortOnDropHandle::new(acceptor) }
    }

    /// While it is armed, a connection that sends the second phase is closed instead.
    pub fn arm(&self, is_armed: bool) {
        self.is_armed.store(is_armed, SeqCst);
    }
}

async fn link(
    mut client: TcpStream,
    worker: u16,
    is_armed: Arc<AtomicBool>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", worker)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut asked, mut answer), (mut answered, mut ask)) = (client.split(), server.split());
    let forward = async {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = asked.read(&mut buffer).await?;
            let trips = || memchr::memmem::find(&buffer[..length], SECOND_PHASE).is_some();
            if length == 0 || is_armed.load(SeqCst) && trips() {
                return Ok(());
            }
            ask.write_all(&buffer[..length]).await?;
        }
    };
    tokio::select! {
        ended = forward => ended,
        ended = tokio::io::copy(&mut answered, &mut answer) => ended.map(drop),
    }
}
