//! One console connection's statements, by the simple and the extended protocol.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{Sink, SinkExt, stream};
use parking_lot::{Mutex, MutexGuard};
use pgwire::api::portal::{Format, Portal};
use pgwire::api::query::{
    ExtendedQueryHandler, SimpleQueryHandler, send_execution_response, send_query_response,
};
use pgwire::api::results::{DataRowEncoder, FieldInfo, QueryResponse, Response, Tag};
use pgwire::api::stmt::QueryParser;
use pgwire::api::{ClientInfo, DEFAULT_NAME, Type};
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::data::DataRow;
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use tokio_postgres::error::SqlState;

use super::ledger::{Item, Ledger};
use super::parser::{Statement, parse};
use super::{error_info, failure};
use crate::admin::Admin;
use crate::admin::report::{Front, Kind, Reply, Value};
use crate::limits::Account;
use crate::pg::Diagnostic;

pub struct Session {
    admin: Admin,
    role: String,
    ledger: Mutex<Ledger>,
}

impl Session {
    pub fn new(admin: Admin, role: String, memory: Account) -> Self {
        Self { admin, role, ledger: Mutex::new(Ledger::new(memory)) }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    /// Enters what pgwire is about to keep of `message`, and strikes what it is about to drop.
    pub fn account_for(&self, message: &PgWireFrontendMessage) -> Result<(), Diagnostic> {
        let (mut ledger, name) =
            (self.ledger(), |name: &Option<String>| name.clone().unwrap_or_default());
        let bytes = ledger.bytes_of(&Item::Message);
        match message {
            PgWireFrontendMessage::Parse(parse) => {
                ledger.enter(Item::Statement(name(&parse.name)), bytes)?;
            }
            // A portal keeps its statement, also after that is closed.
            PgWireFrontendMessage::Bind(bind) => {
                let bytes = bytes + ledger.bytes_of(&Item::Statement(name(&bind.statement_name)));
                ledger.enter(Item::Portal(name(&bind.portal_name)), bytes)?;
            }
            PgWireFrontendMessage::Close(close) if close.target_type == b'S' => {
                ledger.strike(&Item::Statement(name(&close.name)));
            }
            PgWireFrontendMessage::Close(close) if close.target_type == b'P' => {
                ledger.strike_portal(name(&close.name));
            }
            PgWireFrontendMessage::Sync(_) => ledger.strike_portal(String::new()),
            _ => {}
        }
        Ok(())
    }

    async fn run<C>(
        &self,
        client: &mut C,
        statement: &Statement,
        (portal, format): (&str, &Format),
    ) -> PgWireResult<Response>
    where
        C: Sink<PgWireBackendMessage> + Unpin,
        PgWireError: From<C::Error>,
    {
        let fields = Arc::new(fields(statement, format)?);
        let (tag, mut reply) = match statement {
            Statement::Command(command) => {
                self.admin.rights.confirm(&self.role).await.map_err(failure)?;
                let reply = self.admin.execute(command.clone(), &self.role).await;
                (command.name(), reply.map_err(failure)?)
            }
            Statement::Ignored(tag) => (*tag, Reply::default()),
            Statement::Rollback => {
                let warning = Diagnostic::new(SqlState::WARNING, "ROLLBACK undoes nothing here")
                    .with_detail("Each console command takes effect at once.");
                ("ROLLBACK", Reply { warnings: vec![warning], ..Reply::default() })
            }
        };
        // The rest is the API's.
        reply.rows.iter_mut().for_each(|row| row.truncate(fields.len()));
        let bytes = reply.bytes();
        for warning in reply.warnings {
            let notice = error_info("WARNING", warning).into();
            client.feed(PgWireBackendMessage::NoticeResponse(notice)).await?;
        }
        if fields.is_empty() {
            return Ok(Response::Execution(Tag::new(tag)));
        }
        self.ledger().enter(Item::Rows(portal.to_owned()), bytes).map_err(failure)?;
        let mut encoder = DataRowEncoder::new(Arc::clone(&fields));
        let rows = reply.rows.into_iter().map(move |row| encode(&mut encoder, row));
        Ok(Response::Query(QueryResponse::new(fields, stream::iter(rows))))
    }
}

#[async_trait]
impl SimpleQueryHandler for Session {
    /// Runs nothing unless all of `query` parses, and nothing after a command that fails. Each answer
    /// is sent before the next command runs, so only one is ever held.
    async fn do_query<C>(&self, client: &mut C, query: &str) -> PgWireResult<Vec<Response>>
    where
        C: Sink<PgWireBackendMessage> + Unpin + Send,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        if parse(query).try_fold(0, |count, it| it.map(|_| count + 1)).map_err(failure)? == 0 {
            return Ok(vec![Response::EmptyQuery]);
        }
        for statement in parse(query).map_while(Result::ok) {
            match self.run(client, &statement, ("", &Format::UnifiedText)).await {
                Ok(Response::Query(rows)) => send_query_response(client, rows, true).await?,
                Ok(Response::Execution(tag)) => send_execution_response(client, tag).await?,
                Ok(other) => return Ok(vec![other]),
                Err(error) => return Ok(vec![Response::Error(Box::new(error.into()))]),
            }
            self.ledger().strike(&Item::Rows(String::new()));
            tokio::task::consume_budget().await;
        }
        Ok(Vec::new())
    }
}

