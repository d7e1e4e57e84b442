//! The memory that steps take while they wait in lanes, and the back-pressure that bounds it.
//!
//! The dispatcher cannot slow a client by not reading, because the command that frees a lane may be
//! further on. It asks the client to pause instead.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

/// Above this the client is asked to pause.
const PAUSE_BYTES: usize = 32 << 20;
/// Below this it may go on. What is left keeps the device busy while the word travels.
const RESUME_BYTES: usize = 16 << 20;
/// Above this the commands that were already on their way are postponed.
const FULL_BYTES: usize = 64 << 20;

/// A step's place in a queue that doubles, and the allocator's headers.
const STEP_OVERHEAD_BYTES: usize = 64;

/// What a step was counted as.
pub(crate) struct Weight(usize);

/// The steps in all lanes of a worker. Only the dispatcher adds any.
pub(crate) struct Backlog {
    bytes: AtomicUsize,
    payload: AtomicUsize,
    /// What the client was told last. It is told under this lock, so notices keep their order.
    is_paused: Mutex<bool>,
    tell_client: Box<dyn Fn(bool) + Send + Sync>,
}

impl Backlog {
    /// `tell_client` gets whether the client is to pause, each time that changes.
    pub fn new(tell_client: impl Fn(bool) + Send + Sync + 'static) -> Self {
        Self {
            bytes: AtomicUsize::new(0),
            payload: AtomicUsize::new(0),
            is_paused: Mutex::new(false),
            tell_client: Box::new(tell_client),
        }
    }

    /// Gives the size of the command being handled, which stands for what its steps own.
    pub fn set_payload(&self, bytes: usize) {
        self.payload.store(bytes, Relaxed);
    }

    /// Counts a step of that command, whose closure takes `bytes`.
    pub fn add(&self, bytes: usize) -> Weight {
        let weight = STEP_OVERHEAD_BYTES + bytes + self.payload.load(Relaxed);
        let before = self.bytes.fetch_add(weight, Relaxed);
        if (before..before + weight).contains(&PAUSE_BYTES) {
            self.review();
        }
        Weight(weight)
    }

    pub fn remove(&self, Weight(weight): Weight) {
        let before = self.bytes.fetch_sub(weight, Relaxed);
        if (before - weight..before).contains(&RESUME_BYTES) {
            self.review();
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes.load(Relaxed) > FULL_BYTES
    }

    fn review(&self) {
        let mut is_paused = self.is_paused.lock();
        let limit = if *is_paused {
            RESUME_BYTES
        } else {
            PAUSE_BYTES
        };
        if (self.bytes.load(Relaxed) > limit) != *is_paused {
            *is_paused = !*is_paused;
            (self.tell_client)(*is_paused);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn the_client_is_told_once_at_each_mark() {
        const MIB: usize = 1 << 20;
        let (tell, told) = mpsc::channel();
        let backlog = Backlog::new(move |pause| tell.send(pause).unwrap());
        backlog.set_payload(MIB - STEP_OVERHEAD_BYTES);
        let (mut steps, mut notices) = (Vec::new(), Vec::new());
        for target in [70, 20, 40, 10, 30, 0, 33, 0] {
            while steps.len() != target {
                match steps.len() < target {
                    true => steps.push(backlog.add(0)),
                    false => backlog.remove(steps.pop().unwrap()),
                }
                notices.extend(told.try_iter().map(|pause| (steps.len(), pause)));
                assert_eq!(backlog.is_full(), steps.len() > 64);
            }
        }
        assert_eq!(notices, [(33, true), (16, false), (33, true), (16, false)]);
    }
}
