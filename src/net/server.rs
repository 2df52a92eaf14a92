//! An HTTP connection to a real server.

use std::io;

use hyper::body::Body;
use hyper::client::conn::http1::SendRequest;
use hyper::header::{HOST, HeaderValue};
use hyper::{HeaderMap, Method, Request, Uri};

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
    pub sender: SendRequest<B>,
    /// Whether nobody on the way can read a request.
    pub is_private: bool,
    proxy_headers: Option<HeaderMap>,
}

impl<B: Body<Data: Send, Error: std::error::Error + Send + Sync> + Send + 'static> Server<B> {
    /// `link` is a connection to the destination that has carried nothing yet.
    pub async fn open(
        dialer: &Dialer,
        gate: &Gate,
        destination: &Destination,
        link: Option<Link>,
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
            let secured = in_time(dialer.roots.connect(name, stream)).await;
            stream = secured.map_err(with_advice).inspect_err(|error| tell(Traffic::failed(target, error)))?;
        }
        let (sender, is_private) = (handshake(Box::new(Lenient::new(stream))).await?, is_loopback || tls.is_some());
        Ok(Self { destination: destination.clone(), sender, is_private, proxy_headers })
    }

    /// Writes the request's target in the form that the other end expects, from what was checked.
    pub fn address(&self, request: &mut Request<B>) -> io::Result<()> {
        let target = &self.destination.target;
        let default_port = if self.destination.tls.is_some() { 443 } else { 80 };
        let authority = if target.port == default_port { target.host.to_string() } else { target.to_string() };
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut uri = format!("{}{query}", request.uri().path());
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
