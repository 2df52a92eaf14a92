//! `sandbox-run doctor`.

mod apparmor;
mod trials;

use std::fmt::{Display, Write};

use serde_json::json;

use super::check;
use super::options::PolicyOptions;
use super::output::{Colour, print};
use crate::compile::workspace::opens_home;
use crate::error::{Context, Result};
use crate::host::caller::Caller;
use crate::host::paths::Resolver;
use crate::host::second_mounts::SecondMounts;
use crate::origin::{Origin, Sourced};
use crate::text::shown;
use trials::{Check, TrialDirectory};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// Print an AppArmor profile that lets this binary, and no other, create user namespaces
    #[arg(long, conflicts_with = "json")]
    apparmor_profile: bool,
    #[command(flatten)]
    options: PolicyOptions,
}

/// Returns the exit status: 0 if the policy and all its roles can run here, else 1.
pub fn run(arguments: Arguments) -> Result<u8> {
    if arguments.apparmor_profile {
        return print(apparmor::profile()?).map(|()| 0);
    }
    let caller = Caller::current()?;
    // A policy that cannot be read is told before the trials, which take a while.
    arguments.options.load(&caller)?;
    let directory = TrialDirectory::new()?;
    let mut checks = trials::run(&directory);
    let paths = Resolver::default();
    let is_in_home = opens_home(&caller.cwd, &caller, &paths, &SecondMounts::read(&paths)?);
    let roles = check::rows(&arguments.options, &caller, |policy| {
        // People try a new tool where their shell starts, which no run would accept and is no fault of the machine's.
        if is_in_home && policy.workspace.path.is_none() {
            policy.workspace.path =
                Some(Sourced { value: directory.workspace(), origin: Origin::BuiltIn("the workspace") });
        }
        trials::fit(policy, &mut checks)
    })?;
    let ok = checks.iter().all(|check| check.ok || !check.needed) && roles.iter().all(|role| role.ok);
    let system = nix::sys::utsname::uname().context("cannot ask for the kernel's version")?;
    let (kernel, machine) = (shown(system.release()), shown(system.machine()));
    print(if arguments.json {
        let findings =
            json!({ "version": 1, "ok": ok, "kernel": kernel, "machine": machine, "checks": checks, "roles": roles });
        format!("{findings:#}\n")
    } else {
        format!("Linux {kernel} on {machine}, as uid {}\n\n{}\n{}", caller.uid, table(&checks), lines(&roles))
    })?;
    Ok(u8::from(!ok))
}

fn table(checks: &[Check]) -> String {
    let mut text = String::new();
    for (index, Check { name, ok, needed, detail, fix }) in checks.iter().enumerate() {
        let mark = match (ok, needed) {
            (true, _) => Colour::Green.paint("ok  "),
            (false, true) => Colour::Red.paint("FAIL"),
            (false, false) => Colour::Yellow.paint("no  "),
        };
        let _ = writeln!(text, "{mark}  {name:<10}  {detail}");
        let is_new = |fix: &&String| checks[..index].iter().all(|earlier| earlier.fix.as_ref() != Some(fix));
        if let Some(fix) = fix.as_ref().filter(is_new) {
            text.push_str(&lines(format!("help: {fix}").lines().map(|line| format!("{:18}{line}", ""))));
        }
    }
    text
}

fn lines(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| format!("{item}\n")).collect()
}
