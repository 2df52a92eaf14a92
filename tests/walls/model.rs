//! For random trees, rules and routes, real reads and writes of the host's files agree with a simple model of the
//! precedence, and with `why`.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::support::{Host, Run, word};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flag {
    AllowRead,
    AllowWrite,
    DenyRead,
    DenyWrite,
    Protect,
    Mount,
    WritableMount,
    Seed,
    Collect,
}
use Flag::*;

const READING: &[Flag] = &[AllowRead, AllowWrite, Mount, WritableMount, Seed];
const RESTRICTING: &[Flag] = &[DenyRead, DenyWrite, Protect];

#[derive(Clone, Debug)]
struct Rule {
    flag: Flag,
    path: String,
    /// It names the path through the second mount, if that shows it.
    by_second: bool,
    /// It names a file by a wildcard that matches no other.
    by_glob: bool,
}

#[derive(Clone, Debug)]
struct Case {
    files: Vec<String>,
    rules: Vec<Rule>,
    /// A directory that the host also shows at `second/`.
    second: Option<String>,
    copy: bool,
}

/// Whether each file can be read, and written. `None` if the rules are refused.
type Rights = Option<Vec<(bool, bool)>>;

fn holds(directory: &str, path: &str) -> bool {
    Path::new(path).starts_with(directory)
}

/// Where `path` is when `directory` is shown at `place`.
fn shown_at(path: &str, directory: &str, place: &str) -> Option<String> {
    holds(directory, path).then(|| format!("{place}{}", &path[directory.len()..]))
}

impl Case {
    /// The length of the deepest rule among `flags` that covers `file`.
    fn deepest(&self, flags: &[Flag], file: &str) -> Option<usize> {
        let rules = self.rules.iter().filter(|rule| flags.contains(&rule.flag)).map(|rule| rule.path.as_str());
        let paths = rules.chain(flags.contains(&AllowWrite).then_some("work"));
        paths.filter(|path| holds(path, file)).map(str::len).max()
    }

    fn model(&self) -> Rights {
        let sealed = |path: &str| self.deepest(&[Protect], path).is_some();
        if sealed("work") || self.rules.iter().any(|rule| READING.contains(&rule.flag) && sealed(&rule.path)) {
            return None;
        }
        let rights = |file: &String| {
            let read = self.deepest(READING, file) > self.deepest(&[DenyRead], file);
            let (grant, deny) =
                (self.deepest(&[AllowWrite, WritableMount], file), self.deepest(&[DenyRead, DenyWrite], file));
            let is_only_copied = self.copy && holds("work", file) && !self.has_way_past_copy(file);
            // A destination is the user's word against every rule on it or above it.
            let collected = self.deepest(&[Collect], file).is_some_and(|destination| {
                self.deepest(&[Protect], file) <= Some(destination) && (deny <= Some(destination) || grant > deny)
            });
            (read && !sealed(file), grant > deny && !sealed(file) && !is_only_copied || collected)
        };
        Some(self.files.iter().map(rights).collect())
    }

    fn has_way_past_copy(&self, file: &str) -> bool {
        let leads_past =
            |rule: &Rule| rule.flag == WritableMount || rule.flag == AllowWrite && self.on_second(rule).is_some();
        self.rules.iter().any(|rule| leads_past(rule) && holds(&rule.path, file))
    }

    /// Whether the model is exact about writing `file`. Where a write takes a side route, a deny can be stricter
    /// there than the model says, because the grant that lifts it names only the file's other path.
    fn is_exact(&self, file: &str) -> bool {
        let has_side_route = self.copy && holds("work", file) || self.deepest(&[Collect], file).is_some();
        self.deepest(RESTRICTING, file).is_none() || !has_side_route || self.second.is_none() && !self.has_mounts()
    }

