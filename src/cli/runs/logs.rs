//! `sandbox-run logs`.

use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use nix::poll::PollFlags;

use super::WhichRun;
use crate::cli::output::{Colour, note, print};
use crate::error::{Context, Error, Result};
use crate::log::{Event, Kind};
use crate::session::control::client::{ambiguous, candidates, not_found};
use crate::state::logs::{self, EVENTS, OUTPUT};
use crate::state::runs::{Run, Runs};
use crate::text::shown;
use crate::walls::wait_for;

const INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(mut_arg("run", |run| run.help("A name, or the start of an ID [default: this workspace's newest run]")))]
pub struct Arguments {
    #[command(flatten)]
    which: WhichRun,
    /// Go on until the run has ended
    #[arg(short, long)]
    follow: bool,
    /// Print JSON lines
    #[arg(long)]
    json: bool,
    /// Print what a detached run's command wrote, in place of the events
    #[arg(long, conflicts_with = "json")]
    output: bool,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let state_dir = arguments.which.state_dir.resolved()?;
    let runs = Runs::open(&state_dir)?;
    let id = choose(&state_dir, &runs, arguments.which.run.as_deref())?;
    let missing = || match arguments.output {
        true => Error::new(format!("run {id} has no output of its own")).help("only a detached run's is kept"),
        false => Error::new(format!("run {id} has no events")),
    };
    let kept = logs::open(&state_dir, &id, if arguments.output { OUTPUT } else { EVENTS });
    let file = kept.or_else(|| runs.passing_log(&id).filter(|_| !arguments.output)).ok_or_else(missing)?;
    let (mut reader, mut line, mut has_ended) = (BufReader::new(file), Vec::new(), false);
    loop {
        // Asked first, so that its last words are read.
        let is_running = runs.read(&id).is_some();
        if arguments.output {
            std::io::copy(&mut reader, &mut std::io::stdout().lock())
                .or_else(ignore_closed_pipe)
                .context("cannot print the output")?;
        }
        while !arguments.output
            && reader.read_until(b'\n', &mut line).context("cannot read the events")? > 0
            && line.ends_with(b"\n")
        {
            // A full disk may have cut one short.
            if let Ok(event) = serde_json::from_slice::<Event>(&line) {
                has_ended |= matches!(event.kind, Kind::Ended { .. });
                print(if arguments.json { line.clone() } else { describe(&event).into() })?;
            }
            line.clear();
        }
        if !is_running && !has_ended && !arguments.output {
            note(format!("run {id} was killed before it could record its end"));
        }
        // With no flags, the wait ends early only when our reader has gone.
        if !is_running
            || !arguments.follow
            || wait_for([Some((std::io::stdout().as_fd(), PollFlags::empty()))], Some(INTERVAL))?[0]
        {
            return Ok(0);
        }
    }
}

fn ignore_closed_pipe(error: std::io::Error) -> std::io::Result<u64> {
    if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(0) } else { Err(error) }
}

/// Of several with one name or workspace, the newest.
fn choose(state_dir: &Path, runs: &Runs, named: Option<&str>) -> Result<String> {
    let mut all = runs.list();
    for logs::Kept { id, first, .. } in logs::list(state_dir) {
        match first.filter(|_| all.iter().all(|run| run.id != id)) {
            Some(Event { time: started, kind: Kind::Started { name, workspace, .. }, .. }) => {
                all.push(Run { id, name, workspace, started, ..Run::default() });
            }
            Some(Event { time: started, .. }) => all.push(Run { id, started, workspace: "-".into(), ..Run::default() }),
            None => {}
        }
    }
    let found = candidates(&all, named)?;
    if found.len() > 1 && named.is_some_and(|named| found[0].name.as_deref() != Some(named)) {
        return Err(ambiguous(&found));
    }
    let newest = found.into_iter().max_by_key(|run| &run.started).ok_or_else(|| not_found(named, "run with events"));
    Ok(newest
        .map_err(|error| error.help("a run keeps its events if it has a role or a name, or is detached"))?
        .id
        .clone())
}

fn describe(Event { time, kind, .. }: &Event) -> String {
    let verdict = |allowed: &bool| if *allowed { ("allowed", Colour::Green) } else { ("refused", Colour::Red) };
    let after =
        |mark: &str, text: &Option<String>| text.as_ref().map(|text| format!("{mark}{text}")).unwrap_or_default();
    let place = |host: &String, port: &u16| match (port, host.contains(':')) {
        (0, _) => host.clone(),
        (_, true) => format!("[{host}]:{port}"),
        (_, false) => format!("{host}:{port}"),
    };
    let ((word, colour), text) = match kind {
        Kind::Started { workspace, program, .. } => {
            (("started", Colour::Bold), format!("{} in {workspace}", program.as_deref().unwrap_or("with no command")))
        }
        Kind::Git { action, remote, refs, allowed, reason } => {
            let words: Vec<_> = [action].into_iter().chain(remote).chain(refs).map(String::as_str).collect();
            (verdict(allowed), format!("git {}{}", words.join(" "), after(": ", reason)))
        }
        Kind::Connection { host, port, allowed, reason } => {
            (verdict(allowed), place(host, port) + &after(": ", reason))
        }
        Kind::Request { host, port, allowed, method, path } => {
            (verdict(allowed), format!("{method} {}{path}", place(host, port)))
        }
        Kind::Denied { path, access, fix, .. } => {
            (("denied", Colour::Red), format!("{access} {path}{}", after("; to allow it, use ", fix)))
        }
        Kind::Asked { flags, why } => (("asked", Colour::Yellow), format!("{flags}: {why}")),
        Kind::Updated { flags } => (("updated", Colour::Cyan), flags.clone()),
        Kind::Exec { program } => (("exec", Colour::Cyan), program.clone()),
        Kind::Guarded { message, .. } => (("guarded", Colour::Yellow), message.clone()),
        Kind::Limit { message, .. } => (("limit", Colour::Red), message.clone()),
        Kind::Ended { exit_code, error, .. } => {
            (("ended", Colour::Bold), format!("with status {exit_code}{}", after(": ", error)))
        }
    };
    format!("{}  {}  {}\n", Colour::Dim.paint(shown(time)), colour.paint(format!("{word:7}")), shown(text))
}
