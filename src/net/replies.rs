//! The replies that the gateway gives by itself.

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};

use super::admit::{Failure, with_hint};
use super::channel::tell;
use super::download::Download;
use super::inspect::Denial;
use crate::events::Traffic;
use crate::plan::network::Target;

pub type Reply = Response<Either<Download, Full<Bytes>>>;

/// Also tells the runner, unless the client only has to take another transport.
pub fn denial_reply(target: &Target, method: &str, path: &str, Denial { status, refusal, rule }: Denial) -> Reply {
    let host = if target.is_web() { target.host.to_string() } else { target.to_string() };
    let request = format!("{method} {host}{path}");
    let reply = own_reply(status, &with_hint(&request, &refusal));
    if status != StatusCode::UPGRADE_REQUIRED {
        tell(Traffic::RequestRefused { request, reason: refusal.to_string(), rule });
    }
    reply
}

pub fn failure_reply(target: &Target, failure: &Failure) -> Reply {
    let status = if matches!(failure, Failure::Refused(..)) { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
    own_reply(status, &failure.about(target))
}

pub fn own_reply(status: StatusCode, why: &str) -> Reply {
    let text = format!("sandbox-run: {why}");
    let mut reply = Response::new(Either::Right(format!("{text}\n").into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    // Of a failed CONNECT, most clients show only the status line.
    if let Ok(phrase) = ReasonPhrase::try_from(text.replace('\n', "; ")) {
        reply.extensions_mut().insert(phrase);
    }
    reply
}
