//! `changes diff`.

use super::*;

#[test]
fn git_applies_the_patch_with_the_same_result() {
    let (host, direct) = (mixed_workspace(), mixed_workspace());
    let script = format!("{MIXED_CHANGES}; rmdir empty; chmod 644 private; printf 'a\\r\\nb' >kept; : >blank");
    direct.outside(&script);
    host.inside(COPY, &script).succeeds();
    host.run("changes diff").succeeds().prints("rename from moved\nrename to sub/arrived\n").never_prints("\x1b");
    host.outside("$SR changes diff >../patch; git apply ../patch");
    assert_eq!(host.files(), direct.files());
}

#[test]
fn terminal_gets_colour_and_none_of_the_commands_escapes() {
    let host = Host::new().file("work/a", "old\n");
    host.inside(COPY, r#"printf 'new\033[2J\n' >a; echo x >"$(printf 'b\033[2J')""#).succeeds();
    let coloured = host.on_terminal("changes diff");
    coloured.succeeds().prints("\x1b[31m-old\x1b[0m").prints("\x1b[32m+new\\u{1b}[2J\x1b[0m").never_prints("\x1b[2J");
    host.on_terminal("changes diff --names").prints("b\\u{1b}[2J").never_prints("\x1b[2J");
    host.env("NO_COLOR", "1").on_terminal("changes diff").prints("-old").never_prints("\x1b");
}

#[test]
fn what_a_patch_cannot_hold_is_named() {
    let host = Host::new().file("work/a", "").file("work/both", "old\n").dir("work/old");
    host.inside(COPY, r"chmod 600 a; mkdir new; rmdir old; printf '\0' >binary; echo mine >both").succeeds();
    host.write("work/both", "theirs\n");
    host.run("changes diff")
        .prints("# a: mode 644 becomes 600")
        .prints("# new: new directory")
        .prints("# old: directory removed")
        .prints("Binary files /dev/null and b/binary differ")
        .prints("# both: conflict");
}
