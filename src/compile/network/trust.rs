//! The certificates that programs inside trust: the system's, the caller's own, and the gateway's.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::files::existing;
use crate::compile::env;
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::inputs::Inputs;
use crate::compile::rules::Rules;
use crate::error::{Context, Result};
use crate::host::git::file;
use crate::origin::Origin;
use crate::plan::access::Right;
use crate::plan::network::{Network, Trust};
use crate::plan::view::Content;
use crate::text::shown;

const ORIGIN: Origin = Trust::ORIGIN;

/// Where Debian, Fedora, openSUSE and Alpine keep theirs.
pub const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const JAVA_STORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"];

/// Each names all that its reader trusts.
const BUNDLE_VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "CODEX_CA_CERTIFICATE",
    "NIX_SSL_CERT_FILE",
];

/// Node adds this file to a list of its own, and does not read the system's.
const NODE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";
const NPM_VARIABLES: [&str; 2] = ["npm_config_cafile", "NPM_CONFIG_CAFILE"];
const DIRECTORY_VARIABLE: &str = "SSL_CERT_DIR";
const WGET_SETTINGS: &str = "/etc/wgetrc";

/// Inside: every trusted certificate, if a setting names any.
pub fn bundle(inputs: &Inputs) -> PathBuf {
    inputs.generated_dir().join(Trust::BUNDLE)
}

pub fn add_trust(rules: &Rules, network: &mut Network, extras: &mut Extras) -> Result<()> {
    let inputs = rules.inputs;
    let variables = BUNDLE_VARIABLES.iter().chain([&NODE_VARIABLE]).chain(&NPM_VARIABLES);
    let named: Vec<_> =
        variables.filter_map(|name| Some((*name, existing(inputs, inputs.caller.var(name)?)?))).collect();
    let mut in_settings = std::mem::take(&mut extras.certificates);
    in_settings.extend(in_directories(rules, extras));
    if named.is_empty() && in_settings.is_empty() && !network.mode.has_gateway() {
        return Ok(());
    }
    let system = SYSTEM_BUNDLES.iter().find_map(|path| existing(inputs, path));
    // A bundle with our authority alone would take away what programs trust by themselves.
    network.expects_rules &= system.is_some();
    let (of_system, own): (Vec<_>, Vec<_>) = named.into_iter().partition(|(_, path)| Some(path) == system.as_ref());
    let in_settings = in_settings.iter().filter_map(|path| existing(inputs, path));
    let mut extra: BTreeSet<_> = own.into_iter().map(|(_, path)| path).chain(in_settings).collect();
    // Only the gateway has to read them. A tool fails on such a file outside too.
    extra.retain(|path| network.mode.has_gateway() || File::open(path).is_ok());
    // Agents read the variables, so an agent's own keys are not worth the copies.
    let is_asked = !inputs.policy.credentials.secrets.is_empty() || network.requests.all().next().is_some();
    let (replaced, java) = match &inputs.image {
        Some(image) => {
            let own = |path: &&str| image.file(path).filter(|it| File::open(image.on_host(it)).is_ok());
            let java = JAVA_STORES.iter().filter_map(own).filter(|path| path.ends_with("cacerts"));
            (SYSTEM_BUNDLES.iter().find_map(own), java.collect())
        }
        None if is_asked => (system.clone(), java_stores(inputs)),
        None => Default::default(),
    };
    let image = inputs.image.as_ref().map(|image| image.source().into());
    let (extra, mut java) = (extra.into_iter().collect(), java);
    let is_moved = !inputs.engine.capabilities.has_mounts() && !java.is_empty();
    let moved_java = is_moved.then(|| inputs.generated_dir().join("cacerts"));
    java.truncate(if is_moved { 1 } else { usize::MAX });
    network.trust = Trust { directory: inputs.generated_dir(), system, extra, replaced, java, moved_java, image };
    if !network.adds_trust() {
        let is_there = |path: &Path| inputs.image.as_ref().is_none_or(|image| image.has(path));
        of_system
            .into_iter()
            .filter(|(_, path)| is_there(path))
            .for_each(|(name, path)| extras.set_env(name, path, ORIGIN));
        return Ok(());
    }
    let (trust, node_reads_all) = (&network.trust, of_system.iter().any(|(name, _)| !BUNDLE_VARIABLES.contains(name)));
    extras.set_env(NODE_VARIABLE, if node_reads_all { trust.bundle() } else { trust.additions() }, ORIGIN);
    // The machine's own settings may name the system's bundle, which only a mount can replace.
    if trust.replaced.is_some() && !inputs.engine.capabilities.has_mounts() {
        extras.set_env(NPM_VARIABLES[0], trust.bundle(), ORIGIN);
        tell_wget(rules, trust, extras);
    }
    extras
        .java_options
        .extend(trust.moved_java.iter().map(|store| env::java_option("javax.net.ssl.trustStore", store)));
    place(trust, extras)
}

