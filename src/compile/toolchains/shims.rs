//! Lets the name of a shim start the program behind it, since inside it would ask for a second sandbox.

use crate::compile::automatic::Implied;
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::inputs::Inputs;
use crate::compile::links;
use crate::error::{Error, ErrorKind};
use crate::host::toolchains::Shim;
use crate::origin::Origin;
use crate::plan::view::Content;
use crate::text::{forwarding_script, shown};

const ORIGIN: Origin = Origin::BuiltIn("a shim on PATH");

pub fn pass_over(inputs: &Inputs, shims: &[Shim], implied: &mut Implied, extras: &mut Extras) {
    for Shim { file, program } in shims {
        let (Some(name), Some(program)) = (file.file_name(), program) else { continue };
        let directory = extras.first_on_path.insert(inputs.generated_dir().join("bin"));
        // Through a link, a wrapper such as pnpm's would look for its files in the wrong place.
        let content = Content::Script(forwarding_script("This is a sandbox already.", &[program]));
        let target = directory.join(name);
        extras.place(target, PlacementKind::File { content, writable: false }, ORIGIN);
        // The next run starts with it, outside.
        let is_writable = links::within(&inputs.write_roots, &inputs.paths.resolve(file).path);
        implied.guards.extend(is_writable.then(|| (file.clone(), ORIGIN)));
    }
}

pub fn leads_nowhere(Shim { file, .. }: &Shim) -> Error {
    let name = shown(file.file_name().unwrap_or_default());
    Error::new(format!("cannot run {name}: {} is a shim, and PATH has no other program of that name", shown(file)))
        .of_kind(ErrorKind::CommandNotFound)
        .help("install it, or give its full path in the shim")
}
