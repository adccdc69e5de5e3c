//! From the rows of the catalog's queries to facts.

use std::collections::HashSet;

use tokio_postgres::{Error, Row};

use super::facts::{
    Body, Carrier, Cause, Column, Edge, Fact, Function, Hazard, Object, Oid, Relation, Rights,
    Role, Server, Storage, Type,
};
use super::node_tree;
use super::search_path::BodyPath;
use crate::pg::TableName;
use crate::sql::{Access, Language, Quirks};

/// Each query's first column is the position of the key that the row answers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Query {
    Relations,
    ReadEdges,
    WriteEdges,
    Functions,
    Bodies,
    Hazards,
    Carriers,
    Columns,
    Types,
    Rights,
    Server,
}

pub fn add_row(fact: &mut Fact, query: Query, row: &Row, is_utf8: bool) -> Result<(), Error> {
    match query {
        Query::Relations => fact.relations.push(Relation {
            oid: row.try_get(1)?,
            name: TableName { schema: row.try_get(2)?, name: row.try_get(3)? },
            is_partitioned: row.try_get(4)?,
            has_read_edges: row.try_get(5)?,
            may_lead_back: row.try_get(6)?,
            storage: match row.try_get(7)? {
                "table" => Storage::Table,
                "view" => Storage::View,
                _ => Storage::Local,
            },
            owner: row.try_get(8)?,
        }),
        Query::ReadEdges | Query::WriteEdges => add_edges(fact, row)?,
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
            is_immutable: row.try_get(5)?,
        }),
        Query::Carriers => fact.carriers.extend(carriers(row)?),
        Query::Columns => fact.columns.push(Column {
            number: row.try_get(1)?,
            name: row.try_get(2)?,
            type_name: row.try_get(3)?,
            holds_oids: row.try_get(4)?,
        }),
        Query::Types => {
            let name = TableName { schema: row.try_get(2)?, name: row.try_get(3)? };
            fact.kind =
                Some(Type { oid: row.try_get(1)?, name, embeds_oids: row.try_get(4)? }.into());
        }
        Query::Rights => {
            let (is_superuser, passes_policies) = (row.try_get(1)?, row.try_get(2)?);
            fact.rights =
                Some(Rights { is_superuser, passes_policies, roles: row.try_get(3)? }.into());
        }
        Query::Server => {
            let (make, configured_at) = (row.try_get(1)?, row.try_get(2)?);
            fact.server =
                Some(Server { make, configured_at, lists_settings: row.try_get(3)? }.into());
        }
    }
    Ok(())
}

fn add_edges(fact: &mut Fact, row: &Row) -> Result<(), Error> {
    let when = Access::from_bits(row.try_get::<_, i32>(1)? as u8);
    let role = match row.try_get(2)? {
        "child" => Role::Child,
        "base" => Role::Base,
        "read" => Role::Read,
        _ => Role::Changed,
    };
    let relation = row.try_get::<_, Option<Oid>>(3)?.map(Object::Relation);
    let function = row.try_get::<_, Option<Oid>>(4)?.map(Object::Function);
    let tree = row.try_get::<_, Option<&str>>(5)?.unwrap_or_default();
    let objects = relation.into_iter().chain(function).chain(node_tree::objects(tree));
    fact.edges.extend(objects.map(|to| Edge { when, role, to }));
    let quirks = Some(node_tree::quirks(tree)).filter(|quirks| *quirks != Quirks::default());
    fact.quirks.extend(quirks.map(|quirks| (when, quirks)));
    Ok(())
}

fn function(row: &Row) -> Result<Function, Error> {
    let steps = row.try_get::<_, Option<Vec<Oid>>>(8)?.unwrap_or_default();
    let steps = steps.into_iter().filter(|&oid| oid != 0).map(Object::Function);
    let tree = row.try_get::<_, Option<&str>>(9)?.unwrap_or_default();
    let defaults = node_tree::objects(tree);
    let (mut quirks, types) = (node_tree::quirks(tree), row.try_get::<_, Option<Vec<Oid>>>(16)?);
    quirks.is_server_bound |=
        types.iter().flatten().any(|oid| node_tree::SERVER_BOUND_TYPES.contains(oid));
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
        is_volatile: row.try_get(13)?,
        definer: row.try_get(14)?,
        grants: row.try_get(15)?,
        quirks,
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
        tree_quirks: node_tree::quirks(tree),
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
