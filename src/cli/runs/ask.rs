//! `sandbox-run ask`, which runs inside.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::PollFlags;

use crate::cli::output::say;
use crate::error::{Context, Error, Result};
use crate::plan::live::ASK_SOCKET;
use crate::policy::Change;
use crate::policy::values::time_or_zero;
use crate::session::control::messages::{Answer, Ask};
use crate::sys::{descriptors, sockets};
use crate::walls::wait_for;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    change: Change,
    /// What it is needed for
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    why: String,
    /// Give up after this long
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = time_or_zero)]
    wait: Duration,
}

pub fn run(Arguments { mut change, why, wait }: Arguments) -> Result<u8> {
    for path in change.allow_read.iter_mut().chain(&mut change.allow_write) {
        if let Some((rest, home)) = path.strip_prefix("~/").zip(std::env::var("HOME").ok()) {
            *path = format!("{home}/{rest}");
        }
    }
    let change = change.spelled_out(&std::env::current_dir().context("cannot find the current directory")?)?;
    let (flags, request) = (change.flags(), serde_json::to_vec(&Ask { change, why }).context("cannot ask")?);
    Ask::parse(&request)?;
    let socket = sockets::connect(ASK_SOCKET.as_ref()).map_err(|errno| {
        let error =
            Error::new(format!("cannot ask: there is no sandbox around that takes requests ({})", errno.desc()));
        error.help(format!(
            "outside a sandbox, use `sandbox-run update {flags}`; under --engine landlock with --network host, start a new run"
        ))
    })?;
    // If it has hung up, its answer still waits.
    let _ = descriptors::send(socket.as_fd(), &request, &[]);
    let [is_answered] = wait_for([Some((socket.as_fd(), PollFlags::POLLIN))], Some(wait))?;
    let read = || sockets::receive_at_most(socket.as_fd(), 64);
    let answer = is_answered.then(|| serde_json::from_slice(&read().or_else(|_| read()).ok()?).ok());
    say(match answer {
        Some(Some(Answer::Granted)) => return Ok(0),
        Some(Some(Answer::TooMany)) => "too many requests are open; wait for their answers".into(),
        Some(_) => format!("{flags} was not granted"),
        None => format!("nobody has answered; the user can still grant {flags} with `sandbox-run approve`"),
    });
    Ok(1)
}
