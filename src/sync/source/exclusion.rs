//! The source's tables that `--exclude` covers.

use foldhash::HashSet;

use super::inspection;
use crate::pg::{Diagnostic, Session};
use crate::sync::model::{Pair, Result};

/// Those of `tables` that are excluded, or are a part of one that is and so have some of its rows.
pub async fn among(source: &Session, pair: &Pair, tables: Vec<u32>) -> Result<HashSet<u32>> {
    if pair.exclude.is_empty() {
        return Ok(HashSet::default());
    }
    let lineages = inspection::lineages(source, &tables).await?;
    Ok(lineages.iter().filter(|it| pair.excludes(&it.name)).map(|it| it.descendant).collect())
}

/// Why an excluded partition or inheritance child does not come with its parent.
pub fn refusal() -> Diagnostic {
    Diagnostic::unready(
        "it matches --exclude, and its parent would lack its rows",
        "Exclude the parent too, and add the parts that you want by name. Or add this part: ADD TABLE.",
    )
}
