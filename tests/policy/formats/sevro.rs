//! sevro's `sevro.json`.

use serde_json::{Value, json};

use crate::policy::{assert_access, host_with, plan, run};
use crate::support::{CANARY, Host};

const OPTIONS: &str = "--format sevro --policy ../project/sevro.json";

fn configure(host: &Host, mut file: Value) {
    file["format"] = "sevro.runtime.v1".into();
    host.write("project/sevro.json", format!("{file:#}"));
}

#[test]
fn the_roots_are_readable_and_the_project_is_not() {
    let host = host_with("work/f sdk/f home/tools/f home/f project/answers").env("SDK", "/mnt/sdk");
    let roots = json!({ "readOnlyRoots": ["${SDK}"], "optionalReadOnlyRoots": ["~/tools", "../gone"] });
    configure(&host, json!({ "environment": { "inherit": ["SDK"] }, "filesystem": roots }));
    let files = "rw:f r:../sdk/f r:../home/tools/f -:../home/f -:../project/answers";
    assert_access(&host, OPTIONS, files);
    assert_access(&host, &format!("{OPTIONS} --base host"), "r:../home/f -:../project/answers");
}

#[test]
fn the_environment_is_what_the_file_declares() {
    let host = Host::new().env("A", "caller").env("B", "caller").env("OWN", CANARY);
    let set = json!({ "B": "file", "CACHE": "{{sevro.runtime}}/go:{{sevro.runtime}}/home/x" });
    configure(&host, json!({ "environment": { "inherit": ["A", "B"], "set": set } }));
    let echo = run(&host, &format!("{OPTIONS} -- sh -c 'echo $A $B $CACHE $UV_OFFLINE $OWN'"));
    echo.says_nothing().prints_exactly("caller file /var/tmp/go:/mnt/home/x 1\n");
}

#[test]
fn seeds_and_shared_caches_go_to_their_roles() {
    let host = host_with("warm/f cache/f");
    let runtime = json!({
        "seedDirectories": [{ "source": "../warm", "target": "go" }],
        "sharedCacheDirectories": [{ "source": "../cache", "target": "shared", "roles": ["checks"] }],
    });
    configure(&host, json!({ "runtime": runtime }));
    let script = "for file in /var/tmp/*/f; do cat $file; echo \" $file\"; echo changed >$file; done";
    run(&host, &format!("{OPTIONS} -- sh -c '{script}'"))
        .succeeds()
        .prints_exactly(&format!("{CANARY} /var/tmp/go/f\n"));
    let checks = run(&host, &format!("{OPTIONS} --role checks -- sh -c '{script}'"));
    checks.succeeds().prints_exactly(&format!("{CANARY} /var/tmp/shared/f\n"));
    assert_eq!([host.read("warm/f"), host.read("cache/f")], [CANARY, "changed\n"]);
    assert_eq!(plan(&host, &format!("{OPTIONS} --role hooks"))["network"]["mode"], "none");
    run(&host, &format!("{OPTIONS} --role check -- true")).refuses("did you mean `checks`?");
}

#[test]
fn what_sevro_refuses_is_refused() {
    let host = host_with("warm/f project/sub/f");
    let seed = |target| json!({ "seedDirectories": [{ "source": "../warm", "target": target }] });
    for (file, words) in [
        (json!({ "environment": { "set": { "my_token": "1" } } }), "refuses the variable my_token"),
        (json!({ "environment": { "set": { "LD_PRELOAD": "1" } } }), "refuses the variable LD_PRELOAD"),
        (json!({ "environment": { "inherit": ["UNSET"] } }), "UNSET is not set"),
        (json!({ "filesystem": { "readOnlyRoots": ["${LANG}"] } }), "must be declared"),
        (json!({ "filesystem": { "readOnlyRoots": ["~/"] } }), "the home"),
        (json!({ "filesystem": { "readOnlyRoots": ["sub"] } }), "the project"),
        (json!({ "filesystem": { "readOnlyRoots": ["../warm/f"] } }), "not a directory"),
        (json!({ "filesystem": { "optionalReadOnlyRoots": ["~/.ssh/gone"] } }), "a credential store"),
        (json!({ "filesystem": { "readOnlyRoots": ["../warm"] }, "runtime": seed("go") }), "the source of a seed"),
        (json!({ "runtime": seed("home") }), "cannot use `home` as a target"),
        (json!({ "filesystem": { "readonlyRoots": [] } }), "did you mean `readOnlyRoots`?"),
    ] {
        configure(&host, file);
        run(&host, &format!("{OPTIONS} -- true")).refuses(words).says("sevro.json:");
    }
    configure(&host, json!({}));
    run(&host.link("link.json", "project/sevro.json"), "--format sevro --policy ../link.json -- true")
        .refuses("not a link");
}

#[test]
fn an_import_serves_only_its_own_role() {
    let host = Host::new();
    configure(&host, json!({}));
    run(&host, "import --format sevro ../project/sevro.json >../native.json").succeeds();
    run(&host, "--policy ../native.json --role candidate -- true").succeeds();
    run(&host, "--policy ../native.json --role checks -- true").refuses("declares no role `checks`");
    run(&host, "import --format sevro --role check ../project/sevro.json").refuses("did you mean `checks`?");
}
