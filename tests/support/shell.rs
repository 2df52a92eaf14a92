//! The shell that runs a test's scripts. It notes each exit status 125, so `!`, `||` and pipes cannot swallow a refusal.

use std::path::Path;

use super::word;

const WATCH_VARIABLE: &str = "SANDBOX_RUN_TEST_WATCH";

/// The program and arguments that run `script`. Braces are a rule's own syntax, so they are not expanded.
pub fn watched_words(script: &str) -> [String; 5] {
    ["/bin/bash", "--posix", "+B", "-ETc", &format!("eval \"${WATCH_VARIABLE}\"; {script}")].map(String::from)
}

/// The same as a command line. Use it in place of `sh -c` where a script starts another that runs `$SR`.
pub fn watched(script: &str) -> String {
    watched_words(script).map(|text| word(&text)).join(" ")
}

/// The variable with which those shells add a line to `log` for each 125.
///
/// `$SR` cannot be a wrapper instead, since tests signal it, copy it and close its streams.
pub fn watch(log: &Path) -> (&'static str, String) {
    let log = word(log.to_str().unwrap());
    // A subshell inherits the `DEBUG` trap, but not the `EXIT` trap that sees its last command. With an
    // `ERR` trap, `$(COMMAND)` is not replaced by its command. A plain `wait` would forget the jobs' statuses.
    let traps = format!(
        r#"watch_status() {{
            case " $* " in *" 125 "*) echo >>{log} || exit 125; esac
            [ $BASH_SUBSHELL = 0 ] || trap 'watch_status ${{PIPESTATUS[*]}}' EXIT
        }}
        wait() {{ [ $# != 0 ] || for job in $(jobs -p); do builtin wait $job || :; done; builtin wait "$@"; }}
        trap 'watch_status ${{PIPESTATUS[*]}}' DEBUG ERR EXIT RETURN"#
    );
    (WATCH_VARIABLE, traps)
}
