//! What tables are called on the target, and our objects on the source.

use tokio_postgres::error::SqlState;

use super::SyncError;
use crate::freshness::TableId;
use crate::pg::{Diagnostic, MAX_NAME_BYTES, TableName, as_typed};

/// The same name, except that a schema which begins with `SYS` becomes `DG_<location>_<schema>`.
pub fn target_name(source: &TableName, location: &str) -> Result<TableName, Diagnostic> {
    let schema = match source.schema.starts_with("SYS") {
        true => format!("DG_{location}_{}", source.schema),
        false => source.schema.clone(),
    };
    // A name that fits in the source's encoding may not fit in UTF-8.
    if let Some(long) = [&schema, &source.name].into_iter().find(|name| name.len() > MAX_NAME_BYTES)
    {
        let message = format!(
            "its name on the target, {}, would be over {MAX_NAME_BYTES} bytes",
            as_typed(long)
        );
        let hint = "Name the target: ADD TABLE … WITH (target = 's.t'). For a SYS schema, a shorter --location may do.";
        return Err(Diagnostic::new(SqlState::NAME_TOO_LONG, message).with_hint(hint));
    }
    Ok(TableName::new(schema, &source.name))
}

/// What a table is called on the target between two renames, while another table has its name.
pub fn spare_name(schema: &str, id: TableId) -> TableName {
    TableName::new(schema, format!("freshgate_renaming_{}", id.0))
}

/// The name of an instance's slot, and of its publication.
pub fn name_for(instance_id: &str) -> String {
    format!("freshgate_{instance_id}")
}

pub fn name_is_taken(name: &TableName) -> SyncError {
    let message = format!("the target table {name} is taken by another synchronized table");
    let hint = "Choose another: ADD TABLE … WITH (target = 's.t').";
    SyncError::refused(SqlState::DUPLICATE_TABLE, message, hint)
}
