//! A hardware queue: commands run one at a time, in the order of submission.
//!
//! Waking a thread costs more than a small kernel, so the queue avoids it. Whoever waits for a
//! command runs the queue up to that command itself, if nobody else is running it, and whoever
//! polls does the same for as long as the commands are brief. The queue's own thread takes the
//! rest: while work keeps arriving it looks, at short intervals, for work that has been left lying,
//! and after that it sleeps until it is woken.
//!
//! A command waits only for commands submitted before it, so queues cannot deadlock each other.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::error::{Error, Result};

/// Submission blocks when this many commands are waiting.
const DEPTH: u64 = 1024;
/// How often the queue's thread looks for work while the queue is in use.
const TICK: Duration = Duration::from_micros(500);
/// After this many ticks with no submission, the thread sleeps.
const IDLE_TICKS: u32 = 20;
/// A poll starts no more commands once it has run them for this long.
const POLL_TIME: Duration = Duration::from_micros(200);
/// Commands that a poll runs between two looks at the clock.
const POLL_STRIDE: u32 = 4;

/// How long a command may keep the thread that runs it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Time {
    /// Some tens of microseconds, with no waiting: the thread is only polling.
    Brief,
    Unlimited,
}

/// Something for a queue to do.
pub enum Command {
    /// The device's work, which any thread may run.
    Device(Box<dyn FnOnce() + Send>),
    /// The device's work, which may be brief. See [`Command::attempt`].
    Attempt(Box<dyn FnMut(Time) -> bool + Send>),
    /// The program's callback, which as in HIP never runs on one of the program's threads.
    Host(Box<dyn FnOnce() + Send>),
}

impl Command {
    /// A command that does `work` on the device.
    pub fn device(work: impl FnOnce() + Send + 'static) -> Self {
        Self::Device(Box::new(work))
    }

    /// A command that a poll may run. `work` says whether it has finished; if [`Time::Brief`] was
    /// too little, it is called once more, with [`Time::Unlimited`].
    pub fn attempt(work: impl FnMut(Time) -> bool + Send + 'static) -> Self {
        Self::Attempt(Box::new(work))
    }

    /// Runs the command, and returns what is left of it.
    fn run(self, time: Time) -> Option<Self> {
        match self {
            Self::Attempt(mut work) => {
                (!work(time)).then(|| Self::device(move || _ = work(Time::Unlimited)))
            }
            Self::Device(work) | Self::Host(work) => {
                work();
                None
            }
        }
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
    /// Somebody needs the queue's thread to run the commands now.
    called: bool,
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
        if urgent {
            self.0.wake(&mut state);
        } else if std::mem::take(&mut state.asleep) {
            self.0.work.notify_one();
        }
        state.submitted
    }

    /// Whether `position` has been reached. If not, the queue is made to get on with it.
    pub fn poll(&self, position: u64) -> bool {
        self.0.poll(position)
    }

    /// Blocks until `position` is reached.
    pub fn wait(&self, position: u64) {
        self.0.wait(position);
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
        self.queue.poll(self.position)
    }

    /// Blocks until the fence is reached.
    pub fn wait(&self) {
        self.queue.wait(self.position);
    }
}

impl Shared {
    fn passed(&self, position: u64) -> bool {
        self.completed.load(Ordering::Acquire) >= position
    }

    fn wake(&self, state: &mut State) {
        (state.asleep, state.called) = (false, true);
        self.work.notify_one();
    }

    fn poll(&self, position: u64) -> bool {
        if self.passed(position) {
            return true;
        }
        let state = &mut self.state.lock();
        let (mut ran, mut since) = (0, None);
        while !self.passed(position) && !state.running {
            if !matches!(state.commands.front(), Some(Command::Attempt(_))) {
                self.wake(state);
                break;
            }
            self.run_next(state, Time::Brief);
            ran += 1;
            if ran % POLL_STRIDE == 0
                && since.get_or_insert_with(Instant::now).elapsed() > POLL_TIME
            {
                break;
            }
        }
        if ran > 0 {
            self.leave(state);
        }
        self.passed(position)
    }

