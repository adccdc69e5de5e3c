//! What to tell someone whose config file is wrong: the line's number, its key and the fix.
//!
//! Never the line itself, which toml's own errors show: it may hold a password.

/// The sample file names every setting, so it tells where a key belongs and how its value looks.
const SAMPLE: &str = include_str!("../../config/freshgate.toml");

#[derive(Debug)]
pub struct Mistake {
    pub line: usize,
    pub problem: String,
    pub hint: String,
}

/// A `#key = value` line of the sample file.
pub struct Example {
    pub section: &'static str,
    pub key: &'static str,
    pub line: &'static str,
}

impl Mistake {
    pub fn explain(text: &str, error: &toml::de::Error) -> Self {
        let offset = error.span().map_or(0, |span| span.start);
        let index = text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        let line = text.lines().nth(index).unwrap_or_default();
        let message = error.message().trim();

        let unknown = message.strip_prefix("unknown field `").and_then(|rest| rest.split_once('`'));
        let (problem, hint) = match (unknown, key_of(line)) {
            (Some((key, _)), _) => (format!("there is no setting {key:?} here"), where_it_is(key)),
            (None, Some(key)) => (format!("{key}: {}", plain(message)), how_to_write(key, line)),
            (None, None) => (plain(message), how_to_write("", line)),
        };
        Self { line: index + 1, problem, hint }
    }
}

fn key_of(line: &str) -> Option<&str> {
    let key = line.split_once(['=', ':'])?.0.trim();
    let is_name = key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    (is_name && !key.is_empty()).then_some(key)
}

/// Replaces serde's names of Rust types.
fn plain(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once("expected ") else { return message.into() };
    let expected = match expected.trim_start_matches("a nonzero ") {
        "u8" | "u16" | "u32" | "u64" | "usize" if expected.contains("nonzero") => {
            "a whole number above 0"
        }
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number, not negative",
        "f32" | "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        _ if expected.starts_with("struct ") => "a [section]",
        _ => expected,
    };
    format!("{found}expected {expected}")
}

pub fn examples() -> impl Iterator<Item = Example> {
    let mut section = "";
    SAMPLE.lines().filter_map(move |line| {
        if line.starts_with('[') {
            section = line;
        }
        let line = line.strip_prefix('#').filter(|line| !line.starts_with(' '))?;
        Some(Example { section, key: key_of(line)?, line })
    })
}

fn where_it_is(unknown: &str) -> String {
    let wanted = unknown.to_lowercase().replace('-', "_");
    let keys = examples().map(|example| match example.section {
        "" => (example.key, format!("{}, above the first [section]", example.key)),
        section => (example.key, format!("{}, under {section}", example.key)),
    });
    let sections = (examples().filter(|example| !example.section.is_empty()))
        .map(|example| (example.section.trim_matches(['[', ']']), example.section.to_owned()));
    let closest = (keys.chain(sections))
        .map(|(name, place)| (strsim::jaro_winkler(name, &wanted), place))
        .filter(|(likeness, _)| *likeness > 0.85)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match closest {
        Some((_, place)) => format!("Did you mean {place}?"),
        None => "Remove it. docs/settings.md lists every setting.".into(),
    }
}

fn how_to_write(key: &str, line: &str) -> String {
    let key = key.rsplit('.').next().unwrap_or(key);
    if line.contains(['“', '”', '„', '‘', '’']) {
        "Replace the typographic quotes with straight ones.".into()
    } else if line.chars().any(|c| c.is_whitespace() && !c.is_ascii()) {
        "Replace the no-break spaces with plain ones.".into()
    } else if line.contains('\\') {
        "Put text that holds a backslash in 'single quotes'.".into()
    } else if let Some(example) = examples().find(|example| example.key == key) {
        format!("Write it once, like {}", example.line)
    } else {
        "A line is key = value, a [section] or a # comment. Text goes in quotes.".into()
    }
}
