//! A connection to one host. Its first bytes decide whether it is passed on, read as HTTP, or opened up.

use std::io::{self, Cursor};
use std::time::Duration;

use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::admit::{Gate, Learned, refuse, rules};
use super::channel::tell;
use super::http::{Connection, MAX_HEAD_BYTES};
use super::pump::{self, Sending};
use super::server::Destination;
use super::setup::Setup;
use super::stream::{Io, Link, Stream, in_time};
use super::tls;
use crate::events::Traffic;
use crate::plan::network::{Host, Refusal, Target};

const TLS_HANDSHAKE: u8 = 22;
const HTTP2_START: &[u8] = b"PRI * HTTP/2";
const TLS_ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

/// A request line is short. A longer start with no line end belongs to another protocol.
const MAX_REQUEST_LINE_BYTES: usize = 8192;
/// How long the rest of what may be a request line is waited for.
const REQUEST_LINE_TIME: Duration = Duration::from_millis(500);

pub struct Tunnel<'a> {
    pub setup: &'static Setup,
    pub gate: &'a Gate,
    pub target: Target,
    /// As `Dialer::dial_tunnel` gave it.
    pub link: Option<Link>,
}

enum Protocol {
    Tls,
    Http,
    /// Without TLS. This and the next have what the server has said already.
    Http2(Vec<u8>),
    Other(Vec<u8>),
}

struct Hello {
    name: Option<Host>,
    offers_http1: bool,
    offers_http2: bool,
}

impl Tunnel<'_> {
    /// `head` has been read from `client` already.
    pub async fn serve(self, mut client: TcpStream, mut head: Vec<u8>, sending: Sending) -> io::Result<()> {
        let Self { setup, gate, target, link } = self;
        let connection =
            |tls, link| Connection::new(setup, gate, Some(Destination { target: target.clone(), tls }), link);
        let Some(mut link) = link else { return connection(None, None).serve(replaying(head, client)).await.map(drop) };
        let protocol = if rules().forwards(&target) {
            Protocol::Other(Vec::new())
        } else {
            recognise(&mut client, &mut head, link.stream.io(), target.is_web()).await?
        };
        let is_opened = |target: &Target| rules().brokers(target) || rules().reads(target);
        let protocol = match protocol {
            Protocol::Http if head.starts_with(HTTP2_START) && is_opened(&target) => Protocol::Http2(Vec::new()),
            Protocol::Other(greeting) if is_http2(&head, &greeting) && is_opened(&target) => Protocol::Http2(greeting),
            protocol => protocol,
        };
        match protocol {
            Protocol::Http2(greeting) => {
                let (reader, writer) = tokio::io::split(link.stream.boxed());
                let stream = Stream::Layered(Box::new(tokio::io::join(Cursor::new(greeting).chain(reader), writer)));
                return connection(None, Some(Link { stream, ..link })).serve_http2(replaying(head, client)).await;
            }
            Protocol::Http => return connection(None, Some(link)).serve(replaying(head, client)).await.map(drop),
            Protocol::Tls => {
                let Hello { name, offers_http1, offers_http2 } = in_time(read_hello(&mut client, &mut head)).await?;
                let claimed = Target { host: name.unwrap_or_else(|| target.host.clone()), port: target.port };
                if gate.admit_connection(&target, Learned::Claim(claimed.host.clone())).is_err() {
                    return client.write_all(&TLS_ACCESS_DENIED).await;
                }
                let must_read = rules().reads(&target) || rules().reads(&claimed);
                match setup.broker.as_ref().filter(|_| must_read || is_opened(&target)) {
                    Some(broker) if offers_http1 || offers_http2 => {
                        // The client gets the version that the server would have given it.
                        let connection = connection(Some(claimed.host.clone()), Some(link));
                        let http2 = offers_http2 && (connection.finds_http2().await || !offers_http1);
                        let client =
                            in_time(broker.authority.accept(&claimed.host, replaying(head, client), http2)).await?;
                        return if http2 {
                            connection.serve_http2(client).await
                        } else {
                            connection.serve(client).await.map(drop)
                        };
                    }
                    _ if must_read => {
                        refuse_unread(target);
                        return client.write_all(&TLS_ACCESS_DENIED).await;
                    }
                    Some(_) => tell(Traffic::Unswapped { target, reason: "the client does not offer HTTP".into() }),
                    None => {}
                }
            }
            Protocol::Other(mut greeting) => {
                if rules().reads(&target) && !is_listed_ssh(&target, &head, &mut greeting, link.stream.io()).await? {
                    // One that has said nothing has only probed the port.
                    (!head.is_empty() || !greeting.is_empty()).then(|| refuse_unread(target));
                    return client.set_zero_linger();
                }
                client.write_all(&greeting).await?
            }
        }
        link.stream.io().write_all(&head).await?;
        link.stream.io().flush().await?;
        drop(head);
        match link.stream {
            Stream::Tcp(server) => pump::sockets(client, server, Some(sending)).await,
            Stream::Layered(server) => pump::streams(client, server, Some(sending)).await,
        }
    }
}

