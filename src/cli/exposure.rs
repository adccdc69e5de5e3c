//! What guards a port that is to move at the next start.
//!
//! Looser settings may be meant for the new address only, so they wait for the restart too.

use std::collections::BTreeSet;

use crate::admin;
use crate::proxy::Terms;

/// Takes back what the newer settings loosen for a port whose address is `pending`, and returns its keys.
pub fn keep_guards(
    (terms, dashboard): (&Terms, &admin::Settings),
    (newer, newer_dashboard): (&mut Terms, &mut admin::Settings),
    pending: &BTreeSet<&str>,
) -> Vec<&'static str> {
    let proxy_moves = pending.contains("listen") || pending.contains("route");
    let http_moves = pending.contains("http");
    let (either_moves, mut kept) = (proxy_moves || http_moves, Vec::new());
    if either_moves && terms.tls.is_some() && newer.tls.is_none() {
        newer.tls.clone_from(&terms.tls);
        kept.extend(["tls_cert", "tls_key"]);
    }
    if either_moves && terms.settings.require_tls && !newer.settings.require_tls {
        newer.settings.require_tls = true;
        kept.push("proxy.require_tls");
    }
    if proxy_moves && !terms.settings.allow_passwordless && newer.settings.allow_passwordless {
        newer.settings.allow_passwordless = false;
        kept.push("proxy.allow_passwordless");
    }
    // Any change to these two can loosen: without them, a port on loopback asks for no login.
    if http_moves && dashboard.allow_plain_http != newer_dashboard.allow_plain_http {
        newer_dashboard.allow_plain_http = dashboard.allow_plain_http;
        kept.push("dashboard.allow_plain_http");
    }
    if http_moves && dashboard.allowed_hosts != newer_dashboard.allowed_hosts {
        newer_dashboard.allowed_hosts.clone_from(&dashboard.allowed_hosts);
        kept.push("dashboard.allowed_hosts");
    }
    kept
}
