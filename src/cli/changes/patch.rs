//! `changes diff`: a patch in git's format. In a pipe it is exact; on a terminal it is coloured and escaped.

use std::collections::{HashMap, HashSet};

use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::time::{Duration, Instant};

use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, ChangeTag, capture_diff_slices_deadline, group_diff_ops};

use crate::cli::output::{self, Colour};
use crate::error::{Context, Result};
use crate::state::eval::changes::worth_naming;
use crate::state::eval::review::{ApplyStatus, Review, ReviewedChange};
use crate::state::eval::store::StoredCopy;
use crate::sys::files::{Dir, Stat, Type, digest};
use crate::text::shown;

/// A larger file is treated as binary.
const LARGEST_TEXT: u64 = 16 << 20;

/// After this long, a file's diff is finished coarsely. It is still correct.
const PATIENCE: Duration = Duration::from_secs(2);

const CONTEXT_LINES: usize = 3;

pub fn print(stored: &StoredCopy, names_only: bool) -> Result<()> {
    let review = Review::of(stored)?;
    let items: Vec<_> = worth_naming(&review.items).filter(|item| item.standing != ApplyStatus::Done).collect();
    if names_only {
        return output::print(items.iter().map(|item| name_line(item)).collect::<String>());
    }
    let renames = renames(&review, &items);
    let moved: HashSet<_> = renames.values().map(|from| &from.change.path).collect();
    let on_terminal = io::stdout().is_terminal();
    for item in items.iter().filter(|item| !moved.contains(&item.change.path)) {
        let (path, mut patch) = (&item.change.path, Patch { text: Vec::new(), on_terminal });
        let from = renames.get(path.as_path()).copied();
        patch.item(&review, item, from).with_context(|| format!("cannot compare {}", shown(path)))?;
        output::print(patch.text)?;
    }
    if stored.record.repositories.iter().any(|repository| repository.has_moved(&review.tree)) {
        output::say(format!("git's refs changed too; `apply` puts new commits at refs/sandbox-run/{}", stored.slot.id));
    }
    Ok(())
}

fn remark(standing: ApplyStatus) -> Option<&'static str> {
    match standing {
        ApplyStatus::Conflict => Some("conflict: the workspace changed too"),
        ApplyStatus::HeldBack => Some("held back"),
        ApplyStatus::Ready | ApplyStatus::Done => None,
    }
}

fn name_line(item: &ReviewedChange) -> String {
    let (before, after) = item.change.kinds();
    let letter = output::change_letter(before.is_some(), after.is_some());
    let remark = remark(item.standing).map(|remark| format!("\t({remark})")).unwrap_or_default();
    format!("{letter}\t{}{remark}\n", shown(&item.change.path))
}

/// For each new file that has the very content of a removed one, that one.
fn renames<'a>(review: &Review, items: &[&'a ReviewedChange]) -> HashMap<&'a Path, &'a ReviewedChange> {
    let ready =
        |kinds| items.iter().copied().filter(move |it| it.standing == ApplyStatus::Ready && it.change.kinds() == kinds);
    let key = |item: &ReviewedChange| item.change.before.filter(|before| before.host.size > 0)?.digest;
    let mut removed: HashMap<_, _> =
        ready((Some(Type::File), None)).filter_map(|item| Some((key(item)?, item))).collect();
    let sizes: HashSet<_> = removed.values().filter_map(|item| Some(item.on_host?.size)).collect();
    let added =
        ready((None, Some(Type::File))).filter(|item| item.change.after.is_some_and(|it| sizes.contains(&it.size)));
    let paths = added.map(|item| item.change.path.as_path());
    paths.filter_map(|path| Some((path, removed.remove(&digest(&review.tree, path, Type::File).ok()?)?))).collect()
}

/// One side of a file's diff.
#[derive(Clone, Copy)]
struct Side<'a> {
    root: &'a Dir,
    path: &'a Path,
    stat: Stat,
}

impl Side<'_> {
    /// Git knows only whether a file is executable.
    fn mode(&self) -> &'static str {
        match self.stat.kind() {
            Type::Link => "120000",
            _ if self.stat.mode & 0o100 != 0 => "100755",
            _ => "100644",
        }
    }

    /// Nothing for a binary file.
    fn text(&self) -> io::Result<Option<Vec<u8>>> {
        if self.stat.kind() == Type::Link {
            let (dir, name) = self.root.parent(self.path)?;
            return Ok(Some(dir.link_text(name)?.into_vec()));
        }
        let mut bytes = Vec::new();
        self.root.file(self.path)?.0.take(LARGEST_TEXT + 1).read_to_end(&mut bytes)?;
        Ok((bytes.len() as u64 <= LARGEST_TEXT && !bytes.contains(&0)).then_some(bytes))
    }
}

struct Patch {
    text: Vec<u8>,
    on_terminal: bool,
}

