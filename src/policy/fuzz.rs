//! What must hold of the policy readers for any input.
#![allow(missing_docs)]

use std::collections::BTreeMap;
use std::path::Path;

use super::document::Document;
use super::formats::Purpose;
use super::merge::Layer;
use super::native;
use super::tree::Syntax;
use super::{Format, Policy, PolicyReader, Surroundings};
use crate::fuzz::assert_printable;

/// A policy that was read can be written, and then reads the same.
fn assert_reads_back(document: &Document) {
    let json = document.to_json().unwrap();
    let again = native::parse(Syntax::Json, "again", json.to_string().as_bytes());
    assert_eq!(again.and_then(|again| again.to_json()), Ok(json));
}

pub fn policy(input: &[u8]) {
    let reader = &PolicyReader::default();
    let env = BTreeMap::from([("DIR".into(), "/srv/a[1]".into())]);
    let around = Surroundings { cwd: Path::new("/work"), home: Some(Path::new("/home/user")), env: &env, reader };
    for syntax in [Syntax::Json, Syntax::Yaml, Syntax::Toml] {
        let merged = native::parse(syntax, "policy", input).and_then(|document| {
            assert_reads_back(&document);
            Layer::of_file(around).merge(&document, &mut Policy::default())
        });
        merged.err().iter().for_each(assert_printable);
    }
}

pub fn foreign(input: &[u8]) {
    let reader = &PolicyReader::default();
    let root = tempfile::tempdir().unwrap();
    let (cwd, home, env) = (root.path().join("work"), root.path().join("home"), BTreeMap::new());
    let (around, files) = (Surroundings { cwd: &cwd, home: Some(&home), env: &env, reader }, [cwd.join("file")]);
    std::fs::create_dir(&cwd).and_then(|()| std::fs::write(&files[0], input)).unwrap();
    for format in [Format::Srt, Format::Claude, Format::Fleet, Format::Lux, Format::Sevro] {
        let purpose = Purpose { role: Some("a"), workspace: &cwd, import: false };
        let merged = format
            .translate(&files, purpose, around)
            .and_then(|to| Layer::of_flags(around).merge(&to.document, &mut Policy::default()));
        merged.err().iter().for_each(assert_printable);
        match format.import(&files, None, around) {
            Ok((document, notes)) => {
                assert!(!notes.concat().contains(char::is_control), "{notes:?}");
                assert_reads_back(&document);
            }
            Err(error) => assert_printable(&error),
        }
    }
}
