//! Throw-away PostgreSQL servers. `FRESHGATE_PG_BIN` selects the version.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::LazyLock;

use freshgate::testing::{Programs, Server, Shutdown, Template};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio_postgres::Client;

use super::{
    Freshgate, FreshgateBuilder, Output, Sql, connect, eventually, psql, run_command, try_connect,
};

/// The installation that the tests run against.
pub fn programs() -> &'static Programs {
    static PROGRAMS: LazyLock<Programs> = LazyLock::new(|| {
        let named = std::env::var_os("FRESHGATE_PG_BIN").filter(|value| !value.is_empty());
        Programs::find(named.map(PathBuf::from).as_deref()).unwrap_or_else(|e| panic!("{e}"))
    });
    &PROGRAMS
}

/// A minor release whose WAL sender keeps a stale catalog. `make test` installs it.
fn old_programs() -> Programs {
    let directory = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("target/old-postgresql/bin");
    Programs::find(Some(&directory)).unwrap_or_else(|e| panic!("{e}; make test installs it"))
}

/// One server with `wal_level = logical`, the superuser `postgres`, the database `app`, and trust.
pub struct Cluster {
    server: Server,
}

#[derive(Default)]
pub struct ClusterBuilder {
    settings: Vec<String>,
    hba: Vec<String>,
    initdb_options: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
    is_source: bool,
    is_old_minor: bool,
}

impl ClusterBuilder {
    /// A line of postgresql.conf.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push(format!("{name} = '{}'", value.replace('\'', "''")));
        self
    }

    /// A line of pg_hba.conf, ahead of those that trust everybody.
    pub fn hba(mut self, line: &str) -> Self {
        self.hba.push(format!("{line}\n"));
        self
    }

    /// An option of initdb, such as `--encoding=LATIN1`.
    pub fn initdb(mut self, option: &str) -> Self {
        self.initdb_options.push(option.to_owned());
        self
    }

    /// PostgreSQL 15.11, whatever release the other servers are.
    pub fn old_minor(self) -> Self {
        Self { is_old_minor: true, ..self }
    }

    /// A private file in the data directory, such as `server.key`.
    pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.to_owned(), content.into()));
        self
    }

    pub async fn start(self) -> Cluster {
        let (is_source, is_old_minor, options) =
            (self.is_source, self.is_old_minor, self.initdb_options);
        let kind = Kind { is_source, is_old_minor, options };
        let copying = tokio::task::spawn_blocking(move || copy_template(kind));
        let mut cluster = Cluster { server: copying.await.unwrap() };
        cluster.configure(&self.settings.join("\n"));
        let defaults = std::fs::read_to_string(cluster.data_directory().join("pg_hba.conf"));
        cluster.write_file("pg_hba.conf", self.hba.concat() + &defaults.unwrap());
        for (name, content) in self.files {
            cluster.write_file(&name, content);
        }
        cluster.start_again().await;
        cluster
    }
}

/// initdb runs once for each of these. Sources have templates of their own, so that the two servers
/// of a pair differ in their system identifiers.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    is_source: bool,
    is_old_minor: bool,
    options: Vec<String>,
}

fn copy_template(kind: Kind) -> Server {
    static TEMPLATES: Mutex<BTreeMap<Kind, &Template>> = Mutex::new(BTreeMap::new());
    let template = *TEMPLATES.lock().entry(kind).or_insert_with_key(|kind| {
        let programs = if kind.is_old_minor { &old_programs() } else { programs() };
        let template = Template::create(programs, None, &kind.options);
        Box::leak(Box::new(template.unwrap_or_else(|error| panic!("{error}"))))
    });
    Server::create(template).unwrap_or_else(|error| panic!("{error}"))
}

impl Cluster {
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// A streaming standby of this server.
    pub async fn standby(&self) -> Self {
        let mut standby = Self::unstarted();
        standby.rebuild_as_standby_of(self).await;
        standby
    }

    pub fn unstarted() -> Self {
        Self { server: copy_template(Kind::default()) }
    }

    /// Replaces all but the port and the settings of a server that is not running, and starts it.
    pub async fn rebuild_as_standby_of(&mut self, primary: &Self) {
        let directory = self.data_directory();
        let (owner, own) = (
            directory.metadata().unwrap(),
            std::fs::read(directory.join("postgresql.conf")).unwrap(),
        );
        std::fs::remove_dir_all(&directory).unwrap();
        let mut backup = tokio::process::Command::new(programs().path("pg_basebackup"));
        backup.args([
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
            "--dbname",
            &primary.url(),
        ]);
        run_command(backup.arg("--pgdata").arg(&directory), "").await.success();
        let mut chown = tokio::process::Command::new("chown");
        run_command(
            chown.args(["-R", &format!("{}:{}", owner.uid(), owner.gid())]).arg(&directory),
            "",
        )
        .await
        .success();
        self.write_file("postgresql.conf", own);
        self.start_again().await;
    }

