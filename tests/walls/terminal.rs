//! On a real pty, under an interactive shell, the terminal behaves as without us.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::support::{Host, binary};

const PROMPT: &str = "outer> ";

struct Terminal {
    keys: File,
    screen: Arc<Mutex<String>>,
    shell: Child,
    /// The shell's own end, for `stty`.
    device: File,
    host: Host,
}

impl Terminal {
    fn new(host: Host) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let (keys, device) = (File::from(pty.master), File::from(pty.slave));
        let end = || device.try_clone().unwrap();
        let mut shell = host.command("setsid");
        shell.args(["--ctty", "bash", "--norc", "--noediting", "-i"]).env("PS1", PROMPT).env("SR", binary());
        let shell = shell.env("HISTFILE", "").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let (screen, mut output) = (Arc::new(Mutex::new(String::new())), keys.try_clone().unwrap());
        let written = screen.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                written.lock().unwrap().push_str(&String::from_utf8_lossy(&bytes[..count]));
            }
        });
        let terminal = Self { keys, screen, shell, device, host };
        terminal.press("stty -echo\n").shows(PROMPT).shows(PROMPT);
        terminal
    }

    fn press(&self, keys: &str) -> &Self {
        (&self.keys).write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn shows(&self, text: &str) -> &Self {
        self.reads_up_to(text);
        self
    }

    /// Waits for `text`, and takes the screen up to its end.
    #[track_caller]
    fn reads_up_to(&self, text: &str) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let mut screen = self.screen.lock().unwrap();
            if let Some(start) = screen.find(text) {
                return screen.drain(..start + text.len()).collect();
            }
            let seen = screen.clone();
            drop(screen);
            assert!(Instant::now() < deadline && !seen.contains("sandbox-run: "), "no {text:?} in {seen:?}");
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    #[track_caller]
    fn ends_with(&self, status: u8) -> &Self {
        self.shows(PROMPT).press("echo status=$?.\n").shows(&format!("status={status}.")).shows(PROMPT)
    }

    fn stty(&self, arguments: &[&str]) -> Vec<u8> {
        self.host.command("stty").args(arguments).stdin(self.device.try_clone().unwrap()).output().unwrap().stdout
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // The shell hangs its jobs up.
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.shell.id() as i32), nix::sys::signal::SIGHUP);
        let _ = self.shell.wait();
    }
}

const COUNTER: &str = "import os, signal, sys
seen = []
signal.signal(signal.SIGINT, lambda *_: (seen.append(1), os.write(1, b'caught\\n')))
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b'size %d %d\\n' % tuple(os.get_terminal_size(0))))
# Python puts off the handler of a signal that comes just before a read until that read is interrupted.
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.5, 0.5)
print('ready', flush=True)
for line in iter(sys.stdin.readline, 'end\\n'): print('got', line.strip(), flush=True)
signal.setitimer(signal.ITIMER_REAL, 0)
sys.exit(len(seen))";

fn each_engine(test: impl Fn(&Terminal, &str)) {
    for runner in ["$SR --", "$SR --allow-host a.test --timeout 10m --", "$SR -q --engine landlock --"] {
        test(&Terminal::new(Host::new().file("work/counter.py", COUNTER)), runner);
    }
}

#[test]
fn ctrl_c_reaches_a_command_that_handles_it_once() {
    each_engine(|terminal, runner| {
        terminal.press(&format!("{runner} python3 counter.py\n")).shows("ready").press("\x03").shows("caught");
        terminal.press("a\n").shows("got a").press("end\n").ends_with(1);
    });
}

#[test]
fn ctrl_c_ends_the_loop_or_script_around_a_command_that_dies_of_it() {
    each_engine(|terminal, runner| {
        let lap = format!("for i in 1 2; do {runner} sh -c \"echo lap; exec sleep 600\"; done");
        terminal.press(&format!("{lap}\n")).shows("lap").press("\x03").ends_with(130);
        terminal.press(&format!("bash -c '{lap}'\n")).shows("lap").press("\x03").ends_with(130);
    });
}

#[test]
fn ctrl_z_stops_the_job_and_fg_continues_it() {
    each_engine(|terminal, runner| {
        terminal.press(&format!("{runner} python3 counter.py\n")).shows("ready");
        for _ in 0..2 {
            terminal.press("\x1a").shows("Stopped").ends_with(148).press("fg\n").shows("counter.py");
            terminal.press("a\n").shows("got a");
        }
        terminal.press("end\n").ends_with(0);
    });
}

