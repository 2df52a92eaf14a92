//! lux's driver reference.

use serde_json::{Value, json};

use crate::policy::{assert_access, host_with, plan, run};
use crate::support::{CANARY, Host};

const OPTIONS: &str = "--format lux --policy ../driver.json";

fn configure(host: &Host, driver: Value) {
    host.write("driver.json", format!("{driver:#}"));
}

#[test]
fn on_the_host_claude_sees_all_but_the_protected_roots_and_codex_only_its_grants() {
    let host = host_with("work/f docs/f answers/f other/f home/f home/.claude/projects/f").env("OWN", "seen");
    let isolation = json!({ "allowRead": ["/mnt/docs"], "denyRead": ["/mnt/answers", "/mnt/gone"] });
    configure(&host, json!({ "name": "claude-code", "config": { "model": "any", "isolation": isolation } }));
    let files = "rw:f r:../docs/f -:../answers/f r:../other/f r:../home/f -:../home/.claude/projects/f";
    assert_access(&host, OPTIONS, files);
    run(&host, &format!("{OPTIONS} -- printenv OWN")).prints_exactly("seen\n");
    assert_eq!(plan(&host, OPTIONS)["network"]["mode"], "host");
    run(&host, &format!("{OPTIONS} --allow-read ../answers/f -- true")).refuses("protected by ../driver.json");

    configure(&host, json!({ "name": "claude-code", "config": { "inheritEnv": false, "env": { "SET": "1" } } }));
    run(&host, &format!("{OPTIONS} -- env")).prints("SET=1").never_prints("OWN=seen");

    configure(&host, json!({ "name": "codex", "config": { "isolation": { "allowRead": ["/mnt/docs"] } } }));
    assert_access(&host, OPTIONS, "rw:f r:../docs/f -:../other/f -:../home/f");
    configure(&host, json!({ "name": "claude" }));
    run(&host, &format!("{OPTIONS} -- cat ../other/f")).fails().says("`claude` has no profile");
}

#[test]
fn antigravity_in_its_sandbox_mode_has_a_private_home_with_the_token() {
    let host = host_with("home/f").file("token", "made-up token");
    let config = json!({ "permissionMode": "proceed-in-sandbox", "sandbox": true, "authTokenFile": "/mnt/token" });
    configure(&host, json!({ "name": "antigravity", "config": config }));
    let cat = run(&host, &format!("{OPTIONS} -- sh -c 'cat ~/.gemini/*/*-token ~/f'"));
    cat.fails().prints_exactly("made-up token");
}

#[test]
fn a_container_gets_just_what_it_lists() {
    let host = host_with("work/f data/f out/f cache/f home/f rc").env("PASSED", "yes").env("OWN", CANARY);
    let mounts = json!([
        { "source": "/mnt/data", "target": "/data", "readOnly": true },
        { "source": "/mnt/out", "readOnly": false },
        { "source": "/mnt/cache" },
    ]);
    let execution = json!({
        "kind": "container", "image": "any", "user": "1234:1234", "mounts": mounts, "passEnv": ["PASSED"],
        "env": { "SET": "1" }, "network": "none", "memory": "2G", "cpus": 1.5, "pidsLimit": 200,
        "homeFiles": [{ "destination": "a/rc", "source": { "kind": "file", "path": "/mnt/rc" } }],
    });
    configure(&host, json!({ "name": "claude-code", "execution": execution }));
    assert_access(&host, OPTIONS, "rw:f -:../data/f rw:../out/f r:../cache/f -:../home/f");
    let script = "id -u; echo $PASSED $SET $OWN; stat -c %a ~/a/rc; cat /data/f; touch /data/f";
    let inside = run(&host, &format!("{OPTIONS} -- sh -c '{script}'"));
    inside.fails().prints_exactly(&format!("1234\nyes 1\n600\n{CANARY}")).says("execution.image is not supported");
    let plan = plan(&host, OPTIONS);
    assert_eq!([&plan["network"]["mode"], &plan["limits"]["memoryBytes"]], [&json!("none"), &json!(2u64 << 30)]);
}

#[test]
fn what_lux_refuses_is_refused() {
    let host = host_with("answers/sub/f home/.ssh/id runs/1/f").cwd("runs/1");
    let isolated = |path: &str| json!({ "isolation": { "allowRead": [path], "denyRead": ["/mnt/answers"] } });
    let home_file = json!([{ "destination": "../rc", "source": { "kind": "file", "path": "rc" } }]);
    for (key, value, words) in [
        ("config", isolated("/mnt/answers/sub"), "overlaps /mnt/answers"),
        ("config", isolated("/mnt/home"), "overlaps /mnt/home/.ssh"),
        ("config", isolated("/mnt/runs"), "it holds the workspace"),
        ("config", json!({ "cwd": "/mnt/runs", "isolation": {} }), "`cwd` together with `isolation`"),
        ("config", json!({ "isolation": { "denyRaed": [] } }), "did you mean `denyRead`?"),
        ("config", json!({ "permissionMode": "proceed-in-sandbox" }), "needs \"sandbox\": true"),
        ("execution", json!({ "kind": "host", "network": "none" }), "needs \"kind\": \"container\""),
        ("execution", json!({ "kind": "container" }), "`execution.image` is missing"),
        ("execution", json!({ "kind": "container", "image": "any", "homeFiles": home_file }), "not a destination"),
    ] {
        configure(&host, json!({ "name": "claude-code", key: value }));
        run(&host, "--format lux --policy /mnt/driver.json -- true").refuses(words).says("driver.json:");
    }
}

#[test]
fn a_misspelt_permission_mode_is_refused() {
    let host = Host::new();
    let with_mode = |name, mode| {
        configure(&host, json!({ "name": name, "config": { "permissionMode": mode, "sandbox": true } }));
        run(&host, &format!("{OPTIONS} -- true"))
    };
    with_mode("antigravity", "proceed_in_sandbox").refuses("did you mean `proceed-in-sandbox`?");
    with_mode("antigravity", "strict").refuses("unknown value");
    with_mode("claude-code", "acceptEdits").succeeds();
}

#[test]
fn a_read_only_mount_of_the_workspace_is_read_only_at_both_paths() {
    let host = host_with("work/f");
    let mounts = json!([{ "source": ".", "target": "/workspace", "readOnly": true }]);
    configure(
        &host,
        json!({ "name": "codex", "execution": { "kind": "container", "image": "any", "mounts": mounts } }),
    );
    assert_access(&host, OPTIONS, "r:f");
    run(&host, &format!("{OPTIONS} -- sh -c 'cat /workspace/f; touch /workspace/f'")).fails().prints(CANARY);
}

#[test]
fn codexs_own_sandbox_mode_holds_or_is_noted() {
    let host = host_with("work/f");
    for (mode, access) in [("read-only", "r:f"), ("workspace-write", "rw:f")] {
        configure(&host, json!({ "name": "codex", "config": { "sandbox": mode, "denyRead": ["f"] } }));
        assert_access(&host, OPTIONS, access);
        run(&host, &format!("{OPTIONS} -- true")).says("off the network").says("`config.denyRead` is ignored");
    }
}
