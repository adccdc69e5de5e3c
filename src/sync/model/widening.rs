//! Wider character columns, for values that grow when they are converted to Unicode.

use super::Shape;

/// The longest `varchar(n)` and `char(n)` that PostgreSQL takes.
const MAX_WIDTH: u32 = 10_485_760;
const FIXED_BUFFER: u32 = 10;
/// The factor applies only to columns wider than this.
const NARROW: u32 = 10;

/// Widens the columns, and the domains and composite types that they are built from.
pub fn widen(shape: &mut Shape, factor: f64) {
    for column in &mut shape.columns {
        if let Some(added) = widen_type(&mut column.type_name, factor) {
            column.typmod += added as i32;
        }
    }
    for user_type in &mut shape.types {
        widen_type(&mut user_type.body, factor);
        for member in &mut user_type.members {
            widen_type(&mut member.body, factor);
        }
    }
}

/// If `sql` begins with a character type that has a width, raises that and returns by how much.
fn widen_type(sql: &mut String, factor: f64) -> Option<u32> {
    let (name, rest) = sql
        .split_once('(')
        .filter(|(name, _)| matches!(*name, "character varying" | "character"))?;
    let (width, rest) = rest.split_once(')')?;
    let width: u32 = width.parse().ok()?;
    let scaled = if width > NARROW { (f64::from(width) * factor).ceil() as u32 } else { 0 };
    let wider = scaled.max(width + FIXED_BUFFER).min(MAX_WIDTH);
    *sql = format!("{name}({wider}){rest}");
    Some(wider - width)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_factor_applies_above_ten_and_the_maximum_caps() {
        for (from, factor, to) in [
            ("character(4)", 3.0, "character(14)"),
            ("character varying(10)", 3.0, "character varying(20)"),
            ("character varying(11)[]", 3.0, "character varying(33)[]"),
            ("character varying(12) NOT NULL", 1.5, "character varying(22) NOT NULL"),
            ("character varying(9000000)", 2.0, "character varying(10485760)"),
            ("numeric(12,2)", 2.0, "numeric(12,2)"),
        ] {
            let mut sql = from.to_owned();
            widen_type(&mut sql, factor);
            assert_eq!(sql, to);
        }
    }
}
