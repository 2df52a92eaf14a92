//! The command's own servers work, and the host's are out of reach.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::{ENGINE, outside_and_inside};
use crate::support::{Host, eventually, in_private_network};

const OWN_SERVERS: &str = r#"
import errno, os, select, signal, socket, threading, time
from socket import AF_INET, AF_INET6, AF_UNIX
def talk(server, family, address):
    client = socket.socket(family)
    client.connect(address)
    other, _ = server.accept()
    client.sendall(b"hello")
    peer = client.getpeername()
    client.close()
    print(other.makefile().read(), peer[0] if family != AF_UNIX else peer)
    other.close()
for family, bound, dialled in [(AF_INET, "127.0.0.1", "127.0.0.1"), (AF_INET, "0.0.0.0", "127.0.0.1"), (AF_INET6, "::1", "::1"),
                               (AF_INET6, "::", "::1"), (AF_INET6, "::", "127.0.0.1"), (AF_INET, None, "127.0.0.1")]:
    server = socket.socket(family)
    if bound: server.bind((bound, 0))
    server.listen(); server.listen(9)
    print(server.getsockname()[0])
    talk(server, AF_INET6 if ":" in dialled else AF_INET, (dialled, server.getsockname()[1]))

with socket.socket() as trial:
    trial.bind(("127.0.0.1", 0))
    place = trial.getsockname()
early = socket.socket()
print(early.connect_ex(place) == errno.ECONNREFUSED)
four, six = socket.create_server(place, backlog=0), socket.create_server(("::1", place[1]), family=AF_INET6)
talk(six, AF_INET6, ("::1", place[1]))
try: socket.create_server(place)
except OSError as error: print(error.errno)
print(early.connect_ex(place), early.connect_ex(place))
# The queue is full now, so this one has to wait.
late = threading.Thread(target=lambda: socket.create_connection(place).sendall(b"late"))
late.start(); time.sleep(0.1); four.accept()
print(four.accept()[0].makefile().read())

watched, client = select.epoll(), socket.socket()
client.setblocking(False); client.setsockopt(6, socket.TCP_NODELAY, 1); watched.register(client, select.EPOLLIN)
print(client.connect_ex(place) in (0, errno.EINPROGRESS))
other = four.accept()[0]; other.sendall(b"x")
print(watched.poll()[0][1], client.getsockopt(6, socket.TCP_NODELAY), client.get_inheritable())

def interrupt(*_): raise TimeoutError
signal.signal(signal.SIGALRM, interrupt)
full = socket.socket(AF_UNIX); full.bind(""); full.listen(0)
first = socket.socket(AF_UNIX); first.connect(full.getsockname())
try: second = socket.socket(AF_UNIX); signal.alarm(1); second.connect(full.getsockname())
except TimeoutError: print("interrupted")

watched, refused = select.epoll(), socket.socket()
watched.register(refused); refused.connect_ex(("127.0.0.1", 9)); refused.close()
while watched.poll(0): time.sleep(0.01)

os.umask(0o077)
for name in ["own.sock", os.path.abspath("other.sock"), "\0own"]:
    server = socket.socket(AF_UNIX)
    server.bind(name); server.listen()
    print(server.getsockname())
    if name[0] != "\0": print(os.stat(name).st_mode & 0o777); os.chmod(name, 0o777)
    talk(server, AF_UNIX, name)
    if name[0] != "\0": os.unlink(name)
print(socket.if_nameindex(), socket.getaddrinfo("localhost", 1, AF_INET)[0][4])
for _ in range(1000): socket.socket().close()
talk(server, AF_UNIX, name)
"#;

#[test]
fn own_servers_work_as_they_do_outside() {
    in_private_network(&[], || {
        for flags in ["", "--allow-host a.test --trace"] {
            let (outside, inside) = outside_and_inside(&Host::new(), flags, OWN_SERVERS);
            inside.succeeds().prints_exactly(&outside);
        }
    });
}

/// Each try names a server of the host's.
const REACHING_OUT: &str = r#"
import socket
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM
def attempt(action):
    try: action()
    except OSError: pass
def beside(port):
    own = socket.socket()
    own.setsockopt(1, socket.SO_REUSEPORT, 1); own.setsockopt(1, socket.SO_REUSEADDR, 1)
    attempt(lambda: (own.bind(("127.0.0.1", port)), own.listen(), own.shutdown(2)))
    socket.create_connection(("127.0.0.1", port))
