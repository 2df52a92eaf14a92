//! Takes the comments out of the data files, which every run would otherwise have to skip.

#[path = "../src/policy/comments.rs"]
mod comments;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub fn embed(out: &Path) -> io::Result<()> {
    println!("cargo::rerun-if-changed=policies");
    for file in json_files("policies")? {
        fs::write(out.join(file.file_name().unwrap_or_default()), plain(&fs::read_to_string(&file)?))?;
    }
    // Every file in the directory, so that a new agent needs no code.
    let mut profiles = String::new();
    for file in json_files("policies/agents")? {
        let (name, text) = (file.file_stem().unwrap_or_default(), fs::read_to_string(&file)?);
        // Every run reads every footprint, so the text up to the first blank line is embedded by itself too.
        let head = text.split_once("\n\n").map_or(text.clone(), |(head, _)| format!("{head}\n}}"));
        profiles += &format!("BuiltIn {{ name: {name:?}, head: {:?}, text: {:?} }},\n", plain(&head), plain(&text));
    }
    fs::write(out.join("profiles.rs"), format!("&[{profiles}]"))
}

fn json_files(directory: &str) -> io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    files.sort();
    Ok(files)
}

/// Each line keeps its number, for an error to name.
fn plain(text: &str) -> String {
    comments::plain_json(text).lines().map(str::trim).collect::<Vec<_>>().join("\n")
}
