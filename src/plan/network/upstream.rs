//! The caller's own proxy, which gets what the rules have let through.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::{Pattern, Target};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Upstream {
    /// For plain HTTP.
    pub http: Option<Proxy>,
    /// For everything else.
    pub https: Option<Proxy>,
    /// Dialled directly, as loopback is.
    pub exempt: BTreeSet<Pattern>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proxy {
    pub scheme: Scheme,
    pub address: Target,
    /// The caller's variable, which alone holds the user and the password.
    pub variable: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Http,
    Https,
    Socks5,
}

/// A user and a password.
pub type Credentials = (String, String);

impl Proxy {
    /// Reads `[SCHEME://][USER[:PASSWORD]@]HOST[:PORT]`.
    pub fn parse(variable: &str, url: &str) -> Option<(Self, Option<Credentials>)> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
        let (scheme, port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (Scheme::Http, 80),
            "https" => (Scheme::Https, 443),
            "socks5" | "socks5h" => (Scheme::Socks5, 1080),
            _ => return None,
        };
        let address = Target::from_authority(rest.rsplit('@').next()?.split(['/', '?', '#']).next()?, port)?;
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials = rest.rsplit_once('@').map(|(pair, _)| pair.split_once(':').unwrap_or((pair, "")));
        let credentials = credentials.map(|(user, password)| (decoded(user), decoded(password)));
        Some((Self { scheme, address, variable: variable.into() }, credentials))
    }
}

impl Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", format!("{:?}", self.scheme).to_lowercase(), self.address)
    }
}
