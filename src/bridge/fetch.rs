//! Reading from a remote. Git inside holds one conversation, which HTTP has to cut into requests.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use super::link::{Link, UPLOAD_PACK};
use super::packets::{self, DELIMITER, FLUSH, Packet, fail, framed, pass_section, pump};
use super::setup::Setup;

const MAX_REQUEST_BYTES: usize = 32 << 20;
/// The newest come first, and a server that hears of fewer only sends more.
const MAX_HAVE_BYTES: usize = 1 << 20;

pub fn serve(setup: &Setup, url: &str, client: &mut UnixStream) -> io::Result<()> {
    let mut link = Link::open(setup, url, UPLOAD_PACK)?;
    if let Link::Ssh(ssh) = &mut link {
        let (mut from, mut to) = (client.try_clone()?, ssh.input.take().ok_or(io::ErrorKind::BrokenPipe)?);
        std::thread::Builder::new().spawn(move || pump(&mut from, &mut to))?;
        return pump(ssh, client).map(drop);
    }
    let Some(first) = packets::data(&mut link)? else { return client.write_all(FLUSH) };
    // Without these, the first version needs no answer from the server until the client is done.
    packets::write(client, packets::narrowed(&first, |it| !it.starts_with("multi_ack") && it != "no-done"))?;
    pass_section(&mut link, client)?;
    while let Some(request) = request(client)? {
        if !first.starts_with(b"version 2") {
            return negotiate(&mut link, request, client);
        }
        link.send(&mut &request[..])?;
        pump(&mut link, client)?;
    }
    Ok(())
}

/// Up to and with a flush. Unset once the client wants no more.
fn request(client: &mut dyn Read) -> io::Result<Option<Vec<u8>>> {
    let mut request = Vec::new();
    while request.len() < MAX_REQUEST_BYTES {
        match packets::read(client)? {
            Packet::Data(data) => request.extend(framed(data)),
            Packet::Delimiter => request.extend(DELIMITER),
            Packet::Flush if !request.is_empty() => return Ok(Some([&request, FLUSH].concat())),
            Packet::Flush | Packet::End => return Ok(None),
        }
    }
    fail("the fetch asks for too much at once")
}

/// For a server that only has the first version of the protocol.
fn negotiate(link: &mut Link, wants: Vec<u8>, client: &mut UnixStream) -> io::Result<()> {
    let mut lines = &wants[..];
    let deepens = std::iter::from_fn(|| packets::data(&mut lines).ok()?).any(|line| line.starts_with(b"deepen"));
    if deepens {
        link.send(&mut &wants[..])?;
        pass_section(link, client)?;
    }
    let mut haves = Vec::new();
    loop {
        match packets::data(client)? {
            Some(line) if line.starts_with(b"done") => break,
            Some(have) if haves.len() < MAX_HAVE_BYTES => haves.extend(framed(have)),
            Some(_) => {}
            None => packets::write(client, "NAK\n")?,
        }
    }
    link.send(&mut &[wants, haves, framed("done\n")].concat()[..])?;
    if deepens {
        pass_section(link, &mut io::sink())?;
    }
    // The server may acknowledge more than once, and the client reads one answer.
    let mut is_first = true;
    while let Some(data) = packets::data(link)? {
        if std::mem::take(&mut is_first) || !data.starts_with(b"ACK ") {
            packets::write(client, data)?;
        }
    }
    client.write_all(FLUSH)
}

/// The branch that the remote's `HEAD` names, and any other name for it. Empty if the remote does not say.
pub fn default_branch(setup: &Setup, url: &str) -> io::Result<Vec<String>> {
    let mut link = Link::open(setup, url, UPLOAD_PACK)?;
    let first = packets::line(&mut link)?.unwrap_or_default();
    if first != "version 2" {
        return Ok(first
            .split(['\0', ' '])
            .filter_map(|it| it.strip_prefix("symref=HEAD:"))
            .map(String::from)
            .collect());
    }
    let (mut head, mut arguments) = (framed("command=ls-refs\n"), framed("symrefs\n"));
    while let Some(capability) = packets::line(&mut link)? {
        if capability.starts_with("object-format=") {
            head.extend(framed(capability + "\n"));
        } else if capability.starts_with("ls-refs=") && capability.contains("unborn") {
            arguments.extend(framed("unborn\n"));
        }
    }
    arguments.extend(["ref-prefix HEAD\n", "ref-prefix refs/heads/\n"].map(framed).concat());
    link.send(&mut &[&head, DELIMITER, &arguments, FLUSH].concat()[..])?;
    let mut aliases = Vec::new();
    while let Some(line) = packets::line(&mut link)? {
        let target = line.split(' ').find_map(|word| word.strip_prefix("symref-target:"));
        aliases.extend(line.split(' ').nth(1).map(String::from).zip(target.map(String::from)));
    }
    let default = aliases.iter().find(|(name, _)| name == "HEAD").map(|(_, target)| target.clone());
    let others = aliases.iter().filter(|(_, target)| Some(target) == default.as_ref()).map(|(name, _)| name.clone());
    Ok(others.chain(default.clone()).collect())
}
