//! Pgpool-II, which sends writes to a primary and reads to its standby.

use std::time::{Duration, Instant};

use freshgate::testing::Port;

use crate::support::{Background, Pair, Signal, eventually, try_connect};

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Pgpool {
    ports: [Port; 2],
    process: Background,
}

impl Pgpool {
    /// It has its defaults, but for its files and ports, the weights, and room for `clients`.
    pub async fn before(pair: &Pair, clients: u64) -> Self {
        let ports = [(); 2].map(|()| Port::reserve().unwrap());
        let process = Background::start(|home| {
            let [port, control] = ports.each_ref().map(Port::number);
            let (primary, standby, directory) =
                (pair.source.port(), pair.target.port(), home.display());
            let config = format!(
                "backend_clustering_mode = 'streaming_replication'
listen_addresses = '127.0.0.1'\nport = {port}\nsocket_dir = '{directory}'
pcp_listen_addresses = '127.0.0.1'\npcp_port = {control}\npcp_socket_dir = '{directory}'
pid_file_name = '{directory}/pid'\nlogdir = '{directory}'\npool_passwd = ''
num_init_children = {}\nsr_check_user = 'postgres'
backend_hostname0 = '127.0.0.1'\nbackend_port0 = {primary}\nbackend_weight0 = 0
backend_hostname1 = '127.0.0.1'\nbackend_port1 = {standby}\nbackend_weight1 = 1\n",
                clients + 4
            );
            std::fs::write(home.join("pgpool.conf"), config).unwrap();
            std::fs::write(home.join("pcp.conf"), "").unwrap();
            let mut command = std::process::Command::new("pgpool");
            command
                .args(["-n", "-f"])
                .arg(home.join("pgpool.conf"))
                .arg("-F")
                .arg(home.join("pcp.conf"));
            command.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin");
            command
        });
        let pgpool = Self { ports, process };
        let url = format!("postgresql://postgres@127.0.0.1:{}/app", pgpool.port());
        eventually("Pgpool-II serves", async || try_connect(&url).await.is_ok()).await;
        pgpool
    }

    pub fn port(&self) -> u16 {
        self.ports[0].number()
    }
}

impl Drop for Pgpool {
    /// Killing it would leave its children behind.
    fn drop(&mut self) {
        self.process.signal(Signal::INT);
        let began = Instant::now();
        while !self.process.output().contains("system is shutdown") && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