#[test]
fn a_background_job_waits_for_the_terminal() {
    each_engine(|terminal, runner| {
        terminal.press(&format!("set -b; {runner} python3 counter.py &\n")).shows("Stopped");
        terminal.press("fg\na\n").shows("got a").press("end\n").ends_with(0);
    });
}

#[test]
fn a_resize_reaches_the_command() {
    each_engine(|terminal, runner| {
        terminal.press(&format!("{runner} python3 counter.py\n")).shows("ready");
        terminal.stty(&["cols", "101"]);
        terminal.shows("size 101 0").press("end\n").ends_with(0);
    });
}

#[test]
fn the_terminal_has_its_names_also_behind_pipes() {
    each_engine(|terminal, runner| {
        let script = "echo asking > /dev/tty; read x < /dev/tty; echo \"<$x>\" > /dev/stderr";
        terminal
            .press(&format!("true | {runner} sh -c '{script}' | cat\n"))
            .shows("asking")
            .press("a\n")
            .shows("<a>")
            .ends_with(0);
        terminal.press(&format!("{runner} sh -c 'echo named > $(tty)'\n")).shows("named").ends_with(0);
    });
}

#[test]
fn a_pager_in_the_same_pipeline_keeps_the_keyboard() {
    each_engine(|terminal, runner| {
        let pager = "sh -c 'head -1; read x < /dev/tty; echo \"<$x>\"'";
        terminal.press(&format!("{runner} yes | {pager}\n")).shows("y\r\n").press("q\n").shows("<q>").ends_with(0);
    });
}

#[test]
fn an_inner_shell_has_job_control() {
    each_engine(|terminal, runner| {
        terminal.press(&format!("{runner} env PS1='inner> ' bash --norc --noediting\n")).shows("inner> ");
        terminal.press("python3 counter.py\n").shows("ready").press("\x1a").shows("Stopped").shows("inner> ");
        terminal.press("fg\na\n").shows("got a").press("end\n").shows("inner> ").press("exit 5\n").ends_with(5);
    });
}

#[test]
fn the_modes_are_restored_after_a_command_that_left_them_raw() {
    each_engine(|terminal, runner| {
        let modes = terminal.stty(&["-g"]);
        terminal.press(&format!("{runner} sh -c 'stty raw; kill -9 $$'\n")).ends_with(137);
        assert_eq!(terminal.stty(&["-g"]), modes);
    });
}

#[test]
fn a_command_in_a_script_has_the_terminal_from_its_start() {
    each_engine(|terminal, runner| {
        let modes = terminal.stty(&["-g"]);
        terminal.press(&format!("bash -c '{runner} python3 counter.py; exit $?'\n")).shows("ready");
        terminal.press("a\n").shows("got a").press("\x1a").shows("Stopped").ends_with(148).press("fg\n");
        terminal.press("b\n").shows("got b").press("\x03").shows("caught").press("end\n").ends_with(1);
        terminal.host.write("work/front.py", "import os; exit(os.tcgetpgrp(0) != os.getpgrp())");
        terminal.press(&format!("bash -c '{runner} python3 front.py; exit $?'\n")).ends_with(0);
        terminal.host.write("work/raw", "trap '' TTOU; stty raw; echo raw; head -c1; kill -9 $$");
        terminal.press(&format!("bash -c '{runner} sh raw; exit $?'\n")).shows("raw").press("x").ends_with(137);
        assert_eq!(terminal.stty(&["-g"]), modes);
    });
}

#[test]
fn a_program_that_gives_a_run_no_input_keeps_the_keyboard() {
    each_engine(|terminal, runner| {
        let script = "import os, subprocess, sys, time
run = subprocess.Popen(sys.argv[1:] + ['sh', '-c', ': > up; exec sleep 600'], stdin=subprocess.DEVNULL)
while not os.path.exists('up'): time.sleep(0.01)
print('<%s>' % input('asking')); run.terminate(); run.wait()";
        terminal.host.write("work/parent.py", script);
        terminal.press(&format!("python3 parent.py {runner}\n")).shows("asking").press("a\n").shows("<a>").ends_with(0);
    });
}

#[test]
fn a_run_that_outlives_its_caller_leaves_the_terminal_to_the_shell() {
    each_engine(|terminal, runner| {
        let command = "stty -echo < /dev/tty; : > up; until [ -e go ]; do sleep 0.01; done";
        let script = format!("({runner} sh -c '{command}'; : > over) & until [ -e up ]; do sleep 0.01; done");
        terminal.host.write("work/parent", script);
        terminal.press("sh parent\n").ends_with(0).host.write("work/go", "");
        terminal.host.wait_for("work/over");
        terminal.press("true\n").ends_with(0);
    });
}

