//! One rank of a communicator: its state, and how its kernels get into streams.
//!
//! As in RCCL, a communicator's kernels run one after another whatever their streams, and one that
//! fails holds its stream until the communicator is aborted.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use telewarp_emulator_blas::{Memory, Stream};

use crate::error::{Error, Result, invalid};
use crate::hip::{Device, Event};
use crate::kernel::Kernel;
use crate::reduction::{DataType, Reduction};
use crate::transport::{Abort, Endpoint};

/// A `ncclComm_t`. Values are never reused, so a stale one is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(pub usize);

static LIVE: Mutex<BTreeMap<Handle, Arc<Communicator>>> = Mutex::new(BTreeMap::new());

/// A number that no handle of any kind has had.
pub fn fresh() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Handle {
    pub const NULL: Self = Self(0);

    /// The communicator, in whatever state.
    pub fn find(self) -> Result<Arc<Communicator>> {
        let found = LIVE.lock().get(&self).cloned();
        found.ok_or_else(|| invalid(format_args!("{:#x} is not a communicator", self.0)))
    }

    /// Closes the communicator, if there still is one.
    pub fn abort(self) {
        let found = LIVE.lock().get(&self).cloned();
        found.inspect(|communicator| communicator.close());
    }

    /// The communicator, if it has not failed and its last call has finished.
    pub fn ready(self) -> Result<Arc<Communicator>> {
        let communicator = self.find()?;
        match communicator.status() {
            Err(Error::InProgress) => Err(invalid("the communicator's last call is in progress")),
            status => status.map(|()| communicator),
        }
    }
}

pub struct Communicator {
    pub handle: Handle,
    pub device: Device,
    pub blocking: bool,
    pub abort: Abort,
    pub state: Mutex<State>,
    endpoint: OnceLock<Endpoint>,
    /// Follows the latest kernel.
    latest: Event,
    /// The stream of the latest kernel. It is locked during a launch.
    stream: Mutex<Option<Stream>>,
    /// Locked while a kernel runs.
    running: Mutex<()>,
    /// Locked while the host waits for other ranks.
    meeting: Mutex<()>,
}

#[derive(Default)]
pub struct State {
    failure: Option<Error>,
    /// A non-blocking call has yet to finish.
    pub busy: bool,
    pub finalized: bool,
    /// The reductions that the program has created.
    pub reductions: BTreeMap<c_int, (DataType, Reduction)>,
    pub registrations: BTreeSet<usize>,
}

impl Communicator {
    /// A communicator that has yet to meet its peers.
    pub fn create(device: Device, blocking: bool) -> Result<Arc<Self>> {
        let communicator = Arc::new(Self {
            handle: Handle(fresh()),
            device,
            blocking,
            abort: Abort::new()?,
            state: Mutex::default(),
            endpoint: OnceLock::new(),
            latest: device.with(Event::new)?,
            stream: Mutex::default(),
            running: Mutex::default(),
            meeting: Mutex::default(),
        });
        LIVE.lock()
            .insert(communicator.handle, Arc::clone(&communicator));
        Ok(communicator)
    }

    pub fn attach(&self, endpoint: Endpoint) {
        self.endpoint.get_or_init(|| endpoint);
    }

    pub fn endpoint(&self) -> Result<&Endpoint> {
        (self.endpoint.get()).ok_or_else(|| invalid("the communicator is not initialized yet"))
    }

    /// What `ncclCommGetAsyncError` reports.
    pub fn status(&self) -> Result {
        let state = self.state.lock();
        let busy = state.busy.then_some(Error::InProgress);
        state.failure.or(busy).map_or(Ok(()), Err)
    }

    /// The first failure stays.
    pub fn fail(&self, error: Error) {
        self.state.lock().failure.get_or_insert(error);
    }

    pub fn reduction(&self, op: c_int, data_type: DataType) -> Result<Reduction> {
        if let Some(built_in) = Reduction::built_in(op, data_type, self.endpoint()?.ranks()) {
            return Ok(built_in);
        }
        match self.state.lock().reductions.get(&op) {
            Some((own, reduction)) if *own == data_type => Ok(*reduction),
            Some(_) => Err(invalid(format_args!(
                "reduction {op} was made for another type"
            ))),
            None => Err(invalid(format_args!(
                "reduction {op} is unknown to this communicator"
            ))),
        }
    }

    /// Puts `kernel` in `first`, behind the work of `others` and ahead of their later work.
    pub fn launch(self: &Arc<Self>, kernel: Kernel, first: Stream, others: &[Stream]) -> Result {
        self.device.with(|| {
            let mut previous = self.stream.lock();
            if previous.replace(first).is_some_and(|it| it != first) {
                self.latest.precede(first)?;
            }
            for other in others {
                let event = Event::new()?;
                event.record(*other)?;
                event.precede(first)?;
            }
            let this = Arc::clone(self);
            (first.submit(move |memory| this.run(kernel, memory))).map_err(|error| {
                Error::Hip.because(format_args!("launch failed with {}", error.0))
            })?;
            self.latest.record(first)?;
            others.iter().try_for_each(|it| self.latest.precede(*it))
        })
    }

    fn run(&self, kernel: Kernel, memory: &Memory) {
        let _running = self.running.lock();
        let outcome =
            (self.abort.check()).and_then(|()| kernel.run(self.endpoint()?, memory, &self.abort));
        if let Err(error) = outcome {
            self.fail(error);
            while self.abort.wait([]).is_ok() {}
        }
    }

    /// Runs host work that an abort interrupts and waits for. Its failure is the communicator's.
    pub fn meet(&self, work: impl FnOnce() -> Result) -> Result {
        let _meeting = self.meeting.lock();
        (self.abort.check().and_then(|()| work())).inspect_err(|error| self.fail(*error))
    }

    /// Waits for the kernels launched so far.
    pub fn drain(&self) -> Result {
        self.latest.synchronize()
    }

    /// Ends every call and kernel of the communicator, and its handle.
    pub fn close(&self) {
        LIVE.lock().remove(&self.handle);
        self.abort.raise();
        let _stopped = (self.running.lock(), self.meeting.lock());
        self.endpoint.get().inspect(|endpoint| endpoint.close());
    }
}
