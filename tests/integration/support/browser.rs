//! Runs a script of tests/browser, which drives the dashboard in headless Chromium.

use std::path::Path;

use tokio::process::Command;
use tokio::sync::Mutex;

use super::{Freshgate, Pair, run_command};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A browser takes most of a small machine.
static BROWSER: Mutex<()> = Mutex::const_new(());

pub async fn browse(script: &str, pair: &Pair, freshgate: &Freshgate, env: &[(&str, String)]) {
    let python = format!("{ROOT}/target/drivers/venv/bin/python");
    assert!(Path::new(&python).exists(), "{python} is missing; run tests/drivers/install.sh");
    let ports =
        [pair.source.port(), pair.target.port(), freshgate.port(), freshgate.http_address().port()];
    let mut command = Command::new(python);
    command.args(["-B", &format!("{ROOT}/tests/browser/{script}.py")]).envs(env.to_vec());
    let _one_at_a_time = BROWSER.lock().await;
    run_command(command.args(ports.map(|port| port.to_string())), "").await.success();
}
