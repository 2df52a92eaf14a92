//! Tools keep the user's settings, less their secrets.

use super::Scripts;
use crate::network::mock::{Authority, Server, reply};
use crate::support::{CANARY, Host, add_hosts, in_private_network, tools_dir};

const REGISTRY: &str = "https://packages.corp.test";

/// A home whose tools all use `url`, with a login in each way that they allow.
fn with_registry(url: &str) -> Host {
    let with_login = url.replace("://", &format!("://ada:{CANARY}@"));
    let npmrc = format!(
        "\u{feff}; old: {CANARY}\r\nregistry={url}/npm/\r\n//{}/npm/:_authToken={CANARY}\r\ncache=/srv/cache\r\n",
        url.split_once("://").unwrap().1
    );
    let cargo = format!(
        "[source.crates-io]\nreplace-with = 'corp'\n[registries.corp]\nindex = 'sparse+{url}/cargo/'\ntoken = '{CANARY}'\n"
    );
    let maven = format!(
        "<settings xmlns='http://maven.apache.org/SETTINGS/1.0.0'><!-- {CANARY} -->
        <servers><server><id>corp</id><username>ada</username><password>{CANARY}</password></server></servers>
        <mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>{url}/maven</url></mirror></mirrors></settings>"
    );
    Host::new()
        .file("home/.npmrc", npmrc)
        .file("home/.yarnrc.yml", format!("npmRegistryServer: {url}/yarn\nnpmAuthToken: {CANARY}\n"))
        .file("home/.config/pip/pip.conf", format!("[global]\nindex-url = {with_login}/pip/\n"))
        .file("home/dotfiles/uv.toml", format!("[[index]]\nurl = '{with_login}/uv/'\ndefault = true\n"))
        .link("home/.config/uv/uv.toml", "../../dotfiles/uv.toml")
        .file("home/.config/go/env", format!("GOPROXY={url}/go\nGOSUMDB=off\n"))
        .file("home/.bunfig.toml", format!("[install]\nregistry = {{ url = '{url}/bun/', token = '{CANARY}' }}\n"))
        .file("home/.condarc", format!("channels:\n  - {url}/conda/t/{CANARY}/main\n"))
        .file("home/.cargo/config.toml", cargo)
        .file("home/.m2/settings.xml", maven)
}

fn with_managers(host: Host) -> Host {
    let [managers, cargo] = ["managers/bin", "work/rust/.cargo/bin"].map(|bin| tools_dir().join(bin));
    let path = format!("{}:{}:/usr/local/bin:/usr/bin:/bin", managers.display(), cargo.display());
    host.env("PATH", path).env("RUSTUP_HOME", tools_dir().join("work/rust/.rustup"))
}

#[test]
fn every_registry_enters_and_no_login_does() {
    let host = with_registry(REGISTRY).env("UV_INDEX", format!("https://{CANARY}@packages.corp.test/extra"));
    let script = "cd; cat .npmrc .yarnrc.yml .config/pip/pip.conf .config/uv/uv.toml .config/go/env .cargo/config.toml \
        .m2/settings.xml .bunfig.toml .condarc; env";
    host.outside(script).prints(CANARY);
    for flags in ["", "--role builder", "--base host", "--engine landlock", "--engine mounts"] {
        let run = host.inside(flags, script);
        run.succeeds().never_prints("/srv/cache");
        for tool in ["npm", "yarn", "pip", "uv", "go", "cargo", "maven", "bun", "conda", "extra"] {
            run.prints(&format!("{REGISTRY}/{tool}")).never_prints(CANARY);
        }
    }
    host.inside("", "true").says_nothing();
    host.inside("--allow-host packages.corp.test", "true").says("the logins in").says(".npmrc");
    host.inside("--allow-credential ~/.npmrc", "cat ~/.npmrc").prints(CANARY);
    host.inside("--deny-read ~/.npmrc", "cat ~/.npmrc").fails().never_prints(REGISTRY);
    host.inside("", "echo fund=false >>~/.npmrc").succeeds();
    assert!(!host.read("home/.npmrc").contains("fund"));
}

#[test]
fn a_reference_to_a_token_stays_only_if_the_token_is_brokered() {
    let host = Host::new().file("home/.npmrc", "registry=${URL}\n//a.test/:_authToken=${NPM_TOKEN}\n");
    let host = host.env("URL", REGISTRY).env("NPM_TOKEN", CANARY);
    host.run("-- cat ~/.npmrc").prints_exactly(&format!("registry={REGISTRY}\n"));
    host.run("--secret NPM_TOKEN=a.test -- cat ~/.npmrc").prints("_authToken=${NPM_TOKEN}").says_nothing();
}

#[test]
fn settings_that_cannot_be_copied_never_lead_to_the_public_registry() {
    let host = Host::new().file("home/.cargo/config.toml", format!("token = '{CANARY}"));
    host.run("-- cat ~/.cargo/config.toml").prints("could not read").says("not valid TOML").never_prints(CANARY);

    let host = Host::new().file("home/.npmrc", "fund=false\n".repeat(100_000));
    host.run("--network host -- true").refuses("may name a private registry");
    host.run("--network host --deny-read ~/.npmrc -- true").succeeds();
}

