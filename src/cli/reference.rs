//! What other programs read to know us: schemas, completions and the manual page.

use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::output::{print, print_json};
use super::{Line, NAME};
use crate::error::{Context, Result};
use crate::policy::document::Document;
use crate::report::Report;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Schema {
    #[default]
    Policy,
    Report,
    #[value(alias = "event")]
    Events,
}

pub fn schema(of: Schema) -> Result<u8> {
    let schema = match of {
        Schema::Policy => Document::schema(),
        Schema::Report => schemars::schema_for!(Report).to_value(),
        Schema::Events => schemars::schema_for!(crate::log::Event).to_value(),
    };
    print_json(&schema).map(|()| 0)
}

pub fn completions(shell: clap_complete::Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Line::command(), NAME, &mut script);
    print(script).map(|()| 0)
}

pub fn manual() -> Result<u8> {
    let mut page = Vec::new();
    let command = Line::command().about(env!("CARGO_PKG_DESCRIPTION")).long_about(super::ABOUT);
    // The generator's own list would refer to a page for each subcommand.
    let mut ending = Roff::new();
    ending
        .control("SH", ["SUBCOMMANDS"])
        .text([bold("sandbox-run help SUBCOMMAND"), roman(" gives the options of each.")]);
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        let about = subcommand.get_about().map(ToString::to_string).unwrap_or_default();
        ending.control("TP", []).text([bold(subcommand.get_name())]).text([roman(about)]);
    }
    ending.control("SH", ["EXIT STATUS"]).text([roman(super::STATUSES)]);
    let sections = [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_description_section,
        Man::render_options_section,
    ];
    let man = Man::new(command);
    let written = sections.iter().try_for_each(|render| render(&man, &mut page));
    written.and_then(|()| ending.to_writer(&mut page)).context("cannot write the manual page")?;
    print(page).map(|()| 0)
}
