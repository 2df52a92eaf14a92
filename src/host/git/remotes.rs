//! A repository's remotes, and where git would go for each.

use serde::{Deserialize, Serialize};

use super::config::{ConfigEntry, Loader};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remote {
    /// The remote's, or the submodule's.
    pub name: String,
    pub purpose: Purpose,
    pub written: String,
    /// After rewriting. It may hold a password.
    pub url: String,
    /// Whether `pushInsteadOf` has rewritten it.
    pub is_push_alias: bool,
    /// The server for Git LFS, if a setting names one.
    pub lfs_url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Fetch,
    Push,
    Submodule,
}

#[derive(Debug, PartialEq)]
pub enum Address<'a> {
    Http(Web<'a>),
    Ssh { destination: String, port: Option<u16>, path: String },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Web<'a> {
    pub scheme: &'a str,
    pub login: Option<&'a str>,
    /// With its port, if it has one.
    pub host: &'a str,
    pub path: &'a str,
}

/// Those over HTTP or SSH. Only the main config counts: a run can add a `config.worktree` or a submodule's directory.
pub fn list(loader: &Loader, user: &[ConfigEntry]) -> Vec<Remote> {
    let own = loader.load(loader.common_dir.map(|dir| dir.join("config"))).entries;
    let all: Vec<_> = user.iter().chain(&own).collect();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let values = |key: &str, name: Option<&[u8]>| {
        Vec::from_iter(
            own.iter().filter(|it| it.key == key && it.subsection.as_deref() == name).map(|it| text(&it.value)),
        )
    };
    // The longest start wins, and of those the first.
    let rewritten = |key: &str, url: &str| {
        let rules = all.iter().rev().filter(|it| it.key == key && url.as_bytes().starts_with(&it.value));
        let rule = rules.max_by_key(|it| it.value.len())?;
        Some(text(rule.subsection.as_ref()?) + &text(&url.as_bytes()[rule.value.len()..]))
    };
    let mut remotes: Vec<Remote> = Vec::new();
    let mut seen = std::collections::BTreeSet::new();
    for entry in own.iter().filter(|it| ["remote.url", "submodule.url"].contains(&it.key.as_str())) {
        let Some(name) = entry.subsection.as_deref().filter(|name| seen.insert((&entry.key, *name))) else { continue };
        let lfs = |general, own| values(general, None).pop().or_else(|| values(own, Some(name)).pop());
        let mut add = |purpose, written: &String, alias: Option<String>| {
            let for_push = lfs("lfs.pushurl", "remote.lfspushurl").filter(|_| purpose == Purpose::Push);
            remotes.push(Remote {
                name: text(name),
                purpose,
                written: written.clone(),
                is_push_alias: alias.is_some(),
                url: alias.or_else(|| rewritten("url.insteadof", written)).unwrap_or_else(|| written.clone()),
                lfs_url: for_push.or_else(|| lfs("lfs.url", "remote.lfsurl")).filter(|_| purpose != Purpose::Submodule),
            });
        };
        let (urls, push_urls) = (values(&entry.key, Some(name)), values("remote.pushurl", Some(name)));
        if entry.key == "submodule.url" {
            urls.last().into_iter().for_each(|url| add(Purpose::Submodule, url, None));
        } else if values("remote.vcs", Some(name)).is_empty() {
            urls.first().into_iter().for_each(|url| add(Purpose::Fetch, url, None));
            let aliases =
                Vec::from_iter(urls.iter().filter_map(|url| Some((url, rewritten("url.pushinsteadof", url)?))));
            match push_urls.is_empty() {
                false => push_urls.iter().for_each(|url| add(Purpose::Push, url, None)),
                true if aliases.is_empty() => urls.iter().for_each(|url| add(Purpose::Push, url, None)),
                true => aliases.into_iter().for_each(|(url, alias)| add(Purpose::Push, url, Some(alias))),
            }
        }
    }
    remotes.retain(|remote| Address::parse(&remote.url).is_some());
    remotes
}

/// `url` less an HTTP login, whose name may be a token too.
pub fn public(url: &str) -> String {
    match Web::parse(url) {
        Some(Web { scheme, host, path, .. }) => format!("{scheme}://{host}{path}"),
        None => url.into(),
    }
}

pub fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl<'a> Web<'a> {
    pub fn parse(url: &'a str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://").filter(|(scheme, _)| ["http", "https"].contains(scheme))?;
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, host) = authority.rsplit_once('@').map_or((None, authority), |(login, host)| (Some(login), host));
        Some(Self { scheme, login, host, path })
    }

    /// What a login is good for.
    pub fn origin(&self) -> String {
        let usual = if self.scheme == "https" { ":443" } else { ":80" };
        format!("{}://{}", self.scheme, self.host.strip_suffix(usual).unwrap_or(self.host).to_lowercase())
    }
}

impl<'a> Address<'a> {
    /// Unset for any other transport, and for a name that ssh or a shell could take for more than a name.
    pub fn parse(url: &'a str) -> Option<Self> {
        if let Some(web) = Web::parse(url) {
            let is_plain = !web.host.is_empty() && !url.contains(|c: char| c.is_control() || "?#".contains(c));
            return is_plain.then_some(Self::Http(web));
        }
        let (authority, path) = match url.split_once("://") {
            Some(("ssh" | "git+ssh" | "ssh+git", rest)) => {
                let (authority, path) = rest.split_at(rest.find('/')?);
                (decoded(authority), decoded(path.strip_prefix('/').filter(|it| it.starts_with('~')).unwrap_or(path)))
            }
            Some(_) => return None,
            None => {
                let (authority, path) = url.split_at(url.find("]:").map(|at| at + 1).or_else(|| url.find(':'))?);
                (authority.into(), path[1..].into())
            }
        };
        let with_port = authority.rsplit_once(':').and_then(|(name, port)| Some((name, Some(port.parse().ok()?))));
        let (destination, port) = with_port.unwrap_or((&authority, None));
        let is_name = destination.chars().all(|c| c.is_alphanumeric() || "._-+@".contains(c))
            || destination.ends_with(']') && destination.chars().all(|c| c.is_alphanumeric() || "._-@[:]".contains(c));
        let is_plain = is_name
            && destination.split('@').all(|part| !part.is_empty() && !part.trim_start_matches('[').starts_with('-'))
            && path.starts_with(|first| !"-:".contains(first))
            && !path.contains(char::is_control);
        is_plain.then(|| Self::Ssh { destination: destination.replace(['[', ']'], ""), port, path })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_ssh_addresses_as_git_does() {
        for (url, destination, port, path) in [
            ("git@a.test:b/c.git", "git@a.test", None, "b/c.git"),
            ("ssh://a.test:2222/b%20c", "a.test", Some(2222), "/b c"),
            ("git+ssh://me@[::1]/~/b", "me@::1", None, "~/b"),
            ("[::1]:b", "::1", None, "b"),
        ] {
            let expected = Address::Ssh { destination: destination.into(), port, path: path.into() };
            assert_eq!(Address::parse(url), Some(expected));
        }
        for url in
            ["/a:b", "./a", "ext::sh", "file:///a", "-oProxyCommand=x:a", "a@-b:c", "a:-b", "`a`:b", "ssh://a:b@c/d"]
        {
            assert_eq!(Address::parse(url), None, "{url}");
        }
    }
}
