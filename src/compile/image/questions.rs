//! What `why` and `expect` answer for a path of the image's.

use std::path::{Path, PathBuf};

use crate::compile::links;
use crate::host::paths::Resolver;
use crate::plan::Plan;
use crate::plan::access::Right;
use crate::plan::view::{EntryKind, ViewEntry, below, moved};
use crate::text::shown;

pub struct Answer {
    pub allowed: bool,
    /// As a clause.
    pub reason: String,
}

/// `named` is absolute: a path inside, or the host's path of a file in the image. Unset if the question is not about the
/// image, but about the host's file.
pub fn about(plan: &Plan, named: &Path, right: Right) -> Option<Answer> {
    let (image, view, root) = (plan.image.as_ref()?, &plan.view, Path::new("/"));
    let holder = |path: &Path| {
        let is_images = |entry: &ViewEntry| matches!(entry.what, EntryKind::Image { .. });
        let is_mask = |entry: &ViewEntry| matches!(entry.what, EntryKind::Hidden { .. });
        view.holder(path).filter(|it| is_images(it) || is_mask(it) && view.is_in_image(it))
    };
    let (on_host, named) = (Resolver::default().resolve(named), PathBuf::from_iter(named.components()));
    let inside = match below(&on_host.path, &image.source) {
        Some(_) if right == Right::Write => return None,
        Some(_) => moved(&on_host.path, &image.source, root),
        None => holder(&named).and(Some(named.clone()))?,
    };
    let found = Resolver::within(&image.source).resolve(&inside);
    let (entry, is_replaced) = (holder(&found.path)?, links::within(&image.replaces, &named));
    let (allowed, reason) = match (&entry.what, right) {
        _ if !found.kind.exists() && !is_replaced && (on_host.kind.exists() || right == Right::Read) => return None,
        (EntryKind::Hidden { .. }, _) => (false, format!("is hidden by {}", entry.origin)),
        (_, Right::Read) if found.kind.exists() => (true, "is shown".into()),
        (_, Right::Read) => (false, "does not exist".into()),
        (EntryKind::Image { write: false, .. }, _) => (false, format!("is read-only: {}", entry.origin)),
        _ if image.is_foreign && image.root.is_none() => (false, "is another user's".into()),
        _ => (true, "takes writes in a layer that is removed at exit".into()),
    };
    Some(Answer { allowed, reason: format!("the image's {} {reason}", shown(&found.path)) })
}
