//! Connection service files, `pg_service.conf`.

use std::path::{Path, PathBuf};

use super::syntax::Pairs;
use super::{Env, UrlError};

/// libpq has one of these built in: Debian's, Red Hat's, or that of a build from source.
const SYSTEM_DIRECTORIES: &[&str] =
    &["/etc/postgresql-common", "/etc/sysconfig/pgsql", "/etc", "/usr/local/pgsql/etc"];

/// The parameters of the service `name`, from the user's file or else the system's.
pub fn pairs(name: &str, in_home: Option<PathBuf>, env: Env) -> Result<Pairs, UrlError> {
    let own = env("PGSERVICEFILE").map(PathBuf::from).or(in_home.filter(|path| path.exists()));
    let named = env("PGSYSCONFDIR");
    let directories = named.as_deref().map_or(SYSTEM_DIRECTORIES.to_vec(), |named| vec![named]);
    let system = directories.iter().map(|directory| Path::new(directory).join("pg_service.conf"));
    for path in own.into_iter().chain(system.filter(|path| path.exists())) {
        let bytes = std::fs::read(&path).map_err(|error| error.to_string());
        match bytes.and_then(|bytes| section(&encoding_rs::UTF_8.decode(&bytes).0, name)) {
            Ok(None) => {}
            Ok(Some(pairs)) => return Ok(pairs),
            Err(cause) => {
                let remedy = "give a readable file with keyword=value lines under each [name]";
                return Err(UrlError::File { key: "service", path, cause, remedy });
            }
        }
    }
    Err(UrlError::invalid(
        "service",
        "the name of a section in PGSERVICEFILE, ~/.pg_service.conf or PGSYSCONFDIR/pg_service.conf",
    ))
}

fn section(text: &str, name: &str) -> Result<Option<Pairs>, String> {
    let heading = format!("[{name}]");
    let lines = text.lines().map(str::trim).zip(1..);
    let mut lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    if !lines.any(|(line, _)| line.starts_with(&heading)) {
        return Ok(None);
    }
    let pair = |(line, number): (&str, usize)| match line.split_once('=') {
        _ if line.starts_with("ldap") => Err(format!("line {number} asks for a look-up in LDAP")),
        Some(("service", _)) => Err(format!("line {number} names another service")),
        Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
        None => Err(format!("line {number} has no =")),
    };
    lines
        .take_while(|(line, _)| !line.starts_with('['))
        .map(pair)
        .collect::<Result<_, _>>()
        .map(Some)
}
