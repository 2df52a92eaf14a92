//! Paths as they are written: `~`, `${VAR}` and wildcards.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use super::{Glob, PathRule, PolicyReader};
use crate::error::{Error, Result};
use crate::text::{GLOB_MARKS, plain_glob, quoted, shown};

/// What a policy's paths are read against.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub cwd: &'a Path,
    pub home: Option<&'a Path>,
    pub env: &'a BTreeMap<OsString, OsString>,
    pub reader: &'a PolicyReader,
}

/// A byte of an expanded path. Only one that the policy spells out itself can be a wildcard.
#[derive(Clone, Copy)]
struct Byte {
    value: u8,
    spelled: bool,
}

impl Surroundings<'_> {
    /// A variable that is set and not empty.
    pub fn var(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.env.get(name.as_ref()).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub fn home(&self) -> Result<&Path> {
        self.home.ok_or_else(|| Error::new("cannot find the home directory").help("set HOME to an absolute path"))
    }

    /// `written` with `~` and variables expanded, and no wildcards.
    pub fn expand(&self, written: &Path) -> Result<PathBuf> {
        Ok(joined(&self.substitute(written)?))
    }

    /// The part of `written` in front of its first wildcard, and the rest as a glob.
    pub fn expand_glob(&self, written: &Path, except: &[String]) -> Result<(PathBuf, Option<Glob>)> {
        if written.as_os_str().as_bytes().starts_with(b"!") {
            return Err(Error::new(format!("cannot negate a rule with `!`: {}", shown(written))).help(
                "use { path, except: [...] }, or a deeper rule; for a name that starts with `!`, write ./!name",
            ));
        }
        let bytes = self.substitute(written)?;
        if has_slash_in_choice(&bytes) {
            let path = joined(&bytes);
            let error = Error::new(format!("a choice in {{ }} cannot hold a /: {}", shown(written)));
            let help = "give each path a rule of its own; if that is really the name, write { path, literal: true }";
            return if self.cwd.join(&path).exists() { Ok((path, None)) } else { Err(error.help(help)) };
        }
        let names: Vec<_> = bytes.split_inclusive(|byte| byte.value == b'/').collect();
        // No glob can go on with `..`, so what stands in front of one is a name, such as `[old]`.
        let last_parent = names.iter().rposition(|name| joined(name) == Path::new("..")).unwrap_or(0);
        let is_plain = |(index, name): &(usize, &&[Byte])| match *index < last_parent {
            true => !name.iter().any(|byte| byte.spelled && byte.value == b'*'),
            false => !has_wildcard(name),
        };
        let (front, rest) =
            bytes.split_at(names.iter().enumerate().take_while(is_plain).map(|(_, name)| name.len()).sum());
        if rest.is_empty() {
            return Ok((joined(front), None));
        }
        let literal = joined(rest);
        if literal.components().any(|part| part == Component::ParentDir) {
            return Err(Error::new(format!("`..` cannot follow a wildcard: {}", shown(written))));
        }
        let pattern = pattern(rest).ok_or_else(|| {
            Error::new(format!("a glob must be UTF-8 from its first wildcard on: {}", shown(written)))
                .help("put * in place of the other bytes")
        })?;
        let pattern = anchored(&pattern, !front.is_empty())?;
        let base = joined(front);
        let repeats_base = |glob: &Path| base.file_name().is_some() && glob != base && glob.starts_with(&base);
        let is_whole_path =
            |glob: &&String| glob.starts_with("~/") || glob.contains("${") || repeats_base(glob.as_ref());
        if let Some(glob) = except.iter().find(is_whole_path) {
            let error = Error::new(format!("cannot read the exception {}", shown(glob)));
            return Err(error.help(
                "write only what follows the part in front of the first wildcard, after ./ and without ~ or ${NAME}",
            ));
        }
        let except = except.iter().map(|glob| anchored(glob, false)).collect::<Result<_>>()?;
        Ok((base, Some(Glob { pattern, literal, except })))
    }

    /// A place in the private home, relative to it. `~/x`, and what a shell makes of that, mean `x`.
    pub fn in_home(&self, written: &Path) -> Result<PathBuf> {
        let path =
            self.expand(written.strip_prefix("~").map_or(written.into(), |rest| Path::new(".").join(rest)).as_path())?;
        let path = self.home.and_then(|home| path.strip_prefix(home).ok()).unwrap_or(&path);
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::new(format!("{} is not inside the home", shown(written)))
                .help("write it relative to the home, without `..`"));
        }
        Ok(path.to_owned())
    }

    /// `written` with each `${NAME}` filled in, for a process that has other variables to read.
    pub fn with_values(&self, written: &str) -> Result<String> {
        let (mut filled, mut rest) = (String::new(), written);
        while let Some((before, after)) = rest.split_once("${") {
            filled += before;
            if before.ends_with('$') {
                (filled, rest) = (filled + "${", after);
                continue;
            }
            let (value, left) = self.variable(after.as_bytes(), written.as_ref())?;
            let is_plain = |value: &&str| {
                !value.starts_with(['~', '!']) && !value.contains(|c| c == '$' || GLOB_MARKS.contains(c))
            };
            filled += value.to_str().filter(is_plain).ok_or_else(|| {
                Error::new(format!("cannot expand {}: {} is no plain path", shown(written), shown(value)))
                    .help("write the path itself")
            })?;
            rest = &after[after.len() - left.len()..];
        }
        Ok(filled + rest)
    }

    fn substitute(&self, written: &Path) -> Result<Vec<Byte>> {
        let mut rest = written.as_os_str().as_bytes();
        if rest.is_empty() {
            return Err(Error::new("a path cannot be empty").help("for the directory itself, write ."));
        } else if rest.contains(&0) {
            return Err(Error::new(format!("a path cannot hold a NUL: {}", shown(written))));
        } else if let Some(meant) = shell_expansion(rest) {
            let help = format!("write {meant}; if that is really the name, put ./ in front");
            return Err(Error::new(format!("cannot expand {}", shown(written))).help(help));
        }
        let mut bytes = Vec::with_capacity(rest.len());
        let mut push = |text: &[u8], spelled| bytes.extend(text.iter().map(|&value| Byte { value, spelled }));
        if let [b'~'] | [b'~', b'/', ..] = rest {
            push(self.home()?.as_os_str().as_bytes(), false);
            rest = &rest[1..];
        }
        while !rest.is_empty() {
            rest = if let Some(after) = rest.strip_prefix(b"$${") {
                push(b"${", false);
                after
            } else if let Some(after) = rest.strip_prefix(b"${") {
                let (value, after) = self.variable(after, written)?;
                push(value.as_bytes(), false);
                after
            } else {
                push(&rest[..1], true);
                &rest[1..]
            };
        }
        Ok(bytes)
    }

    /// The value of the variable whose name starts `text`, and what follows its `}`.
    fn variable<'t>(&self, text: &'t [u8], written: &Path) -> Result<(&OsStr, &'t [u8])> {
        let length = text.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
        let (name, [b'}', after @ ..]) = text.split_at(length) else {
            return Err(Error::new(format!("expected ${{NAME}} in {}", shown(written)))
                .help("a name has letters, digits and _; for a plain `${`, write `$${`"));
        };
        let name = OsStr::from_bytes(name);
        // An empty value would turn `${BUILD}/` into the root directory.
        let value = self.var(name).ok_or_else(|| {
            Error::new(format!("cannot expand {}: the variable {} is not set, or empty", shown(written), quoted(name)))
        })?;
        Ok((value, after))
    }
}

