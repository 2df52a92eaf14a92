//! The settings file of srt, Anthropic's sandbox runtime.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Translation;
use super::keys::Treatment::{Closed, Enforced, Irrelevant, Refused};
use super::keys::{Keys, Table};
use super::runtime::{self, PathPattern, Rules};
use crate::error::Result;
use crate::policy::At;
use crate::policy::document::List;
use crate::policy::forms::Either;
use crate::policy::tree::{Node, Syntax};

pub const KEYS: Table = &[
    ("default network.default filesystem.default", Enforced("what is not listed is denied")),
    ("filesystem.allowGitConfig", Enforced("whether .git/config is writable")),
    ("mandatoryDenySearchDepth", Enforced("how deep the format's own read-only names are sought")),
    ("network.deniedResolvedAddresses", Enforced("refused, by name or by address")),
    ("network.deniedDomainReasons", Irrelevant("a refusal names the rule")),
    ("network.allowRead network.allowWrite", Enforced("the only requests that their hosts get")),
    ("network.askRead network.askWrite network.denyRead network.denyWrite", Enforced("refused")),
    ("network.refuseOpaqueTunnels", Enforced("every request is read, and all else is refused")),
    ("network.stripResponseHeaders", Refused("replies are passed on whole: drop the key")),
    ("network.requireHostMatch", Enforced("the TLS server name and the Host header must be the allowed name")),
    ("network.ambiguousRequestTarget", Irrelevant("an ambiguous path gets past no rule")),
    ("network.allowPlaintextHeaderSet", Irrelevant("no rule sets a header")),
    (
        "network.parentProxy network.mitmProxy",
        Refused("drop the key and set HTTPS_PROXY: allowed traffic then goes there"),
    ),
    ("git.safeDirectories", Irrelevant("git trusts every directory inside")),
    ("seccomp javaAgentJarPath", Irrelevant("no helper program is used")),
    ("allowPty windows", Irrelevant("it has no effect on Linux")),
];

const REQUIRED: [&str; 5] = [
    "network.allowedDomains",
    "network.deniedDomains",
    "filesystem.denyRead",
    "filesystem.allowWrite",
    "filesystem.denyWrite",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Literal {
    path: PathBuf,
    literal: bool,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Unlisted {
    Deny,
    Allow,
}

pub fn translate(file: &Path, to: &mut Translation) -> Result<()> {
    let tree = to.open(file, Syntax::Json)?;
    Keys { tables: &[KEYS, runtime::KEYS], unknown: runtime::unknown, prefix: "" }.treat(&tree, to)?;
    for key in REQUIRED {
        tree.require::<List<serde::de::IgnoredAny>>(key)
            .map_err(|error| error.help("srt needs this list, even if it is []"))?;
    }
    let mut rules = Rules::default();
    rules.read_hosts(&tree)?;
    rules.denied_hosts.extend(addresses(&tree)?);
    rules.credentials.read(&tree, Path::new(""), &mut rules.files, to)?;
    read_files(&tree, &mut rules.files)?;
    check_defaults(&tree, to)?;
    check_masks(&tree, &rules)?;
    super::srt_requests::translate(&tree, to)?;
    rules.translate(&tree.place, to)
}

fn read_files(tree: &Node, files: &mut runtime::Files) -> Result<()> {
    for (key, list) in files.lists() {
        for At { value, place } in tree.list::<Either<Literal>>(key)? {
            let (path, literal) = match value {
                Either::Short(path) => (path, false),
                Either::Long(Literal { path, literal: true }) => (path, true),
                Either::Long(_) => return Err(place.error("`literal` must be true").help("write a glob as a string")),
            };
            let text = path.to_string_lossy();
            let entry = PathPattern::at(&place.holding(&path), literal, Path::new(""))?;
            if key.contains("deny") && !entry.parts.is_empty() && text.starts_with(['/', '~']) && text.ends_with('/') {
                return Err(place.error("a deny glob cannot end in /").help("drop the /, or end it in /**"));
            }
            list.push(entry);
        }
    }
    files.guards.allow_git_config = tree.is_on("filesystem.allowGitConfig")?;
    if let Some(depth) = tree.setting::<u64>("mandatoryDenySearchDepth")? {
        let valid = (1..=10).contains(&depth.value).then_some(depth.value as usize);
        files.guards.depth = Some(valid.ok_or_else(|| depth.place.error("expected a depth from 1 to 10"))?);
    }
    Ok(())
}

fn addresses(tree: &Node) -> Result<List<String>> {
    let checked = |entry: At<String>| match entry
        .parse()
        .or_else(|_| entry.parse::<std::net::IpAddr>().map(ipnet::IpNet::from))
    {
        Ok(range) => Ok(entry.place.holding(range.to_string())),
        Err(_) => Err(entry.place.error("expected an IP address or a CIDR range")),
    };
    tree.list("network.deniedResolvedAddresses")?.into_iter().map(checked).collect()
}

fn check_defaults(tree: &Node, to: &mut Translation) -> Result<()> {
    for key in ["default", "network.default", "filesystem.default"] {
        match tree.setting::<Unlisted>(key)?.filter(|unlisted| unlisted.value == Unlisted::Allow) {
            Some(allow) if key == "filesystem.default" => {
                to.treat(key, &allow.place, Closed("only allowWrite is writable"))?
            }
            Some(allow) => return Err(allow.place.error("on Linux, srt takes only `deny` here")),
            None => {}
        }
    }
    Ok(())
}

fn check_masks(tree: &Node, rules: &Rules) -> Result<()> {
    let ends_tls = tree.get("network.tlsTerminate").is_some();
    if let Some(mask) = rules.credentials.first_mask()
        && !ends_tls
        && tree.is_on("credentials.allowPlaintextInject")?.is_none()
    {
        return Err(mask.error("srt masks nothing without network.tlsTerminate").help("add \"tlsTerminate\": {}"));
    }
    Ok(())
}
