//! HTTP requests, under the `http.*` settings of the user's git.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::time::Duration;

use ureq::http::{Request, Response};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Body, ProxyProtocol, SendBody};

use super::credentials::Login;
use super::packets::fail;
use super::setup::Setup;
use crate::host::git::config::is_true;
use crate::host::git::remotes::{Web, public};
use crate::plan::network::{Proxy, Scheme};

pub type Headers = Vec<(String, String)>;

/// It follows no redirect by itself, and sends the login only to the origin of `url`.
pub struct Client<'a> {
    setup: &'a Setup,
    /// It may hold a password.
    pub url: String,
    login: Option<Login>,
    agents: BTreeMap<String, Agent>,
}

impl<'a> Client<'a> {
    pub fn new(setup: &'a Setup, url: &str) -> Self {
        Self { setup, url: url.trim_end_matches('/').into(), login: None, agents: BTreeMap::new() }
    }

    pub fn has_login(&self) -> bool {
        self.login.is_some()
    }

    /// Logs in if the server asks for that. With no body it is a GET.
    pub fn ask(&mut self, url: &str, headers: &Headers, body: Option<&[u8]>) -> io::Result<Response<Body>> {
        let send = |client: &mut Self| match body {
            Some(mut body) => client.send("POST", url, headers, Some((Some(body.len() as u64), &mut body))),
            None => client.send("GET", url, headers, None),
        };
        let mut response = send(self)?;
        if response.status() == 401 && self.login.is_none() && origin(url) == origin(&self.url) {
            self.login = Some(Login::find(self.setup, &self.url)?);
            response = send(self)?;
        }
        self.login.iter_mut().filter(|_| response.status().is_success()).for_each(|login| login.approve(self.setup));
        Ok(response)
    }

    /// A body of unknown length goes in chunks.
    pub fn send(
        &mut self,
        method: &str,
        url: &str,
        headers: &Headers,
        body: Option<(Option<u64>, &mut dyn Read)>,
    ) -> io::Result<Response<Body>> {
        let mut request = Request::builder().method(method).uri(public(url));
        // An empty one drops those before it.
        let extra = self.setup.for_url("http.extraheader", url);
        let extra = extra.rsplit(|header| header.is_empty()).next().unwrap_or_default().iter();
        let extra = extra.filter(|_| origin(url) == origin(&self.url)).filter_map(|header| header.split_once(':'));
        let login = self.login.iter().filter(|_| origin(url) == origin(&self.url));
        let own = headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in own.chain(extra).chain(login.map(|it| ("Authorization", it.header.as_str()))) {
            if request.headers_ref().is_some_and(|earlier| !earlier.contains_key(name)) {
                request = request.header(name, value.trim());
            }
        }
        if let Some((Some(length), _)) = body {
            request = request.header("Content-Length", length);
        }
        let agent = self.agent(url)?;
        let response = match body {
            Some((_, body)) => request.body(SendBody::from_reader(body)).map(|request| agent.run(request)),
            None => request.body(()).map(|request| agent.run(request)),
        };
        let unreached = |cause: &dyn ToString| format!("cannot reach {}: {}", origin(url), cause.to_string());
        response.or_else(|cause| fail(unreached(&cause)))?.or_else(|error| match error {
            // It would quote the URL, which may be signed.
            ureq::Error::BadUri(_) => fail(unreached(&"its URL is malformed")),
            error => fail(unreached(&error)),
        })
    }

    fn agent(&mut self, url: &str) -> io::Result<&Agent> {
        if !self.agents.contains_key(&origin(url)) {
            let config = Agent::config_builder().http_status_as_error(false).max_redirects(0);
            // Some servers speak the smart protocol only to a client with this name.
            let config = config.user_agent("git/2 (sandbox-run)").timeout_connect(Some(Duration::from_secs(60)));
            let agent = config.proxy(self.proxy(url)?).tls_config(self.tls(url)?).build().new_agent();
            self.agents.insert(origin(url), agent);
        }
        Ok(&self.agents[&origin(url)])
    }