impl PathRule {
    /// This rule with its first wildcard name taken as a plain one.
    pub fn past_first_wildcard(&self) -> Option<Self> {
        let glob = self.glob.as_ref()?;
        let names: Vec<_> = glob.literal.iter().collect();
        let patterns: Vec<_> = glob.pattern.split_inclusive('/').collect();
        // Less the `**/` of a name that stands alone.
        let patterns = patterns.get(patterns.len().checked_sub(names.len())?..)?;
        let is_plain = |&at: &usize| patterns[at].trim_end_matches('/') == plain_glob(&names[at].to_string_lossy());
        let (front, rest) = names.split_at_checked(1 + (1..names.len()).take_while(is_plain).count())?;
        let glob = (!rest.is_empty()).then(|| Glob {
            pattern: patterns[front.len()..].concat(),
            literal: rest.iter().collect(),
            except: glob.except.clone(),
        });
        Some(Self { path: self.path.join(front.iter().collect::<PathBuf>()), glob, ..self.clone() })
    }
}

/// What to write for a path that starts with `$NAME` or `~user/`. Taken as a name, a deny of it would hide nothing.
pub fn shell_expansion(path: &[u8]) -> Option<String> {
    let first = str::from_utf8(path.split(|&byte| byte == b'/').next()?).ok()?;
    let is_name = |name: &str, is_letter: fn(char) -> bool| {
        name.starts_with(is_letter) && name.chars().all(|c| is_letter(c) || c.is_ascii_digit() || c == '_')
    };
    match first.split_at_checked(1)? {
        ("$", name) if is_name(name, |c| c.is_ascii_uppercase()) => Some(format!("${{{name}}}")),
        ("~", name) if is_name(name, |c| c.is_ascii_lowercase()) && path.len() > first.len() => {
            Some("the whole path of that user's home".into())
        }
        _ => None,
    }
}

/// An absolute path less its `.` and `..`, by name alone.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(tidy.pop()),
            part => tidy.push(part),
        }
    }
    tidy
}

/// The path without `.` parts and without doubled or trailing slashes.
fn joined(bytes: &[Byte]) -> PathBuf {
    let path = PathBuf::from(OsString::from_vec(bytes.iter().map(|byte| byte.value).collect()));
    path.components().filter(|part| *part != Component::CurDir).collect()
}

