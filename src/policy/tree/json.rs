//! JSON, with comments and trailing commas.

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseErrorKind;
use jsonc_parser::{CollectOptions, parse_to_ast};

use super::source::{Lines, invalid};
use super::{Content, Node, too_deep};
use crate::error::Result;
use crate::text::input::JSON;

pub fn parse(lines: &Lines, text: &str) -> Result<Node> {
    let parsed = parse_to_ast(text, &CollectOptions::default(), &JSON).map_err(|error| {
        let place = lines.place(error.range().start);
        match error.kind() {
            ParseErrorKind::NestingDepthExceeded => too_deep(&place),
            kind => invalid("JSON", &kind.to_string(), &place, text, None),
        }
    })?;
    let empty = || lines.place(0).error("invalid JSON: the file is empty").help("a policy with no rules is {}");
    node(lines, &parsed.value.ok_or_else(empty)?)
}

fn node(lines: &Lines, value: &Value) -> Result<Node> {
    let kind = match value {
        Value::NullKeyword(_) => Content::Null,
        Value::BooleanLit(literal) => Content::Bool(literal.value),
        Value::NumberLit(literal) => Content::Number(literal.value.into()),
        Value::StringLit(literal) => Content::Text(literal.value.as_ref().into()),
        Value::Array(array) => {
            Content::List(array.elements.iter().map(|item| node(lines, item)).collect::<Result<_>>()?)
        }
        Value::Object(object) => {
            let entries = object.properties.iter().map(|property| {
                let key = Node::new(Content::Text(property.name.as_str().into()), lines.place(property.start()))?;
                Ok((key, node(lines, &property.value)?))
            });
            Content::Map(entries.collect::<Result<_>>()?)
        }
    };
    Node::new(kind, lines.place(value.start()))
}
