//! The HTTP port. `/metrics`, `/healthz` and `/readyz` are open to all.
//!
//! | Part | Job |
//! |---|---|
//! | `listener` | Connections, with or without TLS |
//! | `guard` | Which requests may reach the dashboard and the API |
//! | `sessions` | Who is asking |
//! | `api`, `commands`, `json` | From a request to a command, and from its reply to JSON |
//! | `assets` | The dashboard's files, which are in `admin/dashboard` |

mod api;
mod assets;
mod commands;
mod guard;
mod json;
mod listener;
mod sessions;
mod settings;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Router, middleware};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::guard::Guard;
use self::sessions::Sessions;
pub use self::settings::Settings;
use super::Admin;
use crate::limits::{MemoryBudget, Places};
use crate::live::Live;
use crate::pg::Diagnostic;
use crate::proxy::{Passwords, Terms};
use crate::sync::Pair;

/// From a fence on a quiet pair to the longest period that the register takes.
const SECONDS_BUCKETS: &[f64] = &[
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0,
];

/// Histograms keep every sample until they are folded into buckets, which must happen even if
/// nobody scrapes.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// What the dashboard and the API need beside the commands.
pub struct Dashboard {
    settings: Live<Settings>,
    terms: Live<Terms>,
    is_on_loopback: bool,
    passwords: Passwords,
    sessions: Sessions,
    commands: Places,
    /// The source and the target, for display.
    servers: [String; 2],
}

impl Dashboard {
    /// Logins obey the proxy's rules and use its certificate.
    pub fn new(
        settings: Live<Settings>,
        terms: Live<Terms>,
        pair: &Pair,
        address: SocketAddr,
    ) -> Self {
        Self {
            settings,
            terms,
            is_on_loopback: address.ip().to_canonical().is_loopback(),
            passwords: Passwords::new(pair.target.clone()),
            sessions: Sessions::default(),
            commands: Places::default(),
            servers: [pair.source.to_string(), pair.target.to_string()],
        }
    }

    fn guard(&self) -> Guard {
        let Terms { settings, tls, .. } = &*self.terms.get();
        Guard {
            settings: self.settings.get(),
            has_tls: tls.is_some(),
            require_tls: settings.require_tls,
        }
    }

    async fn check_password(&self, role: &str, password: &str) -> Result<(), Diagnostic> {
        let settings = self.settings.get();
        // On a loopback address, either setting means that something passes on others' requests.
        let is_fronted = settings.allow_plain_http || !settings.allowed_hosts.is_empty();
        let is_local = self.is_on_loopback && !is_fronted;
        let is_needed = !is_local && !self.terms.get().settings.allow_passwordless;
        self.passwords.check(role, password, is_needed).await
    }

    fn role_of(&self, token: &str) -> Option<String> {
        let lifetime = Duration::from_secs(60) * self.settings.get().session_minutes.get();
        self.sessions.role_of(token, lifetime)
    }
}

#[derive(Clone)]
pub struct Http {
    metrics: PrometheusHandle,
    dashboard: Arc<Dashboard>,
    memory: MemoryBudget,
    /// Set once the instance has started.
    admin: Arc<OnceLock<Admin>>,
    is_routing: Arc<AtomicBool>,
    stopping: CancellationToken,
}

impl Http {
    /// Installs the process's metrics recorder, so it must come before anything that counts.
    pub fn install(
        dashboard: Dashboard,
        memory: MemoryBudget,
        stopping: CancellationToken,
    ) -> Self {
        let metrics = PrometheusBuilder::new()
            .set_buckets(SECONDS_BUCKETS)
            .and_then(PrometheusBuilder::install_recorder)
            .expect("there are buckets, and no other recorder");
        metrics::describe_gauge!("freshgate_build_info", "Always 1; the label is the version.");
        metrics::gauge!("freshgate_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
        let (admin, is_routing) = Default::default();
        Self { metrics, dashboard: Arc::new(dashboard), memory, admin, is_routing, stopping }
    }

    /// Says that the routed port takes clients, while the rest waits for a server.
    pub fn set_routing(&self) {
        self.is_routing.store(true, Relaxed);
    }

    /// Says that the proxy takes clients from now on.
    pub fn set_started(&self, admin: Admin) {
        self.admin.get_or_init(|| admin);
    }

    /// Serves until dropped.
    pub async fn run(self, listener: TcpListener) {
        let metrics = self.metrics.clone();
        let upkeep = async move {
            loop {
                tokio::time::sleep(UPKEEP_INTERVAL).await;
                metrics.run_upkeep();
            }
        };
        let terms = self.dashboard.terms.clone();
        let routes = Router::new()
            .nest("/api/v1", api::routes())
            .fallback(get(assets::serve))
            .layer(middleware::from_fn_with_state(self.clone(), guard::screen))
            .route("/metrics", get(scrape))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .with_state(self);
        tokio::join!(listener::serve(listener, terms, routes), upkeep);
    }
}

async fn scrape(State(http): State<Http>) -> impl IntoResponse {
    http.memory.export_metrics();
    http.dashboard.terms.get().export_metrics();
    if let Some(admin) = http.admin.get() {
        admin.export_metrics();
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], http.metrics.render())
}

/// Stays ready while the source is away or synchronization is stopped: reads that do not wait still
/// work, and those that do are owed their error.
async fn readiness(State(http): State<Http>) -> (StatusCode, &'static str) {
    if (http.admin.get().is_some() || http.is_routing.load(Relaxed))
        && !http.stopping.is_cancelled()
    {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n")
    }
}
