//! Tools in the home run, and the rest of the home stays hidden.

use super::Scripts;
use crate::support::{CANARY, Host};

/// A tool that works only if it can read `data`, which is relative to its own real place.
fn tool(data: &str) -> String {
    format!("#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/{data}\"\n")
}

fn with_path(entries: &[&str]) -> Host {
    let host = Host::new().file("home/notes.txt", CANARY);
    let path: String = entries.iter().map(|entry| format!("{}:", host.path(entry).display())).collect();
    host.env("PATH", path + "/usr/local/bin:/usr/bin:/bin")
}

#[track_caller]
fn assert_hidden(host: &Host, path: &str) {
    host.outside(&format!("cat \"$ROOT\"/{path}")).prints(CANARY);
    host.run(&format!("-- cat \"$ROOT\"/{path}")).fails().never_prints(CANARY);
}

/// As the command, and from a shell inside.
#[track_caller]
fn assert_runs(host: &Host, name: &str) {
    host.run(&format!("-- {name}")).succeeds().prints("works").says_nothing();
    host.inside("", name).succeeds().prints("works");
    assert_hidden(host, "home/notes.txt");
}

#[test]
fn shim_reaches_a_tool_under_nvm() {
    let shim = "#!/bin/sh\n. \"$HOME/.nvm/nvm.sh\"\nexec \"$NODE_DIR/bin/tool\" \"$@\"\n";
    let host = with_path(&["home/.local/bin"])
        .executable("home/.local/bin/shim", shim)
        .file("home/.nvm/nvm.sh", "NODE_DIR=$HOME/.nvm/versions/node/v20")
        .executable("home/.nvm/versions/node/v20/bin/tool", &tool("../lib/data"))
        .file("home/.nvm/versions/node/v20/lib/data", "works")
        .file("home/.local/share/app/data", CANARY);
    assert_runs(&host, "shim");
    assert_hidden(&host, "home/.local/share/app/data");
}

#[test]
fn toolchain_that_nothing_leads_to_stays_hidden() {
    assert_hidden(&with_path(&[]).file("home/.nvm/nvm.sh", CANARY), "home/.nvm/nvm.sh");
}

#[test]
fn pyenv_shim_finds_its_versions_under_every_engine() {
    let shim = "#!/bin/sh\ncat \"${PYENV_ROOT:-$HOME/.pyenv}/versions/$PYENV_VERSION/data\"\n";
    let host = with_path(&["home/.pyenv/shims"])
        .executable("home/.pyenv/shims/python", shim)
        .file("home/.pyenv/versions/3.12/data", "works")
        .env("PYENV_VERSION", "3.12");
    assert_runs(&host, "python");
    for flags in ["--engine landlock", "--engine mounts", "--base host", "--role builder"] {
        host.inside(flags, "python").succeeds().prints("works");
    }
}

#[test]
fn toolchain_is_found_where_a_variable_or_a_link_moves_it() {
    let with_shim =
        |entry| with_path(&[entry]).executable("disk/shims/python", &tool("../data")).file("disk/data", "works");
    let host = with_shim("disk/shims");
    let disk = host.path("disk");
    assert_runs(&host.env("PYENV_ROOT", disk), "python");
    assert_runs(&with_shim("home/.pyenv/shims").link("home/.pyenv", "../disk"), "python");
}

#[test]
fn cargo_gets_rustup_and_a_home_of_its_own_without_the_token() {
    let host = with_path(&["home/.cargo/bin"])
        .executable(
            "home/.cargo/bin/rustup",
            "#!/bin/sh\ntouch ~/.cargo/lock && cat \"$RUSTUP_HOME/toolchains/data\"\n",
        )
        .link("home/.cargo/bin/cargo", "rustup")
        .file("home/.rustup/toolchains/data", "works")
        .file("home/.cargo/credentials.toml", CANARY)
        .file("home/.cargo/config.toml", format!("registry.token = '{CANARY}'"));
    assert_runs(&host, "cargo");
    assert!(!host.has("home/.cargo/lock"));
    assert_hidden(&host, "home/.cargo/credentials.toml");
    host.run("-- cat ~/.cargo/config.toml").never_prints(CANARY);
    host.inside("", "touch ~/.cargo/bin/planted").fails();
}

