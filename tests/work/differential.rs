//! Random git commands, over branches that add, change and remove guarded files, do inside what they do outside.

use std::ops::Range;

use super::Scripts;
use crate::support::Host;

/// Each branch changes other guarded files, so that no merge makes a version that the user never had.
const PROJECT: &str = "
    export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
    git config --global user.name 'Test User'; git config --global user.email test@example.com
    git config --global push.default simple
    git init -q -b main ../project; cd ../project
    put() { for file; do mkdir -p $(dirname $file); echo $name >$file; done; }
    branch() { name=$1; git switch -q -c $name main; eval \"$2\"; git add -A; git commit -q -m $name; }
    name=main; put a .envrc .vscode/settings.json .vscode/extensions.json .github/workflows/ci.yml .husky/pre-push .zed/tasks.json
    git add -A; git commit -q -m main
    branch changes 'put .vscode/settings.json .vscode/extensions.json .envrc'
    branch adds 'put .mcp.json .vscode/tasks.json .claude/settings.json .claude/commands/x.md .github/hooks/h.json mise.ci.toml'
    branch removes 'rm -r .zed .husky .github/workflows'
    branch modes 'put .codex/hooks/run b; chmod +x .codex/hooks/run'
    git switch -q main; git gc -q; git clone -q --bare . .git/remote.git; git remote add origin $PWD/.git/remote.git";

const LAYOUTS: [&str; 3] = [
    "cd ..; rmdir work; mv project work; cd work; git remote set-url origin $PWD/.git/remote.git",
    "git switch -q --detach; git worktree add -q ../work main",
    "cd ..; git init -q outer; cd outer; git -c protocol.file.allow=always submodule -q add ../project inner; cd inner
    for name in changes adds removes modes; do git branch -q --no-track $name origin/$name; done
    cp -r ../../project/.git/remote.git ../.git/modules/inner; git remote set-url origin $PWD/../.git/modules/inner/remote.git
    cd ../..; rmdir work; ln -s outer/inner work",
];

/// `B` stands for a branch, and `N` for the step's number.
const COMMANDS: [&str; 20] = [
    "git checkout B",
    "git checkout B",
    "git switch --detach B",
    "git merge --no-edit B",
    "git rebase B",
    "git cherry-pick B || git cherry-pick --abort",
    "git reset --hard B",
    "git reset B; git stash -u; git stash pop; git add -A; git commit -m N",
    "git reset B; git reset --hard; git clean -fd",
    "git checkout B -- .; git commit -m N",
    "echo N >fN; git add -A; git commit -m N",
    "mkdir -p .vscode; echo N >.vscode/nN.txt; git add -A; git commit -m N",
    "mkdir -p .github/workflows; echo N >wN; git add wN; git mv wN .github/workflows; git commit -m N",
    "git rm -r .vscode; git stash; git stash pop; git reset --hard",
    "git switch -c topicN; git push -u origin HEAD",
    "git pull --no-edit --no-rebase",
    "git switch -c oldN; git branch -u B; git branch -m newN",
    "git remote add rN ../nowhere; git remote -v | wc -l >fN; git remote remove rN; git add -A; git commit -m N",
    "git gc -q",
    "sleep 0.3",
];

const STATE: &str =
    "git status --short --branch; git for-each-ref; git stash list; git config --get-regexp ^branch | sort
    find . -name .git -prune -o -type f -perm -100 -print -o -type f -exec cksum {} + | sort";

fn script(seed: u64, steps: Range<usize>) -> String {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ steps.start as u64;
    let mut draw = |count: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % count
    };
    let step = |number: usize| {
        let branch = ["main", "changes", "adds", "removes", "modes"][draw(5)];
        let command = COMMANDS[draw(COMMANDS.len())].replace('B', branch).replace('N', &number.to_string());
        format!("({command}) >/dev/null 2>&1; echo \"$? from {}\"; git status --short\n", command.replace('"', ""))
    };
    let dates = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'";
    format!("set +e; {dates}\n{}{STATE}", steps.map(step).collect::<String>())
}

/// `SANDBOX_RUN_SEEDS=N` tries more.
fn compare(layout: usize) {
    let count = std::env::var("SANDBOX_RUN_SEEDS").map_or(2, |count| count.parse().unwrap());
    for seed in (0..count).map(|number| number * 3 + layout as u64) {
        let [plain, sandboxed] = [Host::new(), Host::new()];
        [&plain, &sandboxed].iter().for_each(|host| _ = host.outside(&format!("{PROJECT}\n{}", LAYOUTS[layout])));
        for steps in [0..12, 12..24] {
            let script = script(seed, steps);
            let (outside, inside) = (plain.outside(&script), sandboxed.inside("", &script));
            assert_eq!(inside.succeeds().stdout, outside.stdout, "seed {seed}, inside: {}", inside.stderr);
            assert_eq!(
                sandboxed.outside(STATE).stdout,
                plain.outside(STATE).stdout,
                "seed {seed}: {script}{}",
                inside.stderr
            );
            inside.says_nothing();
        }
    }
}

#[test]
fn in_a_plain_repository() {
    compare(0);
}

#[test]
fn in_a_linked_worktree() {
    compare(1);
}

#[test]
fn in_a_submodule() {
    compare(2);
}
