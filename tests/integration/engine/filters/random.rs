//! Seeded work on filtered tables of each kind, with the source as the oracle.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{LARGE, watched};
use crate::engine::rig::Rig;
use crate::support::Sql;

const TABLES: [&str; 4] = ["plain", "deferred", "parted", "logged"];
const ROUNDS: usize = 30;

/// The columns that come and go, or are renamed. The row filter is on `zone`, which is itself left out.
struct Columns {
    zone: String,
    ssn: String,
    extra: Vec<String>,
}

fn setup() -> String {
    let columns = "(id int, zone int, note text, large text, ssn text, PRIMARY KEY (id)";
    format!(
        "CREATE TABLE plain {columns}); CREATE TABLE logged {columns}); CREATE TABLE deferred {columns} DEFERRABLE);
        CREATE TABLE parted {columns}) PARTITION BY HASH (id);
        CREATE TABLE parted0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE parted1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1)"
    )
}

/// A statement on `{t}`. A row has a secret note whenever it is outside the filter.
fn change(rng: &mut StdRng, Columns { zone, ssn, .. }: &Columns) -> String {
    let (id, other) = (rng.random_range(0..40), rng.random_range(0..40));
    let (value, note) =
        *[("0", "'a'"), ("1", "'b'"), ("2", "'hush-hush'"), ("NULL", "'hush-hush'")]
            .choose(rng)
            .unwrap();
    let some = format!("id BETWEEN {id} AND {id} + {}", rng.random_range(0..6));
    match rng.random_range(0..100) {
        0..35 => format!(
            "INSERT INTO {{t}} (id, {zone}, note, large, {ssn}) SELECT n, {value}, {note}, {}, 'hush-hush'
            FROM generate_series({id}, {id} + 3) n WHERE n NOT IN (SELECT id FROM {{t}})",
            if rng.random_bool(0.5) { LARGE } else { "NULL" }
        ),
        35..65 => format!("UPDATE {{t}} SET {zone} = {value}, note = {note} WHERE {some}"),
        65..75 => format!(
            "UPDATE {{t}} SET id = {other}, {zone} = {value}, note = {note}
            WHERE id = {id} AND {other} NOT IN (SELECT id FROM {{t}})"
        ),
        75..85 => format!("UPDATE {{t}} SET {ssn} = 'hush-hush {other}', note = note || '.' WHERE {some}"),
        85..94 => format!("DELETE FROM {{t}} WHERE {some}"),
        94..99 => "SAVEPOINT s; DELETE FROM {t}; ROLLBACK TO s".to_owned(),
        _ => "TRUNCATE {t}".to_owned(),
    }
}

fn alteration(rng: &mut StdRng, columns: &mut Columns, round: usize) -> String {
    let rename = |column: &mut String| {
        let old = std::mem::replace(column, format!("c{round}"));
        format!("RENAME {old} TO {column}")
    };
    let action = match rng.random_range(0..6) {
        0 => rename(&mut columns.zone),
        1 => rename(&mut columns.ssn),
        2 => format!("ALTER {} TYPE {}", columns.zone, ["int", "bigint"].choose(rng).unwrap()),
        3 if !columns.extra.is_empty() => format!("DROP {}", columns.extra.remove(0)),
        _ => {
            columns.extra.push(format!("c{round}"));
            format!("ADD c{round} int DEFAULT {round}")
        }
    };
    format!("ALTER TABLE {{t}} {action}")
}

async fn compare(rig: &Rig, Columns { zone, extra, .. }: &Columns) {
    let extra = String::from_iter(extra.iter().map(|name| format!(", {name}")));
    for table in TABLES {
        let extra = if table == "deferred" { "" } else { &extra };
        let kept = format!("SELECT id, note, large{extra} FROM {table} WHERE {zone} < 2");
        rig.assert_holds(table, &kept).await;
    }
    let replayed = "(SELECT id, note, large FROM (SELECT DISTINCT ON (id) * FROM h
        WHERE (_commit_lsn, _seq) > ALL (SELECT _commit_lsn, _seq FROM h WHERE _op = 'T')
        ORDER BY id, _commit_lsn DESC, _seq DESC) latest WHERE _op <> 'D') rows";
    rig.assert_holds(replayed, &format!("SELECT id, note, large FROM logged WHERE {zone} < 2"))
        .await;
}

async fn run(seed: u64) {
    let (mut rig, rng) = (watched(&setup(), |it| it).await, &mut StdRng::seed_from_u64(seed));
    let add = "ADD TABLE plain, parted WITH (exclude_columns = 'ssn, zone', where = 'zone < 2');
        ADD TABLE deferred WITH (columns = 'id, note, large', where = 'zone IN (0, 1)');
        ADD TABLE logged WITH (exclude_columns = 'ssn, zone', where = 'zone < 2', history = 'h', image = 'after')";
    rig.console.run(add).await;
    let mut columns = Columns { zone: "zone".into(), ssn: "ssn".into(), extra: Vec::new() };
    for round in 0..ROUNDS {
        let mut statements = Vec::from_iter((0..6).map(|_| change(rng, &columns)));
        statements.extend(rng.random_bool(0.4).then(|| alteration(rng, &mut columns, round)));
        statements.extend((0..6).map(|_| change(rng, &columns)));
        for some in statements.chunks(rng.random_range(1..14)) {
            let on_all = some.iter().flat_map(|it| TABLES.map(|table| it.replace("{t}", table)));
            rig.source.run(&format!("BEGIN; {}; COMMIT", Vec::from_iter(on_all).join("; "))).await;
        }
        match rng.random_range(0..10) {
            0 => rig.console.run(&format!("RELOAD TABLE {}", TABLES.choose(rng).unwrap())).await,
            1 => {
                rig.freshgate.kill().await;
                rig.freshgate.start_again().await;
                rig.reconnect().await;
            }
            2 | 3 => {}
            _ => compare(&rig, &columns).await,
        }
    }
    compare(&rig, &columns).await;
    rig.freshgate.wait_until_active().await;
    assert_eq!(rig.verdicts("public.*").await, ["Equal"; 5]);
    rig.assert_no_secret().await;
}

#[tokio::test]
async fn seed_1() {
    run(1).await;
}

#[tokio::test]
async fn seed_2() {
    run(2).await;
}
