//! `--engine auto` in a real container, whose network is the test's own.

use serde_json::{Value, json};

use crate::agents::mock::{MockModel, host_with_agents};
use crate::network::mock::Server;
use crate::support::{CANARY, Host, Run, add_hosts, binary, in_private_network, tools_dir, word};

/// What Docker leaves its root.
const CAPABILITIES: &str = "CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP \
    NET_BIND_SERVICE SYS_CHROOT KILL AUDIT_WRITE";
/// The calls that Docker's profile forbids, of those that a sandbox has a use for.
const FORBIDDEN: &str = "unshare setns mount umount2 pivot_root open_tree move_mount mount_setattr fsopen pidfd_getfd \
    kcmp process_madvise bpf";

#[derive(Clone, Copy, PartialEq)]
enum Runtime {
    Docker,
    /// It masks `/proc` too, but allows namespaces.
    Podman,
}

fn seccomp(runtime: Runtime) -> Value {
    let flag = libc::CLONE_NEWUSER;
    let new_user = json!([{ "index": 0, "value": flag, "valueTwo": flag, "op": "SCMP_CMP_MASKED_EQ" }]);
    let rules = [
        json!({ "names": ["pidfd_getfd"], "action": "SCMP_ACT_ERRNO" }),
        json!({ "names": Vec::from_iter(FORBIDDEN.split_whitespace()), "action": "SCMP_ACT_ERRNO" }),
        json!({ "names": ["clone"], "action": "SCMP_ACT_ERRNO", "args": new_user }),
        json!({ "names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::ENOSYS }),
    ];
    json!({ "defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules[..if runtime == Runtime::Docker { 4 } else { 1 }] })
}

/// The image is this machine's system, read-only.
fn run_in_container(host: &Host, runtime: Runtime, uid: u32, script: &str) -> Run {
    let bind = |path: &std::path::Path, mode| json!({ "destination": path, "source": path, "type": "bind", "options": ["rbind", mode] });
    let mut mounts = vec![
        json!({ "destination": "/proc", "type": "proc", "source": "proc" }),
        json!({ "destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"] }),
        json!({ "destination": "/tmp", "type": "tmpfs", "source": "tmpfs", "options": ["mode=1777"] }),
    ];
    mounts.extend(["/usr".as_ref(), "/etc".as_ref(), &*tools_dir()].map(|path| bind(path, "ro")));
    mounts.extend(["home", "work", "bin"].map(|name| bind(&host.path(name), "rw")));
    let program = host.path("bin/sandbox-run");
    let set_up = format!(
        "mkdir -p ../bin ../image; cp {} ../bin/sandbox-run; chown -R {uid}:{uid} ~ .
        for name in bin lib lib64 sbin; do ln -sfn usr/$name ../image/$name; done",
        word(binary().to_str().unwrap())
    );
    host.shell(&set_up).succeeds();
    let command = host.command("");
    let env = command.get_envs().map(|(name, value)| format!("{}={}", name.display(), value.unwrap().display()));
    let all = Vec::from_iter(CAPABILITIES.split_whitespace().map(|name| format!("CAP_{name}")));
    let held = &all[..if uid == 0 { all.len() } else { 0 }];
    let config = json!({
        "ociVersion": "1.0.0",
        "root": { "path": "image" },
        "mounts": mounts,
        "process": {
            "user": { "uid": uid, "gid": uid },
            "args": ["/bin/sh", "-ec", script],
            "env": Vec::from_iter(env.chain([format!("SR={}", program.display())])),
            "cwd": host.path("work"),
            "capabilities": { "bounding": all, "effective": held, "permitted": held },
        },
        "linux": {
            "namespaces": (["pid", "mount", "ipc", "uts"].map(|kind| json!({ "type": kind }))),
            "maskedPaths": ["/proc/kcore", "/proc/keys", "/proc/timer_list"],
            "readonlyPaths": ["/proc/sys", "/proc/irq", "/proc/bus"],
            "seccomp": seccomp(runtime),
        },
    });
    host.write("config.json", config.to_string());
    host.shell("cd ..; exec crun --root state --cgroup-manager=disabled run --no-new-keyring test")
}

#[test]
#[ignore = "second tier: needs root, crun and the agent CLIs"]
fn claude_works_in_a_container_with_no_real_key_and_no_other_host() {
    in_private_network(&[], || {
        add_hosts("203.0.113.2 other.test");
        let (model, other) = (MockModel::start(), Server::saying("203.0.113.2:80", None, "reached"));
        let tool = "echo done > result; { env; cat ~/.claude/.credentials.json /proc/*/environ; } > seen 2>&1; \
            curl -sS http://other.test > refused; curl -sS --noproxy other.test http://other.test >> refused 2>&1";
        for (runtime, note) in [(Runtime::Docker, "only the landlock engine"), (Runtime::Podman, "/proc is masked")] {
            for uid in [0, 1000] {
                let host = host_with_agents().env("ANTHROPIC_BASE_URL", model.url()).env("ANTHROPIC_API_KEY", CANARY);
                let run = |script: &str| run_in_container(&host, runtime, uid, script);
                run("curl -sS http://other.test; $SR -- true").refuses("--engine auto").prints("reached");
                let (asked, reached) = (model.requests().len(), other.requests().len());
                run(&format!("$SR --engine auto -- claude --allowedTools Bash -p '<run>{tool}</run>'"))
                    .succeeds()
                    .says(note)
                    .says("other.test");
                assert_eq!(host.read("work/result"), "done\n");
                let seen = String::from_utf8_lossy(&std::fs::read(host.path("work/seen")).unwrap()).into_owned();
                assert!(seen.contains("SANDBOX_RUN=1") && !seen.contains(CANARY), "{seen}");
                assert!(
                    model.requests()[asked..].iter().any(|request| request["headers"].to_string().contains(CANARY))
                );
                assert!(
                    host.read("work/refused").contains("not on the allowlist") && other.requests().len() == reached
                );
            }
        }
    });
}

#[test]
#[ignore = "second tier: needs root and crun"]
fn an_eval_and_a_detached_run_work_in_a_container() {
    let script = "git init -q; echo old > a; git add a; git commit -qm first; mkdir answers; echo secret > answers/key
        $SR --engine auto --policy eval --protect answers --report ~/report -- sh -c 'echo new > a; ! cat answers/key'
        $SR changes diff; $SR --engine auto --detach --name job; $SR exec job -- sh -c 'sleep 999 & cat a'; $SR stop job
        ! grep -s 'slee[p].999' /proc/[0-9]*/cmdline";
    in_private_network(&[], || {
        for (runtime, uid) in [Runtime::Docker, Runtime::Podman].into_iter().flat_map(|it| [(it, 0), (it, 1000)]) {
            let host = Host::new().file("home/.gitconfig", "[user]\nname = Test User\nemail = test@example.com\n");
            host.write("work/.script", script);
            run_in_container(&host, runtime, uid, ". ./.script").succeeds().prints("+new").never_prints("secret");
        }
    });
}
