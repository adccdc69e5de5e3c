//! The settings that a reload can change, as one value.

use super::settings::{RegisterSettings, RouteSettings, Settings};
use super::tls::Tls;

const CLIENTS_LIMIT: &str = "freshgate_clients_limit";
const EXPIRY: &str = "freshgate_tls_certificate_expiry_timestamp_seconds";

/// What the operator has set for the clients of all ports. A login keeps to those that it began with.
pub struct Terms {
    pub settings: Settings,
    pub register: RegisterSettings,
    pub route: RouteSettings,
    pub tls: Option<Tls>,
}

impl Terms {
    /// Sets the gauges. Call it for each scrape.
    pub fn export_metrics(&self) {
        metrics::describe_gauge!(CLIENTS_LIMIT, "The setting proxy.max_connections.");
        metrics::describe_gauge!(
            EXPIRY,
            "When the certificate in tls_cert expires; 0 without one."
        );
        metrics::gauge!(CLIENTS_LIMIT).set(self.settings.max_connections.get());
        metrics::gauge!(EXPIRY).set(self.tls.as_ref().map_or(0, |tls| tls.expiry) as f64);
    }
}