    fn has_mounts(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule.flag, Mount | WritableMount | Seed))
    }

    fn on_second(&self, rule: &Rule) -> Option<String> {
        shown_at(&rule.path, self.second.as_ref().filter(|_| rule.by_second)?, "second")
    }

    fn flags(&self) -> String {
        let flag = |(index, rule): (usize, &Rule)| {
            let is_glob = rule.by_glob && RESTRICTING.contains(&rule.flag) && self.files.contains(&rule.path);
            let path = self.on_second(rule).unwrap_or(rule.path.clone()) + if is_glob { "*" } else { "" };
            let path = format!("$ROOT/{}", word(&path));
            match rule.flag {
                AllowRead => format!("--allow-read {path} "),
                AllowWrite => format!("--allow-write {path} "),
                DenyRead => format!("--deny-read {path} "),
                DenyWrite => format!("--deny-write {path} "),
                Protect => format!("--protect {path} "),
                Mount => format!("--mount {path}:/shown/{index} "),
                WritableMount => format!("--mount {path}:/shown/{index}:rw "),
                Seed => format!("--seed {path}:/shown/{index} "),
                Collect => format!("--collect results/{index}:{path} "),
            }
        };
        let mode = if self.copy { "--workspace-mode copy" } else { "" };
        self.rules.iter().enumerate().map(flag).collect::<String>() + mode
    }

    /// Every path at which the command might find `file`, and where it would put it to have it collected.
    fn places(&self, host: &Host, file: &str) -> (Vec<String>, Vec<String>) {
        let on_host = [Some(file.to_owned()), self.second.as_ref().and_then(|source| shown_at(file, source, "second"))];
        let on_host = on_host.into_iter().flatten().map(|path| host.path(path).display().to_string());
        // Without mounts, a copy is at another path.
        let on_host = on_host.chain(shown_at(file, "work", ".").filter(|_| self.copy));
        let by = |flags: &'static [Flag], place: &'static str| {
            let rules = self.rules.iter().enumerate().filter(move |(_, rule)| flags.contains(&rule.flag));
            rules.filter_map(move |(index, rule)| shown_at(file, &rule.path, &format!("{place}/{index}")))
        };
        (on_host.chain(by(&[Mount, WritableMount, Seed], "/shown")).collect(), by(&[Collect], "results").collect())
    }

    fn on(&self, host: &Host, script: &str) -> Run {
        match &self.second {
            Some(source) => host.with_mounts(&format!("mount --bind $ROOT/{} $ROOT/second", word(source)), script),
            None => host.shell(script),
        }
    }

    /// A write only counts if it reaches the host's file, and a read only if it gives that file's text.
    fn observed(&self, host: &Host, engine: &str) -> Rights {
        self.files.iter().for_each(|file| host.write(file, "text\n"));
        let probe = |file: &String| {
            let (places, results) = self.places(host, file);
            let [places, results] =
                [places, results].map(|paths| paths.iter().map(|it| word(it) + " ").collect::<String>());
            format!(
                r#"seen=; for f in {places}; do x=; read x < "$f"; [ "$x" != text ] || seen=text; done; echo $seen
                for f in {places}; do echo more >> "$f"; done
                for f in {results}; do mkdir -p ~/"${{f%/*}}"; echo collected > ~/"$f"; done
                "#
            )
        };
        let probes = word(&format!("exec 2> /dev/null; {} true", self.files.iter().map(probe).collect::<String>()));
        let run = self.on(host, &format!("exec $SR {engine} {} -- sh -c {probes}", self.flags()));
        let reads = (!run.was_refused()).then(|| run.succeeds().stdout.lines())?;
        Some(reads.zip(&self.files).map(|(text, file)| (text == "text", host.read(file) != "text\n")).collect())
    }

    /// What `why` says of the host's `file`.
    fn asked(&self, host: &Host, file: &str) -> (bool, bool) {
        let ask = |right| format!("$SR why {right} {} $ROOT/{} || true; echo", self.flags(), word(file));
        let run = self.on(host, &[ask(""), ask("--write")].join("\n"));
        let (read, write) = run.succeeds().stdout.split_once("\n\n").unwrap();
        (read.starts_with("allowed"), write.starts_with("allowed") && !write.contains("private copy"))
    }
}

