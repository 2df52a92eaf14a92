//! What to say about a word that is not one of the valid ones.

use crate::text::shown;

/// The nearest of `valid` if it is near, and else all of them. `kind` is a plural, such as "keys".
pub fn suggestion(word: &str, kind: &str, valid: &[impl AsRef<str>]) -> String {
    match nearest(word, valid) {
        Some(nearest) => format!("did you mean `{}`?", shown(nearest)),
        None => {
            format!("the {kind} are {}", valid.iter().map(|word| shown(word.as_ref())).collect::<Vec<_>>().join(", "))
        }
    }
}

pub fn nearest<'a>(word: &str, valid: &'a [impl AsRef<str>]) -> Option<&'a str> {
    let letters = |word: &str| word.chars().take(64).filter(|c| !"-_ ".contains(*c)).collect::<String>().to_lowercase();
    let typed = letters(word);
    let likeness = |candidate: &str| {
        let candidate = letters(candidate);
        let is_part = typed.len() > 2 && (candidate.starts_with(&typed) || typed.starts_with(&candidate));
        strsim::normalized_damerau_levenshtein(&typed, &candidate) + if is_part { 0.25 } else { 0.0 }
    };
    let scored = valid.iter().map(|candidate| (likeness(candidate.as_ref()), candidate.as_ref()));
    scored.filter(|(likeness, _)| *likeness >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, nearest)| nearest)
}
