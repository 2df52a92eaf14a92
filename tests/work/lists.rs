//! The guarded files whose names vary, the files that git's settings name, and `.env`.

use super::{Scripts, assert_held};
use crate::support::Host;

const PLUGIN: &str = "mkdir -p $skill/.claude-plugin $skill/hooks; echo {} | tee $skill/.claude-plugin/plugin.json $skill/hooks/hooks.json";

fn make_plugin(skill: &str) -> String {
    format!("skill={skill}; {PLUGIN}")
}

/// A change to `file` is held, and reaches the host once the file is granted.
#[track_caller]
fn assert_guarded(host: &Host, file: &str) {
    assert_held(host, "", &format!("echo '# x' >>{file}"));
    host.inside(&format!("--allow-write {file}"), &format!("echo '# x' >>{file}")).succeeds();
    host.outside(&format!("tail -n 1 {file}")).prints("# x");
}

#[test]
fn every_spelling_is_held_or_set_aside() {
    for name in [
        "tui.json",
        ".opencode/tui.jsonc",
        "mise.production.toml",
        ".mise.ci.local.toml",
        ".config/mise.toml",
        ".config/mise/config.ci.toml",
        "mise/config.toml",
        "app.code-workspace",
        ".github/copilot/settings.local.json",
    ] {
        assert_guarded(&Host::new().file(format!("work/{name}"), ""), name);

        let (host, make) = (Host::new(), format!("mkdir -p $(dirname {name}); echo x >{name}"));
        host.inside("", &make).succeeds().says("quarantined");
        assert!(!host.has(&format!("work/{name}")) && host.has(&format!("work/{name}.quarantined")), "{name}");
    }
}

#[test]
fn a_file_that_a_variable_names() {
    for (variable, value) in [("OPENCODE_CONFIG", "~/../work/own"), ("MISE_OVERRIDE_CONFIG_FILENAMES", "other:own")] {
        assert_guarded(&Host::new().file("work/own", "").env(variable, value), "own");
    }
}

#[test]
fn their_neighbours_are_ordinary_files() {
    let work = "mkdir -p mise .config/mise/tasks .github/workflows
        touch misery.toml mise.lock mise/main.go .config/mise/tasks/build .config/nextest.toml .github/workflows/ci.yml";
    Host::new().inside("", work).succeeds().says_nothing();
}

#[test]
fn a_skill_that_is_a_plugin_is_guarded_whole() {
    let host = Host::new().file("work/.claude/skills/plain/SKILL.md", "");
    host.outside(&make_plugin(".claude/skills/x"));
    host.outside(&format!("{}; ln -s ../../kept .claude/skills/linked", make_plugin("kept")));
    assert_guarded(&host, ".claude/skills/x/hooks/hooks.json");
    assert_guarded(&host, "kept/hooks/hooks.json");
    assert_held(&host, "", "touch .claude/skills/x/.mcp.json");
    host.inside("", "echo x >.claude/skills/plain/SKILL.md").succeeds().says_nothing();
}

#[test]
fn a_skill_cannot_become_a_plugin() {
    let linked = format!("{}; mkdir -p .claude/skills; ln -s ../../kept .claude/skills/x", make_plugin("kept"));
    let all_linked = format!("{}; mkdir -p .claude; ln -s ../kept .claude/skills", make_plugin("kept/x"));
    for script in [make_plugin(".claude/skills/x"), linked, all_linked] {
        for (flags, is_kept) in [("", false), ("--engine landlock", false), ("--allow-write .claude/skills/x", true)] {
            let host = if is_kept { Host::new().dir("work/.claude/skills/x") } else { Host::new() };
            host.inside(flags, if is_kept { make_plugin(".claude/skills/x") } else { script.clone() }.as_str())
                .succeeds();
            assert_eq!(host.has("work/.claude/skills/x/.claude-plugin"), is_kept, "{flags}: {script}");
        }
    }
}

#[test]
fn skills_can_be_written_and_linked_into_place() {
    let host = Host::new().dir("elsewhere").link("work/.claude/skills/old", "../../../elsewhere");
    let work = "mkdir -p .claude/skills/a/hooks .agents/skills/b; touch .claude/skills/a/SKILL.md
        ln -s ../../.agents/skills/b .claude/skills/b";
    host.inside("", work).succeeds().says_nothing();
    host.inside("", "ln -s /proc/self/cwd/kept .claude/skills/c").succeeds().says("quarantined");
}

