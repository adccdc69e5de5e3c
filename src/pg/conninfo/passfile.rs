//! Passwords from a `.pgpass` file.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::pg::address::{DEFAULT_DIRECTORIES, is_socket};

/// Looks up `[host, port, database, user]`. Like libpq, ignores a file that others can read.
pub fn lookup(path: &Path, wanted: [&str; 4]) -> Option<String> {
    if std::fs::metadata(path).ok()?.permissions().mode() & 0o077 != 0 {
        tracing::warn!(file = ?path, "ignoring a password file that others can read; chmod 600 it");
        return None;
    }
    let bytes = std::fs::read(path).ok()?;
    let (text, _, has_invalid_bytes) = encoding_rs::UTF_8.decode(&bytes);
    let password = find(&text, wanted).filter(|password| !password.is_empty())?;
    if has_invalid_bytes && password.contains(char::REPLACEMENT_CHARACTER) {
        tracing::warn!(file = ?path, "ignoring a password that is not UTF-8; save the file as UTF-8");
        return None;
    }
    Some(password)
}

/// libpq calls its default socket directory localhost. For any other, that name is our last resort.
fn find(text: &str, [host, rest @ ..]: [&str; 4]) -> Option<String> {
    let is_default = DEFAULT_DIRECTORIES.contains(&host);
    first_match(text, &[host, if is_default { "localhost" } else { host }], rest)
        .or_else(|| first_match(text, &["localhost"], rest).filter(|_| is_socket(host)))
}

fn first_match(text: &str, hosts: &[&str], [port, database, user]: [&str; 3]) -> Option<String> {
    let wanted = [hosts, &[port], &[database], &[user]];
    text.lines().filter(|line| !line.starts_with('#')).map(fields).find_map(|fields| {
        let fits = |(field, names): (&String, &[&str])| field == "*" || names.contains(&&**field);
        let fits = fields.iter().zip(wanted).all(fits);
        fields.into_iter().nth(4).filter(|_| fits)
    })
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => field.push(chars.next().unwrap_or('\\')),
            ':' => fields.push(std::mem::take(&mut field)),
            c => field.push(c),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_wins_in_a_file_saved_on_windows() {
        let text = "db:5432:app:ann:a\\:b\r\n# note\r\n*:*:*:ann:other\r\n";
        assert_eq!(find(text, ["db", "5432", "app", "ann"]).unwrap(), "a:b");
        assert_eq!(find(text, ["db", "5433", "app", "ann"]).unwrap(), "other");
        assert_eq!(find(text, ["db", "5432", "app", "bob"]), None);
    }

    #[test]
    fn localhost_stands_for_a_socket_directory() {
        let on = |host, text| find(text, [host, "5432", "app", "ann"]);
        let text = "localhost:*:*:*:local\n/own:*:*:*:own\n*:*:*:*:any";
        assert_eq!(on("/var/run/postgresql", text).unwrap(), "local");
        assert_eq!(on("/own", text).unwrap(), "own");
        assert_eq!(on("/other", "localhost:*:*:*:local").unwrap(), "local");
        assert_eq!(on("remote", "localhost:*:*:*:local"), None);
    }
}
