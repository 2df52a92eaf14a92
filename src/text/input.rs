//! What the readers of policies and of agents' files share.

use std::borrow::Cow;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use jsonc_parser::tokens::Token;
use jsonc_parser::{ParseOptions, Scanner};
use toml_parser::lexer::TokenKind;

pub const MAX_NESTING: usize = 64;
pub const SURROGATES: std::ops::Range<u16> = 0xd800..0xe000;

/// JSON, with comments and trailing commas.
pub const JSON: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// UTF-8 or UTF-16, with or without a byte-order mark. The error is the text with U+FFFD for each fault.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Cow<'_, str>> {
    let unmarked = match bytes {
        [1..=0x7f, 0, ..] => UTF_16LE,
        [0, 1..=0x7f, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, _, has_faults) = unmarked.decode(bytes);
    if has_faults { Err(text) } else { Ok(text) }
}

/// Whether `json` has more than `limit` keys and values. Once parsed, each takes hundreds of bytes.
pub fn json_exceeds(json: &str, limit: usize) -> bool {
    let mut scanner = Scanner::new(json, &Default::default());
    let mut values = std::iter::from_fn(|| scanner.scan().ok()?)
        .filter(|token| !matches!(token, Token::Comma | Token::Colon | Token::CloseBrace | Token::CloseBracket));
    // The count of bytes is far quicker, and settles it for any real file.
    let marks = || b",:[{".iter().map(|&mark| memchr::memchr_iter(mark, json.as_bytes()).count()).sum::<usize>();
    json.len() >= limit && marks() >= limit && values.nth(limit).is_some()
}

/// The same for TOML, where each part of a dotted key counts.
pub fn toml_exceeds(toml: &str, limit: usize) -> bool {
    use TokenKind::{Comma, Dot, Equals, LeftCurlyBracket, LeftSquareBracket};
    let tokens = toml_parser::Source::new(toml).lex().map(|token| token.kind());
    let mut starts = tokens.filter(|kind| matches!(kind, Comma | Dot | Equals | LeftCurlyBracket | LeftSquareBracket));
    toml.len() > limit && starts.nth(limit).is_some()
}

/// `json` with each `\u` escape replaced that has a `replacement`. The two halves of a pair are left alone, so a
/// surrogate here is half a character, as Node writes an emoji that was cut.
pub fn replace_escapes(json: &str, replacement: impl Fn(u16) -> Option<String>) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut replaced, mut copied, mut at) = (String::new(), 0, 0);
    while let Some(backslash) =
        json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest.as_bytes())).map(|offset| at + offset)
    {
        at = match unit(backslash) {
            Some(0xd800..0xdc00) if matches!(unit(backslash + 6), Some(0xdc00..0xe000)) => backslash + 12,
            Some(unit) => {
                if let Some(text) = replacement(unit) {
                    replaced.extend([&json[copied..backslash], &text]);
                    copied = backslash + 6;
                }
                backslash + 6
            }
            None => backslash + 1 + usize::from(json[backslash + 1..].starts_with('\\')),
        };
    }
    if copied == 0 { json.into() } else { (replaced + &json[copied..]).into() }
}
