//! Finds the file or the program that a secret comes from, and refuses one that a sandboxed command could have chosen.

use std::io::Read;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::compile::inputs::Inputs;
use crate::compile::links;
use crate::compile::rules::Rules;
use crate::error::{Error, Result};
use crate::host::paths::FileKind;
use crate::plan::network::{Network, Secret, Source};
use crate::text::shown;

/// Runs once every write root is known. It starts nothing, and reads no secret.
pub fn locate_sources(Rules { inputs, access, .. }: &Rules, network: &mut Network) -> Result<()> {
    for secret in network.secrets.iter_mut().filter(|secret| secret.source != Source::Env) {
        let roots = links::final_write_roots(inputs, access);
        secret.source = locate(inputs, &roots, secret).map_err(|error| error.origin(&secret.origin))?;
    }
    Ok(())
}

fn locate(inputs: &Inputs, roots: &[PathBuf], secret: &Secret) -> Result<Source> {
    let refuse = |path: &Path| {
        let (env, path) = (shown(&secret.env), shown(path));
        Error::new(format!("cannot get the secret {env} through {path}: a sandboxed command can write there"))
            .help("keep it outside the workspace and every other write root")
    };
    let is_exposed = |path: &Path| {
        let resolved = inputs.resolve(path);
        links::within(roots, &resolved.path) || links::planted(roots, &resolved).is_some()
    };
    let argv = match &secret.source {
        Source::Command { argv, .. } => argv,
        Source::Env => return Ok(Source::Env),
        Source::File { path } => {
            // By its name, since a link may come to lead to a newer file.
            let path = inputs.workspace.join(path);
            return match links::planted(roots, &inputs.resolve(&path)) {
                Some(link) => Err(refuse(&link.path)),
                None if secret.ttl.is_some() && is_exposed(&path) => Err(refuse(&path)),
                None => Ok(Source::File { path: text(&path)? }),
            };
        }
    };
    let directories = std::env::split_paths(inputs.caller.var("PATH").unwrap_or_default());
    let directories: Vec<_> = directories.filter(|it| it.is_absolute() && !is_exposed(it)).collect();
    let is_program =
        |path: &PathBuf| inputs.resolve(path).kind == FileKind::File && access(path, AccessFlags::X_OK).is_ok();
    let program = match argv[0].contains('/') {
        true => Some(inputs.workspace.join(&argv[0])),
        false => directories.iter().map(|directory| directory.join(&argv[0])).find(is_program),
    };
    // An argument may be a script. It runs in `/`, so a relative one starts there.
    let arguments = argv[1..].iter().flat_map(|word| [word.as_str(), word.split_once('=').map_or("", |it| it.1)]);
    let named = arguments.filter(|word| word.contains('/')).map(|word| Path::new("/").join(word));
    let mut used = program.iter().cloned().chain(program.as_deref().and_then(interpreter)).chain(named);
    if let Some(path) = used.find(|path| is_exposed(path)) {
        return Err(refuse(&path));
    }
    let search_path = directories.iter().filter_map(|it| text(&inputs.resolve(it).path).ok());
    let search_path: Vec<_> = search_path.filter(|directory| !directory.contains(':')).collect();
    let program = program.as_deref().map_or(Ok(argv[0].clone()), text)?;
    // Such as `PYTHONPATH`. Without `HOME`, a program would look in the same place or fail.
    let mut withheld = links::variables_naming(inputs, is_exposed);
    withheld.retain(|name| name != "HOME");
    Ok(Source::Command {
        argv: [program].into_iter().chain(argv[1..].iter().cloned()).collect(),
        search_path,
        withheld,
    })
}

fn interpreter(program: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    std::fs::File::open(Some(program).filter(|it| it.is_file())?).ok()?.take(256).read_to_end(&mut start).ok()?;
    Some(Path::new("/").join(String::from_utf8_lossy(start.strip_prefix(b"#!")?).split_whitespace().next()?))
}

fn text(path: &Path) -> Result<String> {
    path.to_str().map(String::from).ok_or_else(|| Error::new(format!("{} is not UTF-8", shown(path))))
}
