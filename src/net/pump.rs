//! Moves bytes both ways, unread, until both sides are done.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{RwLockReadGuard, Semaphore};

use super::stream::Io;

/// Few, because the kernel shrinks all of a user's new pipes once their total passes 64 MiB.
const MAX_PIPES: usize = 8;
const PIPE_BYTES: usize = 256 << 10;
const BUFFER_BYTES: usize = 16 << 10;

/// The pipes that `splice` needs. A connection has one only while its bytes are on their way.
static AVAILABLE_PIPES: Semaphore = Semaphore::const_new(MAX_PIPES);
static EMPTY_PIPES: Mutex<Vec<Pipe>> = Mutex::new(Vec::new());

/// Held while a connection may still have bytes from the sandbox to deliver.
pub type Sending = RwLockReadGuard<'static, ()>;

struct Pipe {
    exit: OwnedFd,
    entry: OwnedFd,
}

impl Pipe {
    fn new() -> io::Result<Self> {
        let (exit, entry) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        // A smaller one works too.
        let _ = fcntl(&entry, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32));
        Ok(Self { exit, entry })
    }
}

pub async fn sockets(mut client: TcpStream, mut server: TcpStream, sending: Option<Sending>) -> io::Result<()> {
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let result = both(forward(from_client, to_server), forward(from_server, to_client), sending).await;
    if result.is_err() {
        // A reset must not reach the other side as an orderly end.
        let _ = (client.set_zero_linger(), server.set_zero_linger());
    }
    result
}

pub async fn streams(client: impl Io, server: impl Io, sending: Option<Sending>) -> io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (tokio::io::split(client), tokio::io::split(server));
    let up = async {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let down = async {
        tokio::io::copy(&mut from_server, &mut to_client).await?;
        to_client.shutdown().await
    };
    both(up, down, sending).await
}

/// A server may answer and hang up while the client still sends, so its answer is passed on whatever happens to `up`.
async fn both(
    up: impl Future<Output = io::Result<()>>,
    down: impl Future<Output = io::Result<()>>,
    sending: Option<Sending>,
) -> io::Result<()> {
    let up = async {
        let result = up.await;
        drop(sending);
        match result {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    };
    tokio::try_join!(biased; down, up).map(drop)
}

async fn forward(from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
    loop {
        from.readable().await?;
        let moved = match AVAILABLE_PIPES.try_acquire() {
            Ok(_held) => splice_once(from.as_ref(), to.as_ref()).await,
            Err(_) => copy_once(from.as_ref(), &mut to).await,
        };
        match moved {
            Ok(0) => return to.shutdown().await.or(Ok(())),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            // `readable` never yields while data keeps coming.
            _ => tokio::task::coop::consume_budget().await,
        }
    }
}

async fn splice_once(from: &TcpStream, to: &TcpStream) -> io::Result<usize> {
    let shift = |from: BorrowedFd, to: BorrowedFd| {
        Ok(splice(from, None, to, None, PIPE_BYTES, SpliceFFlags::SPLICE_F_NONBLOCK)?)
    };
    let spare = EMPTY_PIPES.lock().unwrap().pop();
    let pipe = spare.map_or_else(Pipe::new, Ok)?;
    let taken = from.try_io(Interest::READABLE, || shift(from.as_fd(), pipe.entry.as_fd()));
    let mut left = *taken.as_ref().unwrap_or(&0);
    while left > 0 {
        left -= to.async_io(Interest::WRITABLE, || shift(pipe.exit.as_fd(), to.as_fd())).await?;
    }
    EMPTY_PIPES.lock().unwrap().push(pipe);
    taken
}

async fn copy_once(from: &TcpStream, to: &mut WriteHalf<'_>) -> io::Result<usize> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    from.try_read_buf(&mut buffer)?;
    to.write_all(&buffer).await.map(|()| buffer.len())
}
