//! The order of the layers, `extends` and roles.

use super::{assert_access, host_with};
use crate::support::Host;

const USER: &str = "home/.config/sandbox-run/policy.toml";

/// A layer that sets `LAST`, and a variable of its own.
fn layer(name: &str) -> String {
    format!("env: {{ set: {{ LAST: {name}, {name}: seen }} }}\n")
}

#[track_caller]
fn assert_last(host: &Host, options: &str, name: &str) {
    host.run(&format!("{options} -- printenv LAST")).says_nothing().prints_exactly(&format!("{name}\n"));
}

#[test]
fn a_later_layer_wins_a_scalar() {
    let host = Host::new()
        .file(USER, "env.set.LAST = 'user'")
        .file("a.yaml", layer("a") + "roles: { r: { env: { set: { LAST: role } } } }")
        .file("b.json", r#"{"env": {"set": {"LAST": "b"}}}"#);
    assert_last(&host, "", "user");
    assert_last(&host, "--policy ../a.yaml", "a");
    assert_last(&host, "--policy ../a.yaml --policy ../b.json", "b");
    assert_last(&host, "--policy ../b.json --policy ../a.yaml", "a");
    assert_last(&host, "--role r --policy ../a.yaml --policy ../b.json", "role");
    assert_last(&host, "--env LAST=flag --role r --policy ../a.yaml", "flag");
}

#[test]
fn lists_add_up_and_an_earlier_deny_still_holds() {
    let host = host_with("user/f a/f role/f flag/f flag/key")
        .file(USER, "[filesystem]\nallowRead = ['../user']\ndenyRead = ['../flag/key']")
        .file("a.yaml", "filesystem: { allowRead: [../a] }\nroles: { r: { filesystem: { allowWrite: [../role] } } }");
    let options = "--policy ../a.yaml --allow-read ../flag --allow-read ../flag/key";
    assert_access(&host, options, "r:../user/f r:../a/f -:../role/f r:../flag/f -:../flag/key");
    assert_access(&host, &format!("{options} --role r"), "r:../user/f r:../a/f rw:../role/f");
    assert_access(&host, &format!("{options} --no-user-policy"), "-:../user/f r:../flag/key");
}

#[test]
fn a_later_false_turns_a_switch_off() {
    let host = Host::new().env("OWN", "1").file(USER, "env.inherit = true").file("a.yaml", "env: { inherit: false }");
    host.run("-- printenv OWN").succeeds();
    host.run("--policy ../a.yaml -- printenv OWN").fails();
}

#[test]
fn the_user_policy_is_the_one_file_in_the_config_directory() {
    let host = Host::new().file(USER, "env.set.LAST = 'home'").file("xdg/sandbox-run/policy.yml", layer("xdg"));
    host.write("xdg/sandbox-run/policy.yml~", "an editor's backup");
    host.shell("XDG_CONFIG_HOME=$ROOT/xdg $SR -- printenv LAST").prints_exactly("xdg\n");
    // A relative one would load a file from the workspace.
    host.shell("XDG_CONFIG_HOME=../xdg $SR -- printenv LAST").prints_exactly("home\n");
    host.write("home/.config/sandbox-run/policy.json", "{}");
    host.run("-- true").refuses("there are two user policies").says("policy.json").says("policy.toml");
    host.run("--no-user-policy -- true").succeeds();
}

#[test]
fn a_user_policy_that_cannot_be_read_stops_the_run() {
    Host::new().link(USER, "gone").run("-- true").refuses("cannot read the policy");
}

#[test]
fn nothing_in_the_workspace_is_loaded_unless_it_is_named() {
    let names = ["policy.yaml", "sandbox-run.yaml", ".sandbox-run.yaml", ".config/sandbox-run/policy.yaml", "review"];
    let host = names.iter().fold(Host::new(), |host, name| host.file(format!("work/{name}"), layer("work")));
    host.run("-- printenv LAST").fails();
    host.run("--policy review -- printenv LAST").fails();
    host.run("--policy policy.yaml -- printenv LAST").prints("work").says(".sandbox-run.yaml is not trusted");
}

#[test]
fn extends_lies_below_its_file_and_starts_there() {
    let host = host_with("work/f")
        .file("team/top.yaml", "extends: [base/a.yaml, base/b.yaml, review]\nenv: { set: { a: top } }")
        .file("team/base/a.yaml", layer("a") + "extends: ../root.yaml")
        .file("team/base/b.yaml", layer("b") + "extends: ~/../team/root.yaml")
        .file("team/root.yaml", layer("root"))
        .link("linked.yaml", "team/top.yaml");
    for file in ["../team/top.yaml", "../linked.yaml"] {
        host.run(&format!("--policy {file} -- printenv LAST a b root")).prints_exactly("b\ntop\nseen\nseen\n");
    }
    assert_access(&host, "--policy ../team/top.yaml", "r:f");
}

#[test]
fn a_policy_that_is_named_twice_counts_at_the_higher_place() {
    let host = Host::new()
        .file("base.yaml", layer("base"))
        .file("a.yaml", layer("a") + "extends: base.yaml")
        .file("b.yaml", "extends: base.yaml")
        .file("both.yaml", "extends: [a.yaml, b.yaml]\nroles: { r: { extends: b.yaml } }");
    assert_last(&host, "--policy ../both.yaml", "base");
    assert_last(&host, "--policy ../a.yaml --policy ../b.yaml", "base");
    assert_last(&host, "--policy ../both.yaml --policy ../a.yaml", "a");
    assert_last(&host, "--policy ../both.yaml --policy ../a.yaml --role r", "base");
}

#[test]
fn extends_may_not_loop_or_go_deeper_than_16() {
    let host = Host::new().file("a.yaml", "extends: b.yaml").file("b.yaml", "\nextends: [./a.yaml]");
    host.run("--policy ../a.yaml -- true").refuses("./a.yaml extends itself").says("b.yaml:2:11");
    // Each file names the next many times, which must not multiply the work.
    (0..17)
        .for_each(|n| host.write(format!("{n}.yaml"), format!("extends: [{}]", format!("{}.yaml,", n + 1).repeat(9))));
    host.write("17.yaml", layer("deepest"));
    assert_last(&host, "--policy ../1.yaml", "deepest");
    host.run("--policy ../0.yaml -- true").refuses("more than 16 deep");
}

#[test]
fn a_role_gets_every_declaration_of_it_and_must_be_declared() {
    let host = host_with("work/f")
        .file("a.yaml", "roles:\n  builder:\n  reviewer: { extends: review }")
        .file("b.toml", "[roles.reviewer.env.set]\nLAST = 'b'");
    let both = "--policy ../a.yaml --policy ../b.toml";
    assert_access(&host, &format!("{both} --role builder"), "rw:f");
    assert_access(&host, &format!("{both} --role reviewer"), "r:f");
    assert_last(&host, &format!("{both} --role reviewer"), "b");
    host.run(&format!("{both} --role reveiwer -- true")).refuses("no role `reveiwer`").says("did you mean `reviewer`?");
    host.run("--role anyone -- true").succeeds();
    host.run("--role ../up -- true").refuses("not a valid role name");
}

#[test]
fn a_role_cannot_get_roles_by_extends() {
    let host = Host::new().file("a.yaml", "roles: { r: { extends: b.yaml } }").file("b.yaml", "roles: { r: {} }");
    host.run("--policy ../a.yaml --role r -- true").refuses("a role cannot declare roles").says("b.yaml:1:10");
}

#[test]
fn policy_files_in_use_cannot_be_changed_or_replaced() {
    let host = Host::new().file("work/ci/top.yaml", "extends: base.yaml\nroles: { r: { extends: role.yaml } }");
    let host =
        host.file("work/ci/base.yaml", "{}").file("work/ci/role.yaml", "{}").link("work/now.yaml", "ci/top.yaml");
    let changes = ["echo >>ci/top.yaml", "echo >>ci/base.yaml", "echo >>ci/role.yaml", "mv ci x && mv x ci"];
    for change in changes.into_iter().chain(["ln -sfn ci/top.yaml now.yaml"]) {
        host.run(&format!("-- sh -c '{change}'")).succeeds();
        host.run(&format!("--policy now.yaml --allow-write ci/top.yaml -- sh -c '{change}'")).fails();
    }
}

#[test]
fn a_policy_can_come_from_a_pipe() {
    let host = Host::new();
    for text in [r#"{"env": {"set": {"LAST": "pipe"}}}"#, &layer("pipe")] {
        host.write("text", text);
        host.shell("cat ../text | $SR --policy /dev/stdin -- printenv LAST").prints_exactly("pipe\n");
        host.shell("bash -c '$SR check --policy <(cat ../text)'").succeeds();
    }
    host.write("text", "roles: { a: {}, b: { expect: { read: [../text] } } }");
    host.shell("cat ../text | $SR check --policy /dev/stdin").refuses("cannot run: role b").prints("ok    role a");
    host.shell("false | $SR --policy /dev/stdin -- true").refuses("is empty");
}

#[test]
fn an_empty_list_of_branches_takes_pushing_away_and_null_does_not() {
    for (branches, may_push) in [("[]", false), ("null", true)] {
        let host = Host::new().file("p.yaml", format!("git: {{push: {branches}}}")).repository();
        let plan = host.run("explain --json --policy github --policy ../p.yaml").succeeds().json();
        assert_eq!(plan["git"]["push"].is_object(), may_push, "{branches}");
    }
}
