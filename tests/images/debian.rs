//! Real work on a root that debootstrap has made.

use super::{fingerprint, layers, sh};
use crate::agents::FIND_SECRETS;
use crate::agents::mock::{MockModel, host_with_agents};
use crate::support::{Host, in_private_network, is_root, tools_dir, word};

const INSTALL: &str = "echo 'deb [trusted=yes] file:/packages ./' > /etc/apt/sources.list
    apt-get update -qq; apt-get install -y -qq hello libutempter0 > /dev/null; hello";

/// A wheel is a zip file.
const PIP: &str = "cd /tmp; mkdir a-1.dist-info; echo 'print(\"installed\")' > a.py; : > a-1.dist-info/RECORD
    printf 'Metadata-Version: 2.1\\nName: a\\nVersion: 1\\n' > a-1.dist-info/METADATA
    printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n' > a-1.dist-info/WHEEL
    python3 -m zipfile -c a-1-py3-none-any.whl a.py a-1.dist-info; cd /
    python3 -m venv --without-pip /opt/venv; pip=$(echo /usr/share/python-wheels/pip-*.whl)/pip
    /opt/venv/bin/python $pip install -q --no-index /tmp/*.whl; /opt/venv/bin/python -m a";

fn with_debian(host: Host) -> Host {
    let images = tools_dir().join("images");
    assert!(images.join("installed").exists(), "the Debian root is missing: run scripts/install-test-tools");
    host.env("IMAGES", images)
}

#[test]
#[ignore = "second tier: needs a Debian image"]
fn apt_and_pip_install_on_roots_image_and_on_ones_own() {
    let host = with_debian(Host::new());
    let mut images = vec!["$IMAGES/debian"];
    if !is_root() {
        host.shell("cp -a $IMAGES/debian ../own").succeeds();
        images.push("../own");
    }
    for image in images {
        let (flags, before) = (format!("--rootfs {image} --uid 0"), fingerprint(&host, image));
        let run = sh(&host, &format!("{flags} --mount $IMAGES/packages:/packages"), &format!("{INSTALL}; {PIP}"));
        run.succeeds().prints_exactly("Hello, world!\ninstalled\n");
        host.run(&format!("{flags} -- hello")).exits(127);
        assert_eq!((fingerprint(&host, image), layers(&host)), (before, 0));
    }
}

#[test]
#[ignore = "second tier: needs a Debian image"]
fn eight_runs_share_the_root_at_once() {
    let host = with_debian(Host::new());
    let before = fingerprint(&host, "$IMAGES/debian");
    let start = |number| {
        let script = format!(
            "echo {number} > /etc/debian_version; rm /usr/bin/perl; : > {number}
            until [ -e go ]; do sleep 0.2; done; cat /etc/debian_version"
        );
        host.spawn(&format!("--rootfs $IMAGES/debian --uid 0 -- sh -ec {}", word(&script)))
    };
    let runs = Vec::from_iter((0..8).map(start));
    (0..8).for_each(|number| host.wait_for(&format!("work/{number}")));
    host.write("work/go", "");
    for (number, run) in runs.into_iter().enumerate() {
        run.wait().succeeds().prints_exactly(&format!("{number}\n"));
    }
    assert_eq!((fingerprint(&host, "$IMAGES/debian"), layers(&host)), (before, 0));
}

#[test]
#[ignore = "second tier: needs a Debian image and the agent CLIs"]
fn the_hosts_agents_complete_a_tool_call() {
    in_private_network(&[], || {
        let model = MockModel::as_the_makers();
        let probe = format!("command -v git node; {}; : > /usr/new && echo done", FIND_SECRETS.replace(" /run", ""));
        for (variable, agent) in
            [("ANTHROPIC_API_KEY", "claude --dangerously-skip-permissions -p"), ("CODEX_API_KEY", "codex exec")]
        {
            let host = with_debian(model.trusted_by(host_with_agents())).env(variable, "real-key-0123456789");
            let host = host.file("work/probe", format!("exec > found; {probe}")).repository();
            let run = host.run(&format!("--rootfs $IMAGES/debian --uid 0 -- {agent} '<run>sh probe</run>'"));
            run.succeeds().prints("MODEL SAW");
            assert_eq!(host.read("work/found"), "done\n");
        }
        assert!(model.received("real-key-0123456789"));
    });
}