fn has_wildcard(name: &[Byte]) -> bool {
    let holds = |marks: &[u8]| {
        let mut spelled = name.iter().filter(|byte| byte.spelled);
        marks.iter().all(|&mark| spelled.any(|byte| byte.value == mark))
    };
    holds(b"*") || holds(b"?") || holds(b"[]") || holds(b"{,}")
}

/// A glob is read one name at a time, so `{a,b/c}` would pass for two plain names.
fn has_slash_in_choice(bytes: &[Byte]) -> bool {
    // For each open brace: whether a comma, and whether a slash, has followed it.
    let (mut open, mut previous) = (Vec::<(bool, bool)>::new(), 0);
    for &Byte { value, spelled } in bytes {
        let is_mark = spelled && !matches!(previous, b'\\' | b'[');
        match (value, open.last_mut()) {
            (b'{', _) if is_mark => open.push((false, false)),
            (b',', Some((comma, _))) if is_mark => *comma = true,
            (b'/', Some((_, slash))) => *slash = true,
            (b'}', Some((true, true))) if is_mark => return true,
            (b'}', _) if is_mark => drop(open.pop()),
            _ => {}
        }
        previous = value;
    }
    false
}

fn pattern(bytes: &[Byte]) -> Option<String> {
    let mut pattern = Vec::new();
    for name in bytes.split(|byte| byte.value == b'/').filter(|name| !matches!(name, [] | [Byte { value: b'.', .. }])) {
        let wild = has_wildcard(name);
        for byte in name {
            if !(wild && byte.spelled) && GLOB_MARKS.as_bytes().contains(&byte.value) {
                pattern.push(b'\\');
            }
            pattern.push(byte.value);
        }
        pattern.push(b'/');
    }
    if bytes.last()?.value != b'/' {
        pattern.pop();
    }
    String::from_utf8(pattern).ok()
}

/// As in gitignore, a glob with no slash but at its end matches at any depth.
fn anchored(glob: &str, has_front: bool) -> Result<String> {
    let pattern = if has_front || glob.trim_end_matches('/').contains('/') {
        glob.strip_prefix("./").unwrap_or(glob).trim_start_matches('/').to_owned()
    } else {
        format!("**/{glob}")
    };
    // `[user-id]` is no class, since its range runs backwards. It can only be a name.
    let is_valid = |glob: &str| globset::Glob::new(glob).is_ok();
    if is_valid(&pattern) {
        return Ok(pattern);
    }
    let repaired = |name: &str| if name.contains('*') || is_valid(name) { name.into() } else { plain_glob(name) };
    let pattern = pattern.split('/').map(repaired).collect::<Vec<_>>().join("/");
    let help = "put \\ in front of a character that is no wildcard, or write { path, literal: true }";
    globset::Glob::new(&pattern).map_err(|error| invalid_glob(glob, &error).help(help))?;
    Ok(pattern)
}

pub fn invalid_glob(glob: &str, error: &globset::Error) -> Error {
    Error::new(format!("cannot read the glob {}: {}", shown(glob), shown(error.kind().to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(written: &str) -> Result<(String, Option<String>)> {
        let env = BTreeMap::from([("ODD".into(), "a[1]*".into()), ("EMPTY".into(), "".into())]);
        let around = Surroundings {
            cwd: Path::new("/cwd"),
            home: Some(Path::new("/h[o]me")),
            env: &env,
            reader: &PolicyReader::default(),
        };
        let (path, glob) = around.expand_glob(Path::new(written), &[])?;
        Ok((shown(path), glob.map(|glob| glob.pattern)))
    }

    #[test]
    fn splits_at_the_first_wildcard_that_was_spelled_out() {
        for (written, path, pattern) in [
            (".", "", None),
            ("./a//b/", "a/b", None),
            ("~/x", "/h[o]me/x", None),
            ("~x", "~x", None),
            ("/d/${ODD}", "/d/a[1]*", None),
            ("$${ODD}", "${ODD}", None),
            ("a[b", "a[b", None),
            ("*.pem", "", Some("**/*.pem")),
            ("./*.pem", "", Some("*.pem")),
            ("build*/", "", Some("**/build*/")),
            ("~/*/x", "/h[o]me", Some("*/x")),
            ("/*", "/", Some("*")),
            ("**/${ODD}", "", Some(r"**/a\[1\]\*")),
            ("a/*.{pem,key}", "a", Some("*.{pem,key}")),
        ] {
            assert_eq!(split(written).unwrap(), (path.into(), pattern.map(Into::into)), "{written}");
        }
    }

    #[test]
    fn refuses_what_it_cannot_read_as_meant() {
        for written in
            ["", "a\0", "${UNSET}/x", "${EMPTY}/", "${ODD", "${A:-b}", "!x", "$ODD/x", "~user/x", "*/../x", "*[z-a]"]
        {
            assert!(split(written).is_err(), "{written}");
        }
    }
}
