//! The tables that are replicated, and the work that is done to them.

use crate::plan::Plan;

#[derive(Clone, Default)]
pub struct Dataset {
    /// Statements that create the tables, each in a transaction of its own.
    pub schema: Vec<String>,
    pub rows: String,
    /// The tables whose contents are compared.
    pub compared: &'static [&'static str],
}

/// pgbench's tables. The history gets a key, which replication needs.
pub fn tpcb(plan: &Plan) -> Dataset {
    let branches = plan.size(10, 1);
    let schema = "
        CREATE TABLE pgbench_branches (bid int PRIMARY KEY, bbalance int, filler char(88));
        CREATE TABLE pgbench_tellers (tid int PRIMARY KEY, bid int, tbalance int, filler char(84));
        CREATE TABLE pgbench_accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84));
        CREATE TABLE pgbench_history (tid int, bid int, aid int, delta int, mtime timestamp,
            filler char(22), id bigserial PRIMARY KEY)";
    let rows = format!(
        "INSERT INTO pgbench_branches SELECT generate_series(1, {branches}), 0;
        INSERT INTO pgbench_tellers SELECT n, (n + 9) / 10, 0 FROM generate_series(1, {branches} * 10) n;
        INSERT INTO pgbench_accounts SELECT n, (n + 99999) / 100000, 0, '' FROM generate_series(1, {}) n",
        accounts(plan),
    );
    let compared = &["pgbench_branches", "pgbench_tellers", "pgbench_accounts", "pgbench_history"];
    Dataset { schema: vec![schema.into()], rows, compared }
}

/// pgbench's TPC-B transaction, `count` times over. A loop in the server writes them sooner than
/// pgbench would.
pub fn tpcb_transactions(plan: &Plan, count: u64) -> String {
    let (accounts, branches) = (accounts(plan), plan.size(10, 1));
    format!(
        "DO $$ DECLARE a int; t int; b int; d int; BEGIN
            FOR n IN 1..{count} LOOP
                a := 1 + floor(random() * {accounts}); t := 1 + floor(random() * {branches} * 10);
                b := 1 + floor(random() * {branches}); d := random() * 10000 - 5000;
                UPDATE pgbench_accounts SET abalance = abalance + d WHERE aid = a;
                UPDATE pgbench_tellers SET tbalance = tbalance + d WHERE tid = t;
                UPDATE pgbench_branches SET bbalance = bbalance + d WHERE bid = b;
                INSERT INTO pgbench_history VALUES (t, b, a, d, now());
                COMMIT;
            END LOOP;
        END $$"
    )
}

/// The table `big`, with rows of about 100 bytes.
pub fn big(rows: u64) -> Dataset {
    let schema = "CREATE TABLE big (id int PRIMARY KEY, v int, at timestamptz, filler text)";
    Dataset { schema: vec![schema.into()], rows: insert_big(1, rows), compared: &["big"] }
}

pub fn insert_big(first: u64, last: u64) -> String {
    format!(
        "INSERT INTO big SELECT n, 0, now(), rpad(n::text, 80, 'x') FROM generate_series({first}, {last}) n"
    )
}

/// Updates each row of `big` once, in so many transactions. The last row is in the last.
pub fn update_big(rows: u64, transactions: u64) -> String {
    let each = rows / transactions;
    format!(
        "DO $$ BEGIN FOR n IN 1..{transactions} LOOP
            UPDATE big SET v = v + 1 WHERE id > (n - 1) * {each} AND id <= n * {each};
            COMMIT;
        END LOOP; END $$"
    )
}

/// The tables `t1`, `t2` and so on, of which every tenth has some rows.
pub fn small_tables(count: u64) -> Dataset {
    let create = "EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY, v text)', n)";
    let fill = "EXECUTE format('INSERT INTO t%s SELECT generate_series(1, 100), 0', n)";
    let rows = format!("DO $$ BEGIN FOR n IN 1..{count} BY 10 LOOP {fill}; END LOOP; END $$");
    Dataset { schema: for_each_table(count, create), rows, compared: &["t1"] }
}

/// The table `whole`, with a row in the first of its partitions.
pub fn partitions(count: u64) -> Dataset {
    let parent = "CREATE TABLE whole (id int PRIMARY KEY) PARTITION BY LIST (id)".to_owned();
    let create = "EXECUTE format('CREATE TABLE p%s PARTITION OF whole FOR VALUES IN (%1$s)', n)";
    let schema = [parent].into_iter().chain(for_each_table(count, create)).collect();
    Dataset { schema, rows: "INSERT INTO whole VALUES (1)".into(), compared: &["whole"] }
}

/// Transactions that run `create` for each `n` up to `count`.
fn for_each_table(count: u64, create: &str) -> Vec<String> {
    /// Each table that is created holds locks until the commit.
    const AT_ONCE: u64 = 500;
    let some = |first: u64| {
        let last = count.min(first + AT_ONCE - 1);
        format!("DO $$ BEGIN FOR n IN {first}..{last} LOOP {create}; END LOOP; END $$")
    };
    (1..=count).step_by(AT_ONCE as usize).map(some).collect()
}

fn accounts(plan: &Plan) -> u64 {
    plan.size(1_000_000, 1000)
}
