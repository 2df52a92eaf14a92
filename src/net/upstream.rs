//! The caller's own proxy, which gets what the rules have let through.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http_body_util::Empty;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{HeaderMap, Request, StatusCode};
use hyper_util::rt::TokioIo;

use super::dial::{Carrying, Io, Link, Stream, connect};
use super::gateway::Gateway;
use super::{server, socks};
use crate::plan::network::{self, Credentials, Scheme, Target};

pub struct Upstream {
    plan: network::Upstream,
    http: Option<Proxy>,
    https: Option<Proxy>,
}

#[derive(Clone)]
pub struct Proxy(network::Proxy, Option<Credentials>);

impl Upstream {
    pub fn new(plan: &network::Upstream) -> Self {
        let [http, https] = [&plan.http, &plan.https].map(|proxy| {
            let proxy = proxy.clone()?;
            let credentials = network::Proxy::parse("", &std::env::var_os(&proxy.variable)?.to_string_lossy())?.1;
            Some(Proxy(proxy, credentials))
        });
        Self { plan: plan.clone(), http, https }
    }

    pub fn proxy_for(&self, target: &Target, carrying: Carrying) -> Option<Proxy> {
        if target.host.is_loopback() || self.plan.exempt.iter().any(|pattern| pattern.covers(target)) {
            return None;
        }
        if carrying == Carrying::PlainHttp { self.http.clone() } else { self.https.clone() }
    }
}

impl Proxy {
    pub fn authorize(&self, headers: &mut HeaderMap) {
        let encoded = self.1.iter().map(|(user, password)| STANDARD.encode(format!("{user}:{password}")));
        headers.extend(encoded.flat_map(|text| format!("Basic {text}").parse()).map(|it| (PROXY_AUTHORIZATION, it)));
    }

    pub async fn reach(self, gateway: &Gateway, target: &Target, carrying: Carrying) -> io::Result<Link> {
        let address = &self.0.address;
        let mut tcp = connect(gateway.resolve(&address.host).await?, address.port).await?;
        let link = |stream, ends_at| Link { stream, is_loopback: false, ends_at };
        let stream: Box<dyn Io> = match self.0.scheme {
            Scheme::Http => Box::new(tcp),
            Scheme::Https => gateway.roots.connect(&address.host, Box::new(tcp)).await?,
            Scheme::Socks5 => {
                socks::request(&mut tcp, target, self.1.as_ref().map(|(user, password)| (&**user, &**password)))
                    .await?;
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
