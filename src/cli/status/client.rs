//! Asking the console, and saying why it did not answer.

use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::snapshot::Snapshot;
use super::text::printable;
use crate::pg::{ConnectError, Diagnostic, Endpoint, Session, describe_error};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Console {
    endpoint: Endpoint,
    session: Option<Session>,
}

pub struct Answer {
    /// Every column, under its own name.
    pub json: Value,
    pub snapshot: Snapshot,
}

/// Its texts are safe to print.
pub enum Trouble {
    /// It may end by itself, as a restart does.
    Passing(Diagnostic),
    Lasting(Diagnostic),
}

impl Console {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, session: None }
    }

    /// Connects first, unless the last call succeeded.
    pub async fn ask(&mut self) -> Result<Answer, Trouble> {
        let session = match self.session.take() {
            Some(session) => session,
            None => self.endpoint.connect_bare("status").await.map_err(|e| self.no_login(e))?,
        };
        let json = match tokio::time::timeout(ANSWER_TIMEOUT, listings(&session)).await {
            Ok(Ok(json)) => json,
            Ok(Err(error)) => {
                let hint = error.as_db_error().and_then(|error| error.hint());
                return Err(Trouble::Passing(self.explain(&describe_error(&error), hint)));
            }
            Err(_) => {
                let cause = format!("no answer within {} s", ANSWER_TIMEOUT.as_secs());
                return Err(Trouble::Passing(self.explain(&cause, None)));
            }
        };
        let snapshot = serde::Deserialize::deserialize(&json).map_err(|error| {
            let cause = format!("its answer is not understood: {error}");
            Trouble::Lasting(self.explain(&cause, Some("Use the release that the instance runs.")))
        })?;
        self.session = Some(session);
        Ok(Answer { json, snapshot })
    }

    fn no_login(&self, error: ConnectError) -> Trouble {
        const PASSWORD: &str =
            "Give the role and its password in --target, or the password in PGPASSWORD or .pgpass.";
        const ADDRESS: &str = "Start freshgate serve, or name its proxy port with --listen.";
        let cause = error.to_string();
        let ConnectError::Refused(refusal) = error else {
            return match matches!(error, ConnectError::NoPassword) {
                true => Trouble::Lasting(self.explain("it asks for a password", Some(PASSWORD))),
                false => Trouble::Passing(self.explain(&cause, Some(ADDRESS))),
            };
        };
        let hint = refusal.hint.as_deref();
        match refusal.code.code() {
            // The login itself, or the right to use the console.
            "28000" | "28P01" | "42501" => {
                Trouble::Lasting(self.explain(&cause, hint.or(Some(PASSWORD))))
            }
            // No such database: this is PostgreSQL itself.
            "3D000" => Trouble::Lasting(self.explain(&cause, Some(ADDRESS))),
            _ => Trouble::Passing(self.explain(&cause, hint)),
        }
    }

    fn explain(&self, cause: &str, hint: Option<&str>) -> Diagnostic {
        let message = printable(&format!("cannot ask the console at {}: {cause}", self.endpoint));
        Diagnostic::new(SqlState::CONNECTION_FAILURE, message)
            .with_hint(printable(hint.unwrap_or("The instance's log may say more.")))
    }
}

async fn listings(session: &Session) -> Result<Value, tokio_postgres::Error> {
    let show = async |command| -> Result<Vec<Value>, tokio_postgres::Error> {
        session.query(command, &[]).await?.iter().map(object).collect()
    };
    let status = show("SHOW STATUS").await?.pop();
    // With --follow there are no sets, and an earlier release lists no problems.
    let if_any = async |command| match show(command).await {
        Err(error) if error.code() == Some(&SqlState::FEATURE_NOT_SUPPORTED) => Ok(Vec::new()),
        rows => rows,
    };
    let (sets, tables) = (if_any("SHOW SETS").await?, show("SHOW TABLES").await?);
    let problems = if_any("SHOW PROBLEMS").await?;
    Ok(json!({ "status": status, "sets": sets, "tables": tables, "problems": problems }))
}

fn object(row: &Row) -> Result<Value, tokio_postgres::Error> {
    let mut object = Map::new();
    for (index, column) in row.columns().iter().enumerate() {
        let value = match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<i64>>(index)?.into(),
            Type::FLOAT8 => row.try_get::<_, Option<f64>>(index)?.into(),
            _ => row.try_get::<_, Option<String>>(index)?.into(),
        };
        object.insert(column.name().to_owned(), value);
    }
    Ok(object.into())
}
