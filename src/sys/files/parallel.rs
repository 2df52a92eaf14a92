//! A work queue for walks over trees, where each job may find more jobs.

use std::sync::{Condvar, Mutex, PoisonError};

/// Past this, threads only fight over the file system's locks.
const MAX_THREADS: usize = 8;

struct Queue<J, E> {
    jobs: Vec<J>,
    busy: usize,
    error: Option<E>,
}

/// Runs `work` on each job, and on those that it adds to its second argument. Returns all that it adds to its third,
/// in no order, or the first error. No thread outlives the call.
pub fn in_parallel<J: Send, R: Send, E: Send>(
    jobs: Vec<J>,
    work: impl Fn(J, &mut Vec<J>, &mut Vec<R>) -> Result<(), E> + Sync,
) -> Result<Vec<R>, E> {
    let queue = Mutex::new(Queue { jobs, busy: 0, error: None });
    let wake = Condvar::new();
    let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let worker = || {
        let (mut more, mut results) = (Vec::new(), Vec::new());
        loop {
            let waiting = wake.wait_while(lock(), |queue| queue.jobs.is_empty() && queue.busy > 0);
            let mut queue = waiting.unwrap_or_else(PoisonError::into_inner);
            let Some(job) = queue.jobs.pop() else { return results };
            queue.busy += 1;
            drop(queue);
            let outcome = work(job, &mut more, &mut results);
            let mut queue = lock();
            queue.busy -= 1;
            // Nobody waits while there are jobs, and each wake-up is a system call.
            let may_be_awaited = queue.jobs.is_empty() || outcome.is_err() || queue.error.is_some();
            queue.jobs.append(&mut more);
            queue.error = queue.error.take().or(outcome.err());
            if queue.error.is_some() {
                queue.jobs.clear();
            }
            if may_be_awaited {
                wake.notify_all();
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let results = std::thread::scope(|scope| {
        // Under a tight process limit a thread may not start, and the others do its share.
        let started: Vec<_> =
            (1..threads).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, worker)).collect();
        let mut results = worker();
        for thread in started {
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    let error = lock().error.take();
    error.map_or(Ok(results), Err)
}
