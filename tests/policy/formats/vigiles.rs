//! The manual's recipe for vigiles, which has no file.

use serde_json::{Value, json};

use crate::policy::{assert_access, host_with, run};

#[test]
fn the_recipe_confines_a_hook_and_reports_what_it_did() {
    let manual = include_str!("../../../docs/formats.md");
    let recipe =
        manual.lines().find_map(|line| line.strip_prefix("sandbox-run ")?.strip_suffix(" -- ./hook.sh")).unwrap();
    let hook =
        "#!/bin/sh\ncat >written; touch ~/.state $TMPDIR/f; cat ~/.rc; curl -s http://egress.test >/dev/null; exit 2";
    let host =
        host_with("work/f plugin/f home/f").executable("work/hook.sh", hook).file("event", "{}").file("rc", "rc");
    assert_access(&host, recipe, "rw:f r:../plugin/f");
    let more = "--network allowlist --workspace-mode copy --home-file ../rc:.rc";
    run(&host, &format!("{recipe} {more} -- ./hook.sh <../event")).exits(2).prints_exactly("rc").never_prints("touch:");
    let report: Value = serde_json::from_str(&host.read("run.json")).unwrap();
    assert_eq!(
        [&report["network"][0]["host"], &report["network"][0]["allowed"]],
        [&json!("egress.test"), &json!(false)]
    );
    assert!(report["changed"].to_string().contains("written") && !host.has("home/.state"));
}