#[test]
fn a_command_can_suspend_itself_under_a_sampled_cpu_limit() {
    let terminal = Terminal::new(Host::new());
    let run = r#"mount -t tmpfs none /sys/fs/cgroup; exec $SR -q --cpus 1 -- sh -c "kill -STOP 0; echo went on""#;
    terminal.press(&format!("unshare -rm sh -ec '{run}'\n")).shows("Stopped").ends_with(148);
    terminal.press("fg\n").shows("went on\r").ends_with(0);
}

#[test]
fn a_child_of_the_command_gets_the_terminal_too() {
    each_engine(|terminal, runner| {
        // `timeout` ignores the signal that stops its child.
        let reader = "timeout --foreground 60 sh -c 'echo asking; read x < /dev/tty; echo \"<$x>\"'";
        terminal.press(&format!("true | {runner} {reader}\n")).shows("asking").press("a\n").shows("<a>").ends_with(0);
    });
}

#[test]
fn a_command_that_suspends_itself_is_a_stopped_job_if_a_shell_can_continue_it() {
    each_engine(|terminal, runner| {
        let command = "sh -c 'kill -STOP 0; echo went on'";
        terminal.press(&format!("{runner} {command}\n")).shows("Stopped").ends_with(148);
        terminal.press("fg\n").shows("went on\r").ends_with(0);
        terminal.press(&format!("exec {runner} {command}\n")).shows("went on");
    });
}

#[test]
fn answers_are_coloured_unless_the_user_objects() {
    let terminal = Terminal::new(Host::new());
    for question in ["explain", "why .", "check"] {
        for (setting, is_coloured) in [("TERM=xterm", true), ("TERM=xterm NO_COLOR=1", false), ("TERM=dumb", false)] {
            let answer = terminal.press(&format!("{setting} $SR {question}\n")).reads_up_to(PROMPT);
            assert_eq!(answer.contains('\x1b'), is_coloured, "{setting} {question}: {answer}");
        }
    }
}

#[test]
fn exec_gives_a_terminal_of_the_sandboxs_own_with_our_keys_and_size() {
    for engine in ["", "--engine landlock"] {
        let terminal = Terminal::new(Host::new().file("work/counter.py", COUNTER));
        terminal.host.run(&format!("--detach --timeout 10m {engine}")).succeeds();
        let modes = terminal.stty(&["-g"]);
        terminal.press("$SR exec -- python3 counter.py\n").shows("ready").press("\x03").shows("caught");
        terminal.stty(&["cols", "91"]);
        terminal.shows("size 91 0").press("a\n").shows("got a").press("end\n").ends_with(1);
        assert_eq!(terminal.stty(&["-g"]), modes);
        terminal.press("$SR exec --env PS1='inner> ' -- bash --norc\n").shows("inner> ");
        terminal.press("sh -c 'echo $((6 * 7)); exec sleep 600'\n").shows("42").press("\x1a").shows("Stopped");
        terminal.press("exec sh -c 'exit 3'\n").ends_with(3);
        terminal.host.run("stop").succeeds();
    }
}

#[test]
fn a_process_that_exec_leaves_behind_cannot_read_our_terminal() {
    let terminal = Terminal::new(Host::new());
    terminal.host.run("--detach --timeout 10m").succeeds();
    let linger = "trap \"\" HUP; exec 3<&0; (cat <&3 > stolen; touch over) & sleep 0.2";
    terminal.press(&format!("$SR exec -- sh -c '{linger}'\n")).ends_with(0);
    terminal.host.wait_for("work/over");
    assert_eq!(terminal.host.read("work/stolen"), "");
    terminal.host.run("stop").succeeds();
}

#[test]
fn a_request_rings_the_terminal_with_plain_text() {
    let terminal = Terminal::new(Host::new());
    terminal.press(
        "$SR -q -- sandbox-run ask -q --wait 1 --allow-host a.test --why \"$(printf 'x\\a\\033c')\" 2>/dev/null\n",
    );
    crate::support::eventually("the bell", || terminal.screen.lock().unwrap().contains(PROMPT));
    let screen = terminal.screen.lock().unwrap().clone();
    assert!(
        screen.contains("\x1b]9;sandbox-run: the command asks for --allow-host a.test: x\\u{7}\\u{1b}c\x07"),
        "{screen:?}"
    );
}
