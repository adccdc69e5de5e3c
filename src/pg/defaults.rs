//! A session that can tell which settings an application's session gets.
//!
//! Our other sessions send their settings at login, which hides the server's own values for good.

use std::collections::BTreeMap;
use std::io;

use super::session::{CHECK_CLIENT, NO_TRANSACTION_TIMEOUT, SETTINGS, split_setting};
use super::{ConnectError, Endpoint, Session, describe_error};

/// It runs under the role's own `search_path`, so it names no function or operator.
const SOURCES: &str = "SELECT name, source FROM pg_catalog.pg_settings";

impl Endpoint {
    /// Like [`Self::connect`], but makes our settings after the login, so that
    /// `pg_settings.reset_val` keeps the values from before. Also returns the `source` of each.
    pub async fn connect_with_defaults(
        &self,
        purpose: &str,
    ) -> Result<(Session, BTreeMap<String, String>), ConnectError> {
        let mut plain = self.clone();
        plain.keeps_defaults = true;
        let session = plain.connect(purpose).await?;
        let failed = |error| io::Error::other(describe_error(&error));
        let sources = session.query(SOURCES, &[]).await.map_err(failed)?;
        let assignments = SETTINGS.iter().copied().filter_map(split_setting);
        let set = |(name, value): (&str, String)| {
            format!("SELECT pg_catalog.set_config('{name}', '{value}', false);")
        };
        let sets: String = assignments.map(set).collect();
        let setup = format!("{sets}{NO_TRANSACTION_TIMEOUT}; {CHECK_CLIENT}");
        session.batch_execute(&setup).await.map_err(failed)?;
        Ok((session, sources.iter().map(|row| (row.get(0), row.get(1))).collect()))
    }
}
