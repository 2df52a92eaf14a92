//! `home.files` and `home.seed`.

use super::{ROLES, sh};
use crate::support::{CANARY, Host};

#[test]
fn a_home_file_is_a_private_copy() {
    let policy = r#"{"home": {"files": [{"destination": ".config/tool/rc", "content": "written\n"}]}}"#;
    let host = Host::new().file("home/.aws/credentials", CANARY).file("home/.aws/other", "").file("p.json", policy);
    for role in ["", "--role r", "--role r", "--engine landlock --role r"] {
        let flags = format!("{role} --policy ../p.json --home-file ~/.aws/credentials:.aws/credentials");
        let script = "cd; cat .config/tool/rc; ls .aws; stat -c %a .aws/*; cat .aws/*; echo changed > .aws/credentials";
        sh(&host, &flags, script).succeeds().prints_exactly(&format!("written\ncredentials\n600\n{CANARY}"));
    }
    assert_eq!(host.read("home/.aws/credentials"), CANARY);
    host.shell(&format!("grep -r -e canary -e changed ../{ROLES}")).exits(1);
}

#[test]
fn a_home_file_takes_the_place_of_an_agents_own() {
    let host = Host::new().file("home/.codex/auth.json", CANARY).file("login", "given\n").file("config", "a = 1\n");
    let flags =
        "--agent codex --login copy --home-file ../login:.codex/auth.json --home-file ../config:.codex/config.toml";
    sh(&host, "--agent codex --login copy", "cat ~/.codex/auth.json").prints(CANARY);
    sh(&host, flags, "cat ~/.codex/auth.json ~/.codex/config.toml").prints_exactly("given\na = 1\n");
    sh(&host, "--agent codex --login copy", "cat ~/.codex/auth.json").prints(CANARY);
}

#[test]
fn a_home_file_that_cannot_be_copied_is_refused() {
    let host = Host::new().file("file", "").file("home/.ssh/id", CANARY).link("work/planted", "../home/.ssh/id");
    host.run("--home-file ../missing:a -- true").refuses("does not exist");
    host.run("--home-file /usr:a -- true").refuses("--seed");
    host.run("--home-file ../file:../a -- true").refuses("home");
    host.run("--home-file planted:a -- cat ~/a").refuses("the link lies where").never_prints(CANARY);
}

#[test]
fn a_seed_reads_warm_and_takes_writes_privately() {
    let host = Host::new().file("home/.cache/tool/old", "warm\n").file("home/.cache/tool/dir/gone", "");
    let script = "cd ~/.cache/tool; cat old; ls . dir; echo new >> old; rm -r dir; touch added; cat old";
    for role in ["", "--role r", "--role r"] {
        let expected = "warm\n.:\ndir\nold\n\ndir:\ngone\nwarm\nnew\n";
        sh(&host, &format!("{role} --seed ~/.cache/tool"), script).succeeds().prints_exactly(expected);
    }
    host.shell("cd ~/.cache/tool; cat old; ls . dir").prints_exactly("warm\n.:\ndir\nold\n\ndir:\ngone\n");
    sh(&host, "--seed ~/.cache/tool:elsewhere", "cat ~/elsewhere/old").prints_exactly("warm\n");
}

#[test]
fn a_seed_is_carved_like_any_grant() {
    let host = Host::new().file("home/.cargo/credentials.toml", CANARY).file("home/.cargo/registry/crate", "warm");
    let host = host.file("home/.cargo/denied", CANARY).file("home/.ssh/id", CANARY);
    sh(&host, "--seed ~/.cargo", "cat ~/.cargo/denied").prints(CANARY);
    for target in [".cargo", "moved"] {
        let script = format!("cd ~/{target}; cat registry/crate credentials.toml denied; mv denied a; cat a");
        let flags = format!("--seed ~/.cargo:{target} --deny-read ~/.cargo/denied");
        sh(&host, &flags, &script).prints("warm").never_prints(CANARY);
    }
    host.run("--seed ~/.ssh -- true").refuses("credential store");
    host.run("--seed ~/missing -- true").refuses("missing");
}

#[test]
fn a_throwaway_home_that_is_the_real_one_gets_a_note() {
    let host = Host::new();
    host.run("--ephemeral -- touch ~/x").succeeds().says_nothing();
    host.run("--ephemeral --allow-write ~ -- touch ~/x").succeeds().says("no throwaway");
}
