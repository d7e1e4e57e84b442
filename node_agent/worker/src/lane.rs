//! Lanes: where a stream's work waits when it cannot go to the device yet.
//!
//! A GPU has few hardware queues, which streams share, so nothing that waits for the client may
//! sit in one. Such a step, and all that follows it in its stream, stays in the lane's queue.
//! While that queue is empty, which is nearly always, the dispatcher submits work itself.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};
use telewarp_protocol::Failure;

use crate::Backend;
use crate::backlog::{Backlog, Weight};
use crate::client::Client;
use crate::patience::Patience;
use crate::staging::{BufferPool, Staging};

/// What all the lanes of a worker share.
pub(crate) struct Common<B: Backend> {
    pub backend: B,
    pub client: Arc<Client>,
    pub buffers: BufferPool<B>,
    pub backlog: Backlog,
}

/// A point in a lane. It gets its event when the lane's work has been submitted up to there.
pub(crate) type Marker<B> = Arc<OnceLock<<B as Backend>::Event>>;

type Step<B> = Box<dyn FnOnce(&Lane<B>) -> Result<Report, Failure> + Send>;

type Queue<B> = VecDeque<(Step<B>, Weight)>;

/// Makes known that a step is done.
type Report = Box<dyn FnOnce()>;

/// One stream of the device, and the steps that have not reached it.
pub(crate) struct Lane<B: Backend> {
    pub common: Arc<Common<B>>,
    pub stream: B::Stream,
    pub staging: Mutex<Staging<B>>,
    /// `None` while no thread is working through steps.
    queue: Mutex<Option<Queue<B>>>,
}

impl<B: Backend> Lane<B> {
    pub fn new(common: Arc<Common<B>>, stream: B::Stream) -> Arc<Self> {
        Arc::new(Self {
            common,
            stream,
            staging: Mutex::default(),
            queue: Mutex::new(None),
        })
    }

    pub fn backend(&self) -> &B {
        &self.common.backend
    }

    /// Whether everything has been submitted to the device. Only the dispatcher adds steps, so
    /// for it a yes stays true.
    pub fn is_clear(&self) -> bool {
        self.queue.lock().is_none()
    }

    /// Runs a step that does not wait: here and now, if the lane is clear.
    pub fn run(
        self: &Arc<Self>,
        step: impl FnOnce(&Self) -> Result<(), Failure> + Send + 'static,
    ) -> Result<(), Failure> {
        self.run_if(true, step)
    }

    /// Runs a step that waits unless `is_quick`.
    pub fn run_if(
        self: &Arc<Self>,
        is_quick: bool,
        step: impl FnOnce(&Self) -> Result<(), Failure> + Send + 'static,
    ) -> Result<(), Failure> {
        if is_quick && self.is_clear() {
            return step(self);
        }
        self.queue(step);
        Ok(())
    }

    /// Runs a step that may wait, on another thread. If it fails, so does the worker.
    pub fn queue(
        self: &Arc<Self>,
        step: impl FnOnce(&Self) -> Result<(), Failure> + Send + 'static,
    ) {
        self.queue_and_report(step, drop);
    }

    /// Like [`queue`](Self::queue), for a step whose end the client gets to see. `report` runs as
    /// the step leaves the lane, so a client that saw it cannot find the step still there.
    pub fn queue_and_report<R: 'static>(
        self: &Arc<Self>,
        step: impl FnOnce(&Self) -> Result<R, Failure> + Send + 'static,
        report: impl FnOnce(R) + Send + 'static,
    ) {
        let step: Step<B> = Box::new(|lane| {
            let result = step(lane)?;
            Ok(Box::new(|| report(result)))
        });
        let weight = self.common.backlog.add(size_of_val(&*step));
        let mut queue = self.queue.lock();
        let was_clear = queue.is_none();
        queue.get_or_insert_default().push_back((step, weight));
        drop(queue);
        if was_clear {
            let lane = self.clone();
            self.common.client.spawn(move || lane.work_through_queue());
        }
    }

    fn work_through_queue(&self) -> Result<(), Failure> {
        let mut queue = self.queue.lock();
        while let Some((step, weight)) = queue.as_mut().and_then(VecDeque::pop_front) {
            let report = MutexGuard::unlocked(&mut queue, || step(self))?;
            report();
            self.common.backlog.remove(weight);
        }
        *queue = None;
        Ok(())
    }

    /// Waits until the device has done all that was submitted.
    pub fn synchronize(&self) -> Result<(), Failure> {
        self.backend().synchronize_stream(&self.stream)
    }

    /// Whether the lane is clear, and the device is done before `patience` runs out.
    pub fn finishes(&self, patience: &mut Patience) -> Result<bool, Failure> {
        Ok(self.is_clear() && patience.until(|| self.backend().stream_is_done(&self.stream))?)
    }

    /// Marks the end of the lane's work so far.
    pub fn mark(self: &Arc<Self>, timed: bool) -> Result<Marker<B>, Failure> {
        let record = move |lane: &Self| lane.backend().record(&lane.stream, timed);
        if self.is_clear() {
            return Ok(Arc::new(record(self)?.into()));
        }
        let marker = Marker::<B>::default();
        let place = marker.clone();
        self.queue_and_report(record, move |event| drop(place.set(event)));
        Ok(marker)
    }

    /// Makes the lane's later work wait for a point in another lane.
    pub fn follow(self: &Arc<Self>, marker: Marker<B>) -> Result<(), Failure> {
        self.run_if(marker.get().is_some(), move |lane| {
            lane.backend().wait_event(&lane.stream, marker.wait())
        })
    }
}

impl<B: Backend> Drop for Lane<B> {
    fn drop(&mut self) {
        self.staging.get_mut().give_back(&self.common.buffers);
    }
}
