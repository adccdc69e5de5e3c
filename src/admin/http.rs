//! The HTTP port: `/metrics`, `/healthz` and `/readyz`. None needs a login.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::Admin;

/// From a fence on a quiet pair to the longest period that the register takes.
const SECONDS_BUCKETS: &[f64] = &[
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0,
];

/// Histograms keep every sample until they are folded into buckets, which must happen even if
/// nobody scrapes.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Http {
    metrics: PrometheusHandle,
    /// Set once the instance has started.
    admin: Arc<OnceLock<Admin>>,
    stopping: CancellationToken,
}

impl Http {
    /// Installs the process's metrics recorder, so it must come before anything that counts.
    pub fn install(stopping: CancellationToken) -> Self {
        let metrics = PrometheusBuilder::new()
            .set_buckets(SECONDS_BUCKETS)
            .and_then(PrometheusBuilder::install_recorder)
            .expect("there are buckets, and no other recorder");
        metrics::describe_gauge!("freshgate_build_info", "Always 1; the label is the version.");
        metrics::gauge!("freshgate_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
        Self { metrics, admin: Arc::default(), stopping }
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
        let routes = Router::new()
            .route("/metrics", get(scrape))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .fallback((StatusCode::NOT_FOUND, "Freshgate serves /metrics, /healthz and /readyz.\n"))
            .with_state(self);
        // Neither ends: axum logs a failed accept and tries again.
        tokio::select! {
            _ = axum::serve(listener, routes).into_future() => {}
            _ = upkeep => {}
        }
    }
}

async fn scrape(State(http): State<Http>) -> impl IntoResponse {
    if let Some(admin) = http.admin.get() {
        admin.export_metrics();
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], http.metrics.render())
}

/// Stays ready while the source is away or synchronization is stopped: reads that do not wait still
/// work, and those that do are owed their error.
async fn readiness(State(http): State<Http>) -> (StatusCode, &'static str) {
    if http.admin.get().is_some() && !http.stopping.is_cancelled() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n")
    }
}
