//! The DDL that gives a target table the source's columns. No I/O.
//!
//! Three shapes go in. The source's old and new ones tell what was dropped or renamed, which names
//! alone cannot. The target's actual one tells what is left to do, and has the user's own columns,
//! which stay. A column that the target table inherits is left to its parent.

use tokio_postgres::error::SqlState;

use crate::pg::{Diagnostic, as_typed, quote_ident};
use crate::sync::model::{Column, Shape};

/// `ALTER TABLE` actions, by when they can run.
#[derive(Debug, Default, PartialEq)]
pub struct ColumnChanges {
    /// These touch no row.
    pub quick: Vec<String>,
    /// These rewrite the table, and need it empty.
    pub rewriting: Vec<String>,
    /// The same for a table that keeps its rows.
    pub converting: Vec<String>,
    pub has_doubtful_cast: bool,
    /// These can run only once the rows are the source's.
    pub closing: Vec<String>,
    /// Whether a parent's columns have to change first.
    pub needs_parent: bool,
    /// Whether a column that is dropped or renamed is still inherited as it was.
    pub is_ahead_of_parent: bool,
    /// Whether the target had a column that is new, or lacks one that is not, or has it with
    /// another type. Only a load gives it the source's values then.
    pub needs_rows: bool,
    /// Whether a column would have to move that only a parent can drop.
    pub is_out_of_order: bool,
}

impl Column {
    /// The column as in CREATE TABLE, without NOT NULL.
    pub fn definition(&self) -> String {
        let generated =
            self.generated.as_ref().map(|how| format!(" GENERATED ALWAYS AS ({how}) STORED"));
        format!("{} {}{}", quote_ident(&self.name), self.full_type(), generated.unwrap_or_default())
    }

    fn full_type(&self) -> String {
        let collation = self.collation.as_ref().map(|name| format!(" COLLATE {name}"));
        format!("{}{}", self.type_name, collation.unwrap_or_default())
    }

    /// Whether every value of `other` is one of this column as it is stored.
    fn is_wider_than(&self, other: &Self) -> bool {
        let no_tighter = self.typmod < 0 || (0..=self.typmod).contains(&other.typmod);
        match (base(other), base(self)) {
            _ if self.type_name == other.type_name => true,
            _ if self.type_name.ends_with(']') || other.type_name.ends_with(']') => false,
            ("character varying" | "text", "character varying" | "text") => no_tighter,
            ("numeric", "numeric") => {
                no_tighter && (self.typmod < 0 || self.typmod & 0xffff == other.typmod & 0xffff)
            }
            ("bit varying", "bit varying") => no_tighter,
            _ => false,
        }
    }

    /// Whether the cast to `other` is built in and depends on no setting.
    fn casts_portably_to(&self, other: &Self) -> bool {
        let is_exact =
            |column| matches!(base(column), "smallint" | "integer" | "bigint" | "numeric");
        let is_text = |column| matches!(base(column), "text" | "character varying" | "character");
        let is_plain = |column: &Self| !column.type_name.ends_with(']') && !column.is_virtual;
        let known = match (base(self), base(other)) {
            _ if self.type_oid == other.type_oid => true,
            ("real", "double precision")
            | ("json", "jsonb")
            | ("date", "timestamp without time zone") => true,
            (_, "real" | "double precision") => is_exact(self),
            ("uuid" | "boolean", _) => is_text(other),
            _ => {
                is_exact(self) && is_exact(other)
                    || (is_exact(self) || is_text(self)) && is_text(other)
            }
        };
        known && is_plain(self) && is_plain(other)
    }

    /// Whether this column takes every value of `other` unchanged.
    fn takes(&self, other: &Self) -> bool {
        let rank = |column: &Self| {
            ["smallint", "integer", "bigint"].iter().position(|name| *name == base(column))
        };
        let wider_integer = rank(other).zip(rank(self)).is_some_and(|(from, to)| from <= to);
        wider_integer || self.is_wider_than(other)
    }
}

impl Shape {
    /// Whether the column is of a domain that has, or may be built on one that has, a constraint.
    fn may_refuse_null(&self, column: &Column) -> bool {
        let mut domains = self.types.iter().filter(|used| used.kind == 'd');
        domains.clone().any(|domain| domain.oid == column.type_oid)
            && domains
                .any(|domain| domain.body.ends_with(" NOT NULL") || !domain.members.is_empty())
    }
}

