//! Reads the sandbox's HTTP requests, checks each one, and passes it on as a stream.

use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderValue, PROXY_AUTHORIZATION, TRANSFER_ENCODING, UPGRADE};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade, Upgraded};
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};

use super::dial::{Failure, Io, Link};
use super::gateway::{Gateway, STEP_TIME};
use super::server::{Destination, Server, host_and_port};
use super::tunnel::{self, Tunnel};
use super::upload::Upload;
use super::{pump, swap};
use crate::error::Error;
use crate::plan::network::{PLACEHOLDER_SUFFIX, Target};

/// Also the size of each buffer.
pub const MAX_HEAD_BYTES: usize = 64 << 10;
pub const MAX_HEADERS: usize = 200;

type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// One connection from the sandbox.
pub struct Session {
    gateway: Arc<Gateway>,
    /// Unset at the proxy's port, where each request names its own.
    fixed: Option<Destination>,
    unused_link: Mutex<Option<Link>>,
    server: Mutex<Option<Server<Upload>>>,
    sequel: Mutex<Option<(OnUpgrade, Sequel)>>,
}

/// What the connection becomes when it stops being HTTP.
enum Sequel {
    Tunnel(Box<Tunnel>),
    Switched(OnUpgrade),
}

/// Why a request gets no reply from a server.
enum Stop {
    Malformed(&'static str),
    Failed(Target, Failure),
    Login(Target, Error),
    /// The server hung up. Doing the same lets the client retry as it would without us.
    HungUp(hyper::Error),
}

impl Session {
    pub fn new(gateway: &Arc<Gateway>, fixed: Option<Destination>, link: Option<Link>) -> Self {
        let (server, sequel) = Default::default();
        Self { gateway: gateway.clone(), fixed, unused_link: Mutex::new(link), server, sequel }
    }

    /// Returns the tunnel that a `CONNECT` opened, and the client's end of it.
    pub async fn serve(self, client: impl Io + 'static) -> io::Result<Option<(Tunnel, Upgraded)>> {
        // `nc` and its like stop sending and then wait for the reply. A TLS client that stops has gone.
        let may_half_close = self.fixed.as_ref().is_none_or(|fixed| fixed.tls.is_none());
        let service = service_fn(|request| Box::pin(self.reply(request)));
        let connection = builder().half_close(may_half_close).serve_connection(TokioIo::new(client), service);
        let served = Box::pin(connection.with_upgrades()).await;
        served.inspect_err(|error| self.note_if_unreadable(error)).map_err(io::Error::other)?;
        let Some((client, sequel)) = self.sequel.lock().unwrap().take() else { return Ok(None) };
        let client = client.await.map_err(io::Error::other)?;
        match sequel {
            Sequel::Tunnel(tunnel) => Ok(Some((*tunnel, client))),
            Sequel::Switched(server) => {
                let server = server.await.map_err(io::Error::other)?;
                pump::streams(TokioIo::new(client), TokioIo::new(server), None).await.map(|()| None)
            }
        }
    }

    /// hyper has answered such a request by itself, with no reason.
    fn note_if_unreadable(&self, error: &hyper::Error) {
        if error.is_parse() {
            let why = error.to_string();
            let advice = if why == "invalid URI" { "; percent-encode characters such as \", < and >" } else { "" };
            self.gateway.log.unreadable(&format!("{why}{advice}"));
        }
    }

    async fn reply(&self, request: Request<Incoming>) -> hyper::Result<Reply> {
        let reply = match request.method() {
            &Method::CONNECT => self.connect(request).await,
            _ => self.forward(request).await,
        };
        reply.or_else(|stop| match stop {
            Stop::Malformed(why) => Ok(own_reply(StatusCode::BAD_REQUEST, why)),
            Stop::Failed(target, failure) => Ok(failure_reply(&target, &failure)),
            Stop::Login(target, error) => {
                self.gateway.log.failed(&target, &error.to_string().replace("\n  ", "; "));
                Ok(own_reply(StatusCode::BAD_GATEWAY, &error.to_string()))
            }
            Stop::HungUp(error) => Err(error),
        })
    }

