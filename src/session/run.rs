//! A run from its arguments to its exit status.

use std::ffi::{OsStr, OsString};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Instant;

use nix::sys::signal::{SigSet, Signal, raise};

use super::arguments::Arguments;
use super::detach::{self, Detached};
use super::launch::{Aftermath, launch};
use super::outputs::Outputs;
use super::record::Record;
use super::stderr::{is_quiet, note, say};
use super::supervisor::Compiler;
use super::{fallback, listing};
use crate::error::{Error, Result};
use crate::events::{Event, Sink};
use crate::guard::{mediator, trace};
use crate::host::caller::Caller;
use crate::log::Kind;
use crate::policy::{HomeFileSource, Policy};
use crate::report::{EXIT_REFUSED, Outcome};
use crate::{sys, walls};

const MOST_LOGGED_LINES: usize = 40;

struct Run<'a> {
    arguments: &'a Arguments,
    began: Instant,
    outputs: Outputs,
    record: Record,
    aftermath: Aftermath,
}

/// Returns the exit status.
pub fn run(mut arguments: Arguments) -> u8 {
    arguments.options.is_attended = arguments.detach || arguments.name.is_some();
    // Before anything is opened, which could take one of their numbers.
    let kept = arguments.keep_fd.iter().filter(|number| !(0..=2).contains(*number)).copied().map(inherited).collect();
    let mut run = Run::new(&arguments);
    let id = run.record.report.id.clone();
    let to_the_end = move |detached| {
        run.aftermath.detached = detached;
        let result = run.start(kept);
        run.finish(result)
    };
    if arguments.detach { detach::start(&id, |detached| to_the_end(Some(detached))) } else { to_the_end(None) }
}

/// Says what is wrong with a command line. A harness that asked for a report still gets one.
pub fn refuse_usage(words: &[OsString], error: Error) -> u8 {
    let flags: Vec<_> = words.iter().skip(1).take_while(|word| *word != "--").collect();
    let values = |flag: &'static str| {
        let joined =
            flags.iter().filter_map(move |word| word.as_bytes().strip_prefix(flag.as_bytes())?.strip_prefix(b"="));
        let apart = flags.windows(2).filter(move |pair| pair[0] == flag).map(|pair| pair[1].as_bytes());
        joined.chain(apart.filter(|file| !file.starts_with(b"-"))).map(|file| PathBuf::from(OsStr::from_bytes(file)))
    };
    let report = values("--report").next_back();
    let is_run = flags.first().is_some_and(|first| first.as_bytes().starts_with(b"-"));
    let arguments = Arguments { report: report.filter(|_| is_run), ..Arguments::default() };
    let mut run = Run::new(&arguments);
    let _ = Caller::current().and_then(|caller| run.outputs.locate(&arguments, &caller));
    let _ = run.outputs.spare(values("--policy")).map_err(say);
    run.finish(Err(error))
}

impl<'a> Run<'a> {
    fn new(arguments: &'a Arguments) -> Self {
        let (outputs, aftermath) = Default::default();
        Self { arguments, began: Instant::now(), outputs, record: Record::new(&arguments.command), aftermath }
    }

    fn start(&mut self, kept: Result<Vec<BorrowedFd<'static>>>) -> Result<()> {
        let caller = Caller::current()?;
        self.outputs.locate(self.arguments, &caller)?;
        let policy = self.arguments.options.load(&caller);
        let copied = policy.iter().flat_map(|policy| &policy.home.files).filter_map(|file| match &file.from {
            HomeFileSource::File(source) => Some(source.clone()),
            HomeFileSource::Content(_) => None,
        });
        self.outputs.spare(self.arguments.options.policy_files().chain(copied))?;
        let (kept, policy) = (kept?, policy?);
        self.outputs.recall(policy.files.iter().cloned().chain(self.arguments.options.policy_files()))?;
        if policy.needs_role {
            let help = format!("add --role with one of: {}", policy.declared_roles.join(", "));
            return Err(Error::new("the policy only says what its roles may do").help(help));
        }
        // The run lacks rules that the user may count on, so `-q` does not drop this note.
        policy.unloaded.iter().filter(|_| is_quiet()).for_each(say);
        fallback::attempt(policy, |policy| self.launch(policy, &caller, &kept))
    }

