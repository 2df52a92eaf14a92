//! The tokens in a login file, and in a token endpoint's reply.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

use crate::plan::login::Broker;
use crate::sys::settings::Key;

/// Writes what a token endpoint answered into a login file.
pub fn store(broker: &Broker, reply: &Value, file: &mut Value) {
    let keys = [
        ("access_token", Some(&broker.access)),
        ("refresh_token", Some(&broker.refresh)),
        ("id_token", broker.id.as_ref()),
    ];
    for (key, token) in keys.into_iter().filter_map(|(name, key)| Some((key?, token_in(reply, name)?))) {
        key.set(file, token);
    }
    if let Some(key) = &broker.expires_at_ms {
        let lifetime = reply["expires_in"].as_u64();
        key.set(file, lifetime.map(|seconds| now().as_secs().saturating_add(seconds).saturating_mul(1000)));
    }
    if let Some(key) = &broker.refreshed_at {
        key.set(file, humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
    }
}

pub fn token_in<'a>(reply: &'a Value, name: &str) -> Option<&'a str> {
    reply[name].as_str().filter(|token| !token.is_empty())
}

/// A value of the login file, as a field of a token request.
pub fn field(key: &Key, file: &Value) -> Option<String> {
    match key.get(file)? {
        Value::Array(items) => Some(items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")),
        value => value.as_str().map(Into::into),
    }
}

pub fn expiry(broker: &Broker, file: &Value) -> Option<Duration> {
    match &broker.expires_at_ms {
        Some(key) => key.get(file)?.as_u64().map(Duration::from_millis),
        None => claims(broker.access.text(file)?)?["exp"].as_u64().map(Duration::from_secs),
    }
}

pub fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// The payload of a JWT.
pub fn claims(token: &str) -> Option<Value> {
    let [_, payload, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    let payload = URL_SAFE_NO_PAD.decode(payload.trim_end_matches('=')).ok()?;
    serde_json::from_slice(&payload).ok().filter(Value::is_object)
}
