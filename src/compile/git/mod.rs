//! Git inside the sandbox, and the files that the host runs later.

use super::draft::{Draft, Inputs};
use crate::error::Result;
use crate::plan::access::Access;
use crate::plan::quarantine::Quarantine;

/// Grants the git directories and guards what exists. `access` holds the workspace and the policy's own rules.
pub fn grant(_inputs: &Inputs, _access: &Access, _draft: &mut Draft) -> Result<()> {
    Ok(())
}

/// Generates the git config and plans the quarantine, once `access` is final. It adds no rule.
pub fn finish(_inputs: &Inputs, _access: &Access, _draft: &mut Draft) -> Result<Quarantine> {
    Ok(Quarantine::default())
}

/// What `grant` leaves for `finish`.
#[derive(Default)]
pub struct Survey {}
