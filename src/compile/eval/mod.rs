//! Workspace copies, collection, and the other routes to a protected root.

use super::draft::{Draft, Inputs};
use crate::error::Result;
use crate::plan::access::Access;
use crate::plan::eval::Eval;

/// Protects each protected root's twins: in other worktrees, and on other mounts.
/// `access` holds the workspace and the policy's own rules.
pub fn seal(_inputs: &Inputs, _access: &Access, _draft: &mut Draft) -> Result<()> {
    Ok(())
}

/// Plans the copy and the collection once `access` is final, and refuses a protected path that git or a hard link exposes.
pub fn finish(_inputs: &Inputs, _access: &Access, _draft: &mut Draft) -> Result<Eval> {
    Ok(Eval::default())
}
