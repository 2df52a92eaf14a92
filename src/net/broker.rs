//! Holds the real secrets, and knows which hosts may have them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;

use bytes::Bytes;
use hyper::{HeaderMap, Response};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::admit::rules;
use super::client::Client;
use super::fetch;
use super::login::Login;
use super::swap::{Secrets, Swap};
use super::tls::CertificateAuthority;
use crate::error::{Context, Error, Result};
use crate::plan::network::{MIN_TRACEABLE_BYTES, Pattern, Source, Target};
use crate::plan::{Plan, Staged};

/// Each takes a thread.
static LOGIN_CALLS: Semaphore = Semaphore::const_new(4);

#[derive(Serialize, Deserialize)]
pub struct Broker {
    pub authority: CertificateAuthority,
    secrets: Mutex<Secrets>,
    /// By variable.
    placeholders: BTreeMap<String, String>,
    login: Option<Login>,
    /// Why an optional secret has no value.
    #[serde(skip)]
    pub missing: Vec<String>,
}

impl Broker {
    pub fn prepare(plan: &Plan, staged: &mut Staged) -> Result<Self> {
        let (mut secrets, mut placeholders, mut missing) = (Secrets::default(), BTreeMap::new(), Vec::new());
        for secret in &plan.network.secrets {
            match fetch::first(secret) {
                Ok(real) => {
                    let placeholder = secrets.add(&real, &secret.hosts)?;
                    hide_copies(plan, &real, &placeholder, staged);
                    staged.env.push((secret.env.clone().into(), placeholder.clone().into()));
                    placeholders.insert(secret.env.clone(), placeholder);
                }
                Err(_) if secret.optional && secret.source == Source::Env => {}
                Err(error) if secret.optional => missing.push(format!("{}; it is left unset", error.message())),
                Err(error) => return Err(error),
            }
        }
        let login = Login::prepare(plan, staged, &mut secrets)?;
        Ok(Self { authority: CertificateAuthority::new()?, secrets: secrets.into(), placeholders, login, missing })
    }

    pub fn holds(&self, env: &str) -> bool {
        self.placeholders.contains_key(env)
    }

    pub fn renew(&self, env: &str, real: &str) {
        self.placeholders.get(env).into_iter().for_each(|it| self.secrets.lock().unwrap().renew(it, real));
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
        let mut swaps = self.secrets.lock().unwrap().swaps(|hosts| is_for(hosts) && rules().brokers(target));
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

/// The compiler never sees a value from a file or a command, so it may have passed a variable that holds the same.
fn hide_copies(plan: &Plan, real: &str, placeholder: &str, staged: &mut Staged) {
    for variable in plan.env.iter().filter(|it| it.value.is_none() && real.len() >= MIN_TRACEABLE_BYTES) {
        let earlier = staged.env.iter().rfind(|(name, _)| *name == variable.name).map(|(_, value)| value.clone());
        let value = earlier.or_else(|| std::env::var_os(&variable.name)).unwrap_or_default();
        if let Some(text) = Some(value.to_string_lossy()).filter(|text| text.contains(real)) {
            staged.env.push((variable.name.clone(), text.replace(real, placeholder).into()));
        }
    }
}
