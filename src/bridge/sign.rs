//! Signs a commit or a tag, as the user's git would. The program, its options and the key are the user's alone.

use std::io;
use std::path::Path;
use std::process::Output;

use super::packets::fail;
use super::setup::{Setup, run};
use super::update::is_id;

pub const MAX_OBJECT_BYTES: usize = 4 << 20;

/// `commit` or `tag`. Anything else that a key signs, such as a login challenge or a push certificate, starts otherwise.
pub fn kind(object: &[u8]) -> Option<&'static str> {
    let end = object.windows(2).position(|pair| pair == b"\n\n").filter(|_| !object.contains(&0))?;
    let head = String::from_utf8_lossy(&object[..end]);
    let mut lines = head.split('\n').peekable();
    let mut take = |name: &str, is_fit: fn(&str) -> bool| {
        lines.next_if(|line| line.split_once(' ').is_some_and(|(own, value)| own == name && is_fit(value))).is_some()
    };
    let kind = if take("tree", is_id) {
        while take("parent", is_id) {}
        (take("author", is_person) && take("committer", is_person)).then_some("commit")?
    } else {
        let is_tag = take("object", is_id)
            && take("type", |kind| ["commit", "tag", "tree", "blob"].contains(&kind))
            && take("tag", |name| !name.is_empty())
            && take("tagger", is_person);
        is_tag.then_some("tag")?
    };
    // Such as `encoding`, and `mergetag` with its indented lines.
    let is_extra = |line: &str| {
        let name = line.split_once(' ').map(|(name, _)| name);
        name.is_some_and(|name| !["tree", "parent", "author", "committer"].contains(&name))
    };
    lines.all(|line| kind == "commit" && is_extra(line)).then_some(kind)
}

/// `NAME <EMAIL> SECONDS ZONE`.
fn is_person(text: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let time = text.split_once('<').and_then(|(_, rest)| rest.split_once("> ")?.1.split_once(' '));
    time.is_some_and(|(seconds, zone)| is_number(seconds) && zone.strip_prefix(['+', '-']).is_some_and(is_number))
}

pub(super) fn sign(setup: &Setup, format: &str, object: &[u8], scratch: &Path) -> io::Result<Vec<u8>> {
    let is_its = |subsection: Option<&str>| subsection.unwrap_or("openpgp") == format;
    let named = setup.settings.iter().rfind(|it| it.key == "gpg.program" && is_its(it.subsection.as_deref()));
    let command = |usual| setup.command(setup.path(named.map_or(usual, |it| &it.value)));
    let key = setup.get("user.signingkey").filter(|key| !key.is_empty());
    if format != "ssh" {
        let person = format!("{} <{}>", setup.get("user.name").unwrap_or(""), setup.get("user.email").unwrap_or(""));
        let mut signer = command(if format == "x509" { "gpgsm" } else { "gpg" });
        return checked(run(signer.args(["--status-fd=2", "-bsau", key.unwrap_or(person.trim())]), object)?);
    }
    let key = match key {
        Some(key) => key.to_owned(),
        None => {
            let named = setup.settings.iter().rfind(|it| it.key == "gpg.defaultkeycommand").map_or("", |it| &it.value);
            String::from_utf8_lossy(&checked(run(&mut setup.shell(named), b"")?)?).lines().next().unwrap_or("").into()
        }
    };
    let mut signer = command("ssh-keygen");
    signer.args(["-Y", "sign", "-n", "git", "-f"]);
    match key.strip_prefix("key::").or(["ssh-", "ecdsa-", "sk-"].iter().any(|it| key.starts_with(it)).then_some(&key)) {
        Some(public) => std::fs::write(scratch.join("key"), public).map(|()| signer.arg(scratch.join("key")))?,
        None => signer.arg(setup.path(&key)),
    };
    // Programs that stand in for ssh-keygen take only a file, as git gives them.
    std::fs::write(scratch.join("object"), object)?;
    checked(run(signer.arg(scratch.join("object")), b"")?)?;
    std::fs::read(scratch.join("object.sig"))
}

fn checked(output: Output) -> io::Result<Vec<u8>> {
    let complaints = String::from_utf8_lossy(&output.stderr);
    let last = complaints.lines().rfind(|line| !line.starts_with("[GNUPG:]")).unwrap_or_default();
    match output.status.success() {
        true => Ok(output.stdout),
        false => fail(format!("your signer failed outside, where it can ask nothing; unlock the key first: {last}")),
    }
}
