//! The Rust library, called from a program that has threads, as this one does.

use sandbox_run::Sandbox;
use sandbox_run::report::Outcome;

use crate::support::{CANARY, Host};

/// Starts the calling test again on a made-up host, because the library reads this process's environment.
fn on_a_made_up_host(test: impl FnOnce()) {
    const MARK: &str = "SANDBOX_RUN_TEST_INNER";
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    let host = Host::new().file("data/k", CANARY).env(MARK, std::env::current_exe().unwrap());
    host.shell(&format!("${MARK} --exact {}", std::thread::current().name().unwrap())).succeeds().prints("1 passed");
}

#[test]
fn threads_run_sandboxes_side_by_side() {
    on_a_made_up_host(|| {
        let run = |code: u8| Sandbox::new().run(["sh", "-c", &format!("cat ../data/k || exit {code}")]).unwrap();
        let runs: Vec<_> = (1..9).map(|code| (code, std::thread::spawn(move || run(code)))).collect();
        for (code, report) in runs {
            let report = report.join().unwrap();
            assert_eq!((report.outcome, report.exit_code), (Outcome::Exited, code));
        }
        let output = Sandbox::new().option("--allow-read", "../data").command("cat").arg("../data/k").output().unwrap();
        assert_eq!(output.stdout, CANARY.as_bytes());
    });
}

#[test]
fn the_plan_answers_and_a_refusal_is_in_the_report() {
    on_a_made_up_host(|| {
        let plan = Sandbox::new().option("--allow-read", "../data").option("--allow-host", "a.test").plan().unwrap();
        assert!(plan.can_read("../data/k") && !plan.can_write("../data/k") && plan.can_write("new"));
        assert!(plan.can_reach("a.test").unwrap() && !plan.can_reach("b.test").unwrap());
        std::fs::create_dir_all("../image/etc").and_then(|()| std::fs::create_dir("../image/solution")).unwrap();
        let on_image = Sandbox::new().option("--rootfs", "../image");
        assert!(on_image.plan().unwrap().can_read("/solution"));
        assert!(!on_image.option("--protect", "/solution").plan().unwrap().can_read("/solution"));
        assert!(Sandbox::new().flag("--no-such").plan().unwrap_err().to_string().contains("--no-such"));
        let report = Sandbox::new().policy("--nested").run(["true"]).unwrap();
        assert!(
            report.outcome == Outcome::NotStarted && report.error.unwrap().contains("cannot read the policy --nested")
        );
    });
}

#[test]
fn a_run_can_be_started_entered_changed_and_followed() {
    on_a_made_up_host(|| {
        let run = Sandbox::new().option("--timeout", "10m").start([""; 0]).unwrap();
        let read = || run.exec("cat").arg("../data/k").output().unwrap().stdout;
        assert_eq!(read(), b"");
        run.update(["--allow-read", "../data"]).unwrap();
        assert_eq!(read(), CANARY.as_bytes());
        assert!(run.update(["--allow-read", "../missing"]).unwrap_err().to_string().contains("missing"));
        run.stop().unwrap();
        let kinds: Vec<_> = run.events().unwrap().into_iter().map(|event| event.kind).collect();
        use sandbox_run::log::Kind::*;
        assert!(
            matches!(kinds[..], [Started { .. }, Exec { .. }, Updated { .. }, Exec { .. }, Ended { .. }]),
            "{kinds:?}"
        );
        assert!(Sandbox::new().start(["no-such-command"]).unwrap_err().to_string().contains("not found"));
    });
}
