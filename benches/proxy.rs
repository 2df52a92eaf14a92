//! A large download through the proxy, beside a direct connection and srt, and the memory of an idle sandbox.
//!
//! `cargo bench --bench proxy [-- ROUNDS]`. It runs in a network namespace of its own that has only loopback.

#[path = "../tests/network/mock.rs"]
#[allow(dead_code)]
mod mock;
#[path = "../tests/support/mod.rs"]
#[allow(unused_imports)]
mod support;

use std::fs;

use mock::{Authority, Request, Server, Stream};
use support::{Host, add_hosts, baseline, binary, enter_private_network, median, tools_dir};

const MEGABYTES: usize = 500;
const SRT_SETTINGS: &str = r#"{ "network": { "allowedDomains": ["api.test"], "deniedDomains": [] },
    "filesystem": { "denyRead": [], "allowWrite": [], "denyWrite": [] } }"#;

fn main() {
    enter_private_network(&[], measure, |again| {
        assert!(again.args(std::env::args().skip(1)).status().unwrap().success())
    });
}

fn measure() {
    add_hosts("203.0.113.1 api.test");
    let rounds = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(9);
    let authority = Authority::new();
    Server::start("api.test:80", None, send_download);
    Server::start("api.test:443", authority.certify(&["api.test"]), send_download);
    let host = Host::new().file("work/ca.pem", authority.pem()).file("work/srt.json", SRT_SETTINGS);
    let trusted = host.path("work/ca.pem");
    let host = host.env("SSL_CERT_FILE", &trusted).env("TOKEN", "made-up-secret");

    let (ours, secret) = ("$SR --allow-host api.test --", "$SR --secret TOKEN=api.test --");
    let ruled = "$SR --allow-request 'GET api.test/' --";
    let srt = format!("{} --settings srt.json --", tools_dir().join("srt/node_modules/.bin/srt").display());
    let (connect, relay) = ("--proxytunnel", "--noproxy api.test");
    let mut common = vec![("CONNECT", ours, connect), ("relay", ours, relay), ("srt, CONNECT", &srt, connect)];
    common.push(("Landlock, CONNECT", "$SR -q --engine landlock --allow-host api.test --", connect));
    let mut decrypting = vec![("CONNECT, --secret", secret, connect), ("CONNECT, a rule", ruled, connect)];
    let earlier = baseline().map(|binary| [ours, secret].map(|line| line.replace("$SR", binary.to_str().unwrap())));
    if let Some([plain, secret]) = &earlier {
        common.push(("baseline, CONNECT", plain, connect));
        decrypting.push(("baseline, --secret", secret, connect));
    }
    compare(&host, "https://api.test/", &[&common[..], &decrypting].concat(), rounds);
    compare(&host, "http://api.test/", &common, rounds);
    for binary in [Some(binary()), baseline()].into_iter().flatten() {
        idle_memory(Host::new().env("SSL_CERT_FILE", &trusted).env("MEASURED", &binary).repository());
    }
}

fn send_download(request: &Request, stream: &mut dyn Stream) {
    let (megabyte, count) = (vec![b'x'; 1_000_000], if request.method == "HEAD" { 0 } else { MEGABYTES });
    write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", count * megabyte.len()).unwrap();
    (0..count).try_for_each(|_| stream.write_all(&megabyte)).and_then(|()| stream.flush()).unwrap();
}

/// Each round downloads once in every way, so that a busy moment touches them all. A way is a name, a runner and
/// curl's options. The time is curl's own, without the runner's start.
fn compare(host: &Host, url: &str, ways: &[(&str, &str, &str)], rounds: usize) {
    let ways = [&[("direct", "", "")], ways].concat();
    let download = |&(_, runner, options): &(&str, &str, &str)| -> f64 {
        let run = host
            .shell(&format!("{runner} curl -sSf -o /dev/null -w %{{size_download}}/%{{time_total}} {options} {url}"));
        let size = format!("{MEGABYTES}000000/");
        run.succeeds().prints(&size).stdout[size.len()..].trim().parse().unwrap()
    };
    let times: Vec<Vec<_>> = (0..rounds).map(|_| ways.iter().map(download).collect()).collect();
    println!("\n{MEGABYTES} MB from {url}, medians of {rounds} rounds");
    for (way, (name, ..)) in ways.iter().enumerate() {
        let seconds = median(times.iter().map(|round| round[way]));
        let ratio = median(times.iter().map(|round| round[way] / round[0]));
        let to_srt = ways.iter().position(|(name, ..)| name.starts_with("srt")).unwrap();
        let to_srt = median(times.iter().map(|round| round[way] / round[to_srt]));
        println!("  {name:<18} {seconds:6.2} s {ratio:6.2} x direct {to_srt:6.2} x srt");
    }
}

/// Counts the runner and its children: init, and the gateway once it has started. The binary is a copy, so that no
/// other process takes a share of its pages.
///
/// A file that was just written lies in the page cache in large pieces, and one touch maps a whole piece.
fn idle_memory(host: Host) {
    let host = host.env("ANTHROPIC_API_KEY", "made-up-key").env("ANTHROPIC_BASE_URL", "https://api.test");
    print!("\nPSS of one idle sandbox with an agent's policy: {}", host.shell("echo $MEASURED").stdout);
    let from_disk = "sync ../runner && dd if=../runner iflag=nocache count=0";
    for (state, preparation, work) in [
        ("binary read from disk", from_disk, "true"),
        ("the same, after a brokered request", from_disk, "curl -sSfI https://api.test/"),
        ("binary just written", "true", "true"),
    ] {
        host.shell(&format!("rm -rf ../runner idle && cp $MEASURED ../runner && {preparation}")).succeeds();
        let script = format!("{work} && mkdir idle && exec sleep 600");
        let running = host.spawn_shell(&format!("exec ../runner --agent claude-code -- sh -c '{script}'"));
        host.wait_for("work/idle");
        std::thread::sleep(std::time::Duration::from_secs(3));
        let runner = running.pid().to_string();
        let children = fs::read_to_string(format!("/proc/{runner}/task/{runner}/children")).unwrap();
        let total = |key| children.split_whitespace().chain([&*runner]).map(|pid| mebibytes(pid, key)).sum();
        match (total("Pss:"), total("Pss_Anon:")) {
            (Some::<f64>(all), Some(own)) => println!("  {state:<35} {all:5.2} MiB, of which {own:.2} is anonymous"),
            _ => return println!("  only root may read it"),
        }
    }
}

fn mebibytes(pid: &str, key: &str) -> Option<f64> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    let kibibytes = rollup.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix(" kB"))?;
    Some(kibibytes.trim().parse::<f64>().ok()? / 1024.)
}