#[test]
fn settings_that_a_run_can_write_bring_nothing_in() {
    let host = Host::new().file("home/private", format!("a={CANARY}")).dir("other").env("PRIVATE", CANARY);
    let host = host.link("home/.npmrc", "../work/npmrc").file("work/npmrc", "a=${PRIVATE}\n");
    host.run("-- cat ~/.npmrc").prints("a=").never_prints(CANARY);
    host.outside("ln -sf ../home/private npmrc");
    host.outside("cat ~/.npmrc").prints(CANARY);
    host.run("-- cat ~/.npmrc").never_prints(CANARY).says("is left out");
    host.run("--workspace ../other -- cat ~/.npmrc").never_prints(CANARY).says("is left out");
}

#[test]
fn a_companys_certificate_is_trusted_in_every_network_mode() {
    in_private_network(&[], || {
        let authority = Authority::new();
        add_hosts("203.0.113.7 packages.corp.test");
        Server::saying("203.0.113.7:443", authority.certify(&["packages.corp.test"]), "hello");
        let host = Host::new().file("home/certs/ca.pem", format!("{}{CANARY}\n", authority.pem()));
        let (script, file) = (format!("curl -sS {REGISTRY}; cat $SSL_CERT_FILE"), host.path("home/certs/ca.pem"));
        host.inside("--network host", &script).fails();
        let host = host.env("SSL_CERT_FILE", file);
        for flags in
            ["--network host", "--network public", "--allow-host *.corp.test", "--network host --engine landlock"]
        {
            host.inside(flags, &script).succeeds().prints("hello").never_prints(CANARY);
        }
    });
}

#[test]
fn the_proxy_passes_on_the_hosts_network_without_its_password() {
    let host = Host::new().env("https_proxy", format!("http://ada:{CANARY}@proxy.corp.test:3128"));
    host.run("--network host -- printenv https_proxy").prints_exactly("http://proxy.corp.test:3128\n");
}

#[test]
fn git_keeps_its_aliases_and_its_editor() {
    let host = Host::new().executable("home/bin/edit", "#!/bin/sh\necho edited >\"$1\"\n").repository();
    let path = format!("{}:/usr/bin:/bin", host.path("home/bin").display());
    let host = host.env("PATH", path).env("EDITOR", "edit").env("VISUAL", "code --wait");
    host.outside("git config --global alias.last 'log -1 --format=%s'");
    host.inside("", "git commit -q --allow-empty; git last").prints_exactly("edited\n").says_nothing();
    host.inside("--deny-read ~/.gitconfig", "git last").fails().says("aliases and editor are left out");

    host.outside(&format!("git config --global alias.ci '!echo --token {CANARY}'; git ci")).prints(CANARY);
    host.inside("", "git ci").succeeds().never_prints(CANARY).says("alias.ci");
}

#[test]
fn global_git_hooks_block_inside_too_or_the_run_is_refused() {
    let host = Host::new().repository().executable("home/dotfiles/check", "#!/bin/sh\necho blocked; exit 1\n");
    let host = host.link("home/hooks/pre-commit", "../dotfiles/check").file("home/dotfiles/other", CANARY);
    host.outside("git config --global core.hooksPath '~/hooks'");
    let commit = "git commit --allow-empty -m two";
    host.shell(commit).fails().says("blocked");
    for flags in ["", "--engine landlock", "--base host"] {
        host.inside(flags, commit).fails().says("blocked");
    }
    host.inside("", "cat ~/dotfiles/other || echo >>~/hooks/pre-commit").fails().never_prints(CANARY);
    host.inside("--deny-read ~/dotfiles", commit).refuses("would skip your global hooks");
}

#[test]
fn a_repositorys_hook_that_is_out_of_view_gets_a_note_whose_flag_works() {
    let host = Host::new().executable("work/scripts/check", "#!/bin/sh\necho blocked; exit 1\n").repository();
    host.outside("git worktree add -q ../linked; ln -s ../../scripts/check .git/hooks/pre-commit");
    let commit = "git commit -q --allow-empty -m two";
    host.run("-- true").succeeds().says_nothing();
    let host = host.cwd("linked");
    let skipped = host.inside("", commit);
    let flag = skipped.succeeds().says("git will skip").stderr.split_once("use ").unwrap().1.trim();
    host.inside(flag, commit).fails().says("blocked");
}

#[test]
fn a_repositorys_hooks_path_shows_nothing() {
    let host = Host::new().repository().file("home/private/file", CANARY);
    host.outside("git config core.hooksPath ~/private");
    host.inside("", "cat ~/private/file").fails().never_prints(CANARY);
}

