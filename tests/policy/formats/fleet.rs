//! A whole fleet: `fleet.yaml` and `fleet.d/`.

use serde_json::json;

use crate::policy::{OWN_USERS, assert_access, host_with, plan, run, shell_off_tmp};
use crate::support::{CANARY, Host, Run};

const FLEET: &str = "\
vars: { root: /mnt, size: 64M }
start_stagger_ms: 500
defaults:
  model: any
  env: { TEAM: blue, LEVEL: 1 }
  isolation: { network: deny, on_unavailable: strict, fs: { read: [/mnt/docs] } }
roles:
  Builder:
    cwd: ${root}/work
    mission: Keep ${unknown} green
    env: { LEVEL: 2 }
    isolation:
      network: deny
      fs:
        read: ['${root}/sdk', '${root}/out', '${root}/work/vendor', /mnt/gone]
        write: ['${root}/out']
      secrets: ['${root}/keys/deploy:/run/secrets/deploy', '${root}/keys/plain']
      resources: { mem: '${size}', cpu: '1.5', pids: 200 }
  Idle:
";

const DROP_IN: &str = "roles:\n  _Writer:\n    harness: codex\n    harness_options: { add_dirs: ['${root}/out'] }\n";
const STATE: &str = "home/.ours-fleet/agents";

fn fleet() -> Host {
    let host = host_with("work/f work/vendor/f sdk/f out/f docs/f keys/deploy keys/plain keys/other home/f");
    let host = host.file("home/fleet.yaml", FLEET).file("home/fleet.d/10-writer.yml", DROP_IN);
    let host = host.file("home/fleet.d/notes.txt", "not a role").executable("bin/claude", "#!/bin/sh\n");
    host.env("PATH", "/mnt/bin:/usr/bin:/bin")
}

fn as_role(host: &Host, role: &str, script: &str) -> Run {
    run(host, &format!("--format fleet --role {role} -- sh -c '{script}'"))
}

/// The limit belongs to the test's own user namespace.
fn without_namespaces(host: &Host, arguments: &str) -> Run {
    let setup = "echo 0 > /proc/sys/user/max_user_namespaces";
    shell_off_tmp(host, &format!("{OWN_USERS} --net"), setup, &format!("exec \"$SR\" --format fleet {arguments}"))
}

#[test]
fn doctor_has_a_row_for_each_role_and_makes_nothing() {
    let host = fleet();
    let rows = run(&host, "doctor --format fleet --json").exits(1).json()["roles"].take();
    let rows: Vec<_> = rows.as_array().unwrap().iter().map(|row| json!([row["role"], row["ok"]])).collect();
    assert_eq!(rows, [json!(["Builder", true]), json!(["Idle", true]), json!(["_Writer", false])]);
    let host = host.executable("bin/codex", "#!/bin/sh\n");
    run(&host, "doctor --format fleet").succeeds().prints("ok    role _Writer").prints("writes /mnt/out");
    let check = run(&host, "check --format fleet | tr -s ' '");
    check.prints("\nisolation.secrets enforced").prints("\nmission irrelevant").prints("\ndefaults.env enforced");
    assert!(!host.has("home/.ours-fleet") && !host.has("home/.local"));
}

#[test]
fn a_role_gets_its_own_mounts_and_secrets() {
    let host = fleet();
    let files = "rw:f r:vendor/f r:../sdk/f rw:../out/f -:../docs/f r:../keys/plain -:../keys/other -:../home/f";
    assert_access(&host, "--format fleet --role Builder", files);
    as_role(&host, "Builder", "cat /run/secrets/deploy; echo >>/run/secrets/deploy").fails().prints_exactly(CANARY);
    as_role(&host, "Builder", "cat ~/fleet.yaml ../keys/deploy").fails().prints_exactly("");
    assert_access(&host, "--format fleet --role Idle", "r:/mnt/docs/f -:/mnt/work/f -:/mnt/out/f");
    assert_access(&host, "--format fleet --role _Writer", "r:/mnt/docs/f rw:/mnt/out/f");
}

#[test]
fn add_dirs_are_for_codex_alone() {
    let host = fleet().file("home/fleet.d/10-writer.yml", DROP_IN.replace("codex", "claude-code"));
    assert_access(&host, "--format fleet --role _Writer", "r:/mnt/docs/f -:/mnt/out/f");
}

