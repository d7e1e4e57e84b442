//! The worker's side of the connection to its client: answers, failure, and bulk data.

use std::collections::HashMap;
use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Condvar, Mutex};
use quinn::{Connection, RecvStream, SendStream};
use telewarp_protocol::command::{Aborting, Channel, MAX_INLINE_BYTES, Printed};
use telewarp_protocol::frame::{self, Payload, lost};
use telewarp_protocol::handle::Number;
use telewarp_protocol::{Failure, FailureKind};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::runtime;
use tokio::sync::Notify;

use crate::{Drain, Output};

/// Frames on their way out. Any thread can add to them without waiting for the network.
#[derive(Clone, Default)]
pub(crate) struct Outgoing(Arc<(Mutex<Vec<u8>>, Notify)>);

impl Outgoing {
    pub fn write(&self, append: impl FnOnce(&mut Vec<u8>)) {
        let (unsent, filled) = &*self.0;
        append(&mut unsent.lock());
        filled.notify_one();
    }

    pub fn send<M: Payload>(&self, number: Number, message: &M) {
        self.write(|out| frame::encode(number, message, out));
    }

    /// Writes the frames to `sink` as they come, until it breaks.
    pub async fn pump(&self, mut sink: impl AsyncWrite + Unpin) -> Result<Infallible, Failure> {
        let (unsent, filled) = &*self.0;
        loop {
            filled.notified().await;
            let batch = std::mem::take(&mut *unsent.lock());
            sink.write_all(&batch).await.map_err(lost)?;
        }
    }
}

type Hook = Box<dyn Fn() -> Result<(), Failure> + Send + Sync>;

/// The one client of this worker.
pub(crate) struct Client {
    connection: Connection,
    runtime: runtime::Handle,
    answers: Outgoing,
    output: Arc<dyn Output>,
    /// How many notices have been sent that downloads must not overtake.
    notices: AtomicU64,
    before_results: OnceLock<Hook>,
    has_failed_assertion: AtomicBool,
    failure: OnceLock<Failure>,
    failed: Notify,
    /// The bulk data that has begun to arrive, by its command.
    uploads: Mutex<HashMap<Number, RecvStream>>,
    upload_arrived: Condvar,
}

impl Client {
    /// It must be called inside the runtime.
    pub fn new(connection: Connection, answers: Outgoing, output: Arc<dyn Output>) -> Self {
        Self {
            connection,
            runtime: runtime::Handle::current(),
            answers,
            output,
            notices: AtomicU64::new(0),
            before_results: OnceLock::new(),
            has_failed_assertion: AtomicBool::new(false),
            failure: OnceLock::new(),
            failed: Notify::new(),
            uploads: Mutex::default(),
            upload_arrived: Condvar::new(),
        }
    }

    pub fn runtime(&self) -> &runtime::Handle {
        &self.runtime
    }

    /// Answers a command, unless the worker has failed: then the work may not have been done.
    pub fn answer<R: Payload>(&self, number: Number, reply: Result<R, Failure>) {
        match reply {
            Ok(_) => self.send_results(),
            Err(_) => self.send_output(Drain::Finished),
        }
        if self.failure.get().is_none() {
            (self.answers).write(|out| frame::encode_reply(number, &reply, out));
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
        self.answers.send(Number::NONE, notice);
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
            None => self.answers.send(Number::NONE, &Aborting),
        }
        self.upload(Number::NONE);
    }

    /// Tells the client that the worker cannot go on, and has it end.
    pub fn fail(&self, failure: Failure) {
        let failure = self.failed_assertion().unwrap_or(failure);
        if self.failure.set(failure.clone()).is_ok() {
            self.answers.send(Number::NONE, &failure);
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

    /// Takes in the streams of bulk data, until the connection ends. They stay unread, which is
    /// what slows the client down, until their turn comes.
    pub async fn accept_uploads(&self) -> Result<Infallible, Failure> {
        loop {
            let mut stream = self.connection.accept_uni().await.map_err(lost)?;
            let mut number = [0; 8];
            stream.read_exact(&mut number).await.map_err(lost)?;
            let number = Number(u64::from_le_bytes(number));
            self.uploads.lock().insert(number, stream);
            self.upload_arrived.notify_all();
        }
    }

    /// Waits for the data of an upload to begin.
    pub fn upload(&self, number: Number) -> RecvStream {
        let mut uploads = self.uploads.lock();
        loop {
            match uploads.remove(&number) {
                Some(stream) => return stream,
                None => self.upload_arrived.wait(&mut uploads),
            }
        }
    }

    /// Opens the stream for the data of a download.
    pub fn download(&self, number: Number) -> Result<SendStream, Failure> {
        self.send_results();
        let notices = self.notices.load(Ordering::Relaxed);
        self.runtime.block_on(async {
            let mut stream = self.connection.open_uni().await.map_err(lost)?;
            // Answers go first, so that a large copy does not delay another stream's calls.
            stream.set_priority(-1).map_err(lost)?;
            let opening = [number.0, notices].map(u64::to_le_bytes);
            stream
                .write_all(opening.as_flattened())
                .await
                .map_err(lost)?;
            Ok(stream)
        })
    }
}

/// Makes a panic in `work` a failure. The panic itself is on the worker's standard error.
pub(crate) fn catching_panics<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    let bug = "the worker hit a bug in Telewarp; the node's log has the details";
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(FailureKind::INTERNAL.because(bug)))
}
