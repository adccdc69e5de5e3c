//! `/api/v1`: logging in, and running the console's commands.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio_postgres::error::SqlState;
use tracing::Instrument;

use super::Http;
use super::commands::{ACTIONS, Build, LISTINGS};
use super::json::{Failure, Success, read_options};
use super::listener::MAX_CONNECTIONS;
use crate::admin::options::Options;
use crate::admin::report::{Front, Reply, Row};
use crate::admin::selection::Selection;
use crate::admin::weight::MAX_REQUEST_BYTES;
use crate::admin::{Admin, Command};
use crate::limits::Seat;
use crate::pg::Diagnostic;

/// A command's connection cannot be displaced, so these leave room for probes.
const MAX_COMMANDS: usize = MAX_CONNECTIONS / 2;
/// This body is read before anybody has logged in.
const MAX_LOGIN_BYTES: usize = 8 << 10;

pub fn routes() -> Router<Http> {
    Router::new().route("/session", get(describe).post(log_in).delete(log_out)).fallback(run)
}

/// A role that has logged in, with this request or before it.
struct Operator {
    admin: Admin,
    role: String,
}

impl FromRequestParts<Http> for Operator {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, http: &Http) -> Result<Self, Failure> {
        if let Some((role, password)) = credential(&request.headers, "Basic").and_then(basic) {
            return Ok(Self::log_in(http, role, &password).await?);
        }
        let token = credential(&request.headers, "Bearer");
        let role = token.and_then(|token| http.dashboard.role_of(token)).ok_or_else(|| {
            let message = if token.is_some() { "the session has ended" } else { "not logged in" };
            Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
                .with_hint("Log in as a role of the target, as with curl -u ROLE.")
        })?;
        let admin = started(http)?;
        admin.rights.confirm(&role).await.inspect_err(|_| {
            token.inspect(|token| http.dashboard.sessions.close(token));
        })?;
        Ok(Self { admin, role })
    }
}

impl Operator {
    async fn log_in(http: &Http, role: String, password: &str) -> Result<Self, Diagnostic> {
        let admin = started(http)?;
        let checks = async {
            http.dashboard.check_password(&role, password).await?;
            admin.rights.check(&role).await
        };
        checks.await.inspect_err(|refusal| {
            tracing::warn!(role, cause = refusal.message, "refused a dashboard login");
        })?;
        Ok(Self { admin, role })
    }

    async fn execute(self, command: Command) -> Result<Reply, Diagnostic> {
        let changes = command.changes();
        // These read tables, and VERIFY shows keys.
        if changes || matches!(command, Command::Verify { .. } | Command::Preview(_)) {
            self.admin.rights.check(&self.role).await?;
        }
        if !changes {
            return self.admin.execute(command, &self.role).await;
        }
        // A client that hangs up drops this future, and must not cut a change short.
        let span = tracing::error_span!("request", role = self.role);
        let change = async move { self.admin.execute(command, &self.role).await };
        tokio::spawn(change.instrument(span)).await.unwrap_or_else(|error| {
            Err(Diagnostic::new(
                SqlState::INTERNAL_ERROR,
                format!("the command broke off: {error}"),
            ))
        })
    }
}

fn started(http: &Http) -> Result<Admin, Diagnostic> {
    http.admin.get().cloned().ok_or_else(|| {
        Diagnostic::new(SqlState::CANNOT_CONNECT_NOW, "Freshgate is starting")
            .with_hint("Try again.")
    })
}

fn credential<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, rest) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| rest.trim())
}

fn basic(encoded: &str) -> Option<(String, String)> {
    let text = String::from_utf8(BASE64.decode(encoded).ok()?).ok()?;
    text.split_once(':').map(|(role, password)| (role.to_owned(), password.to_owned()))
}

async fn log_in(State(http): State<Http>, request: Request) -> Result<Response, Failure> {
    let mut given = read_options(request, MAX_LOGIN_BYTES, &mut http.memory.open_account()).await?;
    let (role, password) = (given.text("role")?, given.text("password")?);
    given.finish()?;
    let Operator { role, .. } =
        Operator::log_in(&http, role.unwrap_or_default(), &password.unwrap_or_default()).await?;
    Ok(Json(json!({ "token": http.dashboard.sessions.open(role) })).into_response())
}

