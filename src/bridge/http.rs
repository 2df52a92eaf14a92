//! Git's smart HTTP.

use std::io::{self, Cursor, Read};

use super::packets::{self, FLUSH, fail, framed};
use super::setup::Setup;
use super::web::{self, Client, Headers};
use crate::host::git::remotes::{Web, public};

const MAX_REDIRECTS: usize = 5;
/// A longer request goes in chunks, as with git's `http.postBuffer`.
const MAX_BUFFERED: u64 = 1 << 20;

pub struct Http<'a> {
    client: Client<'a>,
    service: &'static str,
    headers: Headers,
    reply: Box<dyn Read>,
}

impl<'a> Http<'a> {
    pub fn open(setup: &'a Setup, url: &str, service: &'static str, protocol: Option<&str>) -> io::Result<Self> {
        let mut headers = Headers::from_iter(protocol.map(|it| ("Git-Protocol".into(), it.into())));
        let (mut client, query) = (Client::new(setup, url), format!("/info/refs?service={service}"));
        // As git does, only this first request follows a repository that has moved.
        for _ in 0..MAX_REDIRECTS {
            let url = client.url.clone() + &query;
            let response = client.ask(&url, &headers, None)?;
            if let Some(moved) = web::redirection(&url, &response).as_ref().and_then(|it| it.strip_suffix(&query)) {
                match web::origin(moved) == web::origin(&url) {
                    true => client.url = with_login_of(&client.url, moved),
                    false => client = Client::new(setup, moved),
                }
                continue;
            }
            let mut reply = web::body(&url, response)?;
            let first = packets::data(&mut reply)?.unwrap_or_default();
            if first.starts_with(b"# service=") {
                packets::pass_section(&mut reply, &mut io::sink())?;
            } else {
                reply = Box::new(Cursor::new(framed(first)).chain(reply));
            }
            headers.push(("Content-Type".into(), format!("application/x-{service}-request")));
            headers.push(("Accept".into(), format!("application/x-{service}-result")));
            return Ok(Self { client, service, headers, reply });
        }
        fail(format!("{} redirects too often", public(url)))
    }

    pub fn send(&mut self, request: &mut dyn Read) -> io::Result<()> {
        let (url, mut start) = (format!("{}/{}", self.client.url, self.service), Vec::new());
        let response = if (request.take(MAX_BUFFERED).read_to_end(&mut start)? as u64) < MAX_BUFFERED {
            self.client.ask(&url, &self.headers, Some(&start))?
        } else {
            // A stream cannot be sent twice, so an empty request finds out whether it needs a login.
            if !self.client.has_login() {
                self.client.ask(&url, &self.headers, Some(FLUSH))?;
            }
            self.client.send("POST", &url, &self.headers, Some((None, &mut start.chain(request))))?
        };
        self.reply = web::body(&url, response)?;
        Ok(())
    }
}

fn with_login_of(old: &str, new: &str) -> String {
    let path = |url: &str| Web::parse(url).map_or(0, |web| url.len() - web.path.len());
    [&old[..path(old)], &new[path(new)..]].concat()
}

impl Read for Http<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reply.read(buffer)
    }
}
