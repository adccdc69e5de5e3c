//! The dashboard in a browser. Each flow is a script in tests/browser.

use super::pair_with_roles;
use crate::faults::roles::{SOURCE_GRANTS, TARGET_GRANTS};
use crate::support::{Sql, browse, eventually};

async fn flow(script: &str) {
    let pair = pair_with_roles().await;
    browse(script, &pair, &pair.freshgate().start().await, &[]).await;
}

#[tokio::test]
async fn the_overview_shows_waits_and_switches_synchronization() {
    flow("overview").await;
}

#[tokio::test]
async fn tables_are_added_and_load_after_the_page_is_closed() {
    flow("add_tables").await;
}

#[tokio::test]
async fn tables_are_searched_repaired_and_removed() {
    flow("tables").await;
}

#[tokio::test]
async fn each_problem_is_shown_as_what_it_is_with_a_remedy_that_works() {
    flow("problems").await;
}

#[tokio::test]
async fn sets_are_created_started_and_dropped() {
    flow("sets").await;
}

#[tokio::test]
async fn a_command_reaches_only_the_tables_shown_and_only_once() {
    flow("selection").await;
}

#[tokio::test]
async fn a_waiter_has_its_cause_and_a_button_that_frees_it() {
    flow("causes").await;
}

#[tokio::test]
async fn nothing_is_green_while_it_is_broken() {
    flow("health").await;
}

#[tokio::test]
async fn a_wizard_keeps_its_entries_and_overwrites_only_what_it_has_listed() {
    flow("drafts").await;
}

#[tokio::test]
async fn a_wizard_is_right_about_parts_and_history_tables() {
    flow("families").await;
}

#[tokio::test]
async fn hints_name_the_controls_of_the_pages() {
    flow("wording").await;
}

#[tokio::test]
async fn the_wizards_have_all_options_and_need_no_superuser() {
    let pair = pair_with_roles().await;
    let shop = "CREATE ROLE shop; GRANT CREATE ON SCHEMA public TO shop;";
    pair.source.psql(&format!("{shop} {SOURCE_GRANTS}")).await.success();
    pair.target.psql(TARGET_GRANTS).await.success();
    let [source, target] = [&pair.source, &pair.target].map(|it| it.url_for("sync", "app"));
    browse("options", &pair, &pair.freshgate().source(&source).target(&target).start().await, &[])
        .await;
}

#[tokio::test]
async fn routing_pools_and_objects_are_shown_where_they_are_used() {
    let pair = pair_with_roles().await;
    let schema = "CREATE TABLE orders (id int PRIMARY KEY);
        CREATE VIEW totals AS SELECT count(*) FROM orders";
    pair.source.psql(schema).await.success();
    let freshgate = pair.freshgate().tables("orders, *total*, of_*").routed();
    let freshgate = freshgate.flag("--schema", "full").flag("--pool", "transaction").start().await;
    let port = [("ROUTED_PORT", freshgate.routed_port().to_string())];
    browse("reach", &pair, &freshgate, &port).await;
}

#[tokio::test]
async fn the_longest_names_fit_a_phone() {
    flow("narrow").await;
}

#[tokio::test]
async fn everything_works_by_keyboard() {
    flow("keyboard").await;
}

#[tokio::test]
async fn names_stay_text_and_other_sites_stay_out() {
    flow("safety").await;
}

#[tokio::test]
async fn in_front_of_a_subscription_it_only_shows() {
    let pair = pair_with_roles().await;
    let table = "CREATE TABLE t (id int PRIMARY KEY);";
    pair.source.psql(&format!("{table} CREATE PUBLICATION p FOR TABLE t")).await.success();
    let subscribe =
        format!("CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION p", pair.source.url());
    pair.target.psql(&format!("{table} {subscribe}")).await.success();
    let target = pair.target.connect().await;
    let states = "SELECT srsubstate FROM pg_subscription_rel";
    eventually("the table is copied", async || target.value(states).await == "r").await;
    browse(
        "following",
        &pair,
        &pair.freshgate().flag("--follow", "subscription").start().await,
        &[],
    )
    .await;
}
