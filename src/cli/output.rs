//! Where our words go.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use console::measure_text_width;

use crate::error::{Context, Result};
pub use crate::session::stderr::{is_quiet, note, say};
use crate::text::shown;

/// Writes to stdout. A reader that has gone away, such as `head`, is no error.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &serde_json::Value) -> Result<()> {
    print(format!("{value:#}\n"))
}

/// As much of a command as a list has room for.
pub fn shortened(command: &str) -> String {
    command.chars().take(60).collect()
}

/// A line of a file, with nothing left that could steer a terminal but its tabs.
pub fn shown_line(line: &[u8]) -> String {
    Vec::from_iter(line.split(|&byte| byte == b'\t').map(|piece| shown(OsStr::from_bytes(piece)))).join("\t")
}

/// A for added, D for deleted, or M for modified.
pub fn change_letter(was_there: bool, is_there: bool) -> String {
    match (was_there, is_there) {
        (false, _) => Colour::Green.paint('A'),
        (_, false) => Colour::Red.paint('D'),
        _ => Colour::Yellow.paint('M'),
    }
}

/// A stored time, in milliseconds since the Unix epoch. One that lies in the future counts as now.
pub fn timestamp(milliseconds: u64) -> String {
    let since = Duration::from_millis(milliseconds).min(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since).to_string()
}

#[derive(Clone, Copy)]
pub enum Colour {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl Colour {
    /// `text` in this colour, if stdout is a terminal that wants colour.
    pub fn paint(self, text: impl Display) -> String {
        static WANTED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
            !refused && std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
        });
        if *WANTED { format!("\x1b[{}m{text}\x1b[0m", self as u8) } else { text.to_string() }
    }
}

/// Aligned columns under a heading. One that no row fills is left out.
pub struct Table<const COLUMNS: usize>(Vec<[(String, Option<Colour>); COLUMNS]>);

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(heading: [&str; COLUMNS]) -> Self {
        Self(vec![heading.map(|word| (word.into(), Some(Colour::Bold)))])
    }

    pub fn add(&mut self, row: [(String, Option<Colour>); COLUMNS]) {
        self.0.push(row);
    }

    pub fn render(&self) -> String {
        let filled = (0..COLUMNS).filter(|&column| self.0[1..].iter().any(|row| !row[column].0.is_empty()));
        let width = |column: usize| self.0.iter().map(|row| measure_text_width(&row[column].0)).max().unwrap_or(0);
        let columns: Vec<_> = filled.map(|column| (column, width(column))).collect();
        let line = |row: &[(String, Option<Colour>); COLUMNS]| {
            let cell = |&(column, width): &(usize, usize)| {
                let (text, colour) = &row[column];
                let padding = " ".repeat(width + 2 - measure_text_width(text));
                colour.filter(|_| !text.is_empty()).map_or_else(|| text.clone(), |colour| colour.paint(text)) + &padding
            };
            columns.iter().map(cell).collect::<String>().trim_end().to_owned() + "\n"
        };
        self.0.iter().map(line).collect()
    }
}
