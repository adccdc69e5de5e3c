//! The TOML file.

use std::char::REPLACEMENT_CHARACTER;
use std::io::Read;
use std::num::NonZeroU32;
use std::path::Path;

use serde::de::{self, Deserialize, Deserializer};

use super::ConfigError;
use super::mistake::Mistake;
use crate::sql::{Acceleration, Period, Staleness};
use crate::{admin, catalog, proxy, sync};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// What the file sets. Keys that have a flag stay text, to be checked like the flag.
#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub source: Option<String>,
    pub target: Option<String>,
    #[serde(deserialize_with = "text_or_list")]
    pub tables: Option<String>,
    #[serde(deserialize_with = "text_or_list")]
    pub exclude: Option<String>,
    pub schema: Option<String>,
    pub writes: Option<String>,
    #[serde(deserialize_with = "text_or_port")]
    pub listen: Option<String>,
    #[serde(deserialize_with = "text_or_port")]
    pub http: Option<String>,
    pub pool: Option<String>,
    pub location: Option<String>,
    pub follow: Option<String>,
    pub primary: Option<String>,
    #[serde(deserialize_with = "one_or_several")]
    pub replica: Vec<String>,
    pub state_dir: Option<String>,
    pub tls_cert: Option<String>,
    pub tls_key: Option<String>,
    pub log_level: Option<String>,
    pub waitfordata: Option<Period>,
    pub max_staleness: Option<Staleness>,
    pub acceleration: Option<Acceleration>,
    pub tableless_delay: Option<bool>,
    pub proxy: proxy::Settings,
    #[serde(deserialize_with = "address_or_section")]
    pub route: Route,
    pub catalog: catalog::Settings,
    pub sync: sync::Settings,
    pub dashboard: admin::Settings,
}

/// The `[route]` section.
#[derive(Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    #[serde(deserialize_with = "text_or_port")]
    pub listen: Option<String>,
    pub waitfordata: Option<Period>,
    pub max_failbacks: Option<NonZeroU32>,
}

impl File {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let bytes = read_bounded(path)
            .map_err(|cause| ConfigError::Unreadable { path: path.to_owned(), cause })?;
        let mut file = Self::parse(&bytes).map_err(|mistake| {
            let Mistake { line, problem, hint } = mistake;
            ConfigError::File { path: path.to_owned(), line, problem, hint }
        })?;
        // Relative to the file, so that it means the same wherever the program is started.
        let directory = path.parent().unwrap_or(path);
        for value in [&mut file.state_dir, &mut file.tls_cert, &mut file.tls_key] {
            if let Some(value) = value.as_mut().filter(|value| !value.is_empty()) {
                *value = directory.join(&*value).to_string_lossy().into_owned();
            }
        }
        Ok(file)
    }

    /// The bytes are UTF-8, unless a byte order mark says UTF-16.
    fn parse(bytes: &[u8]) -> Result<Self, Mistake> {
        let text = &encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        let file = toml::from_str(text).map_err(|error| Mistake::explain(text, &error))?;
        // Undecodable bytes are in a value if the file means something else without them.
        let meaning = |text: &str| text.parse::<toml::Table>().ok();
        if meaning(text) != meaning(&text.replace(REPLACEMENT_CHARACTER, "")) {
            let is_damaged =
                |line: &str| line.contains(REPLACEMENT_CHARACTER) && !line.trim().starts_with('#');
            return Err(Mistake {
                line: text.lines().position(is_damaged).unwrap_or_default() + 1,
                problem: "a value is neither UTF-8 nor UTF-16".into(),
                hint: "Save the file as UTF-8.".into(),
            });
        }
        Ok(file)
    }
}

fn read_bounded(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(std::io::Error::other(format!("it is over {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(bytes)
}

fn text_or_list<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let text = match toml::Value::deserialize(from)? {
        toml::Value::String(text) => Some(text),
        list => list.try_into::<Vec<String>>().ok().map(|items| items.join(",")),
    };
    text.map(Some).ok_or_else(|| de::Error::custom(r#"expected a list like ["public.*"]"#))
}

fn one_or_several<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    match toml::Value::deserialize(from)? {
        toml::Value::String(text) => Ok(vec![text]),
        list => list.try_into().map_err(|_| de::Error::custom("expected a list of URLs")),
    }
}

/// TOML lets `route` be a key or a section, but not both. So the section has a key for the address.
fn address_or_section<'de, D: Deserializer<'de>>(from: D) -> Result<Route, D::Error> {
    struct Either;
    impl<'de> de::Visitor<'de> for Either {
        type Value = Route;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str(r#"an address like "127.0.0.1:6544", or a [section]"#)
        }

        fn visit_str<E>(self, address: &str) -> Result<Route, E> {
            Ok(Route { listen: Some(address.to_owned()), ..Route::default() })
        }

        fn visit_i64<E: de::Error>(self, port: i64) -> Result<Route, E> {
            self.visit_str(&port.to_string())
        }

        fn visit_map<A: de::MapAccess<'de>>(self, section: A) -> Result<Route, A::Error> {
            Route::deserialize(de::value::MapAccessDeserializer::new(section))
        }
    }
    from.deserialize_any(Either)
}

fn text_or_port<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match toml::Value::deserialize(from)? {
        toml::Value::String(text) => Ok(Some(text)),
        toml::Value::Integer(port) => Ok(Some(port.to_string())),
        _ => Err(de::Error::custom(r#"expected an address like "127.0.0.1:6543""#)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::mistake::examples;

    /// serde lists the keys that it knows when it meets one that it does not.
    fn keys_under(section: &str) -> Vec<String> {
        let error = toml::from_str::<File>(&format!("{section}\nunknown = 1")).err().unwrap();
        error.message().split('`').skip(3).step_by(2).map(str::to_owned).collect()
    }

    #[test]
    fn any_line_end_will_do_and_only_a_comment_may_have_invalid_bytes() {
        for end in ["\n", "\r\n", "\r"].map(str::as_bytes) {
            let parse = |line: &[u8]| File::parse(&[b"# caf\xE9", end, line, end].concat());
            assert_eq!(parse("source = 'é'".as_bytes()).unwrap().source.unwrap(), "é");
            assert_eq!(parse(b"source = '\xE9'").err().unwrap().line, 2);
        }
    }

    #[test]
    fn the_sample_file_names_every_setting() {
        let mut sections = vec![String::new()];
        while let Some(section) = sections.pop() {
            for key in keys_under(&section) {
                let as_section = format!("[{key}]");
                if examples().any(|example| example.section == as_section) {
                    sections.push(as_section);
                } else {
                    assert!(examples().any(|e| e.section == section && e.key == key), "{key}");
                }
            }
        }
    }

    #[test]
    fn the_sample_file_shows_valid_settings_and_the_real_defaults() {
        let sections = |f: File| format!("{:?}", (f.proxy, f.catalog, f.sync, f.dashboard));
        for example in examples() {
            let file =
                File::parse(format!("{}\n{}", example.section, example.line).as_bytes()).unwrap();
            let is_default = sections(file) == sections(File::default());
            let is_example = [
                "tableless_functions",
                "stateless_functions",
                "allowed_hosts",
                "max_memory_megabytes",
            ]
            .contains(&example.key);
            assert!(is_default || is_example, "{}", example.line);
        }
    }
}
