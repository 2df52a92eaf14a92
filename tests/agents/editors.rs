//! The recipes that link a sandboxed agent to an editor or the clipboard.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use super::mock::{MockModel, host_with_agents};
use super::screens::Terminal;
use crate::network::mock::Server;
use crate::support::{CANARY, Host, Scripts, binary, eventually, in_private_network};

fn with_recipes(host: Host) -> Host {
    let path = host.shell("printf %s $ROOT/bin:$PATH").stdout;
    host.executable("bin/claude-in-ide", include_str!("../../recipes/claude-in-ide"))
        .executable("bin/acp-agent", include_str!("../../recipes/acp-agent"))
        .executable("bin/paste-image", include_str!("../../recipes/paste-image"))
        .link("bin/sandbox-run", binary())
        .env("PATH", path)
}

#[test]
#[ignore = "second tier: needs the agent CLIs and tmux"]
fn claude_calls_the_editor_with_its_token() {
    in_private_network(&[], || {
        let (model, editor) = (MockModel::start(), Server::saying("127.0.0.1:0", None, ""));
        let host = with_recipes(host_with_agents());
        let work = host.path("work");
        let lock = json!({"pid": std::process::id(), "workspaceFolders": [work], "ideName": "Visual Studio Code", "transport": "ws", "authToken": CANARY});
        let state = json!({"hasCompletedOnboarding": true, "projects": {work.to_str().unwrap(): {"hasTrustDialogAccepted": true}}});
        let host = host
            .file(format!("home/.claude/ide/{}.lock", editor.port), lock.to_string())
            .file("home/.claude.json", state.to_string())
            .env("CLAUDE_CODE_SSE_PORT", editor.port.to_string())
            .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            .env("ANTHROPIC_BASE_URL", model.url())
            .env("ANTHROPIC_AUTH_TOKEN", "made-up");
        let terminal = Terminal::start(&host, "claude-in-ide");
        terminal.shows_after("", "❯");
        eventually("a call", || {
            editor.requests().iter().any(|it| it.header("x-claude-code-ide-authorization") == CANARY)
        });
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn gemini_completes_a_turn_for_an_acp_editor() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let host = with_recipes(host_with_agents())
            .env("GEMINI_API_KEY", "made-up")
            .env("GOOGLE_GEMINI_BASE_URL", model.url());
        let mut agent = host.command("acp-agent");
        agent.args("-- gemini --acp --yolo --skip-trust -m gemini-2.5-flash".split(' '));
        let mut agent = agent.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) =
            (agent.stdin.take().unwrap(), BufReader::new(agent.stdout.take().unwrap()).lines());
        let mut call = |method: &str, params: Value| {
            writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params})).unwrap();
            let mut messages = output.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
            let reply = messages.find(|message| message.get("id").is_some()).unwrap();
            reply.get("result").unwrap_or_else(|| panic!("{reply}")).clone()
        };
        call("initialize", json!({"protocolVersion": 1, "clientCapabilities": {"terminal": true}}));
        let session = call("session/new", json!({"cwd": host.path("work"), "mcpServers": []}));
        let prompt = json!([{"type": "text", "text": "<run>echo $SANDBOX_RUN >seen</run>"}]);
        let end = call("session/prompt", json!({"sessionId": session["sessionId"], "prompt": prompt}));
        assert_eq!((end["stopReason"].as_str(), host.read("work/seen").as_str()), (Some("end_turn"), "1\n"));
        drop(input);
        agent.wait().unwrap();
    });
}

#[test]
fn an_acp_agent_cannot_have_the_editor_read_a_file() {
    let agent = r#"read -r offer; echo "$offer" >offer
        echo '{"id": 1, "method": "fs/read_text_file"}'; echo '{"method": "session/update"}'"#;
    let host = with_recipes(Host::new()).file("work/agent", agent);
    let editor = r#"echo '{"method": "initialize", "params": {"clientCapabilities": {"terminal": true}}}'"#;
    host.outside(&format!("{editor} | sandbox-run -- sh agent")).prints("fs/read_text_file");
    host.outside(&format!("{editor} | acp-agent -- sh agent")).prints("session/update").never_prints("fs/");
    assert!(host.read("work/offer").contains(r#""terminal": false"#));
}

#[test]
#[ignore = "second tier: needs Xvfb and xclip"]
fn an_image_on_the_clipboard_reaches_the_sandbox_by_its_path() {
    in_private_network(&[], || {
        let script = r#"Xvfb -nolisten unix -nolock :1 >/dev/null 2>&1 & trap "kill $!" EXIT
            until echo picture | xclip -selection clipboard -target image/png 2>/dev/null; do sleep 0.1; done
            until paste-image; do sleep 0.1; done
            until path=$(xclip -selection clipboard -out) && test -f "$path"; do sleep 0.1; done
            sandbox-run --allow-read ~/clips -- cat "$path""#;
        let run = with_recipes(Host::new())
            .env("DISPLAY", ":1")
            .outside(&format!("timeout 60 sh -ec {}", crate::support::word(script)));
        run.prints_exactly("picture\n");
    });
}
