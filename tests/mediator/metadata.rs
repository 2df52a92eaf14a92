//! Modes, owners, times and attributes.

use super::{ENGINE, outside_and_inside};
use crate::support::Host;

/// Tries every kind of change by every way to name a file, and prints those that worked.
const CHANGES: &str = r#"
import array, fcntl, os, sys
path = sys.argv[1]
def opened(flags=os.O_RDONLY): return os.open(path, flags)
def flags(file):
    now = array.array("l", [0])
    fcntl.ioctl(file, 0x80086601, now)
    fcntl.ioctl(file, 0x40086602, now)
names = [lambda: path, lambda: os.path.abspath(path), opened, lambda: f"/proc/self/fd/{opened(os.O_PATH)}", lambda: "link"]
changes = {
    "mode": lambda file: os.chmod(file, 0o640),
    "owner": lambda file: os.chown(file, -1, os.getgid()),
    "times": lambda file: os.utime(file, (1, 2)),
    "now": os.utime,
    "attribute": lambda file: (os.setxattr(file, "user.a", b"1"), os.removexattr(file, "user.a")),
}
os.symlink(path, "link")
for kind, change in changes.items():
    for name in names:
        try: change(name()); print(kind)
        except PermissionError: pass
        except OSError as error:
            if error.errno != 95: raise
os.unlink("link")
try: flags(opened()); print("flags")
except OSError: pass
"#;

#[test]
fn nothing_outside_the_write_roots_changes() {
    let host = Host::new().file("work/change.py", CHANGES).file("data/shown", "").file("data/hidden", "");
    let state = || host.shell("stat -c '%a %y %z' ../data/*").succeeds().stdout.clone();
    let before = state();
    for flags in ["", "--network host", "--trace"] {
        let probe = "sh -ec 'python3 -S change.py ../data/shown; python3 -S change.py ../data/hidden'";
        host.run(&format!("{ENGINE} {flags} --allow-read ../data/shown -- {probe}")).succeeds().prints_exactly("");
    }
    assert_eq!(state(), before);
    let outside = host.shell("python3 -S change.py ../data/shown").prints("mode").prints("now").stdout.clone();
    let granted = host.run(&format!("{ENGINE} --allow-write ../data -- python3 -S change.py ../data/shown"));
    granted.succeeds().prints_exactly(&outside.replace("flags\n", ""));
}

#[test]
fn tools_that_set_them_do_inside_what_they_do_outside() {
    let script = "umask 022; mkdir -p a/d; cd a; echo x > d/f; ln -s d/f l; ln -s gone dangling; mkfifo p
        chmod 1750 d; chmod u+x l; touch -d @1000.5 d/f p; touch -h -d @2000 l dangling; touch -d @3000 d; cd ..
        cp -a a b; tar -cf t.tar a; mkdir c; tar -xpf t.tar -C c; install -m 604 -p a/d/f i
        chmod 600 missing 2>&1 || chmod 600 a/dangling 2>&1 || chmod 600 a/d/f/x 2>&1 || chmod '' a 2>&1 || :
        stat -c '%n %a %.1Y' a/* a/d/f b/* b/d/f c/a/* i; rm -r a b c i t.tar";
    let host = Host::new().file("work/script", script);
    let outside = host.shell("sh -e script").succeeds().prints("b/d/f 744 1000.5").stdout.clone();
    host.run(&format!("{ENGINE} -- sh -e script")).succeeds().prints_exactly(&outside);
    host.run(&format!("{ENGINE} -- sh -c 'cd; sh -e \"$OLDPWD/script\"'")).succeeds().prints_exactly(&outside);
}

#[test]
fn another_thread_cannot_swap_the_path_or_the_descriptor() {
    let program = r#"
import ctypes, os, threading
libc, path = ctypes.CDLL(None), ctypes.create_string_buffer(b"./././own", 16)
os.chmod("own", 0o644)
files, done = [os.open(name, os.O_RDONLY) for name in ("own", "../data/f")], False
def swap():
    while not done:
        for name, file in zip((b"./././own", b"../data/f"), files):
            ctypes.memmove(path, name, 9)
            os.dup2(file, 99)
thread = threading.Thread(target=swap)
thread.start()
def changed(name): return os.stat(name).st_mode & 0o777 == 0o606
for turn in range(10**6):
    libc.chmod(path, 0o606), libc.fchmod(99, 0o606)
    if changed("own") and (changed("../data/f") or turn > 500 and "SANDBOX_RUN" in os.environ): break
done = True
print(changed("own"), changed("../data/f"))
if changed("../data/f"): os.chmod("../data/f", 0o644)
"#;
    let host = Host::new().file("work/own", "").file("data/f", "");
    let (outside, inside) = outside_and_inside(&host, "--allow-read ../data", program);
    assert_eq!(outside, "True True\n");
    inside.succeeds().prints_exactly("True False\n");
}

#[test]
fn a_program_that_hides_its_memory_still_works() {
    let program = "import ctypes, os, socket
print(ctypes.CDLL(None).prctl(4, 0, 0, 0, 0))
os.chmod('probe.py', 0o600)
server = socket.create_server(('127.0.0.1', 0))
print(socket.create_connection(server.getsockname()).getpeername() == server.getsockname())";
    let (outside, inside) = outside_and_inside(&Host::new(), "", program);
    inside.succeeds().prints_exactly(&outside);
}