#[async_trait]
impl ExtendedQueryHandler for Session {
    type Statement = Statement;
    type QueryParser = Preparer;

    fn query_parser(&self) -> Arc<Preparer> {
        Arc::new(Preparer)
    }

    async fn do_query<C>(
        &self,
        client: &mut C,
        portal: &Portal<Statement>,
        _max_rows: usize,
    ) -> PgWireResult<Response>
    where
        C: Sink<PgWireBackendMessage> + Unpin + Send,
        PgWireError: From<C::Error>,
    {
        let name = if portal.name == DEFAULT_NAME { "" } else { &portal.name };
        self.run(client, &portal.statement.statement, (name, &portal.result_column_format)).await
    }
}

pub struct Preparer;

#[async_trait]
impl QueryParser for Preparer {
    type Statement = Statement;

    async fn parse_sql<C: ClientInfo + Sync>(
        &self,
        _client: &C,
        sql: &str,
        _types: &[Option<Type>],
    ) -> PgWireResult<Option<Statement>> {
        let mut statements: Vec<_> =
            parse(sql).take(2).collect::<Result<_, _>>().map_err(failure)?;
        if statements.len() > 1 {
            let message = "cannot insert multiple commands into a prepared statement";
            return Err(failure(Diagnostic::new(SqlState::SYNTAX_ERROR, message)));
        }
        Ok(statements.pop())
    }

    fn get_parameter_types(&self, _statement: &Statement) -> PgWireResult<Vec<Type>> {
        Ok(Vec::new())
    }

    fn get_result_schema(
        &self,
        statement: &Statement,
        format: Option<&Format>,
    ) -> PgWireResult<Vec<FieldInfo>> {
        fields(statement, format.unwrap_or(&Format::UnifiedText))
    }
}

fn fields(statement: &Statement, format: &Format) -> PgWireResult<Vec<FieldInfo>> {
    let Statement::Command(command) = statement else { return Ok(Vec::new()) };
    let columns = command.columns(Front::Console);
    if matches!(format, Format::Individual(codes) if codes.len() < columns.len()) {
        let message = "the bind message has fewer result formats than the command has columns";
        return Err(failure(Diagnostic::new(SqlState::PROTOCOL_VIOLATION, message)));
    }
    let field = |(index, (name, kind)): (usize, (&str, Kind))| {
        let data_type = match kind {
            Kind::Text => Type::TEXT,
            Kind::Integer => Type::INT8,
            Kind::Float => Type::FLOAT8,
        };
        FieldInfo::new(name.into(), None, None, data_type, format.format_for(index))
    };
    Ok(columns.into_iter().enumerate().map(field).collect())
}

fn encode(encoder: &mut DataRowEncoder, row: Vec<Value>) -> PgWireResult<DataRow> {
    for value in row {
        match value {
            Value::Null => encoder.encode_field(&None::<String>),
            Value::Text(text) => encoder.encode_field(&text),
            Value::Integer(number) => encoder.encode_field(&number),
            Value::Float(number) => encoder.encode_field(&number),
        }?;
    }
    Ok(encoder.take_row())
}
