//! Placeholders, and how they become real values in a request's headers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue};

use crate::error::{Context, Result};
use crate::plan::network::PLACEHOLDER_SUFFIX;

/// Has no `Debug`, so that no log can show it.
#[derive(Clone)]
pub struct Swap {
    pub placeholder: String,
    pub real: String,
}

pub fn placeholder() -> Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).context("cannot make a placeholder")?;
    Ok(format!("{:032x}{PLACEHOLDER_SUFFIX}", u128::from_ne_bytes(random)))
}

pub fn apply(swaps: &[Swap], headers: &mut HeaderMap) {
    for (name, value) in headers.iter_mut().filter(|(name, _)| *name != HOST) {
        let Ok(text) = std::str::from_utf8(value.as_bytes()) else { continue };
        let swapped =
            replaced(swaps, text).or_else(|| replaced_in_basic(swaps, text).filter(|_| name == AUTHORIZATION));
        if let Some(mut real) = swapped.and_then(|text| HeaderValue::try_from(text).ok()) {
            real.set_sensitive(true);
            *value = real;
        }
    }
}

/// Swaps one occurrence of each, so that a header full of placeholders cannot multiply a long secret in memory.
fn replaced(swaps: &[Swap], text: &str) -> Option<String> {
    let present = swaps.iter().filter(|swap| text.contains(&swap.placeholder));
    present.fold(None, |done: Option<String>, swap| {
        Some(done.as_deref().unwrap_or(text).replacen(&swap.placeholder, &swap.real, 1))
    })
}

fn replaced_in_basic(swaps: &[Swap], text: &str) -> Option<String> {
    let (scheme, encoded) = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let pair = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    Some(format!("{scheme} {}", STANDARD.encode(replaced(swaps, &pair)?)))
}
