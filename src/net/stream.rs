//! The streams that the gateway reads and writes.

use std::io;
use std::time::Duration;

use hyper::HeaderMap;
use hyper::body::Body;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// For a handshake, a request's head, or a server to accept.
pub const STEP_TIME: Duration = Duration::from_secs(30);
pub const MAX_HEADERS: usize = 200;
/// The buffer grows to this during a fast download. It also bounds a reply's head.
const MAX_REPLY_BUFFER_BYTES: usize = 256 << 10;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub enum Stream {
    /// Bare, so that it can be spliced.
    Tcp(TcpStream),
    Layered(Box<dyn Io>),
}

impl Stream {
    pub fn io(&mut self) -> &mut dyn Io {
        match self {
            Self::Tcp(stream) => stream,
            Self::Layered(stream) => stream,
        }
    }

    pub fn boxed(self) -> Box<dyn Io> {
        match self {
            Self::Tcp(stream) => Box::new(stream),
            Self::Layered(stream) => stream,
        }
    }
}

pub struct Link {
    pub stream: Stream,
    /// Whether the bytes stay on this machine.
    pub is_loopback: bool,
    /// Set if the stream ends at an upstream proxy that expects plain requests with absolute URIs, and these headers.
    pub proxy_headers: Option<HeaderMap>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carrying {
    Bytes,
    PlainHttp,
}

/// Gives `step` a bounded time.
pub async fn in_time<T, E: From<io::Error>>(step: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    timeout(STEP_TIME, step).await.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))?
}

/// The connection lives until its sender and its last reply are dropped.
pub async fn handshake<B>(stream: Box<dyn Io>) -> io::Result<SendRequest<B>>
where
    B: Body<Data: Send, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let mut builder = Builder::new();
    builder
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_buf_size(MAX_REPLY_BUFFER_BYTES)
        .max_headers(MAX_HEADERS);
    // Clients put up with these, and what they get from us is written afresh.
    builder.allow_obsolete_multiline_headers_in_responses(true).allow_spaces_after_header_name_in_responses(true);
    builder.ignore_invalid_headers_in_responses(true);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}
