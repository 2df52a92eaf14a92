//! The tokens that the agent holds in place of the real ones.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::tokens::{claims, field, now};
use crate::error::Result;
use crate::net::swap::placeholder;
use crate::plan::login::Broker;

/// The gateway watches the real token's expiry, so the agent need not. In seconds.
const LIFETIME: u64 = 365 * 24 * 3600;

#[derive(Serialize, Deserialize)]
pub struct StandIn {
    pub access: String,
    pub refresh: String,
    /// The answer to each of the agent's token requests.
    pub reply: Value,
}

impl StandIn {
    pub fn new(broker: &Broker, real: &Value) -> Result<Self> {
        let (access, refresh) = (resembling(broker.access.text(real))?, placeholder()?);
        let mut reply =
            json!({"token_type": "Bearer", "access_token": access, "refresh_token": refresh, "expires_in": LIFETIME});
        if let Some(id) = &broker.id {
            reply["id_token"] = resembling(id.text(real))?.into();
        }
        if let Some(scope) = broker.body_from_login.get("scope").and_then(|key| field(key, real)) {
            reply["scope"] = scope.into();
        }
        Ok(Self { access, refresh, reply })
    }
}

/// Agents read the account and the plan out of a JWT. Without the signature, those are no credential.
fn resembling(real: Option<&str>) -> Result<String> {
    let Some(mut claims) = real.and_then(claims) else { return placeholder() };
    claims["exp"] = (now().as_secs() + LIFETIME).into();
    let [header, claims] =
        [json!({"alg": "RS256", "typ": "JWT"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    Ok(format!("{header}.{claims}.{}", placeholder()?))
}
