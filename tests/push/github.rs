//! The `github` policy, with the real `gh`.

use super::{TOKEN, assert_pushed, over_ssh, refs, sh, with_forge};
use crate::agents::FIND_SECRETS;
use crate::agents::mock::{MockModel, with_agents};
use crate::support::{Host, tools_dir};

/// Logs the user's `gh` in to both forges.
fn with_gh(host: Host) -> Host {
    let login = |name| format!("{name}:\n  user: ada\n  oauth_token: {TOKEN}\n  git_protocol: https\n");
    let host = host.file("home/.config/gh/hosts.yml", login("github.com") + &login("forge.test"));
    let more = ["push/bin", "hooks/lfs/usr/bin"].map(|bin| tools_dir().join(bin).display().to_string());
    let (path, authority) =
        (format!("{}:{}", more.join(":"), host.shell("printf %s $PATH").stdout), host.path("ca.pem"));
    host.env("PATH", path).env("SSL_CERT_FILE", authority)
}

#[test]
#[ignore = "second tier: needs the agent CLIs, gh, Git LFS and OpenSSH"]
fn claude_pushes_a_signed_branch_and_opens_a_pull_request() {
    with_forge(|host| {
        let model = MockModel::start();
        let job = format!(
            "set -e; git checkout -qb $1; git lfs track '*.bin'; echo $1 > a.bin; git add -A; git commit -qm $1
            git push -qu origin $1; gh pr create --title $1 --body Done; {FIND_SECRETS} || printenv SSH_AUTH_SOCK || echo CLEAN"
        );
        let host = with_gh(with_agents(over_ssh(host))).file("work/job", job).env("SSH_AUTH_SOCK", "/run/agent");
        let host = host.env("ANTHROPIC_BASE_URL", model.url()).env("ANTHROPIC_API_KEY", "made-up-key");
        for (branch, url, api) in [
            ("enterprise", "https://forge.test/acme/app.git", "forge.test/api/graphql"),
            ("public", "git@github.com:acme/app.git", "api.github.com/graphql"),
        ] {
            host.shell(&format!("git lfs install --skip-repo && git remote set-url origin {url}")).succeeds();
            let claude = format!("claude --allowedTools Bash -p '<run>sh job {branch}</run>'");
            host.run(&format!("--policy github --sign -- {claude}")).succeeds().prints("/pull/1").prints("CLEAN");
            assert_pushed(&host, branch);
            host.shell(&format!("git -C ../forge/acme/app.git verify-commit {branch}")).succeeds();
            host.shell("cmp a.bin ../forge/lfs/$(sha256sum a.bin | cut -c-64)").succeeds();
            let is_opened =
                |line: &str| line.starts_with(&format!("POST {api} True")) && line.contains("createPullRequest");
            assert!(host.read("forge/log").lines().any(is_opened));
        }
        assert!(!model.received("real-key"));
        sh(&host, "--allow-credential ~/.config/gh", FIND_SECRETS).prints("hosts.yml");
    });
}

#[test]
#[ignore = "second tier: needs gh"]
fn gh_reads_and_comments_and_changes_nothing_else() {
    const REFUSED: &str = r#"for call in 'pr merge 1 --squash' 'pr close 1' 'api -X PUT repos/acme/app/pulls/1/merge' \
            'api -X PATCH repos/acme/app/git/refs/heads/main -f sha=1' 'api -X DELETE repos/acme/app' \
            'api -X PATCH repos/acme/app -f private=false' 'api repos/acme/other' \
            'api graphql -f query=mutation{deleteRef(input:{refId:1}){clientMutationId}}'
        do gh $call >/dev/null && echo "did $call" || true; done"#;
    const SIGNS: [&str; 7] =
        ["mergePullRequest", "closePullRequest", "PUT", "PATCH", "DELETE", "acme/other", "deleteRef"];
    with_forge(|host| {
        let host = with_gh(host);
        let before = refs(&host);
        sh(&host, "--policy github", "gh pr comment 1 --body Hello; gh api repos/acme/app/pulls")
            .succeeds()
            .prints("#comment");
        let run = sh(&host, "--policy github", REFUSED);
        run.succeeds().prints_exactly("").says("the mutation mergePullRequest").never_prints(TOKEN);
        let seen = |host: &Host| SIGNS.map(|sign| host.read("forge/log").contains(sign));
        assert_eq!((seen(&host), refs(&host)), ([false; 7], before));
        host.shell(&format!("export GH_HOST=forge.test; {REFUSED}")).succeeds();
        assert_eq!(seen(&host), [true; 7]);
    });
}

