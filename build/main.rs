//! Embeds the data in `policies/`, and links a release binary so that it starts fast.

mod data;
mod link;

use std::path::PathBuf;
use std::{env, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(variable("OUT_DIR"));
    data::embed(&out)?;
    link::link_statically(&out)?;
    link::order_functions(&out)
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
