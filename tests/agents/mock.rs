//! The mock model, and the real agent CLIs that talk to it. Use both inside `in_private_network`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::network::mock::Authority;
use crate::support::{Host, add_hosts, tools_dir};

const MAKERS: [&str; 6] = [
    "api.anthropic.com",
    "platform.claude.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "generativelanguage.googleapis.com",
];

/// A running `mock_model.py`. It turns each `<run>COMMAND</run>` in a prompt into a call of the agent's shell tool.
pub struct MockModel {
    server: Child,
    pub(super) files: Host,
    port: u16,
}

impl MockModel {
    /// Serves plain HTTP on a free port of the loopback.
    pub fn start() -> Self {
        Self::serve(Host::new(), &["mock_model.py"])
    }

    /// Serves HTTPS under the names of the makers' own APIs, so that an agent needs no base URL.
    pub fn as_the_makers() -> Self {
        Self::serve_tls(Host::new(), "mock_model.py")
    }

    /// The same behind an OAuth login, which `mock_provider.py` describes.
    pub(super) fn behind_a_login() -> Self {
        Self::serve_tls(Host::new().file("work/mock_provider.py", include_str!("mock_provider.py")), "mock_provider.py")
    }

    /// `host`, trusting the certificate that the mock serves.
    pub fn trusted_by(&self, host: Host) -> Host {
        let authority = self.files.path("work/ca.pem");
        host.env("SSL_CERT_FILE", &authority).env("NODE_EXTRA_CA_CERTS", &authority)
    }

    fn serve_tls(files: Host, script: &str) -> Self {
        add_hosts(&format!("127.0.0.1 {}", MAKERS.join(" ")));
        let authority = Authority::new();
        files.write("work/ca.pem", authority.pem());
        files.write("work/server.pem", authority.server_pem(&MAKERS));
        Self::serve(files, &[script, "--port", "443", "--tls", "server.pem"])
    }

    fn serve(files: Host, arguments: &[&str]) -> Self {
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
    with_agents(Host::new())
}

pub fn with_agents(host: Host) -> Host {
    let bin = tools_dir().join("agents/node_modules/.bin");
    assert!(bin.join("claude").exists(), "the agent CLIs are missing: run scripts/install-test-tools");
    host.env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", bin.display()))
}

/// The same with `copilot`, `pi`, `qwen`, `aider` and `lux` too, and the Node that they need.
pub fn host_with_more_agents() -> Host {
    let bins =
        ["agents/node_modules/.bin", "more-agents/node_modules/.bin", "managers/bin"].map(|bin| tools_dir().join(bin));
    let host = host_with_agents().link("home/.local/bin/aider", tools_dir().join("aider/bin/aider"));
    let path = bins.into_iter().chain([host.path("home/.local/bin"), "/usr/bin".into(), "/bin".into()]);
    host.env("PATH", std::env::join_paths(path).unwrap())
}
