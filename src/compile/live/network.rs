//! New rules for the gateway.

use std::path::Path;

use super::files::owner_of;
use super::{insert, not_live};
use crate::compile::git::denied_remote;
use crate::compile::network::PROXY;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::plan::access::Effect;
use crate::plan::live::{Added, Addition, Update};
use crate::plan::network::{Hosts, Mode, Network, Pattern, RequestRule, Source, Target};
use crate::plan::view::{Content, EntryKind};
use crate::policy::Change;
use crate::text::shown;

const WHAT: &str = "change the network";

/// Secrets, logins and certificates stay as they were at launch.
pub fn change(update: &mut Update, change: &Change, after: &Plan) -> Result<()> {
    let (old, new) = (&update.next.network, &after.network);
    match (old.mode, new.mode) {
        (Mode::Host, Mode::Host) => return Ok(()),
        (Mode::Host, _) => return Err(not_live(WHAT, "it has the host's, which nothing filters")),
        (_, Mode::Host) => return Err(not_live("give the host's network", "it has one of its own")),
        _ => refuse_idle_grants(change, new)?,
    }
    let had_gateway = old.listeners.proxy_port != 0;
    if new.mode.has_gateway() && !update.next.walls.can_filter_network() {
        return Err(not_live(WHAT, "its engine cannot filter it"));
    } else if had_gateway && new.mode.has_gateway() && new.listeners.proxy_port != old.listeners.proxy_port {
        return Err(not_live(format!("use port {}", old.listeners.proxy_port), "the proxy listens there"));
    }
    let Network { mode, mode_origin, mode_is_set, allow, deny, host_ports, mapped_ports, publish, listeners, .. } =
        new.clone();
    let mut next =
        Network { mode, mode_origin, mode_is_set, allow, deny, host_ports, mapped_ports, publish, ..old.clone() };
    (next.requests, next.hosted_tools) = (new.requests.clone(), new.hosted_tools.clone());
    for rule in &next.requests.allow {
        let Hosts::One(host) = &rule.host.hosts else { continue };
        let target = Target { host: host.clone(), port: *rule.host.ports.listed().last().unwrap_or(&443) };
        let note = format!("{host} now gets only the requests that a rule allows");
        if old.admit(&target).is_ok() && !old.requests.limit(&target) && !update.notes.contains(&note) {
            update.notes.push(note);
        }
    }
    if let Some(bridge) = update.next.bridge.as_ref().filter(|it| !it.remotes.is_empty()) {
        let is_cut_off = next.mode == Mode::None && old.mode != Mode::None;
        let cut_off = is_cut_off.then(|| "git still reaches its remotes; for that, stop the run".into());
        update.notes.extend(cut_off.or_else(|| denied_remote(bridge, &next).filter(|_| !change.deny_host.is_empty())));
    }
    // A run that is cut off keeps its authority.
    next.expects_rules = old.ends_tls();
    if next.ends_tls() && !old.ends_tls() {
        return Err(not_live("read requests", "its programs trust no authority of ours")
            .help("start a run with that flag, or with --name and a network, which lets it take request rules later"));
    }
    next.listeners.ranges.extend(listeners.ranges);
    next.listeners.addresses.extend(listeners.addresses);
    if !had_gateway && mode.has_gateway() {
        (next.listeners.proxy_port, next.upstream) = (listeners.proxy_port, new.upstream.clone());
        point_at_gateway(update, after)?;
    }
    update.next.network = next;
    Ok(())
}

/// A launch would only have a note for these. Here the user waits for the grant to hold.
fn refuse_idle_grants(change: &Change, network: &Network) -> Result<()> {
    let grants = [&change.allow_host, &change.allow_request, &change.host_port, &change.publish]
        .iter()
        .any(|list| !list.is_empty());
    if grants && network.mode == Mode::None {
        let error = Error::new(format!("that has no effect: the network is none ({})", network.mode_origin));
        return Err(error.help("add --network allowlist"));
    }
    for host in &change.allow_host {
        let is_same = |denied: &Pattern| Pattern::parse(host).is_ok_and(|it| it.widened() == *denied);
        let why = match network.deny.iter().find(|rule| is_same(&rule.host)) {
            Some(rule) => Some(format!("it is denied by {} ({})", rule.host, rule.origin)),
            None => network.why(host).ok().and_then(|(is_allowed, why)| (!is_allowed).then_some(why)),
        };
        let is_limited = Target::parse(host).is_ok_and(|target| network.requests.limit(&target));
        if let Some(why) = why.or(is_limited.then(|| "request rules limit it; use --allow-request".into())) {
            return Err(Error::new(format!("cannot allow {}: {why}", shown(host))));
        }
    }
    for text in &change.allow_request {
        let rule = RequestRule::parse(text, &PROXY)?;
        let methods = rule.methods.iter().filter(|method| !method.starts_with('!'));
        let (Hosts::One(_), path) = (&rule.host.hosts, rule.path.as_deref().unwrap_or("/*")) else { continue };
        for request in methods.map(|method| format!("{method} {}{path}", rule.host)) {
            if let Ok((false, why)) = network.why_request(&request) {
                return Err(Error::new(format!("cannot allow {}: {why}", shown(text))));
            }
        }
    }
    Ok(())
}

/// The program that renews a secret was chosen at launch, and must stay out of the command's reach.
pub fn keep_sources(running: &Plan, after: &Plan) -> Result<()> {
    let written = || after.access.rules().filter(|rule| rule.effect == Effect::AllowWrite);
    for secret in running.network.secrets.iter().filter(|secret| secret.ttl.is_some()) {
        let Source::Command { argv, search_path, withheld } = &secret.source else { continue };
        let is_in = |root: &Path, path: &String| Path::new(path).starts_with(root);
        let is_used = |root: &Path| {
            argv.iter().any(|word| is_in(root, word))
                || search_path.iter().any(|it| is_in(root, it) || root.parent() == Some(it.as_ref()))
        };
        let later = after.network.secrets.iter().find(|it| it.env == secret.env).map(|it| &it.source);
        if let Some(Source::Command { withheld: now, .. }) = later
            && let Some(name) = now.iter().find(|name| *name != "PATH" && !withheld.contains(name))
        {
            let why = format!("the command for the secret {} gets {}, which names it", shown(&secret.env), shown(name));
            return Err(not_live("grant that", why));
        }
        if let Some(rule) = written().find(|rule| is_used(&rule.path)) {
            let why = format!("the command for the secret {} runs from there", shown(&secret.env));
            return Err(not_live(format!("let {} be written", shown(&rule.path)), why));
        }
    }
    Ok(())
}

/// The command's variables are set for good, so it finds the gateway by name lookups alone.
fn point_at_gateway(update: &mut Update, after: &Plan) -> Result<()> {
    for entry in after.view.entries.iter().filter(|entry| entry.origin == PROXY) {
        if let EntryKind::File { content: Content::Bytes(bytes), .. } = &entry.what {
            let (parent, owner) = owner_of(&update.next, &entry.path)?;
            update.additions.push(Addition {
                path: entry.path.clone(),
                what: Added::File(bytes.clone()),
                parent,
                owner,
            });
            insert(&mut update.next.view, entry.clone());
        }
    }
    Ok(())
}
