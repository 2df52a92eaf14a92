//! Embeds every file in `policies/agents/`, so that a new agent needs no code.

use std::path::PathBuf;
use std::{env, fs, io};

const PROFILES: &str = "policies/agents";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={PROFILES}");
    let mut files = fs::read_dir(PROFILES)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    files.sort();
    let mut list = String::new();
    for file in files {
        let (name, text) = (file.file_stem().unwrap_or_default(), fs::read_to_string(&file)?);
        // Every run reads every footprint, so the text up to the first blank line is embedded by itself too.
        let head = text.split_once("\n\n").map_or(text.clone(), |(head, _)| format!("{head}\n}}"));
        list += &format!("BuiltIn {{ name: {name:?}, head: {head:?}, text: {text:?} }},\n");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    fs::write(out.join("profiles.rs"), format!("&[{list}]"))
}