    pub fn port(&self) -> u16 {
        self.server.address().port()
    }

    /// The superuser's URL for the database `app`.
    pub fn url(&self) -> String {
        self.url_for("postgres", "app")
    }

    /// `login` is `role` or `role:password`.
    pub fn url_for(&self, login: &str, database: &str) -> String {
        format!("postgresql://{login}@127.0.0.1:{}/{database}", self.port())
    }

    pub async fn connect(&self) -> Client {
        connect(&self.url()).await
    }

    /// Feeds `script` to psql, which stops at the first error.
    pub async fn psql(&self, script: &str) -> Output {
        run_command(psql(&self.url()).args(["-qAt", "-v", "ON_ERROR_STOP=1"]), script).await
    }

    /// All that the server has logged.
    pub fn log(&self) -> String {
        self.server.log()
    }

    pub fn data_directory(&self) -> PathBuf {
        self.server.data_directory()
    }

    /// Appends to postgresql.conf; it counts from the next reload or start.
    pub fn configure(&self, lines: &str) {
        self.server.configure(lines).unwrap();
    }

    /// Writes a file in the data directory that only the server's user can read.
    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        let owner = self.data_directory().metadata().unwrap();
        let path = self.data_directory().join(name);
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        std::os::unix::fs::chown(&path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }

    /// Makes a directory in the data directory, unless it is there.
    pub fn create_directory(&self, name: &str) {
        let (owner, path) =
            (self.data_directory().metadata().unwrap(), self.data_directory().join(name));
        std::fs::create_dir_all(&path).unwrap();
        std::os::unix::fs::chown(&path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }

    /// Freezes all of the server's processes.
    pub fn pause(&self) -> Vec<Paused> {
        let file = std::fs::read_to_string(self.data_directory().join("postmaster.pid")).unwrap();
        let pid = file.lines().next().unwrap();
        let postmaster = Paused::new(pid);
        let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        children.split_whitespace().map(Paused::new).chain([postmaster]).collect()
    }

    /// Kills a backend, and returns when the server has recovered under the same postmaster.
    pub async fn crash_backend(&self) {
        let (victim, witness) = (self.connect().await, self.connect().await);
        let pid = victim.value("SELECT pg_backend_pid()").await.parse().unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
        eventually("all sessions end", async || witness.is_closed()).await;
        eventually("it recovers", async || try_connect(&self.url()).await.is_ok()).await;
    }

    /// A fast shutdown.
    pub async fn stop(&mut self) {
        self.server.stop(Shutdown::Fast).await.expect("the server should shut down");
    }

    /// An immediate shutdown: unflushed commits are lost, and the next start runs recovery.
    pub async fn crash(&mut self) {
        self.server.stop(Shutdown::Immediate).await.expect("the server should end");
    }

    /// Starts a stopped or crashed server, on the same port.
    pub async fn start_again(&mut self) {
        self.server.start().await.unwrap_or_else(|error| panic!("{error}"));
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.start_again().await;
    }
}

/// A process that is stopped until this is dropped.
pub struct Paused(Pid);

impl Paused {
    pub fn new(pid: &str) -> Self {
        let pid = Pid::from_raw(pid.parse().unwrap()).unwrap();
        kill_process(pid, Signal::STOP).unwrap();
        Self(pid)
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        kill_process(self.0, Signal::CONT).unwrap();
    }
}

/// A source and a target.
pub struct Pair {
    pub source: Cluster,
    pub target: Cluster,
}

impl Pair {
    pub async fn start() -> Self {
        Self::start_with(Cluster::builder(), Cluster::builder()).await
    }

    pub async fn start_with(source: ClusterBuilder, target: ClusterBuilder) -> Self {
        let source = ClusterBuilder { is_source: true, ..source };
        let (source, target) = tokio::join!(source.start(), target.start());
        Self { source, target }
    }

    /// Prepares `freshgate serve` between the two, as the superuser.
    pub fn freshgate(&self) -> FreshgateBuilder {
        Freshgate::builder(&self.source.url(), &self.target.url())
    }
}
