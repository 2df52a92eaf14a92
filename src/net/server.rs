//! An HTTP connection to a real server.

use std::io;

use hyper::body::Body;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{HOST, HeaderValue};
use hyper::{Method, Request, Uri};
use hyper_util::rt::TokioIo;

use super::dial::{Carrying, Failure, Io, Link, in_time};
use super::gateway::Gateway;
use super::http::MAX_HEADERS;
use super::lenient::Lenient;
use super::upstream::Proxy;
use crate::plan::network::{Host, Target};

/// The buffer grows to this during a fast download. It also bounds a reply's head.
const MAX_REPLY_BUFFER_BYTES: usize = 256 << 10;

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
    pub sender: SendRequest<B>,
    /// Whether nobody on the way can read a request.
    pub is_private: bool,
    proxy: Option<Proxy>,
}

impl<B: Body<Data: Send, Error: std::error::Error + Send + Sync> + Send + 'static> Server<B> {
    /// `link` is a connection to the destination that has carried nothing yet.
    pub async fn open(gateway: &Gateway, destination: &Destination, link: Option<Link>) -> Result<Self, Failure> {
        let Destination { target, tls } = destination;
        let Link { stream, is_loopback, ends_at } = match link {
            Some(link) => link,
            None => gateway.dial(target, if tls.is_some() { Carrying::Bytes } else { Carrying::PlainHttp }).await?,
        };
        let mut stream = stream.boxed();
        if let Some(name) = tls {
            let secured = in_time(gateway.roots.connect(name, stream)).await;
            stream =
                secured.map_err(with_advice).inspect_err(|error| gateway.log.failed(target, &error.to_string()))?;
        }
        let (sender, is_private) = (handshake(Box::new(Lenient::new(stream))).await?, is_loopback || tls.is_some());
        Ok(Self { destination: destination.clone(), sender, is_private, proxy: ends_at })
    }

    /// Writes the request's target in the form that the other end expects, from what was checked.
    pub fn address(&self, request: &mut Request<B>) -> io::Result<()> {
        let target = &self.destination.target;
        let default_port = if self.destination.tls.is_some() { 443 } else { 80 };
        let authority = if target.port == default_port { target.host.to_string() } else { target.to_string() };
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut uri = format!("{}{query}", request.uri().path());
        if let Some(proxy) = &self.proxy {
            uri = format!("http://{authority}{}", if uri.starts_with('/') { &uri } else { "/" });
            // The proxy may answer TRACE itself, with the request that it got.
            if request.method() != Method::TRACE {
                proxy.authorize(request.headers_mut());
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

/// The connection lives until its sender and its last reply are dropped.
pub async fn handshake<B>(stream: Box<dyn Io>) -> io::Result<SendRequest<B>>
where
    B: Body<Data: Send, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let mut builder = Builder::new();
    builder
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_buf_size(MAX_REPLY_BUFFER_BYTES)
        .max_headers(MAX_HEADERS);
    // Clients put up with these, and what they get from us is written afresh.
    builder.allow_obsolete_multiline_headers_in_responses(true).allow_spaces_after_header_name_in_responses(true);
    builder.ignore_invalid_headers_in_responses(true);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}
