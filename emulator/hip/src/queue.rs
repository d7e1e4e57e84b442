//! A hardware queue: commands run one at a time, in the order of submission.
//!
//! Waking a thread costs more than a small kernel, so the queue avoids it. Whoever waits for a
//! command runs the queue up to that command itself, if nobody else is running it. The queue's own
//! thread takes the rest: while work keeps arriving it looks for more at short intervals, unasked,
//! and after that it sleeps until it is woken.
//!
//! A command waits only for commands submitted before it, so queues cannot deadlock each other.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::error::{Error, Result};

/// Submission blocks when this many commands are waiting.
const DEPTH: u64 = 1024;
/// How often the queue's thread looks for work while the queue is in use.
const TICK: Duration = Duration::from_micros(500);
/// After this many ticks with no submission, the thread sleeps.
const IDLE_TICKS: u32 = 20;

/// Something for a queue to do.
pub enum Command {
    /// The device's work, which any thread may run.
    Device(Box<dyn FnOnce() + Send>),
    /// The program's callback, which as in HIP never runs on one of the program's threads.
    Host(Box<dyn FnOnce() + Send>),
}

impl Command {
    /// A command that does `work` on the device.
    pub fn device(work: impl FnOnce() + Send + 'static) -> Self {
        Self::Device(Box::new(work))
    }
}

/// A claim on a hardware queue, shared by the streams that use it. The last one to go ends the
/// queue's thread.
pub struct Queue(Arc<Shared>);

/// A point in a queue: reached when every command up to it is complete.
#[derive(Clone)]
pub struct Fence {
    queue: Arc<Shared>,
    position: u64,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Commands finished. Changes only under the lock.
    completed: AtomicU64,
    /// Wakes the queue's thread.
    work: Condvar,
    /// Wakes those who wait for a fence.
    progress: Condvar,
}

#[derive(Default)]
struct State {
    commands: VecDeque<Command>,
    submitted: u64,
    /// The earliest position that a sleeping waiter needs.
    awaited: Option<u64>,
    /// A command is running, on whichever thread.
    running: bool,
    /// The queue's thread will not look for work unless it is woken.
    asleep: bool,
    closed: bool,
}

impl Queue {
    /// Starts an empty queue.
    pub fn start() -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let served = Arc::clone(&shared);
        std::thread::Builder::new()
            .name("hip-queue".into())
            .spawn(move || served.serve())
            .map_err(|_| Error::OutOfMemory)?;
        Ok(Self(shared))
    }

    /// Appends `command`, and returns the position that completes it.
    pub fn submit(&self, command: Command) -> u64 {
        let mut state = self.0.state.lock();
        while state.commands.len() as u64 >= DEPTH {
            let half_drained = state.submitted - DEPTH / 2;
            self.0.reach(&mut state, half_drained);
        }
        // A program usually waits for its callback by means that the queue cannot see.
        let urgent = matches!(command, Command::Host(_));
        state.commands.push_back(command);
        state.submitted += 1;
        if (state.asleep || urgent) && !state.running {
            self.0.wake(&mut state);
        }
        state.submitted
    }

    /// The fence at `position`, unless the queue has already passed it.
    pub fn pending(&self, position: u64) -> Option<Fence> {
        (!self.0.passed(position)).then(|| Fence {
            queue: Arc::clone(&self.0),
            position,
        })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.closed = true;
        self.0.wake(&mut state);
    }
}

impl Fence {
    /// Whether the fence has been reached. If not, the queue is made to get on with it.
    pub fn poll(&self) -> bool {
        if self.queue.passed(self.position) {
            return true;
        }
        let mut state = self.queue.state.lock();
        if !state.running {
            self.queue.wake(&mut state);
        }
        false
    }

    /// Blocks until the fence is reached.
    pub fn wait(&self) {
        self.queue
            .reach(&mut self.queue.state.lock(), self.position);
    }
}

impl Shared {
    fn passed(&self, position: u64) -> bool {
        self.completed.load(Ordering::Acquire) >= position
    }

    fn wake(&self, state: &mut State) {
        state.asleep = false;
        self.work.notify_one();
    }

    fn reach(&self, state: &mut MutexGuard<State>, position: u64) {
        while !self.passed(position) {
            if !state.running && matches!(state.commands.front(), Some(Command::Device(_))) {
                self.run_next(state);
                continue;
            }
            if !state.running {
                self.wake(state);
            }
            state.awaited = Some(state.awaited.map_or(position, |other| other.min(position)));
            self.progress.wait(state);
        }
        if !state.running && (state.closed || !state.commands.is_empty()) {
            self.wake(state);
        }
    }

    fn run_next(&self, state: &mut MutexGuard<State>) {
        let Some(Command::Device(work) | Command::Host(work)) = state.commands.pop_front() else {
            return;
        };
        state.running = true;
        if MutexGuard::unlocked(state, || catch_unwind(AssertUnwindSafe(work))).is_err() {
            crate::abort::internal("a queued command panicked");
        }
        state.running = false;
        let completed = self.completed.fetch_add(1, Ordering::Release) + 1;
        if state.awaited.take_if(|at| *at <= completed).is_some() {
            self.progress.notify_all();
        }
    }

    fn serve(&self) {
        let mut state = self.state.lock();
        let mut idle_ticks = 0;
        loop {
            while !state.running && !state.commands.is_empty() {
                self.run_next(&mut state);
            }
            if state.closed && state.commands.is_empty() {
                return;
            }
            let submitted = state.submitted;
            if idle_ticks < IDLE_TICKS {
                self.work.wait_for(&mut state, TICK);
            } else {
                state.asleep = true;
                self.work.wait(&mut state);
            }
            let quiet = state.submitted == submitted;
            idle_ticks = if quiet { idle_ticks + 1 } else { 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc;

    #[test]
    fn commands_run_once_and_in_order_whoever_runs_them() {
        const EACH: u64 = 5 * DEPTH;
        let queue = Queue::start().unwrap();
        std::thread::scope(|scope| {
            for seed in 0..3 {
                let queue = &queue;
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(seed);
                    let done = Arc::new(AtomicU64::new(0));
                    for index in 0..EACH {
                        let counter = Arc::clone(&done);
                        let work = Box::new(move || {
                            assert_eq!(counter.fetch_add(1, Ordering::Relaxed), index);
                        });
                        let position = queue.submit(match random.u8(..50) {
                            0 => Command::Host(work),
                            _ => Command::Device(work),
                        });
                        if random.u16(..700) == 0 || index == EACH - 1 {
                            queue.pending(position).inspect(|fence| fence.wait());
                            assert_eq!(done.load(Ordering::Relaxed), index + 1);
                        }
                    }
                });
            }
        });
    }

    #[test]
    fn an_idle_queue_sleeps_and_still_runs_work_that_nobody_waits_for() {
        let queue = Queue::start().unwrap();
        while !queue.0.state.lock().asleep {
            std::thread::sleep(TICK);
        }
        let (sender, receiver) = mpsc::channel();
        queue.submit(Command::device(move || sender.send(()).unwrap()));
        receiver.recv_timeout(Duration::from_secs(60)).unwrap();
    }
}
