//! Running SQL, through tokio-postgres and through psql.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio_postgres::error::DbError;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage, SimpleQueryRow};

use super::{in_time, programs};

pub async fn try_connect(url: &str) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = in_time("a login", tokio_postgres::connect(url, NoTls)).await?;
    tokio::spawn(connection);
    Ok(client)
}

pub async fn connect(url: &str) -> Client {
    try_connect(url).await.unwrap_or_else(|error| panic!("cannot connect to {url}: {error:?}"))
}

/// Simple-protocol queries whose values come back as text. NULL is the empty string, as in psql.
pub trait Sql {
    /// The rows of all statements in `sql`; columns can be read by name.
    async fn records(&self, sql: &str) -> Vec<SimpleQueryRow>;

    /// The error that `sql` must raise.
    async fn error(&self, sql: &str) -> DbError;

    async fn run(&self, sql: &str) {
        self.records(sql).await;
    }

    async fn rows(&self, sql: &str) -> Vec<Vec<String>> {
        let texts = |row: &SimpleQueryRow| {
            (0..row.len()).map(|index| row.get(index).unwrap_or_default().to_owned()).collect()
        };
        self.records(sql).await.iter().map(texts).collect()
    }

    /// One string for each row, with `|` between the columns.
    async fn lines(&self, sql: &str) -> Vec<String> {
        self.rows(sql).await.iter().map(|row| row.join("|")).collect()
    }

    /// The only row, with `|` between the columns.
    async fn value(&self, sql: &str) -> String {
        let mut lines = self.lines(sql).await;
        assert_eq!(lines.len(), 1, "expected one row from {sql}, got {lines:?}");
        lines.remove(0)
    }
}

impl Sql for Client {
    async fn records(&self, sql: &str) -> Vec<SimpleQueryRow> {
        let messages = in_time(sql, self.simple_query(sql)).await;
        let messages = messages.unwrap_or_else(|error| panic!("{sql}\nfailed: {error:?}"));
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        };
        messages.into_iter().filter_map(row).collect()
    }

    async fn error(&self, sql: &str) -> DbError {
        let Err(error) = in_time(sql, self.simple_query(sql)).await else {
            panic!("{sql}\nsucceeded, but should have failed");
        };
        error.as_db_error().cloned().unwrap_or_else(|| panic!("{sql}\nbroke off: {error:?}"))
    }
}

/// What a program left behind.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "the program failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Standard error, of a program that must have failed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert_ne!(self.code, Some(0), "the program succeeded:\n{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

/// Runs a program to its end, with `input` as its standard input.
pub async fn run_command(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let name = format!("{:?}", command.as_std());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    // A program may well end without reading its input.
    let feed = async move { stdin.write_all(input.as_ref()).await.ok() };
    let (_, output) = in_time(&name, async { tokio::join!(feed, child.wait_with_output()) }).await;
    let output = output.unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output {
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// psql, of the servers' version, with no start-up file and no password prompt.
pub fn psql(url: &str) -> Command {
    let mut command = Command::new(programs().path("psql"));
    command.args(["--no-psqlrc", "--no-password", "--dbname", url]).env_clear();
    command.env("PGCLIENTENCODING", "UTF8");
    command
}