#[test]
fn a_copy_and_a_collection_hand_over_no_plugin() {
    let host = Host::new().repository();
    let make = format!("{}; touch mise.ci.toml", make_plugin(".claude/skills/x"));
    host.inside("--workspace-mode copy", &make).succeeds();
    host.run("changes apply").says("held back");
    host.inside("--collect made:out", &format!("mkdir ~/made; cd ~/made; {make}")).succeeds();
    for project in ["work", "work/out"] {
        assert!(host.has(&format!("{project}/.claude/skills/x/hooks/hooks.json")), "{project}");
        assert!(!host.has(&format!("{project}/.claude/skills/x/.claude-plugin")), "{project}");
        assert!(!host.has(&format!("{project}/mise.ci.toml")), "{project}");
    }
}

#[test]
fn dot_env_is_ordinary_until_it_would_run_something() {
    let host = Host::new().dir("home/.gemini").file("work/.env", "NODE_OPTIONS=\"--inspect\"\nHTTP_PROXY=\n");
    let ordinary = "printf 'ENV=dev\\nAPI_BASE_URL=http://x\\nGEMINI_API_KEY=k\\n# BASH_ENV=x\\nNODE_OPTIONS=--max-old-space-size=99\\n' >>.env";
    host.inside("", ordinary).succeeds().says_nothing();
    let before = host.read("work/.env");

    host.inside("", "printf 'A=1\\nBASH_ENV=./x\\n' >>.env").succeeds().says("put a # before");
    assert_eq!(host.read("work/.env"), format!("{before}A=1\n# BASH_ENV=./x\n"));
    // A copy would hold the file's secrets, and git would not ignore it.
    host.shell("ls -A").prints_exactly(".env\n");
    host.inside("--allow-write .env", "echo BASH_ENV=./x >>.env").succeeds().says_nothing();
    Host::new().inside("", "mkdir -p .env/bin").succeeds().says_nothing();
}

#[test]
fn dot_env_is_judged_by_the_long_list_only_where_gemini_is_in_use() {
    let setting = "PYTHONPATH=src\n";
    let host = Host::new().file("work/example", setting).file("main/.env", setting);
    host.inside("", "ln -s ../main/.env .env").succeeds().says_nothing();
    host.inside("", "rm .env; cp example .env").succeeds().says_nothing();
    host.inside("", "echo BASH_ENV=x >>.env").succeeds().says("put a # before");
    let host = host.dir("home/.gemini");
    host.outside("rm .env");
    host.inside("", "cp example .env").succeeds().says("put a # before");
    host.inside("", "rm .env; ln -s ../main/.env .env").succeeds().says("quarantined");
}

#[test]
fn dot_env_keeps_the_users_lines_and_link() {
    let own = "NODE_OPTIONS=\"--require .\\x.js\"\nPYTHONPATH='a\nb'\n";
    let host = Host::new().dir("home/.gemini").file("work/local", own).link("work/.env", "local");
    host.inside("", "echo A=1 >>.env").succeeds().says_nothing();
    host.inside("", "echo BASH_ENV=x >>.env").succeeds().says("put a # before");
    assert_eq!(host.read("work/local"), format!("{own}A=1\n# BASH_ENV=x\n"));
    assert!(host.path("work/.env").is_symlink());
}

#[test]
fn dot_env_is_judged_however_it_is_spelled() {
    for text in [
        "  export  LD_PRELOAD = x",
        "A=1\rhttps_proxy: http://x",
        "\u{feff}BASH_ENV\n\n=x",
        "BASH_ENV:\nx",
        "# \u{2028}GOOGLE_GEMINI_BASE_URL=http://x",
        "NODE_OPTIONS=\n'--require ./x'",
        "NODE_OPTIONS=--max-old-space-size=99 --require ./x",
    ] {
        for make in ["cp new .env", "ln -s new .env"] {
            let host = Host::new().dir("home/.gemini").file("work/new", text);
            host.inside("", make).succeeds().says("put a # before");
            assert_eq!(host.read("work/new"), text);
            assert_ne!(host.read("work/.env"), text);
        }
    }
}

