//! Large policies, large trees and many runs work. How fast they do is in `benches/`.

use crate::support::{CANARY, Host};

#[test]
fn ten_thousand_denied_files() {
    let host = Host::new().file("work/open", "A");
    let files: Vec<_> = (0..10_000).map(|index| format!("d{}/k{index}", index % 100)).collect();
    files.iter().for_each(|file| host.write(format!("work/{file}"), CANARY));
    host.write("p.json", serde_json::json!({ "filesystem": { "denyRead": files } }).to_string());
    host.run("-- sh -c 'grep -rl canary . | wc -l'").prints_exactly("10000\n");
    // Under the usual limit on descriptors.
    host.shell("ulimit -n 1024; $SR --policy ../p.json -- grep -rs -e canary -e A .").prints_exactly("./open:A\n");
}

#[test]
fn many_globs_over_a_tree_with_a_link_loop() {
    let host = Host::new().link("work/a/loop", "..").link("work/a/self", "self");
    (0..15).for_each(|index| host.write(format!("work/a/b{index}/k.e{index}"), CANARY));
    let globs: String = (0..15).map(|index| format!("--deny-read '**/*.e{index}' ")).collect();
    super::assert_hidden(&host, "", &globs, "grep -rs canary .");
}

#[test]
fn five_hundred_runs_at_once_leave_nothing_behind() {
    let host = Host::new().file("work/k", CANARY).repository().dir("gate");
    let listing = "find $ROOT ! -path '*/gate/*' | sort; cat /proc/self/mountinfo";
    let before = host.shell(listing).stdout;
    // Each waits for the lock, so all are inside at the same time.
    let gate = std::fs::File::create(host.path("gate/lock")).unwrap();
    gate.lock().unwrap();
    let run = |index| {
        host.spawn(&format!(
            "-q --deny-read k --allow-write ../gate -- sh -c ': > ../gate/{index}; exec flock -s ../gate/lock true'"
        ))
    };
    let (_, most) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).unwrap();
    nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE, most, most).unwrap();
    let runs: Vec<_> = (0..500).map(run).collect();
    (0..500).for_each(|index| host.wait_for(&format!("gate/{index}")));
    gate.unlock().unwrap();
    for run in runs {
        run.wait().succeeds().says_nothing();
    }
    host.shell(listing).prints_exactly(&before);
}
