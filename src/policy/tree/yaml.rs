//! YAML, with aliases and merge keys.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput, Tag};

use super::source::invalid;
use super::{Content, MAX_BYTES, MAX_NESTING, MAX_VALUES, Node, too_deep, too_many_values};
use crate::error::Result;
use crate::policy::Place;
use crate::text::shown;

const QUOTE: &str = "put a value that starts with *, !, &, [ or { in quotes, and indent with spaces";

pub fn parse(file: &Arc<str>, text: &str) -> Result<Node> {
    let mut reader =
        Reader { file, text, parser: Parser::new_from_str(text), anchors: HashMap::new(), aliased: 0, values: 0 };
    let mut root = None;
    loop {
        match reader.event()? {
            (Event::DocumentStart(_), place) => match reader.node(0)?.filter(|node| !node.is_null()) {
                Some(_) if root.is_some() => {
                    return Err(place
                        .error("the file holds a second YAML document")
                        .help("merge them, or use extends"));
                }
                node => root = root.or(node),
            },
            (Event::StreamEnd, place) => return root.map_or_else(|| Node::new(Content::Null, place), Ok),
            _ => {}
        }
    }
}

struct Reader<'a> {
    file: &'a Arc<str>,
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    /// The bytes that aliases have stood for so far. Merge keys copy, so this bounds the work as well as the result.
    aliased: usize,
    values: usize,
}

impl<'a> Reader<'a> {
    fn event(&mut self) -> Result<(Event<'a>, Place)> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.place(&span.start))),
            Some(Err(error)) if error.info().contains("recursion") => Err(too_deep(&self.place(error.marker()))),
            Some(Err(error)) => Err(invalid("YAML", error.info(), &self.place(error.marker()), self.text, Some(QUOTE))),
            None => Err(self.place(&Marker::new(0, 1, 0)).error("invalid YAML: the file ends too early")),
        }
    }

    fn place(&self, marker: &Marker) -> Place {
        Place::File { file: self.file.clone(), line: marker.line() as u32, column: marker.col() as u32 + 1, key: "" }
    }

    /// The next value, or none at the end of a list or a mapping.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        let (event, place) = self.event()?;
        self.values += 1;
        if depth > MAX_NESTING {
            return Err(too_deep(&place));
        } else if self.values > MAX_VALUES {
            return Err(too_many_values(self.file));
        }
        let (kind, anchor, tag) = match event {
            Event::Alias(anchor) => return self.alias(anchor, &place).map(Some),
            Event::Scalar(text, ScalarStyle::Plain, anchor, tag) if !tag.as_deref().is_some_and(is_string) => {
                (Content::Plain(text.as_ref().into()), anchor, tag)
            }
            Event::Scalar(text, _, anchor, tag) => (Content::Text(text.as_ref().into()), anchor, tag),
            Event::SequenceStart(anchor, tag) => (Content::List(self.children(depth)?.into()), anchor, tag),
            Event::MappingStart(anchor, tag) => (mapping(&self.children(depth)?)?, anchor, tag),
            _ => return Ok(None),
        };
        if let Some(tag) = tag.filter(|tag| !tag.is_yaml_core_schema() || tag.suffix == "binary") {
            return Err(place.error(format!("cannot read the YAML tag !{}", shown(&tag.suffix))).help(QUOTE));
        }
        let node = Node::new(kind, place)?;
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>> {
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }

    fn alias(&mut self, anchor: usize, place: &Place) -> Result<Node> {
        let node = self.anchors.get(&anchor).ok_or_else(|| place.error("this alias refers to itself"))?;
        self.aliased += node.weight.bytes;
        if self.aliased > MAX_BYTES {
            return Err(super::too_large(place));
        }
        Ok(node.clone())
    }
}

fn is_string(tag: &Tag) -> bool {
    tag.suffix == "str"
}

/// Keys and values by turns, with what `<<` brings in for the keys that are not given.
fn mapping(children: &[Node]) -> Result<Content> {
    let entries: Vec<_> = children.as_chunks().0.iter().map(|[key, value]| (key.clone(), value.clone())).collect();
    super::refuse_duplicates(&entries)?;
    let (merged, mut entries): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|(key, _)| matches!(&key.content, Content::Plain(name) if &**name == "<<"));
    if let Some((_, value)) = merged.first() {
        let mut given: HashSet<_> = children.iter().step_by(2).map(Node::as_str).collect();
        for source in if let Content::List(sources) = &value.content { sources } else { std::slice::from_ref(value) } {
            let Content::Map(more) = &source.content else { return Err(source.place.error("`<<` takes mappings")) };
            entries.extend(more.iter().filter(|(key, _)| given.insert(key.as_str())).cloned());
        }
    }
    Ok(Content::Map(entries.into()))
}
