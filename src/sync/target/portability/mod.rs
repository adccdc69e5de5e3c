//! Whether what the target works out for itself comes out as on the source: a generated column, the
//! partition of a row, a unique index's verdict, a domain's check.
//!
//! Each is declared on an empty table that is rolled back at once. The target's parser has then
//! settled which functions it calls, and under which collation.

use tokio_postgres::error::SqlState;
use tokio_postgres::types::Json;

use super::Ddl;
use super::ddl::trial_name;
use crate::pg::as_typed;
use crate::sync::model::{Aspect, Column, Definition, Index, Locale, Result, Shape, SyncError};
use crate::sync::shapes;

// Each of these gives rows of a name, an expression, and what more there is to depend on.
const PARTITIONING: &str = include_str!("partitioning.sql");
// A JSON path's `like_regex` goes by the default collation, which the expression's tree does not show.
const GENERATED: &str = "SELECT attname::text, adbin::text,
        to_jsonb(ARRAY(SELECT 'case' WHERE pg_get_expr(adbin, adrelid) ~ 'like_regex'))
    FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
    WHERE adrelid = $1::text::regclass ORDER BY attnum";
const INDEX: &str = "SELECT '', concat(indexprs, indpred), to_jsonb(ARRAY(
        SELECT 'distinctness' FROM pg_opclass WHERE oid = ANY (indclass) AND opcname LIKE 'citext%'
        UNION SELECT 'case' WHERE pg_get_indexdef(indexrelid) ~ 'like_regex'))
    FROM pg_index WHERE indrelid = $1::text::regclass";

/// An aspect in which the servers differ.
struct Doubt {
    aspect: Aspect,
    /// The source's locale and the target's, as options of CREATE DATABASE.
    locales: [String; 2],
}

impl Doubt {
    /// With no locale of the source on record, the two count as equal.
    async fn among(
        ddl: Ddl<'_>,
        aspects: &[Aspect],
        source: Option<&Locale>,
    ) -> Result<Option<Self>> {
        if aspects.is_empty() {
            return Ok(None);
        }
        let target = shapes::locale(ddl.session).await?;
        let source = source.unwrap_or(&target);
        let aspect = aspects.iter().find(|aspect| source.differs(&target, **aspect));
        Ok(aspect.map(|&aspect| Self { aspect, locales: [source.options(), target.options()] }))
    }

    fn cause(&self) -> String {
        let what = match self.aspect {
            Aspect::Oids => return "depends on OIDs, which differ on the target".into(),
            Aspect::Session => return "is not immutable".into(),
            Aspect::Bytes => "encoding",
            Aspect::Words => "locale for text search",
            Aspect::Case | Aspect::Distinctness | Aspect::Order => "default collation",
        };
        format!("depends on the database's {what}, and the target has {}", self.locales[1])
    }

    /// `otherwise` is a remedy that needs no other database.
    fn refusal(&self, subject: &str, otherwise: &str) -> SyncError {
        let hint = match self.aspect {
            Aspect::Oids | Aspect::Session => otherwise.to_owned(),
            _ => format!(
                "{otherwise} Or use a target database with the source's locale: CREATE DATABASE … TEMPLATE template0 {}",
                self.locales[0]
            ),
        };
        let message = format!("{subject} {}", self.cause());
        SyncError::refused(SqlState::FEATURE_NOT_SUPPORTED, message, hint)
    }
}

/// Whether [`check_values`] has anything to look at.
pub fn computes(shape: &Shape) -> bool {
    shape.columns.iter().any(|column| column.generated.is_some())
        || shape.types.iter().any(|used| is_text_range(&used.body))
}

