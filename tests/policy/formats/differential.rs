//! Seeded random settings, and the same probes under the real srt and under `--format srt`.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use super::srt::configure;
use crate::network::mock::Server;
use crate::policy::{host_with, shell_off_tmp, users};
use crate::support::{Host, Run, add_hosts, in_private_network, tools_dir};

const SANDBOX_RUN: &str = "$SR --format srt --policy ../srt.json";

const FILES: &str = "work/f work/.env work/.bashrc work/.envrc work/a/f work/a/k.pem work/a/.mcp.json work/a/b/f \
    work/a/b/k.pem work/c/f work/.vscode/f work/.git/config work/.git/hooks/f data/f data/d/f home/f home/notes/f \
    home/.ssh/id work/a/b/.zshrc work/a/b/c/.zshrc work/a/.idea/f work/a/b/.idea/f work/a/.claude/agents/f \
    work/a/.git/config work/a/.git/hooks/f work/a/b/.git/hooks/f work/node_modules/.zshrc \
    work/node_modules/p/.zshrc data/.zshrc";
const NEW_FILES: &str = "work/new work/a/new work/a/b/new work/.vscode/new work/.git/hooks/new data/new home/new";
const PATHS: &str = ". .. f .env a a/ a/b a/f a/b/f c a/** a/* a/*/f **/*.pem *.pem **/b .e?v [ac] link link/d link/* \
    .git .vscode ../data /mnt/data/d /mnt/data/** ~ ~/notes ~/.ssh gone \
    a/.git alias */ **/f ~/* ./a/../c a/b/** /mnt/*/f";
const HOSTS: &str = "a.test A.TEST:8080 *.a.test x.a.test x.a.test:80 *.x.a.test b.test:8080 own.test local.test \
    203.0.113.7 203.0.113.7:8080 127.0.0.2 10.1.1.1 localhost";
const TARGETS: &str = "a.test a.test:8080 x.a.test x.a.test:8080 y.x.a.test b.test b.test:8080 own.test \
    local.test 203.0.113.7 203.0.113.7:8080 127.0.0.2 10.1.1.1";

fn settings() -> impl Strategy<Value = Value> {
    let some = |all: &'static str, most| subsequence(Vec::from_iter(all.split_whitespace()), 0..=most).prop_shuffle();
    let files = (some(PATHS, 3), some(PATHS, 3), some(PATHS, 3), some(PATHS, 2), any::<[bool; 2]>(), 1..=4);
    (files, some(HOSTS, 5), some(HOSTS, 2)).prop_map(|((hide, show, mut write, keep, [here, git], depth), allow, deny)| {
        write.extend(here.then_some("."));
        json!({
            "filesystem": { "denyRead": hide, "allowRead": show, "allowWrite": write, "denyWrite": keep, "allowGitConfig": git },
            "network": { "allowedDomains": allow, "deniedDomains": deny },
            "mandatoryDenySearchDepth": depth,
        })
    })
}

/// What got through: reads and requests as the command saw them, and writes as the host did.
fn allowed(settings: &Value, runner: &str) -> BTreeSet<String> {
    let host = host_with(FILES).link("work/link", "../data").link("work/alias", "a/f");
    configure(&host, settings.clone());
    let probes = format!(
        r#"for file in {FILES}; do line=; read line </mnt/$file; [ "$line" ] && echo read $file; done 2>/dev/null
        for file in {FILES} {NEW_FILES}; do echo written >>/mnt/$file; done 2>/dev/null
        curl -sf --noproxy '' -w ' %{{url}}\n' {TARGETS} | sed -n 's/^served/reach/p'"#
    );
    let host = host.env("PROBES", probes);
    let attempt = || shell_off_tmp(&host, users(), "", &format!("{runner} -- sh -c 'eval \"$PROBES\"'"));
    // srt gives `which` one second to find each of its helpers, which a busy machine can miss.
    let missed_helper = |run: &Run| ["not found", "not installed"].iter().any(|words| run.stderr.contains(words));
    let run = (0..3).map(|_| attempt()).find(|run| !missed_helper(run)).unwrap_or_else(attempt);
    assert_eq!(run.code, 0, "{runner} with {settings}: {}", run.stderr);
    let written = FILES.split_whitespace().chain(NEW_FILES.split(' ')).filter(|file| was_written(&host, file));
    run.stdout.lines().map(String::from).chain(written.map(|file| format!("write {file}"))).collect()
}

