//! A request's body, which waits for the server's `100 Continue` if the client does, and which a rule may have to read.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::{
    AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST, TRAILER, TRANSFER_ENCODING, USER_AGENT,
};
use hyper::{Method, Request, StatusCode};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::channel::tell;
use super::decode::decode;
use crate::events::Traffic;

/// Some servers never send it. curl waits as long.
const CONTINUE_TIME: Duration = Duration::from_secs(1);

/// Of a body that has to be read whole, also once it is unpacked.
const MAX_READ_BYTES: usize = 64 << 20;
/// Longer than anything that a body is watched for.
const WATCHED_BYTES: usize = 128;
const READ_TIME: Duration = Duration::from_secs(120);
const TOO_LARGE: &str = "its body has to be read, and is over 64 MiB, or too many such bodies are under way";

/// The bytes of all such bodies together.
static ROOM: Semaphore = Semaphore::const_new(4 * MAX_READ_BYTES);

/// hyper tells the client to continue as soon as its body is polled, so that is put off.
pub struct Upload {
    body: Either<Incoming, Full<Bytes>>,
    consent: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
    /// Once it has been read whole.
    read: Option<Bytes>,
    /// Its share of `ROOM`.
    room: Option<SemaphorePermit<'static>>,
    /// With the last bytes that have passed.
    watch: Option<(IsForbidden, Vec<u8>)>,
}

type IsForbidden = fn(&[u8]) -> bool;

impl Upload {
    fn new(body: Either<Incoming, Full<Bytes>>) -> Self {
        Self { body, consent: None, read: None, room: None, watch: None }
    }

    pub fn of(request: Request<Incoming>) -> Request<Self> {
        let mut request = request.map(|body| Self::new(Either::Left(body)));
        if request.headers().get(EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue")) {
            let given = Arc::new(Notify::new());
            let awaited = given.clone();
            hyper::ext::on_informational(&mut request, move |reply| {
                if reply.status() == StatusCode::CONTINUE {
                    given.notify_one();
                }
            });
            request.body_mut().consent =
                Some(Box::pin(async move { drop(timeout(CONTINUE_TIME, awaited.notified()).await) }));
        }
        request
    }

    /// A request of our own to the same URL, with the same login.
    pub fn beside(other: &Request<Self>, bytes: Bytes) -> Request<Self> {
        let mut request = Request::new(Self::new(Either::Right(Full::default())));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, other.uri().clone());
        for name in [AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT] {
            request.headers_mut().extend(other.headers().get(&name).map(|value| (name, value.clone())));
        }
        Self::replace(&mut request, bytes);
        request
    }

    /// The whole body, unpacked. The server then gets these very bytes, and no trailer.
    pub async fn read(request: &mut Request<Self>) -> Result<Bytes, &'static str> {
        match &request.body().read {
            Some(bytes) => return Ok(bytes.clone()),
            None if request.body().is_end_stream() => return Ok(Bytes::new()),
            None => {}
        }
        let mut bytes =
            timeout(READ_TIME, request.body_mut().collect_data()).await.map_err(|_| "its body is late")??;
        let (headers, unknown) = (request.headers(), "its body has to be read, and cannot be unpacked");
        let mut encodings = headers.get_all(CONTENT_ENCODING).iter();
        let is_coded =
            headers.get_all(TRANSFER_ENCODING).iter().any(|it| !it.as_bytes().eq_ignore_ascii_case(b"chunked"));
        match (encodings.next(), encodings.next(), is_coded) {
            (None, _, false) => {}
            (Some(encoding), None, false) => {
                bytes = decode(encoding.as_bytes(), &bytes, MAX_READ_BYTES).ok_or(unknown)?;
                request.body_mut().room = None;
                request.body_mut().take_room(bytes.len())?;
            }
            _ => return Err(unknown),
        }
        let bytes = Bytes::from(bytes);
        Self::replace(request, bytes.clone());
        Ok(bytes)
    }

    pub fn replace(request: &mut Request<Self>, bytes: Bytes) {
        for name in [CONTENT_ENCODING, TRANSFER_ENCODING, EXPECT, TRAILER] {
            request.headers_mut().remove(name);
        }
        request.headers_mut().insert(CONTENT_LENGTH, bytes.len().into());
        let upload = request.body_mut();
        (upload.body, upload.read, upload.consent) = (Either::Right(bytes.clone().into()), Some(bytes), None);
    }

    /// The server then gets a body that breaks off before the bytes that are forbidden.
    pub fn cut_off_at(&mut self, is_forbidden: IsForbidden) {
        self.watch = Some((is_forbidden, Vec::new()));
    }

    async fn collect_data(&mut self) -> Result<Vec<u8>, &'static str> {
        let mut bytes = Vec::new();
        while let Some(frame) = self.body.frame().await {
            let data = frame.map_err(|_| "its body broke off")?.into_data().unwrap_or_default();
            if bytes.len() + data.len() > MAX_READ_BYTES {
                return Err(TOO_LARGE);
            }
            self.take_room(data.len())?;
            bytes.extend_from_slice(&data);
        }
        Ok(bytes)
    }

    fn take_room(&mut self, bytes: usize) -> Result<(), &'static str> {
        let more = ROOM.try_acquire_many(bytes as u32).map_err(|_| TOO_LARGE)?;
        match &mut self.room {
            Some(room) => room.merge(more),
            None => self.room = Some(more),
        }
        Ok(())
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let Some(consent) = &mut self.consent {
            ready!(consent.as_mut().poll(context));
            self.consent = None;
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context)).map(|it| it.map_err(io::Error::other));
        let data = frame.iter().flatten().find_map(Frame::data_ref);
        if let Some(((is_forbidden, seen), data)) = self.watch.as_mut().zip(data) {
            seen.extend_from_slice(data);
            if is_forbidden(seen) {
                let reason = "its form may override its method";
                tell(Traffic::Unreadable { reason: reason.into() });
                return Poll::Ready(Some(Err(io::Error::other(reason))));
            }
            seen.drain(..seen.len().saturating_sub(WATCHED_BYTES));
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
