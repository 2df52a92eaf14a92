//! What the text of an instruction file or of a script says that it loads.

use crate::compile::agent::references;
use crate::host::git::file;
use crate::host::paths::Resolved;

/// A larger file is a program that was built, and is neither followed nor searched for secrets.
const MAX_TEXT_BYTES: u64 = 1 << 20;

pub fn text_of(file: &Resolved) -> Option<String> {
    let bytes = file::read(&file.path, MAX_TEXT_BYTES).ok().filter(|bytes| !bytes.contains(&0))?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The paths after `@`, outside code.
pub fn imports(text: &str) -> Vec<String> {
    let (mut found, mut is_fenced) = (Vec::new(), false);
    for line in text.trim_start_matches('\u{feff}').lines() {
        if ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence)) {
            is_fenced = !is_fenced;
        } else if !is_fenced {
            let prose = line.split('`').step_by(2).collect::<Vec<_>>().join(" ").replace("\\ ", "\0");
            let paths = prose.split_whitespace().filter_map(|word| word.strip_prefix('@')?.split('#').next());
            found.extend(paths.filter(|path| !path.is_empty()).map(|path| path.replace('\0', " ")));
        }
    }
    found
}

pub fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.starts_with('#') && !line.starts_with("//"))
}

/// What Python's `import a.b` or `from a import b` may load: `a` and `a/b`.
pub fn modules(line: &str) -> Vec<String> {
    let (from, listed) = match line.strip_prefix("from ") {
        Some(rest) => rest.split_once(" import ").unwrap_or_default(),
        None => ("", line.strip_prefix("import ").unwrap_or_default()),
    };
    let names = listed.split(',').filter_map(|name| name.trim_start_matches([' ', '(']).split([' ', ')']).next());
    let paths = names.map(|name| format!("{from}.{name}").trim_matches('.').replace('.', "/"));
    let with_parents =
        |path: String| Vec::from_iter(path.match_indices('/').map(|(end, _)| path[..end].into()).chain([path.clone()]));
    paths.filter(|path| !path.is_empty()).flat_map(with_parents).collect()
}

/// The path that a line builds from its literals, on the home or on the script's own directory.
pub fn joined(line: &str) -> Option<String> {
    let has = |marks: &[&str]| marks.iter().any(|mark| line.contains(mark));
    let is_in_home = has(&["home(", "homedir(", "HOME"]);
    let names = literals(line).filter(|name| *name != "HOME").map(|name| name.trim_matches('/'));
    let path = Vec::from_iter(is_in_home.then_some("~").into_iter().chain(names)).join("/");
    (is_in_home || has(&["__file__", "__dirname", "import.meta"])).then_some(path)
}

/// `$NAME`, and the capitals after `environ`, `getenv` or `process.env`.
pub fn variables(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split("env").skip(1).filter_map(|rest| {
        let name = rest.trim_start_matches(|c: char| c.is_ascii_lowercase() || ".([\"'".contains(c));
        name.split(|c: char| !c.is_ascii_uppercase() && !c.is_ascii_digit() && c != '_').next()
    });
    references::names(line).chain(words.filter(|name| !name.is_empty()))
}

/// Whether a Python script asks its runner for packages, as PEP 723 lets it.
pub fn lists_dependencies(text: &str) -> bool {
    let block = text.split_once("# /// script").and_then(|(_, rest)| rest.split("# ///").next());
    let list = block.and_then(|block| block.split_once("dependencies")?.1.split(']').next());
    list.is_some_and(|list| list.contains(['"', '\'']))
}

pub fn literals(line: &str) -> impl Iterator<Item = &str> {
    line.split(['"', '\'', '`']).skip(1).step_by(2).filter(|text| (1..256).contains(&text.len()))
}

/// What follows a directory that only the running shell knows: `lib.sh` of `$(dirname $0)/lib.sh` or `$HERE/lib.sh`.
pub fn after_unknown_directory(word: &str) -> Option<&str> {
    let tail = word.rsplit([')', '}']).next()?;
    tail.starts_with(['$', '/']).then(|| Some(tail.split_once('/')?.1)).flatten().filter(|rest| !rest.contains('$'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_prose_imports() {
        let text = "\u{feff}@a.md\r\n- see @~/b\\ c.md#top, me@d.md `@e.md`\n```\n@f.md\n```\n@ @../g.md";
        assert_eq!(imports(text), ["a.md", "~/b c.md", "../g.md"]);
    }
}
