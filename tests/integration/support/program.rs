//! The real `freshgate serve`, as a child process on free ports.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};

use freshgate::testing::{Port, Scratch};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio_postgres::Client;

use super::{Output, Sql, connect, eventually, psql, run_command};

/// The program, without any `FRESHGATE_…` or `PG…` variable of whoever runs the tests.
/// `FRESHGATE_BINARY` names another build of it.
pub fn binary() -> Command {
    let named = std::env::var("FRESHGATE_BINARY");
    let path = named.as_deref().unwrap_or(env!("CARGO_BIN_EXE_freshgate"));
    program(Path::new(path))
}

/// The first release, which is built if need be.
pub fn released() -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/build-released.sh");
    let built = std::process::Command::new(script).stderr(Stdio::inherit()).output().unwrap();
    assert!(built.status.success(), "{script} failed");
    String::from_utf8(built.stdout).unwrap().trim_end().into()
}

/// As [`binary`], for any build.
pub fn program(path: &Path) -> Command {
    let mut command = Command::new(std::path::absolute(path).unwrap());
    command.env_clear().env("RUST_BACKTRACE", "1");
    command.envs(
        ["PATH", "FRESHGATE_LOG_LEVEL"]
            .into_iter()
            .filter_map(|name| std::env::var_os(name).map(|value| (name, value))),
    );
    command
}

pub struct FreshgateBuilder {
    source: String,
    target: String,
    flags: Vec<String>,
    config: String,
    env: Vec<(String, String)>,
    program: Option<PathBuf>,
    route: Option<Port>,
}

impl FreshgateBuilder {
    pub fn source(mut self, url: &str) -> Self {
        self.source = url.to_owned();
        self
    }

    pub fn target(mut self, url: &str) -> Self {
        self.target = url.to_owned();
        self
    }

    pub fn tables(self, patterns: &str) -> Self {
        self.flag("--tables", patterns)
    }

    pub fn flag(mut self, name: &str, value: &str) -> Self {
        self.flags.extend([name.to_owned(), value.to_owned()]);
        self
    }

    /// Opens the routed port too.
    pub fn routed(mut self) -> Self {
        let address = self.route.insert(Port::reserve().unwrap()).address();
        self.flag("--route", &address.to_string())
    }

    /// Appends to the config file: `"[proxy]\nmax_connections = 2"`.
    pub fn config(mut self, toml: &str) -> Self {
        self.config += &format!("{toml}\n");
        self
    }

    /// A variable, such as `FAILPOINTS`.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Runs another build, until [`Freshgate::upgrade`].
    pub fn program(mut self, path: PathBuf) -> Self {
        self.program = Some(path);
        self
    }

    /// Starts the program, and returns once it serves.
    pub async fn start(self) -> Freshgate {
        let mut freshgate = self.spawn();
        freshgate.wait_until_serving().await;
        freshgate
    }

    /// The log of a program that must refuse to start.
    pub async fn start_error(self) -> String {
        let mut freshgate = self.spawn();
        assert!(!freshgate.exited().await.success());
        freshgate.log()
    }

    /// Starts the program without waiting for it.
    pub fn spawn(self) -> Freshgate {
        let mut freshgate = Freshgate {
            options: self,
            listen: Port::reserve().unwrap(),
            http: Port::reserve().unwrap(),
            child: None,
            scratch: Scratch::new().unwrap(),
        };
        freshgate.spawn();
        freshgate
    }
}

/// A running program. It is killed on drop, and a failing test prints its log.
pub struct Freshgate {
    options: FreshgateBuilder,
    listen: Port,
    http: Port,
    child: Option<Child>,
    scratch: Scratch,
}

/// An HTTP response.
#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

/// `None` if nothing answers.
pub async fn try_get(address: std::net::SocketAddr, path: &str) -> Option<Response> {
    let mut stream = TcpStream::connect(address).await.ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await.ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    let status = head.split(' ').nth(1)?.parse().ok()?;
    Some(Response { status, head: head.to_owned(), body: body.to_owned() })
}

impl Freshgate {
    pub fn builder(source: &str, target: &str) -> FreshgateBuilder {
        let (source, target) = (source.to_owned(), target.to_owned());
        FreshgateBuilder {
            source,
            target,
            flags: vec![],
            config: String::new(),
            env: vec![],
            program: None,
            route: None,
        }
    }

