//! Programs that drive an agent through a shim: the makers' SDKs, and lux.

use serde_json::{Value, json};

use super::mock::{MockModel, host_with_more_agents};
use crate::support::{CANARY, Host, Scripts, in_private_network, tools_dir, word};

const KEY: &str = "real-key-0123456789";

const CLAUDE: &str = "import { query } from '@anthropic-ai/claude-agent-sdk';
const [prompt, options] = process.argv.slice(2);
const { env, ...rest } = JSON.parse(options);
const pathToClaudeCodeExecutable = process.env.HOME + '/bin/claude';
const all = { pathToClaudeCodeExecutable, allowedTools: ['Bash'], env: { ...process.env, ...env }, ...rest };
for await (const message of query({ prompt, options: all }))
    if (message.type == 'result') console.log(message.subtype, message.result, JSON.stringify(message.structured_output));";

const CODEX: &str = "import { Codex } from '@openai/codex-sdk';
const [prompt, options] = process.argv.slice(2);
const { baseUrl, outputSchema, ...thread } = JSON.parse(options);
const codex = new Codex({ codexPathOverride: process.env.HOME + '/bin/codex', baseUrl });
console.log((await codex.startThread(thread).run(prompt, { outputSchema })).finalResponse);";

fn with_shim(agent: &str, packages: &str) -> Host {
    let host = host_with_more_agents().link("node_modules", tools_dir().join(packages).join("node_modules"));
    let path = host.shell("printf %s $HOME/bin:$PATH").stdout;
    let host = host.env("PATH", path).file("home/private", CANARY).file("library/file", "from the library\n");
    host.run(&format!("shim ~/bin -- {agent}")).succeeds().says_nothing();
    host.repository()
}

fn schema() -> Value {
    json!({"type": "object", "properties": {"aardvark": {"type": "string"}}, "additionalProperties": false})
}

/// Gives the agent's directory and what it could read, which it leaves in its `workspace`.
#[track_caller]
fn completes_a_turn(host: &Host, options: Value, workspace: &str) -> String {
    let (library, seen) = (host.path("library/file"), format!("{workspace}/seen"));
    let script = format!("basename $PWD; cat ~/private {}; echo $SANDBOX_RUN", library.display());
    let prompt = format!("<run>({script}) >{}</run>", host.path(&seen).display());
    host.outside(&format!("node ../driver.mjs {} {}", word(&prompt), word(&options.to_string())));
    host.read(&seen)
}

#[test]
#[ignore = "second tier: needs the agent CLIs and their SDKs"]
fn the_claude_agent_sdk_completes_a_turn() {
    in_private_network(&[], || {
        let (makers, own) = (MockModel::as_the_makers(), MockModel::start());
        let host = makers.trusted_by(with_shim("claude", "sdks")).env("ANTHROPIC_API_KEY", KEY);
        let host = host.file("driver.mjs", CLAUDE).dir("other");
        assert_eq!(completes_a_turn(&host, json!({}), "work"), "work\n1\n");

        let options = json!({
            "cwd": host.path("other"),
            "additionalDirectories": [host.path("library")],
            "outputFormat": {"type": "json_schema", "schema": schema()},
            "env": {"ANTHROPIC_BASE_URL": own.url()},
        });
        assert_eq!(completes_a_turn(&host, options, "other"), "other\nfrom the library\n1\n");
        assert!(makers.received(KEY) && own.received(KEY) && own.received("aardvark"));
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs and their SDKs"]
fn the_codex_sdk_completes_a_turn() {
    in_private_network(&[], || {
        let (makers, own) = (MockModel::as_the_makers(), MockModel::start());
        let host = makers.trusted_by(with_shim("codex", "sdks")).env("CODEX_API_KEY", KEY).file("driver.mjs", CODEX);
        assert_eq!(completes_a_turn(&host, json!({}), "work"), "work\n1\n");

        host.outside("git init -q ../other");
        let options = json!({
            "workingDirectory": host.path("other"),
            "additionalDirectories": [host.path("library")],
            "sandboxMode": "workspace-write",
            "outputSchema": schema(),
            "baseUrl": own.url() + "/v1",
        });
        assert_eq!(completes_a_turn(&host, options, "work"), "other\nfrom the library\n1\n");
        assert!(makers.received(KEY) && own.received(KEY) && own.received("aardvark"));
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs and lux"]
fn lux_passes_its_own_case_in_isolation_and_its_agent_cannot_reach_the_case() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let host =
            with_shim("claude", "more-agents").env("ANTHROPIC_BASE_URL", model.url()).env("ANTHROPIC_API_KEY", KEY);
        host.outside("lux init");
        let driver = r#"{ name: "subprocess", config: { command: "your-agent-cli" } }"#;
        let config =
            host.read("work/lux.config.ts").replace(driver, r#"{ name: "claude-code", config: { isolation: {} } }"#);
        host.write("work/lux.config.ts", config);
        host.outside("lux run");
        assert!(model.received("Say hello to the world."));

        let (cases, case) = (host.path("work/cases"), host.read("work/cases/hello-world.ts"));
        let probe = format!("cat {0}/hello-world.ts; touch {0}/planted; echo shell-$((6 * 7))", cases.display());
        let case = case.replace("Say hello to the world.", &format!("<run>{probe}</run>"));
        host.write("work/cases/hello-world.ts", format!("{case}// {CANARY}\n"));
        host.outside("lux run");
        assert!(model.received("shell-42") && !model.received(CANARY) && !host.has("work/cases/planted"));
        host.outside(&probe).prints(CANARY);
        assert!(host.has("work/cases/planted"));
    });
}
