//! Names that hold the characters of a glob.

use serde_json::json;

use super::{assert_access, host_with, run};
use crate::support::Host;

/// Each name, with one that it matches as a glob, or else just another.
const NAMES: [(&str, &str); 9] = [
    ("[id]", "i"),
    ("{a,b}", "a"),
    ("a?", "ab"),
    ("[...x],y", "x,y"),
    (r"[a]\b", "ab"),
    ("a*", "ab"),
    ("[user-id]", "other"),
    (r"a\b", "other"),
    ("[[...all]]", "a]"),
];

fn native(host: &Host, files: serde_json::Value) -> &'static str {
    host.write("p.json", json!({ "filesystem": files }).to_string());
    "--policy ../p.json"
}

fn srt(host: &Host, mut files: serde_json::Value) -> &'static str {
    for key in ["denyRead", "allowWrite", "denyWrite"] {
        files.as_object_mut().unwrap().entry(key).or_insert(json!([]));
    }
    let network = json!({ "allowedDomains": [], "deniedDomains": [] });
    host.write("srt.json", json!({ "filesystem": files, "network": network }).to_string());
    "--format srt --policy ../srt.json"
}

/// `assert_access`, whose probe prints with `echo`, which reads backslashes.
#[track_caller]
fn assert_readable(host: &Host, options: &str, expected: &[(bool, String)]) {
    let files: Vec<_> = expected.iter().map(|(_, file)| format!("'{file}'")).collect();
    let probe = format!("{options} -- sh -c 'grep -ls canary \"$@\"; true' sh {}", files.join(" "));
    let readable: String = expected.iter().filter(|(reads, _)| *reads).map(|(_, file)| format!("{file}\n")).collect();
    assert!(expected.iter().all(|(_, file)| host.has(&format!("work/{file}"))));
    run(host, &probe).succeeds().prints_exactly(&readable);
}

#[test]
fn a_deny_covers_the_name_and_what_it_matches_at_any_depth() {
    for (name, other) in NAMES {
        let host = host_with(&format!("work/app/{name}/k.pem work/app/{name}/f work/app/{other}/k.pem"));
        let expected = |is_spared| {
            let (own, beside) = (format!("app/{name}"), format!("app/{other}/k.pem"));
            [(false, format!("{own}/k.pem")), (true, format!("{own}/f")), (is_spared, beside)]
        };
        for glob in ["app/N/*.pem", "**/N/k.pem", "*/N/*.pem", "/mnt/work/app/N/k.pem"].map(|it| it.replace('N', name))
        {
            assert_readable(&host, native(&host, json!({ "denyRead": [glob] })), &expected(other == "other"));
            // To srt, braces and backslashes are always plain.
            let expected = expected(other == "other" || name.contains(['{', '\\']));
            assert_readable(&host, srt(&host, json!({ "denyRead": [glob] })), &expected);
            run(&host, "import --format srt ../srt.json >../native.json").succeeds();
            assert_readable(&host, "--policy ../native.json", &expected[..2]);
        }
    }
}

#[test]
fn a_grant_of_a_name_does_not_grant_what_it_matches_beside_it() {
    for (name, other) in NAMES.into_iter().filter(|(name, _)| !name.contains('*')) {
        let host = host_with(&format!("data/{name}/f data/{other}/f"));
        for glob in ["../data/N", "../data/N/*", "../d*/N/f"].map(|it| it.replace('N', name)) {
            let expected = [(true, format!("../data/{name}/f")), (false, format!("../data/{other}/f"))];
            assert_readable(&host, native(&host, json!({ "allowRead": [glob] })), &expected);
        }
    }
    let host = host_with("data/a/f data/b/f");
    assert_access(&host, "--allow-read '../data/{a,b}'", "r:../data/a/f r:../data/b/f");
    run(&host.dir("data/{a,b}"), "--allow-read '../data/{a,b}' -- true").succeeds().says("does not grant /mnt/data/a");
}

