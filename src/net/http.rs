//! Reads the sandbox's HTTP requests, checks each one, and passes it on as a stream.

use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, PROXY_AUTHORIZATION, TRANSFER_ENCODING, UPGRADE};
use hyper::server::conn::http1::Builder;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade, Upgraded};
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};

use super::admit::{Failure, Gate, Verdict, admit_key, rules};
use super::channel::tell;
use super::client::{Client, MAX_BODY_BYTES};
use super::download::Download;
use super::inspect::{Denial, inspect};
use super::replies::{GRPC, Reply, denial_reply, failure_reply, for_grpc, own_reply};
use super::server::{Destination, Server, host_and_port};
use super::setup::Setup;
use super::stream::{Io, Link, MAX_HEADERS, STEP_TIME};
use super::subjects::Doubt;
use super::swap::Swap;
use super::upload::Upload;
use super::{login, names, pump, swap};
use crate::error::{Context, Error};
use crate::events::Traffic;
use crate::plan::network::{Host, PLACEHOLDER_SUFFIX, Target};

/// Also the size of each buffer.
pub const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_STREAMS: u32 = 100;

/// One HTTP connection from the sandbox.
pub struct Connection {
    setup: &'static Setup,
    gate: Gate,
    is_http2: bool,
    /// Unset at the proxy's port, where each request names its own.
    fixed: Option<Destination>,
    unused_link: Mutex<Option<Link>>,
    server: Mutex<Option<Server<Upload>>>,
    upgrade: Mutex<Option<(OnUpgrade, Upgrade)>>,
}

/// What the connection becomes when it stops being HTTP.
enum Upgrade {
    Tunnel(Target, Option<Box<Link>>),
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

impl Connection {
    pub fn new(setup: &'static Setup, gate: &Gate, fixed: Option<Destination>, link: Option<Link>) -> Self {
        let (server, upgrade) = Default::default();
        Self { setup, gate: gate.clone(), is_http2: false, fixed, unused_link: Mutex::new(link), server, upgrade }
    }

    /// Offers the server HTTP/2, and says whether it speaks that. A failure shows again at the first request.
    pub async fn finds_http2(&self) -> bool {
        let (Some(destination), link) = (&self.fixed, self.unused_link.lock().unwrap().take()) else { return false };
        let server = Server::open(&self.setup.dialer, &self.gate, destination, link, true).await.ok();
        let is_http2 = server.as_ref().is_some_and(Server::is_http2);
        *self.server.lock().unwrap() = server;
        is_http2
    }

    pub async fn serve_http2(self, client: impl Io + 'static) -> io::Result<()> {
        let this = Arc::new(Self { is_http2: true, ..self });
        let service = service_fn(move |request: Request<Incoming>| {
            let this = this.clone();
            let is_grpc =
                request.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(GRPC.as_bytes()));
            Box::pin(
                async move { this.reply(request).await.map(|reply| if is_grpc { for_grpc(reply) } else { reply }) },
            )
        });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.auto_date_header(false).max_header_list_size(MAX_HEAD_BYTES as u32).max_concurrent_streams(MAX_STREAMS);
        Box::pin(builder.serve_connection(TokioIo::new(client), service)).await.map_err(io::Error::other)
    }

