//! Lets a synchronous call return before its work is done.
//!
//! After `cuMemcpyHtoD` a program may use the data in any stream, even one that does not take
//! turns with the legacy stream. Waiting would cost a round trip. Instead an event is recorded
//! after the copy, and each other stream waits for that event when it is next given work.
//!
//! A program can also tell by asking whether earlier work is done. Where CUDA would have waited,
//! the wait is made up for before a query is answered with "not ready".

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc;

use parking_lot::Mutex;
use telewarp_protocol::command::{DestroyEvent, RecordEvent, SynchronizeEvent, WaitEvent};
use telewarp_protocol::frame::Call;
use telewarp_protocol::handle::{ContextId, EventId, StreamId};

use super::Stream;
use crate::context::Context;
use crate::handle::{Object, unique};
use crate::{Error, Result};

/// Past this many, the oldest promise is folded into the newest.
const MOST: usize = 16;

/// What a program may conclude when a synchronous call has returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Belief {
    /// Later work sees its effects. CUDA does not wait either: memsets, copies within a device.
    Ordered,
    /// It is done, and so is all that it follows. CUDA waits: uploads, `cuMemFree`.
    Finished,
}

/// The work on one worker that the program believes to be finished.
#[derive(Default)]
pub(crate) struct Promises {
    /// The number of the newest; written under the lock.
    newest: AtomicU64,
    /// The latest of each stream and belief, oldest first.
    open: Mutex<Vec<Promise>>,
    /// Whether other processes share memory with this one, and so could see unfinished work.
    renounced: AtomicBool,
    /// Whether several contexts have ranks, so that one's work may be waiting for another's.
    apart: AtomicBool,
}

struct Promise {
    number: u64,
    context: ContextId,
    stream: StreamId,
    event: EventId,
    belief: Belief,
}

impl Promise {
    fn is_owed(&self, context: &Context) -> bool {
        self.belief == Belief::Finished && self.context == context.id
    }
}

impl Promises {
    /// Promises all of a stream's work so far.
    pub fn make(&self, source: &Stream, mut belief: Belief) -> Result {
        if belief == Belief::Finished && self.renounced.load(Ordering::Relaxed) {
            return source.synchronize();
        }
        let (stream, worker) = (source.id(), &source.context.worker);
        let mut open = self.open.lock();
        let own = (open.iter()).position(|old| old.stream == stream && old.belief == belief);
        let event = own.map_or_else(|| EventId(unique()), |own| open.remove(own).event);
        if open.len() >= MOST {
            let oldest = open.remove(0);
            if oldest.belief == Belief::Finished {
                belief = Belief::Finished;
            }
            let event = oldest.event;
            if self.binds(&oldest, source) {
                worker.send(&WaitEvent { stream, event })?;
            }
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
            belief,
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
            if promise.number > before && !follows(promise.stream) && self.binds(promise, user) {
                let event = promise.event;
                user.context.worker.send(&WaitEvent { stream, event })?;
            }
        }
        kept.store(self.newest.load(Ordering::Relaxed), Ordering::Release);
        Ok(())
    }

    /// Asks whether some work is done, and never denies it of work that was promised finished.
    pub fn query<C: Call>(&self, context: &Context, question: &C) -> Result<C::Reply> {
        // Noted first: the question may be answered just before another thread settles them.
        let owed = self.open.lock().iter().any(|open| open.is_owed(context));
        match context.worker.call(question) {
            Err(Error::NotReady) if owed => self.settle(context)?,
            answer => return answer,
        }
        context.worker.call(question)
    }

    /// Waits for the work that a context promised finished, and drops those promises.
    fn settle(&self, context: &Context) -> Result {
        let (done, answers) = mpsc::channel();
        let open = self.open.lock();
        let newest = self.newest.load(Ordering::Relaxed);
        for promise in open.iter().filter(|open| open.is_owed(context)) {
            let (event, done) = (promise.event, done.clone());
            let report = move |answer| drop(done.send(answer));
            (context.worker.link()).request(&SynchronizeEvent { event }, report)?;
        }
        drop((open, done));
        answers
            .into_iter()
            .try_for_each(|answer| answer.map(drop))?;
        let is_kept = |open: &mut Promise| open.is_owed(context) && open.number <= newest;
        (self.open.lock().extract_if(.., is_kept))
            .try_for_each(|Promise { event, .. }| context.worker.send(&DestroyEvent { event }))
    }

    /// Waits for all that was promised finished. From now on, calls wait where CUDA's do.
    pub fn renounce(&self) -> Result {
        super::host_work::may_wait()?;
        self.renounced.store(true, Ordering::Relaxed);
        (Context::registry().all().iter()).try_for_each(|context| self.settle(context))
    }

    /// From now on no context waits for another's work unless it would in CUDA. That work may be
    /// a collective, which cannot end until the waiting context has done its own share.
    pub fn keep_contexts_apart(&self) -> Result {
        self.renounce()?;
        self.apart.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Whether [`keep_contexts_apart`](Self::keep_contexts_apart) has been called.
    pub fn are_contexts_apart(&self) -> bool {
        self.apart.load(Ordering::Relaxed)
    }

    fn binds(&self, promise: &Promise, user: &Stream) -> bool {
        promise.context == user.context.id || !self.are_contexts_apart()
    }

    /// Drops the promises of a context whose work is done.
    pub fn forget_context(&self, context: ContextId) {
        self.open
            .lock()
            .retain(|promise| promise.context != context);
    }
}
