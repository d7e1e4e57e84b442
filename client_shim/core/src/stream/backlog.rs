//! Lets a program's wait on a stream return at once where waiting could tell it nothing.
//!
//! That is so if the stream has had no work since it was last seen done, or only uploads whose data
//! has been read. The uploads are then promised, as a synchronous copy is. The legacy stream always
//! asks, because it stands for every blocking stream.

use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use telewarp_protocol::handle::StreamId;

use super::{Belief, Stream, host_work};
use crate::Result;
use crate::memory::pool;

/// What a stream is given, from the least that a wait must do about it to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Load {
    /// An upload whose data is read before the call returns.
    Upload,
    Other,
}

/// The work since a stream was last seen done.
///
/// Work is noted before it is sent, so another thread's wait can overtake it. Hence only a wait by
/// the thread that gave the work shows it done.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Pending {
    #[default]
    Nothing,
    From(ThreadId, Load),
    /// The work of several threads, which nothing clears.
    Mixed,
}

#[derive(Default)]
struct State {
    pending: Pending,
    /// How often the stream has been given work.
    turns: u64,
    /// The legacy stream's turns that its latest work follows.
    followed: u64,
}

/// What is known here of a stream's work.
#[derive(Default)]
pub(super) struct Backlog(Mutex<State>);

impl Backlog {
    /// Notes that the calling thread has waited for its own work.
    pub fn clear(&self) {
        let mut state = self.0.lock();
        if matches!(state.pending, Pending::From(giver, _) if giver == thread::current().id()) {
            state.pending = Pending::Nothing;
        }
    }
}

impl Stream {
    /// Like [`ready`](Self::ready), for an upload whose data is read before the call returns.
    pub(crate) fn ready_for_upload(&self) -> Result<StreamId> {
        self.ready_for(Load::Upload)
    }

    /// Notes work that is about to be sent.
    pub(super) fn note(&self, load: Load) {
        let (caller, legacy) = (thread::current().id(), self.legacy_turns());
        let mut state = self.queue.backlog.0.lock();
        // A wait for this work is also one for the legacy stream's, which may print or fail.
        let follows_more = std::mem::replace(&mut state.followed, legacy) != legacy;
        let load = if follows_more { Load::Other } else { load };
        state.turns += 1;
        state.pending = match state.pending {
            Pending::Nothing => Pending::From(caller, load),
            Pending::From(giver, old) if giver == caller => Pending::From(caller, load.max(old)),
            _ => Pending::Mixed,
        };
    }

    /// How much of the legacy stream's work new work in this one would wait for.
    fn legacy_turns(&self) -> u64 {
        match self.queue.blocking {
            true => self.context.legacy.backlog.0.lock().turns,
            false => 0,
        }
    }

    /// The program's own wait: like [`synchronize`](Self::synchronize), but the work may only look
    /// finished.
    pub fn finish(&self) -> Result {
        self.check_not_capturing()?;
        host_work::may_wait()?;
        let legacy = self.legacy_turns();
        let state = self.queue.backlog.0.lock();
        let (pending, followed) = (state.pending, state.followed);
        drop(state);
        let is_uploading = pending == Pending::From(thread::current().id(), Load::Upload);
        let is_alone = self.id() != self.context.legacy.id && followed == legacy;
        if !is_alone || host_work::any() || !(is_uploading || pending == Pending::Nothing) {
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
