//! What the command has asked for or was refused, until the user answers. A flood of either takes no more room.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use nix::sys::termios::{LocalFlags, tcgetattr};

use super::messages::{Answer, Ask, MAX_ASK_BYTES, Pending};
use crate::origin::Origin;
use crate::plan::Plan;
use crate::plan::access::Right;
use crate::plan::network::{RequestRule, Target};
use crate::policy::Change;
use crate::session::stderr::note_unless_busy;
use crate::sys::{descriptors, sockets};

const MAX_OPEN: usize = 16;
const MAX_REFUSALS: usize = 16;
/// Between two notifications.
const QUIET_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Asks {
    pub listener: Option<UnixListener>,
    /// Each with its request, once that has come.
    askers: BTreeMap<u64, (OwnedFd, Option<Pending>)>,
    /// The newest last.
    refusals: VecDeque<Pending>,
    numbered: u64,
    notified: Option<Instant>,
}

impl Asks {
    /// Each with the number of its asker, which the listener lacks.
    pub fn sources(&self) -> impl Iterator<Item = (Option<u64>, BorrowedFd<'_>)> {
        let askers = self.askers.iter().map(|(&number, (socket, _))| (Some(number), socket.as_fd()));
        askers.chain(self.listener.iter().map(|listener| (None, listener.as_fd())))
    }

    /// Gives a request that is new, and that `plan` does not meet already.
    pub fn serve(&mut self, asker: Option<u64>, plan: &Plan) -> Option<Pending> {
        let Some(number) = asker else {
            let (socket, number) = (sockets::accept(self.listener.as_ref()?)?, self.next_number());
            self.askers.insert(number, (socket, None));
            (self.askers.len() > MAX_OPEN).then(|| self.answer(number, Answer::TooMany));
            return None;
        };
        let (socket, request) = self.askers.get_mut(&number)?;
        if let Some(Pending { change, why, .. }) = request.take() {
            // It has given up, which the user may still want to make up for.
            self.askers.remove(&number);
            self.add_refusal(change, why);
            return None;
        }
        let bytes = sockets::receive_at_most(socket.as_fd(), MAX_ASK_BYTES + 1).unwrap_or_default();
        match Ask::parse(&bytes) {
            Ok(ask) if holds(&ask.change, plan) => self.answer(number, Answer::Granted),
            Ok(Ask { change, why }) => {
                return Some(request.insert(Pending { number, change, why, is_open: true }).clone());
            }
            Err(_) => self.answer(number, Answer::Malformed),
        }
        None
    }

    pub fn add_refusal(&mut self, change: Change, why: String) {
        if self.refusals.iter().all(|earlier| earlier.change != change) {
            let number = self.next_number();
            self.refusals.push_back(Pending { number, change, why, is_open: false });
            self.refusals.drain(..self.refusals.len().saturating_sub(MAX_REFUSALS));
        }
    }

    pub fn pending(&self) -> Vec<Pending> {
        let open: Vec<_> = self.askers.values().filter_map(|(_, request)| request.clone()).collect();
        let others = self.refusals.iter().filter(|refusal| open.iter().all(|it| it.change != refusal.change));
        open.iter().chain(others).cloned().collect()
    }

    /// Also settles whatever else asks for the same.
    pub fn decide(&mut self, number: u64, answer: Answer) {
        let decided = self.pending().into_iter().find(|pending| pending.number == number);
        self.settle(answer, |change| decided.as_ref().is_some_and(|decided| decided.change == *change));
    }

    /// Runs after `change` has made `plan`.
    pub fn grant_what_holds(&mut self, change: &Change, plan: &Plan) {
        self.settle(Answer::Granted, |asked| asked == change || holds(asked, plan));
    }

    /// On a terminal that a full-screen program has, a line would be in its way.
    pub fn notify(&mut self, Pending { change, why, .. }: &Pending, approve_command: &str) {
        if self.notified.is_some_and(|last| last.elapsed() < QUIET_TIME) {
            return;
        }
        self.notified = Some(Instant::now());
        let text = format!("the command asks for {}: {why}", change.flags());
        let terminal = File::options().write(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty").ok();
        // OSC 9 for the terminals that show it, and a bell for the others.
        terminal
            .as_ref()
            .map(|mut terminal| terminal.write_all(format!("\x1b]9;sandbox-run: {text}\x07\x07").as_bytes()));
        if tcgetattr(std::io::stderr()).ok().is_none_or(|modes| modes.local_flags.contains(LocalFlags::ICANON)) {
            note_unless_busy(format!("{text}; to answer: {approve_command}"));
        }
    }

    fn settle(&mut self, answer: Answer, is_settled: impl Fn(&Change) -> bool) {
        self.refusals.retain(|refusal| !is_settled(&refusal.change));
        let open = self.askers.values().filter_map(|(_, request)| request.as_ref());
        let numbers: Vec<_> = open.filter(|it| is_settled(&it.change)).map(|it| it.number).collect();
        numbers.into_iter().for_each(|number| self.answer(number, answer));
    }

    fn answer(&mut self, number: u64, answer: Answer) {
        if let (Some((socket, _)), Ok(bytes)) = (self.askers.remove(&number), serde_json::to_vec(&answer)) {
            let _ = descriptors::send(socket.as_fd(), &bytes, &[]);
        }
    }

    fn next_number(&mut self) -> u64 {
        self.numbered += 1;
        self.numbered
    }
}

/// By the rules alone, so the answer tells nothing of the host's files.
fn holds(change: &Change, plan: &Plan) -> bool {
    let is_listed = |host: &String| {
        Target::parse(host).is_ok_and(|it| {
            plan.network.names(&it) && !plan.network.requests.limit(&it) && plan.network.admit(&it).is_ok()
        })
    };
    let allows = |paths: &[String], right| paths.iter().all(|path| plan.access.allows(path.as_ref(), right));
    let has_rule = |text: &String| {
        let Ok(asked) = RequestRule::parse(text, &Origin::Flag("ask")) else { return false };
        plan.network.requests.deny.is_empty()
            && plan.network.requests.allow.iter().any(|it| it.to_string() == asked.to_string())
    };
    change.count() == change.allow_host.len() + change.allow_request.len() + change.paths().count()
        && change.allow_request.iter().all(has_rule)
        && change.allow_host.iter().all(is_listed)
        && allows(&change.allow_read, Right::Read)
        && allows(&change.allow_write, Right::Write)
}
