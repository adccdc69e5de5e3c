//! libpq's two connection string forms, read into keywords and values.
//!
//! tokio-postgres has a parser too, but it knows neither `verify-full` nor certificate files.
//! No error here repeats a value, because a mistyped string may have its password anywhere.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::UrlError;

/// The keywords that we honour, each with the variable that supplies its default.
const KEYWORDS: &[(&str, Option<&str>)] = &[
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("passfile", Some("PGPASSFILE")),
    ("dbname", Some("PGDATABASE")),
    ("options", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("channel_binding", Some("PGCHANNELBINDING")),
];

/// Keywords that are common in pasted strings, and whose effect Freshgate sets for itself.
const IGNORED: &[&str] = &[
    "application_name",
    "client_encoding",
    "fallback_application_name",
    "gssencmode",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "sslsni",
    "target_session_attrs",
    "tcp_user_timeout",
];

pub type Keywords = BTreeMap<String, String>;

/// Parses `text` and fills what it leaves out from `env`.
pub fn parse(text: &str, env: impl Fn(&str) -> Option<String>) -> Result<Keywords, UrlError> {
    let text = text.trim();
    let url = text.strip_prefix("postgresql://").or_else(|| text.strip_prefix("postgres://"));
    let mut keywords = match url {
        Some(rest) => parse_url(rest)?,
        None if text.split('=').next().is_some_and(is_keyword) && text.contains('=') => {
            parse_pairs(text)?
        }
        None => return Err(UrlError::Form),
    };
    keywords.retain(|key, value| !value.is_empty() && !IGNORED.contains(&key.as_str()));
    if let Some(key) = keywords.keys().find(|key| KEYWORDS.iter().all(|(known, _)| known != key)) {
        let known = KEYWORDS.iter().map(|(key, _)| *key).collect::<Vec<_>>().join(", ");
        return Err(UrlError::Keyword { key: key.clone(), known });
    }
    for (key, variable) in KEYWORDS {
        if let Some(value) = variable.and_then(&env).filter(|value| !value.is_empty()) {
            keywords.entry((*key).to_owned()).or_insert(value);
        }
    }
    Ok(keywords)
}

fn is_keyword(text: &str) -> bool {
    text.trim().chars().all(|c| c.is_ascii_alphabetic() || c == '_')
}

fn parse_url(rest: &str) -> Result<Keywords, UrlError> {
    let mut keywords = Keywords::new();
    let mut set = |key: &str, value: &str| {
        let value = percent_decode_str(value).decode_utf8().map_err(|_| UrlError::Escape)?;
        keywords.insert(key.to_owned(), value.into_owned());
        Ok::<(), UrlError>(())
    };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    if address.contains(',') {
        return Err(UrlError::ManyHosts);
    }
    let (host, port) = match address.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.trim_start_matches(':')),
        None => address.split_once(':').unwrap_or((address, "")),
    };
    if login.is_empty() && dbname.contains('@') {
        return Err(UrlError::Escape);
    }
    let parts = [("user", user), ("password", password), ("host", host), ("port", port)];
    for (key, value) in parts.into_iter().chain([("dbname", dbname)]) {
        set(key, value)?;
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) =
            pair.split_once('=').filter(|(key, _)| is_keyword(key)).ok_or(UrlError::Escape)?;
        set(key, value)?;
    }
    Ok(keywords)
}

fn parse_pairs(mut text: &str) -> Result<Keywords, UrlError> {
    let mut keywords = Keywords::new();
    while !text.is_empty() {
        let (key, rest) =
            text.split_once('=').filter(|(key, _)| is_keyword(key)).ok_or(UrlError::Form)?;
        let mut chars = rest.trim_start().chars();
        let quoted = chars.as_str().starts_with('\'') && chars.next().is_some();
        let mut value = String::new();
        loop {
            match chars.next() {
                Some('\\') => value.extend(chars.next()),
                Some('\'') if quoted => break,
                Some(c) if quoted || !c.is_whitespace() => value.push(c),
                None if quoted => return Err(UrlError::Form),
                _ => break,
            }
        }
        keywords.insert(key.trim().to_owned(), value);
        text = chars.as_str().trim_start();
    }
    Ok(keywords)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flat(text: &str) -> String {
        let env = |name: &str| (name == "PGPASSWORD").then(|| "env".to_owned());
        let pairs = parse(text, env).unwrap().into_iter().map(|(k, v)| format!("{k}={v}"));
        pairs.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn both_forms_parse() {
        assert_eq!(
            flat("postgres://a%40b:p@ss@[::1]:5/app?sslmode=verify-full&application_name=x"),
            "dbname=app host=::1 password=p@ss port=5 sslmode=verify-full user=a@b"
        );
        assert_eq!(flat("postgresql:///app?host=/run/pg"), "dbname=app host=/run/pg password=env");
        assert_eq!(flat(r"host = h password='a \'b' port=1"), "host=h password=a 'b port=1");
    }

    #[test]
    fn errors_never_repeat_a_password() {
        for text in ["mysql://u:secret@h/d", "postgres://u:secret/x@h/d", "postgres://u:a?secret@h"]
        {
            assert!(!parse(text, |_| None).unwrap_err().to_string().contains("secret"), "{text}");
        }
    }
}
