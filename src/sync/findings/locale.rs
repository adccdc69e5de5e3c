//! The two databases' default collations and character classes.

use super::server::Server;
use crate::pg::{quote_ident, quote_literal};
use crate::sync::model::{Problem, ProblemKind, SyncError};

/// Columns that only some versions have are read through JSON. The sample's order tells libraries
/// apart that have a locale of the same name: musl from glibc, and glibc before 2.28 from later.
const FACTS: &str = "
    SELECT datlocprovider::text, datcollate::text, datctype::text,
        coalesce(to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale', ''),
        to_jsonb(d) ->> 'daticurules', pg_encoding_to_char(encoding) = 'UTF8',
        ARRAY(SELECT word FROM unnest('{a,A,b,B,ab,a c,a-c,a_c,_b,1-1,11,1.2,2,10,$,+}'::text[]) word ORDER BY word)
    FROM pg_database d WHERE datname = current_database()";

#[derive(Clone, Copy, Default, PartialEq)]
enum Provider {
    #[default]
    Libc,
    Icu,
    Builtin,
}

#[derive(Clone, Default)]
struct Locale {
    provider: Provider,
    collate: String,
    ctype: String,
    /// ICU's or the built-in provider's.
    name: String,
    icu_rules: Option<String>,
    is_utf8: bool,
    sorted_sample: Vec<String>,
}

pub async fn compare(source: &Server, target: &Server) -> Result<Option<Problem>, SyncError> {
    let (wanted, actual) = (Locale::read(source).await?, Locale::read(target).await?);
    Ok(difference(&wanted, &actual, &target.database))
}

fn difference(wanted: &Locale, actual: &Locale, database: &str) -> Option<Problem> {
    let problem =
        |cause, remedy| Some(Problem { kind: ProblemKind::Locale, table: None, cause, remedy });
    let changes = match (wanted.order() == actual.order(), wanted.case() == actual.case()) {
        (true, true) if wanted.sorted_sample == actual.sorted_sample => return None,
        (true, true) => {
            return problem(
                format!("the two servers' libraries sort text differently under {wanted}"),
                "Run the target on the source's operating system and release.".into(),
            );
        }
        (false, true) => "the order of text",
        (true, false) => "what upper, lower, ILIKE and text search do beyond ASCII",
        (false, false) => "the order of text, and what upper, lower and ILIKE do beyond ASCII",
    };
    problem(
        format!(
            "the default locale is {wanted} on the source and {actual} on the target, which changes {changes}"
        ),
        format!(
            "A database's locale is fixed, so point --target at a new one, after `freshgate uninstall` \
             if Freshgate has run on this one. On the target, run: CREATE DATABASE {} {}",
            quote_ident(&format!("{database}_new")),
            wanted.options()
        ),
    )
}

impl Locale {
    async fn read(server: &Server) -> Result<Self, SyncError> {
        let row = server.session.query_one(FACTS, &[]).await?;
        Ok(Self {
            provider: match row.get(0) {
                "i" => Provider::Icu,
                "b" => Provider::Builtin,
                _ => Provider::Libc,
            },
            collate: row.get(1),
            ctype: row.get(2),
            name: row.get(3),
            icu_rules: row.get(4),
            is_utf8: row.get(5),
            sorted_sample: row.get(6),
        })
    }

    /// What decides the order of text. `None` is the order of code points.
    fn order(&self) -> Option<(Provider, String, Option<&str>)> {
        let name = match self.provider {
            Provider::Builtin => return None,
            Provider::Libc if matches!(language(&self.collate).as_str(), "c" | "posix") => {
                return None;
            }
            Provider::Libc => without_encoding(&self.collate),
            Provider::Icu => match without_encoding(&self.name).as_str() {
                // English adds nothing to ICU's root collation.
                "" | "und" | "root" | "en" | "en-us" => String::new(),
                other => other.to_owned(),
            },
        };
        Some((self.provider, name, self.icu_rules.as_deref()))
    }

    /// What decides the case of letters, with `None` for ASCII's rules; and whether text search,
    /// which asks the C library under any provider, knows other letters.
    fn case(&self) -> (Option<(Provider, String)>, bool) {
        let name = if self.provider == Provider::Libc { &self.ctype } else { &self.name };
        let rules = match (self.provider, language(name)) {
            (Provider::Builtin, _) => name.replace('-', ""),
            // Only these have rules of their own.
            (_, language) if ["tr", "az", "lt", "el"].contains(&language.as_str()) => language,
            _ => String::new(),
        };
        let is_ascii = self.provider != Provider::Icu && is_c(name);
        ((!is_ascii).then_some((self.provider, rules)), !is_c(&self.ctype))
    }

    /// The options of CREATE DATABASE that give this locale in UTF-8.
    fn options(&self) -> String {
        let in_utf8 = |name: &str| {
            if self.is_utf8 || is_c(name) {
                return quote_literal(name);
            }
            quote_literal(&format!("{}.UTF-8", name.split(['.', '@']).next().unwrap_or(name)))
        };
        let name = quote_literal(&self.name);
        let provider = match self.provider {
            Provider::Libc => "libc".to_owned(),
            Provider::Icu => format!("icu ICU_LOCALE {name}"),
            Provider::Builtin => format!("builtin BUILTIN_LOCALE {name}"),
        };
        let rules = self.icu_rules.as_ref().map(|it| format!(" ICU_RULES {}", quote_literal(it)));
        format!(
            "TEMPLATE template0 ENCODING 'UTF8' LOCALE_PROVIDER {provider}{} LC_COLLATE {} LC_CTYPE {}",
            rules.unwrap_or_default(),
            in_utf8(&self.collate),
            in_utf8(&self.ctype)
        )
    }
}

impl std::fmt::Display for Locale {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.provider {
            Provider::Libc if self.collate == self.ctype => {
                return write!(f, "libc {}", self.ctype);
            }
            Provider::Libc => write!(f, "libc {}", self.collate)?,
            Provider::Icu => write!(f, "ICU {}", self.name)?,
            Provider::Builtin => write!(f, "builtin {}", self.name)?,
        }
        let rules = self.icu_rules.as_ref().map(|rules| format!(", rules {rules}"));
        write!(f, " (LC_CTYPE {}{})", self.ctype, rules.unwrap_or_default())
    }
}

