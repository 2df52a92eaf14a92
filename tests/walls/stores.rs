//! Credential stores, in each place where their tools keep them.

use crate::support::{CANARY, Host, Scripts};

/// The file is hidden under `--base host`, and can be shown on purpose.
#[track_caller]
fn assert_hidden(host: &Host, file: &str) {
    let read = format!("cat '{}'", host.path(file).display());
    host.inside("--base host --allow-read \"$ROOT\"", &read).fails().never_prints(CANARY);
    host.inside(&format!("--allow-credential \"$ROOT/{file}\""), &read).prints(CANARY);
}

#[test]
fn stores_in_the_home() {
    for name in
        [".config/github-copilot/apps.json", ".composer/auth.json", ".local/share/gem/credentials", ".dockercfg"]
    {
        let file = format!("home/{name}");
        assert_hidden(&Host::new().file(&file, CANARY), &file);
    }
}

#[test]
fn a_variable_may_hold_a_list_a_relative_path_or_a_tilde() {
    let host = Host::new().file("a/first", CANARY).file("work/second", CANARY).file("home/third", CANARY);
    let list = format!("{}::second:~/third", host.path("a/first").display());
    let host = host.env("KUBECONFIG", list).env("COMPOSER_HOME", "../php").file("php/auth.json", CANARY);
    for file in ["a/first", "work/second", "home/third", "php/auth.json"] {
        assert_hidden(&host, file);
    }
}

#[test]
fn a_variable_that_names_the_workspace_or_no_file_stops_no_run() {
    for (variable, value) in
        [("DOCKER_CONFIG", "."), ("HELM_CONFIG_HOME", ".."), ("HISTFILE", "/dev/null"), ("KUBECONFIG", ":")]
    {
        Host::new().env(variable, value).inside("", "touch made; echo x >/dev/null").succeeds();
    }
    Host::new().env("DOCKER_CONFIG", ".").inside("", "true").says("DOCKER_CONFIG").says("not hidden");
}

#[test]
fn a_projects_own_history_and_npm_settings_are_ordinary_files() {
    let host = Host::new().file("work/.hist", "typed").file("work/.npmrc", "save-exact=true").file("far/hist", CANARY);
    let host = host.env("HISTFILE", ".hist").env("NPM_CONFIG_USERCONFIG", ".npmrc").env("PSQL_HISTORY", "../far/hist");
    host.inside("", "cat .hist .npmrc").succeeds().prints_exactly("typedsave-exact=true");
    assert_hidden(&host, "far/hist");
    assert_hidden(&host.file("work/.npmrc", format!("//registry.test/:_authToken={CANARY}")), "work/.npmrc");
}

#[test]
fn settings_are_a_store_only_if_they_hold_a_credential() {
    for (name, plain, secret) in [
        (
            ".config/pip/pip.conf",
            "[global]\nindex-url = https://mirror.example/simple\n",
            "extra-index-url = https://me:",
        ),
        (".gitconfig", "[user]\nemail = a@example.com\nsigningkey = 0123456789ABCDEF\n", "[github]\ntoken = "),
    ] {
        let file = format!("home/{name}");
        let host = Host::new().file(&file, plain);
        host.inside("--base host --allow-read ~", &format!("cat ~/{name}")).prints_exactly(plain);
        host.write(&file, format!("{plain}{secret}{CANARY}@example.com\n"));
        // A copy without the secret may stand in for it.
        let script = format!("echo started; cat ~/{name}");
        host.outside(&script).prints(CANARY);
        host.inside("--base host --allow-read ~", &script).prints("started").never_prints(CANARY);
    }
}
