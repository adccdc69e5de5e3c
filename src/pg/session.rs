//! Freshgate's own SQL connections.

use std::error::Error as _;
use std::future::poll_fn;
use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use foldhash::HashMap;
use tokio::sync::{Mutex, mpsc};
use tokio_postgres::tls::NoTlsStream;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Config, Connection, NoTls, Row, Statement};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::AbortOnDropHandle;

use super::handover::Handover;
use super::pulse::Pulse;
use super::{ConnectError, Diagnostic, Endpoint, ServerRun};

/// What our sessions need whatever the server, database or role says: values that survive a trip
/// through text, names that no user can shadow, and no time limits but our own.
pub const SETTINGS: &[&str] = &[
    "DateStyle=ISO,YMD",
    "IntervalStyle=postgres",
    "TimeZone=UTC",
    "array_nulls=on",
    "bytea_output=hex",
    "client_min_messages=warning",
    "default_transaction_isolation=read\\ committed",
    "default_transaction_read_only=off",
    "extra_float_digits=3",
    "idle_in_transaction_session_timeout=0",
    "idle_session_timeout=0",
    "jit=off",
    "lc_monetary=C",
    "lock_timeout=0",
    "quote_all_identifiers=off",
    "search_path=pg_catalog,pg_temp",
    "standard_conforming_strings=on",
    "statement_timeout=0",
    "xmloption=content",
];

/// The name and the unescaped value of a setting that is written as in [`SETTINGS`].
pub fn split_setting(setting: &str) -> Option<(&str, String)> {
    let (name, value) = setting.split_once('=')?;
    Some((name, value.replace('\\', "")))
}

/// The same on a Citus coordinator, and without effect elsewhere: our own tables stay there, a SET LOCAL
/// is not passed on, a table may have our guard, and DDL may follow rows in one transaction.
const CITUS_SETTINGS: &[&str] = &[
    "citus.enable_schema_based_sharding=off",
    "citus.enable_unsafe_triggers=on",
    "citus.multi_shard_modify_mode=sequential",
    "citus.propagate_set_commands=none",
    "citus.use_citus_managed_tables=off",
];

/// Not among [`SETTINGS`], since a server before PostgreSQL 17 would refuse the login.
pub const NO_TRANSACTION_TIMEOUT: &str = "SELECT set_config('transaction_timeout', '0', false)
    WHERE current_setting('transaction_timeout', true) IS NOT NULL";

/// Ends a backend that we have left, even while it waits for a lock. Some platforms lack it.
pub(super) const CHECK_CLIENT: &str = "
    SELECT set_config('client_connection_check_interval', '100', false)
    WHERE version() !~* 'windows|msvc|mingw|visual c'";

/// What we have committed must survive a crash of the server: the source drops WAL on the strength
/// of it. The setting is made even if it is on, since otherwise a reload could turn it off.
const DURABLE: &str = "SELECT set_config('synchronous_commit',
    coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'local'), false)";

/// Notifications that nobody has read are dropped past this many.
const MAX_NOTIFICATIONS: usize = 32;

/// A SQL connection. Dropping it closes the socket at once, even in the middle of a statement.
pub struct Session {
    client: Arc<Client>,
    pulse: Arc<Pulse>,
    closed: CancellationToken,
    notifications: Mutex<mpsc::Receiver<String>>,
    warnings: Arc<AtomicU64>,
    statements: parking_lot::Mutex<HashMap<&'static str, Statement>>,
    driver: AbortOnDropHandle<()>,
    deadline: Option<AbortOnDropHandle<()>>,
    /// Where it has landed, if its endpoint is pinned.
    pub server: ServerRun,
}

