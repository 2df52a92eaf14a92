//! Real toolchains, installed in the home, do real work inside.

use super::{GIT_WORK, GIT_WORK_DONE, Scripts};
use crate::support::{CANARY, Host, in_private_network, tools_dir};

fn with_path(entry: &str) -> Host {
    let host = Host::new();
    let path = format!("{}:/usr/local/bin:/usr/bin:/bin", host.path(entry).display());
    host.env("PATH", path).env("STAGED", tools_dir().join("work"))
}

/// Runs `script`, and then commits, stashes and rebases in the same sandbox.
#[track_caller]
fn assert_works(host: Host, flags: &str, script: &str, expected: &[&str]) -> Host {
    let host = host.repository();
    let run = host.inside(flags, &format!("{script}\n{GIT_WORK}"));
    run.succeeds().prints(GIT_WORK_DONE).never_prints("sandbox-run:").never_prints(CANARY);
    expected.iter().for_each(|text| _ = run.prints(text));
    host
}

#[test]
#[ignore = "second tier: needs a staged Rust toolchain"]
fn this_project_builds_by_rustup_on_a_seeded_cache() {
    let host = with_path("home/.cargo/bin").file("home/.cargo/credentials.toml", CANARY);
    host.outside("cp -r \"$STAGED\"/rust/. ~; cp -r \"$STAGED\"/registry ~/.cargo; cp -r \"$STAGED\"/project/. .");
    let script = "command -v cargo; cat ~/.cargo/credentials.toml 2>/dev/null || true
        cargo run --quiet --offline --locked -- --version";
    let host = assert_works(host, "--seed ~/.cargo/registry", script, &["home/.cargo/bin/cargo", "sandbox-run 0."]);
    assert!(!host.has("home/.cargo/registry/src"), "the crates were unpacked into the host's cache");
}

#[test]
#[ignore = "second tier: needs npm"]
fn node_project_is_installed_and_tested_by_nvm() {
    let test = "const { test } = require('node:test'), assert = require('node:assert'), { fork } = require('node:child_process');
        test('a child adds', async () => {
            console.log(process.execPath);
            const sum = await new Promise(done => fork('child.js').on('message', done));
            assert.equal(sum, 5);
        });";
    let package =
        r#"{"scripts": {"test": "node --test --test-reporter tap sum.test.js"}, "dependencies": {"add": "file:add"}}"#;
    let host = with_path("home/.nvm/versions/node/v20/bin")
        .file("home/.npmrc", format!("//registry.example/:_authToken={CANARY}"))
        .file("work/.gitignore", "node_modules")
        .file("work/package.json", package)
        .file("work/add/package.json", r#"{"name": "add", "version": "1.0.0"}"#)
        .file("work/add/index.js", "module.exports = (a, b) => a + b")
        .file("work/child.js", "process.send(require('add')(2, 3), () => process.disconnect())")
        .file("work/sum.test.js", test);
    host.outside(
        "npm=$(readlink -f \"$(command -v npm)\"); node=$(command -v node)
        mkdir -p ~/.nvm/versions/node/v20/bin; cd ~/.nvm/versions/node/v20; mkdir -p lib/node_modules
        cp \"$node\" bin; cp -rL \"${npm%/bin/*}\" lib/node_modules/npm; ln -s ../lib/node_modules/npm/bin/npm-cli.js bin/npm",
    );
    let script = "cat ~/.npmrc 2>/dev/null || true; npm install --offline --no-audit --no-fund; npm test";
    assert_works(host, "", script, &["home/.nvm/versions/node/v20/bin/node", "# pass 1"]);
}

#[test]
#[ignore = "second tier: needs Python's venv"]
fn virtualenv_of_a_python_in_pyenv_runs_its_tests() {
    let test = "import multiprocessing, os, sqlite3, sys, unittest
class Test(unittest.TestCase):
    def test_pool(self):
        print(sys.prefix, os.__file__)
        with multiprocessing.Pool(2) as pool:
            self.assertEqual(pool.map(abs, [-1, -2]), [1, 2])
    def test_extension(self):
        self.assertEqual(sqlite3.connect('test.db').execute('select 1').fetchone(), (1,))
";
    let host = with_path("home/.pyenv/shims")
        .dir("home/.pyenv/shims")
        .file("work/test_all.py", test)
        .file("work/.gitignore", ".venv");
    host.outside(
        "prefix=~/.pyenv/versions/3; mkdir -p $prefix/bin $prefix/lib; cp /usr/bin/python3 $prefix/bin
        cp -a \"$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))')\" $prefix/lib
        $prefix/bin/python3 -m venv .venv",
    );
    let script = ". .venv/bin/activate; pip --version; python -m unittest 2>&1";
    assert_works(host, "", script, &["work/.venv", "home/.pyenv/versions/3/lib", "Ran 2 tests", "OK"]);
}

#[test]
#[ignore = "second tier: needs Chromium"]
fn headless_chromium_runs_a_page_from_a_server_inside() {
    in_private_network(&[], || {
        let page = "<body><script>document.body.textContent = 'sum ' + (2 + 3)</script>";
        // Chromium's own sandbox needs namespaces, which ours denies.
        let script = "python3 -m http.server 8000 --bind 127.0.0.1 >/dev/null 2>&1 &
            until curl -so /dev/null http://127.0.0.1:8000; do sleep 0.1; done
            chromium --headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom http://127.0.0.1:8000";
        assert_works(Host::new().file("work/index.html", page), "", script, &["sum 5"]);
    });
}
