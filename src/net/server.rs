//! An HTTP connection to a real server.

use std::io;

use hyper::body::{Body, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{COOKIE, HOST, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, Uri, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::admit::{Failure, Gate};
use super::channel::tell;
use super::dial::Dialer;
use super::lenient::Lenient;
use super::stream::{Carrying, Link, handshake, in_time};
use crate::events::Traffic;
use crate::plan::network::{Host, Target};

#[derive(Clone, PartialEq, Eq)]
pub struct Destination {
    pub target: Target,
    /// The name that the server must prove. Unset for plain HTTP.
    pub tls: Option<Host>,
}

impl Destination {
    /// Reads an absolute URI.
    pub fn of(uri: &Uri) -> Option<Self> {
        let is_tls = match uri.scheme_str()? {
            "http" | "ws" => false,
            "https" | "wss" => true,
            _ => return None,
        };
        let target = Target::from_authority(host_and_port(uri)?, if is_tls { 443 } else { 80 })?;
        Some(Self { tls: is_tls.then(|| target.host.clone()), target })
    }
}

pub fn host_and_port(uri: &Uri) -> Option<&str> {
    uri.authority()?.as_str().rsplit('@').next()
}

pub struct Server<B> {
    pub destination: Destination,
    sender: Sender<B>,
    /// Whether nobody on the way can read a request.
    pub is_private: bool,
    proxy_headers: Option<HeaderMap>,
}

enum Sender<B> {
    Http1(http1::SendRequest<B>),
    Http2(http2::SendRequest<B>),
}

impl<B: Body<Data: Send, Error: std::error::Error + Send + Sync> + Send + Unpin + 'static> Server<B> {
    /// `link` is a connection to the destination that has carried nothing yet. With `http2`, a TLS server is
    /// offered that, and a plain one is taken to know it.
    pub async fn open(
        dialer: &Dialer,
        gate: &Gate,
        destination: &Destination,
        link: Option<Link>,
        mut http2: bool,
    ) -> Result<Self, Failure> {
        let Destination { target, tls } = destination;
        let Link { stream, is_loopback, proxy_headers } = match link {
            Some(link) => link,
            None => {
                dialer.dial(gate, target, if tls.is_some() { Carrying::Bytes } else { Carrying::PlainHttp }).await?
            }
        };
        let mut stream = stream.boxed();
        if let Some(name) = tls {
            let secured = in_time(dialer.roots.negotiate(name, stream, http2)).await;
            (stream, http2) = secured.map_err(with_advice).inspect_err(|error| tell(Traffic::failed(target, error)))?;
        }
        let stream = Box::new(Lenient::new(stream));
        let sender = if http2 && proxy_headers.is_none() {
            let shaken = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await;
            let (sender, connection) = shaken.map_err(io::Error::other)?;
            tokio::spawn(connection);
            Sender::Http2(sender)
        } else {
            Sender::Http1(handshake(stream).await?)
        };
        Ok(Self { destination: destination.clone(), sender, is_private: is_loopback || tls.is_some(), proxy_headers })
    }

    /// Another handle, if the connection carries many requests at once.
    pub fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        let (destination, sender) = (self.destination.clone(), Sender::Http2(sender.clone()));
        Some(Self { destination, sender, is_private: self.is_private, proxy_headers: None })
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    /// With `waits`, until the last reply is over.
    pub async fn is_ready(&mut self, waits: bool) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => (waits || sender.is_ready()) && sender.ready().await.is_ok(),
            Sender::Http2(sender) => sender.ready().await.is_ok(),
        }
    }

    pub async fn send(&mut self, request: Request<B>) -> hyper::Result<Response<Incoming>> {
        match &mut self.sender {
            Sender::Http1(sender) => sender.send_request(request).await,
            Sender::Http2(sender) => sender.send_request(request).await,
        }
    }

    /// Writes the request's target in the form that the other end expects, from what was checked.
    pub fn address(&self, request: &mut Request<B>) -> io::Result<()> {
        let target = &self.destination.target;
        let default_port = if self.destination.tls.is_some() { 443 } else { 80 };
        let authority = if target.port == default_port { target.host.to_string() } else { target.to_string() };
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut uri = format!("{}{query}", request.uri().path());
        let named = host_and_port(request.uri()).filter(|_| request.version() == Version::HTTP_2);
        let authority = named.map_or(authority, String::from);
        if self.is_http2() {
            let scheme = if self.destination.tls.is_some() { "https" } else { "http" };
            *request.uri_mut() = format!("{scheme}://{authority}{uri}").parse().map_err(io::Error::other)?;
            request.headers_mut().remove(HOST);
            return Ok(());
        } else if request.version() == Version::HTTP_2 {
            *request.version_mut() = Version::HTTP_11;
            let cookies: Vec<_> = request.headers().get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
            if let (2.., Ok(joined)) = (cookies.len(), HeaderValue::from_bytes(&cookies.join(&b"; "[..]))) {
                request.headers_mut().insert(COOKIE, joined);
            }
        }
        if let Some(headers) = &self.proxy_headers {
            uri = format!("http://{authority}{}", if uri.starts_with('/') { &uri } else { "/" });
            // The proxy may answer TRACE itself, with the request that it got.
            if request.method() != Method::TRACE {
                request.headers_mut().extend(headers.clone());
            }
        }
        *request.uri_mut() = uri.parse().map_err(io::Error::other)?;
        request.headers_mut().entry(HOST).or_insert(HeaderValue::try_from(authority).map_err(io::Error::other)?);
        Ok(())
    }
}

fn with_advice(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
            io::Error::other("its certificate has an unknown issuer; to trust one, name its file in SSL_CERT_FILE")
        }
        // rustls has no variant of its own for it.
        Some(rustls::Error::InvalidCertificate(why)) if format!("{why:?}").contains("CaUsedAsEndEntity") => {
            io::Error::other(
                "its certificate is an authority's; with openssl req, use -addext basicConstraints=CA:FALSE",
            )
        }
        _ => error,
    }
}
