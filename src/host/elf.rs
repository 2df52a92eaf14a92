//! What a dynamically linked file needs to be loaded.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{DT_NEEDED, PT_INTERP};
use elf::endian::AnyEndian;

use super::git::file;

#[derive(Default)]
pub struct Linked {
    pub loader: Option<PathBuf>,
    pub libraries: Vec<String>,
    /// The versions of glibc's interface that it names. For glibc itself, those that it has.
    pub glibc_versions: BTreeSet<String>,
}

impl Linked {
    /// Unset for what is not an ELF file, and empty for a static one.
    pub fn read(path: &Path) -> Option<Self> {
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(file::open(path).ok()?.0).ok()?;
        let Some(strings) = elf.section_header_by_name(".dynstr").ok()?.copied() else { return Some(Self::default()) };
        let loader = elf.segments().iter().find(|segment| segment.p_type == PT_INTERP).copied();
        let loader = loader.and_then(|segment| Some(texts(elf.segment_data(&segment).ok()?).next()?.into()));
        let needed = elf.dynamic().ok()?.into_iter().flatten().filter(|entry| entry.d_tag == DT_NEEDED);
        let needed: Vec<_> = needed.map(|entry| entry.d_val() as usize).collect();
        let (strings, _) = elf.section_data(&strings).ok()?;
        Some(Self {
            loader,
            libraries: needed.iter().filter_map(|&start| Some(texts(strings.get(start..)?).next()?.into())).collect(),
            glibc_versions: texts(strings).filter(|text| text.starts_with("GLIBC_2.")).map(String::from).collect(),
        })
    }
}

fn texts(table: &[u8]) -> impl Iterator<Item = &str> {
    table.split(|&byte| byte == 0).map(|text| str::from_utf8(text).unwrap_or_default())
}
