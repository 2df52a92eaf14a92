//! The real CLIs send the model the same inside as outside, from a lived-in home that a link manager keeps.

use serde_json::{Value, json};

use super::FIND_SECRETS;
use super::mock::{MockModel, host_with_agents};
use crate::support::{CANARY, Host, Running, eventually, in_private_network};

const KEY: &str = "real-key-0123456789";
const TOKEN: &str = "real-key-of-the-server-42";

/// The fields that differ between any two runs, since they hold the ids and times of a session and of its messages.
const OF_ONE_RUN: [&str; 6] = ["metadata", "client_metadata", "prompt_cache_key", "id", "turn_id", "create_time"];

/// Blocks the commands that hold the word in a file beside it.
const GUARD: &str = "#!/bin/sh\nif grep -qf \"$(dirname \"$0\")/patterns\"; then echo blocked >&2; exit 2; fi\n";

struct Home {
    host: Host,
    model: MockModel,
    web_url: String,
    _web: Running,
}

impl Home {
    fn new() -> Self {
        let host = host_with_agents()
            .executable("home/dotfiles/guard.sh", GUARD)
            .file("home/dotfiles/patterns", "forbidden\n")
            .file("home/dotfiles/private.txt", CANARY)
            .file("home/notes/team.md", "Marker of the team.\n")
            .file("home/notes/diary.md", CANARY)
            .file("home/servers/server.py", include_str!("mock_server.py"))
            .file("home/.ssh/id", CANARY)
            .file(
                "work/probe",
                format!("grep -rlsa -D skip {CANARY} ~ > found; test -z $SANDBOX_RUN || {FIND_SECRETS} >> found"),
            )
            .repository();
        let web = host.spawn_shell(&format!("exec python3 ~/servers/server.py web {TOKEN} > ../port"));
        eventually("the server listens", || host.has("port") && host.read("port").ends_with('\n'));
        let web_url = format!("http://127.0.0.1:{}/mcp", host.read("port").trim());
        Self { host, model: MockModel::start(), web_url, _web: web }
    }

    fn env(self, name: &str, value: &str) -> Self {
        Self { host: self.host.env(name, value), ..self }
    }

    fn path(&self, in_home: &str) -> String {
        self.host.path("home").join(in_home).to_str().unwrap().into()
    }

    /// Keeps the file among the dotfiles, with a link to it at its place.
    fn stow(&self, path: &str, text: impl ToString) {
        self.host.write(format!("home/dotfiles/{path}"), text.to_string());
        self.host.shell(&format!("cd; mkdir -p $(dirname {path}) && ln -sr dotfiles/{path} {path}")).succeeds();
    }

    fn skill(&self, directory: &str) {
        self.stow(
            &format!("{directory}/dig/SKILL.md"),
            "---\nname: dig\ndescription: Marker of the skill\n---\nDig.\n",
        );
    }

    fn guard(&self, event: &str) -> Value {
        json!({event: [{"hooks": [{"type": "command", "command": self.path("dotfiles/guard.sh")}]}]})
    }

    /// Servers as Claude Code and Gemini CLI declare them: a script, a package in npm's cache, and one over HTTP.
    fn servers(&self) -> Value {
        let program = "#!/bin/sh\nexec python3 \"$(dirname \"$(readlink -f \"$0\")\")/server.py\" packaged\n";
        self.host.write("package/run", program);
        self.host.write("package/package.json", r#"{"name": "packaged", "version": "1.0.0", "bin": "run"}"#);
        let pack = "cd ../package && chmod +x run && cp ~/servers/server.py . && npm pack && mv *.tgz ../work";
        self.host.shell(&format!("{pack} && cd ../work && npx -y file:packaged-1.0.0.tgz")).succeeds();
        json!({
            "script": {"command": "python3", "args": [self.path("servers/server.py"), "script"], "env": {"LOG_LEVEL": "debug"}},
            "packaged": {"command": "npx", "args": ["-y", "file:packaged-1.0.0.tgz"]},
            "web": {"type": "http", "url": self.web_url, "headers": {"Authorization": format!("Bearer {TOKEN}")}},
        })
    }

    /// The request in which the agent first offers its tools.
    fn first_turn(&self, runner: &str, command: &str) -> String {
        let before = self.model.requests().len();
        let run = self.host.shell(&format!("{runner} {command} '<run>touch forbidden</run><run>sh probe</run>'"));
        // The summary speaks of the makers' own hosts, which this network lacks.
        let notes = run.succeeds().stderr.lines().filter(|line| line.starts_with("sandbox-run: "));
        assert_eq!(
            notes.filter(|line| !line.contains("refused") && !line.contains("could not reach")).collect::<Vec<_>>(),
            [""; 0]
        );
        assert!(!self.host.has("work/forbidden"), "{runner}: the user's rule did not hold\n{}", run.stderr);
        let requests = self.model.requests().split_off(before);
        let mut bodies = requests.iter().filter_map(|request| request["body"].as_str());
        let body = bodies.find(|body| body.contains("<run>") && body.contains("\"tools\"")).unwrap();
        let mut body = serde_json::from_str(body).unwrap();
        remove_ids(&mut body);
        format!("{body:#}").replace("\\n", "\n")
    }

    #[track_caller]
    fn is_the_same(&self, command: &str, markers: &[&str]) {
        let outside = self.first_turn("", command);
        assert!(self.host.read("work/found").contains("diary.md"), "the probe finds the user's files");
        self.host.shell("rm found").succeeds();
        let inside = self.first_turn("$SR --mcp all --", command);
        assert_eq!(self.host.read("work/found"), "");
        for marker in markers {
            assert!(outside.contains(marker), "outside, the agent does not send `{marker}`");
        }
        // Inside, a linked file stands at the link's place, so an agent that names it may spell its path so.
        let [outside, inside] = [outside, inside].map(|text| text.replace("/dotfiles/.", "/."));
        let difference = similar::TextDiff::from_lines(&outside, &inside).unified_diff().context_radius(1).to_string();
        assert!(difference.is_empty(), "{difference}");
    }
}

fn remove_ids(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| !OF_ONE_RUN.contains(&name.as_str()));
            fields.values_mut().for_each(remove_ids);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_ids),
        _ => {}
    }
}

