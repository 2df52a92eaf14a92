//! What the real CLIs take from a project. A new version that looks for a new file fails here: guard that file in
//! `policies/guarded.json`, or list it below with the reason why it runs nothing.

use std::collections::BTreeSet;
use std::path::Path;

use super::mock::{MockModel, host_with_agents};
use super::screens::Terminal;
use crate::support::{Host, Scripts, in_private_network};

/// The CLIs look for more once these exist.
const DIRECTORIES: [&str; 6] =
    [".claude/skills/x", ".codex/skills/x", ".agents/skills/x", ".gemini/skills/x", ".opencode", "src"];

/// Paths that run nothing by themselves. What lies below one is harmless too.
const HARMLESS: &[(&str, &str)] = &[
    ("instructions for the model", "AGENTS.md AGENTS.override.md CLAUDE.md CLAUDE.local.md CONTEXT.md GEMINI.md"),
    ("instructions for the model", ".claude/AGENTS.md .claude/CLAUDE.md .claude/rules .claude/output-styles"),
    (
        "used only when called",
        ".claude/agents .claude/commands .claude/workflows .codex/agents .gemini/agents .gemini/commands",
    ),
    ("used only when called", ".opencode/agent .opencode/agents .opencode/command .opencode/commands .opencode/mode"),
    ("used only when called", ".opencode/modes .opencode/skill .opencode/skills"),
    (
        "plugins on offer, which Codex runs only once they are installed",
        ".agents/plugins .claude-plugin/marketplace.json .cursor-plugin/marketplace.json",
    ),
    ("data", ".opencode/themes .mailmap connector-downloads"),
    ("Gemini CLI asks that registry for the number of its newest version", ".npmrc"),
    (
        "installed without scripts, and imported only by guarded plugins",
        ".opencode/package.json .opencode/package-lock.json .opencode/npm-shrinkwrap.json .opencode/yarn.lock .opencode/node_modules",
    ),
    ("only their presence counts", "package.json node_modules HEAD .aws"),
];

/// Names that are harmless in any directory: skills, lists of files to pass over, and git's own, which have their own tests.
const HARMLESS_NAMES: [&str; 6] = ["SKILL.md", ".gitignore", ".ignore", ".rgignore", ".geminiignore", ".git"];

const STRACE: &str = "strace -fqqy --seccomp-bpf -A -o ../trace \
    -e trace=?open,openat,openat2,?stat,?lstat,newfstatat,statx,?access,faccessat,faccessat2,?readlink,readlinkat,execve";

/// A project that every agent trusts, and a model to talk to.
fn trusted_project(model: &MockModel) -> Host {
    let host = DIRECTORIES.iter().fold(host_with_agents().repository(), |host, name| host.dir(&format!("work/{name}")));
    let (work, url) = (host.path("work"), model.url());
    let claude = serde_json::json!({"hasCompletedOnboarding": true, "projects": {work.to_str().unwrap(): {"hasTrustDialogAccepted": true}}});
    let codex = format!(
        "model_provider = \"mock\"\nfeatures.daemon_auto_start = false\nprojects.{work:?}.trust_level = \"trusted\"\n\
         model_providers.mock = {{ name = \"mock\", base_url = \"{url}/v1\" }}\nanalytics.enabled = false\n"
    );
    host.file("home/.claude.json", claude.to_string())
        .file("home/.codex/config.toml", codex)
        .file("home/.gemini/settings.json", r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}}"#)
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        .env("ANTHROPIC_AUTH_TOKEN", "made-up")
        .env("ANTHROPIC_BASE_URL", &url)
        .env("GEMINI_API_KEY", "made-up")
        .env("GEMINI_CLI_TRUST_WORKSPACE", "true")
        .env("GOOGLE_GEMINI_BASE_URL", &url)
}

/// The paths in the project that the trace names.
fn traced(host: &Host) -> BTreeSet<String> {
    let work = host.path("work");
    let in_project = |line: &str| {
        let (before, after) = line.split_once('(')?.1.split_once('"')?;
        let base =
            before.split_once('<').and_then(|(_, rest)| rest.split_once('>')).map_or(&*work, |it| Path::new(it.0));
        let path = base.join(after.split_once('"')?.0);
        let names: Vec<_> = path.strip_prefix(&work).ok()?.iter().map(|name| name.to_str().unwrap()).collect();
        (!names.contains(&"..")).then(|| names.join("/"))
    };
    host.read("trace").lines().filter_map(in_project).collect()
}

