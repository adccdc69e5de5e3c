//! A connection to one of the two servers that are compared.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::pg::{Endpoint, Session};
use crate::sync::model::{Result, unreachable};

/// Spelling out an expression locks its table for a moment. We do not wait long for that.
const LOCK_TIMEOUT: &str = "SET lock_timeout = '1s'";

/// What a setting's value does.
#[derive(Clone)]
pub struct Meaning {
    /// The value as the server completes it: `German, DMY` for `german`.
    pub spelling: String,
    pub effect: String,
}

pub struct Server {
    /// "source" or "target".
    pub side: &'static str,
    pub session: Session,
    pub database: String,
    pub role: String,
    /// For each setting, where its value came from when the session began.
    pub setting_sources: BTreeMap<String, String>,
    /// By setting and value.
    pub meanings: HashMap<(&'static str, String), Meaning>,
    endpoint: Endpoint,
}

impl Server {
    pub async fn connect(side: &'static str, endpoint: &Endpoint) -> Result<Self> {
        let connected = endpoint.connect_with_defaults("findings").await;
        let (session, setting_sources) = connected.map_err(unreachable(side, endpoint))?;
        session.batch_execute(LOCK_TIMEOUT).await?;
        let names = session.query_one("SELECT current_database(), session_user", &[]).await?;
        Ok(Self {
            side,
            session,
            database: names.get(0),
            role: names.get(1),
            setting_sources,
            meanings: HashMap::default(),
            endpoint: endpoint.clone(),
        })
    }

    pub async fn reconnect(&mut self) -> Result<()> {
        *self = Self::connect(self.side, &self.endpoint).await?;
        Ok(())
    }
}
