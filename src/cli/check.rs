//! `sandbox-run check`, and the rows that `doctor` shares with it.

use std::fmt::{self, Display};

use serde::Serialize;

use super::options::PolicyOptions;
use super::output::{Colour, print};
use super::overlaps::Overlaps;
use crate::error::{Error, Result};
use crate::host::caller::Caller;
use crate::host::paths::Resolver;
use crate::host::second_mounts::SecondMounts;
use crate::plan::Plan;
use crate::policy::Policy;
use crate::session;
use crate::text::{listed, shown};

/// The policy by itself, or one of its roles.
#[derive(Serialize)]
pub struct Row {
    role: Option<String>,
    pub ok: bool,
    error: Option<String>,
    notes: Vec<String>,
}

pub fn run(options: &PolicyOptions) -> Result<u8> {
    let caller = Caller::current()?;
    let treatments = options.load(&caller)?.treatments;
    let width = treatments.iter().map(|(key, _)| key.len()).max().unwrap_or(0);
    print(treatments.iter().map(|(key, how)| format!("{key:width$}  {how}\n")).collect::<String>())?;
    let rows = rows(options, &caller, |_| None)?;
    if let [Row { error: Some(error), .. }] = &rows[..] {
        return Err(Error::new(error));
    }
    print(rows.iter().map(|row| format!("{row}\n")).collect::<String>())?;
    let failed: Vec<_> = rows.iter().filter(|row| !row.ok).map(Row::name).collect();
    if failed.is_empty() { Ok(0) } else { Err(Error::new(format!("cannot run: {}", listed(&failed)))) }
}

/// `fit` adapts each role's policy to this machine, and gives what the machine lacks for it.
pub fn rows(
    options: &PolicyOptions,
    caller: &Caller,
    mut fit: impl FnMut(&mut Policy) -> Option<Error>,
) -> Result<Vec<Row>> {
    let policy = options.load(caller)?;
    let mut roles = if policy.needs_role { Vec::new() } else { vec![options.role.clone()] };
    roles.extend(policy.declared_roles.into_iter().filter(|_| options.role.is_none()).map(Some));
    let plan_of = |role: &Option<String>| {
        let mut options = options.clone();
        options.role.clone_from(role);
        let mut policy = options.load(caller)?;
        let lack = fit(&mut policy);
        let plan = options.compile(&policy, caller, &[], &[])?;
        lack.map_or_else(|| session::rehearse(&plan), Err).map(|()| plan)
    };
    let plans: Vec<_> = roles.iter().map(plan_of).collect();
    let peers: Vec<_> =
        roles.iter().zip(&plans).filter_map(|(role, plan)| role.as_deref().zip(plan.as_ref().ok())).collect();
    let overlaps = Overlaps::new(&peers, &SecondMounts::read(&Resolver::default())?);
    let row = |(role, plan): (&Option<String>, &Result<Plan>)| {
        let (error, mut notes) = match plan {
            Ok(plan) => (missing_agent(plan), plan.notes.clone()),
            Err(error) => (Some(error.clone()), Vec::new()),
        };
        notes.extend(role.as_deref().into_iter().flat_map(|role| overlaps.of(role)));
        Row { role: role.clone(), ok: error.is_none(), error: error.map(|error| error.to_string()), notes }
    };
    Ok(roles.iter().zip(&plans).map(row).collect())
}

fn missing_agent(plan: &Plan) -> Option<Error> {
    let command = plan.agent.missing.as_ref()?;
    Some(
        Error::new(format!("the agent's command, {}, is not on PATH", shown(command)))
            .help("install it, or correct PATH"),
    )
}

impl Row {
    fn name(&self) -> String {
        self.role.as_ref().map_or_else(|| "the policy".into(), |role| format!("role {role}"))
    }
}

impl Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.ok { Colour::Green.paint("ok  ") } else { Colour::Red.paint("FAIL") };
        write!(f, "{mark}  {}", self.name())?;
        self.error.iter().flat_map(|error| error.lines()).try_for_each(|line| write!(f, "\n      {line}"))?;
        self.notes.iter().try_for_each(|note| write!(f, "\n      note: {note}"))
    }
}
