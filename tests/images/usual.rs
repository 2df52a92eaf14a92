//! What works on an image as it does on the host's system.

use serde_json::json;

use super::{AS_ROOT, IMAGE, host, layers, sh, with_programs};
use crate::network::{https, on_mock_network};
use crate::support::{CANARY, Host};

#[test]
fn the_environment_fits_the_image() {
    let host = host().executable("home/bin/tool", "#!/bin/sh\n").executable("work/bin/own", "#!/bin/sh\necho own");
    let path = format!("{}:{}:/usr/bin:/bin", host.path("home/bin").display(), host.path("work/bin").display());
    let host = host.env("PATH", path).env("SHELL", "/usr/bin/zsh").env("LANG", "de_DE.UTF-8");
    sh(&host, "", "tool; git --version").succeeds();
    let script = "own; echo $SHELL $LANG ${PATH%%:*}; command -v tool git || ls ~";
    sh(&host, IMAGE, script).succeeds().prints_exactly("own\n/bin/sh C.UTF-8 /usr/local/sbin\n").says_nothing();
    host.write("image/etc/environment", "PATH=\"/opt/conda/bin:/bin\"\n");
    sh(&host, IMAGE, "echo $PATH").prints("/opt/conda/bin:/bin:");
    sh(&host, &format!("{IMAGE} --env PATH=/usr/bin"), "echo $PATH").prints_exactly("/usr/bin\n");

    // The home does not cover what the image has at the same path.
    host.write(format!("image{}/.bashrc", host.path("home").display()), "the image's\n");
    sh(&host, &format!("{IMAGE} --env OLD=$HOME"), "cat $OLD/.bashrc; : > ~/new").succeeds().prints("the image's");
}

#[test]
fn the_private_home_leads_to_what_the_image_has_in_the_users() {
    let host = host().file("image/etc/passwd", "root:x:0:0::/root:/bin/sh\n").file("own", "given\n");
    let host = host.file("image/root/.rustup/settings", "toolchain\n").file("image/root/.profile", "covered\n");
    let flags = format!("{AS_ROOT} --home-file ../own:.profile");
    sh(&host, &flags, "cat ~/.rustup/settings ~/.profile").succeeds().prints_exactly("toolchain\ngiven\n");
}

#[test]
fn files_are_collected_through_the_homes_links_into_the_image() {
    let host = host().file("image/etc/passwd", "root:x:0:0::/root:/bin/sh\n").dir("image/root/.local");
    sh(&host, &format!("{AS_ROOT} --collect .local/app:../got"), "mkdir ~/.local/app; echo a >~/.local/app/a")
        .succeeds();
    assert_eq!(host.read("got/a"), "a\n");
}

#[test]
fn a_script_of_the_hosts_runs_in_the_images_interpreter() {
    let host = with_programs(host(), "env").executable("image/usr/bin/python3", "#!/bin/sh\necho the image runs $1");
    let host = host.executable("grader/grade", "#!/usr/bin/env python3\nprint('the host')");
    host.run(&format!("{IMAGE} -- ../grader/grade")).succeeds().prints("the image runs").prints("/grader/grade");
}

#[test]
fn a_mount_follows_the_images_own_links() {
    let host = host().executable("tools/tool", "#!/bin/sh\necho mounted");
    sh(&host, &format!("{IMAGE} --mount ../tools/tool:/bin/tool"), "/usr/bin/tool; ls /bin/cat")
        .succeeds()
        .says_nothing();
}

#[test]
fn an_agent_of_the_hosts_starts_with_its_interpreter_and_libraries() {
    let program = "#!/usr/bin/env python3\nimport os\nos.system('cat /etc/release; command -v python3')";
    let host = host().executable("home/.local/bin/claude", program).dir("bare/etc");
    let path = format!("{}:/usr/bin:/bin", host.path("home/.local/bin").display());
    let host = host.env("PATH", path);
    for command in ["claude", "~/.local/bin/claude"] {
        host.run(&format!("{IMAGE} -- {command}")).succeeds().prints_exactly("tiny\n");
    }
    host.run(&format!("{IMAGE} --env PATH=/bin -- claude")).succeeds().prints_exactly("tiny\n");
    let in_environment = "cd ~/.local; mkdir -p venv/bin; ln -s $(command -v python3) venv/bin/python; echo home = /usr/bin > venv/pyvenv.cfg
        packages=$(venv/bin/python -c 'import site; print(site.getsitepackages()[0])'); mkdir -p $packages
        echo 'print(\"packaged\")' > $packages/agent.py; printf '#!%s\nimport agent' $PWD/venv/bin/python > venv/bin/aider
        chmod +x venv/bin/aider; ln -s ../venv/bin/aider bin; aider";
    host.shell(in_environment).prints_exactly("packaged\n");
    host.run(&format!("{IMAGE} -- aider")).succeeds().prints_exactly("packaged\n");
    // As on an image with another C library.
    host.run("--rootfs ../bare --agent claude-code -- git --version").succeeds().prints("git version");

    let host = host.executable("image/usr/bin/claude", "#!/bin/sh\necho its own");
    host.run(&format!("{IMAGE} -- claude")).prints_exactly("its own\n");
}

