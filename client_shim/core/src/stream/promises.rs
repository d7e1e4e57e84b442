//! Lets a synchronous call return before its work is done.
//!
//! After `cuMemcpyHtoD` a program may use the data in any stream, even one that does not take
//! turns with the legacy stream. Waiting would cost a round trip. Instead an event is recorded
//! after the copy, and each other stream waits for that event when it is next given work.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use telewarp_protocol::command::{DestroyEvent, RecordEvent, WaitEvent};
use telewarp_protocol::handle::{ContextId, EventId, StreamId};

use super::Stream;
use crate::Result;
use crate::handle::unique;

/// Past this many, the oldest promise is folded into the newest.
const MOST: usize = 16;

/// The work on one worker that the program believes to be finished.
#[derive(Default)]
pub(crate) struct Promises {
    /// The number of the newest; written under the lock.
    newest: AtomicU64,
    /// The latest of each stream, oldest first.
    open: Mutex<Vec<Promise>>,
}

struct Promise {
    number: u64,
    context: ContextId,
    stream: StreamId,
    event: EventId,
}

impl Promises {
    /// Promises all of a stream's work so far.
    pub fn make(&self, source: &Stream) -> Result {
        let (stream, worker) = (source.id(), &source.context.worker);
        let mut open = self.open.lock();
        let own = open.iter().position(|promise| promise.stream == stream);
        let event = own.map_or_else(|| EventId(unique()), |own| open.remove(own).event);
        if open.len() >= MOST {
            let event = open.remove(0).event;
            worker.send(&WaitEvent { stream, event })?;
            worker.send(&DestroyEvent { event })?;
        }
        worker.send(&RecordEvent {
            stream,
            event,
            timed: false,
        })?;
        open.push(Promise {
            number: self.newest.fetch_add(1, Ordering::Release) + 1,
            context: source.context.id,
            stream,
            event,
        });
        Ok(())
    }

    /// Makes a stream wait for what was promised since it was last given work.
    pub fn keep(&self, user: &Stream) -> Result {
        let kept = &user.queue.promises_kept;
        if kept.load(Ordering::Acquire) == self.newest.load(Ordering::Acquire) {
            return Ok(());
        }
        let (stream, legacy) = (user.id(), user.context.legacy.id);
        let follows = |other| other == stream || (other == legacy && user.queue.blocking);
        let open = self.open.lock();
        let before = kept.load(Ordering::Relaxed);
        for promise in open.iter() {
            if promise.number > before && !follows(promise.stream) {
                let event = promise.event;
                user.context.worker.send(&WaitEvent { stream, event })?;
            }
        }
        kept.store(self.newest.load(Ordering::Relaxed), Ordering::Release);
        Ok(())
    }

    /// Drops the promises of a context whose work is done.
    pub fn forget_context(&self, context: ContextId) {
        self.open
            .lock()
            .retain(|promise| promise.context != context);
    }
}
