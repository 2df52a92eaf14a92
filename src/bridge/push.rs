//! A push. The server hears nothing of it until every ref has been judged.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use super::fetch::default_branch;
use super::link::{Link, RECEIVE_PACK};
use super::packets::{self, FLUSH, MAX_DATA, brief, fail, framed, pump};
use super::setup::Setup;
use super::update::{Update, is_understood};
use crate::plan::bridge::Pushable;

const DATA_BAND: u8 = 1;
const ERROR_BAND: u8 = 3;

/// `tell` learns the refs, and why they are refused if they are.
pub fn serve(
    setup: &Setup,
    pushable: &Pushable,
    url: &str,
    client: &mut UnixStream,
    tell: impl Fn(Vec<&str>, Option<String>),
) -> io::Result<()> {
    let mut link = Link::open(setup, url, RECEIVE_PACK)?;
    let Some(first) = packets::data(&mut link)? else { return fail("the remote offers no push") };
    packets::write(client, packets::narrowed(&first, is_understood))?;
    packets::pass_section(&mut link, client)?;
    let update = Update::read(client)?;
    let changes = update.changes();
    if changes.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(changes.iter().map(|change| change.name));
    let mut reader = client.try_clone()?;
    let mut pack = update.pack(&mut reader);
    let done = pushable.judge(&changes, || default_branch(setup, url)).and_then(|refusals| {
        let first = names.iter().zip(&refusals).find_map(|(name, why)| Some(format!("{name}: {}", why.as_ref()?)));
        tell(names.clone(), first.clone());
        if let Some(first) = first {
            // Git reads the answer only once it has sent everything.
            pump(&mut pack, &mut io::sink())?;
            return refuse(&update, &names, &refusals, first, client);
        }
        link.send(&mut update.written().chain(&mut pack))?;
        // A server that has been sent too little must not wait for more.
        if let Link::Ssh(ssh) = &mut link {
            ssh.input = None;
        }
        pump(&mut link, client).map(drop)
    });
    match done {
        Err(error) if update.has("side-band-64k") => {
            pump(&mut pack, &mut io::sink())?;
            client.write_all(&banded(ERROR_BAND, format!("sandbox-run: {}\n", brief(&error.to_string())).as_bytes()))
        }
        done => done,
    }
}

/// Answers as a server does whose hook declines.
fn refuse(
    update: &Update,
    names: &[&str],
    refusals: &[Option<String>],
    first: String,
    client: &mut dyn Write,
) -> io::Result<()> {
    if !update.has("report-status") && !update.has("report-status-v2") {
        return fail(first);
    }
    let line = |(name, why): (&&str, &Option<String>)| {
        format!("ng {name} sandbox-run: {}\n", why.as_deref().unwrap_or("another ref of this push is refused"))
    };
    let lines = ["unpack ok\n".into()].into_iter().chain(names.iter().zip(refusals).map(line));
    let report: Vec<_> = lines.flat_map(framed).chain(FLUSH.iter().copied()).collect();
    client.write_all(&if update.has("side-band-64k") { banded(DATA_BAND, &report) } else { report })
}

fn banded(band: u8, bytes: &[u8]) -> Vec<u8> {
    bytes.chunks(MAX_DATA).flat_map(|part| framed([&[band], part].concat())).chain(FLUSH.iter().copied()).collect()
}
