//! Puts up with the ways in which servers hang up.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::stream::Io;

pub struct Lenient {
    server: Box<dyn Io>,
    is_read_to_end: bool,
}

impl Lenient {
    pub fn new(server: Box<dyn Io>) -> Self {
        Self { server, is_read_to_end: false }
    }

    /// A server may answer and hang up in the middle of an upload. hyper would stop at the failed write, with the
    /// answer still unread.
    fn excuse<T>(&self, written: Poll<io::Result<T>>, all: T) -> Poll<io::Result<T>> {
        let is_hang_up = |error: &io::Error| matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset);
        match written {
            Poll::Ready(Err(error)) if is_hang_up(&error) && !self.is_read_to_end => Poll::Ready(Ok(all)),
            written => written,
        }
    }
}

impl AsyncRead for Lenient {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        let read = ready!(Pin::new(&mut self.server).poll_read(context, buffer));
        self.is_read_to_end |= room > 0 && buffer.remaining() == room;
        // Many servers skip TLS's `close_notify`. hyper still notices a reply that falls short of its own framing.
        Poll::Ready(read.or_else(|error| if error.kind() == ErrorKind::UnexpectedEof { Ok(()) } else { Err(error) }))
    }
}

impl AsyncWrite for Lenient {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.server).poll_write_vectored(context, parts);
        self.excuse(written, parts.iter().map(|part| part.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        self.server.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.server).poll_flush(context);
        self.excuse(flushed, ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.server).poll_shutdown(context)
    }
}
