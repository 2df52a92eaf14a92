//! The patterns of `includeIf`. They are matched directly, since compiling one would cost more than a whole launch.

/// Whether `text` matches: `*`, `?` and `[...]` stay within a name, and `**` crosses slashes.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    // `reached[n]`: the pattern so far can match the first `n` bytes. No input makes this backtrack.
    let mut reached = vec![false; text.len() + 1];
    reached[0] = true;
    let mut rest = pattern;
    while !rest.is_empty() {
        rest = match rest {
            [b'*', b'*', b'/', rest @ ..] => {
                let first = reached.iter().position(|&yes| yes).unwrap_or(text.len());
                (first..text.len()).for_each(|n| reached[n + 1] |= text[n] == b'/');
                rest
            }
            [b'*', b'*', rest @ ..] => {
                (0..text.len()).for_each(|n| reached[n + 1] |= reached[n]);
                rest
            }
            [b'*', rest @ ..] => {
                (0..text.len()).for_each(|n| reached[n + 1] |= reached[n] && text[n] != b'/');
                rest
            }
            _ => {
                let (token, rest) = rest.split_at(token_length(rest));
                (0..text.len()).rev().for_each(|n| reached[n + 1] = reached[n] && accepts(token, text[n]));
                reached[0] = false;
                rest
            }
        };
    }
    reached[text.len()]
}

fn token_length(pattern: &[u8]) -> usize {
    match pattern {
        [b'\\', _, ..] => 2,
        [b'[', _, class @ ..] => class.iter().position(|&byte| byte == b']').map_or(1, |end| end + 3),
        _ => 1,
    }
}

fn accepts(token: &[u8], byte: u8) -> bool {
    match token {
        [b'?'] => byte != b'/',
        [b'[', b'!' | b'^', class @ .., b']'] => byte != b'/' && !in_class(class, byte),
        [b'[', class @ .., b']'] => in_class(class, byte),
        _ => token.last() == Some(&byte),
    }
}

fn in_class(class: &[u8], byte: u8) -> bool {
    match class {
        [low, b'-', high, rest @ ..] => (*low..=*high).contains(&byte) || in_class(rest, byte),
        [one, rest @ ..] => *one == byte || in_class(rest, byte),
        [] => false,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn matches_as_git_does() {
        for (pattern, text, expected) in [
            ("**/job/**", "/home/a/job/x/.git", true),
            ("**/job/**", "/home/a/myjob/x/.git", false),
            ("/a/**/b", "/a/b", true),
            ("/a/*/c", "/a/b/b/c", false),
            ("/a/*/c", "/a/bb/c", true),
            ("v[0-9]?", "v1x", true),
            ("v[!0-9]", "v1", false),
            (r"a\*", "a*", true),
            ("[", "[", true),
        ] {
            assert_eq!(super::matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} on {text}");
        }
    }
}
