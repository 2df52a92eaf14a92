//! `--allow-fetch`, `--allow-push`, `--sign` and the `github` policy, against a forge of the tests' own.

mod github;
mod outside;
mod refusals;
mod sign;
mod work;

use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use crate::network::clients::AS_KNOWN_USER;
use crate::network::mock::{Authority, listen};
use crate::support::{Host, Run, add_hosts, in_private_network, tools_dir};

const TOKEN: &str = "real-key-of-the-forge";
const NAMES: [&str; 4] = ["forge.test", "store.test", "github.com", "api.github.com"];
const HTTPS: &str = "https://forge.test/acme/app.git";
const SSH: &str = "git@forge.test:acme/app.git";

const SET_UP: &str = r#"set -e
git config --global credential.helper "$ROOT/bin/helper"
git config --global http.sslCAInfo "$ROOT/ca.pem"
git tag v1 && git branch old
git clone -q --bare . ../forge/acme/app.git && cp -r ../forge/acme/app.git ../forge/acme/other.git
git config -f ../forge/acme/app.git/config receive.advertisePushOptions true
git remote add origin ../forge/acme/app.git && git fetch -q && git branch -qu origin/main
git remote set-url origin https://forge.test/acme/app.git"#;

/// Runs `test` on a host whose workspace is a clone of `acme/app`, and whose credential helper has the forge's token.
pub fn with_forge(test: impl FnOnce(Host)) {
    in_private_network(&[], || {
        add_hosts(&format!("203.0.113.7 {}", NAMES.join(" ")));
        let authority = Authority::new();
        let host = Host::new().repository().dir("forge/lfs").file("forge/log", "").file("ca.pem", authority.pem());
        let helper = format!("#!/bin/sh\ntest $1 = get && printf 'username=ada\\npassword={TOKEN}\\n'");
        let host = host.executable("bin/helper", &helper).file("forge/server.pem", authority.server_pem(&NAMES));
        host.shell(SET_UP).succeeds();
        let mut python = host.command("setpriv");
        python.args(["--pdeathsig", "KILL", "python3", "-c", include_str!("forge.py"), TOKEN]);
        let mut server = python.current_dir(host.path("forge")).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(server.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        test(host);
        server.kill().and_then(|()| server.wait()).unwrap();
    });
}

/// Gives the user a key in `~/.ssh`. Each program in `known/` runs as a user who has a name.
fn with_key(host: Host) -> Host {
    let host = host.executable("as-user", AS_KNOWN_USER).dir("home/.ssh");
    let root = host.path("").display().to_string();
    host.write("passwd", format!("git:x:1000:1000::{root}forge:/bin/sh\n"));
    let host = ["ssh", "ssh-keygen"].iter().fold(host, |host, name| {
        host.executable(&format!("known/{name}"), &format!("#!/bin/sh\nexec {root}as-user /usr/bin/{name} \"$@\""))
    });
    let script = r#"set -e; ../known/ssh-keygen -q -t ed25519 -N '' -C real-key -f ~/.ssh/key
        echo "test@example.com $(cat ~/.ssh/key.pub)" > ../signers
        git config --global gpg.format ssh; git config --global user.signingKey '~/.ssh/key'
        git config --global gpg.ssh.program $ROOT/known/ssh-keygen
        git config --global gpg.ssh.allowedSignersFile $ROOT/signers"#;
    host.shell(script).succeeds();
    host
}

/// Makes `origin` lead to a real sshd.
fn over_ssh(host: Host) -> Host {
    let root = host.path("").display().to_string();
    let authenticate = format!(
        "#!/bin/sh\necho '{{\"href\": \"{HTTPS}/info/lfs\", \"header\": {{\"Authorization\": \"token {TOKEN}\"}}}}'"
    );
    let host = with_key(host).executable("forge/bin/git-lfs-authenticate", &authenticate);
    let server = format!(
        "HostKey {root}host-key\nAuthorizedKeysFile {root}home/.ssh/key.pub\nStrictModes no\nAcceptEnv GIT_PROTOCOL\n\
         SetEnv PATH={root}forge/bin:/usr/bin:/bin\nKexAlgorithms curve25519-sha256\nLogLevel QUIET\n"
    );
    host.write("sshd_config", server);
    let client = format!("IdentityFile {root}home/.ssh/key\nUserKnownHostsFile {root}home/.ssh/known_hosts\n");
    host.write("home/.ssh/config", client);
    let script = format!(
        r#"set -e; ../known/ssh-keygen -q -t ed25519 -N '' -f ../host-key
        echo "forge.test,github.com $(cat ../host-key.pub)" > ~/.ssh/known_hosts
        git config --global core.sshCommand "$ROOT/known/ssh -F ~/.ssh/config"; git remote set-url origin {SSH}"#
    );
    host.shell(&script).succeeds();
    listen("203.0.113.7:22", move |socket| {
        let mut sshd = Command::new(format!("{root}as-user"));
        sshd.arg(tools_dir().join("net/usr/sbin/sshd")).args(["-i", "-e", "-f", &format!("{root}sshd_config")]);
        sshd.stdin(OwnedFd::from(socket.try_clone().unwrap())).stdout(OwnedFd::from(socket)).status().unwrap();
    });
    host
}

/// Runs a script in a sandbox, up to its first error. It needs no quoting.
fn sh(host: &Host, flags: &str, script: &str) -> Run {
    host.run(&format!("{flags} -- sh -ec '{}'", script.replace('\'', r"'\''")))
}

/// Every ref of both repositories on the forge.
fn refs(host: &Host) -> String {
    host.shell("for name in app other; do git -C ../forge/acme/$name.git show-ref; done").succeeds().stdout.clone()
}

#[track_caller]
fn assert_pushed(host: &Host, branch: &str) {
    host.shell(&format!("test $(git rev-parse HEAD) = $(git -C ../forge/acme/app.git rev-parse {branch})")).succeeds();
}
