//! A table that the source has dropped fails the reads that are seen to read it, and no others.

use tokio_postgres::Client;

use super::rig::Rig;
use crate::support::{Pair, Sql};

const TABLES: &str = "CREATE TABLE old (id int PRIMARY KEY); INSERT INTO old VALUES (1);
    CREATE TABLE kept (id int PRIMARY KEY, old int); INSERT INTO kept VALUES (1, 1)";

const ROUTINES: &str = "
    CREATE FUNCTION f() RETURNS int8 LANGUAGE plpgsql AS
        $$ BEGIN RETURN (SELECT count(old) FROM kept WHERE old IS DISTINCT FROM 0); END $$;
    CREATE VIEW over_old AS TABLE old;
    CREATE FUNCTION by_text() RETURNS int8 LANGUAGE sql AS 'SELECT count(*) FROM kept, old';
    CREATE FUNCTION by_tree() RETURNS int8 RETURN (SELECT count(*) FROM over_old);
    CREATE FUNCTION nested(int, int) RETURNS int8 LANGUAGE plpgsql AS
        $$ BEGIN RETURN nested(0, 0) + by_tree(); END $$;
    CREATE OPERATOR ### (FUNCTION = nested, LEFTARG = int, RIGHTARG = int);
    CREATE PROCEDURE dynamic() LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'TABLE ' || 'old'; END $$;
    CREATE FUNCTION count_of(text, OUT n int8) LANGUAGE plpgsql AS
        $$ BEGIN EXECUTE format('SELECT count(*) FROM %I', $1) INTO n; END $$;
    CREATE PROCEDURE harmless() LANGUAGE sql AS 'SELECT f()';
    CREATE TABLE local (id int);
    CREATE FUNCTION checks() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN PERFORM FROM old; RETURN new; END $$;
    CREATE TRIGGER checks BEFORE INSERT ON local FOR EACH ROW EXECUTE FUNCTION checks();
    CREATE SCHEMA tenant; CREATE TABLE tenant.old (id int); CREATE TABLE tenant.kept ();
    CREATE FUNCTION pinned() RETURNS int8 SET search_path = public LANGUAGE sql AS 'SELECT by_text()'";

const READS_OF_OLD: [&str; 16] = [
    "SELECT table_to_xml('old', true, true, '')",
    "SELECT query_to_xml('SELECT * FROM old', true, true, '')",
    "SELECT count_of('old')",
    "TABLE old",
    "SELECT f(), * FROM old",
    "SELECT f(), * FROM over_old",
    "SELECT * FROM old, mistyped",
    "SELECT by_text()",
    "SELECT by_tree()",
    "SELECT 1 ### 1",
    "CALL dynamic()",
    "INSERT INTO local VALUES (1)",
    "DO $$ BEGIN PERFORM FROM public.old; END $$",
    "DO $$ BEGIN CALL dynamic(); END -- é\n $$",
    "PREPARE p AS SELECT by_text(); EXECUTE p",
    "CREATE TEMP TABLE scratch (); TABLE old",
];

async fn code(client: &Client, sql: &str) -> String {
    let outcome = client.simple_query(sql).await;
    outcome.map_or_else(|error| error.code().unwrap().code().to_owned(), |_| "fresh".into())
}

#[tokio::test]
async fn a_dropped_table_fails_only_the_reads_that_reach_it() {
    let patient = "[catalog]\nlookup_timeout_milliseconds = 30000";
    let rig = Rig::start_with(TABLES, |freshgate| freshgate.config(patient)).await;
    rig.target.run(ROUTINES).await;
    let follower = rig.pair.freshgate().tables("public.*").config(patient).start().await;

    // It is dropped while two reads wait for all tables.
    let blocker = rig.block("kept").await;
    rig.source.run("INSERT INTO kept VALUES (2, 2)").await;
    let second = rig.freshgate.waiting_client(50).await;
    let (answer, refused, ()) =
        tokio::join!(rig.reader.value("SELECT f()"), code(&second, "SELECT by_text()"), async {
            rig.freshgate.wait_for_waiters(2).await;
            rig.source.run("DROP TABLE old").await;
            rig.freshgate.wait_for_state("public.old", "Error").await;
            blocker.run("COMMIT").await;
        });
    assert_eq!((answer.as_str(), refused.as_str()), ("2", "55W02"));

    for node in [&rig.freshgate, &follower] {
        let reader = node.waiting_client(50).await;
        for sql in READS_OF_OLD {
            assert_eq!(code(&reader, sql).await, "55W02", "{sql}");
        }
        let long =
            format!("SELECT count(*) FROM kept WHERE {}true", "id <> id + 1 AND ".repeat(4000));
        assert_eq!(code(&reader, &long.replace("kept", "old")).await, "55W02");
        let xml = "SELECT query_to_xml('TABLE kept', true, true, '')";
        for sql in ["SELECT f(), old FROM kept", "CALL harmless()", xml, "DO 'BEGIN END'", &long] {
            assert_eq!(code(&reader, sql).await, "fresh", "{sql:.50}");
        }
        assert_eq!(code(&reader, "TABLE mistyped").await, "42P01");
        assert_eq!(code(&reader, "SELECT * FORM kept").await, "42601");

        for last in ["TABLE old", "SELECT by_text()"] {
            reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ").await;
            assert_eq!(
                [reader.value("SELECT f()").await, reader.value("SELECT f()").await],
                ["2"; 2]
            );
            assert_eq!(code(&reader, last).await, "55W02", "{last}");
            reader.run("ROLLBACK").await;
        }

        reader.run("SET search_path = tenant").await;
        assert_eq!(reader.value("SELECT public.by_text()").await, "0");
        assert_eq!(code(&reader, "SELECT public.pinned()").await, "55W02");
    }

    let error = rig.assert_refused("old", "55W02").await;
    let remedy =
        error.hint().unwrap().strip_prefix("Run ").unwrap().split(" in the console").next();
    rig.console.run(remedy.unwrap()).await;
    assert_eq!(rig.reader.value("SELECT by_text()").await, "2");
}

#[tokio::test]
async fn a_read_of_a_new_table_is_not_failed_by_another_in_error() {
    let rig = Rig::on(Pair::start().await, TABLES, |freshgate| freshgate.tables("public.*")).await;
    rig.freshgate.wait_until_active().await;
    let follower = rig.pair.freshgate().tables("public.*").start().await;
    rig.target.run("ALTER TABLE kept ADD CHECK (id < 2)").await;
    rig.source.run("INSERT INTO kept VALUES (2, 2)").await;
    rig.assert_refused("kept", "55W02").await;

    for (node, table) in [(&rig.freshgate, "first"), (&follower, "second")] {
        let reader = node.waiting_client(50).await;
        let create = format!("CREATE TABLE {table} (id int PRIMARY KEY)");
        rig.source.run(&format!("{create}; INSERT INTO {table} VALUES (7)")).await;
        assert_eq!(reader.value(&format!("TABLE {table}")).await, "7");
    }
}
