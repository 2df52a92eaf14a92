//! `--no-hosted-tools`.

use serde_json::{Value, json};

use super::requests::statuses;
use super::{https, on_mock_network};
use crate::support::Host;

const AGENT: &str = "--agent claude --ephemeral";

fn post(body: &Value) -> String {
    format!("--json '{body}' https://api.test/v1/messages")
}

#[test]
fn hosted_tools_are_taken_out_and_the_clients_own_stay() {
    on_mock_network(|host, authority| {
        let (api, host) = (https(authority, "api.test"), host.env("ANTHROPIC_BASE_URL", "https://api.test"));
        let own = json!({ "name": "a", "input_schema": { "tools": [{ "type": "object" }] } });
        let used = json!([{ "type": "tool_use", "input": { "image_url": "https://a.test", "plugins": [1] } }]);
        let shell = |place: &str| json!({ "type": "shell", "environment": { "type": place } });
        let (sent, arriving): (Vec<_>, Vec<_>) = [
            (
                json!({ "tools": [own, { "type": "web_fetch_2099" }, shell("local"), shell("container_auto")], "mcp_servers": [{}], "content": used }),
                json!({ "tools": [own, shell("local")], "content": used }),
            ),
            (json!({ "tools": [{ "type": "web_search" }], "tool_choice": "required" }), json!({})),
            (
                json!({ "request": { "tools": { "google_search": {}, "function_declarations": [] } } }),
                json!({ "request": { "tools": { "function_declarations": [] } } }),
            ),
        ]
        .into_iter()
        .unzip();
        let mut lines: Vec<_> = sent.iter().map(post).collect();
        let text = sent[1].to_string();
        let raw_block = ((text.len() as u32) << 3 | 1).to_le_bytes();
        host.write(
            "work/z",
            [&[0x28, 0xb5, 0x2f, 0xfd, 0x20, text.len() as u8], &raw_block[..3], text.as_bytes()].concat(),
        );
        lines.push("-H 'Content-Encoding: zstd' --data-binary @z https://api.test/v1/responses".into());
        let bodies = || Vec::<Value>::from_iter(api.requests().iter().flat_map(|it| serde_json::from_slice(&it.body)));

        statuses(&host, &format!("{AGENT} --no-hosted-tools --report ../report"), &lines);
        assert_eq!(bodies(), [&arriving[..], &[json!({})]].concat());
        let report: Value = serde_json::from_str(&host.read("report")).unwrap();
        assert_eq!(
            report["hostedTools"],
            json!(["google_search", "mcp_servers", "shell", "web_fetch_2099", "web_search"])
        );
        statuses(&host, AGENT, &lines);
        assert_eq!(bodies()[4..], sent);
    });
}

#[test]
fn what_cannot_be_read_or_taken_out_is_refused() {
    on_mock_network(|host, authority| {
        let (api, host) = (https(authority, "api.test"), host.env("ANTHROPIC_BASE_URL", "https://api.test"));
        let lines = [
            post(&json!({ "content": [{ "type": "image", "source": { "type": "url", "url": "https://a.test" } }] })),
            post(&json!({ "model": "gpt-4o-search-preview" })),
            post(&json!({ "agent": "antigravity-preview" })),
            post(&json!({})).replace("messages", "deployments"),
            post(&json!({})) + " -H 'Content-Encoding: br'",
            "-F a=b https://api.test/v1/files".into(),
            "-H 'Connection: upgrade' -H 'Upgrade: websocket' https://api.test/v1/responses".into(),
        ];
        assert_eq!(statuses(&host, &format!("{AGENT} --no-hosted-tools"), &lines), "403 403 403 403 403 403 426");
        assert!(api.requests().is_empty());
        assert_eq!(statuses(&host, AGENT, &lines), ["200"; 7].join(" "));
    });
}

#[test]
fn on_the_hosts_network_the_flag_is_refused_and_the_default_gets_a_note() {
    let host = Host::new();
    for policy in ["", "--policy eval"] {
        host.run(&format!("{AGENT} {policy} --network host --no-hosted-tools -- true")).refuses("hosted tools off");
    }
    host.run(&format!("{AGENT} --policy eval --network host -- true")).succeeds().says("can still search the web");
}
