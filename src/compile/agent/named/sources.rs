//! What the text of an instruction file or of a script says that it loads.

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

/// The modules of Python's `import a.b, c` and `from a import b`, as the names `a` and `c`.
pub fn modules(line: &str) -> Vec<&str> {
    let listed = line.strip_prefix("import ").or_else(|| Some(line.strip_prefix("from ")?.split_once(" import ")?.0));
    let names = listed.into_iter().flat_map(|listed| listed.split(','));
    names.filter_map(|name| name.trim().trim_start_matches('.').split(['.', ' ']).next()).collect()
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
