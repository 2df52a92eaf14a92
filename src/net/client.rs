//! Requests that the runner makes by itself.

use bytes::Bytes;
use hyper::{Request, Response};

use crate::error::{Error, Result};

pub struct Client;

impl Client {
    /// Sends a request with an absolute URI, and blocks until the whole reply is there.
    pub fn send(&self, _request: Request<Bytes>) -> Result<Response<Bytes>> {
        Err(Error::new("the gateway is not built yet"))
    }
}
