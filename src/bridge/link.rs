//! A conversation with one of a remote's two services, over either transport.

use std::io::{self, Read};

use super::http::Http;
use super::packets::fail;
use super::setup::Setup;
use super::ssh::Ssh;
use crate::host::git::remotes::Address;

pub const UPLOAD_PACK: &str = "git-upload-pack";
pub const RECEIVE_PACK: &str = "git-receive-pack";

/// It reads as the advertisement, and then as the reply to what was last sent.
pub enum Link<'a> {
    Ssh(Ssh),
    Http(Box<Http<'a>>),
}

impl<'a> Link<'a> {
    pub fn open(setup: &'a Setup, url: &str, service: &'static str) -> io::Result<Self> {
        // Pushing has no second version.
        let protocol = (service == UPLOAD_PACK).then_some("version=2");
        match Address::parse(url) {
            Some(Address::Ssh { destination, port, path }) => {
                Ssh::start(setup, &destination, port, &[service, &path], protocol).map(Self::Ssh)
            }
            Some(Address::Http(_)) => Ok(Self::Http(Http::open(setup, url, service, protocol)?.into())),
            None => fail("the remote's URL cannot be read"),
        }
    }

    pub fn send(&mut self, request: &mut dyn Read) -> io::Result<()> {
        match self {
            Self::Ssh(ssh) => ssh.send(request),
            Self::Http(http) => http.send(request),
        }
    }
}

impl Read for Link<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Ssh(ssh) => ssh.read(buffer),
            Self::Http(http) => http.read(buffer),
        }
    }
}
