//! Settings, logins and policies as they really come: cut emoji, huge, deep or unreadable.

use super::{ROLES, sh};
use crate::support::{Host, Run};

/// Runs the binary with 2 GiB of address space.
fn capped(host: &Host, arguments: &str) -> Run {
    host.shell(&format!("ulimit -v 2097152; exec \"$SR\" {arguments}"))
}

#[test]
fn half_an_emoji_is_read_and_written_back_as_it_was() {
    let odd = r#""\ud83d \ude00\ud83d \\ud83d \ufdd0d83d 😀""#;
    let host = Host::new().file("home/.claude.json", format!(r#"{{"history": {odd}, "theme": "light"}}"#));
    host.write("home/.claude/settings.json", format!(r#"{{"tip": {odd}, "pair": "\ud83d\ude00"}}"#));
    let run = sh(&host, "--agent claude --role r", "cat ~/.claude.json ~/.claude/settings.json");
    run.succeeds().says_nothing().prints(r#""theme": "light""#).prints(odd).prints(r#""pair": "😀""#);
    // The role's own file is rewritten, since the host's theme is laid over it.
    sh(&host, "--agent claude --role r", &format!("printf %s '{{\"own\": {odd}}}' >~/.claude.json")).succeeds();
    sh(&host, "--agent claude --role r", "cat ~/.claude.json").says_nothing().prints(odd).prints("light");
}

#[test]
fn a_login_with_half_an_emoji_and_settings_in_utf16_are_read() {
    let login =
        r#"{"claudeAiOauth": {"accessToken": "real-access", "refreshToken": "real-refresh"}, "name": "\ud83d"}"#;
    let settings: Vec<_> = "\u{feff}{\"model\": \"é\"}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let host = Host::new().file("home/.claude/.credentials.json", login).file("home/.claude/settings.json", settings);
    let run = sh(&host, "--agent claude", "cat ~/.claude/.credentials.json ~/.claude/settings.json");
    run.succeeds().says_nothing().prints("accessToken").never_prints("real-").prints("é");
}

#[test]
fn twenty_megabytes_of_history_are_read() {
    let entry = r#"{"display": "fix a, b and c: then {test} it", "pastedContents": {}},"#;
    let history = entry.repeat((20 << 20) / entry.len());
    let host = Host::new().file("home/.claude.json", format!(r#"{{"history": [{history} 0], "theme": "light"}}"#));
    capped(&host, "--agent claude -- cat ~/.claude.json").succeeds().says_nothing().prints("light");
}

#[test]
fn a_file_over_a_limit_is_named_with_the_limit() {
    let list = |item: &str, bytes: usize| format!("[{}0]", item.repeat(bytes / item.len()));
    let dotted = format!("{{{}a=", "a.".repeat(78)).repeat(78) + "0" + &"}".repeat(78);
    let nested = |depth| format!("{{\"a\": {}{}}}", "[".repeat(depth), "]".repeat(depth));
    let (codex, claude) = ("home/.codex/config.toml", "home/.claude/settings.json");
    for (file, text, limit) in [
        (codex, format!("a = {}", list("0,", 20 << 20)), "8 MiB"),
        (codex, format!("a = {}", list("{a.a.a=0},", 7 << 20)), "250,000 values"),
        (codex, format!("a = {dotted}"), "64 deep"),
        (claude, format!("{{\"a\": {}}}", list("[[0]],", 20 << 20)), "3,000,000 keys and values"),
        (claude, format!("{{\"a\": {}}}", list("0,", 1 << 20)), "250,000 values"),
        (claude, nested(100), "64 deep"),
        (claude, nested(100_000), "64 deep"),
    ] {
        let agent = if file == codex { "codex" } else { "claude" };
        capped(&Host::new().file(file, text), &format!("--agent {agent} -- true")).refuses(file).says(limit);
    }
    for (file, start, item) in [("p.toml", "a = ", "{a=0},"), ("p.json", "", "[[0]],"), ("p.yaml", "a: ", "[a],")] {
        let host = Host::new().file(file, start.to_owned() + &list(item, 7 << 20));
        capped(&host, &format!("check --policy ../{file}")).refuses(file).says("500,000 keys and values");
    }
}

#[test]
fn a_file_that_cannot_be_read_is_never_dropped_unsaid() {
    let starts = |host: &Host, agent: &str| sh(host, &format!("--agent {agent} --role r"), "true");
    let host = Host::new().link("home/.claude/settings.json", "../dotfiles/gone.json");
    starts(&host, "claude").succeeds().says("settings.json is left out");
    starts(&Host::new().dir("home/.codex/config.toml"), "codex").succeeds().says("config.toml is left out");
    let host = Host::new().file("home/.local/share/opencode/auth.json", "{\"cut");
    starts(&host, "opencode").succeeds().says("auth.json cannot be read as a login: invalid JSON");
    let host = Host::new();
    sh(&host, "--agent claude --role r", "echo '{' >~/.claude.json").succeeds();
    starts(&host, "claude").succeeds().says("cannot read the role's settings").says(ROLES);
}