#[test]
fn a_role_has_the_callers_environment_the_defaults_and_its_own() {
    let host = fleet().env("OWN", "seen").env("CLAUDE_CODE_SESSION_ID", CANARY);
    as_role(&host, "Builder", "echo $OWN $TEAM $LEVEL $CLAUDE_CODE_SESSION_ID").prints_exactly("seen blue 2\n");
}

#[test]
fn the_state_directory_is_the_roles_alone_and_holds_its_harness() {
    let host = fleet().file("home/.claude/CLAUDE.md", "shared").file("home/.claude/projects/host", CANARY);
    let script = "pwd; cat ~/.claude/CLAUDE.md; touch log ~/.claude/session; test ! -e ~/.claude/projects/host";
    as_role(&host, "Idle", script).succeeds().prints_exactly(&format!("/mnt/{STATE}/Idle\nshared"));
    assert!(host.has(&format!("{STATE}/Idle/log")) && host.has(&format!("{STATE}/Idle/harness/claude-code/session")));
    as_role(&host, "Idle", "ls ~/.claude/session").succeeds();
    as_role(&host, "Builder", &format!("touch /mnt/{STATE}/Builder/log")).succeeds();
    as_role(&host, "Builder", &format!("ls ~/.claude/session || ls /mnt/{STATE}/Idle/log")).fails();
    as_role(&host, "_Writer", "touch ~/.codex/session").succeeds();
    assert!(host.has(&format!("{STATE}/_Writer/harness/codex/session")) && !host.has("home/.claude/session"));
}

#[test]
fn a_link_in_place_of_the_harness_directory_opens_nothing() {
    let host = fleet().link(&format!("{STATE}/Idle/harness/claude-code"), "/mnt/keys");
    as_role(&host, "Idle", "cat ~/.claude/other").never_prints(CANARY);
    let host = fleet().link(&format!("{STATE}/Idle/harness"), "/mnt/keys").file("keys/claude-code/other", CANARY);
    as_role(&host, "Idle", "cat ~/.claude/other").never_prints(CANARY);
}

#[test]
fn resources_hold() {
    let host = fleet();
    let limits = plan(&host, "--format fleet --role Builder")["limits"].take();
    assert_eq!(
        [&limits["memoryBytes"], &limits["cpus"], &limits["pids"]],
        [&json!(64 << 20), &json!(1.5), &json!(200)]
    );
    as_role(&host, "Idle", "head -c 100M /dev/zero >/tmp/f").succeeds();
    as_role(&host, "Builder", "head -c 100M /dev/zero >/tmp/f; sleep 60").exits(137).says("memory");
}

#[test]
fn only_deny_takes_the_network_away() {
    let host = Host::new();
    for (network, mode) in
        [("", "host"), ("broker", "host"), ("allow", "host"), ("allowlist", "host"), ("deny", "none")]
    {
        host.write("isolation.yaml", format!("isolation:\n  allow_hosts: [a.test]\n  network: {network}"));
        assert_eq!(plan(&host, "--format fleet --policy ../isolation.yaml")["network"]["mode"], mode);
    }
    host.write("isolation.yaml", "{ network: allowlist, allow_hosts: [a.test] }");
    let why = |options| run(&host, &format!("why --format fleet --policy ../isolation.yaml {options}"));
    why("--host b.test").succeeds();
    why("--network allowlist --host a.test").succeeds();
    why("--network allowlist --host b.test").exits(1);
}

#[test]
fn what_fleet_would_not_confine_gets_the_defaults() {
    let host = host_with("home/f").file("home/fleet.yaml", "roles:\n  a:\n  b: { isolation: { backend: none } }");
    as_role(&host, "a", "cat ~/f").fails().says("fleet would run a unconfined");
    as_role(&host, "b", "cat ~/f").fails().says("never runs unconfined");
}

#[test]
fn the_fleet_can_live_elsewhere_and_the_base_file_be_named() {
    let host = Host::new().env("OURS_FLEET_HOME", "/mnt/h").file("h/fleet.d/a.yaml", "roles: { a: }");
    as_role(&host, "a", "pwd").prints_exactly("/mnt/h/.ours-fleet/agents/a\n");
    host.write("base.yaml", "defaults: { env: { FROM: base } }");
    run(&host, "--format fleet --policy ../base.yaml --role a -- printenv FROM").prints_exactly("base\n");
}

