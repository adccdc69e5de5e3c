//! Row security that the source has and the target lacks. Only what applies to reading counts.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use tokio_postgres::types::Json;

use super::server::Server;
use crate::freshness::Gate;
use crate::pg::{TableName, quote_ident};
use crate::sync::model::{Definition, Problem, ProblemKind, Result};

const SECURED: &str = "SELECT nspname, relname
    FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relrowsecurity";
const ROLES: &str =
    "SELECT rolname, rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = ANY ($1)";

/// No role can have this name.
const PUBLIC: &str = "public";

/// A table of the source, and one of the target that has its rows, or will.
pub struct Replicated {
    pub source: TableName,
    pub target: TableName,
}

impl Replicated {
    pub fn of(table: &Definition) -> impl Iterator<Item = Self> + use<> {
        let history = table.history.as_ref().map(|history| history.name.clone());
        Self::with_history(table.shape.name.clone(), table.target.clone(), history)
    }

    pub fn all_in(gate: &Gate) -> Vec<Self> {
        let tables = gate.overview().tables.into_iter();
        tables.flat_map(|(it, _)| Self::with_history(it.source, it.target, it.history)).collect()
    }

    /// A history table has the same rows to hide.
    fn with_history(
        source: TableName,
        target: TableName,
        history: Option<TableName>,
    ) -> impl Iterator<Item = Self> {
        let history = history.filter(|history| *history != target);
        let targets = [target].into_iter().chain(history);
        targets.map(move |target| Self { source: source.clone(), target })
    }
}

struct Security {
    is_enabled: bool,
    is_forced: bool,
    owner: String,
    policies: Vec<Policy>,
}

#[derive(Clone, Deserialize)]
struct Policy {
    name: String,
    is_permissive: bool,
    roles: BTreeSet<String>,
    condition: String,
    /// The condition in a form that is the same on both servers.
    outline: String,
    /// The functions and other tables that it uses.
    needs: Vec<String>,
}

/// The roles that both servers have, each with whether it passes row security on the target.
type Roles = BTreeMap<String, bool>;

/// `tables` is called only if the source has row security at all.
pub async fn compare(
    source: &Server,
    target: &Server,
    tables: impl FnOnce() -> Vec<Replicated>,
) -> Result<Vec<Problem>> {
    let secured = source.session.query(SECURED, &[]).await?;
    let secured: BTreeSet<TableName> = secured.iter().map(name_in).collect();
    if secured.is_empty() {
        return Ok(Vec::new());
    }
    let mut tables = tables();
    tables.retain(|table| secured.contains(&table.source));
    tables.sort_by(|a, b| a.source.cmp(&b.source));
    let on_source = read(source, tables.iter().map(|table| &table.source)).await?;
    let on_target = read(target, tables.iter().map(|table| &table.target)).await?;
    let roles = common_roles(source, target, on_source.values().chain(on_target.values())).await?;
    let absent = Security {
        is_enabled: false,
        is_forced: false,
        owner: target.role.clone(),
        policies: Vec::new(),
    };
    let compare = |table: &Replicated| {
        let actual = on_target.get(&table.target).unwrap_or(&absent);
        difference(table, on_source.get(&table.source)?, actual, &roles)
    };
    Ok(tables.iter().filter_map(compare).collect())
}

fn difference(
    table: &Replicated,
    source: &Security,
    target: &Security,
    roles: &Roles,
) -> Option<Problem> {
    let (mut wanted, actual) = (source.policies_for(roles), target.policies_for(roles));
    // An owner sees every row, but on the target our role is usually the owner.
    if !source.is_forced && source.owner != target.owner && roles.get(&source.owner) == Some(&false)
    {
        wanted.push(Policy::letting_in(&source.owner));
    }
    let name = table.target.sql();
    let spare = actual.iter().filter(|policy| !policy.is_among(&wanted));
    let lacking = wanted.iter().filter(|policy| !policy.is_among(&actual));
    let mut statements: Vec<String> = spare
        .map(|policy| format!("DROP POLICY {} ON {name}", quote_ident(&policy.name)))
        .chain(lacking.clone().map(|policy| policy.creation(&name)))
        .collect();
    let place = match table.source == table.target {
        true => "the target".to_owned(),
        false => format!("the target's {}", table.target),
    };
    let cause = if !target.is_enabled {
        statements.push(format!("ALTER TABLE {name} ENABLE ROW LEVEL SECURITY"));
        format!("it has row security on the source and none on {place}, so readers see every row")
    } else if statements.is_empty() {
        return None;
    } else {
        format!("its policies on {place} are not the source's, so readers see other rows")
    };
    let needs = BTreeSet::from_iter(lacking.flat_map(|policy| &policy.needs).map(String::as_str));
    let needs = match needs.is_empty() {
        true => String::new(),
        false => format!(" and the source's {}", Vec::from_iter(needs).join(", ")),
    };
    Some(Problem {
        fix: None,
        kind: ProblemKind::RowSecurity,
        table: Some(table.source.clone()),
        cause,
        remedy: format!(
            "On the target, once it has the table{needs}, run: {}",
            statements.join("; ")
        ),
    })
}