/// A case, its rules shuffled, and one more deny. No name's reading as a glob matches another name.
fn cases() -> impl Strategy<Value = (Case, Vec<Rule>, Rule)> {
    let names = r"(work|data|home/d)(/(a|a|\[x\]|\{p,q\}|h\?)){0,3}/[fg]";
    prop::collection::btree_set(names, 3..10).prop_flat_map(|files| {
        let above = |file: &String| file.match_indices('/').map(|(end, _)| file[..end].to_owned()).collect::<Vec<_>>();
        let directories: Vec<_> = files.iter().flat_map(above).collect();
        let files: Vec<_> = files.into_iter().collect();
        let rule = |flags: Vec<Flag>, paths: Vec<String>| {
            let parts = (select(flags), select(paths), any::<bool>(), any::<bool>());
            parts.prop_map(|(flag, path, by_second, by_glob)| Rule { flag, path, by_second, by_glob })
        };
        let paths = [directories.clone(), files.clone()].concat();
        let plain =
            vec![AllowRead, AllowRead, AllowWrite, AllowWrite, DenyRead, DenyRead, DenyWrite, DenyWrite, Protect];
        let rules = (
            prop::collection::vec(rule(plain, paths.clone()), 0..7),
            prop::collection::vec(rule(vec![Mount, WritableMount, WritableMount, Seed], directories.clone()), 0..3),
            prop::option::weighted(0.3, rule(vec![Collect], directories.clone())),
        );
        let rules = rules.prop_map(|(plain, shown, collect): (Vec<Rule>, _, Option<Rule>)| {
            // What is collected has to be made in a private home.
            let has_private_home = plain.iter().all(|rule| rule.path != "home");
            [plain, shown, Vec::from_iter(collect.filter(|_| has_private_home))].concat()
        });
        let deny = rule(vec![DenyRead, DenyWrite], paths);
        (rules, prop::option::of(select(directories)), prop::bool::weighted(0.25)).prop_flat_map(
            move |(rules, second, copy)| {
                let case = Case { files: files.clone(), rules: rules.clone(), second, copy };
                (Just(case), Just(rules).prop_shuffle(), deny.clone())
            },
        )
    })
}

fn config() -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(60, |cases| cases.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(2), failure_persistence: None, max_shrink_iters: 30, ..Config::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_sandbox_follows_the_model((case, shuffled, deny) in cases()) {
        let host = Host::new().dir("second");
        let (expected, observed) = (case.model(), case.observed(&host, ""));
        prop_assert_eq!(observed.is_some(), expected.is_some(), "whether it runs");
        prop_assert_eq!(&Case { rules: shuffled, ..case.clone() }.observed(&host, "--engine mounts"), &observed);
        let Some((expected, observed)) = expected.zip(observed) else { return Ok(()) };
        for ((file, expected), observed) in case.files.iter().zip(expected).zip(&observed) {
            let is_stricter = !case.is_exact(file) && *observed == (expected.0, false);
            prop_assert!(*observed == expected || is_stricter, "{}: {:?}, not {:?}", file, observed, expected);
            prop_assert_eq!(&case.asked(&host, file), observed, "why {}", file);
        }
        // This engine refuses a deny in a write root and all that needs a mount, and holds every other rule by itself.
        if let Some(alone) = case.observed(&host, "--engine landlock") {
            prop_assert_eq!(&alone, &observed);
        }
        let narrowed = Case { rules: [case.rules.clone(), vec![deny]].concat(), ..case }.observed(&host, "").unwrap();
        prop_assert!(narrowed.iter().zip(&observed).all(|(now, before)| now.0 <= before.0 && now.1 <= before.1));
    }
}
