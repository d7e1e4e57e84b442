//! When freed memory passes from its stream to all streams, and from its pool to the device.
//!
//! A free sends nothing. A mark is put behind it only when another stream could use the memory or
//! the program waits anyway, and the news that the mark was reached arrives in the background.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use telewarp_protocol::command::{DestroyEvent, Fence, RecordEvent, SynchronizeEvent};
use telewarp_protocol::handle::EventId;

use super::books::Passed;
use super::{ALL, State};
use crate::Result;
use crate::context::Context;
use crate::device::limits::ALIGNMENT;
use crate::handle::unique;
use crate::memory::slabs::DeviceHeap;
use crate::stream::Stream;

/// A stream in which memory was freed.
pub(super) struct Source(pub Stream);

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.0.id() == other.0.id()
    }
}

impl Source {
    /// A mark in the legacy stream would make blocking streams wait for each other.
    pub fn can_be_marked_unasked(&self) -> bool {
        self.0.id() != self.0.context.legacy.id
    }

    /// Marks the end of the stream's work. A dead worker's work is over.
    pub fn watch(&self) -> Passed {
        let (link, passed) = (self.0.context.worker.link(), Passed::default());
        let (stream, event, answered) = (self.0.id(), EventId(unique()), passed.clone());
        let _ = link.send(&RecordEvent {
            stream,
            event,
            timed: false,
        });
        let on_reply = move |_| answered.store(true, Ordering::Release);
        if link.request(&SynchronizeEvent { event }, on_reply).is_err() {
            passed.store(true, Ordering::Release);
        }
        let _ = link.send(&DestroyEvent { event });
        passed
    }
}

impl State {
    /// Gives clean memory back to the device, down to `keep` reserved bytes.
    pub(super) fn trim(&mut self, keep: u64) {
        let keep = keep.checked_next_multiple_of(ALIGNMENT).unwrap_or(keep);
        self.books.collect(|_| false);
        while let Some((owner, piece)) = self.owner.as_ref().zip(self.books.shed(keep)) {
            DeviceHeap::of(owner).free(crate::Address(piece.start), piece.end - piece.start);
        }
    }

    /// Gives back all that is not allocated. If that is allowed, what streams have not yet passed
    /// goes too, and all later work is made to wait for them.
    pub(super) fn empty(&mut self) {
        if let Some(owner) = self
            .owner
            .as_ref()
            .filter(|_| self.policy.may_add_waits && self.books.has_batches())
        {
            let _ = owner.worker.link().send(&Fence);
            self.books.collect(|_| true);
        }
        self.trim(0);
    }
}

fn for_each_pool(mut action: impl FnMut(&mut State)) {
    let pools = ALL.read().clone();
    pools.iter().for_each(|pool| action(&mut pool.state.lock()));
}

/// Runs a wait that ends when the `covered` streams' work so far is done. As in CUDA, that is when
/// pools give back what they hold beyond their thresholds.
pub(crate) fn around_wait(
    covered: impl Fn(&Stream) -> bool,
    wait: impl FnOnce() -> Result,
) -> Result {
    if ALL.read().is_empty() {
        return wait();
    }
    let mut marks = Vec::new();
    for_each_pool(|state| {
        state.books.seal(
            |it| covered(&it.0) || it.can_be_marked_unasked(),
            Source::watch,
        );
        marks.extend(state.books.marks(|source| covered(&source.0)));
    });
    wait()?;
    marks
        .iter()
        .for_each(|mark| mark.store(true, Ordering::Release));
    for_each_pool(|state| state.trim(state.policy.threshold));
    ALL.write().retain(|pool| !pool.state.lock().is_finished());
    Ok(())
}

/// Marks the frees of a stream that is about to be destroyed.
pub(crate) fn forget_stream(stream: &Stream) {
    for_each_pool(|state| {
        state
            .books
            .seal(|it| it.0.id() == stream.id(), Source::watch)
    });
}

/// Notes that the work of a context, which is about to be destroyed, is done.
pub(crate) fn forget_context(context: &Context) {
    for_each_pool(|state| {
        state.books.collect(|it| it.0.context.id == context.id);
        state.trim(state.policy.threshold);
    });
}

/// Empties the pools of a context's device, which has run out of memory.
pub(in crate::memory) fn reclaim(context: &Context) {
    let is_same = |owner: &Arc<Context>| owner.device.ordinal == context.device.ordinal;
    for_each_pool(|state| {
        if state.owner.as_ref().is_some_and(is_same) {
            state.empty();
        }
    });
}
