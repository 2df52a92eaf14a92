//! What a run is asked to do. The command line and the library spell it with the same flags.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{ArgAction, Parser};

use super::options::PolicyOptions;
use crate::error::Error;

pub const NAME: &str = "sandbox-run";
const RUN: &str = "The run";
const RECORD: &str = "Knowing what happened";

#[derive(Default, clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    pub options: PolicyOptions,
    /// Pass this descriptor to the command, besides 0, 1 and 2
    #[arg(long, value_name = "N", help_heading = super::options::HOME)]
    pub keep_fd: Vec<RawFd>,
    /// Give the run a name for ps, logs, update, exec and stop
    #[arg(long, value_name = "NAME", value_parser = run_name, help_heading = RUN)]
    pub name: Option<String>,
    /// Print the run's ID once it is ready, and leave it running for exec and stop
    #[arg(long, help_heading = RUN)]
    pub detach: bool,
    /// Leave no trace in the state directory, as our own trials and helpers do
    #[arg(long, hide = true, conflicts_with_all = ["name", "detach"])]
    pub unlisted: bool,
    /// Write the run's events as JSON lines, as they happen
    #[arg(long, value_name = "FILE", help_heading = RECORD)]
    pub events: Option<PathBuf>,
    /// Write a JSON report of the run, also if it does not start
    #[arg(long, value_name = "FILE", help_heading = RECORD)]
    pub report: Option<PathBuf>,
    /// List the file accesses that were denied, at some cost in speed
    #[arg(long, help_heading = RECORD)]
    pub trace: bool,
    /// Trace, and write the smallest policy that would have allowed what was denied
    #[arg(long, value_name = "FILE", help_heading = RECORD)]
    pub learn: Option<PathBuf>,
    /// The command and its arguments. No shell reads them
    #[arg(last = true, required_unless_present = "detach", value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl Arguments {
    pub fn of(command: &[OsString]) -> Self {
        Self { command: command.into(), ..Self::default() }
    }
}

fn run_name(name: &str) -> Result<String, &'static str> {
    let fits = |character: char| character.is_ascii_alphanumeric() || "_.-".contains(character);
    let is_valid = name.starts_with(char::is_alphanumeric) && name.chars().all(fits) && name.len() <= 128;
    is_valid.then(|| name.into()).ok_or("use up to 128 letters, digits, _, . and -, and start with a letter or a digit")
}

/// A line with no subcommand. Building their parsers too would cost every run.
#[derive(Parser)]
#[command(disable_help_flag = true)]
pub struct RunLine {
    #[command(flatten)]
    pub verbosity: Verbosity,
    #[command(flatten)]
    pub run: Arguments,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Verbosity {
    /// Print no notes and no closing summary
    #[arg(short, long, global = true)]
    quiet: bool,
    /// Show each step of the launch
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

impl Verbosity {
    pub fn apply(self) {
        super::stderr::set_quiet(self.quiet);
        if self.verbose > 0 {
            let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(tracing::Level::DEBUG);
            let _ = log.with_timer(tracing_subscriber::fmt::time::uptime()).try_init();
        }
    }
}

/// A parser's complaint, in the shape of our other errors.
pub fn usage_error(wrong: &clap::Error) -> Error {
    if wrong.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        return Error::new("no COMMAND follows --").help("see --help");
    }
    let rendered = wrong.render().to_string();
    let mut paragraphs = rendered.trim_start_matches("error: ").split("\n\n");
    let words = paragraphs.next().unwrap_or_default().split_whitespace();
    let message = words.map(crate::text::shown).collect::<Vec<_>>().join(" ");
    let tip = paragraphs.flat_map(str::lines).find_map(|line| line.trim().strip_prefix("tip: "));
    let is_about_a_flag = message.contains("argument '--");
    let help = match (tip, wrong.kind()) {
        (Some(tip), _) if tip.contains("similar") => crate::text::shown(tip),
        (_, ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument | ErrorKind::ArgumentConflict)
            if !is_about_a_flag =>
        {
            "a command goes after --, as in `sandbox-run -- ls -l`; see --help".into()
        }
        _ => "see --help".into(),
    };
    Error::new(message).help(help)
}
