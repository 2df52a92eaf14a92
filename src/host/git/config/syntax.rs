//! The syntax of one git config file. It follows git's own parser closely, because a file that we read as harmless
//! must not mean more to git.

use std::iter::{Copied, Peekable};
use std::ops::Range;
use std::slice::Iter;

/// One `name = value` line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigEntry {
    /// The section and the name, in lower case: `remote.url`.
    pub key: String,
    pub subsection: Option<Vec<u8>>,
    /// `true` for a name that stands alone.
    pub value: Vec<u8>,
}

/// The entries of a file, or nothing if it is malformed.
pub fn parse(text: &[u8]) -> Option<Vec<ConfigEntry>> {
    Some(items(text)?.into_iter().filter_map(|(_, entry)| entry).collect())
}

/// `text` less the `removed` entries and plus the `added` ones. All else stays as it is written.
pub fn edit(text: &[u8], removed: &[ConfigEntry], added: &[ConfigEntry]) -> Option<Vec<u8>> {
    let (mut result, mut copied) = (Vec::new(), 0);
    for section in items(text)?.chunk_by(|_, (_, entry)| entry.is_some()) {
        let is_removed = |(_, entry): &&(_, Option<_>)| entry.as_ref().is_some_and(|entry| removed.contains(entry));
        let is_emptied = section.len() > 1 && section[1..].iter().all(|item| is_removed(&item));
        for (span, entry) in section.iter().filter(|item| is_emptied || is_removed(item)) {
            let before = &text[copied.min(span.start)..span.start];
            result.extend(&before[..before.iter().rposition(|byte| !b" \t".contains(byte)).map_or(0, |last| last + 1)]);
            // An entry's span has its line's end, and a header's has not.
            copied = span.end + usize::from(entry.is_none() && text.get(span.end) == Some(&b'\n'));
        }
    }
    result.extend(&text[copied..]);
    if !added.is_empty() {
        // A blank line ends a value that goes on after a backslash.
        let last_line = result.trim_ascii_end();
        let newlines =
            if last_line.ends_with(b"\\") { 2 } else { usize::from(!result.is_empty() && !result.ends_with(b"\n")) };
        result.extend([b"\n".repeat(newlines), render(added)].concat());
    }
    Some(result)
}

/// Each entry and, with none, each section's header, and where it stands.
fn items(text: &[u8]) -> Option<Vec<(Range<usize>, Option<ConfigEntry>)>> {
    if text.contains(&0) {
        return None;
    }
    let mut input = Input(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text).iter().copied().peekable());
    let mut items = Vec::new();
    let (mut section, mut subsection) = (String::new(), None);
    while let Some(&byte) = input.0.peek() {
        let start = text.len() - input.0.len();
        match byte {
            b'#' | b';' => input.skip_line(),
            b'[' => {
                (section, subsection) = input.header()?;
                items.push((start..text.len() - input.0.len(), None));
            }
            _ if is_space(byte) => _ = input.next(),
            _ if byte.is_ascii_alphabetic() => {
                let key = format!("{section}.{}", input.name(b"-"));
                let entry = ConfigEntry { key, subsection: subsection.clone(), value: input.value()? };
                items.push((start..text.len() - input.0.len(), Some(entry)));
            }
            _ => return None,
        }
    }
    Some(items)
}

impl ConfigEntry {
    pub fn new(key: &str, value: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), subsection: None, value: value.into() }
    }

    /// Whether `pattern` names it: `section.name` in any subsection, `section.subsection.name`, or `section.*`.
    pub fn is(&self, pattern: &str) -> bool {
        // Every launch tests each setting against long lists.
        if self.key.as_bytes().get(..2) != pattern.as_bytes().get(..2) {
            return false;
        }
        let (Some((section, name)), Some((wanted, rest))) = (self.key.split_once('.'), pattern.split_once('.')) else {
            return false;
        };
        section == wanted
            && match rest.rsplit_once('.') {
                Some((subsection, last)) => last == name && self.subsection.as_deref() == Some(subsection.as_bytes()),
                None => rest == name || rest == "*",
            }
    }
}

/// The text of a file with these entries.
pub fn render<'a>(entries: impl IntoIterator<Item = &'a ConfigEntry>) -> Vec<u8> {
    let (mut text, mut current) = (Vec::new(), None);
    for ConfigEntry { key, subsection, value } in entries {
        let (section, name) = key.split_once('.').unwrap_or_default();
        if current.replace((section, subsection)) != Some((section, subsection)) {
            let subsection = subsection.as_ref().map(|name| [b" ", &quote(name)[..]].concat()).unwrap_or_default();
            text.extend([b"[", section.as_bytes(), &subsection, b"]\n"].concat());
        }
        // As git does, only where it is needed.
        let is_plain = value.trim_ascii() == value
            && value.iter().all(|byte| !byte.is_ascii_control() && !b"\"\\#;".contains(byte));
        let value = if is_plain { value.clone() } else { quote(value) };
        text.extend([b"\t", name.as_bytes(), b" = ", &value, b"\n"].concat());
    }
    text
}