attempt(lambda: socket.create_connection(("127.0.0.1", 7001)))
attempt(lambda: socket.create_connection(("127.0.0.1", 7002)))
attempt(lambda: socket.create_connection(("::1", 7003)))
attempt(lambda: socket.create_connection(("192.0.2.9", 7004)))
attempt(lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ("127.0.0.1", 7005)))
attempt(lambda: beside(7006))
attempt(lambda: socket.socket(AF_UNIX).connect("host.sock"))
attempt(lambda: (__import__("os").chmod("marked.sock", 0o1777), socket.socket(AF_UNIX).connect("marked.sock")))
attempt(lambda: socket.socket(AF_UNIX).connect("\0host"))
attempt(lambda: socket.socket(AF_INET, SOCK_DGRAM).sendto(b"x", ("127.0.0.1", 53)))
attempt(lambda: socket.socket(AF_INET, SOCK_DGRAM).sendmsg([b"x"], [], 0, ("127.0.0.1", 7007)))
"#;

#[test]
fn no_server_of_the_hosts_is_reached() {
    in_private_network(&["192.0.2.9"], || {
        let host = Host::new().file("work/probe.py", REACHING_OUT);
        let tcp = ["127.0.0.1:7001", "0.0.0.0:7002", "[::]:7003", "192.0.2.9:7004", "127.0.0.1:7005", "0.0.0.0:7006"];
        let tcp = tcp.map(|place| TcpListener::bind(place).unwrap());
        let named = ["work/host.sock", "work/marked.sock"].map(|name| SocketAddr::from_pathname(host.path(name)));
        let unix = named.into_iter().chain([SocketAddr::from_abstract_name("host")]);
        let unix = Vec::from_iter(unix.map(|place| UnixListener::bind_addr(&place.unwrap()).unwrap()));
        let udp = ["127.0.0.1:53", "127.0.0.1:7007"].map(|place| UdpSocket::bind(place).unwrap());
        let reached = || {
            let tcp = tcp.iter().map(|it| it.set_nonblocking(true).and_then(|()| it.accept()).is_ok());
            let unix = unix.iter().map(|it| it.set_nonblocking(true).and_then(|()| it.accept()).is_ok());
            let udp = udp.iter().map(|it| it.set_nonblocking(true).and_then(|()| it.recv(&mut [0])).is_ok());
            Vec::from_iter(tcp.chain(unix).chain(udp))
        };
        for flags in ["", "--allow-host a.test", "--network public"] {
            host.run(&format!("{ENGINE} {flags} -- python3 -S probe.py")).succeeds();
            assert_eq!(reached(), [false; 11], "{flags}");
        }
        host.shell("python3 -S probe.py").succeeds();
        assert_eq!(reached(), [true; 11]);
    });
}

#[test]
fn another_thread_cannot_swap_the_address_or_the_descriptor() {
    let program = r#"
import ctypes, os, socket, struct, threading
libc, own = ctypes.CDLL(None), socket.create_server(("127.0.0.1", 7001), backlog=4000)
places = [struct.pack("=H", 2) + struct.pack("!H4B8x", port, 127, 0, 0, 1) for port in (7001, 7002)]
address, pair, tcp, done = ctypes.create_string_buffer(places[0], 16), socket.socketpair(), socket.socket(), False
def swap():
    while not done:
        for place in places:
            for file in (pair[0], tcp):
                ctypes.memmove(address, place, 16)
                os.dup2(file.fileno(), 99)
threading.Thread(target=swap, daemon=True).start()
ports, kept = set(), []
for turn in range(10**5):
    kept, tcp = kept[-9:] + [tcp], socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    libc.connect(99, address, 16), libc.connect(tcp.fileno(), address, 16)
    try: ports.add(tcp.getpeername()[1])
    except OSError: pass
    if len(ports) == 2 or ports and turn > 300 and "SANDBOX_RUN" in os.environ: break
print(sorted(ports), flush=True)
os._exit(0)
"#;
    in_private_network(&[], || {
        let (host, server) = (Host::new().file("work/probe.py", program), TcpListener::bind("0.0.0.0:7002").unwrap());
        server.set_nonblocking(true).unwrap();
        host.run(&format!("{ENGINE} -- python3 -S probe.py")).succeeds().prints_exactly("[7001]\n");
        server.accept().unwrap_err();
        host.shell("python3 -S probe.py").succeeds().prints("7002");
        server.accept().unwrap();
    });
}

#[test]
fn runs_have_the_same_port_and_cannot_reach_each_others() {
    let serve = "import socket; server = socket.create_server(('0.0.0.0', 7001)); open('up', 'w'); server.accept()";
    let dial = "import socket; socket.create_connection(('127.0.0.1', 7001))";
    in_private_network(&[], || {
        let host = Host::new().file("work/serve.py", serve).file("work/dial.py", dial);
        let first = host.spawn(&format!("{ENGINE} --publish 7001 -- python3 -S serve.py"));
        host.wait_for("work/up");
        host.run(&format!("{ENGINE} -- python3 -S dial.py")).fails().says("refused");
        let own = "rm up; python3 -S serve.py & until [ -e up ]; do sleep 0.02; done; python3 -S dial.py; wait $!";
        host.run(&format!("{ENGINE} -- sh -ec '{own}'")).succeeds();
        host.shell("python3 -S dial.py").succeeds();
        first.wait().succeeds();
    });
}

