//! Seeded sessions get the same replies through the routed port as from a copy of the source's database.

use rand::prelude::*;

use super::*;
use crate::clients::raw::*;

const READS: [&str; 10] = [
    "SELECT * FROM items ORDER BY id",
    "TABLE names ORDER BY 1",
    "SELECT i.name, e.* FROM public.items i JOIN events e ON e.item = i.id ORDER BY e.id",
    "SELECT id FROM notes ORDER BY 1",
    "SELECT total(), current_user",
    "SELECT count(*), max(id) FROM t",
    "SELECT at, price, at::date - '01/02/2019' FROM public.items ORDER BY id",
    "SELECT current_setting('app.tenant', true) FROM other",
    "SELECT 10 / (3 - id) FROM public.items ORDER BY id",
    "SELECT repeat(name, 9000) FROM names ORDER BY id",
];
const WRITES: [&str; 12] = [
    "SELECT adds()",
    "UPDATE public.items SET name = name || '!' WHERE id = 2",
    "UPDATE public.items SET price = price * 1.1",
    "INSERT INTO events SELECT max(id) + 1, 3 FROM events",
    "SELECT id FROM t ORDER BY 1 FOR UPDATE",
    "ALTER TABLE public.items ADD COLUMN IF NOT EXISTS extra mood DEFAULT 'sad'",
    "ALTER TABLE public.items DROP COLUMN IF EXISTS extra",
    "CREATE OR REPLACE VIEW public.names AS SELECT id, upper(name) AS name FROM public.items",
    "CREATE OR REPLACE VIEW public.names AS SELECT id, name FROM public.items WHERE id > 1",
    "REVOKE SELECT ON names FROM clerk",
    "GRANT SELECT ON names TO clerk",
    "CREATE TEMP TABLE IF NOT EXISTS items AS SELECT 9 AS id",
];
const OTHERS: [&str; 26] = [
    "BEGIN",
    "BEGIN",
    "BEGIN ISOLATION LEVEL REPEATABLE READ",
    "COMMIT",
    "COMMIT",
    "COMMIT",
    "ROLLBACK",
    "SAVEPOINT x",
    "ROLLBACK TO x",
    "SET TIME ZONE 'Asia/Tokyo'",
    "SET LOCAL DateStyle = 'German'",
    "SET extra_float_digits = -3",
    "SET client_encoding = LATIN1",
    "SET search_path = public, branch",
    "SET search_path = branch, public",
    "SET LOCAL ROLE clerk",
    "SET ROLE clerk",
    "RESET ROLE",
    "RESET ROLE",
    "SET app.tenant = 'a'",
    "SELECT set_config('app.tenant', 'b', true)",
    "SELECT enter('b')",
    "RESET ALL",
    "DISCARD TEMP",
    "DISCARD ALL",
    "SELECT currval('numbers'), nextval('numbers')",
];
const STEPS: usize = 700;

struct Twins {
    oracle: Raw,
    routed: Raw,
    /// From this one on, the two databases have OIDs of their own.
    first_new_oid: u32,
}

impl Twins {
    /// The replies, which must be the same.
    async fn exchange(&mut self, messages: &[Message]) -> Vec<Reply> {
        tokio::join!(self.oracle.send(messages), self.routed.send(messages));
        let (mut expected, mut found) =
            tokio::join!(self.oracle.replies("Z"), self.routed.replies("Z"));
        for reply in expected.iter_mut().chain(&mut found) {
            let table =
                reply.body.iter().skip(2).position(|byte| *byte == 0).map_or(0, |end| end + 3);
            if reply.tag == b'T'
                && reply.body[table..table + 4] >= self.first_new_oid.to_be_bytes()[..]
            {
                reply.body[table..table + 4].fill(0);
            } else if reply.tag == b'E' {
                reply.body = format!("C{}\0M{}", reply.field(b'C'), reply.field(b'M')).into();
            }
        }
        assert!(
            found == expected,
            "{}\ngave {:.900}\nand not {:.900}",
            messages.concat().escape_ascii(),
            format!("{found:?}"),
            format!("{expected:?}")
        );
        found
    }
}

