//! `freshgate status`: what the console's SHOW commands say, once or as it changes.

mod client;
mod output;
mod page;
mod screen;
mod snapshot;
mod text;

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use tracing::level_filters::LevelFilter;

use self::client::{Console, Trouble};
use self::output::Output;
use super::{Failure, logging};
use crate::config;

const INTERVAL: Duration = Duration::from_secs(1);
/// After a slow answer, `--watch` rests this many times as long, which bounds what it costs the
/// instance however many tables there are.
const REST_FACTOR: u32 = 4;
const MAX_REST: Duration = Duration::from_secs(10);

/// The other flags of `serve` are taken too, so that one command line serves both.
const FLAGS_IN_USE: [&str; 5] = ["watch", "json", "target", "listen", "config"];

#[derive(clap::Args)]
#[group(id = "status")]
#[command(mut_args = |arg| {
    let is_used = FLAGS_IN_USE.contains(&arg.get_id().as_str());
    arg.hide(!is_used)
})]
#[command(mut_arg("target", |arg| arg.help("Names the role and password to log in with")))]
#[command(mut_arg("listen", |arg| arg.help("The instance's proxy port [default: 127.0.0.1:6543]")))]
pub struct Flags {
    /// Keep showing it, through restarts of the instance, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Print every column of every set, table and problem as JSON; with --watch, one line each time
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: config::Flags,
}

pub async fn run(Flags { watch, json, settings }: Flags) -> Result<(), Failure> {
    logging::start(LevelFilter::WARN);
    let mut console = Console::new(config::console_endpoint(settings)?);
    let mut output = Output::new(json, watch);
    let mut has_answered = false;
    loop {
        let began = Instant::now();
        let rest = match console.ask().await {
            Ok(answer) => {
                match output.show(&answer) {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                    written => written?,
                }
                has_answered = true;
                (began.elapsed() * REST_FACTOR).clamp(INTERVAL, MAX_REST)
            }
            // Before the first answer, a mistake in the flags is the likelier cause.
            Err(Trouble::Passing(why)) if has_answered => {
                output.show_outage(&why.message);
                INTERVAL
            }
            Err(Trouble::Passing(why) | Trouble::Lasting(why)) => return Err(why.into()),
        };
        if !watch {
            return Ok(());
        }
        tokio::time::sleep(rest).await;
    }
}
