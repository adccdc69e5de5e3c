//! PgBouncer, in front of a server or of Freshgate.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use freshgate::testing::Port;

use super::{Background, eventually, try_connect};

const NOBODY: u32 = 65534;

pub struct Pooler {
    port: Port,
    _process: Background,
}

impl Pooler {
    /// `settings` are further lines of its `[pgbouncer]` section.
    pub async fn before(server_port: u16, settings: &str) -> Self {
        let port = Port::reserve().unwrap();
        let config = format!(
            "[databases]\napp = host=127.0.0.1 port={server_port} user=postgres\n[pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n{settings}\n",
            port.number()
        );
        let process = Background::start(|home| {
            let file = home.join("pgbouncer.ini");
            std::fs::write(&file, config).unwrap();
            let mut command = std::process::Command::new("pgbouncer");
            command.arg(&file).env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin");
            // It refuses to run as root.
            if rustix::process::geteuid().is_root() {
                for path in [home, &file] {
                    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
                }
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        });
        let pooler = Self { port, _process: process };
        eventually("PgBouncer serves", async || try_connect(&pooler.url()).await.is_ok()).await;
        pooler
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        format!("postgresql://postgres@127.0.0.1:{}/app", self.port())
    }
}