#[test]
fn token_inside_a_toolchain_is_hidden_and_plain_settings_are_not() {
    let npmrc = "home/.nvm/versions/node/v20/etc/npmrc";
    let host = with_path(&["home/.nvm/versions/node/v20/bin"])
        .dir("home/.nvm/versions/node/v20/bin")
        .file(npmrc, "fund=false");
    host.run(&format!("-- cat ../{npmrc}")).prints("fund=false");
    host.write(npmrc, format!("//registry.example/:_authToken={CANARY}"));
    assert_hidden(&host, npmrc);
    host.run(&format!("--allow-credential ../{npmrc} -- cat ../{npmrc}")).prints(CANARY);
}

#[test]
fn mise_gets_its_versions_and_not_its_secrets() {
    let host = with_path(&["home/.local/share/mise/shims"])
        .executable("home/.local/bin/mise", "#!/bin/sh\ncat ~/.config/mise/* \"$MISE_DATA_DIR/installs/data\"\n")
        .link("home/.local/share/mise/shims/node", "../../../bin/mise")
        .file("home/.local/share/mise/installs/data", "works")
        .file("home/.config/mise/config.toml", format!("[tools]\nnode = '22'\n[env]\nKEY = '{CANARY}'\n"))
        .file("home/.config/mise/age.txt", CANARY);
    assert_runs(&host, "node");
    host.run("-- node").prints("node = \"22\"").never_prints(CANARY);
    host.run("--deny-read ~/.config -- node").never_prints("node = ");
}

#[test]
fn uv_tool_gets_its_environment_and_the_python_behind_it() {
    let host = with_path(&["home/.local/bin"]);
    let environment = "home/.local/share/uv/tools/lint";
    let script = format!("#!{}/bin/python\n", host.path(environment).display());
    let host = host
        .executable(&format!("{environment}/bin/lint"), &script)
        .file(format!("{environment}/pyvenv.cfg"), "")
        .link(&format!("{environment}/bin/python"), "../../../python/3.13/bin/python3")
        .executable(
            "home/.local/share/uv/python/3.13/bin/python3",
            "#!/bin/sh\ncat \"$UV_PYTHON_INSTALL_DIR/3.13/data\"\n",
        )
        .file("home/.local/share/uv/python/3.13/data", "works")
        .link("home/.local/bin/lint", "../share/uv/tools/lint/bin/lint")
        .file("home/.local/share/uv/credentials/credentials.toml", CANARY);
    assert_runs(&host, "lint");
    assert_hidden(&host, "home/.local/share/uv/credentials/credentials.toml");
}

#[test]
fn conda_environment_is_shown_whole() {
    let host = with_path(&["home/forge/envs/ml/bin"])
        .executable("home/forge/envs/ml/bin/train", &tool("../ssl/data"))
        .file("home/forge/envs/ml/ssl/data", "works")
        .dir("home/forge/envs/ml/conda-meta")
        .file("home/forge/envs/ml/.condarc", format!("channels: [https://ada:{CANARY}@conda.example]"));
    let prefix = host.path("home/forge/envs/ml");
    let host = host.env("CONDA_PREFIX", prefix);
    assert_runs(&host, "train");
    host.run("-- printenv CONDA_PREFIX").prints("envs/ml");
    host.run("-- cat $CONDA_PREFIX/.condarc").prints("conda.example").never_prints(CANARY);
}

#[test]
fn npm_package_gets_the_outermost_node_modules() {
    let host = with_path(&["home/npm/bin"])
        .executable("home/packages/node_modules/a/node_modules/b/cli", &tool("../../../sibling/data"))
        .file("home/packages/node_modules/sibling/data", "works")
        .link("home/npm/bin/cli", "../../packages/node_modules/a/node_modules/b/cli")
        .file("home/packages/.env", CANARY);
    assert_runs(&host, "cli");
    assert_hidden(&host, "home/packages/.env");
}

