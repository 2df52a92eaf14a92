//! What the supervisor does when someone speaks to the run.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::Supervisor;
use crate::error::Result;
use crate::events::{Event, Sink};
use crate::session::control::messages::{Answer, Reply, Request};
use crate::session::control::server::{self, Call};
use crate::session::record::Record;
use crate::text::shown;
use crate::walls::channel::{Audience, Opening, Order};

#[derive(Clone, Copy)]
pub enum Source {
    Control(server::Source),
    Ask(Option<u64>),
    Bridge(Option<u32>),
    Trees(usize),
}

impl Supervisor<'_> {
    pub(super) fn sources<'s>(&'s self, record: &'s Record) -> Vec<(Source, BorrowedFd<'s>)> {
        let control = record.entry.iter().flat_map(|entry| self.server.sources(&entry.control));
        let asks = record.asks.sources().map(|(asker, socket)| (Source::Ask(asker), socket));
        let workers = self.workers.iter().flat_map(|it| it.sources()).map(|(id, socket)| (Source::Bridge(id), socket));
        let trees = self.trees.iter().enumerate().map(|(index, trees)| (Source::Trees(index), trees.channel.as_fd()));
        let all = control.map(|(source, socket)| (Source::Control(source), socket)).chain(asks).chain(workers);
        all.filter(|_| self.started).chain(trees.filter(|_| self.failure.is_none())).collect()
    }

    pub(super) fn serve(&mut self, source: Source, record: &mut Record) {
        match source {
            Source::Control(source) => {
                let call = record.entry.as_ref().and_then(|entry| self.server.serve(source, &entry.control));
                let Some(Call { client, request, attached }) = call else { return };
                if let Some(reply) = self.answer(client, request, &attached, record).transpose() {
                    self.server.reply(client, reply);
                }
            }
            Source::Ask(asker) => {
                let Some(request) = record.asks.serve(asker, self.current()) else { return };
                match record.command("approve") {
                    Some(approve) => record.asks.notify(&request, &approve),
                    // Nobody can find a run that is not listed.
                    None => record.asks.decide(request.number, Answer::Declined),
                }
                record.emit(Event::Asked { flags: request.change.flags(), why: request.why });
            }
            Source::Bridge(worker) => self.workers.iter_mut().for_each(|workers| workers.serve(worker, record)),
            Source::Trees(index) => {
                if let Err(error) = self.trees[index].hear(record) {
                    self.channel.send(&Order::Signal(libc::SIGKILL, Audience::Everyone));
                    self.failure.get_or_insert(error);
                }
            }
        }
    }

    /// Unset if the reply comes later.
    fn answer(
        &mut self,
        client: u64,
        request: Request,
        attached: &[OwnedFd],
        record: &mut Record,
    ) -> Result<Option<(Reply, Vec<OwnedFd>)>> {
        let (mut notes, mut carried) = (Vec::new(), Vec::new());
        match request {
            Request::Update { change, save, answers } => {
                let updated = self.update(&change, save, record);
                // The command learns that it has no grant, and not why.
                if let (Some(number), Err(_)) = (answers, &updated) {
                    record.asks.decide(number, Answer::Declined);
                }
                notes = updated?;
            }
            Request::Decline(number) => record.asks.decide(number, Answer::Declined),
            Request::Pending => return Ok(Some((Reply::Pending(record.asks.pending()), carried))),
            Request::Stop => self.stop(),
            Request::Terminal => carried = self.open(Opening::Terminal, &[])?,
            Request::Exec { program } => {
                self.open(Opening::Spawner, &[])?;
                self.server.start_command(client, attached)?;
                record.emit(Event::Exec { program: shown(program) });
                return Ok(None);
            }
            Request::Signal(_) => return Ok(None),
        }
        Ok(Some((Reply::Done { notes }, carried)))
    }
}