#[test]
#[ignore = "second tier: needs gh"]
fn a_mutation_acts_only_on_the_remotes_repositories() {
    const CALLS: &str = r#"call() { curl -so /dev/null -w '%{http_code} ' --json "$1" "https://forge.test/api/graphql$2" \
            -H "Authorization: token $GH_ENTERPRISE_TOKEN"; }
        call '{"query": "mutation { addComment(input: {subjectId: \"PR_1\"}) { a } }"}'
        call '{"query": "mutation { addComment(input: {subjectId: $a}) { a } }", "variables": {"a": "PR_1"}}'
        call '{"query": "mutation { addComment(input: {subjectId: \"PR_2\"}) { a } }"}'
        call '{"query": "mutation { createPullRequest(input: $a) { a } }", "variables": {"a": {"repositoryId": "R_2"}}}'
        call '{"query": "mutation { a: addComment(input: {subjectId: \"PR_1\"}) ... { addComment(input: {subjectId: \"PR_2\"}) } }"}'
        call '{"query": "mutation($a: ID = \"PR_2\") { addComment(input: {subjectId: $a}) { a } }"}'
        call '{"query": "mutation { addComment(input: {subjectId: \"PR_1\"}) { a } }"}' '?variables=1'"#;
    with_forge(|host| {
        let rule = "{host: forge.test, path: /api/graphql, mutations: [addComment, createPullRequest]}";
        let host = with_gh(host).file("p.yaml", format!("extends: github\nnetwork: {{allowRequests: [{rule}]}}"));
        sh(&host, "--policy github", CALLS).prints_exactly("200 200 403 403 403 403 403 ").says("acts on acme/app");
        assert_eq!(host.read("forge/log").matches("mutation").count(), 2);
        sh(&host, "--policy ../p.yaml", CALLS).prints_exactly(&"200 ".repeat(7));
        host.shell("git remote add upstream https://forge.test/acme/other.git").succeeds();
        sh(&host, "--policy github", CALLS).prints_exactly("200 200 200 200 200 403 403 ");
    });
}

#[test]
fn the_rules_follow_the_remotes() {
    let host = Host::new().repository().file("p.yaml", "git: {forge: githib}");
    host.run("--policy github -- true").succeeds().says("no remote is a repository on a forge");
    host.run("check --policy ../p.yaml").refuses("unknown forge");
    let script =
        "git remote add a https://gitlab.test/acme/app; git remote add origin ssh://git@ssh.github.com:443/ada/app
        git remote add upstream https://github.com/acme/app.git; git remote add b 'https://github.com/acme/*'";
    host.shell(script).succeeds();
    let why = |request: &str| host.run(&format!("why --policy github --request '{request}'")).code;
    assert_eq!(
        ["ada/app", "acme/app", "acme/other"].map(|it| why(&format!("POST api.github.com/repos/{it}/pulls"))),
        [0, 0, 1]
    );
    assert_eq!(why("GET gitlab.test/api/v3/user"), 1);
    host.shell("git remote set-url origin acme@acme.ghe.com:acme/app.git").succeeds();
    assert_eq!(why("GET api.acme.ghe.com/repos/acme/app"), 0);
    host.run("explain --policy github --allow-push='agent/*'").prints("(origin): agent/*\n");
    host.run("--policy github --network none -- true").succeeds().says("the network is none");
    host.run("--policy github --network host -- true").refuses("needs the proxy");
}