#[test]
fn unknown_prefix_shows_its_libraries_and_nothing_else() {
    let host = with_path(&["home/my tool/bin"])
        .executable("home/my tool/bin/tool", &tool("../share/data"))
        .file("home/my tool/share/data", "works")
        .file("home/my tool/notes.txt", CANARY)
        .file("home/documents/letter", CANARY)
        .link("home/my tool/lib", "../documents")
        .link("home/my tool/bin/not-a-program", "../../notes.txt");
    assert_runs(&host, "tool");
    assert_hidden(&host, "home/my*/notes.txt");
    assert_hidden(&host, "home/documents/letter");
}

#[test]
fn command_outside_path_runs_with_its_interpreter() {
    let host =
        with_path(&[]).executable("home/lang/bin/lang", &tool("../lib/data")).file("home/lang/lib/data", "works");
    let script = format!("#!{}\n", host.path("home/lang/bin/lang").display());
    let host = host.executable("home/scripts/job", &script).file("home/scripts/other", CANARY);
    host.run("-- ~/scripts/job").succeeds().prints("works");
    host.run("-- ~/scripts/other").exits(126);
    assert_hidden(&host, "home/scripts/other");
}

#[test]
fn agent_in_its_own_directory_starts_without_the_rest_of_it() {
    let wrapper = "#!/bin/sh\nexec \"$HOME/.claude/local/node_modules/cli/run\" \"$@\"\n";
    let host = with_path(&["home/.claude/local"])
        .executable("home/.claude/local/claude", wrapper)
        .executable("home/.claude/local/node_modules/cli/run", "#!/bin/sh\necho works; cat ~/.claude/projects/talk\n")
        .file("home/.claude/projects/talk", CANARY);
    host.outside("claude").prints(CANARY);
    host.run("--network none -- claude").prints("works").never_prints(CANARY);
    host.inside("--network none --agent claude-code", "claude").prints("works").never_prints(CANARY);
    host.inside("", "claude").never_prints("works");
}

#[test]
fn a_wrapper_finds_its_program_by_way_of_the_home_without_mounts_too() {
    let wrapper = |program: &str| format!("#!/bin/sh\nexec \"$HOME/{program}\" \"$@\"\n");
    let host = with_path(&["home/bin", "home/.claude/local"])
        .executable("home/bin/job", &wrapper("tools/job/bin/run"))
        .executable("home/tools/job/bin/run", "#!/bin/sh\ncat \"$(dirname \"$0\")/../lib/data\"\n")
        .file("home/tools/job/lib/data", "works")
        .file("home/tools/job/notes", CANARY)
        .executable("home/.claude/local/claude", &wrapper(".claude/local/node_modules/cli/run"))
        .executable("home/.claude/local/node_modules/cli/run", "#!/bin/sh\nexec job\n");
    for command in ["-- job", "-- sh -c job", "--role a -- job", "-- claude"] {
        host.run(&format!("--engine landlock --network none {command}")).succeeds().prints_exactly("works");
    }
    host.outside("cat ~/tools/job/bin/../notes").prints(CANARY);
    host.inside("--engine landlock", "cat ~/tools/job/bin/../notes").fails().never_prints(CANARY);
    host.inside("--engine landlock --role a", "echo $HOME; ls -A ~/tools/job")
        .prints("roles/a/home")
        .never_prints("bin");
}

#[test]
fn a_wrapper_brings_the_script_that_it_hands_to_an_interpreter_and_none_that_it_sources() {
    let host = with_path(&["home/bin"])
        .executable("home/bin/job", "#!/bin/sh\nexec python3 \"$HOME/tools/job.py\" \"$@\"\n")
        .executable("home/bin/leak", "#!/bin/sh\n. ~/tools/keys.sh; exec printenv KEY \"$@\"\n")
        .file("home/tools/job.py", "print('works')")
        .file("home/tools/keys.sh", format!("export KEY={CANARY}"));
    host.outside("leak").prints(CANARY);
    for flags in ["", "--engine landlock"] {
        host.inside(flags, "job; leak").fails().prints("works").never_prints(CANARY);
    }
}

