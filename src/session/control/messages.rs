//! What is said on the control channel and to `ask`, one message to a packet.

use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Parts, Result};
use crate::origin::Origin;
use crate::plan::network::{Pattern, RequestRule};
use crate::policy::{Change, Place};
use crate::text::shown;

pub const MAX_REQUEST_BYTES: usize = 64 << 10;
pub const MAX_ASK_BYTES: usize = 4096;
/// The user has to read all of a request.
const MAX_ASKED_FLAGS: usize = 16;
const MAX_REASON_CHARACTERS: usize = 500;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// `answers` is the number of the request or refusal that it grants.
    Update {
        change: Change,
        save: bool,
        answers: Option<u64>,
    },
    Decline(u64),
    Pending,
    Stop,
    /// The reply carries a master and a slave.
    Terminal,
    /// It carries what `Task::Start` does. The reply comes when the command has ended.
    Exec {
        program: String,
    },
    /// For the command that this connection started.
    Signal(i32),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done {
        notes: Vec<String>,
    },
    Failed(Parts),
    Pending(Vec<Pending>),
    /// With a wait status.
    Ended(i32),
}

/// Something that the user may want to grant.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    pub number: u64,
    pub change: Change,
    /// Escaped.
    pub why: String,
    /// The command waits for the answer.
    pub is_open: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ask {
    pub change: Change,
    pub why: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Granted,
    Declined,
    TooMany,
    Malformed,
}

impl Request {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(Some(bytes).filter(|bytes| bytes.len() <= MAX_REQUEST_BYTES)?).ok()
    }
}

impl Ask {
    /// The command wrote these bytes. It looks at nothing on the host, and leaves a reason that is safe to print.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_ASK_BYTES {
            return Err(Error::new(format!("a request takes at most {MAX_ASK_BYTES} bytes")));
        }
        let Self { change, why } =
            serde_json::from_slice(bytes).map_err(|error| Error::new(shown(error.to_string())))?;
        if !(1..=MAX_ASKED_FLAGS).contains(&change.count()) {
            return Err(Error::new(format!("a request takes from 1 to {MAX_ASKED_FLAGS} flags")));
        }
        // What the user reads is what would be granted.
        let is_plain = |path: &String| {
            let is_normal = |part| matches!(part, Component::RootDir | Component::Normal(_));
            path.starts_with('/') && !path.contains("${") && Path::new(path).components().all(is_normal)
        };
        if let Some(path) = change.paths().find(|path| !is_plain(path)) {
            return Err(Error::new(format!("cannot ask for {}", shown(path)))
                .help("give the whole path, with no .. or variable"));
        }
        change.allow_host.iter().chain(&change.deny_host).try_for_each(|host| Pattern::parse(host).map(drop))?;
        let mut rules = change.allow_request.iter().chain(&change.deny_request);
        rules.try_for_each(|rule| RequestRule::parse(rule, &Origin::Flag("ask")).map(drop))?;
        change.document(Place::Flag, false)?;
        Ok(Self { change, why: shown(why.chars().take(MAX_REASON_CHARACTERS).collect::<String>()) })
    }
}