/// GNU wget reads no variable for its certificates, but one for the machine's settings.
fn tell_wget(Rules { inputs, access, .. }: &Rules, trust: &Trust, extras: &mut Extras) {
    let own = existing(inputs, WGET_SETTINGS).filter(|path| access.allows(path, Right::Read));
    let own = own.and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
    let text = [&own, &b"\nca_certificate = "[..], trust.bundle().as_os_str().as_encoded_bytes(), b"\n"].concat();
    let path = trust.directory.join("wgetrc");
    extras.place(&path, PlacementKind::File { content: Content::Bytes(text), writable: false }, ORIGIN);
    extras.set_env("SYSTEM_WGETRC", path, ORIGIN);
}

/// The certificates in the caller's directories of them, where those are out of view.
fn in_directories(Rules { inputs, access, .. }: &Rules, extras: &mut Extras) -> Vec<PathBuf> {
    let named = inputs.caller.var(DIRECTORY_VARIABLE).into_iter().flat_map(std::env::split_paths);
    let resolved = named.map(|directory| inputs.paths.resolve(&inputs.caller.cwd.join(directory)).path);
    let (visible, hidden): (Vec<_>, Vec<_>) = resolved.partition(|directory| access.allows(directory, Right::Read));
    if let Some(list) = std::env::join_paths(visible).ok().filter(|list| !list.is_empty()) {
        extras.set_env(DIRECTORY_VARIABLE, list, ORIGIN);
    }
    hidden.iter().flat_map(|directory| file::children(directory)).map(|(path, _)| path).collect()
}

/// That of the JVM on `PATH` comes first.
fn java_stores(inputs: &Inputs) -> Vec<PathBuf> {
    let mut search_path = inputs.caller.var("PATH").into_iter().flat_map(std::env::split_paths);
    let java = search_path.find_map(|directory| existing(inputs, directory.join("java")));
    let homes = java.iter().filter_map(|java| java.ancestors().nth(2));
    let homes = homes.chain(inputs.caller.var("JAVA_HOME").map(Path::new));
    let own = homes.flat_map(|home| ["lib", "jre/lib"].map(|lib| home.join(lib).join("security/cacerts")));
    let stores = own.chain(JAVA_STORES.map(PathBuf::from)).filter_map(|path| existing(inputs, path));
    // A link must not lead the copy to a store of private keys.
    let mut seen = BTreeSet::new();
    stores.filter(|path| path.ends_with("cacerts") && seen.insert(path.clone())).collect()
}

fn place(trust: &Trust, extras: &mut Extras) -> Result<()> {
    for path in trust.system.iter().chain(&trust.extra).chain(trust.java.iter().filter(|_| trust.image.is_none())) {
        File::open(path).with_context(|| format!("cannot read the certificates in {}", shown(path)))?;
    }
    let java = if trust.moved_java.is_some() { trust.moved_java.as_slice() } else { &trust.java };
    for path in [trust.bundle(), trust.additions()].iter().chain(&trust.replaced).chain(java) {
        extras.place(path, PlacementKind::File { content: Content::Staged, writable: false }, ORIGIN);
    }
    for name in BUNDLE_VARIABLES {
        extras.set_env(name, trust.bundle(), ORIGIN);
    }
    Ok(())
}
