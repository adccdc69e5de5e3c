//! The flags that stand for top-level settings.
//!
//! They stay text here. clap would repeat a refused value, password and all, and could not say
//! whether it came from a flag, a variable or the file.

#[derive(Clone, clap::Args)]
#[command(after_help = "\
Each flag has a variable (--state-dir: FRESHGATE_STATE_DIR) and a key in the config file \
(state_dir). Flag beats variable beats file.")]
pub struct Flags {
    /// The database that the application writes to: postgres://USER@HOST:PORT/DATABASE
    #[arg(long, value_name = "URL")]
    pub source: Option<String>,
    /// The database that is kept in step and read through the proxy
    #[arg(long, value_name = "URL")]
    pub target: Option<String>,
    /// Tables to add to the set "default", like 'public.*,sales.orders'
    #[arg(long, value_name = "PATTERNS")]
    pub tables: Option<String>,
    /// Tables that --tables leaves out, like 'audit.*,*.tmp_*'
    #[arg(long, value_name = "PATTERNS")]
    pub exclude: Option<String>,
    /// With "full", the target also gets views, functions, roles and access rules [default: tables]
    #[arg(long, value_name = "tables|full")]
    pub schema: Option<String>,
    /// Users' writes to synchronized tables [default: refuse with --schema full, else allow]
    #[arg(long, value_name = "allow|refuse")]
    pub writes: Option<String>,
    #[command(flatten)]
    pub addresses: Addresses,
    /// With "transaction", clients share a few connections to the target [default: session]
    #[arg(long, value_name = "session|transaction")]
    pub pool: Option<String>,
    /// Names the source in target schemas: SYSABC becomes DG_<NAME>_SYSABC [default: its database]
    #[arg(long, value_name = "NAME")]
    pub location: Option<String>,
    /// Wait on a replica that PostgreSQL keeps, and run no sync engine
    #[arg(long, value_name = "subscription|standby")]
    pub follow: Option<String>,
    /// If --target is a standby of the target: the target itself [default: where it streams from]
    #[arg(long, value_name = "URL")]
    pub primary: Option<String>,
    /// Another server to read from: a standby of the target or, with --follow standby, of the source
    #[arg(long, value_name = "URL")]
    pub replica: Vec<String>,
    /// Where changes wait on disk for a slow table; safe to lose [default: freshgate-state]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<String>,
    /// The PEM certificate chain that clients are shown
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<String>,
    /// The PEM private key of that certificate
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<String>,
    /// error, warn, info or debug [default: info]
    #[arg(long, value_name = "LEVEL")]
    pub log_level: Option<String>,
    /// A TOML file with these and further settings
    #[arg(long, value_name = "FILE")]
    pub config: Option<String>,
}

#[derive(Clone, clap::Args)]
pub struct Addresses {
    /// Where PostgreSQL clients connect [default: 127.0.0.1:6543]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// Opens a port for applications that also write: reads leave the source if they can
    #[arg(long, value_name = "ADDR")]
    pub route: Option<String>,
    /// Where the dashboard, the API, metrics and probes are served [default: 127.0.0.1:9543]
    #[arg(long, value_name = "ADDR")]
    pub http: Option<String>,
}
