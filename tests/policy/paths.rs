//! Paths as they are written.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::{assert_access, host_with};
use crate::support::CANARY;

#[test]
fn a_relative_path_starts_at_the_workspace_in_a_file_and_here_in_a_flag() {
    let host = host_with("work/f work/sub/f team/f").repository().cwd("work/sub");
    host.write("team/deny.yaml", "filesystem: { denyRead: [f] }");
    assert_access(&host, "--policy /mnt/team/deny.yaml", "-:../f rw:f");
    assert_access(&host, "--deny-read f", "rw:../f -:f");
    host.write("team/here.yaml", "workspace: { path: . }");
    assert_access(&host, "--policy /mnt/team/here.yaml", "-:../f rw:f");
}

#[test]
fn the_home_and_variables_expand_and_are_never_globs() {
    let host = host_with("home/notes/f a*/f ab/f work/${DIR}/f").env("DIR", "/mnt/a*");
    host.write("p.yaml", "filesystem:\n  allowRead: [~/notes//, '${DIR}/']\n  denyRead: ['$${DIR}']");
    assert_access(&host, "--policy ../p.yaml", "r:../home/notes/f r:../a*/f -:../ab/f -:${DIR}/f");
    assert_access(&host, "--allow-read '~/notes' --allow-write='${DIR}'", "r:../home/notes/f rw:../a*/f");
}

#[test]
fn a_variable_that_is_unset_or_empty_is_an_error() {
    let host = host_with("").env("EMPTY", "");
    for name in ["UNSET", "EMPTY"] {
        host.write("p.yaml", format!("filesystem:\n  allowWrite: ['${{{name}}}/']"));
        host.run("--policy ../p.yaml -- true").refuses(&format!("variable {name} is not set")).says("p.yaml:2:16");
    }
}

#[test]
fn a_deny_with_a_variable_that_has_no_braces_is_not_passed_over() {
    let host = host_with("work/keys/f").env("KEYS", "keys").file("p.yaml", "filesystem: { denyRead: [$KEYS/f] }");
    host.run("--policy ../p.yaml -- cat keys/f").refuses("write ${KEYS}").never_prints(CANARY);
    host.write("work/$KEYS/f", CANARY);
    assert_access(&host, "--deny-read './$KEYS/f'", "-:$KEYS/f rw:keys/f");
}

#[test]
fn globs_match_as_in_gitignore() {
    let host = host_with("work/a.pem work/sub/b.pem work/sub/c.key work/vendor/d.pem work/[id]/f work/i/f");
    for (rule, expected) in [
        ("'*.pem'", "-:a.pem -:sub/b.pem rw:sub/c.key"),
        ("'./*.pem'", "-:a.pem rw:sub/b.pem"),
        ("'sub/*.{pem,key}'", "rw:a.pem -:sub/b.pem -:sub/c.key"),
        ("'s*/'", "rw:a.pem -:sub/b.pem"),
        ("{ path: '**/*.pem', except: [vendor/, ./a.pem] }", "rw:a.pem -:sub/b.pem rw:vendor/d.pem"),
        ("'[id]'", "-:[id]/f -:i/f"),
        ("{ path: '[id]', literal: true }", "-:[id]/f rw:i/f"),
    ] {
        host.write("p.yaml", format!("filesystem: {{ denyRead: [{rule}] }}"));
        assert_access(&host, "--policy ../p.yaml", expected);
    }
}

#[test]
fn a_missing_grant_is_an_error_and_a_missing_deny_a_note_unless_optional() {
    let host = host_with("");
    let with = |rules: &str| {
        host.write("p.yaml", format!("filesystem:\n  {rules}"));
        host.run("--policy ../p.yaml -- true")
    };
    with("allowRead: [../gone]").refuses("does not exist").says("p.yaml:2 (filesystem.allowRead)");
    with("denyRead: [gone]").succeeds().says("p.yaml:2 (filesystem.denyRead) matches nothing");
    with("allowRead: [{ path: ../gone, optional: true }]").succeeds().says_nothing();
    with("denyRead: [{ path: gone, optional: true }]").succeeds().says_nothing();
}

#[test]
fn a_name_need_not_be_utf8() {
    let name = OsStr::from_bytes(b"caf\xe9");
    let host = host_with("").file(OsStr::from_bytes(b"work/caf\xe9"), CANARY).env("NAME", name);
    host.write("p.yaml", "filesystem: { denyRead: ['${NAME}'] }");
    host.run("-- cat \"$NAME\"").prints(CANARY);
    host.run("--deny-read \"$NAME\" -- cat \"$NAME\"").fails().never_prints(CANARY);
    host.run("--policy ../p.yaml -- cat \"$NAME\"").fails().never_prints(CANARY);
}

#[test]
fn a_choice_that_holds_a_slash_is_refused_unless_it_is_a_name() {
    let host = host_with("work/{a,b/c}");
    for glob in ["{.env,config/s.yml}", "**/{*.pem,config/s.yml}"] {
        host.run(&format!("--deny-read '{glob}' -- true")).refuses(&format!("cannot hold a /: {glob}"));
    }
    assert_access(&host, "--deny-read '{a,b/c}'", "-:{a,b/c}");
}
