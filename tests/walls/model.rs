//! For random trees and rules, real reads and writes agree with a simple model of the precedence, and with `why`.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::Host;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flag {
    AllowRead,
    AllowWrite,
    DenyRead,
    DenyWrite,
    Protect,
}
use Flag::*;

type Rule = (Flag, String);

/// Whether each file can be read, and written. `None` if the rules are refused.
type Rights = Option<Vec<(bool, bool)>>;

fn holds(directory: &str, path: &str) -> bool {
    std::path::Path::new(path).starts_with(directory)
}

fn model(files: &[String], rules: &[Rule]) -> Rights {
    let sealed = |path: &str| rules.iter().any(|(flag, root)| *flag == Protect && holds(root, path));
    if sealed("work") || rules.iter().any(|(flag, path)| matches!(flag, AllowRead | AllowWrite) && sealed(path)) {
        return None;
    }
    let rules = [rules, &[(AllowWrite, "work".into())]].concat();
    let deepest = |flags: &[Flag], file: &str| {
        rules.iter().filter(|(flag, path)| flags.contains(flag) && holds(path, file)).map(|(_, path)| path.len()).max()
    };
    let rights = |file: &String| {
        let read = deepest(&[AllowRead, AllowWrite], file) > deepest(&[DenyRead], file);
        let write = deepest(&[AllowWrite], file) > deepest(&[DenyRead, DenyWrite], file);
        (read && !sealed(file), write && !sealed(file))
    };
    Some(files.iter().map(rights).collect())
}

fn flags(rules: &[Rule]) -> String {
    let names = ["--allow-read", "--allow-write", "--deny-read", "--deny-write", "--protect"];
    rules.iter().map(|(flag, path)| format!("{} $ROOT/{path} ", names[*flag as usize])).collect()
}

/// A write only counts if it reaches the host's file, and a read only if it gives that file's text.
fn observed(host: &Host, engine: &str, files: &[String], rules: &[Rule]) -> Rights {
    files.iter().for_each(|file| host.write(file, "text\n"));
    let probe = r#"for f; do x=; read x < ../$f; echo "$x"; echo more >> ../$f; done 2> /dev/null; true"#;
    let run = host.run(&format!("{engine} {} -- sh -c '{probe}' sh {}", flags(rules), files.join(" ")));
    let reads = (!run.was_refused()).then(|| run.succeeds().stdout.lines())?;
    Some(reads.zip(files).map(|(text, file)| (text == "text", host.read(file) != "text\n")).collect())
}

fn asked(host: &Host, file: &str, rules: &[Rule]) -> (bool, bool) {
    ["", "--write"].map(|right| host.run(&format!("why {right} {} ../{file}", flags(rules))).code == 0).into()
}

/// Files, rules on them and on the directories above them, the same rules shuffled, and one more deny.
fn cases() -> impl Strategy<Value = (Vec<String>, Vec<Rule>, Vec<Rule>, Rule)> {
    prop::collection::btree_set("(work|data|home/d)(/[ab]){0,3}/[fg]", 3..12).prop_flat_map(|files| {
        let above = |file: &String| file.match_indices('/').map(|(end, _)| file[..end].to_owned()).collect::<Vec<_>>();
        let paths = prop::sample::select(files.iter().flat_map(above).chain(files.clone()).collect::<Vec<_>>());
        let flag = prop::sample::select(vec![
            AllowRead, AllowRead, AllowWrite, AllowWrite, DenyRead, DenyRead, DenyWrite, DenyWrite, Protect,
        ]);
        let deny = (prop::sample::select(vec![DenyRead, DenyWrite]), paths.clone());
        let files: Vec<_> = files.into_iter().collect();
        prop::collection::vec((flag, paths), 0..8).prop_flat_map(move |rules| {
            (Just(files.clone()), Just(rules.clone()), Just(rules).prop_shuffle(), deny.clone())
        })
    })
}

fn config() -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(60, |cases| cases.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(2), failure_persistence: None, max_shrink_iters: 200, ..Config::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_sandbox_follows_the_model((files, rules, shuffled, deny) in cases()) {
        let host = Host::new();
        let expected = model(&files, &rules);
        prop_assert_eq!(&observed(&host, "", &files, &rules), &expected);
        prop_assert_eq!(&observed(&host, "--engine mounts", &files, &shuffled), &expected);
        let Some(expected) = expected else { return Ok(()) };
        for (file, rights) in files.iter().zip(&expected).step_by(4) {
            prop_assert_eq!(&asked(&host, file, &rules), rights, "why {}", file);
        }
        // This engine refuses a deny in a write root, and holds every other rule by itself.
        if let Some(alone) = observed(&host, "--engine landlock", &files, &rules) {
            prop_assert_eq!(&alone, &expected);
        }
        let narrowed = observed(&host, "", &files, &[rules, vec![deny]].concat()).unwrap();
        prop_assert!(narrowed.iter().zip(&expected).all(|(now, before)| now.0 <= before.0 && now.1 <= before.1));
    }
}
