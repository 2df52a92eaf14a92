//! Finds out what this machine can enforce by starting real sandboxes, each with this binary as its command.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use serde::Serialize;
use tempfile::TempDir;

use crate::compile::engine::{AUTOMATIC, Capabilities, STRONGEST_FIRST};
use crate::error::{Context, Error, Result};
use crate::policy::{Engine, Policy, or_default};
use crate::report::Report;
use crate::session::fallback;
use crate::sys;

const LIMITS: &str = r#"{ "limits": { "memory": "1G", "cpus": 1, "pids": 1000, "requireCgroup": true } }"#;
/// Stands for this binary among a trial's arguments.
const SELF: &str = "SELF";

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    /// Whether the policy cannot run without it.
    pub needed: bool,
    /// What holds, or why it does not.
    pub detail: String,
    pub fix: Option<String>,
}

impl Check {
    fn new(name: &'static str, result: Result<String, String>) -> Self {
        let (ok, Ok(text) | Err(text)) = (result.is_ok(), result);
        let (detail, fix) = text.split_once("\n  help: ").map_or((&*text, None), |(detail, fix)| (detail, Some(fix)));
        Self {
            name,
            ok,
            needed: false,
            detail: detail.lines().next().unwrap_or_default().into(),
            fix: fix.map(Into::into),
        }
    }
}

/// Marks the checks that `policy` needs, once it has fallen back as its run would. Gives the first that failed.
pub fn fit(policy: &mut Policy, checks: &mut [Check]) -> Option<Error> {
    if checks.iter().any(|check| check.name == name(Engine::default()) && !check.ok) && fallback::is_allowed(policy) {
        fallback::take(policy);
    }
    let walls = if or_default(&policy.nested) { "nested" } else { name(or_default(&policy.engine)) };
    let needs = [Some(walls), or_default(&policy.limits.require_cgroup).then_some("cgroups")];
    let mut lack = None;
    for check in checks.iter_mut().filter(|check| needs.contains(&Some(check.name))) {
        check.needed = true;
        lack = lack.or((!check.ok).then(|| Error::new(format!("it needs what failed above: {}", check.name))));
    }
    lack
}

fn name(engine: Engine) -> &'static str {
    Capabilities::of(engine).name.flag()
}

pub fn run(directory: &TrialDirectory) -> Vec<Check> {
    let (mut engines, best) = (Vec::from(STRONGEST_FIRST.map(name)), name(AUTOMATIC));
    // Where `/proc` is masked, it has walls that no other name gives.
    engines.extend((!engines.contains(&best)).then_some(best));
    let start = |name| Check::new(name, directory.start(&["--engine", name]).map(|report| walls(&report)));
    let engines = Vec::from_iter(engines.into_iter().map(start));
    let feature =
        |flags: &[&str], works: &str| directory.start(&[&["--engine", best], flags].concat()).map(|_| works.into());

    let sampled = |error: String| error.replacen('\n', "; limits are sampled instead\n", 1);
    let features = [
        Check::new("nested", directory.nest(best)),
        Check::new("network", feature(&["--network", "allowlist"], "the proxy and the name relay start")),
        Check::new("seeds", feature(&["--seed", "../seed:/tmp/seed"], "an overlay can be mounted")),
        Check::new(
            "cgroups",
            feature(&["--policy", "../limits.json"], "memory, CPU and process limits are held by cgroup v2")
                .map_err(sampled),
        ),
        Check::new("trace", directory.trace(best)),
    ];
    engines.into_iter().chain(features).collect()
}

fn walls(Report { layers, .. }: &Report) -> String {
    let namespaces = (!layers.namespaces.is_empty()).then(|| format!("{} namespaces", layers.namespaces.len()));
    let landlock = layers.landlock_abi.map(|abi| match &layers.landlock_missing[..] {
        [] => format!("Landlock ABI {abi}"),
        missing => format!("Landlock ABI {abi} (without {})", missing.join(", ")),
    });
    let seccomp = layers.seccomp.then(|| "seccomp".into());
    [namespaces, landlock, seccomp].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// A temporary directory that holds the trials' workspace, and what they need beside it.
pub struct TrialDirectory {
    directory: TempDir,
    binary: PathBuf,
}

impl TrialDirectory {
    pub fn new() -> Result<Self> {
        let set_up = || {
            let directory = tempfile::Builder::new().prefix("sandbox-run-doctor-").tempdir()?;
            ["work", "seed"].iter().try_for_each(|name| fs::create_dir(directory.path().join(name)))?;
            fs::write(directory.path().join("limits.json"), LIMITS)?;
            std::env::current_exe().map(|binary| Self { directory, binary })
        };
        set_up().map_err(|cause| {
            let error = Error::new(format!("cannot set up a directory for the trials: {cause}"));
            error.help("set TMPDIR to a directory that you can write")
        })
    }

    pub fn workspace(&self) -> PathBuf {
        self.directory.path().join("work")
    }

    fn start(&self, flags: &[&str]) -> Result<Report, String> {
        match self.sandbox(&[flags, &["--", SELF, "--version"]].concat())? {
            (report, _) if report.exit_code == 0 => Ok(report),
            (_, complaint) => Err(complaint),
        }
    }

    fn nest(&self, engine: &str) -> Result<String, String> {
        // As uid 0 an inner sandbox could not map its ids.
        let inner = ["--nested", "--uid", "1000", "--", SELF, "-q", "--engine", engine];
        self.start(&inner).map(|_| "a sandbox starts inside one".into())
    }

    fn trace(&self, engine: &str) -> Result<String, String> {
        let reads_a_hidden_file = ["--engine", engine, "--trace", "--", SELF, "check", "--policy", "../limits.json"];
        let (report, _) = self.sandbox(&reads_a_hidden_file)?;
        if report.denials.iter().any(|denial| denial.path.ends_with("/limits.json")) {
            return Ok("a denied read is seen".into());
        }
        Err("a denied read was not seen\n  help: the sysctl kernel.yama.ptrace_scope must be 0 or 1".into())
    }

    /// The report of a run that started, and what it said. Or else why it did not start.
    fn sandbox(&self, arguments: &[&str]) -> Result<(Report, String), String> {
        let file = self.directory.path().join("report.json");
        let _ = fs::remove_file(&file);
        let mut command = sys::own_command();
        command.current_dir(self.workspace()).stdin(Stdio::null());
        command
            .args(["-q", "--unlisted", "--no-user-policy", "--workspace", ".", "--timeout", "1m", "--report"])
            .arg(&file);
        command.args(arguments.iter().map(|&word| if word == SELF { self.binary.as_os_str() } else { word.as_ref() }));
        let output = command.output().context("cannot start this binary").map_err(|error| error.to_string())?;
        let complaint = match String::from_utf8_lossy(&output.stderr).trim() {
            "" => format!("the trial ended with {}", output.status),
            text => text.trim_start_matches("sandbox-run: ").into(),
        };
        match fs::read(&file).ok().and_then(|bytes| serde_json::from_slice::<Report>(&bytes).ok()) {
            Some(report) if report.error.is_none() => Ok((report, complaint)),
            _ => Err(complaint),
        }
    }
}
