//! What ordinary programs rely on.

use crate::support::Host;

#[test]
fn pythons_threads_pools_and_managers() {
    let script = "import asyncio, multiprocessing as mp, os, pty
from multiprocessing import shared_memory
if __name__ == '__main__':
    assert asyncio.run(asyncio.to_thread(abs, -1)) == 1
    for method in 'fork', 'spawn', 'forkserver':
        with mp.get_context(method).Pool(2) as pool: assert pool.map(abs, [-2]) == [2]
    with mp.Manager() as manager: assert manager.list([3])[0] == 3
    shared_memory.SharedMemory(create=True, size=1).unlink()
    assert os.ttyname(pty.openpty()[1]) == '/dev/pts/0'";
    Host::new().file("work/use.py", script).run("-- python3 use.py").succeeds();
}

#[test]
#[ignore = "second tier: needs gdb and strace"]
fn debuggers_work_between_the_sandboxs_own_processes() {
    let host = Host::new();
    host.run("-- gdb -q -batch -ex starti -ex 'info registers pc' -ex continue /bin/true").prints("exited normally");
    host.run("-- strace -f -e trace=execve sh -c /bin/true").succeeds().says("execve(\"/bin/true\"");
}

#[test]
fn a_grandchild_has_its_own_proc_self_and_process_substitution() {
    let script = r#"bash -c 'cat <(echo piped); readlink /proc/self/exe'; true"#;
    Host::new().file("work/script", script).run("-- bash script").prints("piped\n").prints("readlink");
}

#[test]
fn a_built_program_runs_from_every_writable_place() {
    let script = "for d in . /tmp ~ /dev/shm; do cp /bin/true $d/built && $d/built || exit 1; done";
    Host::new().run(&format!("-- sh -c '{script}'")).succeeds();
}

#[test]
#[ignore = "second tier: needs root"]
fn ssh_accepts_the_owner_of_an_included_system_file() {
    let host = Host::new()
        .file("ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*\n")
        .file("ssh/ssh_config.d/a", "Port 2222\n");
    let as_daemon = |command| {
        let setup = "chmod 755 $ROOT; chown -R 1 . ~; mount --bind $ROOT/ssh /etc/ssh";
        host.shell(&format!(
            "unshare -mn sh -ec '{setup}; setpriv --reuid 1 --regid 1 --clear-groups {command} ssh -G a.test'"
        ))
    };
    as_daemon("unshare --map-current-user").says("Bad owner");
    as_daemon("$SR --").succeeds().prints("port 2222");
}

#[test]
#[ignore = "second tier: needs root"]
fn a_stalled_mount_outside_every_root_does_not_delay_the_start() {
    // A FUSE mount that no server ever answers.
    let stall = "exec 9<>/dev/fuse; mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 stalled $ROOT/stalled";
    let script = format!(
        "{stall}; timeout -s KILL 0.3 ls $ROOT/stalled 9<&- || echo stalls; timeout -s KILL 60 $SR --protect ../answers -- echo started 9<&-"
    );
    let host = Host::new().dir("stalled").dir("answers").file("script", script);
    host.shell("unshare -m sh -e ../script").prints_exactly("stalls\nstarted\n");
}