#[test]
fn a_roles_fault_stops_it_and_no_other() {
    let host = fleet().dir("home/.ssh");
    for (role, words) in [
        ("{ isolation: { fs: { read: [/mnt/home] } } }", "fleet keeps /mnt/home/.ssh from every role"),
        ("{ isolation: { fs: { write: [/mnt/home/.ours-fleet/agents/Idle] } } }", "from every role"),
        ("{ isolation: { secrets: ['/mnt/keys/other:/mnt/home/fleet.d/x.yaml'] } }", "from every role"),
        ("{ cwd: /mnt }", "from every role"),
        ("{ isolation: { netwrk: deny } }", "did you mean `network`?"),
        ("{ isolaton: {} }", "did you mean `isolation`?"),
        ("{ harness: codx }", "did you mean `codex`?"),
    ] {
        host.write("home/fleet.d/bad.yaml", format!("roles:\n  Bad: {role}"));
        as_role(&host, "Bad", "true").refuses(words).says("bad.yaml:2:");
    }
    as_role(&host, "Idle", "true").succeeds();
    assert!(!host.has(&format!("{STATE}/Bad")));
}

#[test]
fn a_run_needs_one_declared_role() {
    let host = fleet();
    run(&host, "--format fleet -- true").refuses("one of: Builder, Idle, _Writer");
    as_role(&host, "builder", "true").refuses("did you mean `Builder`?");
    host.write("home/fleet.d/more.yaml", "roles: { Idle: }");
    as_role(&host, "Builder", "true").refuses("declared twice").says("fleet.yaml:19");
    host.write("home/fleet.d/more.yaml", "defaults: {}");
    as_role(&host, "Builder", "true").refuses("unknown key `defaults`");
}

#[test]
fn a_role_imports_as_a_native_policy() {
    let host = fleet();
    as_role(&host, "Builder", "true").succeeds();
    run(&host, "import --format fleet --role Builder ~/fleet.yaml >../one.json")
        .succeeds()
        .says("create it in /mnt/home/.ours-fleet/agents");
    run(&host, "import --format fleet ~/fleet.yaml").refuses("`_Writer` is not a valid role name");
    host.write("home/fleet.d/10-writer.yml", "");
    run(&host, "import --format fleet ~/fleet.yaml >../all.json").succeeds();
    for options in ["--policy ../one.json", "--policy ../all.json --role Builder"] {
        assert_access(&host, options, "rw:f r:vendor/f r:../sdk/f rw:../out/f -:../docs/f r:../keys/plain");
        assert_eq!(plan(&host, options)["limits"]["pids"], 200);
    }
}

const MARKER: &str = "home/.ours-fleet/agents/a/.isolation-degraded";

fn one_role(isolation: &str) -> Host {
    host_with("home/f keys/deploy").file("home/fleet.yaml", format!("roles: {{ a: {{ isolation: {isolation} }} }}"))
}

