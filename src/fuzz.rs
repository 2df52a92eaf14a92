//! What must hold of each parser for any input. The targets in `fuzz/` call these, and so does a seeded test.
#![allow(missing_docs)]

use std::io::Cursor;
use std::path::Path;

use crate::bridge::update::Update;
use crate::bridge::{packets, sign};
use crate::error::Error;
use crate::host::git::{config, index::Index, layout};
use crate::host::mounts;
use crate::host::second_mounts::SecondMounts;
use crate::net::{decode, graphql, hosted, socks};
use crate::origin::Origin;
use crate::plan::bridge::Pushable;
use crate::plan::network::{Pattern, Readings, RequestRule, Target};
use crate::policy::Place;
pub use crate::policy::fuzz::{foreign, policy};
use crate::session::control::messages::{Ask, MAX_ASK_BYTES, Request};

/// An error may quote its input, but not so that a terminal obeys it.
pub(crate) fn assert_printable(error: &Error) {
    let text = error.to_string();
    assert!(text.lines().count() <= 3 && !text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

pub fn hosts(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    match Pattern::parse(text) {
        Ok(pattern) => assert_eq!(Pattern::parse(&pattern.to_string()), Ok(pattern)),
        Err(error) => assert_printable(&error),
    }
    match Target::parse(text) {
        Ok(target) => assert!(Pattern::parse(&target.to_string()).unwrap().covers(&target)),
        Err(error) => assert_printable(&error),
    }
}

/// `input` is what a client sends, and then what an upstream proxy does.
pub fn socks(input: &[u8]) {
    let peer = |sent: &[u8]| tokio::io::join(Cursor::new(sent.to_vec()), Vec::new());
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        if let Ok(target) = socks::accept(&mut peer(input)).await {
            // The host that was checked is the one that an upstream proxy is asked for.
            let mut upstream = peer(&[socks::VERSION, 0]);
            let _ = socks::request(&mut upstream, &target, None).await;
            assert_eq!(socks::accept(&mut peer(upstream.writer())).await.unwrap(), target);
        }
        let target = Target::parse("api.test:443").unwrap();
        let _ = socks::request(&mut peer(input), &target, Some(("user", "password"))).await;
    });
}

/// `input` is a request rule, and on its second line a path.
pub fn requests(input: &[u8]) {
    let Some((rule, path)) = str::from_utf8(input).ok().and_then(|text| text.split_once('\n')) else { return };
    match RequestRule::parse(rule, &Origin::Flag("--allow-request")) {
        Ok(rule) => assert!(rule.may_have(&Readings::of(path)) || !rule.surely_has(&Readings::of(path))),
        Err(error) => assert_printable(&error),
    }
}

/// `input` is a request's body.
pub fn bodies(input: &[u8]) {
    const LIMIT: usize = 1 << 16;
    for encoding in ["gzip", "deflate", "zstd"] {
        assert!(decode::decode(encoding.as_bytes(), input, LIMIT).is_none_or(|plain| plain.len() <= LIMIT));
    }
    if let Ok(text) = str::from_utf8(input) {
        let call = serde_json::json!([{ "query": text }]).to_string();
        assert_eq!(graphql::in_document(text), graphql::in_json(call.as_bytes()));
    }
    let _ = graphql::in_json(input);
    let shapes = crate::policy::data::load!("hosted-tools.json").unwrap();
    if let Ok((body, _)) = hosted::strip(&shapes, input) {
        assert!(hosted::strip(&shapes, &body).is_ok_and(|(_, removed)| removed.is_empty()));
    }
}

/// `input` is a pointer file, a config file and an index. A command can write all three.
pub fn git(input: &[u8]) {
    if let Some(path) = layout::parse_pointer(input, "gitdir: ").map(|path| path.as_os_str().as_encoded_bytes()) {
        assert!(!path.is_empty() && !path.contains(&0) && !path.ends_with(b"\n"));
    }
    for entry in config::parse(input).unwrap_or_default() {
        let written = [b"[a]\nb = ", &config::quote(&entry.value)[..]].concat();
        assert_eq!(config::parse(&written).unwrap()[0].value, entry.value);
    }
    if input.starts_with(b"DIRC") {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("index"), input).unwrap();
        match Index::read(directory.path()) {
            Ok(index) => {
                assert!(index.paths().all(|path| index.tracks(path)));
                let nested = Index::read_nested(directory.path()).unwrap();
                assert!(index.gitlinks().eq(nested.gitlinks()) && index.folded().eq(nested.folded()));
            }
            Err(error) => assert_printable(&error),
        }
    }
}