fn is_text_range(body: &str) -> bool {
    body.contains(r#", collation = "default""#)
}

/// Refuses a table whose values the target would compute or read differently. Its types must exist.
pub async fn check_values(ddl: Ddl<'_>, definition: &Definition) -> Result<()> {
    let shape = &definition.target_shape();
    if let Some(range) = shape.types.iter().find(|used| is_text_range(&used.body))
        && let Some(doubt) = Doubt::among(ddl, &[Aspect::Order], shape.locale.as_ref()).await?
    {
        let otherwise = "On the source, use a range type that names its collation.";
        return Err(doubt.refusal(&format!("its range type {}", range.name), otherwise));
    }
    if shape.columns.iter().all(|column| column.generated.is_none()) {
        return Ok(());
    }
    match examine(ddl, shape, |_| String::new(), GENERATED).await {
        Ok(None) => Ok(()),
        Ok(Some((column, doubt))) => Err(doubt.refusal(
            &format!("its generated column {}", as_typed(&column)),
            match doubt.aspect {
                Aspect::Case | Aspect::Order => {
                    "On the source, give the expression a COLLATE clause, or make the column an ordinary one with DROP EXPRESSION."
                }
                _ => "On the source, make the column an ordinary one with DROP EXPRESSION.",
            },
        )),
        // The target's own table has the same trouble, unless a user has made it in another way.
        Err(error) if error.is_rejection() && definition.has_mirror() => Ok(()),
        Err(error) => Err(error),
    }
}

/// Refuses a table whose rows would belong in other partitions on the target.
pub async fn check_partitioning(ddl: Ddl<'_>, shape: &Shape) -> Result<()> {
    let Some(by) = &shape.partition_by else { return Ok(()) };
    match examine(ddl, shape, |_| format!("PARTITION BY {by}"), PARTITIONING).await? {
        Some((_, doubt)) => Err(doubt
            .refusal(&format!("its partitioning by {by}"), "Add its partitions by themselves.")),
        None => Ok(()),
    }
}

/// Refuses an index that could reject rows which the source has accepted.
pub async fn check_index(ddl: Ddl<'_>, shape: &Shape, index: &Index) -> Result<()> {
    let is_plain = index.columns.is_some() && shape.extensions.is_empty();
    if is_plain || !index.unique && index.constraint.is_none() {
        return Ok(());
    }
    let create = |table: &str| format!("; CREATE INDEX ON {table} {}", index.method);
    match examine(ddl, shape, create, INDEX).await? {
        Some((_, doubt)) => Err(doubt.refusal(
            &format!("what its index {} rejects", as_typed(&index.name)),
            match index.columns {
                Some(_) => "On the source, give its columns the type text.",
                None => "If reads need it, create it on the target as a plain index.",
            },
        )),
        None => Ok(()),
    }
}

/// Why the check with this `pg_node_tree` could reject a value that the source has accepted.
pub async fn doubt_check(
    ddl: Ddl<'_>,
    tree: &str,
    source: Option<&Locale>,
) -> Result<Option<String>> {
    let doubt = Doubt::among(ddl, &aspects_of(ddl, tree).await?, source).await?;
    Ok(doubt.map(|doubt| doubt.cause()))
}

/// Creates a table with the columns of `shape`, followed by `rest` of its name, and returns the first doubt
/// about what `query` finds in it.
async fn examine(
    ddl: Ddl<'_>,
    shape: &Shape,
    rest: impl FnOnce(&str) -> String,
    query: &str,
) -> Result<Option<(String, Doubt)>> {
    let columns = shape.columns.iter().map(Column::definition).collect::<Vec<_>>().join(", ");
    let table = trial_name();
    let create = format!("CREATE TABLE {table} ({columns}) {}", rest(&table));
    for row in ddl.try_out(&create, query, &[&table]).await? {
        let Json(mut aspects) = row.try_get::<_, Json<Vec<Aspect>>>(2)?;
        aspects.extend(aspects_of(ddl, row.get(1)).await?);
        // PostgreSQL has found the expression immutable, if only after inlining its functions.
        aspects.retain(|aspect| *aspect != Aspect::Session);
        if let Some(doubt) = Doubt::among(ddl, &aspects, shape.locale.as_ref()).await? {
            return Ok(Some((row.get(0), doubt)));
        }
    }
    Ok(None)
}

async fn aspects_of(ddl: Ddl<'_>, tree: &str) -> Result<Vec<Aspect>> {
    let statement = ddl.session.prepare_once(include_str!("expression.sql")).await?;
    let row = ddl.session.query_one(&statement, &[&tree]).await?;
    Ok(row.try_get::<_, Json<_>>(0)?.0)
}