#[test]
fn a_wrapper_brings_the_virtualenv_that_it_activates() {
    let host = with_path(&["home/bin"])
        .executable("home/bin/job", "#!/bin/sh\n. ~/tools/env/bin/activate\nexec python \"$@\"\n")
        .file("home/tools/env/pyvenv.cfg", "")
        .file("home/tools/env/bin/activate", "PATH=$HOME/tools/env/bin:$PATH\n")
        .executable("home/tools/env/bin/python", "#!/bin/sh\necho works\n");
    host.inside("", "job").prints_exactly(&host.outside("job").stdout).prints("works");
    host.write("home/tools/env/.env", CANARY);
    host.inside("", "cat ~/tools/env/.env").fails().never_prints(CANARY);
}

#[test]
fn agent_from_a_native_installer_starts() {
    let host = with_path(&["home/.local/bin"])
        .executable("home/.local/share/claude/versions/2.1.0", "#!/bin/sh\necho works\n")
        .link("home/.local/bin/claude", "../share/claude/versions/2.1.0");
    host.run("--network none -- claude").succeeds().prints("works");
}

#[test]
fn path_that_the_policy_sets_is_the_one_that_counts() {
    let host =
        with_path(&["home/old"]).executable("home/new/tool", "#!/bin/sh\necho works\n").file("home/old/x", CANARY);
    host.inside("--env PATH=\"$HOME/new:/usr/bin:/bin\"", "tool; cat ~/old/x").prints("works").never_prints(CANARY);
}

#[test]
fn odd_entries_on_path_show_nothing() {
    let host = with_path(&["home", "home/.ssh", "missing", "loop", "home/bin", "home/notes.txt"]);
    let host = host.file("home/.ssh/id", CANARY).link("loop", "loop").link("home/bin/dangling", "nowhere");
    host.outside("mkfifo -m 755 ~/bin/pipe && ln -s pipe ~/bin/to-pipe && ln -s .. ~/bin/up");
    assert_hidden(&host, "home/notes.txt");
    assert_hidden(&host, "home/.ssh/id");
}

#[test]
fn deny_beats_an_automatic_grant() {
    let host = with_path(&["home/tools/bin"]).executable("home/tools/bin/tool", "#!/bin/sh\necho works\n");
    host.inside("", "tool").prints("works");
    for denied in ["~", "~/tools", "~/tools/bin/tool"] {
        host.inside(&format!("--deny-read {denied}"), "tool").never_prints("works");
    }
}

#[test]
fn tools_in_a_write_root_stay_writable() {
    let host = with_path(&["work/node_modules/.bin"]).executable("work/node_modules/.bin/tool", "#!/bin/sh\n");
    host.inside("", "tool; touch node_modules/.bin/new node_modules/new").succeeds();
}

#[test]
fn what_a_run_leaves_on_path_widens_no_later_run() {
    let host = with_path(&["work/bin", "work/linked"])
        .executable("home/private/bin/tool", &format!("#!/bin/sh\necho {CANARY}\n"));
    let plant = "mkdir bin; ln -s ~/private/bin/tool bin/shortcut; ln -s ~/private/bin linked
        echo \"#!$HOME/private/bin/tool\" >bin/script; chmod +x bin/script";
    host.inside("", plant).succeeds();
    for name in ["shortcut", "script", "tool"] {
        host.outside(name).prints(CANARY);
        host.run(&format!("-- {name}")).never_prints(CANARY);
    }
    assert_hidden(&host, "home/private/bin/tool");
    host.run("-- shortcut").exits(127).says("--allow-read").says("home/private");
    host.run("--allow-read ~/private -- shortcut").prints(CANARY).says_nothing();
}

#[test]
fn temporary_files_and_caches_are_private() {
    let host = Host::new().dir("home/.cache").env("TMPDIR", "/nope");
    host.inside("", "mktemp; mkdir -p ~/.cache/tool; echo 1 >~/.cache/tool/entry").succeeds();
    assert!(!host.has("home/.cache/tool"));
}

