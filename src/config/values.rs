//! Every setting by its key, so that two readings of the settings can be compared.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Config, Topology, Tuning};
use crate::proxy::{RegisterSettings, RouteSettings};
use crate::sync::Pair;

impl Config {
    /// Keys of a section are written like `proxy.max_connections`. No value holds a password.
    pub fn values(&self) -> BTreeMap<String, Value> {
        // Taken apart in full, so that a new setting cannot be forgotten here.
        let Self { pair, topology, listen, http, tls, log_level, tuning, file: _ } = self;
        let Pair { source, target, tables, exclude, schema, writes, location, state_dir } = pair;
        let Topology { follow, primary, replicas, route: routed } = topology;
        let Tuning { pool, register, route, proxy, catalog, sync, dashboard } = tuning;
        let RegisterSettings { waitfordata, max_staleness, acceleration, tableless_delay } =
            register;
        let RouteSettings { waitfordata: routed_period, max_failbacks } = route;
        let text = |value: &dyn std::fmt::Debug| json!(format!("{value:?}"));
        let top = [
            ("source", text(source)),
            ("target", text(target)),
            ("tables", json!(tables)),
            ("exclude", json!(exclude)),
            ("schema", text(schema)),
            ("writes", text(writes)),
            ("listen", json!(listen)),
            ("http", json!(http)),
            ("pool", text(pool)),
            ("location", json!(location)),
            ("follow", text(follow)),
            ("primary", text(primary)),
            ("replica", text(replicas)),
            ("route", json!(routed)),
            ("route.waitfordata", text(&routed_period.duration())),
            ("route.max_failbacks", json!(max_failbacks)),
            ("max_staleness", text(&max_staleness.duration())),
            ("acceleration", text(acceleration)),
            ("state_dir", text(state_dir)),
            ("tls_cert", text(&tls.as_ref().map(|files| &files.cert))),
            ("tls_key", text(&tls.as_ref().map(|files| &files.key))),
            ("log_level", text(log_level)),
            ("waitfordata", text(&waitfordata.duration())),
            ("tableless_delay", json!(tableless_delay)),
        ];
        let mut values = BTreeMap::from(top.map(|(key, value)| (key.to_owned(), value)));
        for (name, section) in [
            ("proxy", json!(proxy)),
            ("catalog", json!(catalog)),
            ("sync", json!(sync)),
            ("dashboard", json!(dashboard)),
        ] {
            let settings = section.as_object().into_iter().flatten();
            values.extend(settings.map(|(key, value)| (format!("{name}.{key}"), value.clone())));
        }
        values
    }
}
