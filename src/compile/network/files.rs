//! The files and variables that point programs at the gateway.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::inputs::Inputs;
use crate::error::{Context, Result};
use crate::host::paths::FileKind;
use crate::origin::Origin;
use crate::plan::network::{Host, Hosts, Network, Trust};
use crate::plan::view::Content;
use crate::text::shown;

const PROXY: Origin = Origin::BuiltIn("the proxy");

/// Where Debian, Fedora, openSUSE and Alpine keep theirs.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const JAVA_STORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"];

const CALLER_BUNDLES: [&str; 4] = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"];
const BUNDLE_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "NIX_SSL_CERT_FILE",
];

pub fn place(inputs: &Inputs, network: &mut Network, extras: &mut Extras) -> Result<()> {
    // `ALL_PROXY` is HTTP too, because some libraries fail at once on a SOCKS address that they would never use.
    let url = format!("http://127.0.0.1:{}", network.listeners.proxy_port);
    let own_loopback = "localhost,127.0.0.1,::1";
    for (name, value) in [("HTTP", &*url), ("HTTPS", &url), ("ALL", &url), ("NO", own_loopback)] {
        extras.set_env(format!("{name}_PROXY"), value, PROXY);
        extras.set_env(format!("{}_proxy", name.to_lowercase()), value, PROXY);
    }
    place_resolver(inputs, network, extras);
    network.trust = find_trust(inputs);
    if network.adds_trust() {
        place_trust(&network.trust, extras)?;
    }
    Ok(())
}

/// A file that the host lacks can stay missing: the C library's defaults are the same.
fn place_resolver(inputs: &Inputs, network: &Network, extras: &mut Extras) {
    let switch =
        std::fs::read("/etc/nsswitch.conf").ok().and_then(|text| plain_lookups(&String::from_utf8_lossy(&text)));
    for (path, text) in [
        ("/etc/resolv.conf", Some("nameserver 127.0.0.1\nsearch .\n".to_owned())),
        ("/etc/hosts", Some(hosts_file(network))),
        ("/etc/nsswitch.conf", switch),
    ] {
        if let Some(text) = text.filter(|_| existing(inputs, path).is_some()) {
            extras.place(path, PlacementKind::File { content: Content::Bytes(text.into()), writable: false }, PROXY);
        }
    }
}

/// The host's own entries would lead past the relay, to addresses that do not exist inside.
fn hosts_file(network: &Network) -> String {
    let own_name = nix::unistd::gethostname().ok().and_then(|name| Host::parse(name.to_str()?));
    let is_relayed = |name: &Host| network.allow.iter().any(|rule| rule.host.hosts == Hosts::One(name.clone()));
    let own_name = own_name.filter(|name| !is_relayed(name)).map(|name| format!(" {name}")).unwrap_or_default();
    // With `::1` as `localhost` too, a server and its client could each pick a different family.
    format!("127.0.0.1 localhost{own_name}\n::1 ip6-localhost ip6-loopback\n")
}

/// `nsswitch.conf` without the resolvers that would not ask the relay. Unset if it has none.
fn plain_lookups(text: &str) -> Option<String> {
    let is_other = |line: &str| {
        line.trim_start().strip_prefix("hosts:").is_some_and(|sources| !sources.split_whitespace().eq(["files", "dns"]))
    };
    let lines = text.lines().flat_map(|line| [if is_other(line) { "hosts: files dns" } else { line }, "\n"]);
    text.lines().any(is_other).then(|| lines.collect())
}

fn find_trust(inputs: &Inputs) -> Trust {
    let system = SYSTEM_BUNDLES.iter().find_map(|path| existing(inputs, path));
    let named = CALLER_BUNDLES.iter().filter_map(|name| existing(inputs, inputs.caller.var(name)?));
    let extra: BTreeSet<_> = named.filter(|path| Some(path) != system.as_ref()).collect();
    // Agents read the variables, so an agent's own keys are not worth the copies.
    let is_asked = !inputs.policy.credentials.secrets.is_empty();
    let (replaced, java) = if is_asked { (system.clone(), java_stores(inputs)) } else { Default::default() };
    Trust { system, extra: extra.into_iter().collect(), replaced, java: java.into_iter().collect() }
}

/// The only variable that could point a JVM at another store makes it print a line at every start.
fn java_stores(inputs: &Inputs) -> BTreeSet<PathBuf> {
    let mut search_path = inputs.caller.var("PATH").into_iter().flat_map(std::env::split_paths);
    let java = search_path.find_map(|directory| existing(inputs, directory.join("java")));
    let homes = java.iter().filter_map(|java| java.ancestors().nth(2));
    let homes = homes.chain(inputs.caller.var("JAVA_HOME").map(Path::new));
    let own = homes.flat_map(|home| ["lib", "jre/lib"].map(|lib| home.join(lib).join("security/cacerts")));
    let stores = own.chain(JAVA_STORES.map(PathBuf::from)).filter_map(|path| existing(inputs, path));
    // A link must not lead the copy to a store of private keys.
    stores.filter(|path| path.ends_with("cacerts")).collect()
}

fn place_trust(trust: &Trust, extras: &mut Extras) -> Result<()> {
    for path in trust.system.iter().chain(&trust.extra).chain(&trust.java) {
        File::open(path).with_context(|| format!("cannot read the certificates in {}", shown(path)))?;
    }
    for path in [Trust::bundle(), Trust::additions()].iter().chain(&trust.replaced).chain(&trust.java) {
        extras.place(path, PlacementKind::File { content: Content::Staged, writable: false }, PROXY);
    }
    for name in BUNDLE_VARIABLES {
        extras.set_env(name, Trust::bundle(), PROXY);
    }
    extras.set_env("NODE_EXTRA_CA_CERTS", Trust::additions(), PROXY);
    Ok(())
}

/// The regular file that `path` resolves to.
fn existing(inputs: &Inputs, path: impl AsRef<Path>) -> Option<PathBuf> {
    let resolved = inputs.paths.resolve(&inputs.caller.cwd.join(path));
    (resolved.kind == FileKind::File).then_some(resolved.path)
}

#[cfg(test)]
mod tests {
    use super::plain_lookups;

    #[test]
    fn only_the_hosts_line_changes() {
        let desktop = "passwd: files sss\nhosts: mymachines resolve [!UNAVAIL=return] dns\n";
        assert_eq!(plain_lookups(desktop).unwrap(), "passwd: files sss\nhosts: files dns\n");
        assert_eq!(plain_lookups("hosts:  files dns\n"), None);
    }
}
