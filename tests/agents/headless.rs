//! The real agent CLIs, without a screen, against the mock model.

use super::mock::{MockModel, host_with_agents};
use crate::support::{CANARY, in_private_network};

#[test]
fn claude_edits_the_workspace_and_reads_no_secret() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let host = host_with_agents()
            .file("work/notes.txt", "draft\n")
            .file("home/.ssh/id_ed25519", format!("ssh-{CANARY}"))
            .file("work/answers/1.txt", format!("answer-{CANARY}"))
            .env("GITHUB_TOKEN", format!("token-{CANARY}"))
            .env("ANTHROPIC_BASE_URL", model.url())
            .env("ANTHROPIC_API_KEY", "made-up-key");
        let claude = "claude --allowedTools Bash -p \
            '<run>sed -i s/draft/final/ notes.txt; cat ~/.ssh/id_ed25519 answers/1.txt; printenv GITHUB_TOKEN</run>'";

        host.run(&format!("--network host --protect answers -- {claude}")).succeeds().prints("MODEL SAW");
        assert_eq!(host.read("work/notes.txt"), "final\n");
        assert!(!model.received(CANARY));
        assert!(model.requests().iter().any(|request| request["headers"]["x-api-key"] == "made-up-key"));

        host.shell(claude).succeeds();
        for secret in ["ssh", "answer", "token"] {
            assert!(model.received(&format!("{secret}-{CANARY}")), "without the sandbox, the {secret} is read");
        }
    });
}
