//! Holds the table of imports in `docs/architecture.md`, by reading the source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Every module may use these, as far as that makes no cycle.
const SHARED: [&str; 7] = ["sys", "error", "origin", "text", "events", "report", "log"];
const BELOW_THE_FRONTS: &str = "policy host compile plan walls net guard state bridge session";

/// Each module, and what it may use besides the shared ones.
const TABLE: [(&str, &str); 19] = [
    ("sys", ""),
    ("error", ""),
    ("origin", ""),
    ("text", ""),
    ("report", ""),
    ("log", ""),
    ("events", "plan"),
    ("policy", ""),
    ("host", ""),
    ("plan", ""),
    ("compile", "policy host plan"),
    ("walls", "plan"),
    ("net", "plan"),
    ("guard", "plan host"),
    ("state", "plan host"),
    ("bridge", "plan host"),
    ("session", BELOW_THE_FRONTS),
    ("cli", BELOW_THE_FRONTS),
    ("library", BELOW_THE_FRONTS),
];

type Names = Vec<String>;
type Graph = BTreeMap<String, BTreeSet<String>>;

struct Source {
    module: Names,
    /// Without comments and unit tests.
    code: String,
}

/// All but the crate's roots, which wire the fronts up, and the fuzzers' entries.
fn sources() -> Vec<Source> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut pending, mut sources): (Vec<PathBuf>, _) = (vec![top.clone()], Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if let Some(name) = path.strip_prefix(&top).unwrap().to_str().unwrap().strip_suffix(".rs")
            && !["lib", "main"].contains(&name)
            && !name.ends_with("fuzz")
        {
            sources.push(Source::new(name, &std::fs::read_to_string(&path).unwrap()));
        }
    }
    assert!(sources.len() > TABLE.len());
    sources
}

impl Source {
    fn new(name: &str, text: &str) -> Self {
        let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        Self { module: name.split('/').filter(|&part| part != "mod").map(String::from).collect(), code }
    }

    /// Each path that starts at `crate` or `super`, from the crate's root.
    fn uses(&self) -> Vec<Names> {
        let mut paths = Vec::new();
        for (start, _) in self.code.match_indices("crate::").chain(self.code.match_indices("super::")) {
            if !self.code[..start].ends_with(':') {
                read_tree(&self.code[start..], self.module.clone(), &mut paths);
            }
        }
        paths
    }
}

/// Adds the paths that the `use` tree at the start of `text` names, and returns the text after it.
fn read_tree<'a>(text: &'a str, mut path: Names, paths: &mut Vec<Names>) -> &'a str {
    if let Some(mut rest) = text.strip_prefix('{') {
        loop {
            rest = rest.trim_start_matches([',', ' ', '\n']);
            if let Some(after) = rest.strip_prefix('}') {
                return after;
            }
            rest = read_tree(rest, path.clone(), paths);
            rest = &rest[rest.find([',', '}']).unwrap()..];
        }
    }
    let (name, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    match name {
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        "self" | "" => {}
        _ => path.push(name.into()),
    }
    let Some(rest) = rest.strip_prefix("::") else {
        paths.push(path);
        return rest;
    };
    read_tree(rest, path, paths)
}

/// What each child of the module `parent` uses of the others.
fn graph(parent: &[&str]) -> Graph {
    let child = |path: &[String]| path.get(parent.len()).filter(|_| path[..parent.len()] == *parent).cloned();
    let mut graph = Graph::new();
    for source in sources() {
        let Some(user) = child(&source.module) else { continue };
        let used = source.uses().into_iter().filter_map(|path| child(&path)).filter(|used| *used != user);
        graph.entry(user.clone()).or_default().extend(used);
    }
    graph
}

/// What is left when every node that leads to no cycle is taken away.
fn cycles(mut graph: Graph) -> Graph {
    while let Some((leaf, _)) = graph.iter().find(|(_, used)| used.iter().all(|used| !graph.contains_key(used))) {
        graph.remove(&leaf.clone());
    }
    graph
}

#[test]
fn the_reader_finds_every_form_of_import_and_a_cycle() {
    let text = "use crate::{cli, net::{self, a as b}};\n// crate::host\nfn f() { super::super::plan::g() }";
    let found: Vec<_> = Source::new("walls/init", text).uses().iter().map(|path| path.join("::")).collect();
    assert_eq!(found, ["cli", "net", "net::a", "plan::g"]);
    let edges = [("a", "b"), ("b", "a"), ("c", "d")].map(|(from, to)| (from.into(), BTreeSet::from([to.into()])));
    assert_eq!(cycles(edges.into()).into_keys().collect::<Vec<_>>(), ["a", "b"]);
}

#[test]
fn each_module_uses_only_what_the_table_allows() {
    let table = BTreeMap::from(TABLE);
    for (user, used) in graph(&[]) {
        let allowed = table.get(user.as_str()).unwrap_or_else(|| panic!("{user} has no row"));
        let allowed: Vec<_> = allowed.split(' ').chain(SHARED).collect();
        let others: Vec<_> = used.iter().filter(|used| !allowed.contains(&used.as_str())).collect();
        assert!(others.is_empty(), "{user} uses {others:?}");
    }
}

#[test]
fn no_imports_go_in_a_circle_at_the_top_or_in_net() {
    assert_eq!(cycles(graph(&[])), Graph::new());
    let net = graph(&["net"]);
    // An item of `net/mod.rs` would close a circle through that file.
    assert_eq!(net.values().flatten().find(|used| !net.contains_key(*used)), None);
    assert_eq!(cycles(net), Graph::new());
}

#[test]
fn only_the_compiler_names_an_engine() {
    let compared =
        ["engine.name() ==", "engine.name() !=", "match plan.engine", "== \"landlock\"", "== \"namespaces\""];
    for Source { module, code } in sources() {
        let names_a_variant = code.split("Engine::").skip(1).any(|rest| rest.starts_with(char::is_uppercase));
        let asks = names_a_variant || code.contains("Engine::*") || compared.iter().any(|text| code.contains(text));
        assert_eq!(asks, module == ["compile", "engine"], "{module:?}");
    }
}

#[test]
fn facts_about_the_host_start_no_process() {
    for Source { module, code } in sources().into_iter().filter(|source| source.module[0] == "host") {
        assert!(!["Command::", "own_command", "fork("].iter().any(|start| code.contains(start)), "{module:?}");
    }
}

#[test]
fn the_files_that_the_architecture_names_exist() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(top.join("docs/architecture.md")).unwrap();
    let named: Vec<_> = page.split('`').skip(1).step_by(2).filter(|code| code.contains('/')).collect();
    assert!(named.len() > TABLE.len());
    assert_eq!(named.into_iter().filter(|path| !top.join(path).exists()).collect::<Vec<_>>(), [""; 0]);
}
