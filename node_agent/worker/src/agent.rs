//! The worker's calls to its agent.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use telewarp_protocol::command::{ContentKey, Translated};
use telewarp_protocol::frame::{self, Call, Frame, FrameReader, lost};
use telewarp_protocol::handle::Number;
use telewarp_protocol::{Failure, FailureKind};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::Notify;

use crate::client::Client;
use crate::local::{
    self, Balance, Charge, FetchUpload, KeepUpload, Piece, Recall, Refund, Translate, Translation,
};

/// How often the agent hears the totals, while they change.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

type OnReply = Box<dyn FnOnce(Frame<'_>, Vec<u8>) + Send>;

/// A way to call the agent from any thread but the main one.
#[derive(Clone)]
pub struct Agent(Arc<Inner>);

struct Inner {
    client: Arc<Client>,
    /// A buffer for each call. In one buffer, parts of an upload would add up to blocks so large
    /// that the allocator keeps tens of megabytes for each calling thread.
    unsent: Mutex<Vec<Vec<u8>>>,
    filled: Notify,
    last_number: AtomicU64,
    unanswered: Mutex<HashMap<Number, OnReply>>,
}

impl Agent {
    pub(crate) fn new(client: Arc<Client>) -> Self {
        Self(Arc::new(Inner {
            client,
            unsent: Mutex::default(),
            filled: Notify::new(),
            last_number: AtomicU64::new(0),
            unanswered: Mutex::default(),
        }))
    }

    /// Has a kernel of `ptx` translated, or fetched from the cache. Returns the translator's
    /// facts about it and its code object. The text is sent only if its `digest` finds nothing.
    pub fn translate(
        &self,
        ptx: &[u8],
        digest: [u8; 32],
        request: Translate,
    ) -> Result<(String, Vec<u8>), Failure> {
        let recall = Recall { digest, request };
        let (Translation { info, cached }, code_object) = match self.call(&recall, &[]) {
            Err(miss) if miss.kind == FailureKind::NOT_FOUND => self.call(&recall.request, ptx),
            outcome => outcome,
        }?;
        if !cached {
            self.0.client.tell(&Translated);
        }
        Ok((info, code_object))
    }

    /// Takes device memory from the session's share, until the result is dropped.
    pub fn charge(&self, device: u32, bytes: u64) -> Result<Charged, Failure> {
        self.call(&Charge { device, bytes }, &[])?;
        Ok(Charged(self.clone(), Refund { device, bytes }))
    }

    /// How much of the session's share of a device is left.
    pub(crate) fn balance(&self, device: u32) -> Result<u64, Failure> {
        Ok(self.call(&Balance { device }, &[])?.0.0)
    }

    /// Offers bytes to the tenant's upload cache.
    pub(crate) fn keep_upload(&self, data: &[u8]) -> Result<(), Failure> {
        self.call(&KeepUpload, data).map(drop)
    }

    /// Reads bytes from that cache.
    pub(crate) fn fetch_upload(&self, key: ContentKey) -> Result<Vec<u8>, Failure> {
        Ok(self.call(&FetchUpload(key), &[])?.1)
    }

    fn call<C: Call>(&self, call: &C, attachment: &[u8]) -> Result<(C::Reply, Vec<u8>), Failure> {
        let number = Number(self.0.last_number.fetch_add(1, Ordering::Relaxed) + 1);
        let (sender, receiver) = mpsc::sync_channel(1);
        let on_reply: OnReply = Box::new(move |frame, attachment| {
            drop(sender.send(frame.decode_reply().map(|reply| (reply, attachment))));
        });
        self.0.unanswered.lock().insert(number, on_reply);
        // With room for the frames' headers, so that it need not grow.
        let mut message = Vec::with_capacity(attachment.len() + attachment.len() / 64);
        local::attach(number, attachment, &mut message);
        frame::encode(number, call, &mut message);
        self.0.unsent.lock().push(message);
        self.0.filled.notify_one();
        let gone = |_| FailureKind::INTERNAL.because("the node's agent is gone");
        receiver.recv().map_err(gone)?
    }

    /// Keeps the agent told of the traffic with the client.
    pub(crate) async fn report_totals(&self) -> Infallible {
        let mut told = local::Totals::default();
        loop {
            let totals = self.0.client.totals();
            if std::mem::replace(&mut told, totals) != totals {
                let mut message = Vec::new();
                frame::encode(Number::NONE, &totals, &mut message);
                self.0.unsent.lock().push(message);
                self.0.filled.notify_one();
            }
            tokio::time::sleep(REPORT_INTERVAL).await;
        }
    }

    /// Writes the calls as they come, until the agent is gone.
    pub(crate) async fn write_calls(
        &self,
        mut sink: OwnedWriteHalf,
    ) -> Result<Infallible, Failure> {
        loop {
            self.0.filled.notified().await;
            let batch = std::mem::take(&mut *self.0.unsent.lock());
            for message in batch {
                sink.write_all(&message).await.map_err(lost)?;
            }
        }
    }

    /// Hands each answer to the thread that waits for it, until the agent is gone.
    pub(crate) async fn read_answers(
        &self,
        mut frames: FrameReader<OwnedReadHalf>,
    ) -> Result<Infallible, Failure> {
        let mut attachment = Vec::new();
        loop {
            let frame = frames.expect().await?;
            if frame.is::<Piece>() {
                attachment.extend(frame.decode::<Piece>()?.0);
                continue;
            }
            let on_reply = self.0.unanswered.lock().remove(&frame.number);
            on_reply.ok_or_else(|| frame.unexpected())?(frame, std::mem::take(&mut attachment));
        }
    }
}

/// Device memory that counts against the session's share.
pub struct Charged(Agent, Refund);

impl Drop for Charged {
    fn drop(&mut self) {
        // If the agent is gone, so is the account.
        let _ = self.0.call(&self.1, &[]);
    }
}
