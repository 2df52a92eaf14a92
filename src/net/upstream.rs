//! The caller's own proxy, which gets what the rules have let through.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http_body_util::Empty;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{HeaderMap, Request, StatusCode};
use hyper_util::rt::TokioIo;

use super::resolve::{connect, resolve};
use super::socks;
use super::stream::{Carrying, Io, Link, Stream, handshake};
use super::trust::Roots;
use crate::plan::network::{Credentials, Proxy, Scheme, Target, Upstream};

pub fn proxy_for<'a>(upstream: &'a Upstream, target: &Target, carrying: Carrying) -> Option<&'a Proxy> {
    let is_exempt = target.host.is_loopback() || upstream.exempt.iter().any(|pattern| pattern.covers(target));
    if carrying == Carrying::PlainHttp { &upstream.http } else { &upstream.https }.as_ref().filter(|_| !is_exempt)
}

pub async fn reach(
    Proxy { scheme, address, .. }: &Proxy,
    credentials: Option<&Credentials>,
    roots: &Roots,
    target: &Target,
    carrying: Carrying,
) -> io::Result<Link> {
    let mut tcp = connect(resolve(&address.host).await?, address.port).await?;
    let link = |stream, proxy_headers| Link { stream, is_loopback: false, proxy_headers };
    let stream: Box<dyn Io> = match scheme {
        Scheme::Http => Box::new(tcp),
        Scheme::Https => roots.negotiate(&address.host, Box::new(tcp), false).await?.0,
        Scheme::Socks5 => {
            socks::request(&mut tcp, target, credentials.map(|(user, password)| (&**user, &**password))).await?;
            return Ok(link(Stream::Tcp(tcp), None));
        }
    };
    let basic = credentials.map(|(user, password)| format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))));
    let headers = basic.iter().flat_map(|text| text.parse()).map(|value| (PROXY_AUTHORIZATION, value)).collect();
    match carrying {
        // Many proxies allow CONNECT to port 443 only.
        Carrying::PlainHttp => Ok(link(Stream::Layered(stream), Some(headers))),
        Carrying::Bytes => Ok(link(Stream::Layered(tunnel(stream, target, headers).await?), None)),
    }
}

async fn tunnel(stream: Box<dyn Io>, target: &Target, headers: HeaderMap) -> io::Result<Box<dyn Io>> {
    let request = Request::connect(target.to_string()).header(HOST, target.to_string());
    let mut request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    request.headers_mut().extend(headers);
    let response = handshake(stream).await?.send_request(request).await.map_err(io::Error::other)?;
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