/// Leaves the unnamed statement and portal alone.
async fn ask(client: &mut Raw, sql: &str) -> String {
    let messages = [
        parse("ask", sql),
        bind("ask", "ask", &[]),
        execute("ask", 0),
        close("Pask"),
        close("Sask"),
        sync(),
    ];
    let answer = client.exchange(&messages, "Z").await;
    answer.split(['[', ']']).nth(1).unwrap_or_else(|| panic!("{sql}: {answer}")).to_owned()
}

async fn compare(over: Over, pool: &str, seed: u64) {
    let seed =
        std::env::var("FRESHGATE_TEST_SEED").map_or(seed, |it| seed + it.parse::<u64>().unwrap());
    let rig = Routing::open(over, &format!("pool = '{pool}'\n{PATIENT}")).await;
    let mut twins = Twins {
        oracle: Raw::connect(rig.pair.source.port(), &[("database", "oracle")]).await,
        routed: rig.raw().await,
        first_new_oid: rig
            .source
            .value("SELECT 'loose.scratch'::regclass::oid")
            .await
            .parse()
            .unwrap(),
    };
    let (mut random, mut has_written, mut moved) = (StdRng::seed_from_u64(seed), false, 0);
    for _ in 0..STEPS {
        let (read, name) =
            (*READS.choose(&mut random).unwrap(), *["", "a", "b"].choose(&mut random).unwrap());
        let fetch = [bind("", name, &[]), describe("P"), execute("", 0), sync()].concat();
        let (messages, is_read) = match random.random_range(0..20) {
            0..=3 => (vec![query(read)], true),
            4 | 5 => (
                vec![parse("", read), bind("", "", &[]), describe("P"), execute("", 0), sync()],
                true,
            ),
            6 => (vec![close(&format!("S{name}")), parse(name, read), fetch], true),
            7..=9 => (vec![fetch], true),
            10 if !name.is_empty() => (vec![query(format!("EXECUTE {name}"))], true),
            13 if !name.is_empty() => {
                (vec![query(format!("DEALLOCATE ALL; PREPARE {name} AS {read}"))], false)
            }
            10..=12 => {
                has_written = true;
                (vec![query(WRITES.choose(&mut random).unwrap())], false)
            }
            _ => (vec![query(OTHERS.choose(&mut random).unwrap())], false),
        };
        let replies = twins.exchange(&messages).await;
        let status = &replies.last().unwrap().body;
        has_written &= status != b"I";
        if status == b"E" && random.random_bool(0.5) {
            twins.exchange(&[query("ROLLBACK")]).await;
        }
        if !is_read || has_written || replies.iter().any(|reply| reply.tag == b'E') {
            continue;
        }
        let may_stay = "SELECT current_setting('transaction_isolation') <> 'read committed' OR to_regclass('pg_temp.items') IS NOT NULL";
        let reason = ask(&mut twins.routed, "SHOW freshgate.last_route_reason").await;
        let is_dated =
            reason == "prepared" && !messages.concat().windows(7).any(|it| it == b"SELECT ");
        let sent = messages.concat().escape_ascii().to_string();
        assert!(
            reason == "eligible" || is_dated || ask(&mut twins.oracle, may_stay).await == "t",
            "{sent}: {reason}"
        );
        moved += usize::from(reason == "eligible");
    }
    assert!(moved > STEPS / 10, "only {moved} reads moved");
}

#[tokio::test]
async fn over_the_engine() {
    compare(Over::Engine, "session", 100).await;
}

#[tokio::test]
async fn over_the_engine_in_a_pool() {
    compare(Over::Engine, "transaction", 200).await;
}

#[tokio::test]
async fn over_a_standby() {
    compare(Over::Standby, "session", 300).await;
}

#[tokio::test]
async fn over_a_standby_in_a_pool() {
    compare(Over::Standby, "transaction", 400).await;
}
