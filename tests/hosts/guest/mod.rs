//! Tests that change their machine. `scripts/test-guests` runs them in QEMU, and they refuse to run anywhere else.

mod cgroups;
mod restrictions;

use super::{loads, report};
use crate::support::Host;

fn guest() -> Host {
    let booted_with = std::fs::read_to_string("/proc/cmdline").unwrap();
    assert!(booted_with.contains("init=/guest/init"), "only scripts/test-guests may run this test");
    loads::host()
}

#[test]
#[ignore = "second tier: needs a guest"]
fn the_kernel_has_the_stated_landlock_abi() {
    let (host, abi) = (guest(), std::env::var("SANDBOX_RUN_EXPECTED_ABI").unwrap());
    host.run("--report ../report.json -- true").succeeds();
    let layers = &report(&host)["layers"];
    assert_eq!(layers["landlockAbi"].to_string(), abi);
    assert!(layers["landlockMissing"].to_string().contains("Unix socket rights"), "{layers}");
    host.run("doctor").succeeds().prints(&format!("Landlock ABI {abi} (without ")).never_prints("\nno ");
}
