//! Which columns an expression names, as PostgreSQL prints it: key words in upper case, and a name
//! in quotes unless it is all lower case.

/// The names in `sql` that may be columns. In doubt a name counts. `*` stands for the whole row.
fn names(mut sql: &str) -> Vec<String> {
    let (mut names, mut is_other) = (Vec::new(), false);
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    while let Some(first) = sql.chars().next() {
        let length = match first {
            '\'' | '"' => quoted_length(sql, first),
            _ if is_word(first) => sql.find(|c| !is_word(c)).unwrap_or(sql.len()),
            _ if sql.starts_with("::") || sql.starts_with(".*") => 2,
            _ => first.len_utf8(),
        };
        let token;
        (token, sql) = sql.split_at(length);
        let is_name = first == '"' || first == '_' || first.is_ascii_lowercase();
        if token == ".*" {
            names.push("*".to_owned());
        } else if is_name && !is_other && !sql.starts_with(['(', '.']) {
            let bare = token.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
            names.push(bare.unwrap_or(token).replace("\"\"", "\""));
        }
        // What follows these is a type, a field, a method, a collation or an operator class.
        if token != " " {
            is_other = is_name || matches!(token, "::" | "." | "USING" | "COLLATE");
        }
    }
    names
}

fn quoted_length(sql: &str, quote: char) -> usize {
    let mut end = 0;
    while sql[end..].starts_with(quote) {
        end = sql[end + 1..].find(quote).map_or(sql.len(), |at| end + at + 2);
    }
    end
}

/// The first of `columns` that `sql` uses.
pub fn first_used<'a>(sql: &str, columns: &'a [String]) -> Option<&'a String> {
    let names = names(sql);
    columns.iter().find(|column| names.iter().any(|name| name == *column || name == "*"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_may_be_a_column_counts() {
        for (sql, expected) in [
            ("USING hash (id)", &["id"][..]),
            ("USING btree (hash text_pattern_ops DESC) INCLUDE (b)", &["hash", "b"]),
            (r#"USING btree (public.lower("A ""b") COLLATE "C")"#, &["A \"b"]),
            ("((a = 'it''s ssn'::text) AND (b IS NULL))", &["a", "b"]),
            ("((at)::timestamp without time zone AT TIME ZONE zone)", &["at", "zone"]),
            ("RANGE (((home).city), f(t.*))", &["home", "*"]),
            ("\nCASE\n    WHEN a THEN b\n    ELSE 1e3\nEND", &["a", "b"]),
        ] {
            assert_eq!(super::names(sql), expected, "{sql}");
        }
    }
}
