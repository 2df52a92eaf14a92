//! TOML.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

use super::source::{Lines, invalid};
use super::{Content, Node, too_deep};
use crate::error::Result;
use crate::text::shown;

pub fn parse(lines: &Lines, text: &str) -> Result<Node> {
    let table = DeTable::parse(text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let place = lines.place(span.start);
        match error.message() {
            "duplicate key" => place.error(format!("duplicate key `{}`", shown(text.get(span).unwrap_or_default()))),
            message if message.contains("recurs") => too_deep(&place),
            message => invalid("TOML", message, &place, text, None),
        }
    })?;
    node(lines, &DeValue::Table(table.into_inner()), 0..0, 0)
}

fn node(lines: &Lines, value: &DeValue, span: Range<usize>, depth: usize) -> Result<Node> {
    let place = lines.place(span.start);
    // Dotted keys inside inline tables nest far deeper than the parser's own limit on either.
    if depth > super::MAX_NESTING {
        return Err(too_deep(&place));
    }
    let child = |value: &toml::Spanned<DeValue>| node(lines, value.get_ref(), value.span(), depth + 1);
    let kind = match value {
        DeValue::Boolean(value) => Content::Bool(*value),
        DeValue::String(text) => Content::Text(text.as_ref().into()),
        DeValue::Datetime(time) => Content::Text(time.to_string().into()),
        DeValue::Float(number) => Content::Number(number.as_str().into()),
        DeValue::Integer(number) => {
            let number = i64::from_str_radix(number.as_str(), number.radix());
            Content::Number(
                number.map_err(|_| place.error("invalid TOML: the number is too large"))?.to_string().into(),
            )
        }
        DeValue::Array(items) => Content::List(items.iter().map(child).collect::<Result<_>>()?),
        DeValue::Table(table) => {
            let mut entries: Vec<_> = table.iter().collect();
            entries.sort_by_key(|(key, _)| key.span().start);
            let entries = entries.into_iter().map(|(key, value)| {
                Ok((
                    Node::new(Content::Text(key.get_ref().as_ref().into()), lines.place(key.span().start))?,
                    child(value)?,
                ))
            });
            Content::Map(entries.collect::<Result<_>>()?)
        }
    };
    Node::new(kind, place)
}
