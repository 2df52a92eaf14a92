//! Arguments, exit statuses and our own words.

use crate::support::Host;

#[test]
fn the_arguments_reach_the_command_untouched() {
    let host = Host::new();
    host.run("-- printf '[%s]' 'x!y' '' 'p q' '$HOME' -- --help").prints_exactly("[x!y][][p q][$HOME][--][--help]");
    host.run("-q -- git --version").succeeds().prints("git version");
    host.run(r#"-- sh -c 'printf %s "$1" | od -An -tx1' sh "$(printf '\377')""#).prints("ff");
}

#[test]
fn the_status_is_the_commands_own() {
    let host = Host::new();
    host.run("-- true").succeeds().says_nothing().prints_exactly("");
    host.run("-- sh -c 'exit 7'").exits(7).says_nothing();
    host.run("-- sh -c 'kill $$'").exits(143).says_nothing();
    host.run("-- sh -c 'kill -40 $$'").exits(168);
}

#[test]
fn a_command_that_cannot_run_says_why() {
    let host = Host::new().file("work/plain", "").executable("work/text", "hi").executable("work/orphan", "#!/no/sh\n");
    host.run("-- no-such-command").exits(127).says("sandbox-run: cannot run no-such-command: command not found");
    host.run("-- ./orphan").exits(127).says("interpreter");
    host.run("-- ./plain").exits(126).says("Permission denied");
    host.run("-- ./text").exits(126).says("#!");
    host.run("-- /usr").exits(126);
    host.run("-- ''").exits(127);
}

#[test]
fn a_usage_error_is_125_with_a_hint() {
    let host = Host::new();
    host.run("touch ran").refuses("after --");
    host.run("--deny-raed x -- touch ran").refuses("--deny-read");
    host.run("--base moon -- touch ran").refuses("system, host");
    host.run("--").refuses("COMMAND");
    host.run("--ephemeral").refuses("COMMAND");
    host.run("why").refuses("PATH");
    host.run("").exits(125).says("Examples:");
    host.run("\"$(printf '\\033[2J')\"").exits(125).never_prints("\x1b");
    assert!(!host.has("work/ran"));
}

#[test]
fn a_usage_error_replaces_a_stale_report() {
    let host = Host::new().file("report.json", r#"{"outcome": "exited"}"#);
    host.run("--report ../report.json --no-such-flag -- true").refuses("--no-such-flag");
    assert!(host.read("report.json").contains("not-started"));
}

#[test]
fn a_report_can_go_to_a_pipe() {
    let run = Host::new().shell("$SR --report /dev/stdout -- sh -c 'exit 3' | cat");
    assert_eq!(run.json()["exitCode"], 3);
}

#[test]
fn quiet_drops_notes_and_not_errors() {
    let host = Host::new();
    host.run("--deny-read typo -- true").succeeds().says("sandbox-run: --deny-read matches nothing");
    host.run("-q --deny-read typo -- true").succeeds().says_nothing();
    host.run("-q --allow-read typo -- true").refuses("typo");
    host.run("-v -- true").succeeds().says("built the view").prints_exactly("");
    host.run("-q check").succeeds();
    host.run("--role why why --write /usr").exits(1);
}

#[test]
fn help_opens_with_examples_and_groups_its_flags() {
    let help = Host::new().run("--help");
    let at = |text| help.succeeds().prints(text).stdout.find(text);
    assert!(at("Examples:") < at("Usage:") && at("Files:") < at("--deny-read") && at("--deny-read") < at("Network:"));
}

#[test]
fn completions_and_the_manual_know_the_flags() {
    let host = Host::new();
    for subcommand in ["completions bash", "completions zsh", "completions fish"] {
        host.run(subcommand).succeeds().prints("allow-read").prints("doctor");
    }
    host.shell("$SR completions bash | bash -n").succeeds();
    host.run("man").succeeds().prints(".TH sandbox-run").prints(r"allow\-read").prints("doctor").never_prints("(1)");
    host.run("--version").prints_exactly(concat!("sandbox-run ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn a_request_rule_that_holds_less_than_it_seems_to_gets_a_note() {
    let host = Host::new();
    for (flags, note) in [
        ("--deny-request 'DELTE api.test'", "no usual method"),
        ("--deny-request api.test/a,api.test/b", "the comma"),
        ("--deny-request api.test/admin/", "add **"),
        ("--allow-request 'GET api.test' --allow-host api.test:8443", "does not limit api.test:8443"),
    ] {
        host.run(&format!("--allow-host api.test {flags} -- true")).succeeds().says(note);
    }
    let flags = "--allow-request 'GET api.test' --allow-host api.test:22 --deny-request 'DELETE api.test/a/**'";
    host.run(&format!("{flags} -- true")).succeeds().says_nothing();
}

#[test]
fn events_and_output_share_a_redirected_stream() {
    let host = Host::new();
    host.shell("$SR --events /dev/stderr -- seq 1000 >../log 2>&1").succeeds();
    let log = host.read("log");
    assert!(log.contains("\"started\"") && log.contains("\n999\n") && log.contains("\"ended\""), "{log}");
}

#[test]
fn a_layer_that_turns_fetching_off_ends_a_lower_layers_push() {
    let host = Host::new().repository().file("both.yaml", "git: {push: true, fetch: false}");
    host.write("roles.yaml", "{git: {push: true}, roles: {online: {}, offline: {git: {fetch: false}}}}");
    host.shell("git remote add origin https://forge.test/app").succeeds();
    host.run("explain --policy ../roles.yaml --role online").prints("forge.test");
    host.run("explain --policy ../roles.yaml --role offline").succeeds().never_prints("forge.test");
    host.run("--policy ../both.yaml -- true").exits(125).says("cannot push without");
}

#[test]
fn a_role_whose_project_policy_is_skipped_gets_a_note() {
    let host = Host::new().file("work/.sandbox-run.yaml", "roles: {reader: {extends: review}}");
    host.run("--no-user-policy --role reader -- true").succeeds().says_nothing();
    host.run("trust").succeeds();
    host.run("--no-user-policy --role reader -- true").succeeds().says("any rules for this role");
}
