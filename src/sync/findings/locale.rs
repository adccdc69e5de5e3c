//! The two databases' default collations and character classes.

use super::server::Server;
use crate::pg::quote_ident;
use crate::sync::model::{Locale, Problem, ProblemKind, Result};
use crate::sync::shapes;

/// The order of these words tells libraries apart that have a locale of the same name: musl from glibc,
/// and glibc before 2.28 from later.
const SAMPLE: &str = "SELECT ARRAY(SELECT word
    FROM unnest('{a,A,b,B,ab,a c,a-c,a_c,_b,1-1,11,1.2,2,10,$,+}'::text[]) word ORDER BY word)";

pub async fn compare(source: &Server, target: &Server) -> Result<Option<Problem>> {
    let (wanted, actual) =
        (shapes::locale(&source.session).await?, shapes::locale(&target.session).await?);
    let (a, b) = (
        source.session.query_one(SAMPLE, &[]).await?,
        target.session.query_one(SAMPLE, &[]).await?,
    );
    let sort_alike = a.get::<_, Vec<&str>>(0) == b.get::<_, Vec<&str>>(0);
    Ok(difference(&wanted, &actual, sort_alike, &target.database))
}

fn difference(
    wanted: &Locale,
    actual: &Locale,
    sort_alike: bool,
    database: &str,
) -> Option<Problem> {
    let problem = |cause, remedy| Some(Problem::new(ProblemKind::Locale, None, cause, remedy));
    let changes = match (order(wanted) == order(actual), case(wanted) == case(actual)) {
        (true, true) if sort_alike => return None,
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
            options_in_utf8(wanted)
        ),
    )
}

/// What decides the order of text. `None` is the order of code points.
fn order(locale: &Locale) -> Option<(char, String, Option<&str>)> {
    let name = match locale.provider {
        'b' => return None,
        'i' => match without_encoding(name(locale)).as_str() {
            // English adds nothing to ICU's root collation.
            "" | "und" | "root" | "en" | "en-us" => String::new(),
            other => other.to_owned(),
        },
        _ if matches!(language(&locale.collate).as_str(), "c" | "posix") => return None,
        _ => without_encoding(&locale.collate),
    };
    Some((locale.provider, name, locale.rules.as_deref()))
}

/// What decides the case of letters, with `None` for ASCII's rules; and whether text search,
/// which asks the C library under any provider, knows other letters.
fn case(locale: &Locale) -> (Option<(char, String)>, bool) {
    let name = if locale.provider == 'c' { &locale.ctype } else { name(locale) };
    let rules = match (locale.provider, language(name)) {
        ('b', _) => name.replace('-', ""),
        // Only these have rules of their own.
        (_, language) if ["tr", "az", "lt", "el"].contains(&language.as_str()) => language,
        _ => String::new(),
    };
    let is_ascii = locale.provider != 'i' && is_c(name);
    ((!is_ascii).then_some((locale.provider, rules)), !is_c(&locale.ctype))
}

/// The options of CREATE DATABASE that give this locale in UTF-8.
fn options_in_utf8(locale: &Locale) -> String {
    let [collate, ctype] = [&locale.collate, &locale.ctype].map(|name| {
        match is_c(name) || locale.encoding == "UTF8" {
            true => name.clone(),
            false => format!("{}.UTF-8", name.split(['.', '@']).next().unwrap_or(name)),
        }
    });
    let utf8 = Locale { collate, ctype, encoding: "UTF8".into(), ..locale.clone() };
    format!("TEMPLATE template0 {}", utf8.options())
}

impl std::fmt::Display for Locale {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.provider {
            'i' => write!(f, "ICU {}", name(self))?,
            'b' => write!(f, "builtin {}", name(self))?,
            _ if self.collate == self.ctype => return write!(f, "libc {}", self.ctype),
            _ => write!(f, "libc {}", self.collate)?,
        }
        let rules = self.rules.as_ref().map(|rules| format!(", rules {rules}"));
        write!(f, " (LC_CTYPE {}{})", self.ctype, rules.unwrap_or_default())
    }
}

/// ICU's or the built-in provider's.
fn name(locale: &Locale) -> &str {
    locale.locale.as_deref().unwrap_or_default()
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
        Locale { provider: 'c', collate: collate.into(), ctype: ctype.into(), ..Locale::default() }
    }

    fn of(provider: char, name: &str) -> Locale {
        Locale { provider, locale: Some(name.into()), ..libc("C", "C") }
    }

    /// The same locale stands for one in two libraries.
    fn cause(wanted: &Locale, actual: &Locale) -> Option<String> {
        difference(wanted, actual, wanted != actual, "app").map(|problem| problem.cause)
    }

    #[test]
    fn other_names_for_the_same_behaviour_are_no_difference() {
        for (a, b) in [
            (libc("C", "C"), libc("POSIX", "POSIX")),
            (libc("C", "C"), of('b', "C")),
            (libc("C", "en_US.UTF-8"), libc("C.UTF-8", "C.utf8")),
            (libc("de_DE.UTF-8", "de_DE.UTF-8"), libc("de_DE.utf8", "de_DE@euro")),
            (of('i', "en_US"), of('i', "und")),
        ] {
            assert_eq!(cause(&a, &b), None);
        }
    }

    #[test]
    fn a_difference_says_whether_order_or_case_changes() {
        let english = libc("en_US.UTF-8", "en_US.UTF-8");
        for (a, b, end) in [
            (&libc("C", "C"), &libc("C.UTF-8", "C.UTF-8"), "text search do beyond ASCII"),
            (&libc("C", "tr_TR.UTF-8"), &libc("C", "C.UTF-8"), "text search do beyond ASCII"),
            (&english, &libc("C.UTF-8", "C.UTF-8"), "changes the order of text"),
            (&of('i', "sv"), &of('i', "en"), "changes the order of text"),
            (&of('i', "en-US"), &english, "lower and ILIKE do beyond ASCII"),
            (&english, &english, "sort text differently under libc en_US.UTF-8"),
        ] {
            let cause = cause(a, b).unwrap();
            assert!(cause.ends_with(end), "{cause}");
        }
    }

    #[test]
    fn the_remedy_for_another_encoding_names_the_locale_in_utf8() {
        let options = options_in_utf8(&libc("de_DE.ISO-8859-1", "C"));
        assert!(options.ends_with("LC_COLLATE 'de_DE.UTF-8' LC_CTYPE 'C' ENCODING 'UTF8'"));
    }
}
