//! YAML as programs use it for their options: one mapping, of texts and lists of texts.

use std::io::{Error, Result};

use saphyr_parser::{Event, Parser, ScalarStyle};
use serde_json::{Map, Value};

pub fn parse(text: &str) -> Result<Value> {
    let (mut options, mut name, mut list) = (None::<Map<_, _>>, None, None::<Vec<Value>>);
    for event in Parser::new_from_str(text) {
        let (event, span) =
            event.map_err(|error| Error::other(format!("invalid YAML at line {}", error.marker().line())))?;
        let value = match (event, &mut list) {
            (Event::MappingStart(..), None) if options.is_none() => {
                options = Some(Map::new());
                continue;
            }
            (Event::SequenceStart(..), None) if name.is_some() => {
                list = Some(Vec::new());
                continue;
            }
            (Event::Scalar(item, ..), Some(items)) => {
                items.push(item.into());
                continue;
            }
            (Event::Scalar(text, ..), None) if name.is_none() => {
                name = Some(text.into_owned());
                continue;
            }
            (Event::Scalar(text, ScalarStyle::Plain, ..), None) if ["", "~", "null"].contains(&&*text) => Value::Null,
            (Event::Scalar(text, ..), None) => text.into(),
            (Event::SequenceEnd, list) => list.take().into(),
            (Event::MappingStart(..) | Event::SequenceStart(..) | Event::Alias(_), _) => {
                return Err(Error::other(format!("line {} is neither a text nor a list of texts", span.start.line())));
            }
            _ => continue,
        };
        options.get_or_insert_default().extend(name.take().map(|name| (name, value)));
    }
    Ok(options.unwrap_or_default().into())
}