    /// The proxy's port.
    pub fn port(&self) -> u16 {
        self.listen.number()
    }

    pub fn routed_port(&self) -> u16 {
        self.options.route.as_ref().expect("the routed port should be open").number()
    }

    /// `login` is `role` or `role:password`.
    pub fn routed_url(&self, login: &str) -> String {
        format!("postgresql://{login}@127.0.0.1:{}/app", self.routed_port())
    }

    pub fn http_address(&self) -> std::net::SocketAddr {
        self.http.address()
    }

    /// The superuser's URL for the database `app`, through the proxy.
    pub fn url(&self) -> String {
        self.url_for("postgres", "app")
    }

    /// `login` is `role` or `role:password`.
    pub fn url_for(&self, login: &str, database: &str) -> String {
        format!("postgresql://{login}@{}/{database}", self.listen.address())
    }

    pub async fn connect(&self) -> Client {
        connect(&self.url()).await
    }

    /// A client of the proxy whose register is set.
    pub async fn waiting_client(&self, seconds: impl std::fmt::Display) -> Client {
        let client = self.connect().await;
        client.run(&format!("SET CURRENT QUERY WAITFORDATA = {seconds}")).await;
        client
    }

    pub async fn console(&self) -> Client {
        connect(&self.url_for("postgres", "freshgate")).await
    }

    /// Feeds `script` to psql through the proxy; it stops at the first error.
    pub async fn psql(&self, script: &str) -> Output {
        run_command(psql(&self.url()).args(["-qAt", "-v", "ON_ERROR_STOP=1"]), script).await
    }

    /// One column of `SHOW TABLES` for a table such as `public.orders`, if it is listed.
    pub async fn table_column(&self, table: &str, column: &str) -> Option<String> {
        let tables = self.console().await.records("SHOW TABLES").await;
        let row = tables.iter().find(|row| row.get("table") == Some(table))?;
        Some(row.get(column).unwrap_or_default().to_owned())
    }

    /// Waits until `table` is Loading, Active, Disabled or Error.
    pub async fn wait_for_state(&self, table: &str, state: &str) {
        let reached = async || self.table_column(table, "state").await.as_deref() == Some(state);
        eventually(&format!("{table} is {state}"), reached).await;
    }

    /// Waits until there are tables, and all are Active.
    pub async fn wait_until_active(&self) {
        let console = self.console().await;
        eventually("all tables are Active", async || {
            let tables = console.records("SHOW TABLES").await;
            !tables.is_empty() && tables.iter().all(|row| row.get("state") == Some("Active"))
        })
        .await;
    }

    /// Waits until exactly `count` reads are held.
    pub async fn wait_for_waiters(&self, count: usize) {
        let console = self.console().await;
        let held = async || console.records("SHOW WAITERS").await.len() == count;
        eventually(&format!("{count} reads are waiting"), held).await;
    }

    pub async fn get(&self, path: &str) -> Response {
        try_get(self.http.address(), path).await.expect("the HTTP port should answer")
    }

    /// The sum of the samples that begin with `series`, which is a whole name with or without
    /// labels: `freshgate_wait_seconds_count{outcome="timeout"}`. 0 if there is none.
    pub async fn metric(&self, series: &str) -> f64 {
        let value = |line: &str| {
            let rest = line.strip_prefix(series).filter(|rest| rest.starts_with([' ', '{']))?;
            rest.rsplit(' ').next()?.parse::<f64>().ok()
        };
        self.get("/metrics").await.body.lines().filter_map(value).sum()
    }