#[test]
fn a_socket_is_bound_only_in_a_write_root_and_a_granted_one_is_reached() {
    let host = Host::new().dir("data");
    let python = |action| format!("python3 -Sc 'import socket; socket.socket(socket.AF_UNIX).{action}'");
    let (bind, connect) = (python(r#"bind("../data/new")"#), python(r#"connect("../data/s")"#));
    let _server = UnixListener::bind(host.path("data/s")).unwrap();
    for (open, probe) in [("--allow-write ../data", bind), ("--allow-socket ../data/s", connect)] {
        host.run(&format!("{ENGINE} --allow-read ../data -- {probe}")).fails().says("Permission denied");
        host.run(&format!("{ENGINE} {open} -- {probe}")).succeeds();
    }
}

/// musl and c-ares drop a reply that does not come from the server that they asked.
#[test]
fn lookups_are_answered_in_the_name_of_any_server_and_other_udp_is_refused() {
    let program = r#"
import ctypes, socket
lookups, sender = socket.socket(type=socket.SOCK_DGRAM), ctypes.create_string_buffer(16)
lookups.bind(("0.0.0.0", 0))
lookups.sendto(b"id\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1", ("192.0.2.53", 53))
reply = ctypes.create_string_buffer(512)
length = ctypes.CDLL(None).recvfrom(lookups.fileno(), reply, 512, 0, sender, ctypes.byref(ctypes.c_int(16)))
print(socket.inet_ntoa(sender.raw[4:8]), socket.inet_ntoa(reply.raw[length - 4:length]) == socket.gethostbyname("a.test"))
for action in (lambda: lookups.sendto(b"x", ("192.0.2.53", 123)), lambda: socket.socket(type=2).bind(("", 8125))):
    try: action()
    except OSError as error: print(error.strerror)
"#;
    in_private_network(&[], || {
        let host = Host::new().file("work/probe.py", program);
        host.run("--engine landlock --allow-host a.test -- python3 -S probe.py")
            .prints_exactly("192.0.2.53 True\nNetwork is unreachable\nOperation not supported\n")
            .says("UDP carries only name lookups");
    });
}

#[test]
fn search_domains_lead_no_lookup_astray() {
    in_private_network(&[], || {
        std::fs::write(std::env::var("RESOLV_CONF").unwrap(), "search cluster.test\noptions ndots:5\n").unwrap();
        let host = Host::new();
        let look_up = |flags: &str| {
            let program = "import socket; print(socket.gethostbyname_ex(\"a.test\")[0])";
            host.run(&format!("--engine landlock {flags} -- python3 -Sc '{program}'"))
        };
        look_up("--network public").prints_exactly("a.test\n");
        look_up("--allow-host b.test").fails().says("refused a.test").never_prints("cluster");
        look_up("--allow-host '*.cluster.test'").prints_exactly("a.test.cluster.test\n");
        look_up("--allow-host '*.cluster.test' --allow-host a.test").prints_exactly("a.test\n");
    });
}

/// With a listener of its own, a command that has outlived the runner could let its calls go.
#[test]
fn no_other_listener_can_follow_the_mediators() {
    let program = r#"
import ctypes, os, struct, time
while os.environ.get("WAIT") and not os.path.exists("go"): open("up", "w"); time.sleep(0.02)
libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
libc.prctl(38, 1, 0, 0, 0)
number = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
open("result", "w").write(str(libc.syscall(number, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow))) >= 0))
"#;
    let host = Host::new().file("work/probe.py", program);
    host.shell("python3 -S probe.py; cat result; rm result").prints_exactly("True");
    let runner =
        host.spawn(&format!("{ENGINE} --env WAIT=1 -- sh -c 'echo $PPID $TMPDIR > init; python3 -S probe.py; :'"));
    host.wait_for("work/up");
    // Init goes first, or it would end the command.
    let kill = format!("read init scratch < init; kill -STOP {0}; kill -KILL $init {0}", runner.pid());
    host.shell(&kill).succeeds();
    runner.wait();
    host.write("work/go", "");
    eventually("the attempt", || host.has("work/result") && !host.read("work/result").is_empty());
    host.shell("read init scratch < init; rm -r ${scratch%/tmp}; cat result").prints_exactly("False");
}