    fn setting(&self, variable: &str, key: &str, url: &str) -> Option<&'a str> {
        self.setup.variable(variable).or_else(|| self.setup.for_url(key, url).pop())
    }

    fn proxy(&self, url: &str) -> io::Result<Option<ureq::Proxy>> {
        let variable = |name: &str| self.setup.variable(name).or_else(|| self.setup.variable(&name.to_uppercase()));
        let usual = || variable(if url.starts_with("https") { "https_proxy" } else { "http_proxy" });
        let named = self.setup.for_url("http.proxy", url).pop().or_else(usual).or_else(|| variable("all_proxy"));
        let Some(named) = named.filter(|named| !named.is_empty()) else { return Ok(None) };
        let Some((Proxy { scheme, address, .. }, login)) = Proxy::parse("", named) else {
            return fail("your proxy's address cannot be read");
        };
        let mut proxy = ureq::Proxy::builder(match scheme {
            Scheme::Http => ProxyProtocol::Http,
            Scheme::Https => ProxyProtocol::Https,
            Scheme::Socks5 => ProxyProtocol::Socks5h,
        });
        if let Some((user, password)) = login {
            proxy = proxy.username(&user).password(&password);
        }
        for exempt in variable("no_proxy").unwrap_or_default().split([',', ' ']).filter(|it| !it.is_empty()) {
            let name = exempt.trim_start_matches('.');
            proxy = proxy.no_proxy(name).no_proxy(&format!(".{name}"));
        }
        let proxy = proxy.host(&address.host.to_string()).port(address.port).build();
        proxy.map(Some).or_else(|_| fail("your proxy's address cannot be read"))
    }

    fn tls(&self, url: &str) -> io::Result<TlsConfig> {
        let setup = self.setup;
        if self.setting("", "http.pinnedpubkey", url).is_some() {
            return fail("http.pinnedPubkey cannot be checked for a sandbox; use http.sslCAInfo");
        }
        let read = |path: &str| std::fs::read(setup.path(path)).or_else(|it| fail(format!("cannot read {path}: {it}")));
        let mut pems = match self.setting("GIT_SSL_CAINFO", "http.sslcainfo", url) {
            Some(named) => vec![read(named)?],
            None => {
                let system = setup.plan.outside.certificates.iter().map(Into::into);
                system.chain(setup.variable("SSL_CERT_FILE").map(|it| setup.path(it))).flat_map(std::fs::read).collect()
            }
        };
        let directory = self.setting("GIT_SSL_CAPATH", "http.sslcapath", url).map(|it| setup.path(it).read_dir());
        pems.extend(directory.into_iter().flatten().flatten().flatten().flat_map(|file| std::fs::read(file.path())));
        let roots: Vec<_> = pems.iter().flat_map(|pem| certificates(pem)).collect();
        let own = self.setting("GIT_SSL_CERT", "http.sslcert", url).map(|chain| {
            let key = PrivateKey::from_pem(&read(self.setting("GIT_SSL_KEY", "http.sslkey", url).unwrap_or(chain))?);
            let key = key.or_else(|_| fail("the key for http.sslCert is not in PEM, or needs a password"))?;
            io::Result::Ok(ClientCert::new_with_certs(&certificates(&read(chain)?), key))
        });
        let verifies = setup.variable("GIT_SSL_NO_VERIFY").is_none()
            && self.setting("", "http.sslverify", url).is_none_or(|value| is_true(value.as_ref()));
        #[expect(deprecated, reason = "the same provider as the gateway's")]
        let config =
            TlsConfig::builder().unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let config = config.root_certs(RootCerts::new_with_certs(&roots)).client_cert(own.transpose()?);
        Ok(config.disable_verification(!verifies).build())
    }
}

pub fn origin(url: &str) -> String {
    Web::parse(url).map(|web| web.origin()).unwrap_or_default()
}

/// Where a redirect leads, unless that is from HTTPS to something less.
pub fn redirection(url: &str, response: &Response<Body>) -> Option<String> {
    let location = response.headers().get("location").filter(|_| response.status().is_redirection())?.to_str().ok()?;
    let target = if location.starts_with('/') { origin(url) + location } else { location.into() };
    (target.starts_with("https://") || url.starts_with("http://")).then_some(target)
}

pub fn body(url: &str, response: Response<Body>) -> io::Result<Box<dyn Read>> {
    match response.status() {
        status if status.is_success() => Ok(Box::new(response.into_body().into_reader())),
        // Its text stays outside, since it may repeat the request.
        status => fail(format!("{} answered {status}", origin(url))),
    }
}

fn certificates(pem: &[u8]) -> Vec<Certificate<'static>> {
    let certificate = |item| if let PemItem::Certificate(certificate) = item { Some(certificate) } else { None };
    parse_pem(pem).map_while(Result::ok).filter_map(certificate).collect()
}
