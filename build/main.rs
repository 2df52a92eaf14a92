//! Embeds the data in `policies/`, and links a release binary statically.

mod data;
mod link;

use std::path::PathBuf;
use std::{env, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(variable("OUT_DIR"));
    data::embed(&out)?;
    link::link_statically(&out)
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
