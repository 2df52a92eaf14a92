//! The replies that the gateway gives by itself.

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::admit::{Failure, with_hint};
use super::channel::tell;
use super::download::Download;
use super::inspect::Denial;
use crate::events::Traffic;
use crate::plan::network::Target;

pub const GRPC: &str = "application/grpc";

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

/// A gRPC client would read our text as a damaged message. It shows what these headers say.
pub fn for_grpc(mut reply: Reply) -> Reply {
    const PERMISSION_DENIED: u16 = 7;
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    const UNAVAILABLE: u16 = 14;
    let Either::Right(_) = reply.body() else { return reply };
    let phrase = reply.extensions().get::<ReasonPhrase>().map_or(&[][..], ReasonPhrase::as_bytes);
    let message = HeaderValue::try_from(percent_encode(phrase, ESCAPED).to_string());
    let code = if reply.status() == StatusCode::FORBIDDEN { PERMISSION_DENIED } else { UNAVAILABLE };
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(GRPC));
    reply.headers_mut().insert("grpc-status", code.into());
    reply.headers_mut().extend(message.map(|message| (HeaderName::from_static("grpc-message"), message)));
    reply.map(|_| Either::Right(Full::default()))
}
