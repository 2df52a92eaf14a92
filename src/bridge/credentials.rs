//! The user's login for a URL, from where git would take it.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::packets::fail;
use super::setup::{Setup, run};
use crate::host::git::remotes::{Web, decoded, public};

pub struct Login {
    /// The value of `Authorization`.
    pub header: String,
    /// What `git credential` said, until the server has taken it.
    pub description: Option<Vec<u8>>,
}

impl Login {
    pub fn find(setup: &Setup, url: &str) -> io::Result<Self> {
        let web = Web::parse(url).ok_or(io::ErrorKind::InvalidInput)?;
        let in_url = web.login.and_then(|login| login.split_once(':'));
        let in_url = in_url.map(|(user, password)| (decoded(user), decoded(password)));
        if let Some((user, password)) = in_url.or_else(|| in_netrc(setup, &web)) {
            return Ok(Self::basic(&user, &password, None));
        }
        // What a helper prints besides may hold a secret, so it goes nowhere.
        let filled = run(&mut setup.git(&["credential", "fill"]), format!("url={url}\n\n").as_bytes())?;
        let text = String::from_utf8_lossy(&filled.stdout);
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name));
        match (field("username=").zip(field("password=")), web.login) {
            (Some((user, password)), _) => Ok(Self::basic(user, password, Some(filled.stdout.clone()))),
            // The name alone may be a token.
            (None, Some(user)) => Ok(Self::basic(&decoded(user), "", None)),
            (None, None) => fail(format!(
                "no credential helper of yours has a login for {}, and nothing may ask for one; log in outside first",
                public(url)
            )),
        }
    }

    /// Lets a helper keep it. One that the server turns away is not erased: the command must not log the user out.
    pub fn approve(&mut self, setup: &Setup) {
        self.description.take().map(|description| run(&mut setup.git(&["credential", "approve"]), &description));
    }

    fn basic(user: &str, password: &str, description: Option<Vec<u8>>) -> Self {
        Self { header: format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))), description }
    }
}

fn in_netrc(setup: &Setup, web: &Web) -> Option<(String, String)> {
    let text = std::fs::read_to_string(setup.path("~/.netrc")).ok()?;
    let words: Vec<_> = text.split_whitespace().collect();
    let start =
        words.windows(2).position(|pair| pair[0] == "machine" && web.host.split(':').next() == Some(pair[1]))?;
    let entry = words[start + 2..].chunks_exact(2).take_while(|pair| !["machine", "default"].contains(&pair[0]));
    let field = |name| entry.clone().find(|pair| pair[0] == name).map(|pair| pair[1].to_owned());
    field("login").zip(field("password"))
}