/// `value` as it is written in a file.
pub fn quote(value: &[u8]) -> Vec<u8> {
    let mut quoted = vec![b'"'];
    for &byte in value {
        match byte {
            b'\n' => quoted.extend(b"\\n"),
            b'"' | b'\\' => quoted.extend([b'\\', byte]),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'"');
    quoted
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

struct Input<'a>(Peekable<Copied<Iter<'a, u8>>>);

impl Input<'_> {
    /// CRLF and the end of the file read as a newline.
    fn next(&mut self) -> u8 {
        match self.0.next() {
            Some(b'\r') => self.0.next_if_eq(&b'\n').unwrap_or(b'\r'),
            byte => byte.unwrap_or(b'\n'),
        }
    }

    fn next_after_blanks(&mut self) -> u8 {
        while self.0.next_if(|byte| matches!(byte, b' ' | b'\t')).is_some() {}
        self.next()
    }

    fn skip_line(&mut self) {
        while self.next() != b'\n' {}
    }

    fn name(&mut self, also: &[u8]) -> String {
        let next = || self.0.next_if(|byte| byte.is_ascii_alphanumeric() || also.contains(byte));
        std::iter::from_fn(next).map(|byte| char::from(byte.to_ascii_lowercase())).collect()
    }

    fn header(&mut self) -> Option<(String, Option<Vec<u8>>)> {
        self.next();
        let section = self.name(b"-");
        let mut subsection = self.0.next_if_eq(&b'.').map(|_| self.name(b"-.").into_bytes());
        match self.next() {
            b']' => return Some((section, subsection)),
            b' ' | b'\t' if self.next_after_blanks() == b'"' => {}
            _ => return None,
        }
        if let Some(dotted) = &mut subsection {
            dotted.push(b'.');
        }
        loop {
            let text = subsection.get_or_insert_default();
            match self.next() {
                b'"' => return (self.next() == b']').then_some((section, subsection)),
                b'\n' => return None,
                b'\\' => text.push(Some(self.next()).filter(|&byte| byte != b'\n')?),
                byte => text.push(byte),
            }
        }
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        match self.next_after_blanks() {
            b'\n' => return Some(b"true".into()),
            b'=' => {}
            _ => return None,
        }
        let (mut value, mut quoted, mut length) = (Vec::new(), false, 0);
        loop {
            match self.next() {
                b'\n' if quoted => return None,
                b'\n' => break,
                b'#' | b';' if !quoted => break self.skip_line(),
                byte if is_space(byte) && !quoted => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    byte @ (b'"' | b'\\') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            length = value.len();
        }
        value.truncate(length);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(text: &str) -> Option<String> {
        let line = |entry: ConfigEntry| {
            let subsection = String::from_utf8(entry.subsection.unwrap_or_default()).unwrap();
            format!("{}({subsection})={};", entry.key, String::from_utf8(entry.value).unwrap())
        };
        Some(parse(text.as_bytes())?.into_iter().map(line).collect())
    }

    #[test]
    fn reads_what_git_reads() {
        for (text, expected) in [
            ("\u{feff}[User]\r\n Name = A  B \r\n", "user.name()=A  B;"),
            ("[a] b = \" x;\" y # z\nc", "a.b()= x; y;a.c()=true;"),
            ("[a \"B\\\"c\"]\nd = e\\\nf\\n", "a.d(B\"c)=ef\n;"),
            ("[a.B]c=d", "a.c(b)=d;"),
            ("[a]\nb = c # \\\nd = e", "a.b()=c;a.d()=e;"),
        ] {
            assert_eq!(listed(text).as_deref(), Some(expected), "{text:?}");
        }
    }

    #[test]
    fn rejects_what_git_rejects() {
        for text in ["[a", "[a \"b]", "[a]\nb = \"c", "[a]\nb = \\q", "[a]\n1 = 2", "[a]\nb c", "[a \"b\\"] {
            assert_eq!(listed(text), None, "{text:?}");
        }
    }

    #[test]
    fn rendered_entries_read_back_as_they_were() {
        let odd = ConfigEntry::new("a.b", *b" a\"\n[core]\npager = x \\");
        let entries =
            [odd.clone(), ConfigEntry { subsection: Some(b"x\"] \\".into()), ..odd }, ConfigEntry::new("c.d", "")];
        assert_eq!(parse(&render(&entries)).unwrap(), entries);
    }

    #[test]
    fn an_edit_keeps_all_else_as_it_is_written() {
        let text = b"# mine\n[a]\n\tb = 1 ; why\n\tc = 2\n[d \"e\"]\n\tf = 3\n[g] h=4";
        let entries = parse(text).unwrap();
        let edited = edit(text, &entries[1..3], &[ConfigEntry::new("i.j", "5")]).unwrap();
        assert_eq!(str::from_utf8(&edited), Ok("# mine\n[a]\n\tb = 1 ; why\n[g] h=4\n[i]\n\tj = 5\n"));
        assert_eq!(edit(text, &[], &[]).unwrap(), text);
    }

    #[test]
    fn patterns_name_a_key_a_subsection_or_a_section() {
        let entry = &parse(b"[filter \"lfs\"] clean = x").unwrap()[0];
        assert!(["filter.clean", "filter.lfs.clean", "filter.*"].iter().all(|pattern| entry.is(pattern)));
        assert!(
            !["filter.smudge", "filter.other.clean", "filter.lfs", "lfs.*"].iter().any(|pattern| entry.is(pattern))
        );
    }
}
