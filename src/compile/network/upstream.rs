//! Reads the caller's proxy variables.

use crate::error::{Error, Result};
use crate::host::caller::Caller;
use crate::plan::network::{Pattern, Proxy, Scheme, Upstream};
use crate::text::listed;

const MAX_SOCKS_FIELD_BYTES: usize = 255;

pub fn choose(caller: &Caller, notes: &mut Vec<String>) -> Result<Upstream> {
    let all = proxy(caller, "ALL_PROXY")?;
    let (http, https) = (proxy(caller, "HTTP_PROXY")?.or(all.clone()), proxy(caller, "HTTPS_PROXY")?.or(all));
    let (name, list) = variable(caller, "NO_PROXY").filter(|_| http.is_some() || https.is_some()).unwrap_or_default();
    let entries = list.split([',', ' ']).filter(|entry| !entry.is_empty());
    let unread: Vec<_> = entries.clone().filter(|entry| exempted(entry).next().is_none()).collect();
    if !unread.is_empty() {
        notes.push(format!("in {name}, {} is no name, address or range, and exempts nothing", listed(&unread)));
    }
    Ok(Upstream { http, https, exempt: entries.flat_map(exempted).collect() })
}

/// An entry of `NO_PROXY` covers the names below it, and every port unless it names one.
fn exempted(entry: &str) -> impl Iterator<Item = Pattern> {
    let host = entry.strip_prefix("*.").or(entry.strip_prefix('.')).unwrap_or(entry);
    [host, &format!("*.{host}")].map(Pattern::parse).into_iter().flatten().map(Pattern::widened)
}

/// The spelling that is set, and its value. Lower case wins, as in curl.
fn variable(caller: &Caller, name: &str) -> Option<(String, String)> {
    [name.to_lowercase(), name.into()].into_iter().find_map(|name| {
        let value = caller.var(&name)?.to_string_lossy().trim().to_owned();
        (!value.is_empty()).then_some((name, value))
    })
}

/// The value stays out of the errors, since it may hold a password.
fn proxy(caller: &Caller, name: &str) -> Result<Option<Proxy>> {
    let Some((name, url)) = variable(caller, name) else { return Ok(None) };
    match Proxy::parse(&name, &url) {
        Some((Proxy { scheme: Scheme::Socks5, .. }, Some((user, password))))
            if user.len().max(password.len()) > MAX_SOCKS_FIELD_BYTES =>
        {
            Err(Error::new(format!("the user or password in {name} is over SOCKS5's {MAX_SOCKS_FIELD_BYTES} bytes")))
        }
        Some((proxy, _)) => Ok(Some(proxy)),
        None => Err(Error::new(format!("{name} is not the address of an HTTP, HTTPS or SOCKS5 proxy")).help(
            "write it as http://[USER:PASSWORD@]HOST:PORT, with special characters percent-encoded, or unset it",
        )),
    }
}
