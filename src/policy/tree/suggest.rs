//! What to say about a word that is not one of the valid ones.

use crate::text::shown;

/// The nearest of `valid` if it is near, and else all of them. `kind` is a plural, such as "keys".
pub fn suggestion(word: &str, kind: &str, valid: &[impl AsRef<str>]) -> String {
    let letters = |word: &str| word.chars().take(64).filter(|c| !"-_ ".contains(*c)).collect::<String>().to_lowercase();
    let typed = letters(word);
    let likeness = |candidate: &str| {
        let candidate = letters(candidate);
        let is_part = typed.len() > 2 && (candidate.starts_with(&typed) || typed.starts_with(&candidate));
        strsim::normalized_damerau_levenshtein(&typed, &candidate) + if is_part { 0.25 } else { 0.0 }
    };
    let valid = valid.iter().map(AsRef::as_ref);
    match valid.clone().map(|candidate| (likeness(candidate), candidate)).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((0.6.., nearest)) => format!("did you mean `{}`?", shown(nearest)),
        _ => format!("the {kind} are {}", valid.map(shown).collect::<Vec<_>>().join(", ")),
    }
}
