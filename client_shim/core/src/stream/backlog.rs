//! Lets a program's wait on a stream return at once where waiting could tell it nothing.
//!
//! That is so if the stream has had no work since it was last seen done, or only uploads whose data
//! has been read. The uploads are then promised, as a synchronous copy is. The legacy stream always
//! asks, because it stands for every blocking stream.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use telewarp_protocol::handle::StreamId;

use super::{Belief, Stream, host_work};
use crate::Result;
use crate::handle::unique;
use crate::memory::pool;

/// What a stream is given, from the least that a wait must do about it to the most.
#[derive(Clone, Copy)]
pub(super) enum Load {
    /// An upload whose data is read before the call returns.
    Upload = 0,
    Other = 1,
}

/// The work since a stream was last seen done.
///
/// Work is noted before it is sent, so another thread's wait can overtake it. Hence only a wait by
/// the thread that gave the work shows it done.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Pending(u64);

impl Pending {
    const NOTHING: Self = Self(0);
    /// The work of several threads, which nothing clears.
    const MIXED: Self = Self(u64::MAX);

    /// Work of the calling thread's: its number, with the load in the lowest bit.
    fn own(load: Load) -> Self {
        thread_local! {
            static THREAD: Cell<u64> = const { Cell::new(0) };
        }
        let thread = THREAD.with(|thread| {
            if thread.get() == 0 {
                thread.set(unique());
            }
            thread.get()
        });
        Self(thread | load as u64)
    }

    fn has_giver_of(self, other: Self) -> bool {
        self.0 ^ other.0 <= Load::Other as u64
    }

    fn and(self, more: Self) -> Self {
        match self == Self::NOTHING || self.has_giver_of(more) {
            true => Self(self.0 | more.0),
            false => Self::MIXED,
        }
    }
}

/// What is known here of a stream's work.
#[derive(Default)]
pub(super) struct Backlog {
    /// A [`Pending`].
    pending: AtomicU64,
    /// How often the stream has been given work, if it is a legacy stream.
    turns: AtomicU64,
    /// The legacy stream's turns that its latest work follows. It is written after `pending` and
    /// read before it, so it never speaks for work that `pending` does not show.
    followed: AtomicU64,
}

impl Backlog {
    /// Notes that the calling thread has waited for its own work.
    pub fn clear(&self) {
        let own = Pending::own(Load::Other);
        self.change(|old| {
            if old.has_giver_of(own) {
                Pending::NOTHING
            } else {
                old
            }
        });
    }

    /// Writes only if that makes a difference, which in a run of launches only the first does.
    fn change(&self, how: impl Fn(Pending) -> Pending) {
        let new = |old| Some(how(Pending(old)).0).filter(|&new| new != old);
        let _ = (self.pending).fetch_update(Ordering::AcqRel, Ordering::Acquire, new);
    }
}

impl Stream {
    /// Like [`ready`](Self::ready), for an upload whose data is read before the call returns.
    pub(crate) fn ready_for_upload(&self) -> Result<StreamId> {
        self.ready_for(Load::Upload)
    }

    /// Notes work that is about to be sent.
    pub(super) fn note(&self, load: Load) {
        let backlog = &self.queue.backlog;
        if self.id() == self.context.legacy.id {
            backlog.turns.fetch_add(1, Ordering::AcqRel);
            return;
        }
        // A wait for this work is also one for the legacy stream's, which may print or fail.
        let legacy = self.legacy_turns();
        let follows_more = backlog.followed.load(Ordering::Acquire) != legacy;
        let work = Pending::own(if follows_more { Load::Other } else { load });
        backlog.change(|old| old.and(work));
        backlog.followed.store(legacy, Ordering::Release);
    }

    /// How much of the legacy stream's work new work in this one would wait for.
    fn legacy_turns(&self) -> u64 {
        match self.queue.blocking {
            true => self.context.legacy.backlog.turns.load(Ordering::Acquire),
            false => 0,
        }
    }

    /// The program's own wait: like [`synchronize`](Self::synchronize), but the work may only look
    /// finished.
    pub fn finish(&self) -> Result {
        self.check_not_capturing()?;
        host_work::may_wait()?;
        let legacy = self.legacy_turns();
        let followed = self.queue.backlog.followed.load(Ordering::Acquire);
        let pending = Pending(self.queue.backlog.pending.load(Ordering::Acquire));
        let is_uploading = pending == Pending::own(Load::Upload);
        let is_alone = self.id() != self.context.legacy.id && followed == legacy;
        if !is_alone || host_work::any() || !(is_uploading || pending == Pending::NOTHING) {
            return self.synchronize();
        }
        let vouch = || {
            if is_uploading {
                self.promise(Belief::Finished)?;
                self.queue.backlog.clear();
            }
            self.context.worker.write_output();
            self.context.worker.check()
        };
        pool::around_wait(|other| other.id() == self.id(), vouch)
    }
}
