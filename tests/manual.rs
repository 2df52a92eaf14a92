//! The README's examples and the programs in `examples/` run.

use crate::agents::mock::{MockModel, host_with_agents};
use crate::support::{Host, binary, in_private_network};

const README: &str = include_str!("../README.md");

/// The first block in `language` that holds `word`.
fn block(language: &str, word: &str) -> &'static str {
    let blocks = README.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    blocks.into_iter().find(|block| block.contains(word)).unwrap()
}

fn with_the_binary_on_path(host: Host) -> Host {
    let path = host.shell("printf %s $ROOT/bin:$PATH").stdout;
    host.link("bin/sandbox-run", binary()).env("PATH", path)
}

#[test]
#[ignore = "second tier: needs the agent CLIs and make"]
fn the_readmes_examples_run() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let host = with_the_binary_on_path(host_with_agents())
            .env("ANTHROPIC_BASE_URL", model.url())
            .env("ANTHROPIC_API_KEY", "made-up-key")
            .env("GITHUB_TOKEN", "made-up-token")
            .file("work/Makefile", "test:\n\ttouch tested\n")
            .file("work/team.yaml", block("yaml", "roles:"))
            .file("work/.env", "")
            .dir("home/data")
            .dir("answers")
            .repository();
        let first = block("sh", "cargo install").split_once("&& ").unwrap().1.lines().next().unwrap();
        let script = [first, block("sh", "claude -p"), block("sh", "--policy team.yaml")].join("\n");
        // A copy is only kept if something changed in it.
        let script = script.replace("'fix the failing test'", "'<run>date +%N > fixed</run>' --allowedTools Bash");
        host.shell(&format!("set -ex\n{script}")).succeeds().prints("MODEL SAW").prints("+++ b/fixed");
        assert!(host.has("work/tested") && host.has("work/fixed"));
    });
}

#[test]
fn the_rust_example_reads_the_report() {
    let host = Host::new().env("EXAMPLE", binary().with_file_name("examples/run"));
    let denial = format!("Exited with status 1\ndenied: write {}\n", host.path("work/file").display());
    host.shell("$EXAMPLE touch file").succeeds().prints_exactly(&denial);
}

fn assert_reads_the_report(interpreter: &str, name: &str, source: &str) {
    let host = with_the_binary_on_path(Host::new()).file(name, source);
    let denial = format!("exited with status 1\ndenied: write {}\n", host.path("work/file").display());
    host.shell(&format!("{interpreter} ../{name} touch file")).succeeds().prints_exactly(&denial);
    host.shell(&format!("{interpreter} ../{name} no-such-command")).exits(1).says("never ran");
}

#[test]
fn the_python_example_reads_the_report() {
    assert_reads_the_report("python3", "run.py", include_str!("../examples/run.py"));
}

#[test]
#[ignore = "second tier: needs node"]
fn the_node_example_reads_the_report() {
    assert_reads_the_report("node", "run.mjs", include_str!("../examples/run.mjs"));
}
