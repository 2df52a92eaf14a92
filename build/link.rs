//! Linker arguments for the release binary. Each is used only once a trial program has run with it.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use crate::variable;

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

pub fn tune(out: &Path) -> io::Result<()> {
    println!("cargo::rerun-if-env-changed=SANDBOX_RUN_DYNAMIC");
    if variable("PROFILE") != "release" || variable("HOST") != variable("TARGET") {
        return Ok(());
    }
    fs::write(out.join("trial.rs"), "fn main() { std::thread::spawn(|| println!()).join().unwrap() }")?;
    let arguments = static_linking(out)?;
    if !arguments.is_empty() && works(out, &arguments) {
        arguments.iter().for_each(|argument| println!("cargo::rustc-link-arg-bins={argument}"));
    }
    Ok(())
}

/// A static binary starts faster and runs on any distribution. A package cannot ask `cargo install` for `crt-static`,
/// so this does the same for our binary alone.
fn static_linking(out: &Path) -> io::Result<Vec<String>> {
    let is_static_already = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    if is_static_already || !variable("SANDBOX_RUN_DYNAMIC").is_empty() || variable("CARGO_CFG_TARGET_ENV") != "gnu" {
        return Ok(Vec::new());
    }
    let stand_ins = out.join("static");
    fs::create_dir_all(&stand_ins)?;
    for (library, script) in STAND_INS {
        fs::write(stand_ins.join(format!("lib{library}.so")), script)?;
    }
    Ok(vec!["-static-pie".into(), format!("-L{}", stand_ins.display())])
}

fn works(out: &Path, arguments: &[String]) -> bool {
    let mut compiler = Command::new(variable("RUSTC"));
    compiler.current_dir(out).args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f')).arg("trial.rs");
    compiler.args(arguments.iter().map(|argument| format!("-Clink-arg={argument}")));
    let succeeds = |mut command: Command| command.output().is_ok_and(|output| output.status.success());
    succeeds(compiler) && succeeds(Command::new(out.join("trial")))
}
