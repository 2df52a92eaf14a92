//! What a client asks of `git-receive-pack`. The server gets it written anew, so it reads just what was judged.

use std::io::{self, Read};

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::packets::{self, FLUSH, brief, fail, framed};
use crate::plan::bridge::RefChange;

const MAX_LINES: usize = 10_000;
const MAX_NAME_BYTES: usize = 1024;
/// Not push options, with which a forge merges or sets variables, and not a certificate, which holds commands too.
const CAPABILITIES: [&str; 7] =
    ["report-status", "report-status-v2", "side-band-64k", "quiet", "atomic", "ofs-delta", "delete-refs"];

#[derive(Debug, Default, PartialEq)]
pub struct Update {
    shallow: Vec<String>,
    /// Each with the old id, the new id and the ref.
    commands: Vec<[String; 3]>,
    capabilities: Vec<String>,
}

pub fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub fn is_understood(capability: &str) -> bool {
    let is_plain = capability.len() < 200 && capability.bytes().all(|byte| byte.is_ascii_graphic());
    CAPABILITIES.contains(&capability)
        || ["object-format=sha1", "object-format=sha256"].contains(&capability)
        || is_plain && capability.starts_with("agent=")
}

/// As `git check-ref-format` has it.
fn is_ref(name: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.len() <= MAX_NAME_BYTES
        && name.starts_with("refs/")
        && name.split('/').all(is_part)
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\\u{fffd}".contains(c))
        && !(name.contains("..") || name.contains("@{") || name.ends_with('.'))
}

impl Update {
    pub fn read(client: &mut dyn Read) -> io::Result<Self> {
        let mut update = Self::default();
        while let Some(line) = packets::line(client)? {
            if update.shallow.len() + update.commands.len() == MAX_LINES {
                return fail(format!("a push can change at most {MAX_LINES} refs"));
            }
            let with_capabilities = line.split_once('\0').filter(|_| update.commands.is_empty());
            let (command, capabilities) = with_capabilities.unwrap_or((&line, ""));
            match command.split(' ').collect::<Vec<_>>()[..] {
                ["shallow", id] if is_id(id) && update.commands.is_empty() => update.shallow.push(id.into()),
                [old, new, name] if is_id(old) && is_id(new) && old.len() == new.len() && is_ref(name) => {
                    let understood = capabilities.split(' ').filter(|word| is_understood(word));
                    update.capabilities.extend(understood.take(16).map(String::from));
                    update.commands.push([old, new, name].map(String::from));
                }
                _ => return fail(format!("cannot read this line of the push: {}", brief(command))),
            }
        }
        Ok(update)
    }

    pub fn changes(&self) -> Vec<RefChange<'_>> {
        let is_null = |id: &str| id.bytes().all(|digit| digit == b'0');
        let changes = self.commands.iter();
        changes.map(|[old, new, name]| RefChange { name, is_new: is_null(old), is_deleted: is_null(new) }).collect()
    }

    pub fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|own| own == capability)
    }

    pub fn written(&self) -> Vec<u8> {
        let shallow = self.shallow.iter().map(|id| format!("shallow {id}\n"));
        let commands = self.commands.iter().enumerate().map(|(index, command)| match index {
            0 => format!("{}\0 {}", command.join(" "), self.capabilities.join(" ")),
            _ => command.join(" "),
        });
        shallow.chain(commands).flat_map(framed).chain(FLUSH.iter().copied()).collect()
    }

    /// The objects that follow.
    pub fn pack<'a>(&self, client: &'a mut dyn Read) -> Pack<'a> {
        let hash = Context::new(if self.has("object-format=sha256") { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY });
        Pack { client, hash, tail: Vec::new(), has_ended: self.changes().iter().all(|change| change.is_deleted) }
    }
}

/// Ends at the pack's checksum. The stream itself may stay open, if a hook has left a daemon that inherited it.
pub struct Pack<'a> {
    client: &'a mut dyn Read,
    /// Of all but `tail`.
    hash: Context,
    tail: Vec<u8>,
    has_ended: bool,
}

impl Read for Pack<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = if self.has_ended { 0 } else { self.client.read(buffer)? };
        self.tail.extend_from_slice(&buffer[..count]);
        let hashed = self.tail.len().saturating_sub(self.hash.algorithm().output_len());
        self.hash.update(&self.tail[..hashed]);
        self.tail.drain(..hashed);
        self.has_ended |= self.hash.clone().finish().as_ref() == self.tail;
        Ok(count)
    }
}
