//! Adding tables and creating a set in one step, and what is said before rows are lost.

use serde_json::json;

use crate::support::{Pair, Sql};

#[tokio::test]
async fn a_refusal_names_every_table_that_overwriting_would_empty() {
    let pair = Pair::start().await;
    let tables = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE bare (id int PRIMARY KEY);
        CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE p1 PARTITION OF p DEFAULT;
        INSERT INTO a VALUES (1); INSERT INTO p VALUES (1)";
    pair.source.psql(tables).await.success();
    let freshgate = pair.freshgate().tables("a, p").start().await;
    freshgate.wait_until_active().await;
    let console = freshgate.console().await;
    console.run("REMOVE TABLE a, p").await;

    let refusal = console.error("ADD TABLE bare, a, p").await;
    assert!(refusal.message().ends_with("public.p1 has rows already"), "{refusal}");
    assert_eq!(
        refusal.detail(),
        Some("Overwriting would replace the rows of: public.p1, public.a.")
    );

    let target = pair.target.connect().await;
    target.run("BEGIN; LOCK TABLE a").await;
    let preview = freshgate.api().post("tables/preview", json!({ "tables": "bare, a, p" })).await;
    let rows = preview.json()["rows"].take();
    let line = |row: &serde_json::Value| format!("{} {}", row["target"], row["target_has"]);
    let found = Vec::from_iter(rows.as_array().unwrap().iter().map(|it| line(it).replace('"', "")));
    assert_eq!(
        found,
        ["public.p empty", "public.p1 rows", "public.a unknown", "public.bare missing"]
    );
    target.run("COMMIT").await;

    // Consent is for each table of the target, and not for all that come with one.
    let (api, tables) = (freshgate.api(), "a, p");
    let request = json!({ "tables": tables, "overwrite_only": ["a", "p"] });
    api.post("tables/add", request).await.assert_refused(400, "public.p1 has rows already");
    assert!(console.rows("SHOW TABLES").await.is_empty());
    let request = json!({ "tables": tables, "overwrite_only": ["a", "p1"] });
    assert_eq!(api.post("tables/add", request).await.json()["changed"], 3);
    let request = json!({ "tables": "bare", "target": "a" });
    api.post("tables/preview", request).await.assert_refused(400, "is taken");
}

#[tokio::test]
async fn a_set_is_created_with_its_tables_or_not_at_all() {
    let pair = Pair::start().await;
    let names = Vec::from_iter((0..202).map(|n| format!("t{n:03}")));
    let create = |name| format!("CREATE TABLE {name} (id int PRIMARY KEY);");
    let source = pair.source.connect().await;
    source.run(&names.iter().map(create).collect::<String>()).await;
    source.run("CREATE TABLE loose (a int)").await;
    pair.target.psql("CREATE VIEW t201 AS SELECT 1").await.success();
    let mut freshgate = pair.freshgate().start().await;
    let api = freshgate.api();

    let group = |tables: &[&str], target: &str| json!({ "tables": tables, "target": target });
    for (request, status, why) in [
        (json!({ "tables": ["t000", "loose"] }), 409, "key"),
        (json!({ "tables": ["t000", "t201"] }), 400, "same kind"),
        (json!({ "tables": names, "enable": false }), 400, "same kind"),
        (json!({ "groups": [group(&["t000"], "x"), group(&["t000"], "y")] }), 409, "twice"),
        (json!({ "groups": [group(&["t000"], "x"), group(&["t001"], "x")] }), 400, "is taken"),
        (json!({ "groups": [{ "tables": "t000", "start": false }] }), 400, "unrecognized"),
        (json!({ "groups": [{ "tables": "t000", "groups": [{}] }] }), 400, "unrecognized"),
        (json!({ "key": "a" }), 400, "unrecognized"),
    ] {
        let mut request = request;
        request["set"] = "s".into();
        api.post("sets/create", request).await.assert_refused(status, why);
        assert_eq!(api.column("sets", "tables").await, [0]);
    }

    // A preview does not scan the table, so it passes a key that is not unique.
    source.run("INSERT INTO loose VALUES (1), (1)").await;
    let request = json!({ "tables": "loose", "key": "a" });
    api.post("tables/preview", &request).await.json();
    api.post("tables/add", &request).await.assert_refused(400, "not unique");
    source.run("TRUNCATE loose").await;

    let groups = json!([{ "tables": "loose", "key": "a" }]);
    let request = json!({ "set": "s", "interval": "1h", "tables": "t000", "groups": groups });
    assert_eq!(api.post("sets/create", request).await.json()["changed"], 2);
    freshgate.restart().await;
    assert_eq!(freshgate.api().column("sets?set=s", "interval").await, ["1h"]);
    assert_eq!(freshgate.api().column("tables?set=s", "key").await, ["a", "id"]);
    source.run("INSERT INTO loose VALUES (1)").await;
    assert_eq!(freshgate.waiting_client(30).await.value("TABLE loose").await, "1");
}

#[tokio::test]
async fn keeping_rows_that_the_target_lacks_is_warned_of() {
    let pair = Pair::start().await;
    let table = |name| format!("CREATE TABLE {name} (id int PRIMARY KEY);");
    let filled = |name| format!("{} INSERT INTO {name} VALUES (1);", table(name));
    let source = ["absent", "emptied", "kept"].map(filled).concat() + &table("unused");
    pair.source.psql(&source).await.success();
    pair.target.psql(&(table("emptied") + &filled("kept"))).await.success();
    let freshgate = pair.freshgate().start().await;
    let request = json!({ "tables": "public.*", "copy_data": false });
    let added = freshgate.api().post("tables/add", request).await.json();
    let warned = added["warnings"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let warned = Vec::from_iter(warned.map(|it| it.split(',').next().unwrap()));
    let expected =
        ["absent", "emptied"].map(|it| format!("the target lacks the rows of public.{it}"));
    assert_eq!(warned, expected);
}