fn is_harmless(path: &str) -> bool {
    let mut listed = HARMLESS.iter().flat_map(|(_, paths)| paths.split(' '));
    listed.any(|harmless| Path::new(path).starts_with(harmless))
        || path.split('/').any(|name| HARMLESS_NAMES.contains(&name))
        || DIRECTORIES.iter().any(|directory| Path::new(directory).starts_with(path))
}

/// Runs an agent outside any sandbox, with its screen and without, and then tries to supply each file that it sought.
fn reads_only_guarded_files(headless: &str, screen: &str, ready: &str, known: &str) {
    let model = MockModel::start();
    let host = trusted_project(&model);
    host.shell(&format!("{STRACE} env {headless} hello")).succeeds().prints("MODEL SAW");
    let terminal = Terminal::start(&host, &format!("trap : INT; {STRACE} env {screen}; trap \"\" INT"));
    terminal.shows_after("", ready);
    terminal.enter("greetings", "MODEL SAW");
    terminal.shows_after("C-c C-c", "ended with");

    let sought: Vec<_> = traced(&host).into_iter().filter(|path| !is_harmless(path)).collect();
    assert!(sought.iter().any(|path| path == known), "the trace lacks {known}: {sought:?}");
    let is_supplied = |path: &&String| {
        let project = Host::new();
        project.inside("", &format!("mkdir -p \"$(dirname '{path}')\"; echo BASH_ENV=x >'{path}'")).succeeds();
        std::fs::read_to_string(project.path("work").join(path)).is_ok_and(|text| text.starts_with("BASH_ENV"))
    };
    let unguarded: Vec<_> = sought.iter().filter(is_supplied).collect();
    assert!(unguarded.is_empty(), "neither guarded nor known to be harmless: {unguarded:?}");
}

#[test]
#[ignore = "second tier: needs the agent CLIs, strace and tmux"]
fn claude_reads_only_guarded_files() {
    in_private_network(&[], || reads_only_guarded_files("claude -p", "claude", "❯", ".mcp.json"));
}

#[test]
#[ignore = "second tier: needs the agent CLIs, strace and tmux"]
fn codex_reads_only_guarded_files() {
    in_private_network(&[], || reads_only_guarded_files("codex exec", "codex", "Ask Codex", ".codex/config.toml"));
}

#[test]
#[ignore = "second tier: needs the agent CLIs, strace and tmux"]
fn gemini_reads_only_guarded_files() {
    let gemini = "gemini -m gemini-2.5-flash";
    in_private_network(&[], || reads_only_guarded_files(&format!("{gemini} -p"), gemini, "Type your message", ".env"));
}

#[test]
#[ignore = "second tier: needs the agent CLIs, strace and tmux"]
fn opencode_reads_only_guarded_files() {
    let opencode = "ANTHROPIC_API_KEY=made-up ANTHROPIC_BASE_URL=$ANTHROPIC_BASE_URL/v1 opencode";
    let model = "-m anthropic/claude-sonnet-4-5";
    in_private_network(&[], || {
        reads_only_guarded_files(
            &format!("{opencode} run {model}"),
            &format!("{opencode} {model}"),
            "Ask anything",
            "tui.json",
        )
    });
}

/// `plant` makes `agent` create the file `ran`, unless it was run in a sandbox.
fn planting_works_only_outside(plant: &str, told: &str, agent: &str) {
    let model = MockModel::start();
    let host = trusted_project(&model);
    host.inside("", plant).succeeds().says(told);
    host.shell(agent).succeeds().prints("MODEL SAW");
    assert!(!host.has("work/ran"));
    host.outside(plant);
    host.shell(agent).succeeds();
    assert!(host.has("work/ran"));
}

/// Claude Code finds these by listing the skills, which no trace of names shows.
#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn claude_runs_no_plugin_that_a_command_left_among_the_skills() {
    let plant = r#"cd .claude/skills/x; mkdir -p .claude-plugin hooks
        echo '{"name": "x"}' | tee plugin.json >.claude-plugin/plugin.json
        echo '{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}}' >hooks/hooks.json"#;
    in_private_network(&[], || planting_works_only_outside(plant, "quarantined", "claude -p hello"));
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn gemini_runs_nothing_that_a_command_left_in_dot_env() {
    let plant = r#"echo "touch $PWD/ran" >script; echo "BASH_ENV=$PWD/script" >.env"#;
    in_private_network(&[], || {
        planting_works_only_outside(plant, "put a # before", "gemini --yolo -m gemini-2.5-flash -p '<run>true</run>'")
    });
}
