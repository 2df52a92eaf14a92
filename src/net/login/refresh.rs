//! Keeps the host's login fresh. The file is the one truth, shared with other runs and with the agent on the host.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use hyper::{Request, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::locks::{GivesUp, Turn};
use super::tokens::{expiry, field, now, store, token_in};
use crate::error::{Context, Error, Result};
use crate::net::client::Client;
use crate::plan::agent::BrokeredLogin;
use crate::plan::network::fits_header;
use crate::sys::files::Dir;
use crate::sys::settings;
use crate::text::shown;

/// A token is renewed this long before it expires, so that none expires on its way.
const MARGIN: Duration = Duration::from_secs(60);
/// A token this new is not renewed: the agent's complaint is about the one before. This also bounds how often a
/// command can make us refresh.
const NEW: Duration = Duration::from_secs(30);
/// A provider that failed is not asked again for this long.
const REST: Duration = Duration::from_secs(5);
/// How long, and how often, saving new tokens is tried again.
const SAVING_TIME: Duration = Duration::from_secs(5);
const SAVING_PAUSE: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub struct HostLogin {
    pub login: BrokeredLogin,
    state: Mutex<State>,
    /// Outside `state`, which a refresh holds while it waits.
    is_closed: AtomicBool,
}

#[derive(Serialize, Deserialize)]
struct State {
    access: String,
    /// When this run first saw `access`, unless it has been there since the launch or was about to expire.
    #[serde(skip)]
    changed: Option<Instant>,
    /// A refresh token that the provider has turned down, and that it will not be shown again.
    rejected: Option<String>,
    /// When the provider last failed, and how.
    #[serde(skip)]
    failed: Option<(Instant, String)>,
}

impl HostLogin {
    pub fn new(login: BrokeredLogin, access: &str) -> Self {
        Self {
            login,
            state: Mutex::new(State { access: access.into(), changed: None, rejected: None, failed: None }),
            is_closed: AtomicBool::new(false),
        }
    }

    /// The token to send now.
    pub fn access_token(&self, client: &Client) -> Result<String> {
        let mut state = self.state();
        let expiry = expiry(&self.login.broker, &self.load(&mut state)?);
        if expiry.is_some_and(|expiry| expiry < now() + MARGIN)
            && let Err(error) = self.refresh(&mut state, client)
            && expiry.is_some_and(|expiry| expiry < now())
        {
            return Err(error);
        }
        Ok(state.access.clone())
    }

