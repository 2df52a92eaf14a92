//! Finds the mutations that a GraphQL request could run.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use apollo_parser::Parser;
use apollo_parser::cst::{Definition, Field, Selection, SelectionSet};
use serde::Deserialize;
use serde::de::IgnoredAny;

const MAX_DEPTH: usize = 100;
const MAX_TOKENS: usize = 200_000;
const MAX_NAME_BYTES: usize = 200;
const STORED: &str = "it may name a stored GraphQL query, which cannot be read";

type Found = Result<BTreeSet<String>, &'static str>;

/// A repeated key is an error, and so is any other, which could name a stored query.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    query: String,
    #[serde(rename = "variables")]
    _variables: Option<IgnoredAny>,
    #[serde(rename = "operationName")]
    _operation: Option<String>,
    extensions: Option<BTreeMap<String, IgnoredAny>>,
}

/// `body` is one call or a batch.
pub fn in_json(body: &[u8]) -> Found {
    let calls = match body.trim_ascii_start().starts_with(b"[") {
        true => serde_json::from_slice(body),
        false => serde_json::from_slice(body).map(|call: Call| vec![call]),
    };
    let mut found = BTreeSet::new();
    for Call { query, extensions, .. } in calls.map_err(|_| "its body is not a GraphQL query in JSON")? {
        if extensions.iter().flatten().any(|(name, _)| name.to_ascii_lowercase().contains("persisted")) {
            return Err(STORED);
        }
        found.extend(in_document(&query)?);
    }
    Ok(found)
}

pub fn in_url(parameters: impl Iterator<Item = (String, String)>) -> Found {
    let mut found = BTreeSet::new();
    for (name, value) in parameters {
        match name.as_str() {
            "query" => found.extend(in_document(&value)?),
            "variables" | "operationName" => {}
            _ => return Err(STORED),
        }
    }
    Ok(found)
}

pub fn in_document(text: &str) -> Found {
    Ok(mutations(text)?.into_iter().map(|(name, _)| name).collect())
}

/// Every operation counts, whichever the request selects, and so does a field that a directive would skip.
pub(super) fn mutations(text: &str) -> Result<Vec<(String, Field)>, &'static str> {
    const INVALID: &str = "its GraphQL query cannot be read";
    // Parsers differ in which of these end a comment or a string.
    let is_odd = |it: char| it.is_control() && !"\t\n\r".contains(it) || ['\u{2028}', '\u{2029}'].contains(&it);
    if text.contains(is_odd) || text.replace("\r\n", "").contains('\r') {
        return Err(INVALID);
    }
    let tree = Parser::new(text).recursion_limit(MAX_DEPTH).token_limit(MAX_TOKENS).parse();
    if tree.errors().next().is_some() {
        return Err(INVALID);
    }
    let (mut pending, mut fragments) = (Vec::new(), HashMap::<String, Vec<SelectionSet>>::new());
    for definition in tree.document().definitions() {
        match definition {
            Definition::OperationDefinition(operation) => {
                let mutates = operation.operation_type().is_some_and(|kind| kind.mutation_token().is_some());
                pending.extend(operation.selection_set().filter(|_| mutates));
            }
            Definition::FragmentDefinition(fragment) => {
                let name = fragment.fragment_name().and_then(|it| it.name()).ok_or(INVALID)?;
                fragments.entry(name.text().to_string()).or_default().extend(fragment.selection_set());
            }
            _ => return Err(INVALID),
        }
    }
    let mut found = Vec::new();
    while let Some(set) = pending.pop() {
        for selection in set.selections() {
            match selection {
                Selection::Field(field) => {
                    // A refusal repeats it.
                    let name = field.name().filter(|name| name.text().len() <= MAX_NAME_BYTES).ok_or(INVALID)?;
                    found.push((name.text().to_string(), field));
                }
                Selection::InlineFragment(inline) => pending.extend(inline.selection_set()),
                Selection::FragmentSpread(spread) => {
                    let name = spread.fragment_name().and_then(|it| it.name()).ok_or(INVALID)?;
                    pending.append(fragments.get_mut(name.text().as_str()).ok_or(INVALID)?);
                }
            }
        }
    }
    found.retain(|(name, _)| name != "__typename");
    Ok(found)
}
