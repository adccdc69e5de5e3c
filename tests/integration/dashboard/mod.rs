//! The JSON API, what guards it, and the dashboard in a real browser.

mod adding;
mod api;
mod browser;
mod guards;
mod truth;

use crate::support::{Cluster, Pair};

/// A target with roles that need their passwords, which are their names in upper case.
async fn pair_with_roles() -> Pair {
    let target = Cluster::builder().hba("host all operator,reader 127.0.0.1/32 scram-sha-256");
    let pair = Pair::start_with(Cluster::builder(), target).await;
    let roles = "CREATE ROLE freshgate_admin;
        CREATE ROLE operator LOGIN PASSWORD 'OPERATOR' IN ROLE freshgate_admin;
        CREATE ROLE reader LOGIN PASSWORD 'READER';";
    pair.target.psql(roles).await.success();
    pair
}