fn is_c(name: &str) -> bool {
    matches!(name, "C" | "POSIX")
}

fn language(name: &str) -> String {
    name.split(['_', '-', '.', '@']).next().unwrap_or(name).to_ascii_lowercase()
}

/// `en_US.UTF-8`, `en_US.utf8` and `en-US` all give `en-us`.
fn without_encoding(name: &str) -> String {
    let (base, modifier) = name.split_at(name.find('@').unwrap_or(name.len()));
    let base = base.split('.').next().unwrap_or(base);
    let modifier = if modifier == "@euro" { "" } else { modifier };
    format!("{base}{modifier}").replace('_', "-").to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn libc(collate: &str, ctype: &str) -> Locale {
        Locale { collate: collate.into(), ctype: ctype.into(), is_utf8: true, ..Locale::default() }
    }

    fn of(provider: Provider, name: &str) -> Locale {
        Locale { provider, name: name.into(), ..libc("C", "C") }
    }

    fn cause(wanted: &Locale, actual: &Locale) -> Option<String> {
        difference(wanted, actual, "app").map(|problem| problem.cause)
    }

    #[test]
    fn other_names_for_the_same_behaviour_are_no_difference() {
        for (a, b) in [
            (libc("C", "C"), libc("POSIX", "POSIX")),
            (libc("C", "C"), of(Provider::Builtin, "C")),
            (libc("C", "en_US.UTF-8"), libc("C.UTF-8", "C.utf8")),
            (libc("de_DE.UTF-8", "de_DE.UTF-8"), libc("de_DE.utf8", "de_DE@euro")),
            (of(Provider::Icu, "en_US"), of(Provider::Icu, "und")),
        ] {
            assert_eq!(cause(&a, &b), None);
        }
    }

    #[test]
    fn a_difference_says_whether_order_or_case_changes() {
        let english = libc("en_US.UTF-8", "en_US.UTF-8");
        let on_musl = Locale { sorted_sample: vec!["A".into()], ..english.clone() };
        for (a, b, end) in [
            (&libc("C", "C"), &libc("C.UTF-8", "C.UTF-8"), "text search do beyond ASCII"),
            (&libc("C", "tr_TR.UTF-8"), &libc("C", "C.UTF-8"), "text search do beyond ASCII"),
            (&english, &libc("C.UTF-8", "C.UTF-8"), "changes the order of text"),
            (&of(Provider::Icu, "sv"), &of(Provider::Icu, "en"), "changes the order of text"),
            (&of(Provider::Icu, "en-US"), &english, "lower and ILIKE do beyond ASCII"),
            (&english, &on_musl, "sort text differently under libc en_US.UTF-8"),
        ] {
            let cause = cause(a, b).unwrap();
            assert!(cause.ends_with(end), "{cause}");
        }
    }

    #[test]
    fn the_remedy_for_another_encoding_names_the_locale_in_utf8() {
        let latin = Locale { is_utf8: false, ..libc("de_DE.ISO-8859-1", "C") };
        assert!(latin.options().ends_with("LC_COLLATE 'de_DE.UTF-8' LC_CTYPE 'C'"));
    }
}
