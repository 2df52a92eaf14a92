//! The command line.

mod changes;
mod check;
mod doctor;
mod explain;
mod guarded;
mod import;
mod output;
mod overlaps;
mod places;
mod prune;
mod reference;
mod roles;
mod runs;
mod shim;
mod trust;
mod undo;
mod why;

use std::ffi::OsString;

use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::error::Result;
use crate::report::EXIT_REFUSED;
use crate::session::arguments::{Arguments, NAME, RunLine, Verbosity, usage_error};
use crate::session::{options, run};

const ABOUT: &str = "\
Run an AI agent, or any command, so that it can do its work and touch nothing else.

Examples:
  sandbox-run -- claude                              this repository, and Claude's own API
  sandbox-run --policy dev -- npm test               also the public network and warm caches
  sandbox-run --allow-read ~/data -- python3 fit.py  one more directory, read-only
  sandbox-run --allow-push -- codex                  also push, to any branch but the default
  sandbox-run --trace -- make                        name the files that were denied
  sandbox-run approve                                grant a running sandbox what it was refused
  sandbox-run undo --dry-run                         what taking the last agent's run back would do";

const STATUSES: &str = "\
Exit status: the command's own; 128+N if signal N ended it; 124 timeout;
125 an error of sandbox-run's; 126 not executable; 127 not found.";

#[derive(Parser)]
#[command(name = NAME, bin_name = NAME, version, about = ABOUT, after_help = STATUSES, max_term_width = 120)]
#[command(override_usage = "sandbox-run [OPTIONS] -- COMMAND [ARG...]\n       sandbox-run SUBCOMMAND [OPTIONS]")]
#[command(subcommand_value_name = "SUBCOMMAND", subcommand_help_heading = "Subcommands")]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
struct Line {
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
    #[command(flatten)]
    verbosity: Verbosity,
    #[command(flatten)]
    run: Arguments,
}

