//! `check`, `uninstall` and bad options, with `--schema full`.

use super::SHOP;
use super::oracle::Oracle;
use crate::support::{Output, Pair, Sql, binary, run_command};

async fn invoke(command: &str, (source, target): (&str, &str), flags: &[&str]) -> Output {
    let servers = [command, "--source", source, "--target", target];
    run_command(binary().args(servers).args(flags), "").await
}

#[tokio::test]
async fn check_says_only_what_it_will_not_mend() {
    let pair = Pair::start().await;
    let admin = "CREATE ROLE admin LOGIN REPLICATION; GRANT CREATE ON DATABASE app TO admin; GRANT CREATE ON SCHEMA public TO admin";
    pair.source.psql(&format!("{SHOP}; {admin}; GRANT app TO admin")).await.success();
    pair.target.psql(admin).await.success();
    let check = async |role: &str, schema: &str| {
        let servers = (pair.source.url_for(role, "app"), pair.target.url_for(role, "app"));
        invoke("check", (&servers.0, &servers.1), &["--tables", "public.*", "--schema", schema])
            .await
    };
    let (tables, full) =
        (check("postgres", "tables").await.stdout, check("postgres", "full").await.success());
    for lack in ["row security", "TimeZone", "public.tag"] {
        assert!(tables.contains(lack) && !full.contains(lack), "{lack}:\n{tables}\n{full}");
    }
    let weaker = check("admin", "full").await.stdout;
    for lack in ["CREATEROLE", "OWNER TO", "passwords", "adding a trigger"] {
        assert!(weaker.contains(lack) && !full.contains(lack), "{lack}:\n{weaker}");
    }
}

#[tokio::test]
async fn a_bad_option_names_its_fix() {
    let nowhere = "postgres://nobody@127.0.0.1:1/app";
    for (flags, fix) in [
        (&["--schema", "public"][..], "use tables or full"),
        (&["--writes", "no"], "use allow or refuse"),
        (&["--exclude", "a.b.c"], "--exclude is invalid"),
        (
            &["--schema", "full", "--follow", "standby"],
            "--schema full has no meaning with --follow",
        ),
    ] {
        let refusal = invoke("serve", (nowhere, nowhere), flags).await.failure();
        assert!(refusal.contains(fix), "{flags:?}: {refusal}");
    }
}

#[tokio::test]
async fn after_uninstall_the_objects_stay_and_are_their_owners() {
    let mut shop = Oracle::start().await;
    shop.assert_same("report.counts, totals").await;
    shop.freshgate.stop().await;
    invoke("uninstall", (&shop.pair.source.url(), &shop.pair.target.url()), &[]).await.success();
    assert_eq!(shop.target.value("SELECT count(*) FROM pg_event_trigger").await, "0");
    assert_eq!(shop.target.value("SELECT count(*) FROM report.counts, totals").await, "6");
    let owner = crate::support::connect(&shop.pair.target.url_for("app", "app")).await;
    owner.run("DROP VIEW report.best; DELETE FROM orders").await;
}
