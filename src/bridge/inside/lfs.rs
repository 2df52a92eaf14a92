//! A standalone transfer agent, as in Git LFS's `docs/custom-transfers.md`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use serde::Deserialize;
use serde_json::json;

use super::connect;
use crate::bridge::packets::{self, fail, pump};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    event: String,
    operation: String,
    remote: String,
    oid: String,
    size: u64,
    path: PathBuf,
}

#[derive(Default)]
struct Agent {
    request: String,
    /// On the file system of the objects, so that a download can be renamed.
    downloads: PathBuf,
    bridge: Option<UnixStream>,
}

pub fn serve() -> io::Result<()> {
    let mut agent = Agent::default();
    for line in io::stdin().lines() {
        let message: Message = serde_json::from_str(&line?)?;
        let Message { oid, size, .. } = &message;
        let replies = match message.event.as_str() {
            "terminate" => break,
            "init" => {
                agent = Agent::new(&message);
                vec![json!({})]
            }
            _ => match agent.transfer(&message) {
                Ok(path) => vec![
                    json!({ "event": "progress", "oid": oid, "bytesSoFar": size, "bytesSinceLast": size }),
                    json!({ "event": "complete", "oid": oid, "path": path.to_string_lossy() }),
                ],
                Err(error) => {
                    vec![
                        json!({ "event": "complete", "oid": oid, "error": { "code": 1, "message": error.to_string() } }),
                    ]
                }
            },
        };
        replies.iter().try_for_each(|reply| writeln!(io::stdout(), "{reply}"))?;
    }
    Ok(())
}

impl Agent {
    fn new(Message { operation, remote, .. }: &Message) -> Self {
        let which = if operation == "upload" { "--push" } else { "--no-push" };
        let url = git(&["remote", "get-url", which, "--", remote]).unwrap_or_else(|| remote.clone());
        let directory = git(&["rev-parse", "--git-common-dir"]).unwrap_or_default();
        let downloads = std::env::current_dir().unwrap_or_default().join(directory).join("lfs/tmp");
        Self { request: format!("{operation} {url}"), downloads, bridge: None }
    }

    /// Gives the object's file. An error costs the connection.
    fn transfer(&mut self, Message { event, oid, size, path, .. }: &Message) -> io::Result<PathBuf> {
        let mut bridge = self.bridge.take().map_or_else(|| connect(&self.request), Ok)?;
        // Here and below: if it has stopped reading, its answer says why.
        let _ = packets::write(&mut bridge, format!("{oid} {size}"));
        let mut path = path.clone();
        if packets::line(&mut bridge)?.as_deref() == Some("data") {
            if event == "upload" {
                if pump(&mut File::open(&path)?.take(*size), &mut bridge).is_ok_and(|sent| sent < *size) {
                    return fail("the object is shorter than its pointer says");
                }
            } else {
                std::fs::create_dir_all(&self.downloads)?;
                let mut file = tempfile::Builder::new()
                    .permissions(PermissionsExt::from_mode(0o666))
                    .tempfile_in(&self.downloads)?;
                if pump(&mut Read::take(&bridge, *size), &mut file)? < *size {
                    return fail("the download was cut short");
                }
                path = file.keep()?.1;
            }
            packets::line(&mut bridge)?;
        }
        self.bridge = Some(bridge);
        Ok(path)
    }
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').into())
}