#[test]
#[ignore = "second tier: needs the package managers"]
fn real_package_managers_ask_the_private_registry() {
    in_private_network(&[], || {
        let server = Server::start("127.0.0.1:0", None, |_, stream| reply(stream, 404, "application/json", "{}"));
        let host = with_managers(with_registry(&format!("http://127.0.0.1:{}", server.port)))
            .file("work/Cargo.toml", "[package]\nname = 'a'\nedition = '2021'\n[dependencies]\nwidget = '1'\n")
            .file("work/src/lib.rs", "");
        let script = "npm view widget & pnpm view gadget & /usr/bin/python3 -m pip download widget &
            echo widget | uv pip compile --python /usr/bin/python3 - & go list -m corp.test/widget@latest &
            cargo fetch & mvn -B corp:widget:1:run; wait";
        let run = host.inside(&format!("--host-port {}", server.port), &format!("set +e; {script}"));
        let requests = server.requests();
        for path in ["npm/widget", "npm/gadget", "pip/widget", "uv/widget", "go/corp.test", "cargo/", "maven/corp"] {
            let asked = requests.iter().any(|request| request.target[1..].starts_with(path));
            assert!(asked, "no request for {path}\n{}\n{}", run.stdout, run.stderr);
        }
        assert!(requests.iter().all(|request| request.header("authorization").is_empty()));
    });
}

#[test]
#[ignore = "second tier: needs the package managers"]
fn pnpm_goes_on_with_the_hosts_store_and_leaves_it_unchanged() {
    in_private_network(&[], || {
        let host = with_managers(Host::new()).dir("home/.local/share/pnpm").dir("work/web");
        let pnpm_home = host.path("home/.local/share/pnpm");
        let path = format!("{}:{}", pnpm_home.display(), host.shell("printf %s $PATH").stdout);
        let host = host.env("PNPM_HOME", pnpm_home).env("PATH", path);
        host.outside(
            r#"cd web; mkdir package; echo {} >package.json
            for name in one two; do
                echo "{\"name\": \"$name\", \"version\": \"1.0.0\"}" >package/package.json; tar czf $name.tgz package
            done
            pnpm add --offline ./one.tgz"#,
        );
        let store = || host.outside("find $PNPM_HOME | sort").stdout;
        let before = store();
        for flags in ["", "--policy dev --network none"] {
            let script = "cd web; pnpm add --offline ./two.tgz; ls node_modules; pnpm remove two";
            host.inside(flags, script).succeeds().prints("one\ntwo\n");
        }
        assert!(store() == before && !host.has("work/.pnpm-store"));
    });
}

#[test]
#[ignore = "second tier: needs jj and fakeroot"]
fn jj_knows_the_user_and_fakeroot_pretends() {
    let host = with_managers(Host::new().repository())
        .file("home/.config/jj/config.toml", "[user]\nname = 'Ada'\nemail = 'ada@example.com'\n");
    host.outside("jj git init --colocate");
    let script = "jj commit -m work; jj log --no-graph -r @- -T 'committer.email()'; touch a
        fakeroot sh -ec 'install -o daemon a b; stat -c \" %U\" b'";
    host.inside("", script).succeeds().prints_exactly("ada@example.com daemon\n");
    host.outside(script).prints_exactly("ada@example.com daemon\n");
}

#[test]
#[ignore = "second tier: needs libnss-extrausers, ssh and Java"]
fn a_user_whom_only_a_name_service_knows_has_a_name() {
    let host = Host::new().file("nsswitch.conf", "passwd: files extrausers\ngroup: files extrausers\n");
    host.write("users/passwd", format!("ada:{CANARY}:4321:4321:Ada:{}:/bin/sh\n", host.path("home").display()));
    host.write("empty", "");
    let setup = "mount --bind $ROOT/empty /etc/passwd; mount --bind $ROOT/nsswitch.conf /etc/nsswitch.conf
        mount --bind $ROOT/users /var/lib/extrausers";
    let script = "whoami; ssh -G x | grep ^user\\ ; java -XshowSettings:properties -version 2>&1 | grep user.home";
    let as_ada = |script| host.spawn_unshared("--map-user 4321 --map-group 4321 --keep-caps", setup, script).wait();
    let outside = as_ada(script);
    outside.succeeds().prints("ada\nuser ada\n");
    host.write("work/script", format!("{script}; ! grep {CANARY} /etc/passwd"));
    as_ada("$SR -- sh -e script").succeeds().prints_exactly(&outside.stdout);
}

#[test]
fn a_switch_with_no_value_is_kept_and_a_pasted_token_is_not() {
    let host = Host::new().file("home/.npmrc", format!("ignore-scripts\n{CANARY}\n"));
    host.run("-- cat ~/.npmrc").prints_exactly("ignore-scripts\n");
}

#[test]
fn java_gets_our_options_in_front_of_those_that_are_set() {
    in_private_network(&[], || {
        let host = Host::new().file("jdk/lib/security/cacerts", "").env("TOKEN", CANARY);
        let flags = "--engine landlock --secret TOKEN=a.test --env JAVA_TOOL_OPTIONS=-Xmx1g";
        let run = host.shell(&format!("JAVA_HOME=$ROOT/jdk $SR {flags} -- printenv JAVA_TOOL_OPTIONS"));
        run.prints("-Djavax.net.ssl.trustStore=").prints("/tmp -Xmx1g");
    });
}
