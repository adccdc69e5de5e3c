//! The value of the setting `search_path`.

use crate::pg::quote_literal;

/// As SET takes it.
pub fn as_sql(path: &str) -> String {
    let names = Vec::from_iter(parse(path).iter().map(|name| quote_literal(name)));
    if names.is_empty() { "''".into() } else { names.join(", ") }
}

/// Its schemas, in order.
pub fn parse(path: &str) -> Vec<String> {
    let (mut names, mut name, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut characters = path.chars().peekable();
    while let Some(c) = characters.next() {
        match c {
            '"' if is_quoted && characters.next_if_eq(&'"').is_some() => name.push('"'),
            '"' => is_quoted = !is_quoted,
            c if is_quoted => name.push(c),
            ',' => names.push(std::mem::take(&mut name)),
            c if c.is_ascii_whitespace() => {}
            c => name.push(c.to_ascii_lowercase()),
        }
    }
    names.push(name);
    names.retain(|name| !name.is_empty());
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_read_and_written_as_postgresql_does() {
        assert_eq!(parse(r#""$user",Public , "A, ""b""""#), ["$user", "public", r#"A, "b""#]);
        assert_eq!(as_sql(r#""$user", "it's""#), "'$user', 'it''s'");
        assert_eq!(as_sql(r#""""#), "''");
    }
}