#[test]
fn warn_falls_back_to_landlock_and_leaves_the_marker_until_a_full_launch() {
    let host = one_role("{ on_unavailable: warn }");
    let degraded =
        without_namespaces(&host, "--role a --report /mnt/report.json -- sh -c 'touch ran; cat /mnt/home/f'");
    degraded.fails().says("falling back to the landlock engine").never_prints(CANARY);
    assert!(host.has(&format!("{STATE}/a/ran")) && host.read("report.json").contains(r#""engine": "landlock""#));
    let marker = host.read(MARKER);
    let (time, reason) = marker.split_once(' ').unwrap();
    assert!(humantime::parse_rfc3339(time).is_ok() && reason.contains("namespace"), "{marker}");
    as_role(&host, "a", "true").succeeds();
    assert!(!host.has(MARKER));
}

#[test]
fn nothing_falls_back_under_strict_a_named_engine_or_a_rule_that_landlock_cannot_hold() {
    for (isolation, flags, words) in [
        ("{ on_unavailable: strict }", "", "user.max_user_namespaces"),
        ("{}", "--engine namespaces", "user.max_user_namespaces"),
        ("{ secrets: ['/mnt/keys/deploy:/run/deploy'] }", "", "cannot show a path at another place"),
    ] {
        let host = one_role(isolation);
        without_namespaces(&host, &format!("--role a {flags} -- echo ran")).refuses(words).prints_exactly("");
        assert!(!host.has(MARKER), "{isolation}");
    }
}

#[test]
fn a_launch_that_is_refused_leaves_the_marker_as_it_was() {
    let host = one_role("{}").file(MARKER, "earlier");
    run(&host, "--format fleet --role a --allow-read /mnt/gone -- true").refuses("does not exist");
    assert_eq!(host.read(MARKER), "earlier");
    let host = one_role("{ on_unavailable: strict }").file(MARKER, "earlier");
    as_role(&host, "a", "true").succeeds();
    assert!(!host.has(MARKER));
}

#[test]
fn what_a_role_left_at_the_marker_is_replaced_and_never_followed() {
    for host in [one_role("{}").link(MARKER, "/mnt/home/f"), one_role("{}").file(format!("{MARKER}/f"), "")] {
        without_namespaces(&host, "--role a -- true").succeeds();
        assert!(host.read(MARKER).contains("namespace"));
        assert_eq!(host.read("home/f"), CANARY);
    }
}

#[test]
fn a_read_only_role_writes_only_its_state_and_its_listed_paths() {
    let host = fleet();
    for (more, access) in [
        ("", "r"),
        ("permissions: { approval: ask }", "r"),
        ("permissions: { filesystem: workspace }", "rw"),
        ("permissions: { filesystem: workspace }, harness: codex, harness_options: { sandbox: read-only }", "r"),
    ] {
        let role = format!("{{ cwd: /mnt/work, isolation: {{ fs: {{ write: [/mnt/out] }} }}, {more} }}");
        host.write(
            "home/fleet.yaml",
            format!("defaults: {{ permissions: {{ filesystem: read-only }} }}\nroles: {{ a: {role} }}"),
        );
        assert_access(&host, "--format fleet --role a", &format!("{access}:f rw:../out/f"));
        as_role(&host, "a", &format!("touch /mnt/{STATE}/a/log")).succeeds();
    }
    host.write("home/fleet.yaml", "roles: { a: { permissions: { filesystem: readonly } } }");
    as_role(&host, "a", "true").refuses("did you mean `read-only`?");
}

#[test]
fn what_opens_the_network_or_is_passed_over_is_said() {
    for isolation in ["{}", "{ network: broker }"] {
        as_role(&one_role(isolation), "a", "true").succeeds().says("keeps the host's whole network");
    }
    let host = one_role("{ network: allow }");
    as_role(&host, "a", "true").succeeds().never_prints("network");
    host.write("home/fleet.yaml", "defaults: { network: deny }\nroles: { a: }");
    as_role(&host, "a", "true").succeeds().says("`defaults.network` is ignored");
    let host = Host::new().link("home/fleet.yaml", "gone").file("home/fleet.d/a.yaml", "roles: { a: }");
    as_role(&host, "a", "true").refuses("fleet.yaml");
}

#[test]
fn the_later_format_is_named_as_unsupported() {
    let host = Host::new().file("home/fleet.yaml", "api_version: ours.network/fleet/v2\n");
    for arguments in ["--format fleet --role a -- true", "check --format fleet --policy ~/fleet.yaml"] {
        run(&host, arguments).refuses("ours.network/fleet/v2 is not supported");
    }
}

#[test]
fn doctor_gives_each_role_the_verdict_of_its_run() {
    let host = fleet().file("home/fleet.d/10-writer.yml", "roles: { Lost: { cwd: /mnt/gone } }");
    as_role(&host, "Lost", "true").refuses("does not exist");
    let in_root = shell_off_tmp(&host, crate::policy::users(), "", "cd /; \"$SR\" doctor --format fleet");
    in_root.exits(1).prints("FAIL  role Lost").prints("ok    role Builder");
    host.write("home/fleet.yaml", "roles: { a: { isolation: {} } }");
    host.write("home/fleet.d/10-writer.yml", "");
    without_namespaces(&host, "--role a -- true").succeeds();
    let doctor = || {
        let setup = "echo 0 > /proc/sys/user/max_user_namespaces";
        shell_off_tmp(&host, &format!("{OWN_USERS} --net"), setup, "\"$SR\" doctor --format fleet")
    };
    doctor().succeeds().prints("ok    role a");
    host.write("home/fleet.d/10-writer.yml", "roles: { b: { isolation: { on_unavailable: strict } } }");
    doctor().exits(1).prints("ok    role a").prints("FAIL  role b").prints("FAIL  namespaces");
}