    /// All that the program has written, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.scratch.path().join("log")).unwrap()).into()
    }

    pub async fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), async || self.log().contains(text)).await;
    }

    /// It is written anew at each start.
    pub fn config_file(&self) -> PathBuf {
        self.scratch.path().join("freshgate.toml")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.scratch.path().join("state")
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the program should be running").id()
    }

    /// The most memory that the process has had resident.
    pub fn peak_rss_bytes(&self) -> u64 {
        self.memory_bytes("VmHWM")
    }

    /// Has the kernel refuse the process more than `bytes` on top of what it has allocated.
    pub fn cap_memory_growth(&self, bytes: u64) {
        let (cap, pid) =
            (Some(self.memory_bytes("VmData") + bytes), Pid::from_raw(self.pid() as i32));
        prlimit(pid, Resource::Data, Rlimit { current: cap, maximum: cap }).unwrap();
    }

    /// A line of the kernel's `status` file.
    pub fn memory_bytes(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line =
            status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024
    }

    pub fn signal(&self, signal: Signal) {
        let child = self.child.as_ref().expect("the program should be running");
        kill_process(Pid::from_child(child), signal).unwrap();
    }

    /// Replaces the config file, until the next start.
    pub fn rewrite_config(&self, toml: &str) {
        std::fs::write(self.scratch.path().join("freshgate.toml"), toml).unwrap();
    }

    /// SIGHUP. Returns when the reload is over.
    pub async fn hang_up(&self) {
        let reloads = async || self.metric("freshgate_config_reloads_total").await;
        let before = reloads().await;
        self.signal(Signal::HUP);
        eventually("the reload is over", async || reloads().await > before).await;
    }

    /// Waits for the program to end.
    pub async fn exited(&mut self) -> ExitStatus {
        let mut status = None;
        eventually("freshgate exits", async || {
            status = self.reap();
            status.is_some()
        })
        .await;
        status.unwrap()
    }

    /// SIGTERM, after which the program must exit with 0.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.exited().await;
        assert!(status.success(), "freshgate ended with {status}");
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.exited().await;
    }

    /// Sets a variable for the starts to come; an empty `FAILPOINTS` turns them off.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.options.env.push((name.to_owned(), value.to_owned()));
    }

    /// Starts it anew with another config file.
    pub async fn restart_with(&mut self, toml: &str) {
        self.options.config = toml.to_owned();
        self.restart().await;
    }

    /// Starts a program that has ended, with the same ports and state directory.
    pub async fn start_again(&mut self) {
        self.spawn();
        self.wait_until_serving().await;
    }

    /// Starts this build in place of another that has ended.
    pub async fn upgrade(&mut self) {
        self.options.program = None;
        self.start_again().await;
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.start_again().await;
    }

    pub async fn wait_until_serving(&mut self) {
        eventually("freshgate serves", async || {
            assert_eq!(self.reap(), None, "freshgate ended instead of serving");
            try_get(self.http.address(), "/readyz")
                .await
                .is_some_and(|response| response.status == 200)
        })
        .await;
    }

    fn spawn(&mut self) {
        assert!(self.child.is_none(), "the program is already running");
        let (options, home) = (&self.options, self.scratch.path());
        std::fs::write(home.join("freshgate.toml"), &options.config).unwrap();
        let log = File::options().create(true).append(true).open(home.join("log")).unwrap();
        // Variables, so that a test's own flags win.
        let mut command = options.program.as_deref().map_or_else(binary, program).into_std();
        command
            .arg("serve")
            .args(&options.flags)
            .env("FRESHGATE_SOURCE", &options.source)
            .env("FRESHGATE_TARGET", &options.target)
            .env("FRESHGATE_LISTEN", self.listen.address().to_string())
            .env("FRESHGATE_HTTP", self.http.address().to_string())
            .env("FRESHGATE_STATE_DIR", self.state_dir())
            .env("FRESHGATE_CONFIG", home.join("freshgate.toml"))
            .envs(options.env.iter().cloned());
        command.current_dir(home).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let pid = self.child.insert(command.spawn().unwrap()).id();
        self.scratch.watch(Some(pid)).unwrap();
    }

    fn reap(&mut self) -> Option<ExitStatus> {
        let status = self.child.as_mut().expect("the program should be running").try_wait();
        let status = status.unwrap()?;
        self.child = None;
        self.scratch.watch(None).unwrap();
        Some(status)
    }
}

impl Drop for Freshgate {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill().and_then(|()| child.wait()).and_then(|_| self.scratch.watch(None));
        }
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("---- freshgate's log ----\n{log}");
        } else {
            assert!(!log.contains("panicked at"), "freshgate panicked:\n{log}");
        }
    }
}
