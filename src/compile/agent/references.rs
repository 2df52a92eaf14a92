//! Variables in the texts of a config: `$NAME`, `${NAME}`, `${NAME:-default}` and `{env:NAME}`.

use std::ops::Range;

struct Reference<'a> {
    span: Range<usize>,
    name: &'a str,
    default: Option<&'a str>,
}

fn find(text: &str) -> Vec<Reference<'_>> {
    let mut found: Vec<Reference> = Vec::new();
    for (start, _) in text.match_indices(['$', '{']) {
        if found.last().is_none_or(|last| last.span.end <= start) {
            found.extend(at(text, start));
        }
    }
    found
}

fn at(text: &str, start: usize) -> Option<Reference<'_>> {
    let rest = &text[start..];
    let opening = ["${", "{env:", "$"].into_iter().find(|opening| rest.starts_with(opening))?;
    let rest = &rest[opening.len()..];
    let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?;
    let (tail, default) = match &rest[name.len()..] {
        _ if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') => return None,
        _ if opening == "$" => (0, None),
        after if after.starts_with('}') => (1, None),
        after => {
            let default = after.strip_prefix(":-")?;
            // Far enough for any path, and no further, so that a text full of openings stays cheap.
            let end = default.bytes().take(4096).position(|byte| byte == b'}')?;
            (end + 3, Some(&default[..end]))
        }
    };
    Some(Reference { span: start..start + opening.len() + name.len() + tail, name, default })
}

pub fn names(text: &str) -> impl Iterator<Item = &str> {
    find(text).into_iter().map(|reference| reference.name)
}

/// The variable that all of `text` stands for. A password may start with `$` too, so a bare name has to be in capitals.
pub fn whole(text: &str) -> Option<&str> {
    let is_name = |name: &str| text.ends_with('}') || !name.contains(char::is_lowercase);
    let is_plain = |it: &Reference| it.default.is_none_or(str::is_empty) && is_name(it.name);
    at(text, 0).filter(|reference| reference.span.end == text.len() && is_plain(reference)).map(|it| it.name)
}

/// Nothing if a variable has neither a value nor a default.
pub fn expand(text: &str, value: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    let (mut expanded, mut copied) = (String::new(), 0);
    for Reference { span, name, default } in find(text) {
        expanded += &text[copied..span.start];
        expanded += &value(name).or_else(|| expand(default?, value))?;
        copied = span.end;
    }
    Some(expanded + &text[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_expanded() {
        let value = |name: &str| (name == "A").then(|| "é".to_owned());
        assert_eq!(expand("$A/${A}{env:A} ${B:-$A/x} $1 ${ {", &value).unwrap(), "é/éé é/x $1 ${ {");
        assert_eq!(expand("$B/x", &value), None);
        assert_eq!([whole("${A}"), whole("$A b"), whole("$ecret"), whole("")], [Some("A"), None, None, None]);
    }
}
