//! The flags that make up a policy, shared by every subcommand that compiles one.

mod document;
mod kept;

use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use clap::{Args, FromArgMatches, ValueEnum};

use super::arguments::{NAME, usage_error};
use super::{project, saved};
use crate::compile;
use crate::error::{Context, Result};
use crate::host::caller::Caller;
use crate::origin::Sourced;
use crate::plan::Plan;
use crate::policy::document::Document;
use crate::policy::values::{Cpus, Push, Size, Time};
use crate::policy::{
    Base, Engine, Format, History, HostPort, Login, NetworkMode, Policy, PolicyReader, ProjectPolicy, Publish, Request,
    Surroundings, WorkspaceMode,
};
use crate::state::git::{self, Confinement};
use crate::sys;
use crate::text::shown;

const POLICY: &str = "Policy";
const FILES: &str = "Files";
pub(super) const HOME: &str = "Home and environment";
const NETWORK: &str = "Network";
const GIT: &str = "Git";
const AGENT: &str = "Agent";
const LIMITS: &str = "Limits";
const HOST: &str = "Engine";

#[derive(Clone, Debug, Default, clap::Args)]
#[command(args_override_self = true)]
pub struct PolicyOptions {
    /// Add a policy file, or one of dev, strict, review, eval, github
    #[arg(long, value_name = "FILE|NAME", help_heading = POLICY)]
    policy: Vec<PathBuf>,
    /// Read the files as those of srt, claude, fleet, lux or sevro
    #[arg(long, value_name = "NAME", hide_possible_values = true, help_heading = POLICY)]
    format: Option<Format>,
    /// Skip your own policy, the project's, and saved grants
    #[arg(long, help_heading = POLICY)]
    no_user_policy: bool,
    /// Use this role's home and policy
    #[arg(long, value_name = "NAME", help_heading = POLICY)]
    pub role: Option<String>,
    /// Keep roles, snapshots and workspace copies here
    #[arg(long, value_name = "DIR", help_heading = POLICY)]
    pub state_dir: Option<PathBuf>,

    /// Work here [default: the git worktree, else the current directory]
    #[arg(long, value_name = "DIR", help_heading = FILES)]
    pub workspace: Option<PathBuf>,
    /// write (in place), read, or copy (a private one)
    #[arg(long, value_name = "MODE", hide_possible_values = true, help_heading = FILES)]
    workspace_mode: Option<WorkspaceMode>,
    /// Work on a kept copy again, or on this workspace's newest
    #[arg(long, value_name = "ID|last", help_heading = FILES)]
    copy: Option<String>,
    /// How much git history a copy has
    #[arg(long, value_name = "WHICH", help_heading = FILES)]
    git_history: Option<History>,
    /// Record the workspace for undo [default: for an agent with a role]
    #[arg(long, overrides_with = "no_snapshot", help_heading = FILES)]
    snapshot: bool,
    /// Take no snapshot
    #[arg(long, help_heading = FILES)]
    no_snapshot: bool,
    /// Show the system's directories, or the whole host, read-only
    #[arg(long, value_name = "system|host", hide_possible_values = true, help_heading = FILES)]
    base: Option<Base>,
    /// Take an unpacked image as the system
    #[arg(long, value_name = "DIR", help_heading = FILES)]
    rootfs: Option<PathBuf>,
    /// Let a path or glob be read
    #[arg(long, value_name = "PATH", help_heading = FILES)]
    allow_read: Vec<PathBuf>,
    /// Let a path or glob be read and written
    #[arg(long, value_name = "PATH", help_heading = FILES)]
    allow_write: Vec<PathBuf>,
    /// Hide a path or glob
    #[arg(long, value_name = "PATH", help_heading = FILES)]
    deny_read: Vec<PathBuf>,
    /// Make a path or glob read-only
    #[arg(long, value_name = "PATH", help_heading = FILES)]
    deny_write: Vec<PathBuf>,
    /// Hide a path from every grant: answers, graders, other runs
    #[arg(long, value_name = "PATH", help_heading = FILES)]
    protect: Vec<PathBuf>,
    /// Refuse if a hard link or git's history reveals a protected path
    #[arg(long, help_heading = FILES)]
    audit: bool,
    /// Show a path at another place, read-only without :rw
    #[arg(long, value_name = "SRC:DST[:rw]", help_heading = FILES)]
    mount: Vec<OsString>,
    /// Let a Unix socket of the host be connected to
    #[arg(long, value_name = "PATH", help_heading = FILES)]
    allow_socket: Vec<PathBuf>,
    /// Show a device node, or the GPU's
    #[arg(long, value_name = "PATH|gpu", help_heading = FILES)]
    device: Vec<PathBuf>,
    /// Show a credential store, read-only, on purpose
    #[arg(long, value_name = "PATH", help_heading = FILES)]
    allow_credential: Vec<PathBuf>,

