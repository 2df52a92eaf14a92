//! Embeds the agents' profiles, and links a release binary statically where that works.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const PROFILES: &str = "policies/agents";

/// Linker scripts that stand in for the shared libraries which Rust's standard library names.
const STAND_INS: [(&str, &str); 7] = [
    ("c", "GROUP(-l:libc.a -l:libgcc_eh.a -l:libgcc.a)"),
    ("gcc_s", "INPUT(-l:libgcc_eh.a)"),
    ("m", "INPUT(-l:libm.a)"),
    ("dl", "INPUT(-l:libdl.a)"),
    ("pthread", "INPUT(-l:libpthread.a)"),
    ("rt", "INPUT(-l:librt.a)"),
    ("util", "INPUT(-l:libutil.a)"),
];

fn main() -> io::Result<()> {
    let out = PathBuf::from(variable("OUT_DIR"));
    embed_profiles(&out)?;
    link_statically(&out)
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Takes every file in the directory, so that a new agent needs no code.
fn embed_profiles(out: &Path) -> io::Result<()> {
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
    fs::write(out.join("profiles.rs"), format!("&[{list}]"))
}

/// A static binary starts faster and runs on any distribution. A package cannot ask `cargo install` for `crt-static`,
/// so this does the same with linker arguments, for our binary alone, once a trial program has run that way.
fn link_statically(out: &Path) -> io::Result<()> {
    println!("cargo::rerun-if-env-changed=SANDBOX_RUN_DYNAMIC");
    let is_wanted = variable("PROFILE") == "release" && variable("SANDBOX_RUN_DYNAMIC").is_empty();
    let is_static_already = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    if !is_wanted
        || is_static_already
        || variable("HOST") != variable("TARGET")
        || variable("CARGO_CFG_TARGET_ENV") != "gnu"
    {
        return Ok(());
    }
    for (library, script) in STAND_INS {
        fs::write(out.join(format!("lib{library}.so")), script)?;
    }
    let arguments = ["-static-pie".into(), format!("-L{}", out.display())];
    fs::write(out.join("trial.rs"), "fn main() { std::thread::spawn(|| println!()).join().unwrap() }")?;
    let mut compiler = Command::new(variable("RUSTC"));
    compiler.current_dir(out).args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f')).arg("trial.rs");
    compiler.args(arguments.iter().map(|argument| format!("-Clink-arg={argument}")));
    let succeeds = |mut command: Command| command.output().is_ok_and(|output| output.status.success());
    if succeeds(compiler) && succeeds(Command::new(out.join("trial"))) {
        arguments.iter().for_each(|argument| println!("cargo::rustc-link-arg-bins={argument}"));
    }
    Ok(())
}
