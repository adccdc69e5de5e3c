//! Finds PostgreSQL's server programs, and runs them as a user that they accept.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::LaunchError;

/// The oldest major version that Freshgate supports.
pub const OLDEST_VERSION: u32 = 15;

/// Directories whose entries, if their names begin as given, hold a `bin` of one version.
const PACKAGE_LOCATIONS: [(&str, &str); 8] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/usr/lib", "postgresql"),
    ("/usr/lib64", "postgresql"),
    ("/usr/local", "pgsql"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/Applications/Postgres.app/Contents/Versions", ""),
];

/// One installation of PostgreSQL.
#[derive(Debug, Clone)]
pub struct Programs {
    directory: PathBuf,
    version: u32,
    /// Whom to run as, when we are root: PostgreSQL refuses root.
    account: Option<Account>,
}

#[derive(Debug, Clone, Copy)]
struct Account {
    uid: u32,
    gid: u32,
}

impl Programs {
    /// Uses `directory` if given. Otherwise looks on PATH, asks `pg_config`, and last takes the
    /// newest version in the usual package locations.
    pub fn find(directory: Option<&Path>) -> Result<Self, LaunchError> {
        let found = |directory: PathBuf| Some((supported_version(&directory)?, directory));
        let (version, directory) = match directory {
            Some(named) => (named.canonicalize().ok().and_then(found))
                .ok_or_else(|| LaunchError::NotInDirectory(named.to_owned()))?,
            None => (on_path().into_iter().chain(from_pg_config()).find_map(found))
                .or_else(|| from_packages().filter_map(found).max())
                .ok_or(LaunchError::NotInstalled)?,
        };
        Ok(Self { directory, version, account: unprivileged_account()? })
    }

    /// The major version.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Where the program `name` is.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// A command that runs in `directory` as the servers' user, untouched by `PG…` variables and
    /// by a Ctrl-C meant for us.
    pub(super) fn command(&self, program: impl AsRef<Path>, directory: &Path) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(directory).stdin(Stdio::null()).process_group(0).env("LC_ALL", "C");
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PG") {
                command.env_remove(name);
            }
        }
        if let Some(Account { uid, gid }) = self.account {
            command.uid(uid).gid(gid);
        }
        command
    }

    /// Gives a file or directory to the servers' user.
    pub(super) fn hand_over(&self, path: &Path) -> std::io::Result<()> {
        match self.account {
            Some(Account { uid, gid }) => std::os::unix::fs::chown(path, Some(uid), Some(gid)),
            None => Ok(()),
        }
    }
}

fn on_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // Follow links: psql and pgbench are beside the real initdb.
    std::env::split_paths(&path)
        .filter_map(|directory| {
            Some(directory.join("initdb").canonicalize().ok()?.parent()?.into())
        })
        .collect()
}

fn from_pg_config() -> Option<PathBuf> {
    output_of(Command::new("pg_config").arg("--bindir")).map(PathBuf::from)
}

fn from_packages() -> impl Iterator<Item = PathBuf> {
    PACKAGE_LOCATIONS.into_iter().flat_map(|(parent, prefix)| {
        (std::fs::read_dir(parent).into_iter().flatten().flatten())
            .filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
            .map(|entry| entry.path().join("bin"))
    })
}

fn supported_version(directory: &Path) -> Option<u32> {
    let banner = output_of(Command::new(directory.join("postgres")).arg("--version"))?;
    major_version(&banner).filter(|&v| v >= OLDEST_VERSION && directory.join("initdb").is_file())
}

fn major_version(banner: &str) -> Option<u32> {
    banner.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

fn unprivileged_account() -> Result<Option<Account>, LaunchError> {
    if !rustix::process::geteuid().is_root() {
        return Ok(None);
    }
    let id = |flag, user| output_of(Command::new("id").args([flag, user]))?.parse().ok();
    let account = ["nobody", "postgres"]
        .into_iter()
        .find_map(|user| Some(Account { uid: id("-u", user)?, gid: id("-g", user)? }));
    account.map(Some).ok_or(LaunchError::NoAccount)
}

fn output_of(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::major_version;

    #[test]
    fn reads_the_major_version_of_releases_and_betas() {
        assert_eq!(major_version("postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)"), Some(15));
        assert_eq!(major_version("postgres (PostgreSQL) 19beta1"), Some(19));
        assert_eq!(major_version("postgres"), None);
    }
}
