//! The files and variables that point programs at the gateway.

use std::path::{Path, PathBuf};

use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::inputs::Inputs;
use crate::host::paths::FileKind;
use crate::origin::Origin;
use crate::plan::network::Network;
use crate::plan::view::Content;

pub const PROXY: Origin = Origin::BuiltIn("the proxy");

pub fn place(inputs: &Inputs, network: &Network, extras: &mut Extras) {
    // `ALL_PROXY` is HTTP too, because some libraries fail at once on a SOCKS address that they would never use.
    let url = format!("http://127.0.0.1:{}", network.listeners.proxy_port);
    let own_loopback = "localhost,127.0.0.1,::1";
    for (name, value) in [("HTTP", &*url), ("HTTPS", &url), ("ALL", &url), ("NO", own_loopback)] {
        extras.set_env(format!("{name}_PROXY"), value, PROXY);
        extras.set_env(format!("{}_proxy", name.to_lowercase()), value, PROXY);
    }
    place_resolver(inputs, network, extras);
}

/// A file that the host lacks can stay missing: the C library's defaults are the same.
fn place_resolver(inputs: &Inputs, network: &Network, extras: &mut Extras) {
    let switch = match &inputs.image {
        Some(image) => image.text("/etc/nsswitch.conf"),
        None => std::fs::read("/etc/nsswitch.conf").ok().map(|text| String::from_utf8_lossy(&text).into_owned()),
    };
    let switch = switch.and_then(|text| plain_lookups(&text));
    for (path, text) in [
        ("/etc/resolv.conf", Some("nameserver 127.0.0.1\nsearch .\n".to_owned())),
        ("/etc/hosts", Some(hosts_file(network))),
        ("/etc/nsswitch.conf", switch),
    ] {
        if let Some(text) = text.filter(|_| inputs.image.is_some() || existing(inputs, path).is_some()) {
            extras.place(path, PlacementKind::File { content: Content::Bytes(text.into()), writable: false }, PROXY);
        }
    }
}

/// The host's own entries would lead past the relay, to addresses that do not exist inside.
pub fn hosts_file(network: &Network) -> String {
    let own_name = network.own_name(&nix::unistd::gethostname().unwrap_or_default());
    let own_name = own_name.map(|name| format!(" {name}")).unwrap_or_default();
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

/// The regular file that `path` resolves to.
pub fn existing(inputs: &Inputs, path: impl AsRef<Path>) -> Option<PathBuf> {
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
