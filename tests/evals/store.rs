//! `changes list` and `discard`, and how copies are chosen and kept.

use nix::sys::signal::Signal;

use super::*;
use crate::support::{CANARY, eventually};

#[test]
fn list_shows_every_workspace_and_no_id_means_this_ones_newest() {
    let host = Host::new().dir("work/sub").dir("other");
    host.run("changes list").succeeds().says("there are no copies");
    host.inside(COPY, "touch first").succeeds();
    let first = host.newest("id");
    host.inside(COPY, "touch second also").succeeds();
    host.outside(&format!("cd ../other; $SR {COPY} -- touch third"));
    host.run("changes list").succeeds().prints(&first).prints("2 paths").prints("/other").prints("touch third");

    host.outside("cd sub; $SR changes diff --names").prints_exactly("A\talso\nA\tsecond\n");
    host.run("changes diff --names --workspace ../other").prints_exactly("A\tthird\n");
    host.run(&format!("changes diff --names {}", first[..8].to_uppercase())).prints_exactly("A\tfirst\n");
    host.run("changes discard").succeeds();
    host.run("changes diff --names").prints_exactly("A\tfirst\n");
    for bad in ["''", "..", "nope"] {
        host.run(&format!("changes discard {bad}")).refuses("there is no copy");
    }
    assert_eq!(host.copies().len(), 2);
}

#[test]
fn discard_removes_any_tree_and_follows_no_link() {
    let host = Host::new().file("outside/file", "kept");
    let deep = "python3 -c 'import os\nfor _ in range(60): os.mkdir(\"d\" * 200); os.chdir(\"d\" * 200)'";
    let script = format!(
        "ln -s {} link; mkdir -p a/b; touch a/b/c; {deep}; chmod 0 a/b/c a/b a .",
        host.path("outside").display()
    );
    host.inside(COPY, &script).succeeds();
    host.run("changes diff --names").succeeds().prints("a/b/c").prints("(held back)");
    host.run("changes discard").succeeds();
    assert_eq!(listing(&host.path(COPIES)), Listing::new());
    assert_eq!(host.read("outside/file"), "kept");
}

#[test]
fn running_copy_is_left_alone_and_a_killed_runs_work_is_kept() {
    let host = Host::new().dir("signals");
    let running = host.start_inside(&format!("{COPY} --allow-write ../signals"), "touch a ../signals/ready; sleep 600");
    host.wait_for("signals/ready");
    assert_eq!(host.newest("state"), "running");
    for action in ["diff", "apply", "discard"] {
        host.run(&format!("changes {action}")).refuses("is in use");
    }
    running.signal(Signal::SIGKILL);
    eventually("the run ends", || host.newest("state") == "interrupted");
    host.run("changes apply").succeeds();
    assert!(host.has("work/a"));
}

#[test]
fn concurrent_runs_get_a_copy_each_and_see_no_other() {
    let host = Host::new().file("work/a", "").repository();
    let runs: Vec<_> = (0..8).map(|run| host.start_inside(COPY, &format!("echo {CANARY} >{run}"))).collect();
    for run in runs {
        run.wait().succeeds();
    }
    assert!(host.copies().iter().all(|copy| copy["changed"] == 1) && host.copies().len() == 8);
    let search = "grep -r canary- ~";
    host.outside(search).prints(CANARY);
    host.inside(&format!("{COPY} --allow-read ~"), search).fails().never_prints(CANARY);
}

#[test]
fn copy_in_another_format_is_refused_and_kept() {
    let host = Host::new();
    host.inside(COPY, "touch a").succeeds();
    let id = host.newest("id");
    let record = format!("{COPIES}/{id}/record.json");
    let original = host.read(&record);
    host.write(&record, original.replace(r#""version":1"#, r#""version":2"#));
    host.run("changes list").succeeds().says("has format 2");
    for action in ["apply", "discard"] {
        host.run(&format!("changes {action} {id}")).refuses("has format 2");
    }
    host.inside(COPY, "true").succeeds();
    host.write(&record, original);
    host.run("changes apply").succeeds();
    assert!(host.has("work/a"));
}

#[test]
fn newest_copy_that_cannot_be_read_is_not_passed_over_for_an_older_one() {
    let host = Host::new();
    host.inside(COPY, "touch older").succeeds();
    host.inside(COPY, "touch newer").succeeds();
    host.write(format!("{COPIES}/{}/record.json", host.newest("id")), "{");
    host.run("changes apply").refuses("is damaged");
    assert!(!host.has("work/older"));
}

#[test]
fn damaged_copy_says_where_the_files_are_and_can_be_discarded() {
    for file in ["record.json", "baseline"] {
        let host = Host::new().file("work/a", "");
        host.inside(COPY, "touch b").succeeds();
        let (id, tree) = (host.newest("id"), host.newest("tree"));
        host.outside(&format!("truncate -s 9 ../{COPIES}/{id}/{file}"));
        host.run(&format!("changes apply {id}")).refuses("is damaged").says(&tree);
        host.run(&format!("changes discard {id}")).succeeds();
        assert!(host.has("work/a") && host.copies().is_empty());
    }
}
