//! Links the release binary so that it starts fast, and runs on any distribution.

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

/// A package cannot ask `cargo install` for `crt-static`, so this does the same for our binary alone.
pub fn link_statically(out: &Path) -> io::Result<()> {
    println!("cargo::rerun-if-env-changed=SANDBOX_RUN_DYNAMIC");
    let is_static_already = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    let is_wanted = variable("PROFILE") == "release" && variable("SANDBOX_RUN_DYNAMIC").is_empty();
    if !is_wanted || is_static_already || variable("CARGO_CFG_TARGET_ENV") != "gnu" {
        return Ok(());
    }
    let stand_ins = out.join("static");
    fs::create_dir_all(&stand_ins)?;
    for (library, script) in STAND_INS {
        fs::write(stand_ins.join(format!("lib{library}.so")), script)?;
    }
    let arguments = ["-static-pie".into(), format!("-L{}", stand_ins.display())];
    if variable("HOST") != variable("TARGET") {
        warn("a cross build cannot try a static program; add -C target-feature=+crt-static to RUSTFLAGS");
    } else if works(out, &arguments)? {
        // Each start reads the relocations, and packed they are a fiftieth of the size. It takes glibc 2.36.
        let packed = [&arguments[..], &["-Wl,-z,pack-relative-relocs".into()]].concat();
        let chosen = if works(out, &packed)? { &packed[..] } else { &arguments };
        chosen.iter().for_each(|argument| println!("cargo::rustc-link-arg-bins={argument}"));
    } else {
        warn("a static trial program did not build or run; install the C library's static archive (libc.a)");
    }
    Ok(())
}

/// Puts the functions that `scripts/order-functions` saw a launch run side by side. Strewn among the rest, they cost
/// page faults and stay in memory.
pub fn order_functions(out: &Path) -> io::Result<()> {
    if variable("PROFILE") != "release" || variable("HOST") != variable("TARGET") {
        return Ok(());
    }
    let patterns = include_str!("launch-functions.txt").lines().filter(|line| !line.starts_with('#'));
    let sections: String = patterns.map(|pattern| format!("    {pattern}\n")).collect();
    let script = out.join("order.ld");
    fs::write(&script, format!("SECTIONS {{\n  .text.launch : {{\n{sections}  }}\n}} INSERT BEFORE .text;\n"))?;
    let argument = format!("-T{}", script.display());
    if works(out, std::slice::from_ref(&argument))? {
        println!("cargo::rustc-link-arg-bins={argument}");
    } else {
        println!("cargo::warning=this linker cannot order sandbox-run's functions, so it starts a little more slowly");
    }
    Ok(())
}

fn warn(cause_and_fix: &str) {
    println!(
        "cargo::warning=sandbox-run is linked dynamically, so it starts more slowly and needs a C library as new as \
         this one: {cause_and_fix}, or set SANDBOX_RUN_DYNAMIC=1 to accept that"
    );
}

fn works(out: &Path, arguments: &[String]) -> io::Result<bool> {
    fs::write(out.join("trial.rs"), "fn main() { std::thread::spawn(|| println!()).join().unwrap() }")?;
    let mut compiler = Command::new(variable("RUSTC"));
    compiler.current_dir(out).args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f')).arg("trial.rs");
    compiler.args(arguments.iter().map(|argument| format!("-Clink-arg={argument}")));
    let succeeds = |mut command: Command| command.output().is_ok_and(|output| output.status.success());
    Ok(succeeds(compiler) && succeeds(Command::new(out.join("trial"))))
}