#[test]
fn the_proxy_brokers_a_secret_for_the_images_curl() {
    on_mock_network(|host, authority| {
        let (api, _other) = (https(authority, "api.test"), https(authority, "other.test"));
        let host = with_programs(host, "sh cat curl").file("image/etc/ssl/cert.pem", "");
        let script = r#"echo $TOKEN; curl -sS -H "X-Key: $TOKEN" https://api.test
            curl -sS --noproxy '*' --cacert /etc/ssl/cert.pem https://api.test; curl -sf https://other.test"#;
        let run = sh(&host, &format!("{AS_ROOT} --secret TOKEN=api.test"), script);
        run.fails().prints("placeholder\nhellohello").never_prints(CANARY);
        assert_eq!(api.requests()[0].header("x-key"), CANARY);
        sh(&host, &format!("{IMAGE} --network host"), "curl -sk https://other.test").prints("hello");
    });
}

#[test]
fn git_commits_and_signs() {
    let signer = "#!/bin/sh\ncat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo signature";
    let host = with_programs(Host::new().repository(), "sh git").executable("bin/signer", signer);
    host.shell("git config --global gpg.program $ROOT/bin/signer; git config --global user.signingKey A").succeeds();
    sh(&host, &format!("{AS_ROOT} --sign"), "git commit -qm new --allow-empty; git config core.pager evil").succeeds();
    host.shell("git cat-file commit HEAD; cat .git/config").prints("gpgsig signature").never_prints("evil");
}

#[test]
fn a_detached_run_is_entered_and_updated() {
    let host = host().file("data/file", "granted\n").dir("out");
    host.run(&format!("{AS_ROOT} --detach --timeout 10m --name a")).succeeds();
    let script = r#"trap '$SR stop a' EXIT; set -e
        $SR exec a -- sh -c 'mkdir -m 0 /kept; echo kept > /kept/file; ! cat ../data/file'
        $SR update a --allow-read ../data --allow-write ../out --allow-host a.test
        $SR exec a -- sh -ec 'cat /kept/file ../data/file /etc/resolv.conf; : > ../out/new; ! echo > ../data/file'
        $SR exec a -- sandbox-run --version
        $SR update a --allow-write ../image/etc"#;
    host.shell(script).refuses("it would change").prints("kept\ngranted\nnameserver").prints("sandbox-run 0");
    assert!(host.has("out/new") && layers(&host) == 0);
}

#[test]
fn a_copy_is_run_on_again() {
    let host = host().file("work/file", "old\n").repository();
    sh(&host, &format!("{AS_ROOT} --policy eval"), "echo new > file").succeeds();
    sh(&host, &format!("{IMAGE} --copy last"), "cat file").prints_exactly("new\n");
    assert_eq!(host.read("work/file"), "old\n");
}

#[test]
fn explain_why_and_expect_answer_for_the_image() {
    let host = host().file("image/task/answer", "").file("data/file", "");
    let plan = host.run(&format!("explain --json {IMAGE}")).json();
    assert_eq!((&plan["rootfs"], &plan["files"][0]["access"]), (&json!(host.path("image")), &json!("image")));
    for (question, status, why) in [
        ("/bin/cat", 0, "the image's /usr/bin/cat is shown"),
        ("../image/task/answer", 0, "the image's /task/answer is shown"),
        ("--write /usr/new", 0, "removed at exit"),
        ("/usr/bin/git", 1, "does not exist"),
        ("--protect /task /task/answer", 1, "hidden by --protect"),
        ("--deny-write /task --write /task/answer", 1, "read-only"),
        ("--write ../image/task/answer", 1, "read-only: --rootfs"),
        ("../data/file", 1, "add --allow-read"),
    ] {
        host.run(&format!("why {IMAGE} {question}")).exits(status).prints(why);
    }
    let expect = json!({ "read": ["/etc/release"], "denied": ["../image/task"] });
    host.write("policy.json", json!({ "filesystem": { "rootfs": "../image" }, "expect": expect }).to_string());
    host.run("check --policy ../policy.json").refuses("the image's /task is shown");
    host.run("check --policy ../policy.json --protect /task").succeeds();
}

#[test]
fn luxs_container_runs_on_an_unpacked_image() {
    let execution = json!({ "kind": "container", "image": "../image", "user": "root" });
    let host = host().file("driver.json", json!({ "name": "codex", "execution": execution }).to_string());
    let run = sh(&host, "--format lux --policy ../driver.json", "cat /etc/release; id -u");
    run.succeeds().prints_exactly("tiny\n0\n").never_prints("not supported");
}

#[test]
fn git_pushes_from_a_copy() {
    crate::push::with_forge(|host| {
        let script = "git commit -qm new --allow-empty; git push -q origin HEAD:topic; ! git push origin HEAD:main";
        let host = with_programs(host, "sh git");
        sh(&host, &format!("{AS_ROOT} --workspace-mode copy --allow-push"), script).succeeds().says("default branch");
        host.shell("git -C ../forge/acme/app.git log -1 --format=%s topic").prints_exactly("new\n");
    });
}

#[test]
fn a_live_grant_over_files_of_the_images_is_refused_as_that() {
    let host = host().file("data/file", "granted\n").file("bare/file", "granted\n");
    let script = format!(
        r#"trap '$SR stop a' EXIT; set -e; mkdir -p "../image$ROOT/bare/empty" "../image$ROOT/data/deep"
        echo own > "../image$ROOT/data/deep/file"; $SR {AS_ROOT} --detach --timeout 10m --name a
        $SR update a --allow-read ../bare; $SR exec a -- cat ../bare/file; $SR update a --allow-read ../data"#
    );
    host.shell(&script).refuses("it would cover files of the image's").prints("granted");
}
