//! Runs a command in a sandbox from Rust, and reads the report.
//!
//!     cargo run --example run -- touch file

use sandbox_run::{Error, Sandbox};

fn main() -> Result<(), Error> {
    let sandbox = Sandbox::new().policy("review").option("--timeout", "10m").flag("--trace");
    let report = sandbox.run(std::env::args_os().skip(1))?;
    println!("{:?} with status {}", report.outcome, report.exit_code);
    for denial in &report.denials {
        println!("denied: {} {}", denial.access, denial.path);
    }
    Ok(())
}
