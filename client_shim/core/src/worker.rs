//! The client's view of one worker: the link, which every shim library shares, and the memory
//! that the worker has granted.

use std::sync::Arc;

use parking_lot::Mutex;
use telewarp_protocol::frame::{Call, Payload};
use telewarp_protocol::handle::{ContextId, Number};
use telewarp_protocol::link::Link;
use telewarp_protocol::{Failure, FailureKind};

use crate::memory::Slabs;
use crate::stream::{Promises, host_work};
use crate::{Error, Result, log, printed};

/// The process that serves this one on a node.
pub struct Worker {
    link: Link,
    pub(crate) slabs: Slabs,
    pub(crate) promises: Promises,
    /// The context of the latest `cuMemFree`, and the command that ended it.
    pub(crate) last_free: Mutex<Option<(ContextId, Number)>>,
}

impl Worker {
    pub(crate) fn new(link: Link) -> Arc<Self> {
        Arc::new(Self {
            slabs: Slabs::new(&link),
            promises: Promises::default(),
            last_free: Mutex::default(),
            link,
        })
    }

    /// The connection.
    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Gives the sticky error, if the worker has died.
    pub fn check(&self) -> Result {
        match self.link.failure() {
            None => Ok(()),
            Some(failure) => self.after_output(Err(failure.clone())),
        }
    }

    /// Writes out what kernels have printed, and then passes on the outcome of a use of the link.
    pub(crate) fn after_output<T>(&self, outcome: std::result::Result<T, Failure>) -> Result<T> {
        self.write_output();
        Ok(outcome?)
    }

    /// Writes out what kernels have printed.
    pub(crate) fn write_output(&self) {
        self.link.take_printed(printed::write);
    }

    /// Sends a command and does not wait for it.
    pub fn send(&self, command: &impl Payload) -> Result {
        self.after_output(self.link.send(command).map(drop))
    }

    /// Sends a command and waits for its answer.
    pub fn call<C: Call>(&self, command: &C) -> Result<C::Reply> {
        host_work::may_wait()?;
        self.after_output(self.link.call(command))
    }
}

/// The failure's message, which a `CUresult` cannot carry, goes to the user once.
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let error = match failure.kind {
            // Programs expect these two, and handle them.
            FailureKind::NOT_READY => return Self::NotReady,
            FailureKind::OUT_OF_MEMORY => return Self::OutOfMemory,
            // The assertion has had its own line.
            FailureKind::ASSERTION => return Self::Assert,
            FailureKind::UNREACHABLE => Self::DeviceUnavailable,
            FailureKind::DENIED => Self::NotPermitted,
            FailureKind::NO_DEVICE => Self::NoDevice,
            FailureKind::INVALID => Self::InvalidValue,
            FailureKind::INVALID_PTX => Self::InvalidPtx,
            FailureKind::UNSUPPORTED => Self::NotSupported,
            FailureKind::NOT_FOUND => Self::NotFound,
            FailureKind::ILLEGAL_ADDRESS => Self::IllegalAddress,
            FailureKind::LAUNCH_FAILED => Self::LaunchFailed,
            FailureKind::OUT_OF_RESOURCES => Self::LaunchOutOfResources,
            _ => Self::Unknown,
        };
        // Threads that were waiting when the process began to exit have no news for the user.
        if crate::driver().is_err_and(|error| error == Self::Deinitialized) {
            return Self::Deinitialized;
        }
        log::say_once(failure);
        error
    }
}
