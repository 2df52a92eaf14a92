//! Other tools' files: what holds for every format.

mod claude;
mod differential;
mod fleet;
mod lux;
mod sevro;
mod srt;
mod vigiles;

use super::saved::savings;
use super::{assert_access, host_with, plan, run};
use crate::support::Host;

/// In each format, a file under which `../data` can be read and `../secret` cannot.
const FILES: [(&str, &str, &str); 5] = [
    (
        "srt",
        "srt.json",
        r#"{ // A comment.
  "network": { "allowedDomains": ["a.test"], "deniedDomains": [] },
  "filesystem": { "denyRead": ["/mnt/secret"], "allowWrite": ["."], "denyWrite": [], }
}"#,
    ),
    (
        "claude",
        "settings.json",
        "{\n  \"permissions\": { \"deny\": [\"Read(//mnt/secret/**)\"] },\n  \"sandbox\": {}\n}",
    ),
    ("fleet", "isolation.yaml", "# A comment.\nnetwork: deny\nfs:\n  read:\n    - /mnt/data\n"),
    (
        "lux",
        "driver.json",
        "{ \"name\": \"codex\",\n  \"config\": { \"isolation\": { \"allowRead\": [\"/mnt/data\"] } } }",
    ),
    (
        "sevro",
        "sevro.json",
        "{ \"format\": \"sevro.runtime.v1\",\n  \"filesystem\": { \"readOnlyRoots\": [\"../data\"] } }",
    ),
];

const ACCESS: &str = "rw:f r:../data/f -:../secret/f -:../home/.ssh/id -:../home/.config/gh/hosts.yml";

/// Each format, with a host that has its file and the path of that.
fn each_format(test: impl Fn(&Host, &str, &str)) {
    for (format, name, text) in FILES {
        let host = host_with("work/f data/f secret/f home/.ssh/id home/.config/gh/hosts.yml");
        test(&host.file(format!("config/{name}"), text), format, &format!("../config/{name}"));
    }
}

#[test]
fn each_runs_as_it_is_and_the_credential_stores_stay_hidden() {
    each_format(|host, format, file| assert_access(host, &format!("--format {format} --policy {file}"), ACCESS));
}

#[test]
fn each_reads_the_same_however_it_was_saved() {
    each_format(|host, format, file| {
        let (options, path) = (format!("--format {format} --policy {file}"), format!("work/{file}"));
        let expected = plan(host, &options);
        for bytes in savings(&host.read(&path)) {
            host.write(&path, bytes);
            assert_eq!(plan(host, &options), expected, "{format}");
        }
    });
}

#[test]
fn an_import_gives_the_same_plan_and_fits_the_schema() {
    let schema = jsonschema::validator_for(&Host::new().run("schema").json()).unwrap();
    each_format(|host, format, file| {
        let imported = run(host, &format!("import --format {format} {file}")).succeeds().json();
        schema.validate(&imported).unwrap();
        host.write("native.json", imported.to_string());
        assert_access(host, "--policy ../native.json", ACCESS);
        let (native, foreign) =
            (plan(host, "--policy ../native.json"), plan(host, &format!("--format {format} --policy {file}")));
        for part in ["workspace", "env", "network", "limits", "agent", "role", "uid"] {
            assert_eq!(native[part], foreign[part], "{format}");
        }
    });
}

#[test]
fn a_file_without_its_format_or_with_another_is_told_the_right_one() {
    each_format(|host, format, file| {
        let others = FILES.iter().filter(|(other, ..)| *other != format).map(|(other, ..)| format!("--format {other}"));
        for option in others.chain([String::new()]) {
            run(host, &format!("{option} --policy {file} -- true")).refuses(&format!("use --format {format}"));
        }
    });
}

#[test]
fn a_native_file_is_refused_under_every_format() {
    let host = Host::new().file("p.json", r#"{"filesystem": {"denyRead": ["f"]}}"#);
    for (format, ..) in FILES {
        run(&host, &format!("--format {format} --policy ../p.json -- true")).refuses("p.json:1:");
    }
}

#[test]
fn flags_and_built_in_policies_lie_on_top() {
    each_format(|host, format, file| {
        let options = format!("--format {format} --policy {file} --policy review --deny-read ../data/f");
        assert_access(host, &options, "r:f -:../data/f");
    });
}

#[test]
fn the_file_is_read_only_inside() {
    for (format, name, text) in FILES {
        let host = Host::new().dir("data").file(format!("work/{name}"), text);
        run(&host, &format!("-- sh -c 'echo >>{name}'")).succeeds();
        run(&host, &format!("--format {format} --policy {name} -- sh -c 'echo >>{name}'")).fails();
    }
}
