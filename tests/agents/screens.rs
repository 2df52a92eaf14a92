//! The agents' interactive screens, on a real terminal.

use std::time::{Duration, Instant};

use super::mock::{MockModel, host_with_agents};
use crate::support::{Host, in_private_network};

/// A tmux server of the test's own, with one window.
pub struct Terminal<'a>(&'a Host);

impl<'a> Terminal<'a> {
    fn run(host: &'a Host, arguments: &str) -> Self {
        Self::start(host, &format!("\"$SR\" {arguments}"))
    }

    pub fn start(host: &'a Host, command: &str) -> Self {
        let terminal = Self(host);
        terminal.tmux(&format!("new-session -d -x 100 -y 40 '{command}; echo \"ended with $?\"; sleep 600'"));
        terminal
    }

    fn tmux(&self, arguments: &str) -> String {
        self.0.shell(&format!("tmux -u -f /dev/null -S ../tmux {arguments}")).succeeds().stdout.clone()
    }

    /// Screens ignore keys for a moment after they change, so `keys` are pressed until they have their effect.
    #[track_caller]
    fn press_until(&self, keys: &str, what: &str, holds: impl Fn(&str) -> bool) {
        let start = Instant::now();
        for round in 1.. {
            let screen = self.tmux("capture-pane -p");
            if holds(&screen) {
                return;
            }
            assert!(start.elapsed() < Duration::from_secs(180), "never shown: {what}\n{screen}");
            if round % 10 == 1 && !keys.is_empty() {
                self.tmux(&format!("send-keys {keys}"));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    #[track_caller]
    pub fn shows_after(&self, keys: &str, text: &str) {
        self.press_until(keys, text, |screen| screen.contains(text));
    }

    #[track_caller]
    pub fn enter(&self, line: &str, answer: &str) {
        self.enter_until(line, |screen| screen.contains(answer));
    }

    #[track_caller]
    pub fn enter_until(&self, line: &str, is_answered: impl Fn(&str) -> bool) {
        self.tmux(&format!("send-keys -l '{line}'"));
        self.shows_after("", line);
        self.press_until("Enter", &format!("an answer to {line}"), is_answered);
    }

    /// Runs `command` beside the first pane, and gives its first `question` the `answer`.
    #[track_caller]
    pub fn in_a_second_pane(&self, command: &str, question: &str, answer: &str) {
        self.tmux(&format!("split-window '{command}; echo \"ended with $?\"; sleep 600'"));
        self.shows_after("", question);
        self.tmux(&format!("send-keys {answer} Enter"));
        self.shows_after("n Enter", "ended with 0");
        self.tmux("kill-pane");
    }

    /// By a command, since a Ctrl-C that is pressed again would interrupt an agent that is slow to end.
    #[track_caller]
    pub fn leave(&self) {
        self.enter("/exit", "ended with 0");
    }

    /// Both agents draw a rule across the screen.
    #[track_caller]
    fn follows_a_resize(&self) {
        for width in [130, 70] {
            self.tmux(&format!("resize-window -x {width} -y 40"));
            let is_rule = |line: &str| (width - 4..=width).contains(&line.matches('─').count());
            self.press_until("", "a rule of the new width", |screen| screen.lines().any(is_rule));
        }
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.0.shell("tmux -S ../tmux kill-server");
    }
}

const APPROVED_KEY: &str = "real-key-01234567890123456789";

/// The user has approved the key and trusted the project.
fn host_where_claude_is_answered(model: &MockModel) -> Host {
    let host = model.trusted_by(host_with_agents()).env("ANTHROPIC_API_KEY", APPROVED_KEY).repository();
    let answers = serde_json::json!({
        "customApiKeyResponses": {"approved": [&APPROVED_KEY[APPROVED_KEY.len() - 20..]]},
        "projects": {host.path("work").to_str().unwrap(): {"hasTrustDialogAccepted": true}},
    });
    host.write("home/.claude.json", answers.to_string());
    host
}

#[test]
#[ignore = "second tier: needs the agent CLIs and tmux"]
fn claudes_screen_works_with_what_the_user_answered_on_the_host() {
    in_private_network(&[], || {
        let model = MockModel::as_the_makers();
        let host = host_where_claude_is_answered(&model);

        let terminal = Terminal::run(&host, "-- claude --permission-mode dontAsk --allowedTools Bash");
        terminal.shows_after("", "shift+tab");
        terminal.enter("<run>touch made</run>", "MODEL SAW");
        assert!(host.has("work/made") && model.received(APPROVED_KEY));
        terminal.follows_a_resize();
        terminal.leave();
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs and tmux"]
fn codexs_screen_works_and_asks_for_trust_once() {
    in_private_network(&[], || {
        let model = MockModel::as_the_makers();
        let login = r#"{"auth_mode": "apikey", "OPENAI_API_KEY": "real-key-0123456789"}"#;
        let host = model.trusted_by(host_with_agents()).file("home/.codex/auth.json", login).repository();

        let terminal = Terminal::run(&host, "-- codex");
        terminal.shows_after("", "Trust this folder?");
        terminal.shows_after("Enter", "Ask Codex");
        terminal.enter("<run>touch made</run>", "MODEL SAW");
        assert!(host.has("work/made") && model.received("Bearer real-key"));
        terminal.follows_a_resize();
        terminal.leave();

        host.run("--agent codex -- cat ~/.codex/config.toml").prints("trust_level = \"trusted\"");
        assert!(!host.has("home/.codex/config.toml"));
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs and tmux"]
fn claude_keeps_a_do_not_ask_again_from_run_to_run() {
    in_private_network(&[], || {
        let model = MockModel::as_the_makers();
        let host = host_where_claude_is_answered(&model);
        let tags = "-- claude --permission-mode default -p '<run>git tag one</run>'; git tag";
        host.shell(&format!("$SR {tags} -l | wc -l")).prints("\n0\n");

        let terminal = Terminal::run(&host, "-- claude --permission-mode default \"<run>git tag one</run>\"");
        terminal.shows_after("", "ask again");
        terminal.shows_after("2", "MODEL SAW");
        terminal.leave();
        assert!(!host.has("work/.claude/settings.local.json"));
        host.shell(&format!("git tag -d one; $SR {tags} -l | wc -l")).prints("\n1\n");
    });
}
