//! The console's grammar.

use super::words::Words;
use crate::admin::Command;
use crate::admin::engine_options::{pid, set_options, table_options};
use crate::admin::options::Options;
use crate::pg::{Diagnostic, TablePattern};
use crate::sync::Addition;

#[derive(Clone, Debug)]
pub enum Statement {
    Command(Command),
    /// What drivers send unasked. It does nothing, and is answered with this tag.
    Ignored(&'static str),
    Rollback,
}

/// Parses statements that are separated by semicolons, one at a time. Read no further than an error.
pub fn parse(text: &str) -> impl Iterator<Item = Result<Statement, Diagnostic>> {
    let mut words = Words::new(text);
    std::iter::from_fn(move || {
        while words.cursor.eat_mark(b';') {}
        (!words.cursor.at_end()).then(|| statement(&mut words))
    })
}

fn statement(words: &mut Words) -> Result<Statement, Diagnostic> {
    let statement = match ignored(words) {
        Some(statement) => statement,
        None => Statement::Command(command(words)?),
    };
    if !words.at_end_of_statement() {
        return Err(words.unexpected("the end of the command"));
    }
    Ok(statement)
}

fn ignored(words: &mut Words) -> Option<Statement> {
    let tags = ["BEGIN", "START TRANSACTION", "COMMIT", "SET", "RESET", "DEALLOCATE", "DISCARD"];
    let statement = match tags.into_iter().find(|tag| words.eat(tag)) {
        Some(tag) => Statement::Ignored(tag),
        None => words.eat("ROLLBACK").then_some(Statement::Rollback)?,
    };
    while !words.at_end_of_statement() {
        words.cursor.next();
    }
    Some(statement)
}

fn command(words: &mut Words) -> Result<Command, Diagnostic> {
    Ok(if words.eat("SHOW") {
        show(words)?
    } else if words.eat("START") {
        Command::StartSync { set: sync_subject(words)? }
    } else if words.eat("STOP") {
        Command::StopSync { set: sync_subject(words)? }
    } else if words.eat("CREATE") {
        words.expect("REPLICATION SET")?;
        let if_not_exists = words.eat("IF NOT EXISTS");
        let name = set_name(words)?;
        Command::CreateSet { name, options: set_options(&mut with_options(words)?)?, if_not_exists }
    } else if words.eat("ALTER") {
        words.expect("REPLICATION SET")?;
        let name = set_name(words)?;
        words.expect("SET")?;
        Command::AlterSet { name, options: set_options(&mut options(words)?)? }
    } else if words.eat("DROP") {
        words.expect("REPLICATION SET")?;
        Command::DropSet { name: set_name(words)? }
    } else if words.eat("POST") {
        words.expect("EVENT")?;
        Command::PostEvent(words.string().or_else(|_| words.name("the name of an event"))?)
    } else if words.eat("SYNC") {
        words.expect("SEQUENCES")?;
        Command::SyncSequences
    } else if words.eat("END") {
        words.expect("BLOCKER")?;
        Command::EndBlocker(pid(&words.value()?)?)
    } else if words.eat("ADD") {
        add_tables(words)?
    } else if words.eat("ENABLE") {
        Command::Enable(tables(words)?)
    } else if words.eat("DISABLE") {
        Command::Disable(tables(words)?)
    } else if words.eat("RELOAD") {
        reload(words)?
    } else if words.eat("VERIFY") {
        Command::Verify { patterns: tables(words)?, keeps_going: false }
    } else if words.eat("REMOVE") {
        let patterns = tables(words)?;
        let mut options = with_options(words)?;
        let drop_target = options.boolean("drop_target")?.unwrap_or(false);
        options.finish()?;
        Command::Remove { patterns, drop_target }
    } else {
        return Err(words.unexpected("a console command; SQL goes to the target's own database"));
    })
}

fn show(words: &mut Words) -> Result<Command, Diagnostic> {
    if words.eat("SOURCE") {
        words.expect("TABLES")?;
        let like = words.eat("LIKE").then(|| words.string()).transpose()?;
        return Ok(Command::ShowSourceTables { like });
    }
    if words.eat("SCHEMA") {
        words.expect("HISTORY")?;
        return Ok(Command::ShowSchemaHistory { pattern: words.pattern()?, with_parts: true });
    }
    let listings = [
        ("STATUS", Command::ShowStatus),
        ("SETS", Command::ShowSets),
        ("TABLES", Command::ShowTables),
        ("OBJECTS", Command::ShowObjects),
        ("WAITERS", Command::ShowWaiters),
        ("POOLS", Command::ShowPools),
        ("SERVERS", Command::ShowServers),
        ("PROBLEMS", Command::ShowProblems),
        ("HELP", Command::ShowHelp),
    ];
    let found = listings.into_iter().find(|(word, _)| words.eat(word));
    let expected = "STATUS, SETS, TABLES, SOURCE TABLES, OBJECTS, WAITERS, POOLS, SERVERS, PROBLEMS, SCHEMA HISTORY or HELP";
    found.map(|(_, command)| command).ok_or_else(|| words.unexpected(expected))
}

fn reload(words: &mut Words) -> Result<Command, Diagnostic> {
    if words.eat("TABLE") {
        return patterns(words).map(Command::Reload);
    }
    words
        .eat("CONFIG")
        .then_some(Command::ReloadConfig)
        .ok_or_else(|| words.unexpected("TABLE or CONFIG"))
}

/// `SYNC [set]`
fn sync_subject(words: &mut Words) -> Result<Option<String>, Diagnostic> {
    words.expect("SYNC")?;
    (!words.at_end_of_statement()).then(|| set_name(words)).transpose()
}

fn set_name(words: &mut Words) -> Result<String, Diagnostic> {
    words.name("the name of a set")
}

/// `TABLE pattern [, …]`
fn tables(words: &mut Words) -> Result<Vec<TablePattern>, Diagnostic> {
    words.expect("TABLE")?;
    patterns(words)
}

fn patterns(words: &mut Words) -> Result<Vec<TablePattern>, Diagnostic> {
    let mut patterns = vec![words.pattern()?];
    while words.cursor.eat_mark(b',') {
        patterns.push(words.pattern()?);
    }
    Ok(patterns)
}

fn add_tables(words: &mut Words) -> Result<Command, Diagnostic> {
    words.expect("TABLE")?;
    let if_not_exists = words.eat("IF NOT EXISTS");
    let patterns = patterns(words)?;
    let set = words.eat("TO").then(|| set_name(words)).transpose()?;
    let groups = vec![(patterns, table_options(&mut with_options(words)?)?)];
    Ok(Command::AddTables(Addition { set, groups, if_not_exists, ..Addition::default() }))
}

/// `[WITH (…)]`
fn with_options(words: &mut Words) -> Result<Options, Diagnostic> {
    if words.eat("WITH") { options(words) } else { Ok(Options::default()) }
}

/// As in PostgreSQL, a name alone means `= true`.
fn options(words: &mut Words) -> Result<Options, Diagnostic> {
    let mut options = Options::default();
    words.expect_mark(b'(')?;
    loop {
        let name = words.name("an option's name")?;
        let has_value = words.cursor.take_if(|token| token.text == b"=").is_some();
        options.push(name, if has_value { words.value()? } else { "true".into() });
        if !words.cursor.eat_mark(b',') {
            return words.expect_mark(b')').map(|()| options);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::pg::TableName;
    use tokio_postgres::error::SqlState;

    fn parse(text: &str) -> Result<Vec<Statement>, Diagnostic> {
        super::parse(text).collect()
    }

    fn only(text: &str) -> Command {
        match parse(text).unwrap().as_slice() {
            [Statement::Command(command)] => command.clone(),
            other => panic!("{text} gave {other:?}"),
        }
    }

    #[test]
    fn add_table_takes_patterns_a_set_and_options() {
        let text = r#"add /* all */ Table IF NOT EXISTS *.*, "A;b".x_2*, Sales . Orders TO "Hot"
            with (KEY = 'a, "B''c"', enable = OFF, overwrite, target = 's."T"'); -- done"#;
        let Command::AddTables(Addition { set, mut groups, if_not_exists: true, .. }) = only(text)
        else {
            panic!("wrong command");
        };
        let (patterns, options) = groups.remove(0);
        let patterns: Vec<_> = patterns.iter().map(ToString::to_string).collect();
        assert_eq!(patterns, ["*.*", r#""A;b".x_2*"#, "sales.orders"]);
        assert_eq!(set.as_deref(), Some("Hot"));
        assert_eq!(options.key.unwrap(), ["a", "B'c"]);
        assert_eq!((options.enable, options.copy_data, options.overwrite), (false, true, true));
        assert_eq!(options.target, Some(TableName::new("s", "T")));
    }

    #[test]
    fn a_script_from_windows_parses_but_a_damaged_name_does_not() {
        let script = "\u{FEFF}-- caf\u{FFFD}\r\nSTOP SYNC;\r\nSHOW SETS;\r\n\u{1A}";
        assert_eq!(parse(script).unwrap().len(), 2);
        let error = parse("ADD TABLE caf\u{FFFD}").unwrap_err();
        assert_eq!(error.code, SqlState::CHARACTER_NOT_IN_REPERTOIRE);
    }

    proptest! {
        #[test]
        fn no_text_panics(text in r#"(ADD TABLE |STOP SYNC |ADD TABLE t WITH \()?(\PC|['".*,;=$ ]|U&|/\*){0,12}"#) {
            let _ = parse(&text);
        }
    }
}
