//! The caller's own proxy, which gets what the rules have let through.

use std::io;

use bytes::Bytes;
use http_body_util::Empty;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{HeaderMap, Request, StatusCode, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;

use super::dial::{Carrying, Io, Link, Stream, connect};
use super::gateway::Gateway;
use super::{server, socks};
use crate::error::{Error, Result};
use crate::plan::network::{Pattern, Target};

pub struct Upstream {
    proxies: Matcher,
    exempt: Vec<Pattern>,
}

pub struct Proxy(Intercept);

impl Upstream {
    pub fn from_environment() -> Result<Self> {
        let [http, https, all] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].map(proxy_variable);
        let proxies = Matcher::builder().http(http?).https(https?).all(all?).build();
        Ok(Self { proxies, exempt: variable("NO_PROXY").split([',', ' ']).flat_map(exempted).collect() })
    }

    pub fn proxy_for(&self, target: &Target, carrying: Carrying) -> Option<Proxy> {
        if target.host.is_loopback() || self.exempt.iter().any(|pattern| pattern.covers(target)) {
            return None;
        }
        let scheme = if carrying == Carrying::PlainHttp { "http" } else { "https" };
        self.proxies.intercept(&format!("{scheme}://{target}").parse().ok()?).map(Proxy)
    }
}

/// An entry of `NO_PROXY` covers the names below it, and every port unless it names one.
fn exempted(entry: &str) -> impl Iterator<Item = Pattern> {
    let host = entry.strip_prefix("*.").or(entry.strip_prefix('.')).unwrap_or(entry);
    [host, &format!("*.{host}")].map(Pattern::parse).into_iter().flatten().map(Pattern::widened)
}

/// The lower-case spelling wins, as in curl.
fn variable(name: &str) -> String {
    let values = [&name.to_lowercase(), name].map(|name| std::env::var_os(name).unwrap_or_default());
    values.iter().map(|value| value.to_string_lossy().trim().to_owned()).find(|url| !url.is_empty()).unwrap_or_default()
}

/// The matcher skips what it cannot read, and traffic would then go around the proxy.
fn proxy_variable(name: &str) -> Result<String> {
    let url = variable(name);
    let read = || Matcher::builder().all(&url).build().intercept(&Uri::from_static("http://host")).map(Proxy);
    if url.is_empty() || read().is_some_and(|proxy| proxy.address().is_some()) {
        return Ok(url);
    }
    // Its value stays out of the message, since it may hold a password.
    Err(Error::new(format!("{name} is not the address of an HTTP, HTTPS or SOCKS5 proxy"))
        .help("write it as http://[USER:PASSWORD@]HOST:PORT, with special characters percent-encoded, or unset it"))
}

impl Proxy {
    fn address(&self) -> Option<Target> {
        let port = match self.0.uri().scheme_str()? {
            "http" => 80,
            "https" => 443,
            "socks5" | "socks5h" => 1080,
            _ => return None,
        };
        Target::from_authority(self.0.uri().authority()?.as_str(), port)
    }

    pub fn authorize(&self, headers: &mut HeaderMap) {
        headers.extend(self.0.basic_auth().map(|credentials| (PROXY_AUTHORIZATION, credentials.clone())));
    }

    pub async fn reach(self, gateway: &Gateway, target: &Target, carrying: Carrying) -> io::Result<Link> {
        let address = self.address().ok_or(io::ErrorKind::InvalidInput)?;
        let mut tcp = connect(gateway.resolve(&address.host).await?, address.port).await?;
        let link = |stream, ends_at| Link { stream, is_loopback: false, ends_at };
        let stream: Box<dyn Io> = match self.0.uri().scheme_str() {
            Some("http") => Box::new(tcp),
            Some("https") => gateway.roots.connect(&address.host, Box::new(tcp)).await?,
            _ => {
                socks::request(&mut tcp, target, self.0.raw_auth()).await?;
                return Ok(link(Stream::Tcp(tcp), None));
            }
        };
        match carrying {
            // Many proxies allow CONNECT to port 443 only.
            Carrying::PlainHttp => Ok(link(Stream::Layered(stream), Some(self))),
            Carrying::Bytes => Ok(link(Stream::Layered(self.tunnel(stream, target).await?), None)),
        }
    }

    async fn tunnel(&self, stream: Box<dyn Io>, target: &Target) -> io::Result<Box<dyn Io>> {
        let request = Request::connect(target.to_string()).header(HOST, target.to_string());
        let mut request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
        self.authorize(request.headers_mut());
        let response = server::handshake(stream).await?.send_request(request).await.map_err(io::Error::other)?;
        match response.status() {
            status if status.is_success() => {
                Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?)))
            }
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                Err(io::Error::other("it wants another user and password than those in HTTPS_PROXY"))
            }
            status => Err(io::Error::other(format!("it answered {status}"))),
        }
    }
}
