//! When to send what has gathered, and how long to spin before sleeping.

use std::time::Duration;

/// Batches double between these sizes, so that the peer starts early on a burst, and a long one
/// takes few system calls.
const FIRST_BATCH_BYTES: usize = 4 << 10;
const MAX_BATCH_BYTES: usize = 32 << 10;

/// Why frames are being sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// [`Outbox::is_due`] said so.
    Batch,
    /// Somebody waits for them.
    Need,
    /// The background thread found them.
    Tick,
}

/// Frames that have gathered.
///
/// A command that is followed at once by a wait should share its datagram, and one that is not
/// should leave at once. Programs repeat themselves, so what happened last time decides.
pub struct Outbox {
    pub unsent: Vec<u8>,
    /// Whether the background thread is about to look here.
    pub is_ticking: bool,
    batch_bytes: usize,
    /// Whether the first frames after a wait leave at once.
    is_eager: bool,
    /// Whether nothing has left since the last wait.
    is_first: bool,
}

impl Outbox {
    pub fn new() -> Self {
        Self {
            unsent: Vec::new(),
            is_ticking: false,
            batch_bytes: FIRST_BATCH_BYTES,
            is_eager: false,
            is_first: true,
        }
    }

    /// Whether the thread that has just added frames should send them.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.unsent.len() >= self.batch_bytes || !self.is_ticking || self.is_eager && self.is_first
    }

    /// Notes that the frames are about to be taken. `is_prompt` says whether the last were sent
    /// only a moment ago.
    pub fn note(&mut self, cause: Cause, is_prompt: bool) {
        if self.unsent.is_empty() {
            return;
        }
        match cause {
            Cause::Batch if self.unsent.len() >= self.batch_bytes => {
                self.batch_bytes = MAX_BATCH_BYTES.min(2 * self.batch_bytes);
            }
            Cause::Batch => (),
            Cause::Need => {
                self.batch_bytes = FIRST_BATCH_BYTES;
                self.is_eager &= !is_prompt;
            }
            Cause::Tick => self.is_eager |= self.is_first && !is_prompt,
        }
        self.is_first = cause == Cause::Need;
    }
}

/// Beyond this round trip, a wake-up is too small a part of a wait to spend a core on.
const MAX_SPIN_ROUND_TRIP: Duration = Duration::from_micros(250);

/// Enough for a sleeping peer to wake and answer.
const SPIN_MARGIN: Duration = Duration::from_micros(100);

/// After this many failures in a row, one wait in 64 spins.
const MAX_FAILURES: u32 = 6;

/// Backs off from spinning while it does not pay: the waits are long, or the peer needs this core.
#[derive(Default)]
pub struct Spin {
    failures: u32,
    waits_to_skip: u32,
}

impl Spin {
    /// How long this wait should spin, if at all.
    pub fn budget(&mut self, least_round_trip: Duration) -> Option<Duration> {
        if self.waits_to_skip > 0 {
            self.waits_to_skip -= 1;
            return None;
        }
        (least_round_trip <= MAX_SPIN_ROUND_TRIP).then(|| least_round_trip + SPIN_MARGIN)
    }

    pub fn succeeded(&mut self) {
        self.failures = 0;
    }

    pub fn failed(&mut self) {
        self.waits_to_skip = (1 << self.failures) - 1;
        self.failures = MAX_FAILURES.min(self.failures + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds a command, and says whether that sent it.
    fn add(outbox: &mut Outbox) -> bool {
        outbox.unsent.extend([0; 64]);
        let is_due = outbox.is_due();
        if is_due {
            take(outbox, Cause::Batch, true);
        }
        is_due
    }

    fn take(outbox: &mut Outbox, cause: Cause, is_prompt: bool) {
        outbox.note(cause, is_prompt);
        outbox.unsent.clear();
        outbox.is_ticking = true;
    }

    #[test]
    fn a_burst_takes_few_datagrams() {
        let mut outbox = Outbox::new();
        assert!(add(&mut outbox), "nobody else would send it");
        assert_eq!((0..10_000).filter(|_| add(&mut outbox)).count(), 21);
    }

    #[test]
    fn a_command_leaves_alone_only_if_the_last_one_was_left_waiting() {
        let mut outbox = Outbox::new();
        let wait = |outbox: &mut Outbox, is_prompt| {
            outbox.unsent.push(0);
            take(outbox, Cause::Need, is_prompt);
        };
        wait(&mut outbox, false);
        assert!(!add(&mut outbox));
        take(&mut outbox, Cause::Tick, false);
        wait(&mut outbox, false);
        assert!(add(&mut outbox));
        wait(&mut outbox, true);
        assert!(!add(&mut outbox));
    }

    #[test]
    fn spinning_is_rare_while_it_fails_and_absent_on_a_long_path() {
        let mut spin = Spin::default();
        assert_eq!(spin.budget(Duration::from_millis(1)), None);
        let mut spins = 0;
        for _ in 0..63 + 640 {
            if spin.budget(Duration::ZERO).is_some() {
                spins += 1;
                spin.failed();
            }
        }
        assert_eq!(spins, 6 + 10);
    }
}
