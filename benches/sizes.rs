//! What a lived-in home and a large repository cost, beside empty ones.
//!
//!     cargo bench --bench sizes [-- home | repositories | roles | copies | files | idle]
//!
//! As root it measures as an unprivileged user.

mod rounds;
#[path = "../tests/support/mod.rs"]
#[allow(unused_imports)]
mod support;

use std::process::Command;
use std::time::Duration;

use rounds::{compare, line, ours, tree};
use serde_json::{Map, json};
use support::{Host, binary, is_root};

const CLAUDE: [&str; 3] = ["-q", "--agent", "claude-code"];

fn main() {
    let cases: [rounds::Case; _] = [
        ("home", home),
        ("repositories", repositories),
        ("roles", roles),
        ("copies", copies),
        ("files", files),
        ("idle", idle),
    ];
    if is_root() { rounds::run_again_unprivileged() } else { rounds::run(&cases) }
}

fn home() {
    let (empty, lived_in) = (empty(), lived_in());
    let hosts = [("an empty home", &empty), ("lived in", &lived_in)];
    launches("a plain command", &[], hosts, 41);
    launches("Claude's profile", &CLAUDE, hosts, 41);
    let [few, many] = [500, 5000].map(linked_skills);
    launches("Claude's profile with linked skills", &CLAUDE, [("500", &few), ("5,000", &many)], 5);
    remove([lived_in, few, many]);
}

fn repositories() {
    let (empty, [few, many], worktrees) = (empty(), [20, 200].map(submodules), empty());
    worktrees.shell("for name in $(seq 200); do git worktree add -q ../trees/$name; done").succeeds();
    launches("`true`", &[], [("no others", &empty), ("200 submodules", &many), ("200 worktrees", &worktrees)], 21);
    launches("`true` among submodules", &[], [("20", &few), ("200", &many)], 11);
    remove([many, worktrees]);
}

fn roles() {
    let host = empty();
    let check = |count: usize| {
        let role = |index| {
            host.write(format!("roles/{index}/notes"), "");
            (format!("r{index}"), json!({"filesystem": {"allowWrite": [host.path(format!("roles/{index}"))]}}))
        };
        host.write(format!("{count}.json"), json!({ "roles": Map::from_iter((0..count).map(role)) }).to_string());
        line(&host, binary(), &["check", "--policy", &format!("../{count}.json")])
    };
    compare("`check` of roles", vec![("30", check(30)), ("300", check(300))], 5);
}

fn copies() {
    let hosts = [3000, 30_000].map(|files| committed(tree(files)));
    let [few, many] = hosts.each_ref();
    launches("a workspace copy", &["-q", "--workspace-mode", "copy"], [("3,000 files", few), ("30,000", many)], 3);
    let script = ["-c", "exec \"$0\" -q --state-dir ../state-$$ --snapshot -- true"];
    let [few, many] = hosts.each_ref().map(|host| {
        let mut first = line(host, "sh", &script);
        first.arg(binary());
        first
    });
    compare("the first snapshot", vec![("3,000 files", few), ("30,000", many)], 3);
    remove(hosts);
}

fn files() {
    let (empty, large) = (empty(), committed(tree(100_000)));
    launches("`true` among tracked files", &[], [("one", &empty), ("100,000", &large)], 101);
    let search = ["grep", "-rc", "--exclude-dir=.git", "line", "."];
    let beside_bare = |inside: Command| vec![("bare", line(&large, search[0], &search[1..])), ("inside", inside)];
    compare("`grep -r` over 100,000 files", beside_bare(ours(&large, &[], &search)), 9);
    compare("the same with `--trace`", beside_bare(ours(&large, &["-q", "--trace"], &search)), 3);
    remove([large]);
}

fn idle() {
    let (plain, lived_in, submodules) = (empty(), lived_in(), submodules(20));
    let ways = [
        ("a plain command", &plain, ""),
        ("Claude's profile", &lived_in, &CLAUDE.join(" ")),
        ("20 submodules", &submodules, ""),
    ];
    let runs = ways.map(|(name, host, flags)| (name, host.spawn(&format!("{flags} -- sleep 60"))));
    std::thread::sleep(Duration::from_secs(3));
    let before = runs.each_ref().map(|(_, run)| run.wake_ups());
    std::thread::sleep(Duration::from_secs(3));
    println!("\nwake-ups of an idle run in 3 s");
    runs.iter().zip(before).for_each(|((name, run), before)| println!("  {name:<16} {:9}", run.wake_ups() - before));
}

