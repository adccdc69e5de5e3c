//! The two session settings that change where a token ends.

/// A client encoding, as far as reading SQL is concerned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Encoding {
    /// An index into `CONVERTED`, or `None` for text that is taken as UTF-8.
    converted: Option<u8>,
}

/// The encodings that the server converts from. In the first `ASCII_TRAILS` of them, the second
/// byte of a character can look like a letter or a backslash.
#[rustfmt::skip]
const CONVERTED: [&str; 41] = [
    "SJIS", "SHIFT_JIS_2004", "BIG5", "GBK", "GB18030", "UHC",
    "JOHAB", "EUC_CN", "EUC_JP", "EUC_JIS_2004", "EUC_KR", "EUC_TW", "MULE_INTERNAL",
    "ISO_8859_5", "ISO_8859_6", "ISO_8859_7", "ISO_8859_8", "KOI8R", "KOI8U",
    "LATIN1", "LATIN2", "LATIN3", "LATIN4", "LATIN5", "LATIN6", "LATIN7", "LATIN8", "LATIN9",
    "LATIN10", "WIN866", "WIN874", "WIN1250", "WIN1251", "WIN1252", "WIN1253", "WIN1254",
    "WIN1255", "WIN1256", "WIN1257", "WIN1258", "SQL_ASCII",
];
const ASCII_TRAILS: u8 = 6;
const SHIFT_JIS_KINDS: u8 = 2;
/// The one encoding with two-byte characters that the server converts to ASCII: these two.
const SHIFT_JIS_2004: u8 = 1;
const WIDE_BACKSLASH: [u8; 2] = [0x81, 0x5F];
const WIDE_TILDE: [u8; 2] = [0x81, 0xB0];

impl Encoding {
    /// The encoding that the server reports as `name` in ParameterStatus.
    pub fn named(name: &[u8]) -> Self {
        let position = CONVERTED.iter().position(|known| known.as_bytes() == name);
        Self { converted: position.map(|index| index as u8) }
    }

    /// The server's name for this encoding.
    pub fn name(self) -> &'static str {
        self.converted.map_or("UTF8", |index| CONVERTED[usize::from(index)])
    }

    /// Whether `text` begins with a two-byte character that becomes a backslash in UTF-8.
    pub(super) fn is_wide_backslash(self, text: &[u8]) -> bool {
        self.converted == Some(SHIFT_JIS_2004) && text.starts_with(&WIDE_BACKSLASH)
    }

    /// Whether `text` may contain a character whose meaning depends on the database's encoding.
    pub(super) fn is_ambiguous(self, text: &[u8]) -> bool {
        self.converted == Some(SHIFT_JIS_2004)
            && text.windows(2).any(|pair| pair == WIDE_BACKSLASH || pair == WIDE_TILDE)
    }

    /// How many bytes to step over at `byte`, so as never to take part of a character for ASCII.
    #[inline]
    pub(super) fn step(self, byte: u8) -> usize {
        match self.converted {
            _ if byte.is_ascii() => 1,
            // Half-width katakana stand alone.
            Some(..SHIFT_JIS_KINDS) if (0xA1..=0xDF).contains(&byte) => 1,
            Some(..ASCII_TRAILS) => 2,
            _ => 1,
        }
    }
}

/// How a session's SQL text is to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Syntax {
    pub encoding: Encoding,
    /// `standard_conforming_strings`: a backslash in `'…'` is an ordinary character.
    pub standard_strings: bool,
}

impl Default for Syntax {
    fn default() -> Self {
        Self { encoding: Encoding::default(), standard_strings: true }
    }
}

impl Syntax {
    /// Takes note of a ParameterStatus message from the server.
    pub fn observe(&mut self, name: &[u8], value: &[u8]) {
        match name {
            b"client_encoding" => self.encoding = Encoding::named(value),
            b"standard_conforming_strings" => self.standard_strings = value == b"on",
            _ => {}
        }
    }

    /// Whether `text` could read differently under another syntax.
    pub fn matters_for(text: &[u8]) -> bool {
        !text.is_ascii() || text.contains(&b'\\')
    }
}
