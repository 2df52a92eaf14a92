//! What other programs read to know us: schemas, completions and the manual page.

use clap::CommandFactory;

use super::output::print;
use super::{Line, NAME};
use crate::error::{Context, Result};
use crate::policy::document::Document;
use crate::report::Report;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Schema {
    #[default]
    Policy,
    Report,
}

pub fn schema(of: Schema) -> Result<u8> {
    let schema = match of {
        Schema::Policy => Document::schema(),
        Schema::Report => schemars::schema_for!(Report).to_value(),
    };
    print(format!("{schema:#}\n")).map(|()| 0)
}

pub fn completions(shell: clap_complete::Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Line::command(), NAME, &mut script);
    print(script).map(|()| 0)
}

pub fn manual() -> Result<u8> {
    let mut page = Vec::new();
    let command = Line::command().about(env!("CARGO_PKG_DESCRIPTION")).long_about(super::ABOUT);
    clap_mangen::Man::new(command).render(&mut page).context("cannot write the manual page")?;
    print(page).map(|()| 0)
}
