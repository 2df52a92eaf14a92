//! What the first lines of a script say that it runs.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::host::caller::Caller;

/// Wrappers are short, and a longer script is a program of its own.
const HEAD_BYTES: usize = 2048;

/// The comment in what `sandbox-run shim` writes, whose line may be longer than that.
pub const SHIM_MARK: &str = "Written by `sandbox-run shim`.";

pub struct Script(String);

impl Script {
    pub fn read(path: &Path) -> Option<Self> {
        let mut head = [0; HEAD_BYTES];
        let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path).ok()?;
        let length = file.read(&mut head).ok()?;
        head[..length].strip_prefix(b"#!").map(|text| Self(String::from_utf8_lossy(text).into_owned()))
    }

    /// A path, or the name that `env` is asked to look up.
    pub fn interpreter(&self) -> Option<&str> {
        self.interpreter_line().next()
    }

    /// The interpreter and its options.
    pub fn interpreter_line(&self) -> impl Iterator<Item = &str> {
        let mut words = self.0.lines().next().unwrap_or_default().split_whitespace().peekable();
        let is_env = words.next_if(|first| first.ends_with("/env")).is_some();
        words.skip_while(move |word| is_env && (word.starts_with('-') || word.contains('=')))
    }

    pub fn names_the_runner(&self) -> bool {
        self.0.contains("sandbox-run") || self.0.contains("SANDBOX_RUN")
    }

    pub fn names_the_home(&self) -> bool {
        ["$HOME", "${HOME}", "~/"].iter().any(|home| self.0.contains(home))
    }

    /// Whether, called as `name`, it starts a program of that name in a sandbox.
    pub fn is_shim(&self, name: &OsStr) -> bool {
        let lines = self.0.lines().filter(|line| !line.trim_start().starts_with('#'));
        let words = lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"'\\,;[]".contains(c)));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let is_computed = |word: &str| word.starts_with(['$', '`']) && word != "$@" && word != "$*";
        let is_itself =
            |word: &str| Path::new(word).file_name() == Some(name) || is_computed(word) && self.reads_own_name();
        self.0.contains(SHIM_MARK)
            || self.names_the_runner() && words.windows(2).any(|pair| pair[0] == "--" && is_itself(pair[1]))
    }

    fn reads_own_name(&self) -> bool {
        self.0.contains("${0##*/}") || self.0.contains("basename") && self.0.contains("$0")
    }

    /// The absolute paths that a shell script spells out, each with whether its line hands the arguments on.
    pub fn paths(&self, caller: &Caller) -> Vec<(PathBuf, bool)> {
        let is_shell = self.interpreter().is_some_and(|name| name.ends_with("sh"));
        let lines = self.0.lines().skip(1).filter(|line| is_shell && !line.trim_start().starts_with('#'));
        let in_line = |line: &str| {
            let hands_on = line.contains("$@") || line.contains("$*");
            let quoted = line.split(['"', '\'']).skip(1).step_by(2).filter(|text| text.contains(' '));
            let words = line.split(|c: char| c.is_whitespace() || "\"'`;:=()|&<>".contains(c));
            words.chain(quoted).filter_map(|word| Some((expand(word, caller)?, hands_on))).collect::<Vec<_>>()
        };
        lines.flat_map(in_line).collect()
    }
}

/// `word` with a leading `~`, `$NAME` or `${NAME}` expanded, if that makes it an absolute path.
fn expand(word: &str, caller: &Caller) -> Option<PathBuf> {
    let base = match word.split_once('/')? {
        ("", _) => return Some(word.into()),
        ("~", _) => caller.home.as_deref()?,
        (first, _) => Path::new(caller.var(first.strip_prefix('$')?.trim_matches(['{', '}']))?),
    };
    Some(base.join(word.split_once('/')?.1)).filter(|path| path.is_absolute())
}