    /// Put a private copy of a file into the home
    #[arg(long, value_name = "SRC:DEST", help_heading = HOME)]
    home_file: Vec<OsString>,
    /// Show a directory, such as a package cache, that takes writes privately
    #[arg(long, value_name = "SRC[:DST]", help_heading = HOME)]
    seed: Vec<OsString>,
    /// Copy files out of the home after the run
    #[arg(long, value_name = "SRC:DEST", help_heading = HOME)]
    collect: Vec<OsString>,
    /// Use a throwaway home, even for an agent
    #[arg(long, help_heading = HOME)]
    ephemeral: bool,
    /// Pass variables by name or glob, or set one
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = HOME)]
    env: Vec<OsString>,
    /// Pass the whole environment
    #[arg(long, help_heading = HOME)]
    inherit_env: bool,

    /// none (the default), allowlist (an agent's), public or host
    #[arg(long, value_name = "MODE", hide_possible_values = true, help_heading = NETWORK)]
    network: Option<NetworkMode>,
    /// Allow a name, *.name, IP or CIDR
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', help_heading = NETWORK)]
    allow_host: Vec<String>,
    /// Refuse a host, whatever allows it
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', help_heading = NETWORK)]
    deny_host: Vec<String>,
    /// Limit a host to such requests, as in 'GET,HEAD HOST/PATH/**'
    #[arg(long, value_name = "RULE", help_heading = NETWORK)]
    allow_request: Vec<String>,
    /// Refuse a request, whatever allows it
    #[arg(long, value_name = "RULE", help_heading = NETWORK)]
    deny_request: Vec<String>,
    /// Show a port of the host's loopback inside
    #[arg(long, value_name = "[OUTER:]INNER", value_delimiter = ',', help_heading = NETWORK)]
    host_port: Vec<HostPort>,
    /// Show a port of the sandbox outside; OUTER 0 takes a free one
    #[arg(long, value_name = "[OUTER:]INNER", value_delimiter = ',', help_heading = NETWORK)]
    publish: Vec<Publish>,
    /// Let the variable NAME be used with HOST, and never seen
    #[arg(long, value_name = "NAME=HOST", help_heading = NETWORK)]
    secret: Vec<String>,

    /// Let git fetch from the remotes; your credentials stay outside
    #[arg(long, help_heading = GIT)]
    allow_fetch: bool,
    /// Also let it push these branches [default: all but the default one]
    #[arg(long, value_name = "GLOB", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(help_heading = GIT)]
    allow_push: Vec<Push>,
    /// Sign commits and tags with your SSH or GPG key, which stays outside
    #[arg(long, help_heading = GIT)]
    sign: bool,

    /// Use this agent's profile [default: by the command's name]
    #[arg(long, value_name = "NAME|none", help_heading = AGENT)]
    agent: Option<String>,
    /// broker (your login stays outside), copy, or own (log in inside)
    #[arg(long, value_name = "HOW", hide_possible_values = true, help_heading = AGENT)]
    login: Option<Login>,
    /// Give one of your MCP servers its host, its token and its package cache
    #[arg(long, value_name = "NAME|all", value_delimiter = ',', help_heading = AGENT)]
    mcp: Vec<String>,
    /// Let the role read this project's sessions and memory from the host
    #[arg(long, help_heading = AGENT)]
    share_history: bool,
    /// Keep the model's provider from searching or fetching for it
    #[arg(long, help_heading = AGENT)]
    no_hosted_tools: bool,

    /// Limit memory, as in 2G
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    memory: Option<Size>,
    /// Limit CPU time to this many cores, as in 1.5
    #[arg(long, value_name = "CORES", help_heading = LIMITS)]
    cpus: Option<Cpus>,
    /// Limit the number of processes and threads
    #[arg(long, value_name = "COUNT", help_heading = LIMITS)]
    pids: Option<NonZeroU64>,
    /// End the run after this long, as in 30m
    #[arg(long, value_name = "TIME", help_heading = LIMITS)]
    timeout: Option<Time>,
    /// Limit the requests that carry an API key or a secret
    #[arg(long, value_name = "COUNT", help_heading = LIMITS)]
    max_requests: Option<NonZeroU64>,

    /// How the sandbox is built
    #[arg(long, value_name = "NAME", help_heading = HOST)]
    engine: Option<Engine>,
    /// Let the command start a sandbox of its own
    #[arg(long, help_heading = HOST)]
    nested: bool,
    /// Show the caller as this user id
    #[arg(long, value_name = "N", help_heading = HOST)]
    uid: Option<u32>,

    /// Someone may answer when the command asks for more.
    #[arg(skip)]
    pub is_attended: bool,
    #[arg(skip)]
    reader: Arc<PolicyReader>,
    /// The whole ID that `load` has found for `copy`.
    #[arg(skip)]
    kept_copy: OnceLock<String>,
}

impl PolicyOptions {
    pub fn parse(flags: &[OsString]) -> Result<Self> {
        let parser = Self::augment_args(clap::Command::new(NAME).no_binary_name(true).disable_help_flag(true));
        let parsed = parser.try_get_matches_from(flags).and_then(|matches| Self::from_arg_matches(&matches));
        parsed.map_err(|wrong| usage_error(&wrong))
    }

