//! The host's Unix sockets are out of reach unless granted.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::{MOUNTING, assert_stopped, landlock_abi};
use crate::support::{Host, in_private_network};

fn connect(address: &str) -> String {
    format!("python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('{address}')\"")
}

#[test]
fn a_socket_in_a_granted_directory_needs_its_own_grant() {
    let host = Host::new().dir("data");
    let _listening = ["data/s", "work/s"].map(|path| UnixListener::bind(host.path(path)).unwrap());
    for engine in MOUNTING {
        let granted = format!("{engine} --allow-read ../data");
        assert_stopped(&host, &format!("{engine} --allow-socket ../data/s"), &granted, &connect("../data/s"));
        assert_stopped(&host, &format!("{engine} --allow-socket s"), engine, &connect("s"));
    }
    host.run(&format!("--engine landlock --allow-read ../data -- {}", connect("../data/s"))).fails();
    host.run("--allow-socket /etc/hosts -- true").refuses("not a socket");
}

#[test]
fn a_socket_that_was_bound_by_a_relative_name_or_is_mounted_elsewhere() {
    let host = Host::new().dir("data");
    let server = "import socket, time; s = socket.socket(socket.AF_UNIX); s.bind('near'); s.listen(); open('up', 'w'); time.sleep(600)";
    let _server = host.spawn_shell(&format!("cd ../data; exec python3 -c \"{server}\""));
    host.wait_for("data/up");
    host.shell(&connect("../data/near")).succeeds();
    for engine in MOUNTING {
        host.run(&format!("{engine} --allow-read ../data -- {}", connect("../data/near"))).fails();
        host.run(&format!("{engine} --mount ../data:/in -- {}", connect("/in/near"))).fails();
    }
}

#[test]
fn no_relative_name_keeps_a_socket_from_being_masked() {
    let server = "import socket, time
sockets = {name: socket.socket(socket.AF_UNIX) for name in [b'plain', b'ends\\\\', b'not\\xfftext']}
for name, it in sockets.items(): it.bind(name); it.listen()
open('up', 'w'); time.sleep(600)";
    let client = "import os, socket
print(sum(socket.socket(socket.AF_UNIX).connect_ex('../data/' + name) == 0 for name in os.listdir('../data')))";
    in_private_network(&[], || {
        let host = Host::new().dir("data").file("server.py", server).file("work/client.py", client);
        let _server = host.spawn_shell("cd ../data; exec python3 ../server.py");
        host.wait_for("data/up");
        host.shell("python3 client.py").prints_exactly("3\n");
        host.run("--engine mounts --allow-read ../data -- python3 client.py").succeeds().prints_exactly("0\n");
    });
}

#[test]
fn an_abstract_socket_is_out_of_reach() {
    in_private_network(&[], || {
        let _listening = UnixListener::bind_addr(&SocketAddr::from_abstract_name("test").unwrap()).unwrap();
        let (host, probe) = (Host::new(), connect("\\0test"));
        host.run(&format!("--engine mounts --network host -- {probe}")).succeeds().says("abstract Unix sockets");
        host.run(&format!("--engine mounts -- {probe}")).fails();
        host.run(&format!("--engine landlock -- {probe}")).fails();
        let shared = host.run(&format!("--network host -- {probe}"));
        if landlock_abi() >= 6 {
            shared.fails()
        } else {
            shared.says("abstract Unix sockets")
        };
    });
}

#[test]
fn the_sandboxs_own_sockets_work() {
    let script = "import socket
for address in '/tmp/s', 'own', '\\0own':
    server = socket.socket(socket.AF_UNIX); server.bind(address); server.listen()
    socket.socket(socket.AF_UNIX).connect(address)
server = socket.create_server(('127.0.0.1', 0))
socket.create_connection(server.getsockname())";
    Host::new().file("work/own.py", script).run("-- python3 own.py").succeeds();
}

#[test]
fn the_hosts_ports_are_reached_only_on_its_network() {
    in_private_network(&[], || {
        let _listening = std::net::TcpListener::bind("127.0.0.1:8000").unwrap();
        let probe = "python3 -c \"import socket; socket.create_connection(('127.0.0.1', 8000))\"";
        for engine in ["--engine namespaces", "--engine landlock"] {
            assert_stopped(&Host::new(), &format!("{engine} --network host"), engine, probe);
        }
    });
}
