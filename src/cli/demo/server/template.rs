//! An initialized data directory to copy servers from, since copying is far quicker than initdb.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use super::{DATABASE, LaunchError, Programs, SUPERUSER, Scratch};

/// A stopped cluster with the superuser `postgres` and the empty database `app`.
#[derive(Debug)]
pub struct Template {
    pub(super) programs: Programs,
    scratch: Scratch,
}

impl Template {
    /// Runs initdb, with `options` last so that they win. Without a password, logins are trusted.
    pub fn create(
        programs: &Programs,
        password: Option<&str>,
        options: &[String],
    ) -> Result<Self, LaunchError> {
        let template = Self { programs: programs.clone(), scratch: Scratch::new()? };
        let home = template.scratch.path();
        programs.hand_over(home)?;

        let mut initdb = programs.command(programs.path("initdb"), home);
        initdb.args(["--pgdata=data", "--no-sync", "--encoding=UTF8", "--locale=C"]);
        initdb.args(["--username", SUPERUSER]);
        match password {
            Some(password) => {
                std::fs::write(home.join("password"), password)?;
                programs.hand_over(&home.join("password"))?;
                initdb.args(["--auth=scram-sha-256", "--pwfile=password"])
            }
            None => initdb.arg("--auth=trust"),
        };
        run(initdb.args(options))?;

        std::fs::write(home.join("create.sql"), format!("CREATE DATABASE {DATABASE}\n"))?;
        let mut single_user = programs.command(programs.path("postgres"), home);
        single_user.args(["--single", "-F", "-D", "data", "-c", "exit_on_error=on", "postgres"]);
        run(single_user.stdin(File::open(home.join("create.sql"))?))?;
        Ok(template)
    }

    /// Makes `data` in a new scratch directory.
    pub(super) fn copy(&self) -> Result<Scratch, LaunchError> {
        let copy = Scratch::new()?;
        self.programs.hand_over(copy.path())?;
        let data = self.scratch.path().join("data");
        run(self.programs.command("cp", copy.path()).arg("-Rp").arg(data).arg("data"))?;
        Ok(copy)
    }
}

fn run(command: &mut Command) -> Result<(), LaunchError> {
    let program = PathBuf::from(command.get_program());
    match command.output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => {
            let output = String::from_utf8_lossy(&output.stderr).into_owned();
            Err(LaunchError::Failed { program, output })
        }
        Err(cause) => Err(LaunchError::CannotRun { program, cause }),
    }
}
