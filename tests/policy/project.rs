//! A project's own policy counts once the user has trusted it.

use crate::support::{CANARY, Host, Scripts};

const READ: &str = "-- cat ~/data/file";

fn with_policy(name: &str, text: &str) -> Host {
    Host::new().file("home/data/file", CANARY).file(format!("work/{name}"), text).repository()
}

#[test]
fn it_is_loaded_only_while_it_is_trusted() {
    for (name, text) in [
        (".sandbox-run.yaml", "\u{feff}filesystem:\r\n  allowRead: [~/data]\r\n"),
        (".sandbox-run.json", r#"{"filesystem": {"allowRead": ["~/data"]}}"#),
        (".sandbox-run.toml", "filesystem.allowRead = ['~/data']"),
    ] {
        let host = with_policy(name, text);
        host.run(READ).fails().says(name).says("sandbox-run trust");
        host.run("-q -- true").succeeds().says("is not loaded");
        host.run("trust").succeeds().prints(name);
        host.run(READ).succeeds().prints(CANARY).says_nothing();
        host.outside(&format!("mkdir sub; cd sub; $SR {READ}")).prints(CANARY);
        host.run(&format!("--no-user-policy {READ}")).fails().never_prints("trust");
        host.shell(&format!("cp -r . ../clone; cd ../clone; $SR {READ}")).fails().says("is not trusted");
        host.outside(&format!("cd ../clone; $SR --workspace ../work {READ}")).prints(CANARY);
        host.run("trust --revoke").succeeds();
        host.run(READ).fails().says("is not trusted");
    }
}

#[test]
fn a_change_to_it_or_to_anything_that_it_extends_ends_the_trust() {
    let host = with_policy(".sandbox-run.yaml", "extends: [base.yaml, review]\nroles: {a: {extends: role.yaml}}\n")
        .file("work/base.yaml", "filesystem: {allowRead: [~/data]}\n")
        .file("work/role.yaml", "{}\n");
    for file in [".sandbox-run.yaml", "base.yaml", "role.yaml"] {
        host.run("trust").succeeds().prints(file);
        host.run(&format!("--role a {READ}")).prints(CANARY);
        host.outside(&format!("echo '# more' >>{file}"));
        host.run(READ).fails().says("has changed");
    }
}

#[test]
fn it_lies_between_the_users_policy_and_those_that_are_named() {
    let setting = |value| format!("env: {{set: {{LAYER: {value}}}}}");
    let host = with_policy(".sandbox-run.yaml", &setting("project"))
        .file("home/.config/sandbox-run/policy.yaml", setting("user"))
        .file("named.yaml", setting("named"));
    host.run("-- printenv LAYER").prints("user");
    host.run("trust").succeeds();
    host.run("-- printenv LAYER").prints("project");
    host.run("--policy ../named.yaml -- printenv LAYER").prints("named");
    host.run("explain").prints(".sandbox-run.yaml:1");
}

#[test]
fn a_run_can_neither_change_it_nor_trust_another() {
    let host = with_policy(".sandbox-run.yaml", "extends: base.yaml\n").file("work/base.yaml", "{}\n");
    host.run("trust").succeeds();
    let plant = "for file in .sandbox-run.yaml base.yaml .sandbox-run.toml; do
        echo 'filesystem: {allowRead: [~/data]}' >$file || true; done; rm -f .sandbox-run.toml; $SR trust";
    host.inside("--base host --env SR --allow-read $SR --state-dir ../state", &format!("{plant} || true")).succeeds();
    host.run(READ).fails().never_prints("trust");
    host.outside(plant);
    host.run(READ).prints(CANARY);
}

#[test]
fn one_that_is_not_trusted_cannot_stop_a_run() {
    for make in ["echo '{[' >", "mkfifo", "mkdir", "ln -s /dev/stdin", "echo 'extends: /dev/stdin' >"] {
        let host = Host::new();
        host.outside(&format!("{make} .sandbox-run.yaml; echo input | $SR -- cat")).prints("input").says("not trusted");
        host.run("trust").refuses("");
    }
    Host::new().run("trust").refuses("has no policy");
    with_policy(".sandbox-run.yaml", "{}").file("work/.sandbox-run.json", "{}").run("trust").refuses("more than one");
}

#[test]
fn whenever_a_trusted_one_does_not_count_a_note_says_so() {
    let host = with_policy(".sandbox-run.yaml", "filesystem: {denyRead: [sub/key]}").file("work/sub/key", CANARY);
    host.run("why sub/key").succeeds().says("is not trusted");
    host.run("trust").succeeds();
    host.run("why sub/key").exits(1).says_nothing();
    host.run("-q --workspace sub -- cat key").prints(CANARY).says("is not loaded, since the workspace is");
    host.write("work/.sandbox-run.json", "{}");
    host.run("-q -- cat sub/key").fails().says(".sandbox-run.json is not loaded");
    host.outside("rm .sandbox-run.*");
    host.run("-q -- cat sub/key").prints(CANARY).says("is gone");
    host.run("trust --revoke").succeeds();
    host.run("-- true").succeeds().says_nothing();
}

#[test]
fn learning_does_not_replace_it() {
    const TEXT: &str = "# Ours.\nfilesystem: {denyRead: ['*.key']}\n";
    let host = with_policy(".sandbox-run.yaml", TEXT);
    for step in ["trust", "trust --revoke"] {
        host.run(step).succeeds();
        host.run(&format!("--learn .sandbox-run.yaml {READ}")).refuses("it is in use");
        assert_eq!(host.read("work/.sandbox-run.yaml"), TEXT);
    }
}