fn base(column: &Column) -> &str {
    column.type_name.split('(').next().unwrap_or_default()
}

/// Checks that a table that a user made can take the source's values exactly.
pub fn check_fit(source: &Shape, actual: &Shape) -> Result<(), Diagnostic> {
    let misfit = source.columns.iter().find_map(|wanted| {
        let found = actual.column(&wanted.name)?;
        let fits = found.takes(wanted) && found.generated.is_some() == wanted.generated.is_some();
        (!fits).then_some((wanted, found))
    });
    let Some((wanted, found)) = misfit else { return Ok(()) };
    let message = format!(
        "column {} of the existing target table {} does not match: the source has {}, the target {}",
        as_typed(&wanted.name),
        actual.name,
        wanted.definition(),
        found.definition(),
    );
    let hint =
        "Alter or drop the target table, or choose another: ADD TABLE … WITH (target = 's.t').";
    Err(Diagnostic::new(SqlState::DATATYPE_MISMATCH, message).with_hint(hint))
}

/// Whether `actual` has those of the source's columns that it has in the source's order.
pub fn is_in_order(source: &Shape, actual: &Shape) -> bool {
    let place = |column: &Column| actual.columns.iter().position(|found| found.name == column.name);
    source.columns.iter().filter_map(place).is_sorted()
}

/// `fill` gives the SQL value that existing rows get in an added column. With `keeps_order`, columns
/// that are not where the source has them are dropped and added again.
pub fn changes(
    old: &Shape,
    new: &Shape,
    actual: &Shape,
    keeps_order: bool,
    fill: impl Fn(&Column) -> Option<String>,
) -> ColumnChanges {
    let mut changes = ColumnChanges::default();
    let mut present = actual.columns.clone();
    let mut renames = Vec::new();
    // Generated columns go before those that they are computed from.
    for column in old.columns.iter().filter(|c| c.generated.is_some()).chain(old.carried()) {
        let Some(at) = present.iter().position(|found| found.name == column.name) else { continue };
        if present[at].inherited {
            // The target may still have it attached to a parent that it has left.
            let stays = new.successor(old, column).is_some_and(|later| later.name == column.name);
            changes.needs_parent |= !stays && new.parents.is_empty();
            changes.is_ahead_of_parent |= !stays;
            continue;
        }
        // No column becomes generated, except in a table that was made anew.
        let can_become = |later: &&Column| later.generated.is_none() || column.generated.is_some();
        match new.successor(old, column).filter(can_become) {
            None => {
                changes.quick.push(format!("DROP COLUMN {}", quote_ident(&present.remove(at).name)))
            }
            Some(later) if later.name != column.name => renames.push((column, later)),
            Some(_) => {}
        }
    }
    // By way of spare names, since columns may have traded theirs.
    let spare = |column: &Column| format!("freshgate renaming {}", column.number);
    let away = renames.iter().map(|(column, _)| (column.name.clone(), spare(column)));
    for (from, to) in
        away.chain(renames.iter().map(|(column, later)| (spare(column), later.name.clone())))
    {
        changes.quick.push(format!("RENAME COLUMN {} TO {}", quote_ident(&from), quote_ident(&to)));
        present
            .iter_mut()
            .filter(|found| found.name == from)
            .for_each(|found| found.name.clone_from(&to));
    }
    if keeps_order {
        changes.drop_misplaced(new, &mut present);
    }
    let is_partition =
        !actual.parents.is_empty() && actual.columns.iter().all(|column| column.inherited);
    for wanted in &new.columns {
        let name = quote_ident(&wanted.name);
        let found = present.iter().find(|found| found.name == wanted.name);
        let before = old.columns.iter().find(|column| new.successor(old, column) == Some(wanted));
        changes.needs_rows |=
            found.map_or(before.is_some(), |found| found.local && before.is_none());
        match found {
            None if is_partition && (wanted.inherited || new.parents.is_empty()) => {
                changes.needs_parent = true
            }
            None => changes.add(wanted, fill(wanted), new.may_refuse_null(wanted)),
            Some(found) => changes.retype(before, wanted, found),
        }
        let not_null = found.is_some_and(|found| found.not_null);
        if wanted.not_null && !not_null {
            changes.closing.push(format!("ALTER COLUMN {name} SET NOT NULL"));
        } else if not_null && !wanted.not_null && before.is_some_and(|before| before.not_null) {
            changes.quick.push(format!("ALTER COLUMN {name} DROP NOT NULL"));
        }
    }
    changes
}

