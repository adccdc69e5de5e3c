//! The two forms of a connection string: a URL, and `keyword=value` pairs.

use percent_encoding::percent_decode_str;

use super::UrlError;

/// Keywords with their values, in the order in which they are written.
pub type Pairs = Vec<(String, String)>;

pub fn pairs(text: &str) -> Result<Pairs, UrlError> {
    let text = text.trim();
    match text.strip_prefix("postgresql://").or_else(|| text.strip_prefix("postgres://")) {
        Some(rest) => from_url(rest),
        None => from_words(text),
    }
}

fn is_keyword(text: &str) -> bool {
    text.trim().chars().all(|c| c.is_ascii_alphabetic() || c == '_')
}

fn decode(text: &str) -> Result<String, UrlError> {
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| UrlError::Escape)?.into_owned())
}

/// `keyword=value` in the query of a URL.
fn parameter(text: &str) -> Option<(String, &str)> {
    let (key, value) = text.split_once('=')?;
    Some((decode(key).ok().filter(|key| is_keyword(key))?, value))
}

fn from_url(rest: &str) -> Result<Pairs, UrlError> {
    // A password may contain ? and @, and so the query begins only where a parameter does.
    let mut marks = rest.match_indices('?').map(|(at, _)| at);
    let query_start = marks.find(|at| parameter(&rest[at + 1..]).is_some()).unwrap_or(rest.len());
    let authority_end = rest.find('/').unwrap_or(rest.len()).min(query_start);
    let (login, rest) = match rest[..authority_end].rfind('@') {
        Some(at) => (&rest[..at], &rest[at + 1..]),
        None => ("", rest),
    };
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (address, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    // Most likely a password with a slash in it, which would show in messages as the database.
    if login.is_empty() && address.contains(':') && dbname.contains('@') {
        return Err(UrlError::Escape);
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = address.split(',').map(host_and_port).unzip();
    let (host, port) = (&*hosts.join(","), &*ports.join(","));
    let mut pairs = Pairs::new();
    let parts = [("user", user), ("password", password), ("host", host), ("port", port)];
    for (key, value) in parts.into_iter().chain([("dbname", dbname)]) {
        if !value.is_empty() {
            pairs.push((key.to_owned(), decode(value)?));
        }
    }
    for text in query.split('&').filter(|text| !text.is_empty()) {
        pairs.push(match parameter(text).ok_or(UrlError::Escape)? {
            // JDBC's spelling.
            (key, "true") if key == "ssl" => ("requiressl".into(), "1".into()),
            (key, value) => (key, decode(value)?),
        });
    }
    Ok(pairs)
}

fn host_and_port(address: &str) -> (&str, &str) {
    match address.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.trim_start_matches(':')),
        None => address.split_once(':').unwrap_or((address, "")),
    }
}

fn from_words(mut text: &str) -> Result<Pairs, UrlError> {
    let mut pairs = Pairs::new();
    while !text.is_empty() || pairs.is_empty() {
        let (key, rest) =
            text.split_once('=').filter(|(key, _)| is_keyword(key)).ok_or(UrlError::Form)?;
        let mut chars = rest.trim_start().chars();
        let quoted = chars.as_str().starts_with('\'') && chars.next().is_some();
        let mut value = String::new();
        loop {
            match chars.next() {
                Some('\\') => value.extend(chars.next()),
                Some('\'') if quoted => break,
                Some(c) if quoted || !c.is_ascii_whitespace() => value.push(c),
                None if quoted => return Err(UrlError::Form),
                _ => break,
            }
        }
        pairs.push((key.trim().to_owned(), value));
        text = chars.as_str().trim_start();
    }
    Ok(pairs)
}
