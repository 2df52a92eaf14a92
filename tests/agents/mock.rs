//! The mock model, and the real agent CLIs that talk to it. Use both inside `in_private_network`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::support::{Host, tools_dir};

/// A running `mock_model.py`. It turns each `<run>COMMAND</run>` in a prompt into a call of the agent's shell tool.
pub struct MockModel {
    server: Child,
    files: Host,
    port: u16,
}

impl MockModel {
    /// Serves plain HTTP on a free port of the loopback.
    pub fn start() -> Self {
        Self::serve(Host::new(), &["mock_model.py"])
    }

    pub(super) fn serve(files: Host, arguments: &[&str]) -> Self {
        files.write("work/mock_model.py", include_str!("mock_model.py"));
        files.write("work/log", "");
        let mut python = files.command("python3");
        let mut server = python.args(arguments).args(["--log", "log"]).stdout(Stdio::piped()).spawn().unwrap();
        let mut port = String::new();
        BufReader::new(server.stdout.take().unwrap()).read_line(&mut port).unwrap();
        Self { server, files, port: port.trim().parse().expect("the mock model did not start") }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Every request so far, as `{method, path, headers, body}`. Header names are in lower case.
    pub fn requests(&self) -> Vec<Value> {
        self.files.read("work/log").lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Whether any request so far held `text`, in its headers or its body.
    pub fn received(&self, text: &str) -> bool {
        self.files.read("work/log").contains(text)
    }
}

impl Drop for MockModel {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// A made-up host with `claude`, `codex`, `gemini` and `opencode` on its `PATH`.
pub fn host_with_agents() -> Host {
    let bin = tools_dir().join("agents/node_modules/.bin");
    assert!(bin.join("claude").exists(), "the agent CLIs are missing: run scripts/install-test-tools");
    Host::new().env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", bin.display()))
}