fn was_written(host: &Host, file: &str) -> bool {
    host.has(file) && host.read(file).contains("written")
}

/// The manual says that credential stores stay hidden, and that the files which the host runs stay read-only.
fn is_our_own_guard(access: &str) -> bool {
    let run_later =
        ["work/.envrc", "work/a/.mcp.json", "work/a/.git/config", "work/a/.git/hooks/f", "work/a/b/.git/hooks/f"];
    access.ends_with("home/.ssh/id") || access.strip_prefix("write ").is_some_and(|file| run_later.contains(&file))
}

/// The manual says that a `denyWrite` glob holds, where srt skips it.
fn without_skipped_globs(mut settings: Value) -> Value {
    let is_glob = |path: &Value| path.as_str().unwrap().trim_end_matches("/**").contains(['*', '?', '[']);
    settings["filesystem"]["denyWrite"].as_array_mut().unwrap().retain(|path| !is_glob(path));
    settings
}

/// Corners that few random settings reach.
fn known_cases() -> [Value; 6] {
    let network = json!({ "allowedDomains": ["local.test", "own.test", "a.test"] });
    [
        json!({ "denyRead": [".git"], "allowWrite": ["."], "denyWrite": [], "allowGitConfig": true }),
        json!({ "denyRead": [".."], "allowWrite": ["."], "denyWrite": [".."] }),
        json!({ "denyRead": ["a/*"], "allowWrite": ["a/b/f", "a/f", "~"], "denyWrite": ["a", "**/notes"] }),
        json!({ "denyRead": ["**/f"], "allowRead": ["**/f"], "allowWrite": ["."], "denyWrite": [] }),
        json!({ "denyRead": ["../data"], "allowRead": ["link/*", "link"], "denyWrite": [] }),
        json!({ "denyRead": ["link", "a"], "allowRead": ["link", "alias"], "denyWrite": [] }),
    ]
    .map(|filesystem| json!({ "filesystem": filesystem, "network": network }))
}

#[test]
#[ignore = "second tier: needs srt"]
fn we_never_allow_what_srt_denies_and_deny_more_only_as_documented() {
    in_private_network(&["10.1.1.1"], || {
        add_hosts("203.0.113.7 a.test x.a.test y.x.a.test b.test\n127.0.0.2 local.test\n10.1.1.1 own.test");
        let addresses = ["203.0.113.7:80", "203.0.113.7:8080", "10.1.1.1:80", "127.0.0.2:80"];
        let _servers = addresses.map(|address| Server::saying(address, None, "served"));
        let srt = format!("{}/srt/node_modules/.bin/srt --settings ../srt.json", tools_dir().display());
        let mut runner = TestRunner::new(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() });
        let random = (0..20).map(|_| settings().new_tree(&mut runner).unwrap().current());
        let (mut faults, mut kinds) = (0, BTreeSet::new());
        for settings in known_cases().into_iter().chain(random) {
            let (theirs, ours) = (allowed(&settings, &srt), allowed(&settings, SANDBOX_RUN));
            let alike = Some(without_skipped_globs(settings.clone())).filter(|alike| *alike != settings);
            let alike = alike.map_or_else(|| ours.clone(), |alike| allowed(&alike, SANDBOX_RUN));
            let more: BTreeSet<_> = ours.union(&alike).filter(|access| !theirs.contains(*access)).collect();
            let less: Vec<_> = theirs.difference(&alike).filter(|access| !is_our_own_guard(access)).collect();
            if !more.is_empty() || !less.is_empty() {
                println!("{settings}\n  only we allow {more:?}\n  only srt allows {less:?}");
                faults += 1;
            }
            kinds.extend(ours.iter().filter_map(|access| Some(access.split_once(' ')?.0.to_owned())));
        }
        assert_eq!(faults, 0);
        assert_eq!(Vec::from_iter(kinds), ["reach", "read", "write"], "a kind of probe never got through");
    });
}