    /// After a `CONNECT`, returns where the tunnel leads and its two ends.
    pub async fn serve(self, client: impl Io + 'static) -> io::Result<Option<(Target, Option<Link>, Upgraded)>> {
        // `nc` and its like stop sending and then wait for the reply. A TLS client that stops has gone.
        let may_half_close = self.fixed.as_ref().is_none_or(|fixed| fixed.tls.is_none());
        let service = service_fn(|request| Box::pin(self.reply(request)));
        let connection = builder().half_close(may_half_close).serve_connection(TokioIo::new(client), service);
        let served = Box::pin(connection.with_upgrades()).await;
        served.inspect_err(tell_if_unreadable).map_err(io::Error::other)?;
        let Some((client, upgrade)) = self.upgrade.lock().unwrap().take() else { return Ok(None) };
        let client = client.await.map_err(io::Error::other)?;
        match upgrade {
            Upgrade::Tunnel(target, link) => Ok(Some((target, link.map(|link| *link), client))),
            Upgrade::Switched(server) => {
                let server = server.await.map_err(io::Error::other)?;
                pump::streams(TokioIo::new(client), TokioIo::new(server), None).await.map(|()| None)
            }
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
                tell(Traffic::failed(&target, error.to_string().replace("\n  ", "; ")));
                Ok(own_reply(StatusCode::BAD_GATEWAY, &error.to_string()))
            }
            Stop::HungUp(error) => Err(error),
        })
    }

    async fn connect(&self, request: Request<Incoming>) -> Result<Reply, Stop> {
        let target = host_and_port(request.uri()).and_then(|text| Target::from_authority(text, 443));
        let target = target.filter(|_| self.fixed.is_none()).ok_or(Stop::Malformed("CONNECT takes HOST:PORT, once"))?;
        let target = names::named(target);
        let link = self.setup.dialer.dial_tunnel(&self.gate, &target).await;
        let link = link.map_err(|failure| Stop::Failed(target.clone(), failure))?;
        *self.upgrade.lock().unwrap() = Some((upgrade::on(request), Upgrade::Tunnel(target, link.map(Box::new))));
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn forward(&self, request: Request<Incoming>) -> Result<Reply, Stop> {
        let destination = self.fixed.clone().or_else(|| Destination::of(request.uri()));
        let destination = destination.ok_or(Stop::Malformed("a proxy takes an absolute http:// or https:// URL"))?;
        let (target, path) = (&destination.target, request.uri().path());
        let failed = |failure| Stop::Failed(target.clone(), failure);
        let login_failed = |error| Stop::Login(target.clone(), error);
        // The gate watches one target, so no connection to another may stay open.
        self.server.lock().unwrap().take_if(|server| server.destination != destination);
        let claims = claims(&request).map_err(Stop::Malformed)?;
        let verdict = self.gate.admit_request(target, &claims, path).map_err(failed)?;
        let (broker, method, told_path) =
            (self.setup.broker.as_ref(), request.method().to_string(), path_for_log(path));
        let tell_request = |is_allowed| {
            tell(Traffic::Request {
                target: target.clone(),
                method: method.clone(),
                path: told_path.clone(),
                is_allowed,
            })
        };
        let claimed = match (verdict, broker.filter(|broker| broker.answers(target, path))) {
            (Verdict::Forward(claimed), None) => claimed,
            (verdict, login) => {
                tell_request(matches!(verdict, Verdict::Forward(_)));
                let body = Limited::new(request.into_body(), MAX_BODY_BYTES).collect().await;
                let body = body.context("cannot read the token request").map_err(login_failed)?.to_bytes();
                let reply = match login.filter(|_| matches!(verdict, Verdict::Forward(_))) {
                    Some(broker) => broker.answer(Client::new(&self.setup.dialer), body).await.map_err(login_failed)?,
                    None => login::denial(),
                };
                return Ok(reply.map(|body| Either::Right(body.into())));
            }
        };
        let mut request = Upload::of(request);
        remove_hop_headers(request.headers_mut());
        let claimed_ends = destination.tls.iter().cloned().chain(claims).map(|host| Target { host, port: target.port });
        let mut ends: Vec<_> = [target.clone()].into_iter().chain(claimed_ends).collect();
        ends.dedup();
        let inspected = inspect(&rules(), &ends, &mut request).await;
        let denial = match inspected {
            Ok(doubts) => self.settle(&doubts, &destination, &claimed, &request).await.map_err(failed)?,
            Err(denial) => Some(denial),
        };
        if let Some(denial) = denial {
            tell_request(false);
            return Ok(denial_reply(&claimed, &method, &told_path, denial));
        }

        let (mut server, is_reused) = self.server_for(&destination).await.map_err(failed)?;
        // TRACE asks the server to send the request back.
        let swaps = match broker.filter(|_| server.is_private && request.method() != Method::TRACE) {
            Some(broker) => broker.swaps(Client::new(&self.setup.dialer), target, &claimed, request.headers()).await,
            None => Ok(Vec::new()),
        };
        let swaps = swaps.map_err(login_failed)?;
        let carries_key = swaps.iter().any(|swap| swap::mentions(request.headers(), &swap.placeholder));
        let refusal = carries_key.then(|| count_key(request.headers()).err()).flatten();
        tell_request(refusal.is_none());
        if let Some(reply) = refusal {
            return Ok(*reply);
        }
        let swapped = swap_or_tell(swaps, &mut request, &server);
        server.address(&mut request).map_err(|error| failed(error.into()))?;
        let asks_upgrade = request.headers().contains_key(UPGRADE).then(|| upgrade::on(&mut request));
        let mut reply = server.send(request).await.map_err(|error| match is_reused {
            true => Stop::HungUp(error),
            false => failed(io::Error::other(error).into()),
        })?;
        swap::undo(&swapped, &mut reply);
        match asks_upgrade.filter(|_| reply.status() == StatusCode::SWITCHING_PROTOCOLS) {
            Some(client) => *self.upgrade.lock().unwrap() = Some((client, Upgrade::Switched(upgrade::on(&mut reply)))),
            None => *self.server.lock().unwrap() = Some(server),
        }
        Ok(reply.map(|body| Either::Left(Download { body, swapped })))
    }

    /// Unset if the server confirms each.
    async fn settle(
        &self,
        doubts: &[Doubt],
        destination: &Destination,
        claimed: &Target,
        request: &Request<Upload>,
    ) -> Result<Option<Denial>, Failure> {
        for doubt in doubts {
            'ids: for questions in doubt.questions() {
                for question in questions {
                    let answer = Box::pin(self.ask(destination, claimed, Upload::beside(request, question))).await?;
                    if doubt.is_confirmed_by(&answer) {
                        continue 'ids;
                    }
                }
                return Ok(Some(doubt.refusal().as_str().into()));
            }
        }
        Ok(None)
    }

    /// The reply is for us alone.
    async fn ask(
        &self,
        destination: &Destination,
        claimed: &Target,
        mut request: Request<Upload>,
    ) -> Result<Bytes, Failure> {
        let (mut server, _) = self.server_for(destination).await?;
        if let Some(broker) = self.setup.broker.as_ref().filter(|_| server.is_private) {
            let swaps = broker.swaps(Client::new(&self.setup.dialer), &destination.target, claimed, request.headers());
            let swaps = swaps.await.map_err(|error| io::Error::other(error.to_string()))?;
            swap::apply(swaps, request.headers_mut());
        }
        server.address(&mut request)?;
        let reply = server.send(request).await.map_err(io::Error::other)?;
        let body = Limited::new(reply.into_body(), MAX_BODY_BYTES).collect().await.map_err(io::Error::other)?;
        *self.server.lock().unwrap() = Some(server);
        Ok(body.to_bytes())
    }

    /// Also says whether the connection has been used before.
    async fn server_for(&self, destination: &Destination) -> Result<(Server<Upload>, bool), Failure> {
        let shared = self.server.lock().unwrap().as_ref().and_then(Server::share);
        let last = shared.or_else(|| self.server.lock().unwrap().take());
        if let Some(mut server) = last
            && server.is_ready(!self.is_http2).await
        {
            return Ok((server, true));
        }
        let link = self.unused_link.lock().unwrap().take();
        let server = Server::open(&self.setup.dialer, &self.gate, destination, link, self.is_http2).await?;
        *self.server.lock().unwrap() = server.share();
        Ok((server, false))
    }
}