/// Either side may speak first: the client with its preface, or the server with a frame of settings.
fn is_http2(head: &[u8], greeting: &[u8]) -> bool {
    head.starts_with(HTTP2_START) || matches!(greeting, [0, _, _, 4, 0, 0, 0, 0, 0, ..])
}

fn refuse_unread(target: Target) {
    let reason = "only HTTP may go where requests are read; to spare another port, give the rules one, as in HOST:443";
    refuse(&rules(), target, Refusal::plain(reason.into()));
}

/// A server that greets as SSH takes no request, and the user has asked for its port.
async fn is_listed_ssh(
    target: &Target,
    head: &[u8],
    greeting: &mut Vec<u8>,
    mut server: &mut dyn Io,
) -> io::Result<bool> {
    if target.is_web() || !rules().requests.list_port(target) || rules().requests.limit(target) {
        return Ok(false);
    } else if greeting.is_empty() && head.starts_with(b"SSH-") {
        in_time(AsyncReadExt::read_buf(&mut server, greeting)).await?;
    }
    Ok(greeting.starts_with(b"SSH-"))
}

fn replaying(head: Vec<u8>, client: TcpStream) -> Box<dyn Io> {
    let (reader, writer) = client.into_split();
    Box::new(tokio::io::join(Cursor::new(head).chain(reader), writer))
}

/// Sends nothing to the server. One that speaks first is neither a TLS nor an HTTP server.
///
/// A web server may accept what we would not take for HTTP, so on a web port no other client gets through.
async fn recognise(
    client: &mut TcpStream,
    head: &mut Vec<u8>,
    server: &mut dyn Io,
    is_web: bool,
) -> io::Result<Protocol> {
    let mut greeting = Vec::new();
    loop {
        let mut request = httparse::Request::new(&mut []);
        let is_partial = request.parse(head).is_ok() && head.len() < MAX_REQUEST_LINE_BYTES;
        match head.first() {
            None => {}
            Some(&TLS_HANDSHAKE) if is_web || matches!(head.get(1), None | Some(3)) => return Ok(Protocol::Tls),
            Some(_) if is_web && head.starts_with(b"SSH-") => {
                in_time(AsyncReadExt::read_buf(&mut &mut *server, &mut greeting)).await?;
                return Ok(Protocol::Other(greeting));
            }
            Some(_) if is_web || request.version.is_some() => return Ok(Protocol::Http),
            Some(_) if !is_partial => break,
            Some(_) => {}
        }
        let has_begun = !head.is_empty();
        let mut server = &mut *server;
        head.reserve(2048);
        tokio::select! {
            read = client.read_buf(head) => if read? == 0 { break },
            read = AsyncReadExt::read_buf(&mut server, &mut greeting) => { read?; break }
            () = sleep(REQUEST_LINE_TIME), if has_begun => break,
        }
    }
    Ok(Protocol::Other(greeting))
}

async fn read_hello(client: &mut TcpStream, head: &mut Vec<u8>) -> io::Result<Hello> {
    let (mut acceptor, mut fed) = (Acceptor::default(), 0);
    loop {
        if fed == head.len() && (fed > MAX_HEAD_BYTES || client.read_buf(head).await? == 0) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        fed += acceptor.read_tls(&mut &head[fed..])?;
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            let hello = accepted.client_hello();
            let name = hello.server_name().map(|name| Host::parse(name).ok_or(io::ErrorKind::InvalidData));
            let offers_http1 = hello.alpn().is_none_or(|mut offers| offers.any(|offer| offer == tls::HTTP1));
            let offers_http2 = hello.alpn().is_some_and(|mut offers| offers.any(|offer| offer == tls::HTTP2));
            return Ok(Hello { name: name.transpose()?, offers_http1, offers_http2 });
        }
    }
}
