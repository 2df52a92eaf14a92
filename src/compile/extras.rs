//! What the phases add to the sandbox besides rules.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::host::toolchains::Need;
use crate::origin::Origin;
use crate::plan::Variable;
use crate::plan::access::Authority;
use crate::plan::view::Content;

#[derive(Default)]
pub struct Extras {
    /// The command line, if it is not the caller's word for word.
    pub command: Option<Vec<OsString>>,
    pub placements: Vec<Placement>,
    /// The policy's `env.set` and `env.drop` beat these.
    pub env: Vec<Variable>,
    /// Names that never pass from the caller, whatever the policy says.
    pub withheld_env: Vec<String>,
    /// These say where we have put a program's settings, so the policy neither drops nor sets them.
    pub fixed_env: Vec<String>,
    /// A directory that goes in front of whatever `PATH` the command gets.
    pub first_on_path: Option<PathBuf>,
    /// Those that go behind one that is set.
    pub last_on_path: Vec<PathBuf>,
    /// They go in front of whatever `JAVA_TOOL_OPTIONS` the command gets. A JVM prints that variable at every start.
    pub java_options: Vec<OsString>,
    /// The files of trusted certificates that the user's settings name.
    pub certificates: Vec<PathBuf>,
    /// The host's paths that wrappers spell with `$HOME`, if that is somewhere else inside.
    pub sought_in_home: Vec<Need>,
    pub notes: Vec<String>,
}

/// Something shown at a path inside. Missing parents are made, unless that would write to the user's tree.
pub struct Placement {
    pub target: PathBuf,
    pub what: PlacementKind,
    pub origin: Origin,
}

pub enum PlacementKind {
    /// A directory of the role's, writable. It is resolved, and exists by launch. Mount points are made in it,
    /// and a link that stands where one belongs is removed.
    RoleDirectory(PathBuf),
    /// The user's shared config, read-only. It may lie in an agent's directory; any other seal or deny is carved out.
    Shared(PathBuf),
    /// As `Shared`, for a directory that takes writes privately.
    SharedSeed(PathBuf),
    /// An empty directory in memory, for this run alone.
    PrivateDirectory,
    /// A 0600 file in memory. On a role's directory or the host's it is a mount point, so renaming over it fails.
    File { content: Content, writable: bool },
    /// A symbolic link with this text. In a role's directory it replaces whatever file is there.
    Link(PathBuf),
}

impl Extras {
    pub fn place(&mut self, target: impl Into<PathBuf>, what: PlacementKind, origin: Origin) {
        self.placements.push(Placement { target: target.into(), what, origin });
    }

    pub fn set_env(&mut self, name: impl Into<OsString>, value: impl Into<OsString>, origin: Origin) {
        self.env.push(Variable {
            name: name.into(),
            value: Some(value.into()),
            authority: Authority::Automatic,
            origin,
        });
    }

    /// Passes the caller's value, if there is one.
    pub fn pass_env(&mut self, name: impl Into<OsString>, origin: Origin) {
        self.env.push(Variable { name: name.into(), value: None, authority: Authority::Automatic, origin });
    }
}