/// `input` is what the command sends to `ask`'s socket, and what a client sends on the control channel.
pub fn control(input: &[u8]) {
    let is_plain = |text: &str| !text.contains(char::is_control);
    match Ask::parse(input) {
        Ok(Ask { change, why }) => {
            assert!(is_plain(&why) && is_plain(&change.flags()) && input.len() <= MAX_ASK_BYTES);
            assert!(change.paths().all(|path| path.starts_with('/') && !path.contains("/../")));
        }
        Err(error) => assert_printable(&error),
    }
    if let Some(Request::Update { change, .. }) = Request::parse(input) {
        assert!(is_plain(&change.flags()));
        change.document(Place::Flag, false).err().iter().for_each(assert_printable);
    }
}

/// `input` is what a command sends as a push, and what it asks to have signed.
pub fn push(input: &[u8]) {
    assert!(sign::kind(input).is_none() || input.starts_with(b"tree ") || input.starts_with(b"object "));
    let mut rest = input;
    let Ok(update) = Update::read(&mut rest) else { return };
    assert!(std::io::copy(&mut update.pack(&mut rest), &mut std::io::sink()).is_ok());
    let (written, pushable) = (update.written(), Pushable { all_but_default: true, globs: Vec::new() });
    assert_eq!(Update::read(&mut &written[..]).unwrap(), update);
    let refusals = pushable.judge(&update.changes(), || Ok::<_, ()>(vec!["refs/heads/main".into()])).unwrap();
    // What the server would get is read again, as loosely as any server might.
    let mut sent = &written[..];
    let lines = std::iter::from_fn(|| packets::line(&mut sent).unwrap()).filter(|line| !line.starts_with("shallow "));
    for (line, _) in lines.zip(refusals).filter(|(_, refusal)| refusal.is_none()) {
        let words: Vec<_> = line.split(|c: char| c == '\0' || c.is_ascii_whitespace()).collect();
        assert!(words[1].contains(|digit| digit != '0') && !words.contains(&"push-options"));
        assert!(words[2].starts_with("refs/heads/") && words[2] != "refs/heads/main" && !words[2].contains(".."));
    }
}

pub fn mountinfo(input: &[u8]) {
    let table = mounts::parse(input);
    let second = SecondMounts::of(&table, |layer| Some(layer.into()));
    for mount in table.iter().take(20) {
        assert_eq!(second.all_paths(&mount.point)[0], mount.point);
        assert!(second.showing_parts(&mount.point).all(|(part, _)| part.starts_with(&mount.point)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{RngSeed, TestRunner};

    use super::*;

    /// Runs `check` on the target's seeds, which hold every input that once broke it, and on edits of them.
    fn holds(target: &str, check: fn(&[u8])) {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(target);
        let mut seeds: Vec<_> = directory.read_dir().unwrap().flat_map(|it| std::fs::read(it?.path())).collect();
        seeds.sort();
        seeds.iter().for_each(|seed| check(seed));
        let byte = prop_oneof![any::<u8>(), select(&b"\"{}[],:.*$~/\\-&!0 \n\x1b"[..])];
        let edits = vec((any::<Index>(), 0..4usize, vec(byte, 0..3)), 1..3);
        let settings = ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
        let outcome = TestRunner::new(settings).run(&(select(seeds), edits), |(mut input, edits)| {
            for (at, length, bytes) in edits {
                let start = at.index(input.len() + 1);
                input.splice(start..input.len().min(start + length), bytes);
            }
            check(&input);
            Ok(())
        });
        outcome.unwrap();
    }

    #[test]
    fn native_policies() {
        holds("policy", policy);
    }

    #[test]
    fn foreign_policies() {
        holds("foreign", foreign);
    }

    #[test]
    fn host_patterns() {
        holds("hosts", hosts);
    }

    #[test]
    fn socks_messages() {
        holds("socks", socks);
    }

    #[test]
    fn request_rules() {
        holds("requests", requests);
    }

    #[test]
    fn request_bodies() {
        holds("bodies", bodies);
    }

    #[test]
    fn git_files() {
        holds("git", git);
    }

    #[test]
    fn control_messages() {
        holds("control", control);
    }

    #[test]
    fn pushes() {
        holds("push", push);
    }

    #[test]
    fn mount_tables() {
        holds("mountinfo", mountinfo);
    }
}
