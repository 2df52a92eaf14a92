//! One entry of `allowRequests` or `denyRequests`.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::{Pattern, Readings, Subjects};
use crate::error::{Error, Result};
use crate::origin::Origin;
use crate::text::shown;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RequestRule {
    pub host: Pattern,
    /// Unset for every path.
    pub path: Option<String>,
    /// In upper case. `!GET` leaves one out, and an empty list has them all.
    pub methods: BTreeSet<String>,
    pub mutations: Option<BTreeSet<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subjects: Option<Subjects>,
    #[serde(rename = "from")]
    pub origin: Origin,
}

impl RequestRule {
    /// Reads `[METHOD,...] HOST[:PORT][/PATH]`.
    pub fn parse(text: &str, origin: &Origin) -> Result<Self> {
        let (methods, place) = text.trim().rsplit_once(char::is_whitespace).unwrap_or(("", text.trim()));
        let after_scheme = place.find("://").map_or(0, |at| at + 3);
        let (host, path) = place.split_at(place[after_scheme..].find('/').map_or(place.len(), |at| after_scheme + at));
        if methods.is_empty() && path.is_empty() && host.bytes().all(|it| it.is_ascii_uppercase() || it == b',') {
            return Err(invalid(format!("`{}` names no host", shown(host)), origin));
        }
        let is_range = |rest: &str| format!("{host}{rest}").parse::<ipnet::IpNet>().is_ok();
        if is_range(path) {
            let error = Error::new(format!("{} could be a range or a path", shown(place))).origin(origin);
            return Err(error.help("in a policy file, write the rule as {methods, host, path}"));
        }
        let methods: Vec<_> = methods.split([',', ' ', '\t']).filter(|it| !it.is_empty()).map(String::from).collect();
        Self::new(&methods, host, Some(path).filter(|path| !path.is_empty()), None, origin)
    }

    pub fn new(
        methods: &[String],
        host: &str,
        path: Option<&str>,
        mutations: Option<&[String]>,
        origin: &Origin,
    ) -> Result<Self> {
        let is_word = |word: &str, extra: char| {
            !word.is_empty() && word.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == extra)
        };
        let is_named = |method: &&String| *method != "*" && !method.starts_with('!');
        if let Some(odd) = methods.iter().find(|it| *it != "*" && !is_word(it.strip_prefix('!').unwrap_or(it), '-')) {
            return Err(invalid(format!("`{}` is not a method", shown(odd)), origin));
        } else if let Some(odd) = methods.iter().find(|it| ["ALL", "ANY"].contains(&&*it.to_ascii_uppercase())) {
            return Err(Error::new(format!("`{odd}` is not a method"))
                .origin(origin)
                .help("* stands for every method"));
        } else if let Some(named) = methods.iter().find(is_named)
            && methods.iter().any(|it| it.starts_with('!'))
        {
            let error = Error::new(format!("a rule cannot both name {named} and leave a method out")).origin(origin);
            return Err(error.help("give each a ! of its own, as in '!GET,!HEAD', or none"));
        } else if let Some(odd) = mutations.into_iter().flatten().find(|name| !is_word(name, '_')) {
            return Err(invalid(format!("`{}` is not the name of a mutation", shown(odd)), origin));
        } else if host.split_once("://").is_some_and(|(_, rest)| rest.trim_end_matches('/').contains(['/', '?', '#'])) {
            return Err(invalid("a rule's host cannot hold its path".into(), origin));
        }
        if let Some(path) = path {
            let why = match path {
                _ if path.contains(['?', '#']) => Some("a rule does not look at the query"),
                _ if path.contains(['{', '[']) || path.contains("/:") => {
                    Some("* and ** are the only wildcards; for a plain {, [ or : write %7B, %5B or %3A")
                }
                _ if path.to_ascii_lowercase().contains("2a") && decodes_to_star(path) => Some("a * cannot be encoded"),
                _ if path.split('/').any(|name| name.contains("**") && name != "**") => {
                    Some("** stands between slashes")
                }
                _ if Readings::of(path).is_unclear() => Some("it must start with / and have no . or .. in it"),
                _ => None,
            };
            if let Some(why) = why {
                let path = path.split('?').next().unwrap_or(path);
                return Err(invalid(format!("cannot use the path {}: {why}", shown(path)), origin));
            }
        }
        let has_all = methods.iter().any(|method| method == "*");
        let methods = methods.iter().filter(|method| !has_all || method.starts_with('!'));
        Ok(Self {
            host: Pattern::parse(host).map_err(|error| error.origin(origin))?,
            path: path.filter(|path| *path != "/**").map(String::from),
            methods: methods.map(|method| method.to_ascii_uppercase()).collect(),
            mutations: mutations.map(|names| names.iter().cloned().collect()),
            subjects: None,
            origin: origin.clone(),
        })
    }

    pub fn has_method(&self, method: &str) -> bool {
        let is_listed = self.methods.contains(method) || self.methods.iter().all(|it| it.starts_with('!'));
        is_listed && !self.methods.contains(&format!("!{method}"))
    }

    pub fn surely_has(&self, path: &Readings) -> bool {
        self.path.as_ref().is_none_or(|own| path.surely_match(&Readings::of(own)))
    }

    pub fn may_have(&self, path: &Readings) -> bool {
        self.path.as_ref().is_none_or(|own| path.may_match(&Readings::of(own)))
    }
}

fn decodes_to_star(path: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    decoded != path && (decoded.matches('*').count() > path.matches('*').count() || decodes_to_star(&decoded))
}

fn invalid(message: String, origin: &Origin) -> Error {
    Error::new(message).origin(origin).help("write a rule as 'GET,HEAD api.example.com/repos/acme/**'")
}

impl Display for RequestRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |words: &BTreeSet<String>| Vec::from_iter(words.iter().map(String::as_str)).join(",");
        let methods = if self.methods.is_empty() { "*".into() } else { list(&self.methods) };
        write!(f, "{methods} {}{}", self.host, shown(self.path.as_deref().unwrap_or_default()))?;
        self.mutations.iter().try_for_each(|names| write!(f, " with the mutations [{}]", list(names)))?;
        self.subjects.iter().try_for_each(|subjects| write!(f, " on {}", subjects.listed()))
    }
}
