//! A progress bar that shows only if the work is slow.

use std::io::IsTerminal;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const SLOW: Duration = Duration::from_millis(500);
const FRAME: Duration = Duration::from_millis(100);
const TEMPLATE: &str = "sandbox-run: {msg} [{bar:24}] {human_pos}/{human_len} {elapsed}";

/// The bar, and the thread that draws it, are gone when this returns.
pub fn with_progress<T>(quiet: bool, work: impl FnOnce(&ProgressBar) -> T) -> T {
    let bar = &ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::hidden());
    if quiet || !std::io::stderr().is_terminal() {
        return work(bar);
    }
    if let Ok(style) = ProgressStyle::with_template(TEMPLATE) {
        bar.set_style(style.progress_chars("=> "));
    }
    std::thread::scope(|scope| {
        let (_working, done) = channel::<()>();
        let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
            let outlasts = |time| done.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if outlasts(SLOW) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                bar.tick();
                while outlasts(FRAME) {
                    bar.tick();
                }
                bar.finish_and_clear();
            }
        });
        work(bar)
    })
}
