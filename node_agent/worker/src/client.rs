//! The worker's side of the connection to its client: answers, failure, and bulk data.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use telewarp_protocol::command::{Aborting, Channel, MAX_INLINE_BYTES, Printed};
use telewarp_protocol::frame::{self, Payload};
use telewarp_protocol::handle::Number;
use telewarp_protocol::wire::{BulkReader, BulkWriter, Wire};
use telewarp_protocol::{Failure, FailureKind};
use tokio::runtime;
use tokio::sync::Notify;

use crate::local::Totals;
use crate::{Drain, Output};

type Hook = Box<dyn Fn() -> Result<(), Failure> + Send + Sync>;

/// The one client of this worker.
pub(crate) struct Client {
    wire: Wire,
    runtime: runtime::Handle,
    output: Arc<dyn Output>,
    /// How many notices have been sent that downloads must not overtake.
    notices: AtomicU64,
    /// Nor may they overtake answers, which can carry the data of earlier copies.
    answers: AtomicU64,
    downloads: AtomicU64,
    before_results: OnceLock<Hook>,
    has_failed_assertion: AtomicBool,
    failure: OnceLock<Failure>,
    failed: Notify,
}

impl Client {
    /// It must be called inside the runtime.
    pub fn new(wire: Wire, output: Arc<dyn Output>) -> Self {
        Self {
            wire,
            runtime: runtime::Handle::current(),
            output,
            notices: AtomicU64::new(0),
            answers: AtomicU64::new(0),
            downloads: AtomicU64::new(0),
            before_results: OnceLock::new(),
            has_failed_assertion: AtomicBool::new(false),
            failure: OnceLock::new(),
            failed: Notify::new(),
        }
    }

    /// Sends a notice now. Downloads may overtake it.
    pub fn tell(&self, notice: &impl Payload) {
        self.send(|out| frame::encode(Number::NONE, notice, out));
    }

    fn send(&self, append: impl FnOnce(&mut Vec<u8>)) {
        self.wire.send(append);
        self.wire.flush();
    }

    /// Waits while the client is behind with what has been sent, so that no more piles up.
    pub fn wait_for_room(&self) {
        self.wire.wait_for_room();
    }

    /// Answers a command, unless the worker has failed: then the work may not have been done.
    pub fn answer<R: Payload>(&self, number: Number, reply: Result<R, Failure>) {
        match reply {
            Ok(_) => self.send_results(),
            Err(_) => self.send_output(Drain::Finished),
        }
        if self.failure.get().is_none() {
            self.answers.fetch_add(1, Ordering::Relaxed);
            self.send(|out| frame::encode_reply(number, &reply, out));
        }
    }

    /// Has `send` run ahead of all that can show the client that kernels are done.
    pub fn before_results(&self, send: impl Fn() -> Result<(), Failure> + Send + Sync + 'static) {
        self.before_results.get_or_init(|| Box::new(send));
    }

    fn send_results(&self) {
        self.send_output(Drain::Finished);
        if let Some(Err(failure)) = self.before_results.get().map(|send| send()) {
            self.fail(failure);
        }
    }

    /// Sends a notice that no later answer or download overtakes.
    pub fn notify(&self, notice: &impl Payload) {
        self.notices.fetch_add(1, Ordering::Relaxed);
        (self.wire).send(|out| frame::encode(Number::NONE, notice, out));
    }

    /// Sends what kernels have printed.
    pub fn send_output(&self, how: Drain) {
        self.output.drain(how, &mut |channel, text| {
            if channel == Channel::ASSERTION {
                self.has_failed_assertion.store(true, Ordering::Relaxed);
            }
            for text in text.chunks(MAX_INLINE_BYTES).map(Vec::from) {
                self.notify(&Printed { channel, text });
            }
        });
    }

    /// Sends the last of the output. If an assertion has failed, that is why the device stopped.
    fn failed_assertion(&self) -> Option<Failure> {
        self.send_output(Drain::Last);
        let failure = || FailureKind::ASSERTION.because("an assertion failed in a kernel");
        (self.has_failed_assertion.load(Ordering::Relaxed)).then(failure)
    }

    /// Returns once the client has all output. Other than an assertion, the agent says the cause.
    pub fn before_abort(&self) {
        match self.failed_assertion() {
            Some(failure) => self.fail(failure),
            None if self.notices.load(Ordering::Relaxed) == 0 => return,
            None => self.tell(&Aborting),
        }
        // A client that is gone has nothing more to hear.
        drop(self.upload(Number::NONE));
    }

    /// Tells the client that the worker cannot go on, and has it end.
    pub fn fail(&self, failure: Failure) {
        let failure = self.failed_assertion().unwrap_or(failure);
        if self.failure.set(failure.clone()).is_ok() {
            self.tell(&failure);
            self.failed.notify_one();
        }
    }

    /// Runs work that may wait, on another thread. If it fails, so does the worker.
    pub fn spawn(self: &Arc<Self>, work: impl FnOnce() -> Result<(), Failure> + Send + 'static) {
        let client = self.clone();
        (self.runtime).spawn_blocking(move || catching_panics(work).map_err(|e| client.fail(e)));
    }

    /// Waits until the worker has failed.
    pub async fn until_failed(&self) -> Failure {
        loop {
            match self.failure.get() {
                Some(failure) => return failure.clone(),
                None => self.failed.notified().await,
            }
        }
    }

    /// Waits for the data of an upload to begin. It stays unread until then, which is what slows
    /// the client down.
    pub fn upload(&self, number: Number) -> Result<BulkReader, Failure> {
        self.wire.accept_bulk(number)
    }

    /// Opens the stream for the data of a download.
    pub fn download(&self, number: Number) -> Result<BulkWriter, Failure> {
        self.send_results();
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        let before = self.notices.load(Ordering::Relaxed) + self.answers.load(Ordering::Relaxed);
        self.downloads.fetch_add(1, Ordering::Relaxed);
        self.wire.open_bulk(number, before)
    }

    /// What has passed so far, for the node's metrics.
    pub fn totals(&self) -> Totals {
        let (received_bytes, sent_bytes) = self.wire.datagram_totals();
        let answers = self.answers.load(Ordering::Relaxed);
        Totals {
            round_trips: answers + self.downloads.load(Ordering::Relaxed),
            received_bytes,
            sent_bytes,
        }
    }
}

/// Makes a panic in `work` a failure. The panic itself is on the worker's standard error.
pub(crate) fn catching_panics<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    let bug = "the worker hit a bug in Telewarp; the node's log has the details";
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(FailureKind::INTERNAL.because(bug)))
}
