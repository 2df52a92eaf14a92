//! The one error type: what happened, where the rule came from, and what to do.

use std::fmt::{self, Display};
use std::io::Write;

use serde::{Deserialize, Serialize};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a policy was refused, or a sandbox could not be built.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub(crate) Parts);

/// An error on its way between our processes. Apart, so that its form is no promise to the library's users.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Parts {
    kind: ErrorKind,
    message: String,
    from: Option<String>,
    help: Option<String>,
}

/// What our own code tells errors apart by. It never reads a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ErrorKind {
    /// The host does not let us make namespaces, or mount `/proc` in them.
    NamespacesRefused,
    CommandNotFound,
    CommandNotExecutable,
    Other,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(Parts { kind: ErrorKind::Other, message: message.into(), from: None, help: None })
    }

    pub(crate) fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What happened, without the rule and the help.
    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    /// Names the rule behind the error, unless a more exact one is named already.
    pub(crate) fn origin(mut self, origin: impl Display) -> Self {
        self.0.from.get_or_insert_with(|| origin.to_string());
        self
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        if let Some(from) = &self.0.from {
            write!(f, "\n  from: {from}")?;
        }
        if let Some(help) = &self.0.help {
            write!(f, "\n  help: {help}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// Writes a note or an error to stderr, in one piece.
pub fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("sandbox-run: {message}\n").as_bytes());
}

/// Puts the failing step in front of a lower-level error.
pub(crate) trait Context<T> {
    fn context(self, step: &str) -> Result<T>;
    fn with_context(self, step: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, step: &str) -> Result<T> {
        self.with_context(|| step.to_owned())
    }

    fn with_context(self, step: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| Error::new(format!("{}: {cause}", step())))
    }
}
