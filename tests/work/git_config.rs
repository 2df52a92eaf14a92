//! The generated config has the caller's identity and ignore rules, and no secret.

use super::Scripts;
use crate::support::{CANARY, Host};

const AUTHOR: &str = "git commit -q --allow-empty -m x; git log -1 --format='%an <%ae>'";

#[test]
fn identity_is_carried_and_secrets_are_not() {
    let config = format!(
        "\u{feff}[user]\r\nname = \"Zoë \\\"Z\\\" O'Neil\"\r\nemail = zoe@example.com\r\nsigningkey = {CANARY}\r\n\
         [commit]\ngpgsign = true\n[credential]\nhelper = !echo {CANARY}\n[http]\nextraHeader = {CANARY}\n\
         [url \"https://{CANARY}@example.com/\"]\ninsteadOf = https://example.com/\n"
    );
    let host = Host::new().repository().file("home/.gitconfig", config);
    host.outside("git config --list").prints(CANARY);
    let script = format!("{AUTHOR}; git config --list; grep -rs . ~ || true");
    host.inside("", &script).succeeds().prints("Zoë \"Z\" O'Neil <zoe@example.com>").never_prints(CANARY);
}

#[test]
fn conditional_include_picks_the_identity() {
    let host = Host::new().repository().file("home/job.inc", "[user]\nemail = job@example.com\n");
    host.outside("git config --global includeIf.gitdir:work/.path job.inc; git config --global includeIf.gitdir:other/.path missing");
    host.outside(AUTHOR).prints("Test User <job@example.com>");
    host.inside("", AUTHOR).prints("Test User <job@example.com>");
}

#[test]
fn identity_from_the_environment_or_the_xdg_directory() {
    let host = Host::new().repository().dir("xdg/git");
    host.outside("mv ~/.gitconfig ../xdg/git/config");
    let xdg = host.path("xdg");
    let host = host.env("XDG_CONFIG_HOME", xdg);
    for flags in ["", "--inherit-env"] {
        host.inside(flags, AUTHOR).prints("Test User <test@example.com>");
    }
    host.env("GIT_AUTHOR_NAME", "Bot").inside("", AUTHOR).prints("Bot <test@example.com>");
}

#[test]
fn global_config_can_be_changed_inside_and_stays_there() {
    let host = Host::new().repository();
    for flags in ["", "--role builder", "--engine landlock"] {
        host.inside(flags, &format!("git config --global user.name Inner; {AUTHOR}")).succeeds().prints("Inner <test@");
    }
    host.outside(AUTHOR).prints("Test User");
}

#[test]
fn plain_push_needs_no_upstream_and_a_setting_returns_as_git_writes_it() {
    let host = Host::new().repository();
    host.outside(
        "git init -q --bare ../remote.git; git remote add origin ../remote.git; git push -q origin main:theirs",
    );
    let before = host.read("work/.git/config");
    let script = "git switch -q theirs; git switch -q -c topic; git commit -q --allow-empty -m pushed; git push -q";
    host.inside("--allow-write ../remote.git", script).succeeds().says_nothing();
    host.outside("git -C ../remote.git log -1 --format=%s topic").prints("pushed");
    let upstream = "[branch \"theirs\"]\n\tremote = origin\n\tmerge = refs/heads/theirs\n";
    assert_eq!(host.read("work/.git/config"), before + upstream);
}

#[test]
fn status_agrees_with_the_global_excludes() {
    let files = || Host::new().repository().file("work/a.swp", "").file("work/new", "");
    let named = files().file("home/ignores", "*.swp");
    named.outside("git config --global core.excludesFile '~/ignores'");
    for host in [
        named,
        files().file("home/dotfiles/ignore", "*.swp\r\n").link("home/.config/git/ignore", "../../dotfiles/ignore"),
    ] {
        host.outside("git status --short").prints_exactly("?? new\n");
        for flags in ["", "--base host", "--engine landlock", "--role builder"] {
            host.inside(flags, "git status --short").prints_exactly("?? new\n");
        }
    }
}

