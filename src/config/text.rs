//! From the bytes that an editor saved to text.

/// Decodes UTF-8 or UTF-16, with or without a byte order mark, and ends every line with LF.
/// Bytes that are neither become U+FFFD, which harms no comment.
pub fn decode(bytes: &[u8]) -> String {
    let text = match bytes {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    let text = text.trim_start_matches('\u{FEFF}').trim_end_matches('\u{1A}');
    text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n")
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let clean = "# café\nhttp = \"é\"\n";
        for saved in [clean.to_owned(), clean.replace('\n', "\r\n"), clean.replace('\n', "\r")] {
            for text in [format!("\u{FEFF}{saved}"), saved] {
                let units = || text.encode_utf16();
                assert_eq!(decode(text.as_bytes()), clean);
                assert_eq!(decode(&units().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), clean);
                assert_eq!(decode(&units().flat_map(u16::to_be_bytes).collect::<Vec<_>>()), clean);
            }
        }
    }
}
