//! A client process's connection to its worker on one node, as a blocking interface.
//!
//! Any thread may use a [`Link`]; commands take their numbers, and reach the worker, in the order
//! in which the calls were made. One background thread per process does the networking.
//!
//! Programs call CUDA from exit handlers, after their thread-local storage is gone. So the calling
//! thread never enters tokio, which needs that: it waits through `pollster`.
//!
//! When the worker fails or dies, or the connection is lost, the link fails for good: every
//! waiting and later call gets the same [`Failure`]. A link does not survive `fork`: the child
//! must neither use nor drop it.

mod addresses;
mod attach;
mod cache;
mod notices;
mod patches;
mod printed;
mod pump;
mod survey;
mod transfer;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock, mpsc};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

pub use self::attach::Client;
pub use self::survey::survey;
pub use self::transfer::PendingUpload;

use self::addresses::Reservation;
use crate::command::Launch;
use crate::device::DeviceInfo;
use crate::frame::{self, Call, Frame, Payload};
use crate::handle::{Address, Number};
use crate::stats::{Counter, Counters};
use crate::{Failure, FailureKind};

/// A thread that finds this much still unsent waits for the network.
const MAX_UNSENT_BYTES: usize = 4 << 20;

/// A connection to one worker. Dropping it ends the worker.
pub struct Link {
    shared: Arc<Shared>,
    devices: Vec<DeviceInfo>,
    addresses: Reservation,
}

/// What the program's threads share with the network thread.
struct Shared {
    outbox: Mutex<Outbox>,
    /// Wakes the network thread when the outbox stops being empty.
    filled: Notify,
    /// Wakes the threads that wait for room in the outbox.
    drained: Condvar,
    cache: cache::Cache,
    downloads: transfer::Downloads,
    printed: printed::Inbox,
    on_patch: OnceLock<patches::OnPatch>,
    on_notice: OnceLock<notices::OnNotice>,
    /// Set once, under the outbox's lock.
    failure: OnceLock<Failure>,
    failed: Notify,
    worker: quinn::Connection,
    /// The worker lives only as long as this does.
    agent: quinn::Connection,
    runtime: tokio::runtime::Handle,
    counters: &'static Counters,
}

type OnReply = Box<dyn FnOnce(Result<Frame<'_>, Failure>) + Send>;

#[derive(Default)]
struct Outbox {
    unsent: Vec<u8>,
    last_number: u64,
    unanswered: HashMap<Number, OnReply>,
}

impl Link {
    /// The session's devices on this node. Commands name them by their index here.
    pub fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    /// The range, reserved in this process and in the worker, that memory is mapped in.
    pub fn addresses(&self) -> Range<Address> {
        self.addresses.range()
    }

    /// Why the link failed, if it has.
    pub fn failure(&self) -> Option<&Failure> {
        self.shared.failure.get()
    }

    /// Sends a command and does not wait for it.
    pub fn send<M: Payload>(&self, command: &M) -> Result<Number, Failure> {
        self.shared.wait_for_room();
        self.shared.enqueue(command, None)
    }

    /// Sends a command and waits for its answer: one round trip.
    pub fn call<C: Call>(&self, command: &C) -> Result<C::Reply, Failure> {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.request(command, move |reply| drop(sender.send(reply)))?;
        self.shared.counters.add(Counter::RoundTrips, 1);
        receiver.recv().unwrap_or_else(|_| Err(closed()))
    }

    /// Sends a command and has its answer, or the link's failure, passed to `on_reply`, unless
    /// this returns an error. Answers are passed on in the order in which the worker gave them,
    /// on the network thread: `on_reply` must neither block nor use the link.
    pub fn request<C: Call>(
        &self,
        command: &C,
        on_reply: impl FnOnce(Result<C::Reply, Failure>) + Send + 'static,
    ) -> Result<Number, Failure> {
        self.shared.wait_for_room();
        let on_reply: OnReply = Box::new(|frame| on_reply(frame.and_then(|f| f.decode_reply())));
        self.shared.enqueue(command, Some(on_reply))
    }

    /// Ends the worker, with whatever work it still has.
    pub fn close(&self) {
        self.shared.fail(closed());
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    fn wait_for_room(&self) {
        let mut outbox = self.outbox.lock();
        while outbox.unsent.len() > MAX_UNSENT_BYTES && self.failure.get().is_none() {
            self.drained.wait(&mut outbox);
        }
    }

    /// Numbers a command and queues it. This never blocks, so the network thread can call it.
    fn enqueue<M: Payload>(
        &self,
        command: &M,
        on_reply: Option<OnReply>,
    ) -> Result<Number, Failure> {
        let mut outbox = self.outbox.lock();
        self.check()?;
        outbox.last_number += 1;
        let number = Number(outbox.last_number);
        let was_empty = outbox.unsent.is_empty();
        frame::encode(number, command, &mut outbox.unsent);
        if let Some(on_reply) = on_reply {
            outbox.unanswered.insert(number, on_reply);
        }
        drop(outbox);
        if was_empty {
            self.filled.notify_one();
        }
        if M::OPCODE == Launch::OPCODE {
            self.counters.add(Counter::Launches, 1);
        }
        Ok(number)
    }

    fn check(&self) -> Result<(), Failure> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Fails the link, unless it has failed already, and tells everyone who waits on it.
    fn fail(&self, failure: Failure) {
        let mut outbox = self.outbox.lock();
        if self.failure.set(failure.clone()).is_err() {
            return;
        }
        let unanswered = std::mem::take(&mut outbox.unanswered);
        drop(outbox);
        self.worker.close(0u8.into(), b"");
        self.agent.close(0u8.into(), b"");
        self.drained.notify_all();
        self.failed.notify_waiters();
        for on_reply in unanswered.into_values() {
            on_reply(Err(failure.clone()));
        }
    }

    /// Waits until the link has failed.
    async fn until_failed(&self) -> Failure {
        loop {
            let failed = self.failed.notified();
            match self.check() {
                Ok(()) => failed.await,
                Err(failure) => return failure,
            }
        }
    }
}

fn closed() -> Failure {
    FailureKind::UNREACHABLE.because("the connection to the GPU was closed")
}
