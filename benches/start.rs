//! Starting a sandbox, beside bubblewrap, srt, ripgrep and the bare command.
//!
//!     cargo bench --bench start [-- plain | exec | denies | globs | crowd]
//!
//! As root it measures twice: as root, then as an unprivileged user.

mod rounds;
#[path = "../tests/support/mod.rs"]
#[allow(unused_imports)]
mod support;

use std::process::Command;
use std::time::Instant;

use rounds::{compare, line, ours, tree};
use serde_json::json;
use support::{Host, baseline, is_root, tools_dir};

fn main() {
    let cases: [rounds::Case; _] =
        [("plain", plain), ("exec", exec), ("denies", denies), ("globs", globs), ("crowd", crowd)];
    rounds::run(&cases);
    if is_root() {
        rounds::run_again_unprivileged();
    }
}

fn plain() {
    let host = Host::new().file("work/README", "text").repository();
    let mut ways = vec![
        ("bubblewrap", bubblewrap(&host, &[], &["true"])),
        ("sandbox-run", ours(&host, &[], &["true"])),
        ("with a flag", ours(&host, &["--allow-read", "README"], &["true"])),
        ("with the proxy", ours(&host, &["--allow-host", "api.test"], &["true"])),
        ("bare", line(&host, "/usr/bin/true", &[])),
    ];
    if let Some(earlier) = baseline() {
        ways.push(("baseline", line(&host, &earlier, &["--", "true"])));
        ways.push(("with its proxy", line(&host, &earlier, &["--allow-host", "api.test", "--", "true"])));
    }
    compare("`true` in a git repository", ways, 501);
    compare("the same", vec![("bubblewrap", bubblewrap(&host, &[], &["true"])), ("srt", srt(&host))], 11);
}

fn exec() {
    let host = Host::new().file("work/README", "text").repository();
    host.run("--detach --name bench --timeout 10m").succeeds();
    let ways = vec![("a launch", ours(&host, &[], &["true"])), ("exec", ours(&host, &["exec", "bench"], &["true"]))];
    compare("`true` in a running sandbox", ways, 501);
    host.run("stop bench").succeeds();
}

fn denies() {
    let host = Host::new().repository();
    let files: Vec<_> = (0..10_000).map(|index| format!("d{}/k{index}", index / 100)).collect();
    files.iter().for_each(|file| host.write(format!("work/{file}"), "secret"));
    host.write("1000.json", json!({ "filesystem": { "denyRead": files[..1000] } }).to_string());
    host.write("10000.json", json!({ "filesystem": { "denyRead": files } }).to_string());
    let (few, many) = (["--policy", "../1000.json"], ["--policy", "../10000.json"]);
    let ways = vec![("bubblewrap", bubblewrap(&host, &few, &["true"])), ("sandbox-run", ours(&host, &few, &["true"]))];
    compare("1,000 denied files", ways, 15);
    compare(
        "10,000 against 1,000",
        vec![("1,000", ours(&host, &few, &["true"])), ("10,000", ours(&host, &many, &["true"]))],
        21,
    );
}

fn globs() {
    let host = tree(100_000);
    let fifteen: Vec<_> = (0..15).map(|index| format!("--deny-read=**/*.e{index}")).collect();
    let fifteen: Vec<_> = ["-q"].into_iter().chain(fifteen.iter().map(String::as_str)).collect();
    let ways = vec![
        ("rg --files", line(&host, "rg", &["--files"])),
        ("**/.env", ours(&host, &["--deny-read", "**/.env"], &["true"])),
        ("15 globs", ours(&host, &fifteen, &["true"])),
        ("no glob", ours(&host, &[], &["true"])),
    ];
    compare("globs over 100,000 files", ways, 21);
}

fn crowd() {
    let host = Host::new().file("work/.env", "secret").repository();
    let listing = || host.shell("find .. | sort").stdout;
    let before = listing();
    println!("\n500 runs at once in one workspace");
    let flags = ["-q", "--deny-read", ".env"];
    for (name, mut command) in
        [("bubblewrap", bubblewrap(&host, &flags, &["true"])), ("sandbox-run", ours(&host, &flags, &["true"]))]
    {
        let start = Instant::now();
        let runs: Vec<_> = (0..500).map(|_| command.spawn().unwrap()).collect();
        let failed = runs.into_iter().map(|mut run| run.wait().unwrap()).filter(|status| !status.success()).count();
        let left = if listing() == before { "nothing" } else { "SOMETHING" };
        println!("  {name:<16} {:9.2} s  {failed} failed, {left} left behind", start.elapsed().as_secs_f64());
    }
}

/// With the namespaces and the mounts that `explain` lists for `flags`.
fn bubblewrap(host: &Host, flags: &[&str], command: &[&str]) -> Command {
    let plan = host.run(&format!("explain --json {}", flags.join(" "))).json();
    let mut words = vec!["--unshare-all", "--unshare-user", "--die-with-parent", "--dev", "/dev", "--proc", "/proc"];
    for file in plan["files"].as_array().unwrap().iter().skip(1) {
        let path = file["path"].as_str().unwrap();
        words.extend(match file["access"].as_str().unwrap() {
            _ if path.starts_with("/dev") || path == "/proc" => vec![],
            "read" => vec!["--ro-bind", path, path],
            "write" => vec!["--bind", path, path],
            "link" => vec!["--symlink", file["source"].as_str().unwrap(), path],
            "hidden" if !std::path::Path::new(path).is_dir() => vec!["--ro-bind", "/dev/null", path],
            // A plain file, which costs us no mount either.
            "generated" => vec![],
            _ => vec!["--tmpfs", path],
        });
    }
    line(host, "/usr/bin/bwrap", &[&words, &["--"][..], command].concat())
}

fn srt(host: &Host) -> Command {
    let files = json!({ "denyRead": [], "allowWrite": ["."], "denyWrite": [] });
    host.write(
        "srt.json",
        json!({ "network": { "allowedDomains": [], "deniedDomains": [] }, "filesystem": files }).to_string(),
    );
    line(host, tools_dir().join("srt/node_modules/.bin/srt"), &["--settings", "../srt.json", "--", "true"])
}
