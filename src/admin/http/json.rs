//! Requests and replies in JSON.

use axum::Json;
use axum::body::{Bytes, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;
use tokio_postgres::error::SqlState;

use super::listener::CLIENT_TIMEOUT;
use crate::admin::options::{GROUPS, Options};
use crate::admin::report::{Facts, Row};
use crate::admin::weight;
use crate::limits::Account;
use crate::pg::{Diagnostic, MAX_NAME_BYTES};

/// An error as the console would give it, with the status that fits its code.
pub struct Failure(pub StatusCode, pub Diagnostic);

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Self {
        let code = error.code.code();
        let status = match (&code[..2], code) {
            ("28", _) => StatusCode::UNAUTHORIZED,
            (_, "42501") => StatusCode::FORBIDDEN,
            (_, "42P01" | "42704") => StatusCode::NOT_FOUND,
            ("54", _) => StatusCode::PAYLOAD_TOO_LARGE,
            ("2B" | "55", _) | (_, "42710" | "F0000") => StatusCode::CONFLICT,
            ("0A" | "22" | "23" | "42", _) => StatusCode::BAD_REQUEST,
            ("08" | "53" | "57", _) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error)
    }
}

impl Failure {
    pub fn request(
        status: StatusCode,
        message: impl Into<String>,
        hint: impl Into<String>,
    ) -> Self {
        Self(status, Diagnostic::new(SqlState::PROTOCOL_VIOLATION, message).with_hint(hint))
    }

    /// For a person who has opened an address.
    pub fn into_text(self) -> Response {
        (self.0, format!("{}\n", self.1)).into_response()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.0, Json(json!({ "error": self.1 }))).into_response();
        if self.0 == StatusCode::UNAUTHORIZED {
            // Not Basic: a browser would keep that password, and send it for any site that asks.
            let challenge = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

/// What a command that succeeded answers.
#[derive(Serialize)]
pub struct Success<'a> {
    pub rows: Vec<Row<'a>>,
    /// The rows that matched, on all pages.
    pub total: usize,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub facts: Facts,
}

impl Success<'_> {
    /// The body counts against `memory` until the client has taken it. That of a command which has
    /// `changed` something is never refused.
    pub fn respond(self, mut memory: Account, changed: bool) -> Result<Response, Failure> {
        struct Counted(Vec<u8>, #[expect(dead_code, reason = "held for its Drop")] Account);
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        let body = serde_json::to_vec(&self).expect("replies are plain data");
        if !changed {
            memory.ask(body.capacity())?;
        }
        memory.report(body.capacity());
        let body = Bytes::from_owner(Counted(body, memory));
        Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
    }
}

/// Reads a body that is empty or one object. A list is an option that is repeated. Only `groups` nests.
pub async fn read_options(
    request: Request,
    max_bytes: usize,
    memory: &mut Account,
) -> Result<Options, Failure> {
    let too_large = || {
        let message = format!("the body is cut short, slow or over {max_bytes} bytes");
        Failure::request(StatusCode::PAYLOAD_TOO_LARGE, message, "Send less at a time.")
    };
    let declared = request.body().size_hint().exact().unwrap_or(max_bytes as u64);
    let declared = usize::try_from(declared).ok().filter(|bytes| *bytes <= max_bytes);
    // Its pieces are joined at the end.
    memory.ask(2 * declared.ok_or_else(too_large)?)?;
    let reading = axum::body::to_bytes(request.into_body(), max_bytes);
    let Ok(Ok(body)) = tokio::time::timeout(CLIENT_TIMEOUT, reading).await else {
        return Err(too_large());
    };
    memory.ask(weight::of(&body)?)?;
    parse_options(&body).map_err(|problem| {
        let example = r#"Send one JSON object in UTF-8, like {"tables": ["public.orders"]}."#;
        Failure::request(StatusCode::BAD_REQUEST, format!("invalid body: {problem}"), example)
    })
}

fn parse_options(body: &[u8]) -> Result<Options, String> {
    let body = body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(body).trim_ascii();
    if body.is_empty() {
        return Ok(Options::default());
    }
    options_of(serde_json::from_slice(body).map_err(|error| error.to_string())?)
}

fn options_of(fields: Facts) -> Result<Options, String> {
    use serde_json::Value::{Array, Bool, Null, Number, Object, String};

    let mut options = Options::default();
    for (name, value) in fields {
        // It is copied for each value.
        if name.len() > MAX_NAME_BYTES {
            return Err(format!("an option's name has over {MAX_NAME_BYTES} bytes"));
        }
        if value.as_array().is_some_and(Vec::is_empty) {
            return Err(format!("{name} is empty; leave it out or give it a value"));
        }
        for item in if let Array(items) = value { items } else { vec![value] } {
            match item {
                String(text) if !text.contains('\0') => options.push(name.clone(), text),
                Bool(_) | Number(_) => options.push(name.clone(), item.to_string()),
                Object(group) if name == GROUPS => options.push_group(options_of(group)?),
                // Taking it for "not given" would turn {"set": null} into a stop of everything.
                Null => return Err(format!("{name} is null; leave it out or give it a value")),
                _ => return Err(format!("{name} is nested, or has a NUL character")),
            }
        }
    }
    Ok(options)
}