async fn describe(State(http): State<Http>, operator: Operator) -> Response {
    let node = operator.admin.role.borrow().name();
    let ([source, target], version) = (&http.dashboard.servers, env!("CARGO_PKG_VERSION"));
    let role = operator.role;
    Json(json!({ "role": role, "node": node, "source": source, "target": target, "version": version }))
        .into_response()
}

async fn log_out(State(http): State<Http>, headers: HeaderMap) -> StatusCode {
    credential(&headers, "Bearer").inspect(|token| http.dashboard.sessions.close(token));
    StatusCode::NO_CONTENT
}

async fn run(
    State(http): State<Http>,
    Extension(seat): Extension<Arc<Seat>>,
    operator: Operator,
    request: Request,
) -> Result<Response, Failure> {
    let _place = http.dashboard.commands.take(MAX_COMMANDS).ok_or_else(|| {
        let message = format!("the API runs at most {MAX_COMMANDS} commands at once");
        Diagnostic::new(SqlState::TOO_MANY_CONNECTIONS, message).with_hint("Try again.")
    })?;
    seat.reserve();
    let mut memory = http.memory.open_account();
    let build = route(request.method(), request.uri().path().trim_matches('/'))?;
    let query = request.uri().query().unwrap_or_default();
    let is_listing = request.method() == Method::GET;
    let mut given = if query.contains("%00") {
        let message = "the query has a NUL character";
        return Err(Failure::request(StatusCode::BAD_REQUEST, message, "Leave it out."));
    } else if is_listing {
        query_options(query)
    } else if query.is_empty() {
        read_options(request, MAX_REQUEST_BYTES, &mut memory).await?
    } else {
        // Passing over ?set=sales would stop every set.
        let hint = "Put the options in a JSON body.";
        return Err(Failure::request(StatusCode::BAD_REQUEST, "a POST takes no query", hint));
    };
    let command = build(&mut given)?;
    let (columns, changes) = (command.columns(Front::Api), command.changes());
    let selection =
        if is_listing { Selection::take_from(&mut given, &columns)? } else { Selection::ALL };
    given.finish()?;

    let node = matches!(command, Command::ShowOverview(_)).then(|| operator.admin.clone());
    let Reply { warnings, rows, mut facts } = operator.execute(command).await?;
    if let Some(node) = node {
        facts.extend(node.own_facts());
        // Its counters and histograms are current. A scrape would go over the tables again for the rest.
        facts.insert("metrics".into(), http.metrics.render().into());
    }
    let (page, total) = selection.apply(rows, |row, place| row[place].clone());
    let rows = page.into_iter().map(|values| Row(&columns, values)).collect();
    let warnings = warnings.into_iter().map(|warning| warning.message).collect();
    Success { rows, total, warnings, facts }.respond(memory, changes)
}

fn route(method: &Method, path: &str) -> Result<Build, Failure> {
    for (expected, routes) in [(Method::GET, LISTINGS), (Method::POST, ACTIONS)] {
        match routes.iter().find(|(name, _)| *name == path) {
            Some((_, build)) if *method == expected => return Ok(*build),
            Some(_) => {
                let message = format!("{path} does not take {method}");
                let hint = format!("Use {expected}.");
                return Err(Failure::request(StatusCode::METHOD_NOT_ALLOWED, message, hint));
            }
            None => {}
        }
    }
    let names =
        |routes: &[(&str, Build)]| routes.iter().map(|it| it.0).collect::<Vec<_>>().join(", ");
    let hint = format!("GET: {}. POST: {}.", names(LISTINGS), names(ACTIONS));
    Err(Failure::request(StatusCode::NOT_FOUND, format!("the API has no path {path:?}"), hint))
}

fn query_options(query: &str) -> Options {
    let decode =
        |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into();
    let mut options = Options::default();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        options.push(decode(name), decode(value));
    }
    options
}
