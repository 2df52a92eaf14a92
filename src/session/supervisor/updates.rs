//! Changes a running sandbox. Each step that can fail comes before any that the command would notice.

use std::os::fd::{AsFd, OwnedFd};

use super::Supervisor;
use super::trees::Trees;
use crate::compile;
use crate::error::{Error, Result};
use crate::events::{Event, Sink};
use crate::guard::mediator::Mediator;
use crate::host::caller::Caller;
use crate::net::Gateway;
use crate::plan::live::Update;
use crate::plan::network::Listeners;
use crate::plan::{Plan, Staged};
use crate::policy::{Change, Policy, PolicyReader};
use crate::session::options::surroundings;
use crate::session::record::Record;
use crate::session::saved;
use crate::text::shown;
use crate::walls::channel::{Notice, Opening, Order};

/// What made the launch's plan, so that it can make another.
#[derive(Clone, Copy)]
pub struct Compiler<'a> {
    pub policy: &'a Policy,
    pub caller: &'a Caller,
    pub compile: &'a dyn Fn(&Policy) -> Result<Plan>,
}

impl Supervisor<'_> {
    /// Gives what the user should know besides.
    pub(super) fn update(&mut self, change: &Change, save: bool, record: &mut Record) -> Result<Vec<String>> {
        let Compiler { policy, caller, compile } = self.compiler;
        let (policy, reader) = (self.updated.as_ref().map_or(policy, |(_, policy)| policy), PolicyReader::default());
        let (mut update, policy) =
            compile::live::update(self.current(), policy, change, surroundings(caller, &reader), compile)?;
        let mut notes = std::mem::take(&mut update.notes);

        let (mut plan, mut tracer) = (self.current().clone(), self.tracer.take());
        let apply = |plan: &mut Plan| self.apply(update, record).map(|next| *plan = next);
        let applied = match &mut tracer {
            Some(tracer) => tracer.around(&mut plan, apply),
            None => apply(&mut plan),
        };
        self.tracer = tracer;
        applied?;
        self.strays.hold_files(&plan);
        record.emit(Event::Updated { flags: change.flags() });
        record.asks.grant_what_holds(change, &plan);
        notes.extend(record.publish(self.gateway.iter().flat_map(Gateway::ports), &plan.network));
        if let Some(entry) = record.entry.as_mut().filter(|it| it.run.is_in_place != plan.snapshots.is_some()) {
            entry.run.is_in_place = plan.snapshots.is_some();
            // Without room on the disk, `undo` does not wait for this run.
            let _ = entry.write();
        }
        self.updated = Some((plan, policy));
        if save {
            let unsaved = |error: Error| Error::new(format!("the change holds, but is not saved: {}", error.message()));
            let file = saved::add(&self.plan.workspace, change, caller).map_err(unsaved)?;
            notes.push(format!("saved for this workspace in {}", shown(file)));
        }
        Ok(notes)
    }

    fn apply(&mut self, Update { next, additions, trees, .. }: Update, record: &mut Record) -> Result<Plan> {
        let (new, old) = (&next.network.listeners, &self.current().network.listeners);
        let added = Listeners {
            proxy_port: new.proxy_port,
            ranges: &new.ranges - &old.ranges,
            addresses: &new.addresses - &old.addresses,
        };
        let is_changed = serde_json::to_value(&next.network).ok() != serde_json::to_value(&self.current().network).ok();
        let ports = self.gateway.as_ref().filter(|_| is_changed).map(|it| it.take_ports(&next.network)).transpose()?;
        let (mut gateway, mut listeners) = (None, Vec::new());
        let loopback = self.mediator.as_ref().and_then(Mediator::loopback);
        if ports.is_some() {
            listeners = self.route(added, None)?;
        } else if let Some((fresh, inside)) = is_changed
            .then(|| Gateway::prepare(&next, &mut Staged::default(), record.command("update"), loopback))
            .transpose()?
            .flatten()
        {
            self.route(added, Some(inside))?;
            gateway = Some(fresh);
        }

        let (trees, clones) = trees.map(|plan| Trees::start(plan, &additions, self.init, record)).transpose()?.unzip();
        let clones: Vec<OwnedFd> = clones.unwrap_or_default();
        let mounted =
            if additions.is_empty() { Ok(Vec::new()) } else { self.open(Opening::Mounts(additions), &clones) };
        if let Some(trees) = trees {
            trees.channel.send(&Order::Go);
            if mounted.is_ok() && trees.is_needed() {
                if let (Some(limiter), Some(memory)) = (&mut self.limiter, clones.into_iter().last()) {
                    limiter.count(memory);
                }
                self.trees.push(trees);
            } else {
                trees.finish(record);
            }
        }
        mounted?;

        if let (Some(running), Some(ports)) = (&mut self.gateway, ports) {
            running.change(&next.network, listeners, ports, record)?;
        }
        self.gateway = self.gateway.take().or(gateway);
        Ok(next)
    }

    /// Leads more addresses to the gateway, and gives the listeners that this takes. A new gateway gets them itself.
    fn route(&mut self, added: Listeners, new_gateway: Option<OwnedFd>) -> Result<Vec<OwnedFd>> {
        match &self.mediator {
            Some(mediator) => mediator.route(&added, new_gateway).map(|()| Vec::new()),
            None => self.open(Opening::Listeners(added), new_gateway.as_slice()),
        }
    }

    /// Waits for init's answer. What else it says meanwhile is handled afterwards.
    pub(super) fn open(&mut self, opening: Opening, attached: &[OwnedFd]) -> Result<Vec<OwnedFd>> {
        let ended = || Error::new("the run is ending");
        let attached: Vec<_> = attached.iter().map(AsFd::as_fd).collect();
        if self.is_ending() || !self.channel.send_with(&Order::Open(opening), &attached) {
            return Err(ended());
        }
        loop {
            let received = self.channel.receive().ok_or_else(ended)?;
            if let Notice::Done(done) = received.message {
                return done.map(|()| received.descriptors).map_err(Error);
            }
            self.put_off.push_back(received);
            if self.is_ending() {
                return Err(ended());
            }
        }
    }

    fn is_ending(&self) -> bool {
        self.put_off.back().is_some_and(|last| matches!(last.message, Notice::Ended { .. }))
    }
}