#[derive(Parser)]
struct ExecLine {
    #[command(flatten)]
    verbosity: Verbosity,
    #[command(flatten)]
    exec: runs::exec::Arguments,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Show all that a run may do, each line with the rule behind it
    Explain(explain::Arguments),
    /// Name the rule that allows (exit 0) or denies (exit 1) a path or a host
    Why(why::Arguments),
    /// Validate the policy and every role in it
    Check(options::PolicyOptions),
    /// Try what this machine can enforce, and say how to fix what it cannot
    Doctor(doctor::Arguments),
    /// List the sandboxes that are running
    Ps(runs::ps::Arguments),
    /// Show a run's events, live or afterwards
    Logs(runs::logs::Arguments),
    /// Grant a running sandbox more, or less
    Update(runs::Update),
    /// Answer a run's requests, and lift its recent refusals
    Approve(runs::approve::Arguments),
    /// From inside: ask the user for more, and wait for the answer
    Ask(runs::ask::Arguments),
    /// Run a command in a running sandbox
    Exec(runs::exec::Arguments),
    /// End a run
    Stop(runs::Stop),
    /// Remove old logs and snapshots, and roles whose workspace is gone
    Prune(prune::Arguments),
    /// List, find and remove roles
    Roles(roles::Arguments),
    /// Review, apply and discard workspace copies
    Changes(changes::Arguments),
    /// Let this project's .sandbox-run.yaml be loaded, as it is now
    Trust(trust::Arguments),
    /// Write a script that starts an agent in a sandbox, under the agent's own name
    Shim(shim::Arguments),
    /// Put the workspace back as it was before a run
    Undo(undo::Arguments),
    /// Review, accept and discard held changes to files that the host runs later
    Guarded(guarded::Arguments),
    /// Print another tool's policy as a native one
    Import(import::Arguments),
    /// Print the JSON Schema of a policy file, the report or an event
    Schema {
        #[arg(value_enum, default_value_t)]
        of: reference::Schema,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    #[command(hide = true)]
    Man,
}

/// Runs a command line, and gives its exit status. The process must have one thread.
pub fn main(words: Vec<OsString>) -> u8 {
    if words.get(1).is_some_and(|first| first == crate::plan::bridge::HELPER) {
        return crate::bridge::inside::main(&words[2..]);
    }
    let status = match parse(&words) {
        Ok(line) => dispatch(line, &words),
        Err(asked) if !asked.use_stderr() => output::print(asked.render().to_string()).map(|()| 0),
        Err(bare)
            if bare.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
                && words.last().is_some_and(|last| last != "--") =>
        {
            let _ = bare.print();
            Ok(EXIT_REFUSED)
        }
        Err(wrong) => Ok(run::refuse_usage(&words, usage_error(&wrong))),
    };
    status.unwrap_or_else(|error| {
        output::say(error);
        EXIT_REFUSED
    })
}

fn parse(words: &[OsString]) -> Result<Line, clap::Error> {
    if let [_, dashes, command @ ..] = words
        && dashes == "--"
        && !command.is_empty()
    {
        return Ok(Line { subcommand: None, verbosity: Verbosity::default(), run: Arguments::of(command) });
    }
    // Building every subcommand's parser would take longer than the rest of an `exec`.
    if words.get(1).is_some_and(|first| first == "exec")
        && let Ok(ExecLine { verbosity, exec }) = ExecLine::try_parse_from(&words[1..])
    {
        return Ok(Line { subcommand: Some(Subcommand::Exec(exec)), verbosity, run: Arguments::default() });
    }
    match RunLine::try_parse_from(words) {
        Ok(RunLine { verbosity, run }) => Ok(Line { subcommand: None, verbosity, run }),
        Err(wrong) => Line::try_parse_from(with_subcommand_first(words, &wrong)),
    }
}

/// Lets flags stand in front of their subcommand, where `wrong` has found one.
fn with_subcommand_first(words: &[OsString], wrong: &clap::Error) -> Vec<OsString> {
    let mut words = words.to_vec();
    if let Some(ContextValue::String(stray)) = wrong.get(ContextKind::InvalidArg)
        && <Subcommand as clap::Subcommand>::has_subcommand(stray)
    {
        let mut places = (1..words.len()).filter(|&index| words[index] == stray.as_str());
        // An earlier word like it may be a flag's value.
        let is_stray =
            |&index: &usize| RunLine::try_parse_from(&words[..=index]).is_err_and(|it| it.kind() == wrong.kind());
        if let Some(index) = places.find(is_stray) {
            words[1..=index].rotate_right(1);
        }
    }
    words
}

fn dispatch(Line { subcommand, verbosity, run }: Line, words: &[OsString]) -> Result<u8> {
    verbosity.apply();
    subcommand.map_or_else(|| Ok(run::run(run)), |subcommand| run_subcommand(subcommand, words))
}

/// Apart from a launch's code and stack.
#[inline(never)]
fn run_subcommand(subcommand: Subcommand, words: &[OsString]) -> Result<u8> {
    match subcommand {
        Subcommand::Explain(arguments) => explain::run(&arguments),
        Subcommand::Why(arguments) => why::run(&arguments),
        Subcommand::Check(options) => check::run(&options),
        Subcommand::Doctor(arguments) => doctor::run(arguments),
        Subcommand::Ps(arguments) => runs::ps::run(&arguments),
        Subcommand::Logs(arguments) => runs::logs::run(&arguments),
        Subcommand::Update(arguments) => runs::update(arguments),
        Subcommand::Approve(arguments) => runs::approve::run(&arguments),
        Subcommand::Ask(arguments) => runs::ask::run(arguments),
        Subcommand::Exec(arguments) => runs::exec::run(arguments),
        Subcommand::Stop(arguments) => runs::stop(arguments),
        Subcommand::Prune(arguments) => prune::run(arguments),
        Subcommand::Roles(arguments) => roles::run(arguments),
        Subcommand::Changes(arguments) => changes::run(arguments),
        Subcommand::Trust(arguments) => trust::run(&arguments),
        Subcommand::Shim(arguments) => shim::run(&arguments, words),
        Subcommand::Undo(arguments) => undo::run(&arguments),
        Subcommand::Guarded(arguments) => guarded::run(arguments),
        Subcommand::Import(arguments) => import::run(arguments),
        Subcommand::Schema { of } => reference::schema(of),
        Subcommand::Completions { shell } => reference::completions(shell),
        Subcommand::Man => reference::manual(),
    }
}
