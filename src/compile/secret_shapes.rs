//! Recognises a secret by its name or its form, in settings and in any other text.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::error::Result;
use crate::host::git::file;
use crate::policy;

/// What stands in a text where its secret was.
pub const LEFT_OUT: &str = "left-out";

/// A shorter value is a switch or a number.
const MIN_LENGTH: usize = 8;
const MIN_PREFIXED_LENGTH: usize = 20;

/// A shorter value of a secret could be a word of any text.
const MIN_KNOWN_LENGTH: usize = 12;
/// So many letters and digits in a row are no word and no version.
const MIN_RANDOM_LENGTH: usize = 16;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// `policies/secrets.json`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SecretShapes {
    words: Vec<String>,
    harmless_endings: Vec<String>,
    fields: Vec<String>,
    prefixes: Vec<String>,
    /// Values that are secrets under another name.
    #[serde(skip)]
    known: BTreeSet<String>,
}

impl SecretShapes {
    pub fn load() -> Result<Self> {
        policy::data::load!("secrets.json")
    }

    /// From now on, `value` is a secret wherever it stands.
    pub fn learn(&mut self, value: &str) {
        let value = value.strip_prefix("Bearer ").unwrap_or(value).trim();
        let is_telling = value.len() >= MIN_KNOWN_LENGTH && value.contains(|c: char| c.is_ascii_digit());
        if is_telling && may_be_secret(value) && !value.starts_with(['/', '~', '{']) {
            self.known.insert(value.into());
        }
    }

    pub fn is_in_text(&self, text: &str) -> bool {
        !self.find(text, "").is_empty()
    }

    /// Whether a variable or a header is a secret by its name, or holds one of a known form.
    pub fn is_secret(&self, name: &str, value: &str) -> bool {
        if name.ends_with("_HEADERS") {
            let is_suspect = |line: &str| line.split_once([':', '=']).is_none_or(|it| self.is_suspect(it.0, it.1));
            return value.split(['\n', ',']).filter(|line| !line.trim().is_empty()).any(is_suspect);
        }
        self.is_named_secret(name, value) || self.is_in_text(value)
    }

    pub fn is_named_secret(&self, name: &str, value: &str) -> bool {
        let is_switch = ["", "0", "1", "true", "false"].contains(&value);
        let name = name.trim();
        !is_switch && (self.names_secret(name) || self.names_secret(&name.to_ascii_uppercase().replace('-', "_")))
    }

    /// The same for one that nobody documents, where a value that looks random is enough.
    pub fn is_suspect(&self, name: &str, value: &str) -> bool {
        self.is_secret(name, value) || !value.starts_with(['/', '~']) && looks_random(value)
    }

    /// Whether the file at a resolved path may hold one. One that cannot be read may.
    pub fn is_in_file(&self, path: &Path) -> bool {
        let Ok(bytes) = file::read(path, MAX_FILE_BYTES) else { return true };
        self.is_in_content(path, &String::from_utf8_lossy(&bytes))
    }

