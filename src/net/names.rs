//! The addresses that stand for allowed names inside.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{LazyLock, Mutex};

use crate::plan::network::{Host, RELAY_RANGE, Target};

/// Past this, the oldest name gives up its address.
const MAX_NAMES: usize = 8192;
/// The range's first address is the interface's own.
const FIRST_ADDRESS: u32 = RELAY_RANGE.addr().to_bits() + 2;

static NAMES: LazyLock<Mutex<Names>> = LazyLock::new(Mutex::default);

pub fn address(name: &Host) -> Ipv4Addr {
    NAMES.lock().unwrap().address(name)
}

/// Turns an address that was handed out back into its name.
pub fn named(target: Target) -> Target {
    let Host::Ip(IpAddr::V4(address)) = target.host else { return target };
    Target { host: NAMES.lock().unwrap().name(address).unwrap_or(target.host), ..target }
}

#[derive(Default)]
struct Names {
    by_slot: HashMap<usize, Host>,
    slots: HashMap<Host, usize>,
    next: usize,
}

impl Names {
    fn address(&mut self, name: &Host) -> Ipv4Addr {
        let slot = self.slots.get(name).copied().unwrap_or_else(|| {
            let slot = self.next;
            self.next = (slot + 1) % MAX_NAMES;
            if let Some(oldest) = self.by_slot.insert(slot, name.clone()) {
                self.slots.remove(&oldest);
            }
            self.slots.insert(name.clone(), slot);
            slot
        });
        Ipv4Addr::from_bits(FIRST_ADDRESS + slot as u32)
    }

    fn name(&self, address: Ipv4Addr) -> Option<Host> {
        self.by_slot.get(&(address.to_bits().checked_sub(FIRST_ADDRESS)? as usize)).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_address_until_the_table_has_gone_round() {
        let (mut names, name) = (Names::default(), |number: usize| Host::Name(format!("n{number}.test")));
        let first = names.address(&name(0));
        (1..MAX_NAMES).for_each(|number| assert_ne!(names.address(&name(number)), first));
        assert_eq!((names.address(&name(0)), names.name(first)), (first, Some(name(0))));
        assert_eq!(names.address(&name(MAX_NAMES)), first);
        assert_eq!((names.slots.len(), names.name(first)), (MAX_NAMES, Some(name(MAX_NAMES))));
    }
}
