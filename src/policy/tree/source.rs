//! From a file to its text, however an editor saved it.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::MAX_BYTES;
use crate::error::{Context, Error, Result};
use crate::policy::Place;
use crate::policy::document::Document;
use crate::text::{input, shown};

/// The file's bytes, up to one past the limit.
pub(super) fn read(path: &Path, name: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).with_context(|| format!("cannot read the policy {name}"))
}

type Parsed = (Vec<u8>, Arc<Document>);

#[derive(Debug, Default)]
pub struct PolicyReader {
    /// What came out of pipes. They can be read only once, and `check` loads a policy again for each role.
    drained: Mutex<HashMap<PathBuf, Vec<u8>>>,
    opened: Mutex<BTreeSet<PathBuf>>,
    /// The files that declare roles, by name, with the bytes that were parsed.
    parsed: Mutex<HashMap<String, Parsed>>,
}

impl PolicyReader {
    /// The files that have been read, also by a load that then failed.
    pub fn opened(&self) -> BTreeSet<PathBuf> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Spares `check` a pass over all roles for each one of them.
    pub fn parse_once(
        &self,
        name: &str,
        bytes: &[u8],
        parse: impl FnOnce() -> Result<Document>,
    ) -> Result<Arc<Document>> {
        let mut parsed = self.parsed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, document)) = parsed.get(name).filter(|(known, _)| known == bytes) {
            return Ok(document.clone());
        }
        let document = Arc::new(parse()?);
        parsed.extend((!document.roles.0.is_empty()).then(|| (name.into(), (bytes.into(), document.clone()))));
        Ok(document)
    }

    /// Reads a pipe, or any other file.
    pub fn read(&self, path: &Path, name: &str) -> Result<Vec<u8>> {
        if !path.metadata().is_ok_and(|it| it.file_type().is_fifo() || it.file_type().is_char_device()) {
            self.opened.lock().unwrap_or_else(PoisonError::into_inner).insert(path.into());
            return read(path, name);
        }
        let mut drained = self.drained.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = drained.remove(path).map_or_else(|| read(path, name), Ok)?;
        // Most likely the program that was to write it failed, and its rules must not be lost in silence.
        if bytes.is_empty() {
            return Err(Error::new(format!("the policy {name} is empty")).help("a policy with no rules is {}"));
        }
        drained.insert(path.into(), bytes.clone());
        Ok(bytes)
    }
}

/// UTF-8 or UTF-16, with or without a byte-order mark, as text whose lines end in `\n`.
pub fn decode(file: &Arc<str>, bytes: &[u8]) -> Result<String> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::new(format!("the policy {file} is larger than 8 MiB")));
    }
    let decoded = input::decode(bytes);
    let (is_whole, Ok(text) | Err(text)) = (decoded.is_ok(), decoded);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // The YAML parser would take a NUL for the end of the file, and drop the rules after it.
    match text.find(|c| c == '\0' || (!is_whole && c == char::REPLACEMENT_CHARACTER)) {
        Some(offset) => {
            let error = Lines::new(file, &text).place(offset).error("the policy is not UTF-8 or UTF-16 text");
            Err(error.help("save it as UTF-8; a name that is not UTF-8 can come from a ${VARIABLE} or a flag"))
        }
        None => Ok(text),
    }
}

/// A syntax error. Its cause may be what a web page or a chat left in the text, which is hard to see in an editor.
pub fn invalid(syntax: &str, why: &str, place: &Place, text: &str, usual_help: Option<&str>) -> Error {
    let at = if let Place::File { line, .. } = place { *line } else { 0 };
    // A parser may notice only on the next line, and a fence only at the end.
    let marks = text.lines().zip(1..).filter_map(|(line, number)| {
        let mark = match line {
            _ if line.starts_with("```") => "a Markdown fence; remove it",
            _ if number != at && number + 1 != at => return None,
            _ if line.contains(['\u{a0}', '\u{202f}', '\u{200b}']) => "a no-break or zero-width space; use a plain one",
            _ if line.contains(['“', '”']) => "curly quotes; use straight ones",
            _ => return None,
        };
        Some(format!("line {number} has {mark}"))
    });
    let help = marks.chain(usual_help.map(String::from)).take(1);
    help.fold(place.error(format!("invalid {syntax}: {}", shown(why))), Error::help)
}

/// Finds the line and column of a byte offset.
pub struct Lines<'a> {
    file: &'a Arc<str>,
    starts: Vec<usize>,
    /// The bytes that continue a character, and so add no column.
    continuations: Vec<usize>,
}

impl<'a> Lines<'a> {
    pub fn new(file: &'a Arc<str>, text: &str) -> Self {
        let starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { file, starts, continuations: (0..text.len()).filter(|&at| !text.is_char_boundary(at)).collect() }
    }

    pub fn place(&self, offset: usize) -> Place {
        let line = self.starts.partition_point(|&start| start <= offset);
        let characters = |offset| offset - self.continuations.partition_point(|&at| at < offset);
        let column = characters(offset) - characters(self.starts[line - 1]) + 1;
        Place::File { file: self.file.clone(), line: line as u32, column: column as u32, key: "" }
    }
}
