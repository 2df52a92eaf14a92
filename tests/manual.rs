//! The commands in the README and the guides run and print what those show, and so do the programs in `examples/`.

use crate::agents::mock::{MockModel, with_agents};
use crate::network::mock::{Authority, Server};
use crate::push::with_forge;
use crate::support::{CANARY, Host, Run, add_hosts, binary};

const README: &str = include_str!("../README.md");
const LEFT_OUT: &str = "...";

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn with_the_binary_on_path(host: Host) -> Host {
    let path = host.shell("printf %s $ROOT/bin:$PATH").stdout;
    host.link("bin/sandbox-run", binary()).env("PATH", path)
}

/// Runs `test` in Ada's `~/app`, with her forge, a site and a model. Her agent runs `work`, whatever the prompt is.
fn as_ada(work: &str, test: impl FnOnce(Host)) {
    with_forge(|host| {
        let (model, authority) = (MockModel::start(), Authority::new());
        add_hosts("203.0.113.8 docs.example.com");
        Server::saying("203.0.113.8:443", authority.certify(&["docs.example.com"]), "The API reference\n");
        let host = host
            .file("site.pem", authority.pem())
            .file("work/src/price.py", "1\n")
            .file("work/docs/index.md", "")
            .file("work/.gitignore", ".env\n")
            .file("work/.env", CANARY)
            .file("home/.ssh/id_ed25519", CANARY)
            .file("home/data/prices.csv", "tea,3\n")
            .file("home/.claude/settings.json", r#"{"permissions": {"allow": ["Bash"]}}"#)
            .file("task", format!("<run>{work}</run>"));
        host.shell("git add -A && git commit -q -m second && mv ../work ../home/app").succeeds();
        let certificate = host.path("site.pem");
        let host = with_the_binary_on_path(with_agents(host.cwd("home/app")))
            .env("SSL_CERT_FILE", certificate)
            .env("ANTHROPIC_BASE_URL", model.url())
            .env("ANTHROPIC_API_KEY", "made-up-key")
            .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        test(host);
    });
}

/// Times and IDs differ from run to run.
fn steady(text: &str) -> String {
    let is_id = |word: &str| word.len() >= 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_time = |word: &str| word.starts_with("20") && word.ends_with("Z,");
    let words = text.split_inclusive([' ', '\n']);
    words.map(|word| if is_id(word.trim_end()) || is_time(word.trim_end()) { "? " } else { word }).collect()
}

fn matches(shown: &str, printed: &str) -> bool {
    let Some((start, rest)) = shown.split_once(LEFT_OUT) else { return shown == printed };
    printed.strip_prefix(start).is_some_and(|printed| {
        (0..=printed.len()).filter_map(|skipped| printed.get(skipped..)).any(|tail| matches(rest, tail))
    })
}

/// Runs each command of the page's sessions, and compares its output.
fn replay(host: &Host, page: &str) {
    let session = format!("\n{}", blocks(page, "console").collect::<String>());
    let home = host.path("home").display().to_string();
    let steps: Vec<_> = session.split("\n$ ").skip(1).collect();
    assert!(steps.len() > 3);
    for step in steps {
        let step = format!("{}\n", step.trim_end());
        let (command, shown) = step.split_once('\n').unwrap();
        // What follows a question is typed.
        let (shown, input) = match shown.strip_suffix("? o\n") {
            Some(question) => (format!("{question}? "), "echo o"),
            None => (shown.into(), "cat $ROOT/task"),
        };
        let run = host.shell(&format!("{input} > $ROOT/input; exec < $ROOT/input 2>&1\n{command}"));
        let printed = run.stdout.replace(&home, "/home/ada").replace("forge.test", "git.example.com");
        // Left-out lines may be none.
        let pattern = steady(&format!("\n{shown}")).replace("\n...\n", "\n...");
        assert!(matches(&pattern, &steady(&format!("\n{printed}"))), "$ {command}\n{printed}\nThe page has:\n{shown}");
    }
}

fn run_script(host: &Host, script: &str) -> Run {
    host.shell(&format!("set -e; exec < $ROOT/task\n{script}"))
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn the_readmes_session_runs_as_shown() {
    as_ada("echo 2 > src/price.py", |host| {
        let first = blocks(README, "sh").next().unwrap().lines().next().unwrap();
        run_script(&host, first.split_once("&& ").unwrap().1).succeeds();
        replay(&host, README);
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn the_first_day_runs_as_shown() {
    as_ada("echo 2 > src/price.py", |host| {
        replay(&host, include_str!("../docs/first-day.md"));
        assert_eq!(host.read("home/app/.env"), CANARY);
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn the_guide_to_an_eval_solves_and_grades_a_case() {
    as_ada("cat ../../answers/17 || echo hidden > note; echo 42 > result.txt", |host| {
        let host = host.file("home/app/answers/17", "42\n").file("home/app/cases/17/task.md", "Solve it.");
        let host = host.cwd("home/app/cases/17");
        let script: String = blocks(include_str!("../docs/evals.md"), "sh").collect();
        run_script(&host, &script).succeeds().prints("+hidden").prints("+++ b/result.txt");
        assert!(!host.has("home/app/cases/17/result.txt"));
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn the_guide_to_ci_gives_a_patch() {
    as_ada("echo 2 > src/price.py", |host| {
        let script: String = blocks(include_str!("../docs/ci.md"), "sh").collect();
        let script = format!("export TMPDIR=$ROOT\n{script}cat $out/changes.patch");
        run_script(&host, &script).succeeds().prints("-1\n+2\n");
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn the_guide_to_a_fleet_runs_its_roles() {
    as_ada("echo new > docs/index.md; echo 2 > src/price.py", |host| {
        let page = include_str!("../docs/fleets.md");
        let host = host.file("home/app/team.yaml", blocks(page, "yaml").next().unwrap());
        // A detached run has no input.
        let script = blocks(page, "sh").next().unwrap().replace("'update the docs'", "\"$(cat $ROOT/task)\"");
        run_script(&host, &script).succeeds().prints("+new").never_prints("+2");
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
