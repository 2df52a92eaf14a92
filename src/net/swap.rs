//! Placeholders, and how they become real values in a request's headers.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::ext::ReasonPhrase;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue, TRAILER};
use hyper::{HeaderMap, Response};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::plan::network::{MIN_TRACEABLE_BYTES, PLACEHOLDER_SUFFIX, Pattern};
use crate::sys::random;

/// Has no `Debug`, so that no log can show it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Swap {
    pub placeholder: String,
    pub real: String,
}

/// The secrets and API keys, and the hosts that may receive each.
#[derive(Default, Serialize, Deserialize)]
pub struct Secrets(Vec<(BTreeSet<Pattern>, Swap)>);

impl Secrets {
    /// Returns the placeholder.
    pub fn add<'a>(&mut self, real: &str, hosts: impl IntoIterator<Item = &'a Pattern>) -> Result<String> {
        let placeholder = placeholder()?;
        self.0.push((
            hosts.into_iter().cloned().collect(),
            Swap { placeholder: placeholder.clone(), real: real.trim().to_owned() },
        ));
        Ok(placeholder)
    }

    pub fn renew(&mut self, placeholder: &str, real: &str) {
        let mut swaps = self.0.iter_mut().map(|(_, swap)| swap);
        swaps.find(|swap| swap.placeholder == placeholder).into_iter().for_each(|swap| swap.real = real.into());
    }

    pub fn swaps(&self, may_receive: impl Fn(&BTreeSet<Pattern>) -> bool) -> Vec<Swap> {
        self.0.iter().filter(|(hosts, _)| may_receive(hosts)).map(|(_, swap)| swap.clone()).collect()
    }
}

pub fn placeholder() -> Result<String> {
    let mut random = [0; 16];
    random::fill(&mut random).context("cannot make a placeholder")?;
    Ok(format!("{:032x}{PLACEHOLDER_SUFFIX}", u128::from_ne_bytes(random)))
}

/// Whether `text` is in a header, or in Basic credentials.
pub fn mentions(headers: &HeaderMap, text: &str) -> bool {
    let pair = basic_credentials(headers).map(|(_, pair)| pair);
    headers.values().map(HeaderValue::as_bytes).chain(pair.as_deref()).any(|bytes| split(bytes, text).is_some())
}

/// Returns what `undo` needs: every swap, since a server may repeat an earlier request, and the encoded forms made.
pub fn apply(swaps: Vec<Swap>, headers: &mut HeaderMap) -> Vec<Swap> {
    let mut forms = Vec::new();
    for swap in swaps {
        let encoded = basic_credentials(headers).and_then(|(encoded, pair)| {
            Some(Swap { placeholder: encoded.to_owned(), real: STANDARD.encode(swap.in_bytes(&pair)?) })
        });
        for (_, value) in headers.iter_mut().filter(|(name, _)| *name != HOST) {
            encoded.iter().chain([&swap]).for_each(|form| replace(value, form.in_bytes(value.as_bytes())));
        }
        forms.push(swap);
        forms.extend(encoded);
    }
    forms
}

/// Servers repeat some request headers, such as `Origin`, in their replies.
pub fn undo<Body>(swaps: &[Swap], reply: &mut Response<Body>) {
    if !swaps.is_empty() {
        // The status keeps its usual words, and HTTP/1 passes no trailer on that this header does not announce.
        reply.extensions_mut().remove::<ReasonPhrase>();
        reply.headers_mut().remove(TRAILER);
    }
    undo_in(swaps, reply.headers_mut());
}

pub fn undo_in(swaps: &[Swap], headers: &mut HeaderMap) {
    for Swap { placeholder, real } in swaps.iter().rev().filter(|swap| swap.real.len() >= MIN_TRACEABLE_BYTES) {
        for value in headers.values_mut() {
            let (mut hidden, mut rest) = (Vec::new(), value.as_bytes());
            while let Some((before, after)) = split(rest, real) {
                hidden.extend([before, placeholder.as_bytes()].concat());
                rest = after;
            }
            replace(value, (!hidden.is_empty()).then(|| [&hidden, rest].concat()));
        }
    }
}

/// A header is bytes: it need be neither ASCII nor UTF-8.
fn split<'a>(bytes: &'a [u8], text: &str) -> Option<(&'a [u8], &'a [u8])> {
    let start = bytes.windows(text.len()).position(|window| window == text.as_bytes())?;
    Some((&bytes[..start], &bytes[start + text.len()..]))
}

fn replace(value: &mut HeaderValue, bytes: Option<Vec<u8>>) {
    let Some(new) = bytes.and_then(|bytes| HeaderValue::from_bytes(&bytes).ok()) else { return };
    *value = new;
    value.set_sensitive(true);
}

/// As they are sent, and decoded.
fn basic_credentials(headers: &HeaderMap) -> Option<(&str, Vec<u8>)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some((encoded.trim(), STANDARD.decode(encoded.trim()).ok()?)).filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

impl Swap {
    /// Swaps one occurrence, so that a header full of placeholders cannot multiply a long secret in memory.
    fn in_bytes(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        split(bytes, &self.placeholder).map(|(before, after)| [before, self.real.as_bytes(), after].concat())
    }
}
