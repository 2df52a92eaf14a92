//! Lends init the quarantine, which has to outlive a killed runner.

use crate::events::Event;
use crate::guard::quarantine::Watch;
use crate::plan::Plan;
use crate::walls::Inspector;

pub fn start(plan: &Plan) -> Box<dyn Inspector + '_> {
    Box::new(Watch::new(&plan.quarantine))
}

impl Inspector for Watch<'_> {
    fn poll(&mut self) -> Vec<Event> {
        Watch::poll(self)
    }

    fn sweep(&mut self) -> Vec<Event> {
        Watch::sweep(self)
    }
}
