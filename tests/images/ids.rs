//! Who the command is on an image.

use super::{AS_ROOT, IMAGE, LAYERS, host, layers, sh, with_programs};
use crate::support::{Host, Run, binary, word};

#[test]
fn the_user_has_a_name_and_root_has_group_0() {
    let host = host().env("USER", "ada").file("image/etc/passwd", "ada:x:5:5::/:/bin/sh");
    sh(&host, &format!("{IMAGE} --uid 1234"), "id -un; echo $USER").prints_exactly("ada1234\nada1234\n");
    sh(&host, AS_ROOT, "id -un; id -g; echo $USER").prints_exactly("root\n0\nroot\n");
    sh(&host, "--uid 0", "id -u; id -g").prints_exactly("0\n0\n");
}

#[test]
fn only_root_overrides_modes_and_gives_files_away() {
    let host = host();
    for script in ["mkdir -m 0 /closed; : > /closed/file", ": > /file; chown 8:12 /file"] {
        sh(&host, AS_ROOT, script).succeeds();
        sh(&host, &format!("{IMAGE} --uid 1234"), script).fails();
    }
}

/// Runs `script` as a made-up user who has the subordinate ids `lent`, and owns all but the image.
fn as_user(host: &Host, lent: &str, script: &str) -> Run {
    host.write("etc/passwd", format!("ada:x:4321:4321::{}:/bin/sh\n", host.path("home").display()));
    ["subuid", "subgid"].iter().for_each(|file| host.write(format!("etc/{file}"), lent));
    std::fs::copy(binary(), host.path("sandbox-run")).unwrap();
    let setup = "chmod 755 $ROOT; chown -R 4321:4321 $ROOT/home $ROOT/work
        mount -t overlay -o lowerdir=$ROOT/etc:/etc none /etc";
    let user = "SR=$ROOT/sandbox-run setpriv --reuid 4321 --regid 4321 --clear-groups";
    host.with_mounts(setup, &format!("{user} sh -ec {}", word(script)))
}

#[test]
#[ignore = "second tier: needs root and newuidmap"]
fn subordinate_ids_are_mapped_and_leave_nothing_that_the_user_cannot_remove() {
    let host = with_programs(host(), "setpriv").dir("later");
    host.shell("chown -R 4321:4321 ../image ../later").succeeds();
    let inside = "mkdir -m 700 /own own; chown 8:12 /own own; stat -c %u:%g /own
        setpriv --reuid 8 --regid 12 --clear-groups sh -c 'id -u; : > /own/file; : > own/file; cat /etc/hosts >/dev/null'";
    host.write("work/inside", inside);
    let (lent, start) = ("other:200000:65536\nada:300000:65536\n", "$SR --rootfs ../image --uid 0");
    let run = as_user(&host, lent, &format!("{start} -- sh -e inside; stat -c %u own/file; rm -r own"));
    run.succeeds().prints_exactly("8:12\n8\n4321\n").says_nothing();
    assert_eq!(layers(&host), 0);

    let script = format!(
        "{start} --detach --name a --timeout 10m; $SR update a --allow-write ../later
        $SR exec a -- sh -ec 'mkdir -m 700 ../later/own; chown 8 ../later/own'; $SR stop a; stat -c owner=%u ../later/own
        {start} -- sh -c 'sh inside; : > ready; sleep 600' & until [ -e ready ]; do sleep 0.05; done
        stat -c %u ../{LAYERS}/*/upper/own; kill -9 $!; wait || :
        while [ -n \"$(ls ../{LAYERS})\" ]; do $SR prune; done"
    );
    as_user(&host, lent, &script).succeeds().prints("owner=4321").prints("300007");

    let alone = as_user(&host, "", &format!("{start} -- sh -ec ': > /file; chown 8 /file; stat -c %u /file'"));
    alone.succeeds().prints_exactly("0\n").says("root is the only user inside");
}

#[test]
#[ignore = "second tier: needs root"]
fn a_user_runs_on_an_image_of_roots() {
    let host = host().file("image/var/lib/dpkg/lock", "").file("image/root/file", "").dir("image/srv").dir("data");
    host.shell("chmod 700 ../image/root; chmod 640 ../image/var/lib/dpkg/lock").succeeds();
    let start = "$SR --rootfs ../image --allow-host a.test --mount ../data:/root/data --mount ../data:/usr/bin/data";
    let script = format!("{start} -- sh -ec 'cat /etc/release /etc/resolv.conf; : > /tmp/a; : > a; ls /root/data'");
    as_user(&host, "", &script).succeeds().prints("tiny\nnameserver").says("the image is another user's");
    let inside =
        "echo more >> /etc/release; : > /var/lib/dpkg/lock; mkdir /var/lib/new; : > /usr/bin/new; rm /usr/bin/id";
    as_user(&host, "", &format!("{start} --uid 0 -- sh -ec '{inside}'")).succeeds();
    assert_eq!((host.read("image/etc/release"), layers(&host)), ("tiny\n".into(), 0));
}

#[test]
#[ignore = "second tier: needs root"]
fn another_user_reaches_a_workspace_below_the_home() {
    let host =
        host().file("image/etc/passwd", "dev:x:1000:1000::/:/bin/sh\n").file("home/app/file", "text").cwd("home/app");
    host.run("--rootfs ../../image --detach --timeout 10m").succeeds();
    host.shell("$SR exec --user dev -- cat file; $SR stop").prints_exactly("text");
}