#[test]
fn hooks_path_from_every_scope() {
    let hooks = "[core]\nhooksPath = hk\n";
    let host = || Host::new().repository().file("work/hk/pre-commit", "").file("config", hooks);
    let naming = |variable| {
        let host = host();
        let file = host.path("config");
        host.env(variable, file)
    };
    let installed = host().file("prefix/etc/gitconfig", hooks).executable("prefix/bin/git", "");
    let path = format!("{}:/usr/bin:/bin", installed.path("prefix/bin").display());
    host().inside("", "touch hk/pre-commit").succeeds();
    for host in [
        naming("GIT_CONFIG_SYSTEM"),
        naming("GIT_CONFIG_GLOBAL"),
        installed.env("PATH", path),
        host().file("home/.gitconfig", hooks).env("GIT_CONFIG_GLOBAL", "/dev/null"),
        host().file("home/.gitconfig", "[includeIf \"onbranch:later\"]\npath = ../config\n"),
        host().env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_KEY_0", "core.hooksPath").env("GIT_CONFIG_VALUE_0", "hk"),
        host().env("GIT_CONFIG_PARAMETERS", "'a.b'='c' 'core.hooksPath'='hk'"),
    ] {
        assert_guarded(&host, "hk/pre-commit");
    }
}

#[test]
fn programs_that_gits_settings_name() {
    for (key, value) in [
        ("core.fsmonitor", "tools/run.sh"),
        ("core.sshCommand", "A=b exec \"$(git rev-parse --show-toplevel)/tools/run.sh\" -v"),
        ("filter.x.clean", "python3.12 -u tools/run.sh %f"),
        ("diff.x.textconv", "sh -c 'cat \"$1\" | ./tools/run.sh' -"),
        ("merge.x.driver", "~/../work/tools/run.sh %A"),
        ("credential.https://example.com.helper", "!f() { . $HOME/../work/tools/run.sh; }; f"),
        ("alias.x", "!cat notes.md && bash ~/../work/tools/run.sh notes.md"),
        ("init.templateDir", "~/../work/tools"),
    ] {
        for scope in ["--local", "--global"] {
            let host = Host::new().file("work/tools/run.sh", "").file("work/notes.md", "").repository();
            host.outside(&format!("git config {scope} {key} {}", crate::support::word(value)));
            assert_guarded(&host, "tools/run.sh");
            host.inside("", "echo x >>notes.md").succeeds().says_nothing();
        }
    }
    assert_guarded(&Host::new().file("work/edit", "").env("GIT_EDITOR", "./edit --wait"), "edit");
}

#[test]
fn build_scripts_in_aliases_and_virtual_environments_are_ordinary_work() {
    let host = Host::new().file("work/gradlew", "").file("work/.venv/bin/strip", "").repository();
    host.outside(
        "git config --global alias.t '!./gradlew test'; git config --global alias.c '!./configure && make'
        git config filter.a.clean .venv/bin/strip; git config filter.b.clean \"$PWD/.venv/bin/python3 -m strip\"",
    );
    let work = "echo x >>gradlew; touch configure; rm -r .venv; mkdir -p .venv/bin; ln -s /bin/sh .venv/bin/python3";
    host.inside("", work).succeeds().says_nothing();
    assert!(host.has("work/configure") && host.has("work/.venv/bin/python3"));
}

#[test]
fn a_program_that_git_names_cannot_be_supplied() {
    let host = Host::new().repository();
    host.outside("git config core.fsmonitor ./watch");
    host.inside("", "printf '#!/bin/sh\\ntouch ran' >watch; chmod +x watch").succeeds().says("quarantined");
    host.outside("git status; test ! -e ran; mv watch.quarantined watch; git status; test -e ran");
}

#[test]
fn a_config_that_cannot_be_read_gets_a_note() {
    let large = format!("[core]\nhooksPath = hk\n#{}\n", " ".repeat(5 << 20));
    for (file, text) in [
        ("home/.gitconfig", "[core"),
        ("home/.gitconfig", "[include]\npath = .gitconfig\n"),
        ("work/.git/config", &large),
        ("work/.gitmodules", "[submodule"),
    ] {
        let host = Host::new().repository().file(file, text);
        host.inside("", "true").succeeds().says(file.rsplit('/').next().unwrap()).says("is not guarded");
    }
}

#[test]
fn a_users_file_that_cannot_be_copied_gets_a_note() {
    let host = Host::new().dir("home/.local/share/mise").file("home/.config/mise/config.toml", "[tools");
    host.inside("", "true").succeeds().says("config.toml is left out: it is not valid TOML");
    let host = Host::new().file("home/.config/git/ignore", vec![b'x'; 5 << 20]);
    host.inside("", "true").succeeds().says("ignore is left out");
}

#[test]
fn a_locked_directory_is_guarded_or_gets_a_note() {
    let host = Host::new().file("work/.vscode/tasks.json", "");
    host.outside("chmod 0 .vscode");
    let run = host.inside("", "chmod 700 .vscode; echo x >.vscode/tasks.json");
    host.outside("chmod 700 .vscode");
    if crate::support::is_root() {
        run.says("held the changes")
    } else {
        run.says(".vscode").says("is not guarded")
    };
}
