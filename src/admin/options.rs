//! A command's named values: the console's `(name = value, …)`, or the fields of a JSON request.

use tokio_postgres::error::SqlState;

use crate::pg::Diagnostic;

/// The option whose values are options themselves.
pub const GROUPS: &str = "groups";

/// Options as they were written. A command takes those that it knows, then calls `finish`.
#[derive(Default)]
pub struct Options {
    given: Vec<(String, String)>,
    groups: Vec<Options>,
    known: Vec<&'static str>,
}

impl Options {
    pub fn push(&mut self, name: String, value: String) {
        self.given.push((name, value));
    }

    pub fn push_group(&mut self, group: Self) {
        self.groups.push(group);
    }

    pub fn groups(&mut self) -> Vec<Self> {
        std::mem::take(&mut self.groups)
    }

    pub fn has(&self, name: &str) -> bool {
        self.given.iter().any(|(given, _)| given == name)
    }

    /// Every value of an option that may be repeated.
    pub fn list(&mut self, name: &'static str) -> Vec<String> {
        self.known.push(name);
        self.given.extract_if(.., |(given, _)| given == name).map(|(_, value)| value).collect()
    }

    pub fn text(&mut self, name: &'static str) -> Result<Option<String>, Diagnostic> {
        let mut values = self.list(name);
        if values.len() > 1 {
            let message = format!("option \"{name}\" is given more than once");
            return Err(Diagnostic::new(SqlState::SYNTAX_ERROR, message).with_hint("Keep one."));
        }
        Ok(values.pop())
    }

    pub fn choice<T: Copy>(
        &mut self,
        name: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, Diagnostic> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&text));
        found.map(|(_, value)| Some(*value)).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            let message = format!("invalid value for option \"{name}\": \"{text}\"");
            Diagnostic::new(SqlState::INVALID_PARAMETER_VALUE, message)
                .with_hint(format!("Use one of: {}.", words.join(", ")))
        })
    }

    pub fn boolean(&mut self, name: &'static str) -> Result<Option<bool>, Diagnostic> {
        let spellings = [
            ("true", true),
            ("false", false),
            ("on", true),
            ("off", false),
            ("1", true),
            ("0", false),
        ];
        self.choice(name, &spellings)
    }

    /// Refuses the options that nobody took.
    pub fn finish(&self) -> Result<(), Diagnostic> {
        let plain = self.given.first().map(|(name, _)| name.as_str());
        let Some(name) = plain.or(self.groups.first().map(|_| GROUPS)) else { return Ok(()) };
        let hint = match self.known.as_slice() {
            [] => "This command has no options.".to_owned(),
            known => format!("This command's options are: {}.", known.join(", ")),
        };
        Err(Diagnostic::new(SqlState::SYNTAX_ERROR, format!("unrecognized option \"{name}\""))
            .with_hint(hint))
    }
}
