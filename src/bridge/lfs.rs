//! Git LFS's batch API. The command gives an object's id and size, and sees no address and no token.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::packets::{self, fail, pump};
use super::setup::Setup;
use super::ssh::Ssh;
use super::update::is_id;
use super::web::{self, Client, Headers};
use crate::host::git::remotes::{Address, Remote, public};
use crate::sys::sha256::Sha256;
use crate::text::hexadecimal;

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
const MAX_REPLY_BYTES: u64 = 1 << 20;
const MAX_REDIRECTS: usize = 5;

#[derive(Deserialize)]
struct Batch {
    objects: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    actions: Option<BTreeMap<String, Action>>,
    error: Option<Complaint>,
}

#[derive(Deserialize)]
struct Complaint {
    message: String,
}

#[derive(Deserialize)]
struct Action {
    href: String,
    header: Option<BTreeMap<String, String>>,
}

impl Action {
    /// The server's, and then each of `usual` that it does not set.
    fn headers(&self, usual: &[(&str, &str)]) -> Headers {
        let own = self.header.clone().into_iter().flatten();
        let own = own.filter(|(name, _)| !["content-length", "transfer-encoding"].contains(&&*name.to_lowercase()));
        own.chain(usual.iter().map(|&(name, value)| (name.into(), value.into()))).collect()
    }
}

/// `operation` is `upload` or `download`. Each object is answered with `done`, after `data` and its bytes if they move.
pub fn serve(setup: &Setup, remote: &Remote, operation: &'static str, client: &mut UnixStream) -> io::Result<()> {
    let server = endpoint(setup, remote, operation)?;
    // A login is kept under the repository's own URL, and is only asked for where that is on the same server.
    let is_beside = web::origin(&server.href) == web::origin(&remote.url);
    let mut http = Client::new(setup, if is_beside { &remote.url } else { &server.href });
    let for_api = [("Accept", MEDIA_TYPE), ("Content-Type", MEDIA_TYPE)];
    while let Some(line) = packets::line(client)? {
        let parsed = line.split_once(' ').and_then(|(id, size)| Some((id, size.parse::<u64>().ok()?)));
        let Some((id, size)) = parsed.filter(|(id, _)| id.len() == 64 && is_id(id)) else {
            return fail("that is no object of Git LFS");
        };
        let (object, url) =
            (json!({ "oid": id, "size": size }), format!("{}/objects/batch", server.href.trim_end_matches('/')));
        let request = json!({ "operation": operation, "transfers": ["basic"], "objects": [object] }).to_string();
        let reply = http.ask(&url, &server.headers(&for_api), Some(request.as_bytes()))?;
        let actions = match parse::<Batch>(&mut web::body(&url, reply)?)?.objects.pop() {
            Some(Object { error: Some(Complaint { message }), .. }) => return fail(message),
            object => object.and_then(|object| object.actions).unwrap_or_default(),
        };
        match (operation, actions.get(operation)) {
            ("upload", None) => {}
            ("upload", Some(upload)) => {
                packets::write(client, "data")?;
                let mut content = Checked { content: Read::take(&*client, size), hash: Some(Sha256::new()), id };
                let headers = upload.headers(&[("Content-Type", "application/octet-stream")]);
                web::body(&upload.href, http.send("PUT", &upload.href, &headers, Some((Some(size), &mut content)))?)?;
                if let Some(verify) = actions.get("verify") {
                    let reply =
                        http.ask(&verify.href, &verify.headers(&for_api), Some(object.to_string().as_bytes()))?;
                    web::body(&verify.href, reply)?;
                }
            }
            (_, Some(download)) => {
                let mut content = get(&mut http, download)?.take(size);
                packets::write(client, "data")?;
                // The helper can tell that only by the end of the connection.
                if pump(&mut content, client).ok() != Some(size) {
                    return Ok(());
                }
            }
            (_, None) => return fail("the server does not have that object"),
        }
        packets::write(client, "done")?;
    }
    Ok(())
}

fn endpoint(setup: &Setup, remote: &Remote, operation: &str) -> io::Result<Action> {
    let url = remote.lfs_url.as_ref().unwrap_or(&remote.url).trim_end_matches('/');
    let href = match Address::parse(url) {
        Some(Address::Http(_)) if remote.lfs_url.is_some() => url.into(),
        Some(Address::Http(_)) => format!("{}.git/info/lfs", url.strip_suffix(".git").unwrap_or(url)),
        Some(Address::Ssh { destination, port, path }) if remote.lfs_url.is_none() => {
            return parse(&mut Ssh::start(
                setup,
                &destination,
                port,
                &["git-lfs-authenticate", &path, operation],
                None,
            )?);
        }
        _ => return fail(format!("the LFS server {} is not on HTTPS", public(url))),
    };
    Ok(Action { href, header: None })
}

fn get(http: &mut Client, action: &Action) -> io::Result<Box<dyn Read>> {
    let mut url = action.href.clone();
    for _ in 0..MAX_REDIRECTS {
        let headers = if web::origin(&url) == web::origin(&action.href) { action.headers(&[]) } else { Vec::new() };
        let response = http.ask(&url, &headers, None)?;
        match web::redirection(&url, &response) {
            Some(next) => url = next,
            None => return web::body(&url, response),
        }
    }
    fail("the LFS server redirects too often")
}

/// Serde's own message could quote a token.
fn parse<T: DeserializeOwned>(reply: &mut dyn Read) -> io::Result<T> {
    let mut text = Vec::new();
    reply.take(MAX_REPLY_BYTES).read_to_end(&mut text)?;
    serde_json::from_slice(&text).or_else(|_| fail("the LFS server's answer cannot be read"))
}

/// Keeps its last bytes back unless they match the id. Not every store checks that.
struct Checked<'a> {
    content: io::Take<&'a UnixStream>,
    hash: Option<Sha256>,
    id: &'a str,
}

impl Read for Checked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        self.hash.iter_mut().for_each(|hash| hash.update(&buffer[..count]));
        match self.hash.take_if(|_| self.content.limit() == 0 || count == 0 && !buffer.is_empty()) {
            Some(hash) => (hexadecimal(&hash.finalize()) == self.id).then_some(count),
            None => Some(count),
        }
        .ok_or_else(|| io::Error::other("the object does not match its id"))
    }
}