impl Session {
    fn new(
        client: Client,
        pulse: Arc<Pulse>,
        mut connection: Connection<Handover, NoTlsStream>,
    ) -> Self {
        let (closed, (notify, notifications)) =
            (CancellationToken::new(), mpsc::channel(MAX_NOTIFICATIONS));
        let (guard, warnings) = (closed.clone().drop_guard(), Arc::<AtomicU64>::default());
        let counted = Arc::clone(&warnings);
        let driver = tokio::spawn(async move {
            // After an error, the statements in flight report the cause.
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                match message {
                    AsyncMessage::Notification(it) => _ = notify.try_send(it.payload().to_owned()),
                    _ => _ = counted.fetch_add(1, SeqCst),
                }
            }
            drop(guard);
        });
        Self {
            client: Arc::new(client),
            pulse,
            closed,
            notifications: Mutex::new(notifications),
            warnings,
            statements: Default::default(),
            driver: AbortOnDropHandle::new(driver),
            deadline: None,
            server: ServerRun::UNKNOWN,
        }
    }

    /// Closes the connection when `deadline` returns.
    pub(super) fn close_after<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        deadline: impl FnOnce(Arc<Client>, Arc<Pulse>) -> F,
    ) {
        let deadline = deadline(Arc::clone(&self.client), Arc::clone(&self.pulse));
        let (closed, driver) = (self.closing(), self.driver.abort_handle());
        self.deadline = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            closed.run_until_cancelled(deadline).await;
            driver.abort();
        })));
    }

    /// Is cancelled once the connection is gone.
    pub(super) fn closing(&self) -> CancellationToken {
        self.closed.clone()
    }

    /// Prepares a statement that is costly to plan, once for this session.
    pub async fn prepare_once(
        &self,
        sql: &'static str,
    ) -> Result<Statement, tokio_postgres::Error> {
        if let Some(statement) = self.statements.lock().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await?;
        self.statements.lock().insert(sql, statement.clone());
        Ok(statement)
    }

    /// Runs a statement that this session may run for each of many tables, prepared once.
    pub async fn query_often(
        &self,
        sql: &'static str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        self.client.query(&self.prepare_once(sql).await?, parameters).await
    }

    /// How many the server has sent. One is counted before its statement returns.
    pub fn warnings(&self) -> u64 {
        self.warnings.load(SeqCst)
    }

    /// The payload of the next notification, or `None` once the connection is gone.
    pub async fn notification(&self) -> Option<String> {
        self.notifications.lock().await.recv().await
    }

    /// Returns once the connection is gone.
    pub fn closed(&self) -> WaitForCancellationFutureOwned {
        self.closing().cancelled_owned()
    }
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Endpoint {
    /// Opens a session whose `application_name` is `freshgate <purpose>`. Its commits are durable.
    pub(super) async fn connect_anywhere(&self, purpose: &str) -> Result<Session, ConnectError> {
        if self.keeps_defaults {
            return self.connect_bare(purpose).await;
        }
        let setup = format!("{DURABLE}; {NO_TRANSACTION_TIMEOUT}; {CHECK_CLIENT}");
        self.connect_and_run(purpose, &setup).await
    }

    /// Like [`Self::connect`], for a server that speaks the protocol but no SQL.
    pub async fn connect_bare(&self, purpose: &str) -> Result<Session, ConnectError> {
        self.connect_and_run(purpose, "").await
    }

    async fn connect_and_run(&self, purpose: &str, setup: &str) -> Result<Session, ConnectError> {
        let (name, options) = (format!("freshgate {purpose}"), self.session_options());
        let parameters =
            [("application_name", &*name), ("client_encoding", "UTF8"), ("options", &options)];
        self.in_time(async {
            let socket = Handover::new(self.log_in(&parameters).await?);
            let (pulse, mut config) = (Arc::clone(&socket.pulse), Config::new());
            let connecting = config.user(self.user()).connect_raw(socket, NoTls);
            let (client, connection) = connecting.await.map_err(connect_error)?;
            let session = Session::new(client, pulse, connection);
            session.batch_execute(setup).await.map_err(connect_error)?;
            Ok(session)
        })
        .await
    }

    /// The `options` start-up parameter of our own sessions.
    pub fn session_options(&self) -> String {
        if self.keeps_defaults {
            return self.options.clone();
        }
        format!("{} -c {}", self.options, [SETTINGS, CITUS_SETTINGS].concat().join(" -c "))
    }
}

pub(super) fn connect_error(error: tokio_postgres::Error) -> ConnectError {
    match error.as_db_error() {
        Some(db) => ConnectError::Refused(Box::new(Diagnostic {
            code: db.code().clone(),
            message: db.message().to_owned(),
            detail: db.detail().map(str::to_owned),
            hint: db.hint().map(str::to_owned),
        })),
        None => io::Error::other(describe_error(&error)).into(),
    }
}

/// A driver error in one line. Leaves out the server's DETAIL, which can contain row values.
pub fn describe_error(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(db), _) => db.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