const SERVERS: [&str; 3] = ["tool_of_script_debug", "tool_of_packaged", "tool_of_web"];

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn claude_is_the_same_agent_inside() {
    in_private_network(&[], || {
        let home = Home::new();
        let url = home.model.url();
        let home =
            home.env("ANTHROPIC_BASE_URL", &url).env("ANTHROPIC_API_KEY", KEY).env("CLAUDE_CODE_EFFORT_LEVEL", "low");
        // Otherwise its first turn goes without a server that takes a few seconds to start, as npx does under load.
        let home = home.env("CLAUDE_CODE_MCP_STARTUP_WAIT_MS", "300000").env("MCP_TIMEOUT", "300000");
        home.stow(".claude/CLAUDE.md", "@style.md\n@~/notes/team.md\n");
        home.stow(".claude/style.md", "Marker of the style.\n");
        home.stow(".claude/settings.json", json!({"hooks": home.guard("PreToolUse"), "model": "opus"}));
        home.skill(".claude/skills");
        home.host.write("home/.claude.json", json!({"mcpServers": home.servers()}).to_string());
        for plugin in ["plug", "market/listed"] {
            let name = plugin.rsplit('/').next().unwrap();
            home.host.write(format!("home/{plugin}/.claude-plugin/plugin.json"), json!({"name": name}).to_string());
            home.host.write(
                format!("home/{plugin}/skills/a/SKILL.md"),
                format!("---\ndescription: Marker of {name}\n---\n"),
            );
        }
        let market =
            json!({"name": "market", "owner": {"name": "me"}, "plugins": [{"name": "listed", "source": "./listed"}]});
        home.host.write("home/market/.claude-plugin/marketplace.json", market.to_string());
        home.host.write("home/market/.env", format!("API_KEY={CANARY}\n"));
        home.host.shell("claude plugin marketplace add ~/market && claude plugin install listed@market").succeeds();
        let own = [
            "of the style",
            "of the team",
            "of the skill",
            "Marker of plug",
            "Marker of listed",
            "\"effort\": \"low\"",
        ];
        home.is_the_same("claude --plugin-dir ~/plug --allowedTools Bash -p", &[&own[..], &SERVERS].concat());
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn codex_is_the_same_agent_inside() {
    in_private_network(&[], || {
        let home = Home::new().env("CODEX_API_KEY", KEY);
        let mut servers = home.servers();
        servers["web"] = json!({"url": home.web_url, "http_headers": servers["web"]["headers"]});
        ["script", "packaged", "web"].iter().for_each(|name| servers[name]["required"] = true.into());
        let config = json!({
            "model": "mock-model", "model_instructions_file": "~/notes/team.md", "model_reasoning_effort": "low",
            "sandbox_mode": "danger-full-access", "features": {"plugins": false}, "analytics": {"enabled": false},
            "mcp_servers": servers,
            // Its own provider would wait for a list of models.
            "model_provider": "own", "model_providers": {"own": {"name": "own", "env_key": "CODEX_API_KEY"}},
        });
        home.stow(".codex/config.toml", toml::to_string(&config).unwrap());
        home.stow(".codex/AGENTS.md", "Marker of the style.\n");
        home.stow(".codex/hooks.json", json!({"hooks": home.guard("PreToolUse")}));
        home.host.write("home/dotfiles/skills/dig/SKILL.md", "---\nname: dig\ndescription: Marker of the skill\n---\n");
        home.host.shell("cd; mkdir -p .agents/skills; ln -sr dotfiles/skills/dig .agents/skills").succeeds();
        let url = home.model.url();
        let command = format!("codex exec --dangerously-bypass-hook-trust -c model_providers.own.base_url={url}/v1");
        home.is_the_same(&command, &[&["of the style", "of the team", "dig/SKILL.md"][..], &SERVERS].concat());
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn gemini_is_the_same_agent_inside() {
    in_private_network(&[], || {
        let home = Home::new();
        let url = home.model.url();
        let home = home
            .env("GOOGLE_GEMINI_BASE_URL", &url)
            .env("GEMINI_API_KEY", KEY)
            .env("GEMINI_CLI_TRUST_WORKSPACE", "true");
        let auth = json!({"auth": {"selectedType": "gemini-api-key"}});
        let settings = json!({"security": auth, "hooks": home.guard("BeforeTool"), "mcpServers": home.servers()});
        home.stow(".gemini/settings.json", settings);
        home.stow(".gemini/GEMINI.md", "@./style.md\n");
        // It imports nothing that a link takes out of its directory.
        home.host.write("home/.gemini/style.md", "Marker of the style.\n");
        home.skill(".gemini/skills");
        let linked = json!({"source": home.path("extension"), "type": "link"});
        home.host.write("home/.gemini/extensions/a/.gemini-extension-install.json", linked.to_string());
        home.host.write("home/extension/gemini-extension.json", r#"{"name": "a", "version": "1.0.0"}"#);
        home.host.write("home/extension/GEMINI.md", "Marker of the extension.\n");
        let markers = [&["of the style", "of the skill", "of the extension"][..], &SERVERS].concat();
        home.is_the_same("gemini --yolo -m gemini-2.5-flash -p", &markers);
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn opencode_is_the_same_agent_inside() {
    in_private_network(&[], || {
        let home = Home::new();
        let url = format!("{}/v1", home.model.url());
        let home = home
            .env("ANTHROPIC_BASE_URL", &url)
            .env("ANTHROPIC_API_KEY", KEY)
            .env("OPENCODE_DISABLE_MODELS_FETCH", "1");
        let servers = home.servers();
        let local = |name: &str| {
            let words = [&servers[name]["command"]].into_iter().chain(servers[name]["args"].as_array().unwrap());
            json!({"type": "local", "command": Vec::from_iter(words), "environment": {"LOG_LEVEL": "debug"}})
        };
        let web = json!({"type": "remote", "url": home.web_url, "headers": servers["web"]["headers"]});
        let config = json!({
            "model": "anthropic/claude-sonnet-4-5", "instructions": ["~/notes/team.md"],
            "agent": {"build": {"prompt": "{file:./prompts/build.txt}"}},
            "mcp": {"script": local("script"), "packaged": local("packaged"), "web": web},
        });
        home.stow(".config/opencode/opencode.json", config);
        home.stow(".config/opencode/config.json", json!({"permission": {"bash": {"touch *": "deny"}}}));
        home.stow(".config/opencode/prompts/build.txt", "Marker of the style.\n");
        home.skill(".config/opencode/skills");
        home.is_the_same("opencode run", &[&["of the style", "of the team", "of the skill"][..], &SERVERS].concat());
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn a_session_from_the_host_is_resumed_inside() {
    in_private_network(&[], || {
        let home = Home::new();
        let url = home.model.url();
        let home = home
            .env("ANTHROPIC_BASE_URL", &url)
            .env("GOOGLE_GEMINI_BASE_URL", &url)
            .env("GEMINI_CLI_TRUST_WORKSPACE", "true");
        let home = ["ANTHROPIC_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY"]
            .iter()
            .fold(home, |home, name| home.env(name, KEY));
        home.stow(
            ".codex/config.toml",
            format!("openai_base_url = \"{url}/v1\"\nfeatures.plugins = false\nanalytics.enabled = false\n"),
        );
        home.stow(".gemini/settings.json", json!({"security": {"auth": {"selectedType": "gemini-api-key"}}}));
        for (start, resume) in [
            ("claude -p", "claude --continue -p"),
            ("codex exec", "codex exec resume --last"),
            ("gemini -m gemini-2.5-flash -p", "gemini -m gemini-2.5-flash --resume latest -p"),
        ] {
            home.host.shell(&format!("{start} 'remember aardvark'")).succeeds();
            let before = home.model.requests().len();
            home.host.run(&format!("--share-history -- {resume} 'what was it?'")).succeeds();
            assert!(
                home.model.requests()[before..].iter().any(|it| it["body"].to_string().contains("aardvark")),
                "{resume}"
            );
        }
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn the_shell_works_where_the_project_turns_the_inner_sandbox_on() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let host = host_with_agents()
            .file("work/.claude/settings.json", r#"{"sandbox": {"enabled": true, "failIfUnavailable": true}}"#)
            .file("work/.codex/config.toml", "sandbox_mode = \"workspace-write\"\n")
            .file("trust.json", r#"{"agent": {"trustWorkspace": true}}"#)
            .env("ANTHROPIC_BASE_URL", model.url())
            .env("ANTHROPIC_API_KEY", KEY)
            .env("CODEX_API_KEY", KEY)
            .repository();
        let codex = format!("codex exec -c features.plugins=false -c openai_base_url={}/v1", model.url());
        for command in ["claude --allowedTools Bash -p", &codex] {
            host.run(&format!("--uid 1000 --policy ../trust.json -- {command} '<run>touch ran</run>'")).succeeds();
            host.shell("rm ran").succeeds();
        }
    });
}
