//! Our own connection to the target's catalog: keys in, facts out, one round trip for a batch.

use std::collections::HashSet;

use futures_util::future::try_join_all;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Error, Row, Statement};

use super::facts::{
    Body, Carrier, Cause, Edge, Fact, Function, Hazard, Key, Object, Oid, Relation, Role,
};
use super::node_tree;
use super::search_path::BodyPath;
use crate::freshness::ConflictMark;
use crate::pg::{Session, TableName};
use crate::sql::{Access, Language};

/// Every query is a few index look-ups for each key. Stale statistics must not make it a scan.
const PLANNER: &str = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off;
    SET enable_material = off; SET max_parallel_workers_per_gather = 0";

/// Each query's first column is the position of the key that the row answers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Query {
    Relations,
    ReadEdges,
    WriteEdges,
    Functions,
    Bodies,
    Hazards,
    Carriers,
}

const QUERIES: [(Query, &str); 7] = [
    (Query::Relations, include_str!("queries/relations.sql")),
    (Query::ReadEdges, include_str!("queries/read_edges.sql")),
    (Query::WriteEdges, include_str!("queries/write_edges.sql")),
    (Query::Functions, include_str!("queries/functions.sql")),
    (Query::Bodies, include_str!("queries/bodies.sql")),
    (Query::Hazards, include_str!("queries/hazards.sql")),
    (Query::Carriers, include_str!("queries/carriers.sql")),
];

/// A key as the parameters of its query.
struct Question<'a> {
    query: Query,
    schema: Option<&'a str>,
    name: Option<&'a str>,
    oid: Option<Oid>,
}

impl<'a> From<&'a Key> for Question<'a> {
    fn from(key: &'a Key) -> Self {
        let by_name = |query, schema, name| Self { query, schema, name: Some(name), oid: None };
        let by_oid = |query, oid| Self { query, schema: None, name: None, oid: Some(oid) };
        match key {
            Key::RelationsNamed(name) => {
                by_name(Query::Relations, name.schema.as_deref(), &name.name)
            }
            Key::Relation(oid) => by_oid(Query::Relations, *oid),
            Key::ReadEdges(oid) => by_oid(Query::ReadEdges, *oid),
            Key::WriteEdges(oid) => by_oid(Query::WriteEdges, *oid),
            Key::FunctionsNamed(name) => by_name(Query::Functions, None, name),
            Key::Function(oid) => by_oid(Query::Functions, *oid),
            Key::Body(oid) => by_oid(Query::Bodies, *oid),
            Key::Hazards => by_oid(Query::Hazards, 0),
            Key::Carriers(oid) => by_oid(Query::Carriers, *oid),
        }
    }
}

pub struct Connection {
    session: Session,
    statements: Vec<(Query, Statement)>,
    is_utf8: bool,
}

impl Connection {
    pub async fn prepare(session: Session) -> Result<Self, Error> {
        session.batch_execute(PLANNER).await?;
        let prepare = async |(query, text)| Ok::<_, Error>((query, session.prepare(text).await?));
        let statements = try_join_all(QUERIES.map(prepare)).await?;
        let encoding = session.query_typed("SELECT getdatabaseencoding() = 'UTF8'", &[]).await?;
        let is_utf8 = encoding.iter().all(|row| row.get(0));
        Ok(Self { session, statements, is_utf8 })
    }

    pub fn is_closed(&self) -> bool {
        self.session.is_closed()
    }

    /// Whether the database stores names as UTF-8, and so folds and cuts them as we do.
    pub fn is_utf8(&self) -> bool {
        self.is_utf8
    }