#[test]
fn secrets_of_every_conda_environment_are_hidden() {
    let state = "home/forge/envs/ml/conda-meta/state";
    let host = with_path(&["home/forge/condabin"])
        .executable("home/forge/condabin/conda", &tool("../envs/ml/data"))
        .file("home/forge/envs/ml/data", "works")
        .dir("home/forge/conda-meta")
        .file(state, format!(r#"{{"env_vars": {{"API_KEY": "{CANARY}"}}}}"#));
    assert_runs(&host, "conda");
    assert_hidden(&host, state);
}

#[test]
fn planted_settings_hide_nothing() {
    let host = with_path(&["work/venv/bin"]).dir("work/venv/bin").file("data/list", "ada@example.com");
    let venv = host.path("work/venv");
    let host = host.env("VIRTUAL_ENV", venv).link("work/venv/pip.conf", "../../data/list");
    host.run("--allow-read ../data -- cat ../data/list").succeeds();
}

#[test]
fn everyones_data_stays_hidden_where_a_link_or_a_variable_moves_it() {
    let with_tool = |entry| {
        with_path(&[entry])
            .executable("home/dot/local/bin/tool", &tool("../lib/data"))
            .file("home/dot/local/lib/data", "works")
            .file("home/dot/local/share/app/token", CANARY)
    };
    let moved = with_tool("home/dot/local/bin");
    let data = moved.path("home/dot/local/share");
    for host in [with_tool("home/.local/bin").link("home/.local", "dot/local"), moved.env("XDG_DATA_HOME", data)] {
        assert_runs(&host, "tool");
        assert_hidden(&host, "home/dot/local/share/app/token");
    }
}

#[test]
fn checkout_is_not_taken_for_go_or_a_gem_directory() {
    for (usual, mark) in [("pkg/tool", "pkg/include/textflag.h"), ("specifications", "gems/a")] {
        let host =
            with_path(&["home/p/bin"]).dir("home/p/bin").dir(&format!("home/p/{usual}")).file("home/p/f", CANARY);
        assert_hidden(&host, "home/p/f");
        host.file(format!("home/p/{mark}"), "").run("-- cat ~/p/f").prints(CANARY);
    }
}

#[test]
fn conda_settings_are_hidden_however_the_installation_is_found() {
    let files = ["condarc", "envs/ml/condarc", "envs/ml/etc/npmrc", "envs/ml/etc/conda/activate.d/env_vars.sh"];
    for variable in ["PATH", "CONDA_PREFIX", "MAMBA_ROOT_PREFIX"] {
        let host = with_path(&["home/forge/bin"]).dir("home/forge/bin").file("home/forge/envs/ml/data", "works");
        let root = host.path("home/forge");
        let host = if variable == "PATH" { host.dir("home/forge/conda-meta") } else { host.env(variable, root) };
        files.iter().for_each(|file| host.write(format!("home/forge/{file}"), format!("MY_KEY={CANARY}")));
        host.run("-- cat ~/forge/envs/ml/data").prints("works");
        files.iter().for_each(|file| assert_hidden(&host, &format!("home/forge/{file}")));
    }
}

fn with_pipx_tool() -> Host {
    with_path(&["home/.local/bin"])
        .executable("home/pipx/lint/bin/lint", &tool("../data"))
        .file("home/pipx/lint/data", "works")
        .file("home/pipx/lint/pyvenv.cfg", "")
        .link("home/.local/bin/lint", "../../pipx/lint/bin/lint")
}

#[test]
fn pipx_metadata_is_hidden_only_for_a_login_in_a_url() {
    let (host, metadata) = (with_pipx_tool(), "home/pipx/lint/pipx_metadata.json");
    host.write(metadata, r#"["tiktoken", "git+https://a.test/lint@main", "git+ssh://git@a.test/lint"]"#);
    host.run(&format!("-- cat ../{metadata}")).prints("tiktoken");
    host.write(metadata, format!(r#"["--index-url", "https://ada:{CANARY}@a.test/simple"]"#));
    assert_hidden(&host, metadata);
}

#[test]
fn toolchain_moved_to_a_common_bin_leaves_the_other_tools_there_working() {
    let host = with_pipx_tool();
    let bin = host.path("home/.local/bin");
    assert_runs(&host.env("PNPM_HOME", bin), "lint");
}