impl Patch {
    fn item(
        &mut self,
        review: &Review,
        item: &ReviewedChange,
        renamed_from: Option<&ReviewedChange>,
    ) -> io::Result<()> {
        let ReviewedChange { change, standing, .. } = item;
        let has_text = |stat: &Stat| matches!(stat.kind(), Type::File | Type::Link);
        // Where the copy had nothing, the host's file may be one that was hidden, so it is never read.
        let source = renamed_from.unwrap_or(item);
        let old = source.on_host.filter(|stat| has_text(stat) && source.change.before.is_some());
        let old = old.map(|stat| Side { root: &review.workspace, path: &source.change.path, stat });
        let new = change.after.filter(has_text).map(|stat| Side { root: &review.tree, path: &change.path, stat });
        if let Some(remark) = remark(*standing) {
            self.comment(&change.path, remark);
        }
        match (source.on_host.zip(change.after), change.kinds()) {
            (Some((old, new)), _) if old.kind() == new.kind() && old.mode != new.mode => {
                self.comment(
                    &change.path,
                    &format!("mode {:03o} becomes {:03o}", old.permissions(), new.permissions()),
                );
            }
            (_, (None, Some(Type::Directory))) => self.comment(&change.path, "new directory"),
            (_, (Some(Type::Directory), None)) => self.comment(&change.path, "directory removed"),
            _ => {}
        }
        match (old, new) {
            (Some(old), Some(new)) if old.stat.kind() != new.stat.kind() => {
                self.file(Some(old), None).and_then(|()| self.file(None, Some(new)))
            }
            _ => self.file(old, new),
        }
    }

    fn file(&mut self, old: Option<Side>, new: Option<Side>) -> io::Result<()> {
        let (Some(first), Some(last)) = (old.or(new), new.or(old)) else { return Ok(()) };
        let content = |side: Side| digest(side.root, side.path, side.stat.kind());
        let is_same =
            old.is_some() && new.is_some() && first.stat.size == last.stat.size && content(first)? == content(last)?;
        if is_same && first.path == last.path && first.mode() == last.mode() {
            return Ok(());
        }
        let (old_name, new_name) = (name("a/", first.path), name("b/", last.path));
        self.header(format!("diff --git {old_name} {new_name}"));
        match (old, new) {
            (None, _) => self.header(format!("new file mode {}", last.mode())),
            (_, None) => self.header(format!("deleted file mode {}", first.mode())),
            _ if first.mode() != last.mode() => {
                self.header(format!("old mode {}\nnew mode {}", first.mode(), last.mode()))
            }
            _ => {}
        }
        if first.path != last.path {
            let (from, to) = (name("", first.path), name("", last.path));
            self.header(format!("similarity index 100%\nrename from {from}\nrename to {to}"));
        }
        if is_same {
            return Ok(());
        }
        let label = |side: Option<Side>, name| if side.is_some() { name } else { "/dev/null".to_owned() };
        let (old_name, new_name) = (label(old, old_name), label(new, new_name));
        let text = |side: Option<Side>| side.map_or(Ok(Some(Vec::new())), |side| side.text());
        match text(old)?.zip(text(new)?) {
            None => self.header(format!("Binary files {old_name} and {new_name} differ")),
            Some((old, new)) if old == new => {}
            Some((old, new)) => {
                self.header(format!("--- {old_name}\n+++ {new_name}"));
                self.hunks(&old, &new);
            }
        }
        Ok(())
    }

    fn hunks(&mut self, old: &[u8], new: &[u8]) {
        let [old, new] = [old, new].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
        let operations = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + PATIENCE));
        for hunk in group_diff_ops(operations, CONTEXT_LINES) {
            self.line(Colour::Cyan.paint(UnifiedHunkHeader::new(&hunk)));
            for change in hunk.iter().flat_map(|operation| operation.iter_changes(&old, &new)) {
                self.content(change.tag(), change.value());
            }
        }
    }

    fn content(&mut self, tag: ChangeTag, line: &[u8]) {
        let bare = line.strip_suffix(b"\n").unwrap_or(line);
        if self.on_terminal {
            let text = format!("{tag}{}", output::shown_line(bare));
            self.line(match tag {
                ChangeTag::Equal => text,
                ChangeTag::Delete => Colour::Red.paint(text),
                ChangeTag::Insert => Colour::Green.paint(text),
            });
        } else {
            self.line([tag.to_string().as_bytes(), bare].concat());
        }
        if bare.len() == line.len() {
            self.line("\\ No newline at end of file");
        }
    }

    /// For what git's format cannot say. `git apply` passes over it.
    fn comment(&mut self, path: &Path, text: &str) {
        self.line(Colour::Yellow.paint(format!("# {}: {text}", shown(path))));
    }

    fn header(&mut self, text: String) {
        text.lines().for_each(|line| self.line(Colour::Bold.paint(line)));
    }

    fn line(&mut self, line: impl AsRef<[u8]>) {
        self.text.extend(line.as_ref());
        self.text.push(b'\n');
    }
}

/// A path as git writes it: in quotes and with octal escapes, unless it is plain.
fn name(prefix: &str, path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    let is_plain = |byte: u8| !b" \"\\".contains(&byte);
    if bytes.iter().all(|&byte| is_plain(byte)) && shown(path).as_bytes() == bytes {
        return format!("{prefix}{}", shown(path));
    }
    let spell = |&byte: &u8| match byte {
        _ if byte == b' ' || byte.is_ascii_graphic() && is_plain(byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{prefix}{}\"", bytes.iter().map(spell).collect::<String>())
}
