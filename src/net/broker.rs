//! Holds the real secrets, and knows which hosts may have them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use bytes::Bytes;
use hyper::{HeaderMap, Response};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::admit::rules;
use super::client::Client;
use super::login::Login;
use super::swap::{Secrets, Swap};
use super::tls::CertificateAuthority;
use crate::error::{Context, Error, Result};
use crate::plan::network::{Pattern, Target};
use crate::plan::{Plan, Staged};

/// Each takes a thread.
static LOGIN_CALLS: Semaphore = Semaphore::const_new(4);

#[derive(Serialize, Deserialize)]
pub struct Broker {
    pub authority: CertificateAuthority,
    secrets: Secrets,
    login: Option<Login>,
}

impl Broker {
    pub fn prepare(plan: &Plan, staged: &mut Staged) -> Result<Self> {
        let mut secrets = Secrets::default();
        for secret in &plan.network.secrets {
            let real =
                std::env::var(&secret.env).map_err(|_| Error::new("the secret is not set").origin(&secret.origin))?;
            staged.env.push((secret.env.clone().into(), secrets.add(&real, &secret.hosts)?.into()));
        }
        Ok(Self {
            authority: CertificateAuthority::new()?,
            login: Login::prepare(plan, staged, &mut secrets)?,
            secrets,
        })
    }

    pub fn login_directories(&self) -> Vec<PathBuf> {
        self.login.iter().flat_map(Login::directories).collect()
    }

    /// Whether a request is for `answer`, and never for the server.
    pub fn answers(&self, target: &Target, path: &str) -> bool {
        self.login.as_ref().is_some_and(|login| login.answers(target, path))
    }

    pub async fn answer(&'static self, client: Client, body: Bytes) -> Result<Response<Bytes>> {
        self.with_login(move |login| login.answer(&body, &client)).await
    }

    /// What to swap in a request that is sent to `target` and addressed to `claimed`. A secret must be for both.
    pub async fn swaps(
        &'static self,
        client: Client,
        target: &Target,
        claimed: &Target,
        headers: &HeaderMap,
    ) -> Result<Vec<Swap>> {
        let is_for =
            |hosts: &BTreeSet<Pattern>| [target, claimed].iter().all(|end| hosts.iter().any(|host| host.covers(end)));
        let mut swaps = self.secrets.swaps(|hosts| is_for(hosts) && rules().brokers(target));
        if self.login.is_some() && is_for(&rules().login_hosts) {
            let (claimed, headers) = (claimed.clone(), headers.clone());
            swaps.extend(self.with_login(move |login| login.swap(&claimed, &headers, &client)).await?);
        }
        Ok(swaps)
    }

    /// Waits for a refresh that is under way: its reply may hold the only valid token.
    pub async fn settle(&'static self) {
        LOGIN_CALLS.close();
        if let Some(login) = &self.login {
            drop(spawn_blocking(|| login.close()).await);
        }
    }

    /// The call runs to its end even if the connection that caused it goes away.
    async fn with_login<T: Send + 'static>(
        &'static self,
        call: impl FnOnce(&Login) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let login = self.login.as_ref().ok_or_else(|| Error::new("no login is brokered"))?;
        let slot = LOGIN_CALLS.acquire().await.context("the run is over")?;
        let call = spawn_blocking(move || {
            let _slot = slot;
            call(login)
        });
        call.await.context("the login broker failed")?
    }
}
