//! Makes names that users and commands chose safe to print.

pub mod input;

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

/// `name` with control characters, direction overrides and invalid UTF-8 spelled out as escapes.
pub fn shown(name: impl AsRef<OsStr>) -> String {
    let mut text = String::new();
    for chunk in name.as_ref().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            if steers_terminal(character) {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

pub fn command_line(words: &[impl AsRef<OsStr>]) -> String {
    Vec::from_iter(words.iter().map(quoted)).join(" ")
}

/// `word` as one shell word, for a hint that the user will paste.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    let text = shown(word);
    let plain = |c: char| c.is_alphanumeric() || "/._-+=:,@%".contains(c);
    if !text.is_empty() && text.chars().all(plain) { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// A script that runs `words`, byte for byte, with its own arguments after them.
pub fn forwarding_script(comment: &str, words: &[impl AsRef<OsStr>]) -> Vec<u8> {
    let mut script = format!("#!/bin/sh\n# {comment}\nexec ").into_bytes();
    for word in words.iter().map(|word| word.as_ref().as_bytes()) {
        let is_plain =
            !word.is_empty() && word.iter().all(|it| it.is_ascii_alphanumeric() || b"/._-+=:,@".contains(it));
        let (pieces, quote): (Vec<_>, &[u8]) =
            (word.split(|&it| it == b'\'').collect(), if is_plain { b"" } else { b"'" });
        script.extend([quote, &pieces.join(&br"'\''"[..]), quote, b" "].concat());
    }
    script.extend(b"\"$@\"\n");
    script
}

/// What a glob does not take as itself.
pub const GLOB_MARKS: &str = r"*?[]{},\";

/// The glob that matches just `text`.
pub fn plain_glob(text: &str) -> String {
    text.chars().flat_map(|c| GLOB_MARKS.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// The first few `names`, and how many more there are.
pub fn listed(names: &[impl AsRef<OsStr>]) -> String {
    const NAMED: usize = 3;
    let named = names.iter().take(NAMED).map(shown).collect::<Vec<_>>().join(", ");
    if names.len() > NAMED { format!("{named} and {} more", names.len() - NAMED) } else { named }
}

pub fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// "1 path", "2 paths".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn steers_terminal(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_obey() {
        assert_eq!(shown(OsStr::from_bytes(b"a\x1b[2J\n\xff\xc3\xa9")), "a\\u{1b}[2J\\n\\xffé");
    }

    #[test]
    fn quotes_only_what_a_shell_would_split() {
        assert_eq!(quoted("/a/b.txt"), "/a/b.txt");
        assert_eq!(quoted("it's $HOME"), r"'it'\''s $HOME'");
    }
}
