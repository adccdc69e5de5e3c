//! Keeps other sites, and eavesdroppers, away from the dashboard and the API.
//!
//! A login is a header that our script sets, never a cookie, so a browser adds nothing to another
//! site's request. That alone is not enough: a target that trusts local clients takes any password,
//! and a page could log in by itself. So the API refuses what the browser marks as cross-site. And a
//! page whose name has been rebound to our address is same-site, so only known names are answered.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio_postgres::error::SqlState;

use super::json::Failure;
use super::{Http, Settings};
use crate::pg::Diagnostic;

/// With Trusted Types required, the browser refuses to turn any text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

/// How a request came.
#[derive(Clone, Copy)]
pub struct Connection {
    pub peer: IpAddr,
    pub is_tls: bool,
}

pub struct Guard {
    pub settings: Arc<Settings>,
    pub has_tls: bool,
    pub require_tls: bool,
}

pub async fn screen(
    State(http): State<Http>,
    Extension(connection): Extension<Connection>,
    request: Request,
    next: Next,
) -> Response {
    let (guard, headers) = (http.dashboard.guard(), request.headers());
    let verdict = guard.check_host(headers).and_then(|()| guard.check_transport(connection));
    let mut response = if request.uri().path().starts_with("/api/") {
        match verdict.and_then(|()| check_site(headers)) {
            Ok(()) => next.run(request).await,
            Err(refusal) => Failure::from(refusal).into_response(),
        }
    } else {
        match verdict {
            Ok(()) => next.run(request).await,
            Err(refusal) => Failure::from(refusal).into_text(),
        }
    };
    let own = HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(own);
    response
}

impl Guard {
    fn check_host(&self, headers: &HeaderMap) -> Result<(), Diagnostic> {
        // Every browser sends one.
        let Some(host) = headers.get(header::HOST) else { return Ok(()) };
        let authority = Authority::try_from(host.as_bytes()).ok();
        let name = authority.as_ref().map_or("", |it| it.host().trim_end_matches('.'));
        if name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name.eq_ignore_ascii_case("localhost")
            || self.settings.allowed_hosts.iter().any(|allowed| allowed.is(name))
        {
            return Ok(());
        }
        Err(refusal(format!("Freshgate does not answer to the name {name:?}")).with_hint(
            "Use its IP address, or add the name to dashboard.allowed_hosts in the config file.",
        ))
    }

    fn check_transport(&self, connection: Connection) -> Result<(), Diagnostic> {
        let may_be_plain =
            connection.peer.to_canonical().is_loopback() || self.settings.allow_plain_http;
        if connection.is_tls || may_be_plain && !self.require_tls {
            return Ok(());
        }
        let hint = if self.has_tls {
            "Use https:// with the same port."
        } else {
            "Start Freshgate with --tls-cert and --tls-key. If something in front of it does TLS, set dashboard.allow_plain_http = true."
        };
        Err(refusal("a login here needs TLS".into()).with_hint(hint))
    }
}

/// Browsers send `Sec-Fetch-Site` to HTTPS and loopback addresses, and `Origin` with every change.
fn check_site(headers: &HeaderMap) -> Result<(), Diagnostic> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_ours = match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site == "same-origin" || site == "none",
        (None, Some(origin)) => (origin.split_once("://").zip(text("host")))
            .is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host)),
        (None, None) => true,
    };
    is_ours.then_some(()).ok_or_else(|| {
        refusal("the request came from a page of another site".into())
            .with_hint("Use the dashboard itself, or a client that is not a browser.")
    })
}

fn refusal(message: String) -> Diagnostic {
    Diagnostic::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_this_machine_unless_the_operator_says_otherwise() {
        for (peer, is_tls, allow_plain_http, require_tls, expected) in [
            ("127.0.0.1", false, false, false, true),
            ("::ffff:127.0.0.1", false, false, false, true),
            ("192.0.2.7", false, false, false, false),
            ("192.0.2.7", true, false, true, true),
            ("192.0.2.7", false, true, false, true),
            ("127.0.0.1", false, true, true, false),
        ] {
            let settings = Settings { allow_plain_http, ..Settings::default() };
            let guard = Guard { settings: settings.into(), has_tls: is_tls, require_tls };
            let connection = Connection { peer: peer.parse().unwrap(), is_tls };
            assert_eq!(guard.check_transport(connection).is_ok(), expected, "{peer} {is_tls}");
        }
    }
}
