//! Holds the real secrets, and knows which hosts may have them.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, Response};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::client::{Client, MAX_BODY_BYTES};
use super::gateway::Gateway;
use super::login::{Login, denial};
use super::swap::{Secrets, Swap};
use super::tls::Authority;
use crate::error::{Context, Error, Result};
use crate::plan::network::{Pattern, RefusedPaths, Target};
use crate::plan::{Plan, Staged};

/// Each takes a thread.
const MAX_LOGIN_CALLS: usize = 4;

pub struct Broker {
    pub authority: Authority,
    secrets: Secrets,
    login: Option<Arc<Login>>,
    login_hosts: Vec<Pattern>,
    login_calls: Arc<Semaphore>,
    refused_paths: RefusedPaths,
}

impl Broker {
    pub fn prepare(plan: &Plan, staged: &mut Staged) -> Result<Self> {
        let mut secrets = Secrets::default();
        for secret in &plan.network.secrets {
            let real =
                std::env::var(&secret.env).map_err(|_| Error::new("the secret is not set").origin(&secret.origin))?;
            staged
                .env
                .push((secret.env.clone().into(), secrets.add(&real, &Vec::from_iter(secret.hosts.clone()))?.into()));
        }
        Ok(Self {
            authority: Authority::new()?,
            login: Login::prepare(plan, staged, &mut secrets)?.map(Arc::new),
            secrets,
            login_hosts: plan.network.login_hosts.iter().cloned().collect(),
            login_calls: Arc::new(Semaphore::new(MAX_LOGIN_CALLS)),
            refused_paths: plan.network.refused_paths.clone(),
        })
    }

    pub fn login_directories(&self) -> Vec<PathBuf> {
        self.login.iter().flat_map(|login| login.directories()).collect()
    }

    /// Whether `request` is for `answer`, and never for the server.
    pub fn answers(&self, target: &Target, request: &Request<Incoming>) -> bool {
        let path = request.uri().path();
        self.refused_paths.cover(target, path) || self.login.as_ref().is_some_and(|login| login.answers(target, path))
    }

    pub async fn answer(
        &self,
        gateway: &Arc<Gateway>,
        target: &Target,
        request: Request<Incoming>,
    ) -> Result<Response<Bytes>> {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await.context("cannot read the token request")?;
        if self.refused_paths.cover(target, head.uri.path()) {
            return Ok(denial());
        }
        self.with_login(gateway, move |login, client| login.answer(&body.to_bytes(), client)).await
    }

    /// What to swap in a request that is sent to `target` and addressed to `claimed`. A secret must be for both.
    pub async fn swaps(
        &self,
        gateway: &Arc<Gateway>,
        target: &Target,
        claimed: &Target,
        headers: &HeaderMap,
    ) -> Result<Vec<Swap>> {
        let is_for = |hosts: &[Pattern]| [target, claimed].iter().all(|end| hosts.iter().any(|host| host.covers(end)));
        let mut swaps = self.secrets.swaps(is_for);
        if self.login.is_some() && is_for(&self.login_hosts) {
            let (claimed, headers) = (claimed.clone(), headers.clone());
            swaps.extend(self.with_login(gateway, move |login, client| login.swap(&claimed, &headers, client)).await?);
        }
        Ok(swaps)
    }

    /// Waits for a refresh that is under way: its reply may hold the only valid token.
    pub async fn settle(&self) {
        self.login_calls.close();
        if let Some(login) = self.login.clone() {
            drop(spawn_blocking(move || login.close()).await);
        }
    }

    /// The call runs to its end even if the connection that caused it goes away.
    async fn with_login<T: Send + 'static>(
        &self,
        gateway: &Arc<Gateway>,
        call: impl FnOnce(&Login, &Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let login = self.login.clone().ok_or_else(|| Error::new("no login is brokered"))?;
        let slot = self.login_calls.clone().acquire_owned().await.context("the run is over")?;
        let client = Client::new(gateway.clone());
        let call = spawn_blocking(move || {
            let _slot = slot;
            call(&login, &client)
        });
        call.await.context("the login broker failed")?
    }
}
