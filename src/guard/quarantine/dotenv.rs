//! Judges a project's `.env`, which agents load into their own environment. Editing it is ordinary work, so only a
//! new line that sets one of the listed variables counts.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::disk::ChangeTime;
use super::{StandIn, Suspect};
use crate::events::Replacement;
use crate::host::git::file;
use crate::host::paths::{FileKind, Resolver};
use crate::plan::quarantine::{DotEnv, GuardReason, Quarantine, fits};

const MAX_BYTES: u64 = 1 << 20;

/// Of listed variables, in one file. Each may cost a pass over it.
const MAX_SETTINGS: usize = 256;

/// What each of the plan's files held at launch.
pub struct Originals(Vec<Vec<u8>>);

impl Originals {
    pub fn read(plan: &Quarantine) -> Self {
        // One that cannot be read has no line to its credit.
        let read = |path: &PathBuf| match file::read(path, MAX_BYTES) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                file::read(&Resolver::default().resolve(path).path, MAX_BYTES).unwrap_or_default()
            }
            text => text.unwrap_or_default(),
        };
        Self(plan.dot_env.files.iter().map(read).collect())
    }

    pub fn suspects(&self, plan: &Quarantine, started: ChangeTime) -> Vec<Suspect> {
        let files = plan.dot_env.files.iter().zip(&self.0);
        files.filter_map(|(path, original)| judge(path, original, plan, started)).collect()
    }
}

fn judge(path: &Path, original: &[u8], plan: &Quarantine, started: ChangeTime) -> Option<Suspect> {
    let is_new = |path: &Path| path.symlink_metadata().is_ok_and(|meta| ChangeTime::of(&meta) >= started);
    let suspect = Suspect::new(path, GuardReason::Listed);
    path.symlink_metadata().ok()?;
    let target = Resolver::default().resolve(path);
    let has_new_link = target.links.iter().any(|link| plan.holds([&*link.path]) && is_new(&link.path));
    if !plan.holds(target.links.iter().map(|link| &*link.path).chain([&*target.path])) {
        // The host may find another file at the end of such a link than we do.
        return (has_new_link && plan.dot_env.is_loaded).then_some(suspect);
    }
    // Virtual environments go by this name too.
    let meta = target.path.metadata().ok().filter(|meta| meta.is_file() && target.kind == FileKind::File)?;
    let Ok(text) = file::read(&target.path, MAX_BYTES) else {
        return (is_new(path) || is_new(&target.path)).then_some(suspect);
    };
    let (bytes, kind) = disarmed(&text, original, &plan.dot_env)?;
    // The user's link stays. A new one may lead to any of the project's files, so that is left alone.
    let path = if has_new_link { path.into() } else { target.path };
    Some(Suspect { path, stand_in: Some(StandIn { mode: meta.mode() & 0o666, bytes, kind }), ..suspect })
}

/// `text` with each new setting of a listed variable made a comment. Nothing if it has none.
fn disarmed(text: &[u8], original: &[u8], rules: &DotEnv) -> Option<(Vec<u8>, Replacement)> {
    if text == original {
        return None;
    }
    let old: Vec<_> = settings(original, rules).take(MAX_SETTINGS).map(|(_, setting)| setting).collect();
    let (mut result, mut copied) = (Vec::new(), 0);
    for (count, (start, setting)) in settings(text, rules).enumerate() {
        if count == MAX_SETTINGS {
            return Some((original.into(), Replacement::Original));
        } else if !old.contains(&setting) {
            result.extend([&text[copied..start], b"# "].concat());
            copied = start;
        }
    }
    (!result.is_empty()).then(|| ([&result, &text[copied..]].concat(), Replacement::Commented))
}

/// Where each setting of a listed variable starts, and its text. It finds all that the `dotenv` package would, which
/// also ends a line at U+2028 and U+2029, skips any Unicode blank, and lets a setting go on in later lines.
fn settings<'a>(text: &'a [u8], rules: &'a DotEnv) -> impl Iterator<Item = (usize, &'a [u8])> {
    let starts_line = |at: &usize| *at == 0 || matches!(text[at - 1], b'\n' | b'\r' | 0xa8 | 0xa9);
    let mut examined = 0;
    (0..text.len()).filter(starts_line).filter_map(move |start| {
        // Without this, a file of blank lines would be read once for each.
        let line = after_blanks(text.get(start..).filter(|_| start >= examined)?);
        let start = text.len() - line.len();
        examined = start + 1;
        let exported = line.strip_prefix(b"export").filter(|rest| rest.first().is_some_and(is_blank));
        let named = exported.map_or(line, after_blanks);
        let length = named.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(byte)).count();
        let (name, rest) = match named.split_at(length) {
            (name, [b':', rest @ ..]) => (name, after_blanks(rest)),
            (name, rest) => (name, after_blanks(rest).strip_prefix(b"=")?),
        };
        let upper = name.to_ascii_uppercase();
        rules.variables.iter().find(|pattern| fits(pattern.as_bytes(), &upper))?;
        let value = value(rest);
        let setting = upper.iter().chain(b"=").chain(value.trim_ascii()).filter(|byte| !is_quote(byte));
        let is_harmless = rules.harmless.iter().any(|known| {
            let mut setting = setting.clone();
            known.bytes().all(|byte| setting.next() == Some(&byte)) && setting.all(u8::is_ascii_digit)
        });
        (!is_harmless && !value.trim_ascii().is_empty())
            .then(|| (start, &line[..line.len() - rest.len() + value.len()]))
    })
}

/// The start of `rest` that may belong to the value: its first line, or up to the line on which a quote closes.
fn value(rest: &[u8]) -> &[u8] {
    let opening = rest.len() - after_blanks(rest).len();
    let closing = rest.get(opening).filter(|first| is_quote(first)).map_or(0, |quote| {
        (opening + 1..rest.len()).find(|&at| rest[at] == *quote && rest[at - 1] != b'\\').unwrap_or(rest.len())
    });
    &rest[..(closing..rest.len()).find(|&at| b"\n\r".contains(&rest[at])).unwrap_or(rest.len())]
}

fn is_quote(byte: &u8) -> bool {
    b"\"'`".contains(byte)
}

fn is_blank(byte: &u8) -> bool {
    !byte.is_ascii_graphic()
}

fn after_blanks(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_blank(byte)).count()..]
}