    fn launch(&mut self, policy: &Policy, caller: &Caller, kept: &[BorrowedFd<'static>]) -> Result<()> {
        let Arguments { options, command, trace, learn, .. } = self.arguments;
        let outputs = self.outputs.files();
        let compile = |policy: &Policy| options.compile(policy, caller, command, &outputs);
        let plan = compile(policy)?;
        tracing::debug!("compiled the policy");
        few(&plan.notes).iter().for_each(note);
        self.record.emit(Event::Planned {
            engine: plan.engine.name().into(),
            role: plan.agent.role.as_ref().map(|role| role.name.clone()),
            digest: self.arguments.report.is_some().then(|| plan.digest()).transpose()?,
        });
        listing::prepare(self.arguments, &plan, &mut self.record)?;
        self.outputs.open_events()?.into_iter().for_each(|file| self.record.log.also_in(file));
        self.outputs.prepare(&plan)?;
        fallback::mark(policy)?;
        let (is_traced, mediation) = (*trace || learn.is_some(), plan.walls.mediation);
        let traced = if is_traced { trace::numbers() } else { Vec::new() };
        let install = || mediation.map_or_else(trace::install, |mediation| mediator::install(mediation, &traced));
        let listen = (is_traced || mediation.is_some()).then_some(&install as _);
        let options = walls::Options { kept, listen, is_traced, quiet: is_quiet() };
        // Never freed: after the clone, each page that we write to costs a fault.
        let plan = std::mem::ManuallyDrop::new(plan);
        launch(&plan, &options, Compiler { policy, caller, compile: &compile }, &mut self.record, &mut self.aftermath)
    }

    fn finish(mut self, result: Result<()>) -> u8 {
        self.aftermath.detached.iter_mut().for_each(Detached::take_stderr_back);
        let mut summary: Vec<_> = std::mem::take(&mut self.record.summary).lines().inspect(|line| note(line)).collect();
        summary.truncate(MOST_LOGGED_LINES);
        let learned = self.outputs.write_learned(self.aftermath.learned.as_ref());
        if let Err(error) = result.and(learned) {
            say(&error);
            self.record.emit(Event::Failed { error: error.0 });
        }
        let Record { mut report, mut log, entry, .. } = self.record;
        let ended =
            Kind::Ended { outcome: report.outcome, exit_code: report.exit_code, error: report.error.clone(), summary };
        log.write(ended.clone());
        let logged = if log.finish() { Ok(()) } else { self.outputs.write_events(&log.line(ended)) };
        report.duration_ms = self.began.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
        let reported = self.outputs.write_report(&report);
        drop(entry);
        if let Err(error) = reported.and(logged) {
            say(error);
            return EXIT_REFUSED;
        }
        let died_of_interrupt = report.outcome == Outcome::Signaled && report.exit_code == 128 + Signal::SIGINT as u8;
        if self.aftermath.interrupted && died_of_interrupt {
            die_of_interrupt();
        }
        report.exit_code
    }
}

fn inherited(number: RawFd) -> Result<BorrowedFd<'static>> {
    sys::descriptors::inherited(number).ok_or_else(|| {
        let error = Error::new(format!("cannot keep descriptor {number}: it is not open")).origin("--keep-fd");
        error.help(format!("open it for the runner, as with {number}<FILE"))
    })
}

/// A shell ends a loop at Ctrl-C only if its child died of the signal.
pub(super) fn die_of_interrupt() {
    sys::process::restore_default(Signal::SIGINT);
    let _ = raise(Signal::SIGINT).and_then(|()| SigSet::from(Signal::SIGINT).thread_unblock());
}

/// More lines than these would bury the command's own.
fn few(notes: &[String]) -> Vec<String> {
    const MOST: usize = 5;
    if notes.len() <= MOST {
        return notes.to_vec();
    }
    let rest = format!("{} more notes: put `explain` before the same options to read them", notes.len() + 1 - MOST);
    notes[..MOST - 1].iter().cloned().chain([rest]).collect()
}