/// A server may take what follows a `;` as it does a query.
fn path_for_log(path: &str) -> String {
    const MOST_CHARACTERS: usize = 200;
    path.chars().take_while(|&character| character != ';').take(MOST_CHARACTERS).collect()
}

/// The error is our own reply.
fn count_key(headers: &HeaderMap) -> Result<(), Box<Reply>> {
    if rules().max_requests.is_some() && headers.contains_key(UPGRADE) {
        // On this status a client falls back to plain requests.
        let why = "what a WebSocket carries cannot be counted for --max-requests";
        return Err(own_reply(StatusCode::UPGRADE_REQUIRED, why).into());
    }
    let refuse =
        |limit| own_reply(StatusCode::FORBIDDEN, &format!("{limit} requests have carried a key (--max-requests)"));
    admit_key().map_err(|limit| refuse(limit).into())
}

/// The hosts that a request says it is for.
fn claims(request: &Request<Incoming>) -> Result<Vec<Host>, &'static str> {
    let mut headers = request.headers().get_all(HOST).iter().map(|value| value.to_str().unwrap_or_default());
    let (header, None) = (headers.next(), headers.next()) else {
        return Err("the request has two Host headers");
    };
    let host = |text| Some(Target::from_authority(text, 0)?.host);
    let hosts: Option<Vec<_>> = host_and_port(request.uri()).into_iter().chain(header).map(host).collect();
    let hosts = hosts.ok_or("the Host is not a host")?;
    // HTTP/2 sends the two apart, and the server gets them joined.
    let is_odd = hosts.first() != hosts.last() || !request.uri().path().starts_with('/');
    if request.version() == Version::HTTP_2 && is_odd {
        Err("the request names two hosts, or no path")
    } else {
        Ok(hosts)
    }
}

/// Returns what `swap::undo` needs.
fn swap_or_tell(swaps: Vec<Swap>, request: &mut Request<Upload>, server: &Server<Upload>) -> Vec<Swap> {
    let is_in_headers = |request: &Request<Upload>| swap::mentions(request.headers(), PLACEHOLDER_SUFFIX);
    let is_in_url_alone = request.uri().to_string().contains(PLACEHOLDER_SUFFIX) && !is_in_headers(request);
    let (swapped, target) = (swap::apply(swaps, request.headers_mut()), &server.destination.target);
    if rules().has_secret_for(target) && (is_in_url_alone || is_in_headers(request)) {
        let reason = match server.is_private {
            true => "only its own secrets are swapped, once in each header, and not in a URL or for TRACE",
            false => "a secret is not sent over plain HTTP",
        };
        tell(Traffic::Unswapped { target: target.clone(), reason: reason.into() });
    }
    swapped
}

/// hyper has answered such a request by itself, with no reason.
fn tell_if_unreadable(error: &hyper::Error) {
    if error.is_parse() {
        let why = error.to_string();
        let advice = if why == "invalid URI" { "; percent-encode characters such as \", < and >" } else { "" };
        tell(Traffic::Unreadable { reason: format!("{why}{advice}") });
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
