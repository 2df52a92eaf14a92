//! Asks the server whether what a mutation acts on lies in one of its rule's repositories.

use std::collections::BTreeSet;

use apollo_parser::cst::{self, CstNode, Field};
use bytes::Bytes;
use serde_json::{Value, json};

use super::graphql;
use crate::plan::network::Subjects;

const MAX_BODY_BYTES: usize = 1 << 20;
/// Each costs a request.
const MAX_IDS: usize = 8;
const MAX_ID_BYTES: usize = 200;
pub const UNCLEAR: &str = "what its mutation acts on cannot be read; send one JSON call that has the id in `input`";

/// What has to be asked before a request may be sent.
pub struct Doubt {
    subjects: Subjects,
    ids: BTreeSet<String>,
}

impl Doubt {
    /// `names` are the mutations to hold. Also gives the body written afresh, so the server reads the same variables.
    pub fn of(subjects: &Subjects, names: &[&String], body: &[u8]) -> Option<(Self, Bytes)> {
        let call: Value = serde_json::from_slice(Some(body).filter(|it| it.len() <= MAX_BODY_BYTES)?).ok()?;
        let mut ids = BTreeSet::new();
        for (name, field) in graphql::mutations(call["query"].as_str()?).ok()? {
            if names.contains(&&name) {
                ids.insert(id(&field, subjects.fields.get(&name)?, &call["variables"])?);
            }
        }
        (ids.len() <= MAX_IDS).then(|| (Self { subjects: subjects.clone(), ids }, call.to_string().into()))
    }

    /// For each id, one question to each repository. One of them must be confirmed.
    pub fn questions(&self) -> Vec<Vec<Bytes>> {
        let about = |id: &String| {
            let places = self.subjects.repositories.iter().filter_map(|it| it.split_once('/'));
            let variables = places.map(|(owner, name)| json!({ "id": id, "owner": owner, "name": name }));
            variables.map(|it| json!({ "query": self.subjects.query, "variables": it }).to_string().into()).collect()
        };
        self.ids.iter().map(about).collect()
    }

    pub fn is_confirmed_by(&self, answer: &[u8]) -> bool {
        let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
        let at = |pointer: &String| answer.pointer(pointer).and_then(Value::as_str);
        at(&self.subjects.own).is_some_and(|own| self.subjects.found.iter().any(|it| at(it) == Some(own)))
    }

    pub fn refusal(&self) -> String {
        format!("the server does not confirm that its mutation acts on {}", self.subjects.listed())
    }
}

/// The text at `input.KEY`, where either may be a variable.
fn id(field: &Field, key: &str, variables: &Value) -> Option<String> {
    let variable = |it: cst::Variable| variables.get(it.name()?.text().as_str());
    let text = match only(field.arguments()?.arguments().map(|it| (it.name(), it.value())), "input")? {
        cst::Value::Variable(input) => variable(input)?[key].as_str()?.to_owned(),
        cst::Value::ObjectValue(input) => match only(input.object_fields().map(|it| (it.name(), it.value())), key)? {
            cst::Value::Variable(id) => variable(id)?.as_str()?.to_owned(),
            cst::Value::StringValue(id) => id.source_string().strip_prefix('"')?.split('"').next()?.to_owned(),
            _ => return None,
        },
        _ => return None,
    };
    // So it has no escape.
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-+/=".contains(&byte));
    (is_plain && (1..=MAX_ID_BYTES).contains(&text.len())).then_some(text)
}

fn only(pairs: impl Iterator<Item = (Option<cst::Name>, Option<cst::Value>)>, name: &str) -> Option<cst::Value> {
    let mut named = pairs.filter(|(own, _)| own.as_ref().is_some_and(|own| own.text().as_str() == name));
    named.next().filter(|_| named.next().is_none())?.1
}
