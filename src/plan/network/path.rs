//! The path of a request, in each way that a server may read it, and the patterns that rules have for it.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

/// An honest path has a handful.
const MAX_READINGS: usize = 48;

/// What servers, and the proxies in front of them, do to a path, in any order and any number of times.
const TIDYINGS: [fn(&str) -> Option<String>; 5] = [
    |path| Some(percent_decode_str(path).decode_utf8().ok()?.into()),
    |path| Some(path.replace('\\', "/")),
    |path| Some(path.split('/').map(|name| name.split(';').next().unwrap_or(name)).collect::<Vec<_>>().join("/")),
    |path| Some(path.split('/').filter(|name| !name.is_empty()).flat_map(|name| ["/", name]).collect()),
    |path| path.split(['?', '#']).next().map(String::from),
];

type Names = Vec<String>;

/// The first is the path as it was sent. There is none if it could lead anywhere, as with a dot segment.
pub struct Readings(Vec<Names>);

impl Readings {
    pub fn of(path: &str) -> Self {
        Self(readings(path).unwrap_or_default())
    }

    pub fn is_unclear(&self) -> bool {
        self.0.is_empty()
    }

    /// For an allow: every server would find the path in `pattern`.
    pub fn surely_match(&self, pattern: &Self) -> bool {
        let fits = |pattern: &Names, path: &Names| matches(pattern, path);
        pattern.0.first().zip(self.0.first()).is_some_and(|(pattern, path)| fits(pattern, path))
            && self.0.iter().all(|path| pattern.0.iter().any(|pattern| fits(pattern, path)))
    }

    /// For a deny: some server might.
    pub fn may_match(&self, pattern: &Self) -> bool {
        let loosely = |names: &Names| -> Names {
            let names = names.iter().map(|name| name.trim_end_matches(['.', ' ']).to_uppercase().to_lowercase());
            names.filter(|name| !name.is_empty()).collect()
        };
        let patterns: Vec<_> = pattern.0.iter().map(loosely).collect();
        self.is_unclear()
            || self.surely_match(pattern)
            || self.0.iter().map(loosely).any(|path| patterns.iter().any(|it| matches(it, &path)))
    }
}

fn readings(path: &str) -> Option<Vec<Names>> {
    let (mut texts, mut next) = (vec![path.starts_with('/').then(|| path.to_owned())?], 0);
    while let Some(text) = texts.get(next).cloned() {
        let tidied: BTreeSet<_> = TIDYINGS.iter().map(|tidy| tidy(&text)).collect::<Option<_>>()?;
        let new: Vec<_> = tidied.into_iter().filter(|it| !texts.contains(it)).collect();
        texts.extend(new);
        next += 1;
        if texts.len() > MAX_READINGS {
            return None;
        }
    }
    texts.iter().map(|text| names(text)).collect()
}

fn names(path: &str) -> Option<Names> {
    let name = |name| {
        let name = percent_decode_str(name).decode_utf8().ok()?;
        let is_dots = matches!(name.trim_matches(' '), "." | "..");
        (!is_dots && !name.contains(char::is_control)).then(|| name.into_owned())
    };
    path.strip_suffix('/').unwrap_or(path).split('/').skip(1).map(name).collect()
}

/// `**` stands for any number of names, and `*` for any part of one.
fn matches(pattern: &[String], path: &[String]) -> bool {
    let fits = |part: &String, name: &String| wildcard(part.as_bytes(), name.as_bytes(), |it| *it == b'*', u8::eq);
    wildcard(pattern, path, |part| part == "**", fits)
}

/// Goes back only to the last star, so that no input makes it slow.
fn wildcard<T>(pattern: &[T], items: &[T], is_star: impl Fn(&T) -> bool, fits: impl Fn(&T, &T) -> bool) -> bool {
    let (mut part, mut item, mut star) = (0, 0, None);
    while item < items.len() {
        (part, item, star) = match (pattern.get(part), star) {
            (Some(next), _) if is_star(next) => (part + 1, item, Some((part + 1, item))),
            (Some(next), _) if fits(next, &items[item]) => (part + 1, item + 1, star),
            (_, Some((after, taken))) => (after, taken + 1, Some((after, taken + 1))),
            (_, None) => return false,
        };
    }
    pattern[part..].iter().all(is_star)
}
