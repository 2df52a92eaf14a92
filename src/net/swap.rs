//! Placeholders, and how they become real values in a request's headers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::ext::ReasonPhrase;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue, TRAILER};
use hyper::{HeaderMap, Response};

use crate::error::{Context, Result};
use crate::plan::network::{MIN_TRACEABLE_BYTES, PLACEHOLDER_SUFFIX, Pattern};
use crate::sys::random;

/// Has no `Debug`, so that no log can show it.
#[derive(Clone)]
pub struct Swap {
    pub placeholder: String,
    pub real: String,
}

/// The values that stay the same for the whole run, and the hosts that may receive each.
#[derive(Default)]
pub struct Secrets(Vec<(Vec<Pattern>, Swap)>);

impl Secrets {
    /// Returns the placeholder.
    pub fn add(&mut self, real: &str, hosts: &[Pattern]) -> Result<String> {
        let placeholder = placeholder()?;
        self.0.push((hosts.to_vec(), Swap { placeholder: placeholder.clone(), real: real.trim().to_owned() }));
        Ok(placeholder)
    }

    pub fn swaps(&self, may_receive: impl Fn(&[Pattern]) -> bool) -> Vec<Swap> {
        self.0.iter().filter(|(hosts, _)| may_receive(hosts)).map(|(_, swap)| swap.clone()).collect()
    }
}

pub fn placeholder() -> Result<String> {
    let mut random = [0; 16];
    random::fill(&mut random).context("cannot make a placeholder")?;
    Ok(format!("{:032x}{PLACEHOLDER_SUFFIX}", u128::from_ne_bytes(random)))
}

/// Returns what `undo` needs: every swap, since a server may repeat an earlier request, and the encoded forms made.
pub fn apply(swaps: Vec<Swap>, headers: &mut HeaderMap) -> Vec<Swap> {
    let mut forms = Vec::new();
    for swap in swaps {
        let encoded = headers.get(AUTHORIZATION).and_then(|value| swap.for_basic(value.to_str().ok()?));
        encoded.iter().chain([&swap]).for_each(|form| form.make(headers));
        forms.push(swap);
        forms.extend(encoded);
    }
    forms
}

/// Servers repeat some request headers, such as `Origin`, in their replies.
pub fn undo<Body>(swaps: &[Swap], reply: &mut Response<Body>) {
    if !swaps.is_empty() {
        // The status keeps its usual words, and no trailer is passed on that this header does not announce.
        reply.extensions_mut().remove::<ReasonPhrase>();
        reply.headers_mut().remove(TRAILER);
    }
    for Swap { placeholder, real } in swaps.iter().rev().filter(|swap| swap.real.len() >= MIN_TRACEABLE_BYTES) {
        for value in reply.headers_mut().values_mut() {
            let text = String::from_utf8_lossy(value.as_bytes());
            let hidden = text.contains(real).then(|| text.replace(real, placeholder));
            replace(value, hidden);
        }
    }
}

fn replace(value: &mut HeaderValue, text: Option<String>) {
    let Some(new) = text.and_then(|text| HeaderValue::try_from(text).ok()) else { return };
    *value = new;
    value.set_sensitive(true);
}

impl Swap {
    fn make(&self, headers: &mut HeaderMap) {
        for (_, value) in headers.iter_mut().filter(|(name, _)| *name != HOST) {
            replace(value, str::from_utf8(value.as_bytes()).ok().and_then(|text| self.in_text(text)));
        }
    }

    /// Swaps one occurrence, so that a header full of placeholders cannot multiply a long secret in memory.
    fn in_text(&self, text: &str) -> Option<String> {
        text.split_once(&self.placeholder).map(|(before, after)| [before, &self.real, after].concat())
    }

    /// This swap as it looks in Basic credentials that hold the placeholder.
    fn for_basic(&self, text: &str) -> Option<Self> {
        let (_, encoded) = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
        let pair = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
        Some(Self { placeholder: encoded.trim().to_owned(), real: STANDARD.encode(self.in_text(&pair)?) })
    }
}
