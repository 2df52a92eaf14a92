//! A request's body, which waits for the server's `100 Continue` if the client does.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::EXPECT;
use hyper::{Request, StatusCode};
use tokio::sync::Notify;
use tokio::time::timeout;

/// Some servers never send it. curl waits as long.
const CONTINUE_TIME: Duration = Duration::from_secs(1);

/// hyper tells the client to continue as soon as its body is polled, so that is put off.
pub struct Upload {
    body: Incoming,
    consent: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Upload {
    pub fn of(request: Request<Incoming>) -> Request<Self> {
        let mut request = request.map(|body| Self { body, consent: None });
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
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(consent) = &mut self.consent {
            ready!(consent.as_mut().poll(context));
            self.consent = None;
        }
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
