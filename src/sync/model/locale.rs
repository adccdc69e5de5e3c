//! A database's default collation and encoding, and in what two of them behave differently.
//!
//! Names are too fine a test: `en_US.UTF-8` and `C.UTF-8` sort differently, but agree on what is a
//! letter and on its case.

use serde::{Deserialize, Serialize};

use crate::pg::quote_literal;

/// This is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Locale {
    /// `datlocprovider`: libc, ICU or builtin.
    pub provider: char,
    /// Unless the provider is libc.
    pub locale: Option<String>,
    pub rules: Option<String>,
    pub collate: String,
    pub ctype: String,
    pub encoding: String,
    /// Whether text search takes lower case from the provider, and not from `ctype`.
    pub searches_by_provider: bool,
}

/// What a result can depend on, apart from the row. The queries in `target/portability/` name these.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aspect {
    /// Which characters are letters, and their upper and lower case.
    Case,
    /// Only that texts which are unequal without their case on the source stay so.
    Distinctness,
    Order,
    /// How text search splits and folds words.
    Words,
    /// The bytes of a text.
    Bytes,
    Oids,
    /// Anything that a function which is not immutable may read.
    Session,
}

/// The ways in which locales treat letters. Some languages have rules of their own, as for `I`.
#[derive(PartialEq)]
enum Letters {
    Ascii,
    /// One character maps to one.
    Simple(Option<String>),
    Icu(Option<String>),
    /// The builtin provider's PG_UNICODE_FAST.
    Full,
}

impl Locale {
    /// Whether the source, which has this locale, and the `target` can disagree in that.
    pub fn differs(&self, target: &Self, aspect: Aspect) -> bool {
        match aspect {
            Aspect::Case => self.letters() != target.letters(),
            Aspect::Distinctness => {
                self.letters() == Letters::Ascii && target.letters() != Letters::Ascii
            }
            Aspect::Order => self.order() != target.order(),
            Aspect::Words => self.words() != target.words(),
            Aspect::Bytes => self.bytes() != target.bytes(),
            Aspect::Oids | Aspect::Session => true,
        }
    }

    /// As the options of CREATE DATABASE.
    pub fn options(&self) -> String {
        let quoted = |text: &Option<String>| quote_literal(text.as_deref().unwrap_or_default());
        let mut options = match self.provider {
            'i' => format!("LOCALE_PROVIDER icu ICU_LOCALE {}", quoted(&self.locale)),
            'b' => format!("LOCALE_PROVIDER builtin BUILTIN_LOCALE {}", quoted(&self.locale)),
            _ => "LOCALE_PROVIDER libc".to_owned(),
        };
        if self.rules.is_some() {
            options += &format!(" ICU_RULES {}", quoted(&self.rules));
        }
        let [collate, ctype, encoding] =
            [&self.collate, &self.ctype, &self.encoding].map(|name| quote_literal(name));
        format!("{options} LC_COLLATE {collate} LC_CTYPE {ctype} ENCODING {encoding}")
    }

    fn letters(&self) -> Letters {
        match (self.provider, self.locale.as_deref().unwrap_or_default()) {
            ('i', locale) => Letters::Icu(language(locale, &["tr", "az", "lt", "el", "nl", "hy"])),
            ('b', "C") => Letters::Ascii,
            ('b', "PG_UNICODE_FAST") => Letters::Full,
            ('b', _) => Letters::Simple(None),
            _ => self.libc_letters(),
        }
    }

    fn libc_letters(&self) -> Letters {
        match self.ctype.as_str() {
            "C" | "POSIX" => Letters::Ascii,
            ctype => Letters::Simple(language(ctype, &["tr", "az", "crh", "ku", "tt"])),
        }
    }

    fn words(&self) -> [Letters; 2] {
        let folding = if self.searches_by_provider { self.letters() } else { self.libc_letters() };
        [self.libc_letters(), folding]
    }

    /// Equal for locales that sort alike.
    fn order(&self) -> String {
        let (name, modifier) = self.collate.split_once('@').unwrap_or((&self.collate, ""));
        let name = name.split('.').next().unwrap_or_default();
        match self.provider {
            'i' => {
                let locale = self.locale.as_deref().unwrap_or_default();
                format!("icu {} {:?}", locale.to_lowercase().replace('_', "-"), self.rules)
            }
            'c' if !matches!(name, "C" | "POSIX") => format!("libc {name} {modifier}"),
            // The bytes of LATIN1 are in the order of their code points too.
            _ => format!("bytes {}", self.bytes().replace("LATIN1", "UTF8")),
        }
    }

    /// Text from SQL_ASCII is passed on as it is.
    fn bytes(&self) -> &str {
        if self.encoding == "SQL_ASCII" { "UTF8" } else { &self.encoding }
    }
}

/// The locale's language, if it is among the `special` ones.
fn language(locale: &str, special: &[&str]) -> Option<String> {
    let language = locale.split(['_', '-', '.', '@']).next()?.to_lowercase();
    special.contains(&language.as_str()).then_some(language)
}

#[cfg(test)]
mod tests {
    use super::Aspect::*;
    use super::*;

    fn locale(name: &str) -> Locale {
        let icu = name.strip_prefix("icu ").map(str::to_owned);
        let libc = if icu.is_some() { "en_US.UTF-8" } else { name };
        Locale {
            provider: if icu.is_some() { 'i' } else { 'c' },
            locale: icu,
            collate: libc.into(),
            ctype: libc.into(),
            encoding: "UTF8".into(),
            ..Locale::default()
        }
    }

    #[test]
    fn locales_differ_by_what_they_do() {
        for (source, target, expected) in [
            ("en_US.UTF-8", "en_US.utf8", &[][..]),
            ("icu en_US", "icu en-US", &[]),
            ("en_US.UTF-8", "C.UTF-8", &[Order]),
            ("C", "C.UTF-8", &[Case, Distinctness, Words]),
            ("tr_TR.UTF-8", "de_DE.UTF-8", &[Case, Order, Words]),
            ("icu en-US", "en_US.UTF-8", &[Case, Order]),
        ] {
            let mut found = vec![Case, Distinctness, Order, Words, Bytes];
            found.retain(|aspect| locale(source).differs(&locale(target), *aspect));
            assert_eq!(found, expected, "{source} and {target}");
        }
    }
}
