//! Requests that the gateway makes by itself.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Request, Response};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::admit::{Failure, Gate};
use super::dial::Dialer;
use super::server::{Destination, Server};
use crate::error::{Error, Result};

/// Of a token request or its reply.
pub const MAX_BODY_BYTES: usize = 1 << 20;
const REQUEST_TIME: Duration = Duration::from_secs(60);

pub struct Client {
    dialer: &'static Dialer,
    runtime: Handle,
}

impl Client {
    pub fn new(dialer: &'static Dialer) -> Self {
        Self { dialer, runtime: Handle::current() }
    }

    /// Sends a request with an absolute URI, and blocks until the whole reply is there.
    ///
    /// The run's rules and upstream proxy apply. Plain HTTP goes only to loopback.
    pub fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let destination = Destination::of(request.uri()).ok_or_else(|| Error::new("the login's URL is not HTTP"))?;
        let reply = self.runtime.block_on(async { timeout(REQUEST_TIME, self.exchange(&destination, request)).await });
        let reply = reply.unwrap_or_else(|_| Err(Failure::Unreachable(io::ErrorKind::TimedOut.into())));
        reply.map_err(|failure| Error::new(failure.about(&destination.target)))
    }

    async fn exchange(&self, destination: &Destination, request: Request<Bytes>) -> Result<Response<Bytes>, Failure> {
        let mut server = Server::open(self.dialer, &Gate::default(), destination, None, false).await?;
        if !server.is_private {
            return Err(io::Error::other("a login is not sent over plain HTTP").into());
        }
        let mut request = request.map(Full::new);
        server.address(&mut request)?;
        let (head, body) = server.send(request).await.map_err(io::Error::other)?.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(io::Error::other)?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}
