//! Brokers an agent's login file, and the API keys that the host keeps in files.
//!
//! Everything but `prepare` and `answers` runs on a thread that may block, and several calls may run at once.

mod locks;
mod refresh;
mod stand_in;

use std::path::PathBuf;

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Request, Response, StatusCode, Uri};
use refresh::HostLogin;
use serde_json::{Value, json};
use stand_in::StandIn;

use super::swap::placeholder;
use super::{Client, Swap};
use crate::error::{Context, Result};
use crate::plan::agent::BrokeredLogin;
use crate::plan::network::{Host, Pattern, Target};
use crate::plan::{Plan, Staged};
use crate::settings;
use crate::text::shown;

#[derive(Default)]
pub struct Login {
    /// API keys, and the hosts that may receive each.
    keys: Vec<(Swap, Vec<Pattern>)>,
    tokens: Option<Tokens>,
}

struct Tokens {
    host: HostLogin,
    stand_in: StandIn,
    /// Where the agent sends its token requests.
    endpoint: (Target, String),
}

impl Login {
    /// Runs in the supervisor before the sandbox is cloned. Stages the login file with its placeholders.
    pub fn prepare(plan: &Plan, staged: &mut Staged) -> Result<Option<Self>> {
        let mut login = Self::default();
        for stored in &plan.agent.stored_keys {
            if let Some(hosts) = &stored.brokered_for {
                let placeholder = login.add_key(settings::secret(&stored.file, &stored.key)?, hosts)?;
                staged.env.push(((&stored.variable).into(), placeholder.into()));
            }
        }
        if let Some(brokered) = &plan.agent.brokered_login {
            let file = login.add_file(brokered)?;
            let bytes = settings::print(&brokered.file.inside, &file).context("cannot stage the login")?;
            staged.files.push((brokered.file.inside.clone(), bytes));
        }
        Ok((login.tokens.is_some() || !login.keys.is_empty()).then_some(login))
    }

    fn add_key(&mut self, real: String, hosts: &[Pattern]) -> Result<String> {
        let placeholder = placeholder()?;
        self.keys.push((Swap { placeholder: placeholder.clone(), real }, hosts.to_vec()));
        Ok(placeholder)
    }

    /// Returns the file that the agent gets.
    fn add_file(&mut self, brokered: &BrokeredLogin) -> Result<Value> {
        let (broker, real) = (&brokered.broker, refresh::read(brokered)?);
        let mut file = settings::empty();
        broker.carried.iter().for_each(|key| key.copy(&real, &mut file));
        if let Some((key, value)) = broker.api_key.as_ref().and_then(|key| Some((key, key.text(&real)?))) {
            key.set(&mut file, self.add_key(value.trim().into(), &brokered.key_hosts)?);
        }
        if let Some(access) = broker.access.text(&real) {
            let stand_in = StandIn::new(broker, &real)?;
            refresh::store(broker, &stand_in.reply, &mut file);
            let url: Uri = broker.url.parse().with_context(|| format!("invalid token URL {}", shown(&broker.url)))?;
            let endpoint = (Target::parse(&broker.url)?, url.path().to_owned());
            self.tokens = Some(Tokens { host: HostLogin::new(brokered.clone(), access), stand_in, endpoint });
        }
        Ok(file)
    }

    /// The directories on the host that a refresh reads and writes. The gateway can reach no others.
    pub fn directories(&self) -> Vec<PathBuf> {
        let logins = self.tokens.iter().map(|tokens| &tokens.host.login);
        logins
            .flat_map(|login| login.file.source.parent().into_iter().chain([&*login.directory]))
            .map(Into::into)
            .collect()
    }

    /// Whether a request to a login host is for `answer`, and never for the server.
    pub fn answers(&self, host: &str, port: u16, path: &str) -> bool {
        self.tokens.as_ref().is_some_and(|tokens| {
            let is_endpoint = target(host, port).as_ref() == Some(&tokens.endpoint.0) && path == tokens.endpoint.1;
            is_endpoint || tokens.refuses(path)
        })
    }

    /// Nothing of `request` reaches the provider or the host's file: it only tells us that the agent was turned away.
    pub fn answer(&self, request: Request<Bytes>, client: &Client) -> Result<Response<Bytes>> {
        let is_ours = |tokens: &&Tokens| {
            !tokens.refuses(request.uri().path())
                && String::from_utf8_lossy(request.body()).contains(&tokens.stand_in.refresh)
        };
        let Some(tokens) = self.tokens.as_ref().filter(is_ours) else {
            let why = "sandbox-run brokers the host's login; to log in inside the sandbox, run with --login own";
            return Ok(reply(StatusCode::FORBIDDEN, &json!({"error": "access_denied", "error_description": why})));
        };
        tokens.host.renew(client)?;
        Ok(reply(StatusCode::OK, &tokens.stand_in.reply))
    }

    /// What to swap in the headers of any other request to a login host.
    pub fn swaps(&self, host: &str, port: u16, headers: &HeaderMap, client: &Client) -> Result<Vec<Swap>> {
        let target = target(host, port);
        let may_receive =
            |hosts: &[Pattern]| hosts.iter().any(|host| target.as_ref().is_some_and(|it| host.covers(it)));
        let mut swaps: Vec<_> =
            self.keys.iter().filter(|(_, hosts)| may_receive(hosts)).map(|(swap, _)| swap.clone()).collect();
        if let Some(Tokens { host, stand_in, .. }) = &self.tokens
            && may_receive(&host.login.token_hosts)
            && headers.values().any(|value| value.to_str().is_ok_and(|value| value.contains(&stand_in.access)))
        {
            swaps.push(Swap { placeholder: stand_in.access.clone(), real: host.access_token(client)? });
        }
        Ok(swaps)
    }

    /// Waits until a refresh that is under way has been saved, and starts no other. To cut one off would log the user out.
    pub fn close(&self) {
        self.tokens.iter().for_each(|tokens| tokens.host.close());
    }
}

impl Tokens {
    /// Goes by the last name alone, wherever it stands, because servers differ in how they tidy a path.
    fn refuses(&self, path: &str) -> bool {
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy().to_lowercase();
        let names = self
            .host
            .login
            .broker
            .refused_paths
            .iter()
            .filter_map(|refused| refused.rsplit('/').find(|name| !name.is_empty()));
        names.into_iter().any(|name| path.contains(&name.to_lowercase()))
    }
}

fn target(host: &str, port: u16) -> Option<Target> {
    Some(Target { host: Host::parse(host)?, port })
}

fn reply(status: StatusCode, body: &Value) -> Response<Bytes> {
    let mut response = Response::new(Bytes::from(body.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