    fn wait(&self, position: u64) {
        if !self.passed(position) {
            self.reach(&mut self.state.lock(), position);
        }
    }

    fn reach(&self, state: &mut MutexGuard<State>, position: u64) {
        while !self.passed(position) {
            if !state.running {
                if !matches!(state.commands.front(), Some(Command::Host(_))) {
                    self.run_next(state, Time::Unlimited);
                    continue;
                }
                self.wake(state);
            }
            state.awaited = Some(state.awaited.map_or(position, |other| other.min(position)));
            self.progress.wait(state);
        }
        self.leave(state);
    }

    /// Leaves the remaining commands to the queue's thread: at once if anybody is held up by them,
    /// and otherwise at one of its ticks.
    fn leave(&self, state: &mut State) {
        let remain = !state.commands.is_empty();
        let needed = state.asleep || state.called || state.awaited.is_some();
        if !state.running && (state.closed || remain && needed) {
            self.wake(state);
        }
    }

    fn run_next(&self, state: &mut MutexGuard<State>, time: Time) {
        let Some(command) = state.commands.pop_front() else {
            return;
        };
        state.running = true;
        let run = AssertUnwindSafe(|| command.run(time));
        let Ok(rest) = MutexGuard::unlocked(state, || catch_unwind(run)) else {
            crate::abort::internal("a queued command panicked");
        };
        state.running = false;
        if let Some(rest) = rest {
            state.commands.push_front(rest);
            return self.wake(state);
        }
        let completed = self.completed.load(Ordering::Relaxed) + 1;
        self.completed.store(completed, Ordering::Release);
        if state.awaited.take_if(|at| *at <= completed).is_some() {
            self.progress.notify_all();
        }
    }

    fn serve(&self) {
        let mut state = self.state.lock();
        // What had been submitted when the last tick began.
        let (mut due, mut idle_ticks) = (0, 0);
        loop {
            // Fresh work that may be brief is left to its submitter, who is likely to ask for it.
            let is_long = !matches!(state.commands.front(), Some(Command::Attempt(_)));
            if state.called || state.closed || is_long || !self.passed(due) {
                while !state.running && !state.commands.is_empty() {
                    self.run_next(&mut state, Time::Unlimited);
                }
                state.called &= !state.commands.is_empty();
            }
            if state.closed && state.commands.is_empty() {
                return;
            }
            due = state.submitted;
            if idle_ticks < IDLE_TICKS {
                self.work.wait_for(&mut state, TICK);
            } else {
                state.asleep = true;
                self.work.wait(&mut state);
            }
            let quiet = state.submitted == due && (state.running || state.commands.is_empty());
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
                        let work = move || {
                            assert_eq!(counter.fetch_add(1, Ordering::Relaxed), index);
                        };
                        let position = queue.submit(match random.u8(..50) {
                            0 => Command::Host(Box::new(work)),
                            1 => Command::device(work),
                            kind => Command::attempt(move |time| {
                                (kind > 3 || time == Time::Unlimited).then(&work).is_some()
                            }),
                        });
                        if random.u8(..20) == 0 && queue.poll(position) {
                            assert_eq!(done.load(Ordering::Relaxed), index + 1);
                        }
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
        queue.submit(Command::attempt(move |_| sender.send(()).is_ok()));
        receiver.recv_timeout(Duration::from_secs(60)).unwrap();
    }

    #[test]
    fn a_poll_runs_brief_work_itself_and_leaves_the_rest() {
        // With no thread of its own, the queue moves only by what the test does.
        let queue = Queue(Arc::default());
        let brief = queue.submit(Command::attempt(|_| true));
        let long = queue.submit(Command::attempt(|time| time == Time::Unlimited));
        assert!(queue.poll(brief));
        assert!(!queue.0.state.lock().called);
        assert!(!queue.poll(long) && !queue.poll(long));
        assert!(queue.0.state.lock().called);
        queue.wait(long);
        assert!(queue.poll(long));
    }
}
