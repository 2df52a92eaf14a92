//! A connection to one host. Its first bytes decide whether it is passed on, read as HTTP, or opened up.

use std::io::{self, Cursor};
use std::time::Duration;

use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::admit::{Gate, Learned, rules};
use super::channel::tell;
use super::http::{Connection, MAX_HEAD_BYTES};
use super::pump::{self, Sending};
use super::server::Destination;
use super::setup::Setup;
use super::stream::{Io, Link, Stream, in_time};
use super::tls;
use crate::events::Traffic;
use crate::plan::network::{Host, Target};

const TLS_HANDSHAKE: u8 = 22;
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
    /// With what the server has said already.
    Other(Vec<u8>),
}

struct Hello {
    name: Option<Host>,
    offers_http1: bool,
}

impl Tunnel<'_> {
    /// `head` has been read from `client` already.
    pub async fn serve(self, mut client: TcpStream, mut head: Vec<u8>, sending: Sending) -> io::Result<()> {
        let Self { setup, gate, target, link } = self;
        let serve_http = |tls, link, client: Box<dyn Io>| {
            let destination = Destination { target: target.clone(), tls };
            async move { Connection::new(setup, gate, Some(destination), link).serve(client).await.map(drop) }
        };
        let Some(mut link) = link else { return serve_http(None, None, replaying(head, client)).await };
        let protocol = if rules().forwards(&target) {
            Protocol::Other(Vec::new())
        } else {
            recognise(&mut client, &mut head, link.stream.io(), target.is_web()).await?
        };
        match protocol {
            Protocol::Http => return serve_http(None, Some(link), replaying(head, client)).await,
            Protocol::Tls => {
                let hello = in_time(read_hello(&mut client, &mut head)).await?;
                let name = hello.name.unwrap_or_else(|| target.host.clone());
                if gate.admit_connection(&target, Learned::Claim(name.clone())).is_err() {
                    return client.write_all(&TLS_ACCESS_DENIED).await;
                }
                if let Some(broker) = setup.broker.as_ref().filter(|_| rules().brokers(&target)) {
                    if hello.offers_http1 {
                        let client = in_time(broker.authority.accept(&name, replaying(head, client))).await?;
                        return serve_http(Some(name), Some(link), client).await;
                    }
                    let reason = "the client does not offer HTTP/1.1".into();
                    tell(Traffic::Unswapped { target: target.clone(), reason });
                }
            }
            Protocol::Other(greeting) => client.write_all(&greeting).await?,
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
            return Ok(Hello { name: name.transpose()?, offers_http1 });
        }
    }
}
