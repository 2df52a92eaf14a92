//! Brokers an agent's login file, and the API keys that the host keeps in files.
//!
//! Everything but `prepare` and `answers` runs on a thread that may block, and several calls may run at once.

mod locks;
mod refresh;
mod stand_in;
mod tokens;

use std::path::PathBuf;

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Response, StatusCode, Uri};
use refresh::HostLogin;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stand_in::StandIn;

use super::client::Client;
use super::swap::{Secrets, Swap, mentions};
use crate::error::{Context, Result};
use crate::plan::agent::BrokeredLogin;
use crate::plan::network::Target;
use crate::plan::{Plan, Staged};
use crate::sys::settings;
use crate::text::shown;

/// A login file that holds tokens.
#[derive(Serialize, Deserialize)]
pub struct Login {
    host: HostLogin,
    stand_in: StandIn,
    /// Where the agent sends its token requests.
    endpoint: (Target, String),
}

impl Login {
    /// Runs in the supervisor before the sandbox is cloned. Stages the login file with its placeholders, and adds the
    /// API keys to `secrets`.
    pub fn prepare(plan: &Plan, staged: &mut Staged, secrets: &mut Secrets) -> Result<Option<Self>> {
        for stored in &plan.agent.stored_keys {
            if let Some(hosts) = &stored.brokered_for {
                let placeholder = secrets.add(&settings::secret(&stored.file, &stored.name, &stored.key)?, hosts)?;
                staged.env.push(((&stored.variable).into(), placeholder.into()));
            }
        }
        let Some(brokered) = &plan.agent.brokered_login else { return Ok(None) };
        let (broker, real) = (&brokered.broker, refresh::read(brokered)?);
        let mut file = settings::empty();
        broker.carried.iter().for_each(|key| key.copy(&real, &mut file));
        if let Some((key, value)) = broker.api_key.as_ref().and_then(|key| Some((key, key.text(&real)?))) {
            key.set(&mut file, secrets.add(value, &brokered.key_hosts)?);
        }
        let login = broker.access.text(&real).map(|access| Self::new(brokered, &real, access)).transpose()?;
        login.iter().for_each(|login| tokens::store(broker, &login.stand_in.reply, &mut file));
        let bytes = settings::print(&brokered.file.inside, &file).context("cannot stage the login")?;
        staged.files.push((brokered.file.inside.clone(), bytes));
        Ok(login)
    }

    fn new(brokered: &BrokeredLogin, real: &Value, access: &str) -> Result<Self> {
        let broker = &brokered.broker;
        let url: Uri = broker.url.parse().with_context(|| format!("invalid token URL {}", shown(&broker.url)))?;
        let endpoint = (Target::parse(&broker.url)?, url.path().to_owned());
        Ok(Self { host: HostLogin::new(brokered.clone(), access), stand_in: StandIn::new(broker, real)?, endpoint })
    }

    /// The directories on the host that a refresh reads and writes. The gateway can reach no others.
    pub fn directories(&self) -> Vec<PathBuf> {
        let login = &self.host.login;
        [&login.file.source, &login.named]
            .into_iter()
            .flat_map(|file| file.parent())
            .chain([&*login.directory])
            .map(Into::into)
            .collect()
    }

    /// Whether a request is for `answer`, and never for the server.
    pub fn answers(&self, target: &Target, path: &str) -> bool {
        *target == self.endpoint.0 && path == self.endpoint.1
    }

    /// Nothing of `request` reaches the provider or the host's file: it only tells us that the agent was turned away.
    pub fn answer(&self, request: &[u8], client: &Client) -> Result<Response<Bytes>> {
        if !String::from_utf8_lossy(request).contains(&self.stand_in.refresh) {
            return Ok(denial());
        }
        self.host.renew(client)?;
        Ok(reply(StatusCode::OK, &self.stand_in.reply))
    }

    /// What to swap in the headers of any other request to a login host.
    pub fn swap(&self, target: &Target, headers: &HeaderMap, client: &Client) -> Result<Option<Swap>> {
        let placeholder = &self.stand_in.access;
        let is_due =
            self.host.login.token_hosts.iter().any(|host| host.covers(target)) && mentions(headers, placeholder);
        is_due.then(|| Ok(Swap { placeholder: placeholder.clone(), real: self.host.access_token(client)? })).transpose()
    }

    /// Waits until a refresh that is under way has been saved, and starts no other. To cut one off would log the user out.
    pub fn close(&self) {
        self.host.close();
    }
}

/// The answer to a request that would give the command a credential of its own.
pub fn denial() -> Response<Bytes> {
    let why = "sandbox-run brokers the host's login; to log in inside the sandbox, run with --login own";
    reply(StatusCode::FORBIDDEN, &json!({"error": "access_denied", "error_description": why}))
}

fn reply(status: StatusCode, body: &Value) -> Response<Bytes> {
    let mut response = Response::new(Bytes::from(body.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