fn launches<const N: usize>(title: &str, flags: &[&str], hosts: [(&str, &Host); N], rounds: usize) {
    // Otherwise the first rounds would pay for writing the fixtures out.
    nix::unistd::syncfs(std::fs::File::open(hosts[0].1.path("")).unwrap()).unwrap();
    compare(title, hosts.map(|(name, host)| (name, ours(host, flags, &["true"]))).into(), rounds);
}

/// Many at a time, since each removal may wait for the disk.
fn remove<const N: usize>(hosts: [Host; N]) {
    let script = r#"cd /; each() { xargs -0 -r -P 16 -n 200 "$@"; }; find "$ROOT" ! -type d -print0 | each rm -f
        for _ in 1 2; do find "$ROOT" -mindepth 2 -type d -empty -print0 | each rmdir; done"#;
    hosts.iter().for_each(|host| _ = host.shell(script));
}

fn empty() -> Host {
    Host::new().env("ANTHROPIC_API_KEY", "made-up").file("work/README", "text").repository()
}

fn committed(host: Host) -> Host {
    host.shell("git add -A && git -c gc.auto=0 commit -q -m files").succeeds();
    host
}

/// 40 `PATH` entries of five scripts each, 500 skills, 500 plugins and a `~/.claude.json` of 2 MB.
fn lived_in() -> Host {
    let script = |host: Host, index| host.executable(&format!("home/tools/{}/bin/tool{index}", index / 5), "#!/bin/sh");
    let host = (0..200).fold(empty(), script);
    let (mut installed, mut enabled, mut projects) = (Map::new(), Map::new(), Map::new());
    for index in 0..500 {
        let (name, plugin) = (format!("p{index}@market"), format!("home/.claude/plugins/cache/market/p{index}/1.0.0"));
        host.write(format!("home/.claude/skills/s{index}/SKILL.md"), "Do it.");
        host.write(format!("{plugin}/.claude-plugin/plugin.json"), json!({ "name": name }).to_string());
        installed.insert(name.clone(), json!([{"scope": "user", "installPath": host.path(plugin)}]));
        enabled.insert(name, true.into());
        let history = vec![json!({"display": "Look at the failing test. ".repeat(6), "pastedContents": {}}); 20];
        projects.insert(format!("/src/{index}"), json!({"allowedTools": [], "mcpServers": {}, "history": history}));
    }
    host.write("home/.claude/plugins/installed_plugins.json", json!({ "plugins": installed }).to_string());
    host.write("home/.claude/settings.json", json!({ "enabledPlugins": enabled }).to_string());
    host.write("home/.claude.json", json!({ "projects": projects }).to_string());
    let tools = (0..40).map(|index| host.path(format!("home/tools/{index}/bin")));
    let path = std::env::join_paths(tools.chain(["/usr/local/bin", "/usr/bin", "/bin"].map(Into::into))).unwrap();
    host.env("PATH", path)
}

fn linked_skills(count: usize) -> Host {
    (0..count).fold(empty(), |host, index| {
        let kept = host.path(format!("home/skills/{index}"));
        host.file(kept.join("SKILL.md"), "Do it.").link(&format!("home/.claude/skills/{index}"), kept)
    })
}

/// The first is added by git, and the others are copies of it, which is far quicker.
fn submodules(count: usize) -> Host {
    let host = empty().env("COUNT", count.to_string());
    let script = r#"set -e; git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library m/1
        for name in $(seq 2 $COUNT); do
            cp -a .git/modules/m/1 .git/modules/m/$name; cp -a m/1 m/$name
            sed -i "s#m/1#m/$name#" .git/modules/m/$name/config m/$name/.git
            printf '[submodule "m/%s"]\n\tpath = m/%s\n\turl = ../library\n' $name $name >>.gitmodules
        done
        git add -A; git submodule -q init"#;
    host.shell(script).succeeds();
    committed(host)
}