#[test]
fn an_exception_errs_on_the_side_of_less_access() {
    let host = host_with("work/x/[id]/k work/x/i/k work/y/i/k data/[id]/k data/i/k data/o/k work/[user-id]/k");
    let deny = json!({ "denyRead": [{ "path": "**/k", "except": ["[id]/", "[user-id]"] }] });
    assert_access(&host, native(&host, deny), "rw:x/[id]/k -:x/i/k rw:y/i/k rw:[user-id]/k");
    let grant = json!({ "allowRead": [{ "path": "../data/*/k", "except": ["[id]/"] }] });
    assert_access(&host, native(&host, grant), "-:../data/[id]/k -:../data/i/k r:../data/o/k");
}

#[test]
fn below_such_a_name_a_rule_works_as_below_any_other() {
    let host =
        host_with("work/[id]/k.pem work/[id]/v/k.pem work/[id]/sub/f data/k.pem").link("work/[id]/l", "../../data");
    for except in ["./v/", "[id]/v/"] {
        let rule = json!({ "denyRead": [{ "path": "[id]/**/*.pem", "except": [except] }] });
        assert_access(&host, native(&host, rule), "-:[id]/k.pem rw:[id]/v/k.pem");
    }
    assert_access(&host, "--allow-read ../data --deny-read '[id]/l/*.pem'", "-:../data/k.pem");
    assert_access(&host, "--deny-read '[id]/sub/../*.pem'", "-:[id]/k.pem rw:[id]/v/k.pem");
    run(&host, "--deny-write '[id]/new' -- true").refuses("[id]/new");
}

#[test]
fn the_workspace_the_home_and_the_policy_may_lie_below_such_a_name() {
    for (name, other) in NAMES {
        let files = format!("{name}/w/k.pem {name}/w/f {name}/h/k.pem {name}/h/f {name}/d/f {other}/d/f work/f");
        let host = host_with(&files).cwd(&format!("{name}/w"));
        let expected = [(false, "k.pem"), (true, "f"), (false, "../h/k.pem"), (true, "../h/f"), (true, "../d/f")];
        let expected =
            expected.iter().filter(|(reads, _)| *reads).map(|(_, file)| format!("{file}\n")).collect::<String>();
        let probe = |options: &str, more: &str| {
            let probe = format!("sh -c 'grep -ls canary k.pem f ../h/k.pem ../h/f ../d/f {more}; true'");
            let script = format!("HOME=\"${{PWD%/w}}/h\" exec \"$SR\" {options} -- {probe}");
            super::shell_off_tmp(&host, super::users(), "", &script).succeeds().prints_exactly(&expected);
        };
        let flags = r#"--deny-read "$PWD/*.pem" --allow-read '~' --deny-read '~/*.pem' --allow-read "${PWD%/w}/d""#;
        probe(&flags.replace("'~'", "'~/f'"), &format!("\"/mnt/{other}/d/f\""));
        let settings = json!({ "permissions": { "deny": ["Read(/*.pem)", "Read(~/*.pem)"] } });
        host.write(format!("{name}/w/.claude/settings.json"), settings.to_string());
        probe("--format claude --policy .claude/settings.json", "");
    }
}

#[test]
fn srts_grants_take_such_names_as_srt_does() {
    let host = host_with("[old]/sub/f [old]/out/f [old]/f o/out/f data/f");
    for grant in ["/mnt/[old]/sub/../out", "/mnt/[old]/out/**"] {
        let options = srt(&host, json!({ "allowWrite": [grant] }));
        assert_access(&host, options, "rw:../[old]/out/f r:../[old]/f r:../o/out/f");
    }
    assert_access(&host, srt(&host, json!({ "allowWrite": ["/mnt/[gone]/../data"] })), "r:../data/f");
    assert_access(&host, srt(&host, json!({ "denyRead": ["../[gone]/../data"] })), "-:../data/f");
    let reopened = json!({ "denyRead": ["/mnt/[old]"], "allowRead": ["/mnt/[old]/o*"] });
    assert_access(&host, srt(&host, reopened), "r:../[old]/out/f -:../[old]/f");
}

#[test]
fn claude_codes_escapes_are_read() {
    let host = host_with("work/(auth)/[id]/k work/(auth)/i/k");
    host.write("s.json", json!({ "permissions": { "deny": [r"Read(./\(auth\)/\\[id\\]/**)"] } }).to_string());
    assert_access(&host, "--format claude --policy ../s.json", "-:(auth)/[id]/k rw:(auth)/i/k");
}
