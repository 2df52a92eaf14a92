//! The process that serves one connection. It leads a session of its own, and takes all that it started with it.
//!
//! Its standard input is a socket that brings the connection and the `Setup`, and takes events.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, setsid};
use tempfile::TempDir;

use super::link::{RECEIVE_PACK, UPLOAD_PACK};
use super::packets::{self, FLUSH, brief, fail};
use super::setup::Setup;
use super::{fetch, lfs, push, sign};
use crate::events::GitUse;
use crate::host::git::remotes::{Purpose, Remote, public};
use crate::sys::{self, descriptors};

/// The one argument with which our own program becomes a worker.
pub const ARGUMENT: &str = "(bridge)";
const MOST_TOLD_REFS: usize = 20;

static SCRATCH: Mutex<Option<TempDir>> = Mutex::new(None);

/// Returns only if it could not start.
pub fn main() -> u8 {
    if setsid().is_err() {
        return 1;
    }
    // A panic's own message may quote a secret.
    std::panic::set_hook(Box::new(|_| end()));
    if let Ok((setup, mut client)) = start()
        && let Err(error) = serve(&setup, &mut client)
    {
        let _ = packets::write(&mut client, format!("ERR sandbox-run: {}\n", brief(&error.to_string())));
    }
    end();
    1
}

fn start() -> io::Result<(Setup, UnixStream)> {
    prctl::set_dumpable(false)?;
    prctl::set_name(c"bridge")?;
    SigSet::all().thread_unblock()?;
    descriptors::release_others(0..3)?;
    let attached: Result<[OwnedFd; 2], _> = descriptors::receive(descriptors::STREAMS[0])?.descriptors.try_into();
    let [client, setup] = attached.or_else(|_| fail("no setup"))?;
    let watched = client.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        // With no flags, only a hang-up ends the wait: the supervisor's, however it died, or git's.
        let mut ends = [descriptors::STREAMS[0], watched.as_fd()].map(|end| PollFd::new(end, PollFlags::empty()));
        while poll(&mut ends, PollTimeout::NONE) == Err(Errno::EINTR) {}
        end();
    })?;
    // Every worker shares the file's offset.
    let setup = File::from(setup);
    let mut text = vec![0; setup.metadata()?.len() as usize];
    setup.read_exact_at(&mut text, 0)?;
    Ok((serde_json::from_slice(&text)?, client.into()))
}

fn end() {
    let _ = SCRATCH.lock().map(|mut scratch| scratch.take());
    sys::process::send_signal(Pid::from_raw(0), libc::SIGKILL);
}

fn serve(setup: &Setup, client: &mut UnixStream) -> io::Result<()> {
    let request = packets::line(client)?.unwrap_or_default();
    let (verb, url) = request.split_once(' ').unwrap_or((&request, ""));
    let (action, writes) = match verb {
        UPLOAD_PACK => ("fetch", false),
        RECEIVE_PACK => ("push", true),
        "download" => ("lfs-download", false),
        "upload" => ("lfs-upload", true),
        "sign" => return serve_signing(setup, client),
        _ => return fail(format!("only fetching and pushing are served, and not {verb}")),
    };
    let remote = choose(setup, &public(url), writes).or_else(|why| refuse(action, why))?;
    let tell = |refs: Vec<&str>, refusal| tell(action, Some(remote), &refs, refusal);
    if let Some(pushable) = setup.plan.push.as_ref().filter(|_| verb == RECEIVE_PACK) {
        return push::serve(setup, pushable, &remote.url, client, tell);
    }
    tell(Vec::new(), None);
    match verb {
        UPLOAD_PACK => fetch::serve(setup, &remote.url, client),
        _ => lfs::serve(setup, remote, if writes { "upload" } else { "download" }, client),
    }
}

/// `url` is only compared. What is used from here on is the host's own text.
fn choose<'a>(setup: &'a Setup, url: &str, writes: bool) -> Result<&'a Remote, String> {
    let known = || setup.remotes.iter().filter(|it| public(&it.url) == url || public(&it.written) == url);
    let found = known().find(|it| (it.purpose == Purpose::Push) == writes).or_else(|| known().find(|_| !writes));
    found.ok_or_else(|| match known().next() {
        _ if !setup.plan.fetch => "no remote is granted; to allow it, use --allow-fetch or --allow-push".into(),
        Some(Remote { purpose: Purpose::Submodule, .. }) => {
            "--allow-push is not for submodules; start a run in the submodule for that".into()
        }
        Some(_) if setup.plan.push.is_none() => "only fetching is granted; to allow it, use --allow-push".into(),
        _ => format!(
            "--allow-{} is only for this repository's remotes as they were at launch, and not for {}",
            if writes { "push" } else { "fetch" },
            url.split('?').next().unwrap_or_default()
        ),
    })
}

fn serve_signing(setup: &Setup, client: &mut UnixStream) -> io::Result<()> {
    let Some(format) = &setup.plan.sign else { return refuse("sign", "to allow signing, use --sign".into()) };
    let object = packets::joined(client, sign::MAX_OBJECT_BYTES)?;
    if sign::kind(&object).is_none() {
        return refuse("sign", "--sign is only for commits and tags".into());
    }
    tell("sign", None, &[], None);
    let directory = {
        let mut scratch = SCRATCH.lock().or_else(|_| fail("the run is ending"))?;
        scratch.insert(TempDir::with_prefix_in("sandbox-run-", &setup.plan.outside.scratch)?).path().to_owned()
    };
    packets::write(client, sign::sign(setup, format, &object, &directory)?)?;
    client.write_all(FLUSH)
}

fn refuse<T>(action: &str, why: String) -> io::Result<T> {
    tell(action, None, &[], Some(why.clone()));
    fail(why)
}

fn tell(action: &str, remote: Option<&Remote>, refs: &[&str], refusal: Option<String>) {
    let event = GitUse {
        action: action.into(),
        remote: remote.map(|remote| brief(&public(&remote.url))),
        refs: refs.iter().take(MOST_TOLD_REFS).map(|name| brief(name)).collect(),
        refusal: refusal.as_deref().map(brief),
    };
    let _ = serde_json::to_vec(&event).map(|bytes| descriptors::send(descriptors::STREAMS[0], &bytes, &[]));
}