impl Security {
    /// A role that only one server has gets no answer to compare.
    fn policies_for(&self, roles: &Roles) -> Vec<Policy> {
        let mut policies = self.policies.clone();
        policies.retain_mut(|policy| {
            policy.roles.retain(|role| role == PUBLIC || roles.contains_key(role));
            !policy.roles.is_empty()
        });
        policies
    }
}

impl Policy {
    fn letting_in(owner: &str) -> Self {
        Self {
            name: "freshgate_source_owner".into(),
            is_permissive: true,
            roles: [owner.to_owned()].into(),
            condition: "true".into(),
            outline: "true".into(),
            needs: Vec::new(),
        }
    }

    fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| {
            (self.is_permissive, &self.roles, &self.outline)
                == (other.is_permissive, &other.roles, &other.outline)
        })
    }

    fn creation(&self, table: &str) -> String {
        let role = |role: &String| if role == PUBLIC { "PUBLIC".into() } else { quote_ident(role) };
        format!(
            "CREATE POLICY {} ON {table} {}FOR SELECT TO {} USING ({})",
            quote_ident(&self.name),
            if self.is_permissive { "" } else { "AS RESTRICTIVE " },
            Vec::from_iter(self.roles.iter().map(role)).join(", "),
            on_one_line(&self.condition)
        )
    }
}

/// PostgreSQL spreads a subquery over several lines, which `freshgate status` would spell out.
fn on_one_line(sql: &str) -> String {
    let (mut line, mut quote) = (String::new(), None);
    for c in sql.chars() {
        match (c, quote) {
            ('\'' | '"', None) => quote = Some(c),
            (c, Some(open)) if c == open => quote = None,
            ('\n' | ' ', None) => {
                line.extend((!line.ends_with(' ')).then_some(' '));
                continue;
            }
            _ => {}
        }
        line.push(c);
    }
    line
}

async fn read(
    server: &Server,
    tables: impl Iterator<Item = &TableName>,
) -> Result<BTreeMap<TableName, Security>> {
    let (schemas, names): (Vec<_>, Vec<_>) = tables.map(|it| (&it.schema, &it.name)).unzip();
    let rows = server.session.query(include_str!("row_security.sql"), &[&schemas, &names]).await?;
    let security = |row: &tokio_postgres::Row| {
        let Json(policies) = row.try_get(5)?;
        let security =
            Security { is_enabled: row.get(2), is_forced: row.get(3), owner: row.get(4), policies };
        Ok((name_in(row), security))
    };
    rows.iter().map(security).collect()
}

async fn common_roles(
    source: &Server,
    target: &Server,
    tables: impl Iterator<Item = &Security>,
) -> Result<Roles> {
    let named = tables.flat_map(|table| {
        table.policies.iter().flat_map(|policy| &policy.roles).chain([&table.owner])
    });
    let named = Vec::from_iter(BTreeSet::from_iter(named));
    let on_source = source.session.query(ROLES, &[&named]).await?;
    let on_source: Vec<&str> = on_source.iter().map(|row| row.get(0)).collect();
    let on_both = target.session.query(ROLES, &[&on_source]).await?;
    Ok(on_both.iter().map(|row| (row.get(0), row.get(1))).collect())
}

fn name_in(row: &tokio_postgres::Row) -> TableName {
    TableName::new(row.get::<_, String>(0), row.get::<_, String>(1))
}
