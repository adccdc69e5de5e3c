//! PgBouncer in session mode, with its defaults otherwise.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use freshgate::testing::{Port, Scratch};

use crate::support::{Cluster, eventually};

pub struct Bouncer {
    port: Port,
    child: Child,
    /// Ends the process if the harness is killed.
    guard: Scratch,
}

impl Bouncer {
    pub async fn before(server: &Cluster) -> Self {
        let (port, guard) = (Port::reserve().unwrap(), Scratch::new().unwrap());
        let settings = format!(
            "[databases]\napp = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = session\ndefault_pool_size = 100\n\
             log_connections = 0\nlog_disconnections = 0\n",
            server.port(),
            port.number(),
        );
        server.write_file("pgbouncer.ini", settings);
        // It refuses root as PostgreSQL does, so it runs as the server's user.
        let owner = server.data_directory().metadata().unwrap();
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
        let child = Command::new("pgbouncer")
            .args(["--quiet", "pgbouncer.ini"])
            .env("PATH", path)
            .current_dir(server.data_directory())
            .uid(owner.uid())
            .gid(owner.gid())
            .stdin(Stdio::null())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run pgbouncer (make installs it): {error}"));
        guard.watch(Some(child.id())).unwrap();
        let mut bouncer = Self { port, child, guard };
        eventually("PgBouncer listens", async || {
            assert_eq!(bouncer.child.try_wait().unwrap(), None, "PgBouncer ended");
            std::net::TcpStream::connect(bouncer.port.address()).is_ok()
        })
        .await;
        bouncer
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }
}

impl Drop for Bouncer {
    fn drop(&mut self) {
        let _ =
            self.child.kill().and_then(|()| self.child.wait()).and_then(|_| self.guard.watch(None));
    }
}