    async fn connect(&self, request: Request<Incoming>) -> Result<Reply, Stop> {
        let target = host_and_port(request.uri()).and_then(|text| Target::from_authority(text, 443));
        let target = target.filter(|_| self.fixed.is_none()).ok_or(Stop::Malformed("CONNECT takes HOST:PORT, once"))?;
        let target = self.gateway.relay.named(target);
        let tunnel = tunnel::open(&self.gateway, target.clone()).await;
        let tunnel = tunnel.map_err(|failure| Stop::Failed(target, failure))?;
        *self.sequel.lock().unwrap() = Some((upgrade::on(request), Sequel::Tunnel(tunnel.into())));
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn forward(&self, mut request: Request<Incoming>) -> Result<Reply, Stop> {
        let gateway = &self.gateway;
        let destination = self.fixed.clone().or_else(|| Destination::of(request.uri()));
        let destination = destination.ok_or(Stop::Malformed("a proxy takes an absolute http:// or https:// URL"))?;
        let target = &destination.target;
        let failed = |failure| Stop::Failed(target.clone(), failure);
        let login_failed = |error| Stop::Login(target.clone(), error);
        gateway.admit(target).map_err(failed)?;
        let claimed = self.check_claims(target, &request)?;
        let broker = gateway.broker.as_ref();
        if let Some(broker) = broker.filter(|broker| broker.answers(target, &request)) {
            let reply = broker.answer(gateway, target, request).await.map_err(login_failed)?;
            return Ok(reply.map(|body| Either::Right(body.into())));
        }
        remove_hop_headers(request.headers_mut());

        let (mut server, is_reused) = self.server_for(&destination).await.map_err(failed)?;
        // TRACE asks the server to send the request back.
        let swaps = match broker.filter(|_| server.is_private && request.method() != Method::TRACE) {
            Some(broker) => broker.swaps(gateway, target, &claimed, request.headers()).await.map_err(login_failed)?,
            None => Vec::new(),
        };
        let is_in_url_alone = request.uri().to_string().contains(PLACEHOLDER_SUFFIX)
            && !swap::mentions(request.headers(), PLACEHOLDER_SUFFIX);
        let swapped = swap::apply(swaps, request.headers_mut());
        if gateway.network.has_secret_for(target)
            && (is_in_url_alone || swap::mentions(request.headers(), PLACEHOLDER_SUFFIX))
        {
            let why = match server.is_private {
                true => "only its own secrets are swapped, once in each header, and not in a URL or for TRACE",
                false => "a secret is not sent over plain HTTP",
            };
            gateway.log.unswapped(target, why);
        }
        let mut request = Upload::of(request);
        server.address(&mut request).map_err(|error| failed(error.into()))?;
        let asks_upgrade = request.headers().contains_key(UPGRADE).then(|| upgrade::on(&mut request));
        let mut reply = server.sender.send_request(request).await.map_err(|error| match is_reused {
            true => Stop::HungUp(error),
            false => failed(io::Error::other(error).into()),
        })?;
        swap::undo(&swapped, &mut reply);
        match asks_upgrade.filter(|_| reply.status() == StatusCode::SWITCHING_PROTOCOLS) {
            Some(client) => *self.sequel.lock().unwrap() = Some((client, Sequel::Switched(upgrade::on(&mut reply)))),
            None => *self.server.lock().unwrap() = Some(server),
        }
        Ok(reply.map(Either::Left))
    }

    /// Returns the host that the request says it is for.
    fn check_claims(&self, target: &Target, request: &Request<Incoming>) -> Result<Target, Stop> {
        let mut headers = request.headers().get_all(HOST).iter().map(|value| value.to_str().unwrap_or_default());
        let (header, None) = (headers.next(), headers.next()) else {
            return Err(Stop::Malformed("the request has two Host headers"));
        };
        let mut claimed = target.clone();
        for text in host_and_port(request.uri()).into_iter().chain(header) {
            let named = Target::from_authority(text, target.port).ok_or(Stop::Malformed("the Host is not a host"))?;
            claimed.host = named.host;
            self.gateway.admit_claim(target, &claimed).map_err(|failure| Stop::Failed(claimed.clone(), failure))?;
        }
        Ok(claimed)
    }

    /// Also says whether the connection has been used before.
    async fn server_for(&self, destination: &Destination) -> Result<(Server<Upload>, bool), Failure> {
        let last = self.server.lock().unwrap().take();
        if let Some(mut server) = last.filter(|server| server.destination == *destination)
            && server.sender.ready().await.is_ok()
        {
            return Ok((server, true));
        }
        let link = self.unused_link.lock().unwrap().take();
        Ok((Server::open(&self.gateway, destination, link).await?, false))
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(STEP_TIME)
        .max_buf_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS);
    builder.preserve_header_case(true).title_case_headers(true).auto_date_header(false);
    builder
}

/// `Connection` stays: each client connection has a server connection of its own.
fn remove_hop_headers(headers: &mut HeaderMap) {
    headers.remove(PROXY_AUTHORIZATION);
    headers.remove("proxy-connection");
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    // HTTP/2 would carry further requests past the check on their host.
    if headers
        .get_all(UPGRADE)
        .iter()
        .any(|offer| offer.as_bytes().to_ascii_lowercase().windows(3).any(|word| word == b"h2c"))
    {
        headers.remove(UPGRADE);
        headers.remove("http2-settings");
    }
}

/// Answers the request on a relayed connection that could not be made.
pub async fn refuse(client: impl Io + 'static, target: &Target, failure: &Failure) -> io::Result<()> {
    let service = service_fn(|_| std::future::ready(io::Result::Ok(failure_reply(target, failure))));
    Box::pin(builder().keep_alive(false).serve_connection(TokioIo::new(client), service))
        .await
        .map_err(io::Error::other)
}

fn failure_reply(target: &Target, failure: &Failure) -> Reply {
    let status = if matches!(failure, Failure::Refused(_)) { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
    own_reply(status, &failure.about(target))
}

fn own_reply(status: StatusCode, why: &str) -> Reply {
    let text = format!("sandbox-run: {why}");
    let mut reply = Response::new(Either::Right(format!("{text}\n").into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    // Of a failed CONNECT, most clients show only the status line.
    if let Ok(phrase) = ReasonPhrase::try_from(text) {
        reply.extensions_mut().insert(phrase);
    }
    reply
}
