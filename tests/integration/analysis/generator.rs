//! Makes valid statements over the corpus's schema, in as many spellings as it knows.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// Each has a column `id`. The first few also serve as the names of WITH queries.
const RELATIONS: [&str; 14] = [
    "t",
    "u",
    "w",
    "v",
    "update",
    "rows",
    "local",
    "top",
    "unnest",
    "over_t",
    "over_view",
    "guarded",
    "frozen",
    "sales.orders",
];
const WITH_NAMES: usize = 6;

/// Each is one text value, and most would end early or late in a careless lexer.
const STRINGS: [&str; 9] = [
    "'; FROM w --'",
    "'it''s /* FROM w'",
    r"E'\'; FROM w --'",
    r"e'\\'",
    "$$'; FROM w$$",
    "$q$ $$; \" $q $q$",
    "'a' -- ' FROM w\n'; b'",
    "E'a'\n'\\' FROM w --'",
    "'a'||/* ' -- */'b'",
];
const SPACES: [&str; 5] = ["\n", "\t", "/* ; ' /* FROM w */ \" */", " -- ; ' FROM w\n", "--\r"];

pub struct Generator {
    random: StdRng,
    aliases: u32,
    standard_strings: bool,
}

impl Generator {
    pub fn new(seed: u64, standard_strings: bool) -> Self {
        Self { random: StdRng::seed_from_u64(seed), aliases: 0, standard_strings }
    }

    pub fn statement(&mut self) -> String {
        let template = self.pick(&[
            "<query>",
            "<query>",
            "<query>",
            "<query>",
            "EXPLAIN ANALYZE <query>",
            "DECLARE c CURSOR FOR <query>",
            "COPY (<query>) TO '/dev/null'",
            "CREATE TEMP TABLE x AS <query>",
            "INSERT INTO local_unguarded <query> RETURNING <value>",
            "WITH <with> AS (<query>) INSERT INTO local_unguarded VALUES (<value>), (<value>)",
            "UPDATE local_unguarded SET id = <value> FROM <source>, <source> WHERE <test>",
            "DELETE FROM local_unguarded USING <source>, <source> RETURNING <value>",
            "MERGE INTO local_unguarded USING <source> ON <test> WHEN MATCHED THEN UPDATE SET id = <value>",
        ]);
        let depth = self.random.random_range(1..=4);
        self.expand(template, depth)
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.random.random_range(0..choices.len())]
    }

    /// Fills in each `<part>` of `template`, and varies its spaces and letter case.
    fn expand(&mut self, template: &str, depth: u32) -> String {
        let mut pieces = template.split(['<', '>']);
        let mut out = String::new();
        while let Some(literal) = pieces.next() {
            for (index, word) in literal.split(' ').enumerate() {
                if index > 0 {
                    out += if self.random.random_bool(0.1) { self.pick(&SPACES) } else { " " };
                }
                out +=
                    &if self.random.random_bool(0.3) { word.to_lowercase() } else { word.into() };
            }
            out.extend(pieces.next().map(|part| self.part(part, depth)));
        }
        out
    }

    fn part(&mut self, part: &str, depth: u32) -> String {
        let (simple, nested) = match part {
            "with" => return self.pick(&RELATIONS[..WITH_NAMES]).into(),
            "table" => return self.table(),
            "alias" => {
                self.aliases += 1;
                return format!("a{}", self.aliases);
            }
            "string" if self.random.random_bool(0.2) => {
                return if self.standard_strings { r"'a\'" } else { r"'a\'; FROM w --'" }.into();
            }
            "string" => return self.pick(&STRINGS).into(),
            _ => grammar(part),
        };
        let template = if depth > 0 && self.random.random_bool(0.6) { nested } else { simple };
        let template = self.pick(template);
        self.expand(template, depth.saturating_sub(1))
    }

    fn table(&mut self) -> String {
        let name = self.pick(&RELATIONS);
        match self.random.random_range(0..6) {
            _ if name.contains('.') => name.replace('.', " . "),
            0 => name.to_uppercase(),
            1 => format!("\"{name}\""),
            2 => format!("public.{name}"),
            3 => format!("U&\"{name}\""),
            _ => name.into(),
        }
    }
}

/// A part's forms that end the recursion, and those that go on. A query has one column, `id`.
fn grammar(part: &str) -> (&'static [&'static str], &'static [&'static str]) {
    match part {
        "query" => (
            &[
                "SELECT id FROM <table>",
                "SELECT 1 AS id FROM <table> <alias>, ONLY <table> <alias>",
            ],
            &[
                "SELECT <value> AS id FROM <source>",
                "SELECT <value> id FROM <source>, <source> WHERE <test>",
                "SELECT DISTINCT <value> AS id FROM <source> ORDER BY id, id LIMIT 1 + abs(<value>)",
                "SELECT max(1) AS id FROM <source> GROUP BY (), () HAVING <test>",
                "(<query>) UNION ALL (<query>)",
                "SELECT id FROM <table> EXCEPT (<query>) ORDER BY id",
                "WITH <with> AS (<query>) SELECT id FROM (<query>) <alias>",
                "WITH <with> (id) AS MATERIALIZED (<query>), <alias> AS (<query>) SELECT 1 id FROM <source>",
                "WITH RECURSIVE <alias> AS (<query>), <with> AS (SELECT 1 id) SELECT id FROM <table>",
            ],
        ),
        "source" => (
            &[
                "<table> <alias>",
                "ONLY (<table>) AS <alias>",
                "<table> * <alias>",
                "(TABLE <table>) <alias>",
            ],
            &[
                "(<query>) <alias>",
                "LATERAL (<query>) AS <alias> (v)",
                "<source> JOIN <table> <alias> ON <test>",
                "(<source> LEFT JOIN (<source> CROSS JOIN <table> <alias>) ON <test>)",
                "(<table> <alias> JOIN <table> <alias> USING (id)) <alias>",
                "generate_series(1, least(<value>, 1)) <alias>",
                "ROWS FROM (abs(<value>), abs(<value>)) WITH ORDINALITY <alias>",
                "(VALUES (1), (<value>), (<value>)) <alias>",
            ],
        ),
        "value" => (
            &["1", "length(<string>)", "1*-1", "extract(day FROM now())::int"],
            &[
                "(SELECT max(id) FROM (<query>) <alias>)",
                "coalesce(<value>, <value>)",
                "CASE WHEN <test> THEN <value> END",
                "cardinality(ARRAY(<query>))",
                "(ARRAY[1, <value>])[<value>]",
                "length(substring(<string> FROM <value> FOR 1))",
            ],
        ),
        "test" => (
            &["true", "<string> IS NOT NULL", "EXISTS (TABLE <table>)"],
            &[
                "<value> IN (<query>)",
                "<value> = ANY (<query>)",
                "NOT EXISTS (<query>)",
                "<value> IS DISTINCT FROM <value>",
                "<value> BETWEEN SYMMETRIC 1 AND <value> OR <test>",
            ],
        ),
        _ => panic!("no part is named {part}"),
    }
}
