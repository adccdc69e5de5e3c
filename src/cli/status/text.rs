//! Text from the servers, made safe for a terminal and laid out in columns.

use console::{Alignment, measure_text_width, pad_str};

/// Controls, and the marks that break lines or reorder the text around them.
fn is_hazard(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells hazards out, as `\n` or `\u{1b}`.
pub fn printable(text: &str) -> String {
    escape(text, |c| c.escape_default().to_string())
}

/// The same JSON value in a line without hazards. serde escapes only those below the space.
pub fn printable_json(line: &str) -> String {
    escape(line, |c| format!("\\u{:04x}", u32::from(c)))
}

fn escape(text: &str, spell: fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_hazard(c) { safe += &spell(c) } else { safe.push(c) }
    }
    safe
}

/// One line for each row, with each column as wide as its widest cell.
pub fn columns<const N: usize>(alignments: [Alignment; N], rows: &[[String; N]]) -> Vec<String> {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or_default()
    });
    let line = |row: &[String; N]| {
        let cells =
            (0..N).map(|column| pad_str(&row[column], widths[column], alignments[column], None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b[2J\n\u{9b}\u{202e}é";

    #[test]
    fn hazards_are_spelled_out_and_json_keeps_its_value() {
        assert_eq!(printable(HOSTILE), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
        let json = printable_json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(!json.contains(is_hazard), "{json:?}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }

    #[test]
    fn wide_characters_keep_columns_straight() {
        let rows = [["注文", "1"], ["a", "100"]].map(|row| row.map(String::from));
        assert_eq!(columns([Alignment::Left, Alignment::Right], &rows), ["注文    1", "a     100"]);
    }
}