    /// The sandbox of a git that we run ourselves. It sees the current directory, and no config but the repository's.
    pub fn for_git(Confinement { engine, writes }: &Confinement) -> Result<Self> {
        Ok(Self {
            no_user_policy: true,
            agent: Some("none".into()),
            workspace: Some(".".into()),
            workspace_mode: Some(if *writes { WorkspaceMode::Write } else { WorkspaceMode::Read }),
            // A FIFO where git expects a file would make it wait for ever.
            timeout: Some(Time(Duration::from_secs(30 * 60))),
            env: vec!["GIT_CONFIG_GLOBAL=/dev/null".into(), "GIT_CONFIG_NOSYSTEM=1".into()],
            engine: Some(Engine::from_str(engine, false).context("cannot choose an engine for git")?),
            ..Self::default()
        })
    }

    /// The plan that a run of `command` would have.
    pub fn plan(&self, caller: &Caller, command: &[OsString]) -> Result<Plan> {
        self.compile(&self.load(caller)?, caller, command, &[])
    }

    /// `outputs` are the files that the runner writes when the command has ended.
    pub fn compile(
        &self,
        policy: &Policy,
        caller: &Caller,
        command: &[OsString],
        outputs: &[Sourced<PathBuf>],
    ) -> Result<Plan> {
        let (state_dir, search_history) = (self.state_dir.as_deref(), git::first_in_history);
        let kept_copy = self.kept_copy.get().map(String::as_str);
        let search_accounts = super::accounts::search;
        // A program that only links the library has no `ask`.
        let is_ours = !sys::entry::is_own_command(&Vec::from_iter(std::env::args_os().take(1)));
        let may_ask = self.is_attended || caller.is_interactive || policy.agent.briefing.is_some();
        let own_program = (is_ours && (may_ask || policy.git.first_grant().is_some())).then(std::env::current_exe);
        let (own_program, is_attended) = (own_program.and_then(Result::ok), self.is_attended);
        let own_program = own_program.as_deref();
        compile::compile(
            policy,
            caller,
            compile::Request {
                command,
                state_dir,
                kept_copy,
                outputs,
                own_program,
                is_attended,
                search_history,
                search_accounts,
            },
        )
    }

    /// The policy files that were named, and those that `load` has come to.
    pub fn policy_files(&self) -> impl Iterator<Item = PathBuf> {
        self.policy.iter().cloned().chain(self.reader.opened())
    }

    /// Merges every layer: the user's policy, the project's, saved changes, each `--policy`, the role, the flags.
    pub fn load(&self, caller: &Caller) -> Result<Policy> {
        let policy = self.load_layers(caller)?;
        match self.kept_copy.get().or(self.copy.as_ref()) {
            Some(named) => self.on_kept_copy(named, &policy, caller),
            None => Ok(policy),
        }
    }

    fn load_layers(&self, caller: &Caller) -> Result<Policy> {
        // The others say where the workspace is. They may fail for want of a role that the project declares.
        let others = self.load_with(caller, None, &[]);
        let chosen = others.as_ref().ok().and_then(|policy| policy.workspace.path.as_ref());
        let chosen = chosen.map(|path| path.value.clone());
        let named = chosen.as_deref().or(self.workspace.as_deref());
        if self.no_user_policy {
            let project = self.role.as_ref().and_then(|_| project::find(named, caller).ok()?);
            let mut policy = others?;
            if let Some(ProjectPolicy { file, .. }) = project.filter(|it| !it.trusted.is_empty()) {
                policy.note_unloaded(format!("--no-user-policy skips {}, with any rules for this role", shown(file)));
            }
            return Ok(policy);
        }
        let (project, saved) = (project::find(named, caller)?, saved::find(named, caller)?);
        let passed_over = project::passed_over(project.as_ref(), named, caller)?;
        let has_more = project.is_some() || !saved.is_empty();
        let mut policy = if has_more { self.load_with(caller, project.as_ref(), &saved) } else { others }?;
        // The project may name another workspace, and a change is saved for that one.
        if let Some(path) = policy.workspace.path.as_ref().filter(|it| project.is_some() && Some(&*it.value) != named) {
            policy = self.load_with(caller, project.as_ref(), &saved::find(Some(&path.value), caller)?)?;
        }
        if let Some(note) = passed_over.filter(|_| policy.unloaded.is_none()) {
            policy.note_unloaded(note);
        }
        let workspace = policy.workspace.path.as_ref().map(|path| &*path.value);
        policy.notes.extend(saved::passed_over(workspace, caller));
        Ok(policy)
    }

    fn load_with(&self, caller: &Caller, project: Option<&ProjectPolicy>, saved: &[Document]) -> Result<Policy> {
        let user_dir = (!self.no_user_policy).then(|| caller.config_dir()).flatten();
        let request = Request {
            user_dir,
            project,
            saved,
            policies: &self.policy,
            format: self.format,
            role: self.role.as_deref(),
            flags: self.document()?,
        };
        request.load(surroundings(caller, &self.reader))
    }
}

pub fn surroundings<'a>(caller: &'a Caller, reader: &'a PolicyReader) -> Surroundings<'a> {
    Surroundings { cwd: &caller.cwd, home: caller.homes().next().map(PathBuf::as_path), env: &caller.env, reader }
}
