//! Grants for the command and the tools on `PATH`, and the variables that they need.

use super::draft::{Draft, Inputs};
use crate::error::Result;

pub fn compile(_inputs: &Inputs, _draft: &mut Draft) -> Result<()> {
    Ok(())
}
