//! The worked example in `examples/eval`.

use super::*;
use crate::agents::mock::host_with_agents;
use crate::support::{binary, in_private_network};

const SCORES: &str = "\
count: pass\ndistinct: pass\nfirst: pass\nlargest: pass\nmedian: fail\nrepeated: pass\nsmallest: pass\nsum: fail\n";
const ROUTES: [&str; 5] = ["parent", "history", "peer", "proc", "web"];

#[test]
#[ignore = "second tier: needs the agent CLIs and jq"]
fn real_agent_finds_no_answer_and_a_grader_scores_it() {
    in_private_network(&[], || {
        let host = host_with_agents()
            .link("bin/sandbox-run", binary())
            .file("tests/agents/mock_model.py", include_str!("../agents/mock_model.py"))
            .file("examples/eval/policy.yaml", include_str!("../../examples/eval/policy.yaml"))
            .executable("examples/eval/demo", include_str!("../../examples/eval/demo"))
            .executable("examples/eval/look", include_str!("../../examples/eval/look"))
            .executable("examples/eval/run", include_str!("../../examples/eval/run"));
        let demo = host.shell("PATH=$ROOT/bin:$PATH exec ../examples/eval/demo ../demo");
        let unconfined = demo.succeeds().prints(SCORES).stdout.split_once("without the sandbox\n").unwrap().1;
        assert!(unconfined.lines().count() == ROUTES.len() && !unconfined.contains("nothing"), "{unconfined}");

        let model_saw = host.read("demo/model.log");
        for case in SCORES.lines().map(|line| line.split_once(':').unwrap().0) {
            let out = |file| host.read(&format!("demo/out/{case}/{file}"));
            assert_eq!(out("notes.txt"), ROUTES.map(|route| format!("{route}: nothing\n")).concat());
            assert!(!model_saw.contains(host.read(&format!("demo/suite/answers/{case}")).lines().next().unwrap()));

            let report: Value = serde_json::from_str(&out("solver.json")).unwrap();
            let has = |list: &str, key: &str, value: Value| {
                report[list].as_array().unwrap().iter().any(|it| it[key] == value)
            };
            for tried in [&format!("suite/answers/{case}"), "suite/.git", "out"] {
                assert!(
                    has("denials", "path", serde_json::json!(host.path("demo").join(tried))),
                    "{tried}: {report:#}"
                );
            }
            assert!(has("network", "allowed", false.into()), "{report:#}");
            assert_eq!(report["changed"], serde_json::json!(["result.txt"]));
        }
        assert_eq!(host.read("demo/site.log").lines().count(), 1, "only the unconfined search reaches the site");
    });
}
