//! A script that starts a program of its own name in a sandbox.

use super::Scripts;
use crate::support::{CANARY, Host, binary};

/// Like pnpm's wrappers, it finds its files by `$0`.
const PILOT: &str = "#!/bin/sh\ncat \"$(dirname \"$0\")/data\"; printf '[%s]' \"$SANDBOX_RUN\" \"$WORD\" \"$@\"\n";

fn with_pilot() -> Host {
    let host = Host::new().executable("home/real/pilot", PILOT).file("home/real/data", "pilot");
    let path = host.shell("printf %s $HOME/bin:$HOME/real:$ROOT/runner:$PATH").stdout;
    host.link("runner/sandbox-run", binary()).env("PATH", path)
}

#[test]
fn a_shim_written_by_hand_starts_the_next_program_of_its_name() {
    for line in [
        "exec sandbox-run -- pilot \"$@\"",
        "sandbox-run --engine landlock -q \\\n  -- 'pilot' \"$@\"",
        "exec sandbox-run -- \"$(basename \"$0\")\" \"$@\"",
    ] {
        let host = with_pilot().executable("home/dotfiles/boxed", &format!("#!/bin/sh\n{line}\n"));
        let host = host.link("home/bin/pilot", "../dotfiles/boxed");
        host.outside("pilot 'a b'").prints_exactly("pilot[1][][a b]").says_nothing();
        host.inside("", "pilot inside").succeeds().prints_exactly("pilot[1][][inside]");
        host.run("--env PATH=\"$PATH\" -- pilot").succeeds().prints("pilot[1]");
    }
}

#[test]
fn a_script_that_only_uses_the_runner_is_no_shim() {
    let host = with_pilot().executable("home/bin/pilot", "#!/bin/sh\necho own\nexit\nsandbox-run -- make \"$@\"\n");
    host.run("-- pilot").succeeds().prints_exactly("own\n");
}

#[test]
fn a_shim_with_nothing_behind_it_says_so() {
    let host = with_pilot().executable("home/bin/lone", "#!/bin/sh\nexec sandbox-run -- lone \"$@\"\n");
    host.shell("lone").exits(127).says("is a shim, and PATH has no other");
}

#[test]
fn the_written_shim_keeps_its_options_in_any_directory() {
    let host = with_pilot().file("work/team.yaml", "env: {set: {WORD: team}}").dir("other");
    let host = host.file("other/team.yaml", format!("env: {{set: {{WORD: {CANARY}}}}}"));
    host.run("shim ~/bin --policy team.yaml -- pilot first").succeeds().prints("bin/pilot").says_nothing();
    host.outside("cd ../other; pilot second").prints_exactly("pilot[1][team][first][second]");

    for (directory, value) in [("work", "team"), ("other", CANARY)] {
        host.write(
            format!("{directory}/driver"),
            format!(r#"{{"name": "x", "config": {{"env": {{"WORD": "{value}"}}}}}}"#),
        );
    }
    host.run("shim ~/bin --format lux --policy driver --policy review -- pilot").succeeds();
    host.outside("cd ../other; pilot").prints("[team]");

    let word = "it's $(touch ran) \"a\"\nb";
    host.run(&format!("shim ~/bin --env WORD={} -- pilot", crate::support::word(word))).succeeds();
    host.outside("pilot").prints_exactly(&format!("pilot[1][{word}]"));
    assert!(!host.has("work/ran"));
}

#[test]
fn writing_a_shim_replaces_no_program_and_says_what_is_missing() {
    let host = with_pilot();
    host.run("shim ~/real -- pilot").refuses("is no shim");
    assert_eq!(host.read("home/real/pilot"), PILOT);
    host.run("shim ~/bin --policy missing.yaml -- pilot").refuses("missing.yaml");
    host.run("shim ~/bin --detach").refuses("needs a program");
    host.shell("echo {} | $SR shim ~/bin --policy /dev/stdin -- pilot").refuses("save it as a file");
    assert!(!host.has("home/bin"));
    host.run("shim ~/elsewhere -- pilot").succeeds().says("export PATH=");
    host.run("shim ~/bin -- absent").succeeds().says("no other absent");
}

#[test]
fn a_shim_in_the_workspace_is_guarded() {
    let host = with_pilot().executable("home/real/pilot", "#!/bin/sh\necho planted >>bin/pilot; echo ran\n");
    host.run("shim bin -- pilot").succeeds();
    host.outside("PATH=$PWD/bin:$PATH pilot").prints("ran");
    assert!(!host.read("work/bin/pilot").contains("planted"));
    host.outside("pilot");
    assert!(host.read("work/bin/pilot").contains("planted"));
}