    /// The same for the `text` of a file, which may also be a bare token, a private key or a list of variables.
    pub fn is_in_content(&self, path: &Path, text: &str) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_set = |line: &str| {
            let (name, value) = line.trim_start_matches("export ").split_once('=').unwrap_or_default();
            self.is_suspect(name, value.trim().trim_matches(['"', '\'']))
        };
        let is_token = text.trim().chars().all(|c| is_in_word(c) || c == '=') && self.is_suspect("", text.trim());
        // A scanner has the heading too, with no key after it.
        let is_key =
            text.split("PRIVATE KEY-----").skip(1).any(|rest| rest.split_whitespace().take(1).any(looks_random));
        let is_dotenv = name.starts_with(".env") || name.ends_with(".env");
        is_token || is_key || is_dotenv && text.lines().any(is_set) || self.is_in_text(text)
    }

    /// Removes each value that is a secret, and cuts them out of longer texts, since a hook or a rule has to stay.
    /// Adds the dotted keys of both to `found`. `key` is that of `tree`.
    pub fn remove_from(&self, tree: &mut Value, key: &str, found: &mut Vec<String>) {
        self.remove_below(tree, &mut key.into(), found);
    }

    fn remove_below(&self, tree: &mut Value, key: &mut String, found: &mut Vec<String>) {
        match tree {
            Value::Object(fields) => fields.retain(|name, value| {
                let length = key.len();
                key.extend([if length == 0 { "" } else { "." }, name]);
                let is_secret = value.as_str().is_some_and(may_be_secret) && self.names_secret(name);
                match is_secret {
                    true => found.push(key.clone()),
                    false => self.remove_below(value, key, found),
                }
                key.truncate(length);
                !is_secret
            }),
            Value::Array(items) => {
                // In a command's arguments, `--token` names the next one.
                let mut option = String::new();
                for item in items {
                    match item {
                        Value::String(text) => self.cut_from(text, &option, key, found),
                        _ => self.remove_below(item, key, found),
                    }
                    option = item.as_str().filter(|text| text.starts_with('-')).unwrap_or_default().into();
                }
            }
            Value::String(text) => self.cut_from(text, "", key, found),
            _ => {}
        }
    }

    fn cut_from(&self, text: &mut String, name: &str, key: &str, found: &mut Vec<String>) {
        let (mut rest, mut copied) = (String::new(), 0);
        for secret in self.find(text, name) {
            if secret.start >= copied {
                rest.extend([&text[copied..secret.start], LEFT_OUT]);
            }
            copied = secret.end.max(copied);
        }
        if copied > 0 {
            *text = rest + &text[copied..];
            found.extend((found.last().map(String::as_str) != Some(key)).then(|| key.into()));
        }
    }

    /// The secrets in `text`, by their starts. `name` is what stands before it.
    fn find<'a>(&self, text: &'a str, mut name: &'a str) -> Vec<Range<usize>> {
        let mut found: Vec<_> = passwords_in_urls(text).collect();
        let known = self.known.iter().flat_map(|secret| text.match_indices(secret));
        found.extend(known.map(|(start, secret)| start..start + secret.len()));
        let mut start = 0;
        for piece in text.split_inclusive(|c| !is_in_word(c)) {
            let word = piece.trim_end_matches(|c| !is_in_word(c));
            // A digit tells a key from a word of prose, and the start tells it from a path or an option.
            let is_key = may_be_secret(word)
                && word.contains(|c: char| c.is_ascii_digit())
                && !word.starts_with(['/', '.', '~', '-']);
            let is_prefixed = word.len() >= MIN_PREFIXED_LENGTH && self.prefixes.iter().any(|it| word.starts_with(it));
            if is_prefixed || is_key && self.names_secret(name) {
                found.push(start..start + word.len());
            }
            name = match &piece[word.len()..] {
                " " | "\t" | "=" | ":" | "\"" | "'" if word.is_empty() => name,
                " " | "\t" | "=" | ":" | "\"" | "'" => word,
                _ => "",
            };
            start += piece.len();
        }
        found.sort_by_key(|secret| secret.start);
        found
    }

    fn names_secret(&self, name: &str) -> bool {
        if is_variable(name) {
            // The longer words also end a run of letters, as in PGPASSWORD.
            let is_listed = |word: &str| self.words.iter().any(|it| word == it || it.len() > 4 && word.ends_with(it));
            return name.split('_').any(is_listed) && !self.harmless_endings.iter().any(|it| name.ends_with(it));
        }
        // A rule's pattern, such as `*secret`, is no name.
        let letters = name.to_ascii_lowercase().replace(['_', '-'], "");
        letters.bytes().all(|byte| byte.is_ascii_alphanumeric()) && self.fields.iter().any(|it| letters.ends_with(it))
    }
}

fn looks_random(text: &str) -> bool {
    let is_uuid = |word: &str| {
        word.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && word.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
    };
    let is_mixed = |run: &str| {
        let count = |class: fn(&u8) -> bool| run.bytes().filter(class).count();
        let has_digits = (1..run.len()).contains(&count(u8::is_ascii_digit));
        let has_cases = count(u8::is_ascii_uppercase).min(count(u8::is_ascii_lowercase)) * 4 > run.len();
        run.len() >= MIN_RANDOM_LENGTH && (has_digits || has_cases)
    };
    is_uuid(text.trim()) || text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_mixed)
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-./+~%".contains(character)
}

fn is_variable(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
}

/// `${NAME}`, `{env:NAME}` and `SOME_NAME` only say where one is.
fn may_be_secret(text: &str) -> bool {
    let is_reference =
        text.starts_with('$') && is_variable(&text[1..]) || text.contains("${") || text.contains("{env:");
    text.len() >= MIN_LENGTH && !is_reference && !(is_variable(text) && text.contains('_'))
}

fn passwords_in_urls(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("://").filter_map(|(at, separator)| {
        let start = at + separator.len();
        let authority = text[start..].split(|c: char| c.is_whitespace() || "/\"'".contains(c)).next()?;
        let (user, password) = authority.rsplit_once('@')?.0.split_once(':')?;
        let start = start + user.len() + 1;
        (!password.is_empty() && !password.starts_with(['$', '{', '*'])).then(|| start..start + password.len())
    })
}
