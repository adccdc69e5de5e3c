//! Seeded properties over garbage that is rich in SQL's delimiters and keywords.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::sql::lexer::Lexer;
use crate::sql::{Effects, Encoding, Reads, Shape, Syntax, TokenKind, statements};

#[rustfmt::skip]
const DELIMITERS: [&str; 26] = [
    "'", "\"", "\\", "$", "$a$", "--", "/*", "*/", "\n", " ", ";", "(", ")", "[", "]", ",", ".",
    "::", "=", "-", "*", "E", "U&", "1", "$1", "é",
];
const WORDS: &str = "select from where join on using only lateral table with recursive as values \
    insert into update set delete merge conflict do returning union for search cycle explain analyze \
    declare copy create function begin atomic end prepare execute refresh materialized view t u f \
    ( ( ) ) , . 1 ''";

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn word() -> impl Strategy<Value = String> {
    proptest::sample::select(WORDS.split(' ').collect::<Vec<_>>())
        .prop_map(|word| format!("{word} "))
}

fn literal() -> impl Strategy<Value = &'static str> {
    const LITERALS: [&str; 7] = [
        "'x'",
        "'x' /* waitfordata=5 */",
        "'pg_prepared_statements'",
        "f('x')",
        "f('SET app.tenant = 1')",
        "set_config('app.tenant', 'x', false)",
        "set_config('work_mem', 'x', false)",
    ];
    proptest::sample::select(&LITERALS[..])
}

fn list_piece() -> impl Strategy<Value = &'static str> {
    const PIECES: [&str; 12] =
        ["(", ")", "[", "]", ",", ", ( 1 )", "1", ", 1", "-", "t", "u", "values"];
    proptest::sample::select(&PIECES[..])
}

fn garbage() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        4 => proptest::sample::select(&DELIMITERS[..]).prop_map(Vec::from),
        3 => word().prop_map(Vec::from),
        1 => any::<u8>().prop_map(|byte| vec![byte]),
    ];
    let start = proptest::sample::select(&["", "select ", "set current query waitfordata "][..]);
    (start, proptest::collection::vec(piece, 0..24))
        .prop_map(|(start, pieces)| [start.as_bytes(), &pieces.concat()].concat())
}

fn syntax() -> impl Strategy<Value = Syntax> {
    let encoding = proptest::sample::select(&["UTF8", "LATIN1", "SJIS", "GBK"][..]);
    (encoding, any::<bool>()).prop_map(|(name, standard_strings)| Syntax {
        encoding: Encoding::named(name.as_bytes()),
        standard_strings,
    })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn plain_selects_of_one_shape_are_alike(
        pieces in proptest::collection::vec((word(), any::<bool>(), literal(), literal()), 0..8),
    ) {
        let (mut one, mut other) = (String::new(), String::new());
        for (word, has_literal, own, others) in [("select ".into(), true, "1", "2")].iter().chain(&pieces) {
            let (own, others) = if *has_literal { (*own, *others) } else { ("", "") };
            one += &format!("{word}{own} ");
            other += &format!("{word}{others} ");
        }
        let syntax = Syntax::default();
        let facts = |text: &str| Vec::from_iter(statements(text.as_bytes(), syntax).map(|mut found| {
            found.traits.is_health_check = false;
            (Effects::of(&found, text.as_bytes(), syntax), found.kind, found.traits, found.hints)
        }));
        let shape = |text: &str| Shape::of_plain_select(text.as_bytes(), syntax);
        if shape(&one).is_some() && shape(&one) == shape(&other) {
            prop_assert_eq!(facts(&one), facts(&other));
        }
    }

    #[test]
    fn tokens_cover_all_but_the_spaces(text in garbage(), syntax in syntax()) {
        let is_blank = |gap: &[u8]| gap.iter().all(|byte| b" \t\n\r\x0B\x0C".contains(byte));
        let mut end = 0;
        for token in Lexer::new(&text, syntax) {
            prop_assert!(!token.text.is_empty() && is_blank(&text[end..token.start]));
            end = token.end();
        }
        prop_assert!(is_blank(&text[end..]));
    }

    #[test]
    fn a_statement_cut_out_of_a_text_is_still_that_statement(text in garbage(), syntax in syntax()) {
        for statement in statements(&text, syntax) {
            let piece = &text[statement.range.clone()];
            let again: Vec<_> = statements(piece, syntax).map(|s| (s.range, s.traits, s.hints)).collect();
            prop_assert_eq!(again, [(0..piece.len(), statement.traits, statement.hints)]);
        }
    }

    #[test]
    fn any_text_can_be_quoted(content in garbage(), standard_strings in any::<bool>()) {
        let content = String::from_utf8_lossy(&content);
        let (literal, name) = (crate::pg::quote_literal(&content), crate::pg::quote_ident(&content));
        let text = format!("{literal} {name} $never${content}$never$");
        let tokens = Lexer::new(text.as_bytes(), Syntax { standard_strings, ..Syntax::default() });
        let kinds: Vec<_> = tokens.map(|token| token.kind).collect();
        prop_assert_eq!(kinds, [TokenKind::String, TokenKind::QuotedName, TokenKind::String]);
    }

    #[test]
    fn a_shape_keeps_every_name(text in garbage(), syntax in syntax()) {
        // The text must not end in the middle of a character.
        let text = [text, b"  ".into()].concat();
        let shape = Shape::of(&text, syntax);
        let Ok(shape) = shape.text() else { return Ok(()) };
        let kept: Vec<_> = Lexer::new(shape, syntax).map(|token| token.text).collect();
        let names = Lexer::new(&text, syntax)
            .filter(|token| matches!(token.kind, TokenKind::Word | TokenKind::QuotedName));
        for name in names {
            prop_assert!(kept.contains(&name.text), "{} is lost", name.text.escape_ascii());
        }
    }

    #[test]
    fn shrinking_a_list_loses_no_name(pieces in proptest::collection::vec(list_piece(), 0..40)) {
        let text = format!("values {}", pieces.join(" "));
        let shape = Shape::of(text.as_bytes(), Syntax::default());
        let kept = shape.text().unwrap();
        for name in [b" t", b" u"] {
            let is_in = |text: &[u8]| text.windows(2).any(|pair| pair == name);
            prop_assert_eq!(is_in(text.as_bytes()), is_in(kept));
        }
    }

    #[test]
    fn the_analysis_invents_no_name(words in proptest::collection::vec(word(), 0..12)) {
        for start in ["", "select * from ", "with c as (table t) ", "copy ", "insert into t "] {
            let text = start.to_owned() + &words.concat();
            for name in Reads::of(&text).iter().flat_map(|reads| reads.relations.keys()) {
                prop_assert!(text.split([' ', ')']).any(|word| word == name.name), "{text}");
            }
        }
    }
}