impl ColumnChanges {
    /// Whether Citus does one of these to no table that is distributed, by `column` if that is given.
    /// All of them then wait for an empty table.
    pub fn defer_for_citus(&mut self, column: Option<&String>) -> bool {
        let is_refused = |action: &String| {
            let alters_column = column.map(|name| quote_ident(name)).is_some_and(|name| {
                action.starts_with(&format!("ALTER COLUMN {name} "))
                    || *action == format!("DROP COLUMN {name}")
            });
            alters_column
                || action.contains(" SET EXPRESSION ")
                || action.ends_with(" DROP EXPRESSION")
        };
        let is_deferred = self.quick.iter().chain(&self.rewriting).any(is_refused);
        if is_deferred {
            self.rewriting.splice(..0, self.quick.drain(..));
        }
        is_deferred
    }

    /// A column can be added only at the end, so all go that follow a missing or misplaced one.
    fn drop_misplaced(&mut self, new: &Shape, present: &mut Vec<Column>) {
        let mut later = present.iter();
        let is_in_place = |wanted: &&Column| later.any(|found| found.name == wanted.name);
        let rest = &new.columns[new.columns.iter().take_while(is_in_place).count()..];
        let misplaced = present.extract_if(.., |found| rest.iter().any(|it| it.name == found.name));
        let (generated, plain): (Vec<_>, Vec<_>) = misplaced.partition(|it| it.generated.is_some());
        for column in generated.into_iter().chain(plain) {
            self.quick.push(format!("DROP COLUMN {}", quote_ident(&column.name)));
            self.is_out_of_order |= column.inherited;
            self.needs_rows = true;
        }
    }

    fn rewrite(&mut self, action: String, if_empty: &str) {
        self.rewriting.push(format!("{action}{if_empty}"));
        self.converting.push(action);
    }

    fn add(&mut self, wanted: &Column, fill: Option<String>, may_refuse_null: bool) {
        let add = format!("ADD COLUMN {}", wanted.definition());
        match fill {
            // Columns keep their order, so none is added ahead of one that has to wait.
            _ if wanted.generated.is_some()
                || may_refuse_null && fill.is_none()
                || self.rewriting.iter().any(|a| a.starts_with("ADD")) =>
            {
                self.rewrite(add, "");
            }
            None => self.quick.push(add),
            Some(value) => {
                let name = quote_ident(&wanted.name);
                self.quick.extend([
                    format!("{add} DEFAULT {value}"),
                    format!("ALTER COLUMN {name} DROP DEFAULT"),
                ]);
            }
        }
    }

    fn retype(&mut self, before: Option<&Column>, wanted: &Column, found: &Column) {
        let name = quote_ident(&wanted.name);
        let unchanged = before.is_none_or(|before| before.has_type_of(wanted));
        let type_fits = found.full_type() == wanted.full_type()
            || unchanged && found.takes(wanted) && !found.has_replaced_collation();
        let recomputed = before.is_some_and(|before| before.formula != wanted.formula);
        self.needs_rows |= unchanged && !type_fits;
        self.has_doubtful_cast |=
            before.is_some_and(|before| !unchanged && !before.casts_portably_to(wanted));
        if found.inherited {
            self.needs_parent |= !type_fits;
            return;
        }
        if !type_fits {
            let retype = format!("ALTER COLUMN {name} TYPE {}", wanted.full_type());
            match wanted.generated {
                None if wanted.is_wider_than(found) => self.quick.push(retype),
                None => self.rewrite(retype, &format!(" USING {name}::text::{}", wanted.type_name)),
                Some(_) => self.rewrite(retype, ""),
            }
        }
        match (&found.generated, &wanted.generated) {
            (Some(_), None) => self.quick.push(format!("ALTER COLUMN {name} DROP EXPRESSION")),
            (Some(was), Some(how)) if recomputed && was != how => {
                self.rewrite(format!("ALTER COLUMN {name} SET EXPRESSION AS ({how})"), "");
            }
            _ => {}
        }
    }
}
