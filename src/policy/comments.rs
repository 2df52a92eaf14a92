//! JSON with comments and trailing commas, made plain without a tree or positions. The build script uses this too.

/// `text` less its comments and trailing commas, with every line where it was.
pub fn plain_json(text: &str) -> String {
    let bytes = text.as_bytes();
    let mut plain = String::with_capacity(text.len());
    let (mut copied, mut at) = (0, 0);
    while let Some(&byte) = bytes.get(at) {
        let dropped = match byte {
            b'"' => {
                at = string_end(bytes, at);
                continue;
            }
            b'/' => comment_end(text, at),
            b',' => closes_next(text, at + 1).then_some(at + 1),
            _ => None,
        };
        at = dropped.map_or(at + 1, |end| {
            plain.push_str(&text[copied..at]);
            plain.push(' ');
            plain.extend(text[at..end].matches('\n'));
            copied = end;
            end
        });
    }
    plain + &text[copied..]
}

fn string_end(bytes: &[u8], quote: usize) -> usize {
    let mut at = quote + 1;
    while let Some(&byte) = bytes.get(at).filter(|&&byte| byte != b'"') {
        at += if byte == b'\\' { 2 } else { 1 };
    }
    at + 1
}

fn comment_end(text: &str, slash: usize) -> Option<usize> {
    match text.as_bytes().get(slash + 1)? {
        b'/' => Some(text[slash..].find('\n').map_or(text.len(), |length| slash + length)),
        b'*' => text[slash + 2..].find("*/").map(|length| slash + length + 4),
        _ => None,
    }
}

fn closes_next(text: &str, mut at: usize) -> bool {
    loop {
        at = match text.as_bytes().get(at) {
            Some(b']' | b'}') => return true,
            Some(byte) if byte.is_ascii_whitespace() => at + 1,
            Some(b'/') => comment_end(text, at).unwrap_or(text.len()),
            _ => return false,
        };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_str, json};

    use super::*;

    #[test]
    fn drops_comments_and_trailing_commas_outside_strings() {
        let text = "// é\n{ \"a\": [\"//x\", \"\\\",]\", /* ] */ \"/*\", // \"\n ], } // end";
        assert_eq!(from_str::<Value>(&plain_json(text)).unwrap(), json!({"a": ["//x", "\",]", "/*"]}));
    }

    #[test]
    fn an_error_keeps_its_line() {
        assert_eq!(from_str::<Value>(&plain_json("/*\n\n*/ ?")).unwrap_err().line(), 3);
    }
}