    /// Converts a client's text as the server would. `None` if the server finds it invalid.
    pub async fn decode(&self, text: &[u8], encoding: &str) -> Result<Option<String>, Error> {
        use tokio_postgres::types::Type;
        let parameters: [(&(dyn ToSql + Sync), _); 2] =
            [(&text, Type::BYTEA), (&encoding, Type::NAME)];
        match self.session.query_typed("SELECT convert_from($1, $2)", &parameters).await {
            Ok(rows) => rows.first().map(|row| row.try_get(0)).transpose(),
            Err(error) if error.as_db_error().is_some() => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn conflict_marks(&self) -> Result<Vec<ConflictMark>, Error> {
        ConflictMark::list(&self.session).await
    }

    /// One fact for each key, in their order.
    pub async fn load(&self, keys: &[Key]) -> Result<Vec<Fact>, Error> {
        let questions: Vec<Question> = keys.iter().map(Question::from).collect();
        let asking = self.statements.iter().map(|(query, sql)| self.ask(*query, sql, &questions));
        let mut facts: Vec<Fact> = keys.iter().map(|_| Fact::default()).collect();
        for (index, row) in try_join_all(asking).await?.into_iter().flatten() {
            add_row(&mut facts[index], questions[index].query, &row, self.is_utf8)?;
        }
        for fact in &mut facts {
            // A view names the same operator and the same table many times over.
            let mut seen = HashSet::new();
            fact.edges.retain(|edge| seen.insert(*edge));
            fact.edges.shrink_to_fit();
        }
        Ok(facts)
    }

    /// Asks those of `questions` that belong to `query`. Each row comes with its question's index.
    async fn ask(
        &self,
        query: Query,
        statement: &Statement,
        questions: &[Question<'_>],
    ) -> Result<Vec<(usize, Row)>, Error> {
        let own = || questions.iter().enumerate().filter(|(_, question)| question.query == query);
        let indexes: Vec<_> = own().map(|(index, _)| index).collect();
        if indexes.is_empty() {
            return Ok(Vec::new());
        }
        let schemas: Vec<_> = own().map(|(_, question)| question.schema).collect();
        let names: Vec<_> = own().map(|(_, question)| question.name).collect();
        let oids: Vec<_> = own().map(|(_, question)| question.oid).collect();
        // Each query takes the last few of these.
        let parameters: [&(dyn ToSql + Sync); 3] = [&schemas, &names, &oids];
        let parameters = &parameters[parameters.len() - statement.params().len()..];
        let rows = self.session.query(statement, parameters).await?;
        let with_index = |row: Row| Ok((indexes[row.try_get::<_, i64>(0)? as usize - 1], row));
        rows.into_iter().map(with_index).collect()
    }
}

fn add_row(fact: &mut Fact, query: Query, row: &Row, is_utf8: bool) -> Result<(), Error> {
    match query {
        Query::Relations => fact.relations.push(Relation {
            oid: row.try_get(1)?,
            name: TableName { schema: row.try_get(2)?, name: row.try_get(3)? },
            is_partitioned: row.try_get(4)?,
            has_read_edges: row.try_get(5)?,
            may_lead_back: row.try_get(6)?,
        }),
        Query::ReadEdges | Query::WriteEdges => fact.edges.extend(edges(row)?),
        Query::Functions => fact.functions.push(function(row)?),
        Query::Bodies => fact.body = Some(Box::new(body(row, is_utf8)?)),
        Query::Hazards => fact.hazards.push(Hazard {
            function: row.try_get(1)?,
            cause: match row.try_get(2)? {
                "operator" => Cause::Operator(row.try_get(3)?),
                "conversion" => Cause::Conversion,
                _ => Cause::Implicit,
            },
            needs_type: row.try_get(4)?,
        }),
        Query::Carriers => fact.carriers.extend(carriers(row)?),
    }
    Ok(())
}

fn edges(row: &Row) -> Result<impl Iterator<Item = Edge>, Error> {
    let when = Access::from_bits(row.try_get::<_, i32>(1)? as u8);
    let role = match row.try_get(2)? {
        "child" => Role::Child,
        "base" => Role::Base,
        "read" => Role::Read,
        _ => Role::Changed,
    };
    let relation = row.try_get::<_, Option<Oid>>(3)?.map(Object::Relation);
    let function = row.try_get::<_, Option<Oid>>(4)?.map(Object::Function);
    let tree = node_tree::objects(row.try_get::<_, Option<&str>>(5)?.unwrap_or_default());
    Ok(relation.into_iter().chain(function).chain(tree).map(move |to| Edge { when, role, to }))
}

fn function(row: &Row) -> Result<Function, Error> {
    let steps = row.try_get::<_, Option<Vec<Oid>>>(8)?.unwrap_or_default();
    let steps = steps.into_iter().filter(|&oid| oid != 0).map(Object::Function);
    let defaults = node_tree::objects(row.try_get::<_, Option<&str>>(9)?.unwrap_or_default());
    let tables = row.try_get::<_, Option<Vec<Oid>>>(12)?.unwrap_or_default();
    Ok(Function {
        oid: row.try_get(1)?,
        name: TableName { schema: row.try_get(2)?, name: row.try_get(3)? },
        is_immutable: row.try_get(4)?,
        extension: row.try_get(5)?,
        takes_one: row.try_get(6)?,
        takes_row: row.try_get(7)?,
        parts: steps.chain(defaults).chain(tables.into_iter().map(Object::Relation)).collect(),
        is_procedure: row.try_get(10)?,
        is_compiled: row.try_get(11)?,
    })
}

fn body(row: &Row, is_utf8: bool) -> Result<Body, Error> {
    let text = row.try_get::<_, Option<&[u8]>>(2)?.and_then(|text| str::from_utf8(text).ok());
    let language = match row.try_get(1)? {
        // The server may fold and cut its names in another way than we do.
        _ if !is_utf8 && !text.is_some_and(str::is_ascii) => None,
        "sql" => Some(Language::Sql),
        "plpgsql" => Some(Language::PlPgSql),
        _ => None,
    };
    let tree = row.try_get(3)?;
    Ok(Body {
        text: text.map(Into::into),
        language,
        objects: Vec::from_iter(HashSet::<_>::from_iter(node_tree::objects(tree))),
        tree_writes: node_tree::writes(tree),
        path: match row.try_get(4)? {
            Some(setting) => BodyPath::of_setting(setting),
            None if row.try_get(5)? => BodyPath::Unknown,
            None => BodyPath::Callers { keeps_plans: row.try_get(6)? },
        },
        setting_names: row.try_get(7)?,
        tree_text: row.try_get::<_, Option<_>>(8)?.unwrap_or_default(),
    })
}

fn carriers(row: &Row) -> Result<impl Iterator<Item = Carrier>, Error> {
    let is_common = row.try_get(5)?;
    let found = [
        row.try_get::<_, Option<Oid>>(1)?.map(|oid| Carrier::Object(Object::Type(oid))),
        row.try_get::<_, Option<Oid>>(2)?.map(|oid| Carrier::Object(Object::Relation(oid))),
        row.try_get::<_, Option<String>>(3)?.map(Carrier::Word),
        row.try_get::<_, Option<String>>(4)?.map(|name| Carrier::Operator { name, is_common }),
    ];
    Ok(found.into_iter().flatten())
}
