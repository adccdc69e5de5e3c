//! The `(name = value, …)` list of a command.

use tokio_postgres::error::SqlState;

use super::words::Words;
use crate::pg::Diagnostic;

/// Options as they were written. A command takes those that it knows, then calls `finish`.
#[derive(Default)]
pub struct Options {
    given: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Options {
    /// `[WITH (…)]`
    pub fn parse_with(words: &mut Words) -> Result<Self, Diagnostic> {
        if words.eat("WITH") { Self::parse(words) } else { Ok(Self::default()) }
    }

    /// As in PostgreSQL, a name alone means `= true`.
    pub fn parse(words: &mut Words) -> Result<Self, Diagnostic> {
        let mut options = Self::default();
        words.expect_mark(b'(')?;
        loop {
            let name = words.name("an option's name")?;
            let has_value = words.cursor.take_if(|token| token.text == b"=").is_some();
            let value = if has_value { words.value()? } else { "true".into() };
            options.given.push((name, value));
            if !words.cursor.eat_mark(b',') {
                return words.expect_mark(b')').map(|()| options);
            }
        }
    }

    pub fn text(&mut self, name: &'static str) -> Result<Option<String>, Diagnostic> {
        self.known.push(name);
        let mut values: Vec<_> = self.given.extract_if(.., |(given, _)| given == name).collect();
        if values.len() > 1 {
            let message = format!("option \"{name}\" is given more than once");
            return Err(Diagnostic::new(SqlState::SYNTAX_ERROR, message).with_hint("Keep one."));
        }
        Ok(values.pop().map(|(_, value)| value))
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
    pub fn finish(self) -> Result<(), Diagnostic> {
        let Some((name, _)) = self.given.first() else { return Ok(()) };
        Err(Diagnostic::new(SqlState::SYNTAX_ERROR, format!("unrecognized option \"{name}\""))
            .with_hint(format!("This command's options are: {}.", self.known.join(", "))))
    }
}
