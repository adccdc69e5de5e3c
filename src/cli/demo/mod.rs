//! `freshgate demo`: the whole program over a throw-away source and target.

pub mod server;
mod shop;

use std::net::SocketAddr;

use rand::distr::{Alphanumeric, SampleString};
use tokio::net::TcpListener;
use tracing::level_filters::LevelFilter;

use self::server::{DATABASE, LaunchError, Programs, SUPERUSER, Scratch, Server, Template};
use self::shop::Tour;
use super::serve::{Instance, Listeners, listen};
use super::signals::StopSignals;
use super::{Failure, logging, say};
use crate::config::{self, Addresses, Topology, Tuning};
use crate::live::Live;
use crate::proxy::CONSOLE_DATABASE;
use crate::sync::{Pair, SchemaScope, Writes};

/// The routed port can repeat a login on the target only if the password has the same salt there.
const COPY_PASSWORD: &str = "SELECT format('ALTER ROLE %I PASSWORD %L', rolname, rolpassword)
    FROM pg_authid WHERE rolname = current_user";

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    addresses: Addresses,
    /// The directory of initdb and postgres [default: found by itself; variable: FRESHGATE_PG_BIN]
    #[arg(long, value_name = "DIR")]
    pg_bin: Option<String>,
}

pub async fn run(flags: Flags) -> Result<(), Failure> {
    let mut signals = StopSignals::catch()?;
    let log_level = config::setting("log_level", None, None, config::level)?;
    logging::start(log_level.unwrap_or(LevelFilter::WARN));
    let pg_bin = config::setting("pg_bin", flags.pg_bin, None, config::path)?;
    let programs = Programs::find(pg_bin.as_deref())?;
    let Addresses { listen, route, http } = flags.addresses;
    let route = listener("route", "--route", route, config::DEMO_ROUTE)?;
    let routed = route.local_addr()?;
    let listeners = Listeners {
        proxy: listener("listen", "--listen", listen, config::DEFAULT_LISTEN)?,
        route: Some(route),
        http: listener("http", "--http", http, config::DEFAULT_HTTP)?,
    };

    say(format!("Starting a throw-away source and target (PostgreSQL {}) ...", programs.version()));
    let stage = tokio::select! {
        biased;
        () = signals.next() => return Ok(()),
        stage = Stage::build(programs) => stage?,
    };
    let addresses = (listeners.proxy.local_addr()?, listeners.http.local_addr()?);
    let topology = Topology { route: Some(routed), ..Topology::default() };
    let (instance, _) =
        Instance::start(stage.pair(), topology, Tuning::default(), None, listeners).await?;
    let outcome = tokio::select! {
        outcome = stage.play(addresses.0, routed, addresses.1) => outcome,
        () = signals.next() => Ok(()),
    };
    tokio::select! {
        () = instance.stop() => {}
        () = signals.next() => {}
    }
    drop(stage);
    say("\nThe servers and their files are gone.");
    outcome
}

/// The address that was asked for; else the default, or any port if that is taken.
fn listener(
    key: &str,
    flag: &'static str,
    given: Option<String>,
    default: SocketAddr,
) -> Result<TcpListener, Failure> {
    match config::setting(key, given, None, config::address)? {
        Some(address) => listen(flag, address),
        None => listen(flag, default).or_else(|_| listen(flag, SocketAddr::new(default.ip(), 0))),
    }
}

/// Two servers with the shop on the first. Dropping it removes all trace of them.
struct Stage {
    programs: Programs,
    /// Without one, any user of this machine could be our superuser.
    password: String,
    source: Server,
    target: Server,
    state: Scratch,
}

impl Stage {
    async fn build(programs: Programs) -> Result<Self, Failure> {
        let password = Alphanumeric.sample_string(&mut rand::rng(), 16);
        let launch = async || -> Result<Server, LaunchError> {
            let (programs, password) = (programs.clone(), password.clone());
            let create =
                move || Server::create(&Template::create(&programs, Some(&password), &[])?);
            let mut server = tokio::task::spawn_blocking(create).await.expect("no panic")?;
            server.start().await.map(|()| server)
        };
        let (source, target) = tokio::try_join!(launch(), launch())?;
        let stage = Self { programs, password, source, target, state: Scratch::new()? };
        let source = shop::connect(&stage.url_of(&stage.source)).await?;
        shop::create(&source).await?;
        let copying = source.query_one(COPY_PASSWORD, &[]).await?;
        shop::connect(&stage.url_of(&stage.target))
            .await?
            .batch_execute(copying.try_get(0)?)
            .await?;
        Ok(stage)
    }

    fn url(&self, address: SocketAddr, database: &str) -> String {
        format!("postgresql://{SUPERUSER}:{}@{address}/{database}", self.password)
    }

    fn url_of(&self, server: &Server) -> String {
        self.url(server.address(), DATABASE)
    }

    fn pair(&self) -> Pair {
        let endpoint = |server| self.url_of(server).parse().expect("our own URL is valid");
        Pair {
            source: endpoint(&self.source),
            target: endpoint(&self.target),
            tables: Live::new(vec!["public.*".parse().expect("our own pattern is valid")]),
            exclude: Vec::new(),
            schema: SchemaScope::Full,
            writes: Writes::Refuse,
            location: None,
            state_dir: self.state.path().to_owned(),
        }
    }

    /// Gives the tour, and keeps the shop busy until something fails.
    async fn play(
        &self,
        proxy: SocketAddr,
        routed: SocketAddr,
        http: SocketAddr,
    ) -> Result<(), Failure> {
        let source = self.url_of(&self.source);
        let customers = shop::connect(&source).await?;
        let tour = async {
            let tour = Tour::begin(&source, &self.url(proxy, DATABASE)).await?;
            let pace = shop::ORDERS_PER_SECOND;
            say(format!(
                "The source has a shop that takes {pace} orders a second. Freshgate keeps the"
            ));
            say("target in step, and its proxy answers from the target.\n");
            tour.raise_prices().await?;
            tour.read_orders_back().await?;
            shop::use_one_connection(&self.url(routed, DATABASE)).await?;
            self.invite(proxy, routed, http);
            tour.keep_reading().await
        };
        tokio::try_join!(tour, shop::keep_ordering(&customers))?;
        Ok(())
    }

    fn invite(&self, proxy: SocketAddr, routed: SocketAddr, http: SocketAddr) {
        let psql = |url: String| format!("{} {url}", self.programs.path("psql").display());
        let read =
            "SET CURRENT QUERY WAITFORDATA = 120.0; SELECT count(*), max(placed_at) FROM orders";
        say("\nYour turn, in another terminal. Read through the proxy:");
        say(format!("   {} \\\n      -c '{read}'", psql(self.url(proxy, DATABASE))));
        say(format!("Write to the source:\n   {}", psql(self.url_of(&self.source))));
        say("Do both on the routed port (SHOW freshgate.last_route):");
        say(format!("   {}", psql(self.url(routed, DATABASE))));
        say("Use the console (SHOW TABLES; STOP SYNC; SHOW HELP):");
        say(format!("   {}", psql(self.url(proxy, CONSOLE_DATABASE))));
        say(format!("Open the dashboard, as {SUPERUSER} with the password {}:", self.password));
        say(format!("   http://{http}/"));
        say("\nCtrl-C stops the demo and deletes both servers.");
    }
}
