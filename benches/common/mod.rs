//! A large repository to measure in.

use std::path::Path;
use std::process::Command;

const FILES_PER_DIRECTORY: usize = 20;

/// Distinct files of up to 8 kB in `root/work`, committed and packed.
pub fn make_repository(root: &Path, files: usize) {
    for file in 0..files {
        let leaf = file / FILES_PER_DIRECTORY;
        let directory = root.join(format!("work/{}/{leaf}", leaf / FILES_PER_DIRECTORY));
        std::fs::create_dir_all(&directory).unwrap();
        std::fs::write(directory.join(format!("{file}.txt")), format!("line {file:10}\n").repeat(1 + file % 500))
            .unwrap();
    }
    // With this threshold, git adds the files straight to a pack.
    let commit = "git init -q; git -c core.bigFileThreshold=1 add -A; git -c user.name=a -c user.email=a@example.com \
        -c gc.auto=0 commit -q -m files; git repack -q -d";
    assert!(shell(root, commit).status().unwrap().success());
}

/// A script in `root/work`, with a home of its own. `$SR` is the binary.
pub fn shell(root: &Path, script: &str) -> Command {
    let binary = std::env::var_os("SANDBOX_RUN_BINARY").unwrap_or(env!("CARGO_BIN_EXE_sandbox-run").into());
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(root.join("work")).env_clear();
    shell.env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", root.join("home")).env("SR", binary);
    shell
}
