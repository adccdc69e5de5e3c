//! The same messages must get the same bytes back from the proxy as from the target, and from the routed
//! port as from the source.

use rand::prelude::*;

use super::Shop;
use super::crowd::Crowd;
use super::raw::*;
use super::routing::{Over, Routing};
use crate::support::Sql;

/// Messages to send, and the tags of the replies to read up to.
type Step = (Vec<Message>, &'static str);

const NAME: (&str, &str) = ("application_name", "side by side");

fn simple(text: impl AsRef<[u8]>) -> Step {
    (vec![query(text)], "Z")
}

async fn transcript(mut client: Raw, script: &[Step]) -> Vec<Vec<Reply>> {
    client.query("TRUNCATE local").await;
    let mut transcript = Vec::new();
    // The last step would show any reply too many.
    for (messages, tags) in script.iter().chain([&simple("ROLLBACK")]) {
        client.send(messages).await;
        let mut replies = client.replies(tags).await;
        let last = replies.last().map(|reply| reply.tag);
        let sent = || messages.concat().escape_ascii().to_string();
        assert_eq!(last, tags.bytes().last(), "{replies:?} after {}", sent());
        // A notification begins with the sender's PID.
        replies.iter_mut().filter(|reply| reply.tag == b'A').for_each(|r| r.body[..4].fill(0));
        // A pool may have been preparing the statement again, and does not say where in the server's
        // source that failed.
        replies.iter_mut().filter(|r| r.tag == b'E' && r.field(b'C') == "25P02").for_each(
            |reply| {
                reply.body = reply.field(b'M').into();
            },
        );
        transcript.push(replies);
    }
    transcript
}

const LOCAL: &str = "CREATE TABLE local (id int PRIMARY KEY); CREATE SCHEMA twin;
    CREATE TABLE twin.t (id int); CREATE VIEW closed AS SELECT 1 AS id";

/// Without a pool, in a small one among other clients, and on the routed port.
async fn compare(script: &[Step]) {
    compare_in(&Shop::open().await, script).await;
    let shop = Shop::pooled(2, "").await;
    let crowd = Crowd::gather(&shop, 6).await;
    compare_in(&shop, script).await;
    crowd.disperse().await;
    for (over, toml) in [(Over::Engine, ""), (Over::Standby, "pool = 'transaction'")] {
        let rig = Routing::open(over, toml).await;
        rig.source.run(LOCAL).await;
        let expected =
            transcript(Raw::connect(rig.pair.source.port(), &[NAME]).await, script).await;
        let found =
            transcript(Raw::connect(rig.freshgate.routed_port(), &[NAME]).await, script).await;
        assert_alike(script, &found, &expected, &format!("routed over {over:?}"));
    }
}

fn assert_alike(script: &[Step], found: &[Vec<Reply>], expected: &[Vec<Reply>], way: &str) {
    for (step, (found, expected)) in found.iter().zip(expected).enumerate() {
        let sent = || script.get(step).map(|step| step.0.concat().escape_ascii().to_string());
        assert_eq!(found, expected, "step {step} {way}: {:?}", sent());
    }
}

/// Also with the register on, where every read is held and questions are asked of the backend.
async fn compare_in(shop: &Shop, script: &[Step]) {
    shop.target.run(LOCAL).await;
    let expected = transcript(Raw::connect(shop.pair.target.port(), &[NAME]).await, script).await;
    for seconds in ["0", "30"] {
        let option = [("freshgate.waitfordata", seconds), NAME];
        let found = transcript(Raw::connect(shop.freshgate.port(), &option).await, script).await;
        assert_alike(script, &found, &expected, &format!("with the register at {seconds}"));
    }
}

#[tokio::test]
async fn queries_and_transactions() {
    compare(&[
        simple(""),
        simple(";; -- nothing"),
        simple("SELECT * FROM t; SELECT 'SET CURRENT QUERY WAITFORDATA = 5; '"),
        simple("INSERT INTO local VALUES (1); TABLE t; SELECT 1/0; TABLE other"),
        simple("INSERT INTO local VALUES (2); COMMIT; TABLE t; SELEC"),
        simple("TABLE local"),
        simple("BEGIN; SAVEPOINT a; TABLE nowhere"),
        simple("TABLE t"),
        simple("ROLLBACK TO a; TABLE t"),
        simple("COMMIT AND CHAIN"),
        simple("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; TABLE t"),
        simple("DECLARE c CURSOR FOR TABLE t; FETCH c; COMMIT"),
        simple("PREPARE p AS TABLE t; EXECUTE p; DEALLOCATE p; EXECUTE p"),
        simple("DO $$ BEGIN RAISE NOTICE 'a;b'; END $$; SET application_name = 'x'"),
        simple("LISTEN news; NOTIFY news, 'today'"),
        simple("VACUUM local"),
        simple("SELECT repeat('x', 300000), generate_series(1, 3)"),
    ])
    .await;
}

#[tokio::test]
async fn prepared_statements_portals_and_pipelines() {
    let numbers = "SELECT generate_series(id, $1) FROM t";
    let most_parameters = (1..=65_535).map(|n| format!("${n}")).collect::<Vec<_>>().join(",");
    compare(&[
        (vec![parse("s", numbers), describe("Ss"), flush()], "T"),
        (vec![bind("p", "s", &["5"]), describe("Pp"), execute("p", 2), flush()], "s"),
        (vec![run("TABLE other"), execute("p", 0), close("Pp"), sync()], "Z"),
        (vec![parse("s", "SELECT 2"), sync(), bind("", "s", &["2"]), execute("", 0), sync()], "ZZ"),
        (vec![run("INSERT INTO local VALUES (1)"), run("TABLE t"), run("SELEC"), flush()], "E"),
        (vec![run("TABLE t"), query("SELECT 'skipped'"), sync(), run("TABLE local"), sync()], "ZZ"),
        // The unnamed statement and portal outlive our own questions.
        (vec![run("BEGIN"), parse("", "SHOW port"), bind("", "", &[]), sync()], "Z"),
        (vec![bind("p", "s", &["1"]), execute("", 0), bind("", "", &[]), sync()], "Z"),
        (vec![run("COMMIT"), run(""), close("Ss"), bind("", "s", &[]), sync(), sync()], "ZZ"),
        (vec![run("TABLE t; TABLE t"), sync(), execute("none", 0), sync()], "ZZ"),
        (vec![run("INSERT INTO local VALUES (2)"), query("TABLE t")], "Z"),
        (vec![parse("", "VACUUM local"), describe("S"), flush()], "n"),
        (vec![bind("", "", &[]), execute("", 0), sync()], "Z"),
        (vec![run("SHOW port").repeat(3000), run("TABLE t"), sync()], "Z"),
        (vec![parse("", format!("SELECT id FROM t WHERE id IN ({most_parameters})"))], ""),
        (vec![bind("", "", &["1"; 65_535]), execute("", 0), sync()], "Z"),
        // FunctionCall of int4pl(1, 2), then of nothing.
        (vec![message(b'F', &[&[0, 0, 0, 177, 0, 0, 0, 2], b"\0\0\0\x011\0\0\0\x012\0\0"])], "Z"),
        (vec![message(b'F', &[&[0; 10]])], "Z"),
        simple("SELECT name FROM pg_prepared_statements UNION ALL SELECT name FROM pg_cursors"),
    ])
    .await;
}

#[tokio::test]
async fn copy_both_ways() {
    let (copy_in, done) = ("COPY local FROM STDIN", message(b'c', &[]));
    let data = |rows: &str| message(b'd', &[rows.as_bytes()]);
    compare(&[
        (vec![query(format!("{copy_in}; {copy_in}; TABLE t"))], "G"),
        (vec![data("1\n"), sync(), flush(), data("2\n"), done.clone()], "G"),
        (vec![done.clone()], "Z"),
        (vec![run(copy_in), sync()], "G"),
        (vec![data("3\n"), done.clone(), sync()], "Z"),
        (vec![run(copy_in), sync(), data("4\n"), done.clone(), sync(), query("TABLE t")], "ZZ"),
        (vec![run(copy_in), sync()], "G"),
        (vec![data("not a number\n")], "E"),
        (vec![data("5\n"), done.clone(), sync()], "Z"),
        (vec![run(copy_in), sync(), message(b'f', &[b"no\0"]), sync()], "Z"),
        (vec![run("COPY nowhere FROM STDIN"), sync()], "Z"),
        (vec![query("COPY closed FROM STDIN")], "Z"),
        (vec![done, query("COPY local TO STDOUT")], "Z"),
        (vec![run("COPY t TO STDOUT (FORMAT binary)"), sync()], "Z"),
    ])
    .await;
}

#[tokio::test]
async fn other_encodings_and_string_rules() {
    compare(&[
        simple("SET client_encoding = LATIN1"),
        simple(b"SELECT 'gr\xfc\xdf' AS \"\xe4\" FROM t"),
        simple("SET client_encoding = SJIS"),
        // The second byte of this character is a backslash.
        simple(b"SELECT E'\x95\x5c', '; SET CURRENT QUERY WAITFORDATA = 1; --' FROM t"),
        (
            vec![
                query("SET client_encoding = UTF8; SET standard_conforming_strings = off"),
                query(r"SELECT 'a\'; SET CURRENT QUERY WAITFORDATA = 1; --' FROM t"),
            ],
            "ZZ",
        ),
        simple(b"SELECT '\xff'"),
    ])
    .await;
}

#[tokio::test]
async fn start_up_in_each_protocol_version() {
    let shop = Shop::open().await;
    for (minor, parameters) in [(0, &[][..]), (2, &[]), (9, &[("_pq_.unknown", "on")])] {
        let mut greetings = Vec::new();
        for port in [shop.pair.target.port(), shop.freshgate.port()] {
            let mut client = Raw::connect_as(port, minor, parameters).await;
            let own_pid = format!("T [{}] SELECT 1 ZI", client.pid());
            assert_eq!(client.query("SELECT pg_backend_pid()").await, own_pid);
            client.greeting.iter_mut().filter(|r| r.tag == b'K').for_each(|r| r.body.fill(0));
            greetings.push(client.greeting);
        }
        assert_eq!(greetings[0], greetings[1], "protocol 3.{minor}");
    }
}

#[tokio::test]
async fn a_notification_reaches_an_idle_client() {
    let shop = Shop::open().await;
    let mut client = shop.raw().await;
    client.query("LISTEN news").await;
    shop.target.run("NOTIFY news").await;
    assert_eq!(client.until("A").await, "A");
}

fn random_request(random: &mut StdRng) -> Message {
    const TEXTS: [&str; 16] = [
        "TABLE t",
        "TABLE other",
        "TABLE local",
        "SELECT generate_series(id, 3) FROM t",
        "SELECT 1 / (id - 1) FROM t",
        "INSERT INTO local SELECT count(*) FROM local",
        "BEGIN",
        "BEGIN ISOLATION LEVEL REPEATABLE READ",
        "COMMIT",
        "ROLLBACK",
        "SAVEPOINT x",
        "ROLLBACK TO x",
        "COPY t TO STDOUT",
        "SET default_transaction_isolation = serializable",
        "SELEC",
        "",
    ];
    let [text, second] = [(); 2].map(|()| *TEXTS.choose(random).unwrap());
    let [name, portal] = [(); 2].map(|()| *["", "a"].choose(random).unwrap());
    match random.random_range(0..16) {
        // PostgreSQL 18 loses track of its own state if a Query comes in place of a Sync.
        0 | 1 => [sync(), query(text)].concat(),
        2 => [sync(), query(format!("{text}; {second}"))].concat(),
        3..=5 => run(text),
        6 => parse(name, text),
        7 => bind(portal, name, &[]),
        8 => [bind(portal, name, &[]), execute(portal, 1)].concat(),
        9 => describe(&format!("{}{name}", ["S", "P"].choose(random).unwrap())),
        10 => [execute(portal, 0), close(&format!("S{name}"))].concat(),
        11 => flush(),
        _ => sync(),
    }
}

#[tokio::test]
async fn seeded_pipelines() {
    let mut random = StdRng::seed_from_u64(2);
    let conversation = |_| {
        let mut messages: Vec<_> = (0..12).map(|_| random_request(&mut random)).collect();
        messages.extend([
            sync(),
            query("ROLLBACK"),
            query("DISCARD ALL"),
            query("DELETE FROM local"),
        ]);
        // Nothing else answers with a notification.
        messages.push(query("LISTEN done; NOTIFY done"));
        [(messages, "AZ"), simple("UNLISTEN done")]
    };
    compare(&(0..400).flat_map(conversation).collect::<Vec<_>>()).await;
}

/// A pool has the chance to change connections after each step.
#[tokio::test]
async fn seeded_session_state() {
    const TEXTS: [&str; 36] = [
        "BEGIN",
        "COMMIT",
        "COMMIT",
        "ROLLBACK",
        "ROLLBACK",
        "SAVEPOINT x",
        "ROLLBACK TO x",
        "SELECT 1 / 0",
        "SET work_mem = '77MB'",
        "SET LOCAL work_mem = '66MB'",
        "SET statement_timeout = '1h'",
        "SET search_path = twin, public",
        "SET TIME ZONE 'Asia/Tokyo'",
        "SET app.one = 'a''b'",
        "SET LOCAL app.two = 'c'",
        "SET ROLE pg_read_all_data",
        "SELECT set_config('app.three', 'd', false) FROM t",
        "DO $$ BEGIN PERFORM set_config('app.one', 'e', false); END $$",
        "RESET ALL",
        "RESET ROLE",
        "DISCARD ALL",
        "PREPARE a AS SELECT current_setting('work_mem') FROM t",
        "PREPARE p AS SELECT id FROM other",
        "EXECUTE a",
        "EXECUTE p",
        "DEALLOCATE a",
        "DEALLOCATE ALL",
        "CREATE TEMP TABLE scratch AS SELECT 5",
        "TABLE scratch",
        "DISCARD TEMP",
        "DECLARE c CURSOR WITH HOLD FOR SELECT generate_series(1, 9) FROM other",
        "FETCH c",
        "CLOSE ALL",
        "SELECT pg_advisory_lock(1) FROM other",
        "SELECT pg_advisory_unlock(1) FROM other",
        "SELECT name FROM pg_prepared_statements ORDER BY 1",
    ];
    const STATE: &str = "SELECT current_user, current_setting(name, true) FROM other, unnest(ARRAY[
        'work_mem', 'statement_timeout', 'search_path', 'TimeZone', 'DateStyle',
        'app.one', 'app.two', 'app.three']) AS name";
    let mut random = StdRng::seed_from_u64(3);
    let step = |_| {
        let (text, name) =
            (*TEXTS.choose(&mut random).unwrap(), *["", "a"].choose(&mut random).unwrap());
        match random.random_range(0..12) {
            0..=4 => simple(text),
            5 | 6 => (vec![run(text), sync()], "Z"),
            7 => (vec![parse(name, "SELECT current_setting('TimeZone') FROM other"), sync()], "Z"),
            8 => (vec![bind("", name, &[]), execute("", 0), sync()], "Z"),
            9 => (vec![close(&format!("S{name}")), sync()], "Z"),
            _ => simple(STATE),
        }
    };
    let mut script = Vec::from_iter((0..1200).map(step));
    script.extend([simple("ROLLBACK"), simple("DISCARD ALL")]);
    compare(&script).await;
}
