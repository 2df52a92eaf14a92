//! Takes the comments out of the data files, which every run would otherwise have to skip.

use std::path::{Path, PathBuf};
use std::{fs, io};

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;

pub fn embed(out: &Path) -> io::Result<()> {
    println!("cargo::rerun-if-changed=policies");
    for file in json_files("policies")? {
        let text = fs::read_to_string(&file)?;
        fs::write(out.join(file.file_name().unwrap_or_default()), plain(&parse(&file, &text)?, &text))?;
    }
    // Every file in the directory, so that a new agent needs no code.
    let mut profiles = String::new();
    for file in json_files("policies/agents")? {
        let (name, text) = (file.file_stem().unwrap_or_default(), fs::read_to_string(&file)?);
        let profile = parse(&file, &text)?;
        // Every run reads every footprint, so that is embedded by itself too.
        let footprint = profile.as_object().and_then(|keys| keys.get("footprint"));
        let footprint = footprint.ok_or_else(|| io::Error::other(format!("{} has no footprint", file.display())))?;
        let (footprint, text) = (plain(&footprint.value, &text), plain(&profile, &text));
        profiles += &format!("BuiltIn {{ name: {name:?}, footprint: {footprint:?}, text: {text:?} }},\n");
    }
    fs::write(out.join("profiles.rs"), format!("&[{profiles}]"))
}

fn json_files(directory: &str) -> io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    files.sort();
    Ok(files)
}

fn parse<'a>(file: &Path, text: &'a str) -> io::Result<Value<'a>> {
    let invalid = |why: String| io::Error::other(format!("{}: {why}", file.display()));
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
    parsed.map_err(|error| invalid(error.to_string()))?.value.ok_or_else(|| invalid("it is empty".into()))
}

/// `value` as JSON with no comments or spaces. Keys and scalars are copied from `text`, which it was parsed from.
fn plain(value: &Value, text: &str) -> String {
    match value {
        Value::Array(array) => {
            let items: Vec<_> = array.elements.iter().map(|item| plain(item, text)).collect();
            format!("[{}]", items.join(","))
        }
        Value::Object(object) => {
            let entries =
                object.properties.iter().map(|it| format!("{}:{}", it.name.text(text), plain(&it.value, text)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(","))
        }
        scalar => scalar.text(text).into(),
    }
}