#[test]
fn excludes_file_is_no_way_to_a_hidden_file() {
    let host = Host::new()
        .repository()
        .file("home/.ssh/id", CANARY)
        .file("home/plain", CANARY)
        .link("work/ignores", "../home/plain");
    for (excludes, flags, is_shown) in [
        ("~/plain", "", true),
        ("~/.ssh/id", "", false),
        ("~/plain", "--deny-read ~/plain", false),
        ("$PWD/ignores", "", false),
    ] {
        host.outside(&format!("git config --global core.excludesFile \"{excludes}\""));
        let run = host.inside(flags, "cat ~/.config/git/config; cat ~/.config/git/ignore || true");
        assert_eq!(run.succeeds().stdout.contains(CANARY), is_shown, "{excludes} {flags}");
    }
}

#[test]
fn add_all_passes_over_hidden_files() {
    let host =
        Host::new().repository().file("work/.env", CANARY).file("work/my [keys]/id", CANARY).file("work/new", "");
    let run = host.inside("--deny-read .env --deny-read 'my [keys]'", "git add -A; git status --short");
    run.succeeds().prints_exactly("A  new\n").says_nothing();
}

#[test]
fn hiding_a_tracked_file_gets_a_note() {
    let host = Host::new().file("work/config/key", CANARY).repository();
    for index in ["--index-version 2", "--index-version 4", "--split-index"] {
        host.outside(&format!("git update-index {index}"));
        host.run("--deny-read config/key -- true").succeeds().says("tracked by git: config/key");
    }
    host.run("--deny-read config -- true").says("tracked by git: config;");
    host.run("-q --deny-read config -- true").says_nothing();
}

#[test]
fn large_file_filter_works_as_outside() {
    let host = Host::new()
        .executable("home/bin/git-lfs", "#!/bin/sh\nif [ $1 = clean ]; then tr a-z A-Z; else tr A-Z a-z; fi\n")
        .repository()
        .file("home/.config/git/attributes", "*.bin filter=lfs")
        .file("work/a.bin", "old");
    let path = format!("{}:/usr/bin:/bin", host.path("home/bin").display());
    let host = host.env("PATH", path);
    host.outside("for step in clean smudge; do git config --global filter.lfs.$step \"git-lfs $step -- %f\"; done");
    host.outside("git add -A; git commit -qm a; git show HEAD:a.bin").prints_exactly("OLD");
    for flags in ["", "--base host", "--engine landlock"] {
        let script =
            "touch a.bin; git status --short; printf new | git hash-object -w --stdin --path b.bin | xargs git show";
        host.inside(flags, script).succeeds().prints_exactly("NEW");
    }
}

#[test]
fn required_filter_that_is_not_carried_stops_git() {
    let host = Host::new().file("work/.gitattributes", "secret filter=seal").repository().file("work/secret", "plain");
    host.outside(&format!("git config --global filter.seal.clean 'rev # {CANARY}'"));
    host.outside("git config --global filter.seal.required true; git hash-object secret");
    host.inside("", "git config --list; git add secret").fails().says("filter 'seal'").never_prints(CANARY);
}

#[test]
fn config_that_the_policy_brings_in_counts() {
    let host = Host::new().repository().file("own", "[own]\nhello = works\n").dir("home/.config/git");
    host.outside("cp ../own ~/.config/git/config");
    for flags in [
        "--home-file ../own:.gitconfig",
        "--home-file ../own:.gitconfig --base host",
        "--home-file ../own:.config/git/config",
        "--home-file ../own:.config/git/config --engine landlock",
        "--allow-read ~/.config/git",
    ] {
        host.inside(flags, &format!("git config own.hello; {AUTHOR}")).succeeds().prints("works\nTest User");
    }
    host.inside("--base host", "git config own.hello").fails();
}

#[test]
fn conditional_include_matches_the_linked_path_that_the_shell_took() {
    let host = Host::new().repository().file("home/job.inc", "[user]\nemail = job@example.com\n");
    host.outside("ln -s ../work ~/job; git config --global 'includeIf.gitdir:~/job/.path' job.inc");
    for runner in ["", "$SR --"] {
        host.outside(&format!("cd ~/job; export PWD; {runner} git config user.email")).prints("job@example.com");
    }
}

#[test]
fn identity_that_the_repository_includes_from_outside_is_carried() {
    let included = format!("[user]\nemail = job@example.com\nsigningkey = {CANARY}\n");
    let host = Host::new().repository().file("home/job.inc", included);
    host.outside("git config include.path '~/job.inc'");
    host.inside("", &format!("{AUTHOR}; git config --list")).prints("<job@example.com>").never_prints(CANARY);
    host.inside("--protect ~/job.inc", AUTHOR).never_prints("job@example.com");
}