    /// Replaces a token that the provider has refused, unless someone has done so already.
    pub fn renew(&self, client: &Client) -> Result<()> {
        let mut state = self.state();
        self.load(&mut state)?;
        self.refresh(&mut state, client)
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        drop(self.state());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn load(&self, state: &mut State) -> Result<Value> {
        let file = read(&self.login)?;
        let access =
            self.login.broker.access.text(&file).ok_or_else(|| self.logged_out("it holds no token any more"))?;
        if !fits_header(access) {
            return Err(self.logged_out("its token cannot be sent in an HTTP header"));
        }
        if access != state.access {
            let lasts = expiry(&self.login.broker, &file).is_none_or(|expiry| expiry > now() + NEW);
            (state.access, state.changed) = (access.into(), lasts.then(Instant::now));
        }
        Ok(file)
    }

    fn refresh(&self, state: &mut State, client: &Client) -> Result<()> {
        let is_closed = || self.is_closed.load(Ordering::Relaxed);
        let is_done = |state: &State| is_closed() || state.changed.is_some_and(|changed| changed.elapsed() < NEW);
        if is_done(state) {
            return Ok(());
        }
        if let Some((_, failure)) = state.failed.as_ref().filter(|(when, _)| when.elapsed() < REST) {
            return Err(Error::new(failure.clone()));
        }
        let broker = &self.login.broker;
        let turn = Dir::open(&self.login.directory)
            .and_then(|dir| Turn::wait(dir, &is_closed))
            .with_context(|| self.step())?;
        let locks = turn.take(&broker.refresh_locks, &is_closed).with_context(|| self.step())?;
        let file = self.load(state)?;
        if is_done(state) {
            return Ok(());
        }
        let token = broker.refresh.text(&file).ok_or_else(|| self.logged_out("it holds no refresh token"))?;
        let turned_down = || self.logged_out("the provider turned its refresh token down");
        if state.rejected.as_deref() == Some(token) {
            return Err(turned_down());
        }
        locks.during(|| {
            // The token may be good for one use, so first see that its successor can be saved.
            self.save(&turn, &is_closed, |_| {})?;
            let reply = self.ask(&file, client);
            state.failed = reply.as_ref().err().map(|error| (Instant::now(), error.to_string()));
            let Some(reply) = reply? else {
                state.rejected = Some(token.into());
                return Err(turned_down());
            };
            self.save_reply(&turn, token, &reply)
        })?;
        self.load(state)?;
        state.changed = Some(Instant::now());
        Ok(())
    }

    /// The provider's new tokens. Unset if it no longer accepts the login.
    fn ask(&self, file: &Value, client: &Client) -> Result<Option<Value>> {
        let broker = &self.login.broker;
        let mut body = json!(broker.body);
        for (name, value) in broker.body_from_login.iter().filter_map(|(name, key)| Some((name, field(key, file)?))) {
            body[name] = value.into();
        }
        let request = Request::post(&broker.url)
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json")
            .header(USER_AGENT, concat!("sandbox-run/", env!("CARGO_PKG_VERSION")))
            .body(Bytes::from(body.to_string()));
        let response = client.send(request.with_context(|| self.step())?).with_context(|| self.step())?;
        // The body is never quoted: it may echo a token.
        let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        match response.status() {
            StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED => Ok(None),
            status if status.is_success() && token_in(&reply, "access_token").is_some() => Ok(Some(reply)),
            status => Err(Error::new(format!("{}: the provider answered {status}, with no token", self.step()))),
        }
    }

    /// `reply` may hold the only valid tokens, so this outlasts the run's end and a writer that is halfway through.
    fn save_reply(&self, turn: &Turn, spent: &str, reply: &Value) -> Result<()> {
        let broker = &self.login.broker;
        let edit = |file: &mut Value| {
            // The user may have logged in anew meanwhile.
            if broker.refresh.text(file) == Some(spent) {
                store(broker, reply, file);
            }
        };
        let mut first_failure = None;
        loop {
            match self.save(turn, &|| false, edit) {
                Err(_) if first_failure.get_or_insert_with(Instant::now).elapsed() < SAVING_TIME => sleep(SAVING_PAUSE),
                saved => return saved,
            }
        }
    }

    fn save(&self, turn: &Turn, gives_up: GivesUp, edit: impl FnOnce(&mut Value)) -> Result<()> {
        let replace = || -> io::Result<()> {
            let _locks = turn.take(&self.login.broker.write_locks, gives_up)?;
            let path = current_path(&self.login);
            let old = settings::bytes(path)?;
            // It would parse, but most likely someone is rewriting it in place.
            if old.is_empty() {
                return Err(io::Error::other("it is empty"));
            }
            let mut file = settings::parse(path, &old)?;
            edit(&mut file);
            let (dir, bytes) = (Dir::open(path.parent().unwrap_or(path))?, settings::print(path, &file)?);
            let name = path.file_name().unwrap_or_default();
            dir.replace(name, 0o600, |new| new.write_all(&bytes).and_then(|()| new.sync_all()))?;
            dir.as_file().sync_all()
        };
        replace().with_context(|| self.step())
    }

    fn step(&self) -> String {
        format!("cannot refresh the login {}", shown(current_path(&self.login)))
    }

    fn logged_out(&self, why: &str) -> Error {
        Error::new(format!("{}: {why}", self.step())).help("log in again, outside the sandbox")
    }
}

pub fn read(login: &BrokeredLogin) -> Result<Value> {
    let path = current_path(login);
    settings::read(path).with_context(|| format!("cannot read the login {}", shown(path)))
}

/// An agent that saves by renaming puts a file in place of a link, whose target is stale from then on.
fn current_path(login: &BrokeredLogin) -> &Path {
    if login.named.symlink_metadata().is_ok_and(|found| found.is_file()) { &login.named } else { &login.file.source }
}
