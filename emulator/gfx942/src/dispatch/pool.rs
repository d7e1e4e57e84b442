//! The process's helper threads, one for each core but the caller's.
//!
//! Help is an offer that the caller withdraws when it is done. It never waits for a thread that has
//! not joined, since that thread may be running a kernel that waits for this very dispatch.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::thread;

use parking_lot::{Condvar, Mutex, MutexGuard};

type Task<'a> = &'a (dyn Fn() + Sync);

struct Job {
    id: u64,
    task: Task<'static>,
    /// Threads that may still join.
    wanted: usize,
    running: usize,
    panicked: bool,
}

struct Jobs {
    next_id: u64,
    open: Vec<Job>,
}

static JOBS: Mutex<Jobs> = Mutex::new(Jobs {
    next_id: 0,
    open: Vec::new(),
});
static POSTED: Condvar = Condvar::new();
static LEFT: Condvar = Condvar::new();

/// Runs `own` on this thread, while up to `helpers` idle threads each run `task`.
pub fn share(helpers: usize, task: Task<'_>, own: impl FnOnce()) {
    if helpers == 0 {
        return own();
    }
    static START: Once = Once::new();
    START.call_once(|| {
        for _ in 1..thread::available_parallelism().map_or(1, usize::from) {
            // Without the thread, dispatches are only slower.
            _ = thread::Builder::new().name("gfx942".into()).spawn(serve);
        }
    });

    // SAFETY: the task is called only while its job counts the call as running, and `Posted`
    // waits for those calls and removes the job before this function returns or unwinds.
    let task = unsafe { std::mem::transmute::<Task<'_>, Task<'static>>(task) };
    let mut jobs = JOBS.lock();
    let id = jobs.next_id;
    jobs.next_id += 1;
    jobs.open.push(Job {
        id,
        task,
        wanted: helpers,
        running: 0,
        panicked: false,
    });
    drop(jobs);
    let _posted = Posted(id);
    for _ in (0..helpers).take_while(|_| POSTED.notify_one()) {}
    own();
}

struct Posted(u64);

impl Drop for Posted {
    fn drop(&mut self) {
        let mut jobs = JOBS.lock();
        while let Some(index) = jobs.open.iter().position(|job| job.id == self.0) {
            jobs.open[index].wanted = 0;
            if jobs.open[index].running > 0 {
                LEFT.wait(&mut jobs);
            } else if jobs.open.remove(index).panicked && !thread::panicking() {
                panic!("a helper thread panicked while it ran workgroups");
            }
        }
    }
}

fn serve() {
    let mut jobs = JOBS.lock();
    loop {
        let Some(job) = jobs.open.iter_mut().find(|job| job.wanted > 0) else {
            POSTED.wait(&mut jobs);
            continue;
        };
        job.wanted -= 1;
        job.running += 1;
        let (id, task) = (job.id, job.task);
        let outcome = MutexGuard::unlocked(&mut jobs, || catch_unwind(AssertUnwindSafe(task)));
        if let Some(job) = jobs.open.iter_mut().find(|job| job.id == id) {
            job.running -= 1;
            job.panicked |= outcome.is_err();
        }
        LEFT.notify_all();
    }
}
