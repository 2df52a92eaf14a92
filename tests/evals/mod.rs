//! Workspace copies, collection and protected roots.

mod apply;
mod collect;
mod commits;
mod copies;
mod diff;
mod example;
mod faults;
mod grading;
mod history;
mod reuse;
mod routes;
mod store;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Fault, Host, Run, Scripts, is_root, word};

const COPY: &str = "--workspace-mode copy";
const HEAD: &str = "--workspace-mode copy --git-history head";
const COPIES: &str = "home/.local/state/sandbox-run/copies";

/// Prints every object that the repository has, reachable or not.
const ALL_OBJECTS: &str = "git cat-file --batch-all-objects --batch";

/// One of each kind of change. `mixed_workspace` has what it starts from.
const MIXED_CHANGES: &str = r#"
    echo more >>edited; rm removed; mv moved sub/arrived; chmod +x script; chmod 600 private
    mkdir -p new/deep empty; echo new >new/deep/file; rm -r gone
    ln -s edited link; ln -sfn sub retargeted; ln -s /nowhere dangling
    rm to-dir; mkdir to-dir; echo x >to-dir/x; rm -r to-file; echo y >to-file
    rm to-link; ln -s edited to-link; rm from-link; echo z >from-link
    echo odd >"$(printf 'caf\351 \n"-')"; echo odder >>"$(printf 'old\377')""#;

fn mixed_workspace() -> Host {
    let host = Host::new();
    host.outside(
        r#"mkdir -p sub gone/deep to-file; ln -s edited retargeted; ln -s edited from-link
        for name in kept edited removed moved script private gone/deep/file to-dir to-file/x to-link "$(printf 'old\377')"
        do echo "was $name" >"$name"; done"#,
    );
    host
}

/// Each path below `root`, less `.git`, with its mode and its content or its link's text.
type Listing = BTreeMap<PathBuf, String>;

fn listing(root: &Path) -> Listing {
    let (mut listing, mut pending) = (Listing::new(), vec![root.to_owned()]);
    while let Some(directory) = pending.pop() {
        for path in directory.read_dir().unwrap().map(|it| it.unwrap().path()).filter(|it| !it.ends_with(".git")) {
            let object = path.symlink_metadata().unwrap();
            let content = match path.read_link() {
                Ok(text) => text.into_os_string().into_encoded_bytes(),
                Err(_) if object.is_file() => std::fs::read(&path).unwrap(),
                Err(_) => Vec::new(),
            };
            let about = format!("{:o} {}", object.mode(), content.escape_ascii());
            listing.insert(path.strip_prefix(root).unwrap().into(), about);
            pending.extend(object.is_dir().then_some(path));
        }
    }
    listing
}

trait Evals {
    /// Runs the binary on a terminal, which is then its stdout.
    fn on_terminal(&self, arguments: &str) -> Run;
    fn files(&self) -> Listing;
    /// The rows of `changes list`.
    fn copies(&self) -> Vec<Value>;

    /// A field of the newest copy.
    fn newest(&self, field: &str) -> String {
        self.copies()[0][field].as_str().unwrap().into()
    }
}

impl Evals for Host {
    fn on_terminal(&self, arguments: &str) -> Run {
        let line = word(&format!("stty cols 100 rows 30; \"$SR\" {arguments}"));
        let on_a_pty = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
        self.shell(&format!("TERM=xterm exec python3 -Sc '{on_a_pty}' sh -c {line}"))
    }

    fn files(&self) -> Listing {
        listing(&self.path("work"))
    }

    fn copies(&self) -> Vec<Value> {
        self.run("changes list --json").succeeds().json()["copies"].as_array().unwrap().clone()
    }
}

fn report(host: &Host) -> Value {
    serde_json::from_str(&host.read("report.json")).unwrap()
}
