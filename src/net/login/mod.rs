//! Brokers an agent's login file.
//!
//! Everything but `prepare` and `answers` runs on a thread that may block, and several calls may run at once.

use std::path::PathBuf;

use bytes::Bytes;
use hyper::{HeaderMap, Request, Response};

use super::{Client, Swap};
use crate::error::Result;
use crate::plan::{Plan, Staged};

pub struct Login;

impl Login {
    /// Runs in the supervisor before the sandbox is cloned. Stages the login file with its placeholders.
    pub fn prepare(_plan: &Plan, _staged: &mut Staged) -> Result<Option<Self>> {
        Ok(None)
    }

    /// The directories on the host that a refresh reads and writes. The gateway can reach no others.
    pub fn directories(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Whether a request to a login host is for `answer`, and never for the server.
    pub fn answers(&self, _host: &str, _port: u16, _path: &str) -> bool {
        false
    }

    pub fn answer(&self, _request: Request<Bytes>, _client: &Client) -> Result<Response<Bytes>> {
        Ok(Response::default())
    }

    /// What to swap in the headers of any other request to a login host.
    pub fn swaps(&self, _host: &str, _port: u16, _headers: &HeaderMap, _client: &Client) -> Result<Vec<Swap>> {
        Ok(Vec::new())
    }
}
