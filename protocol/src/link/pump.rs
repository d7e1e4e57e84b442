//! The network thread's side of a link: commands out, answers in, and the agent's last word.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use quinn::{RecvStream, SendStream};

use super::Shared;
use crate::Failure;
use crate::command::{Aborting, LibraryNotice, Patch, Printed, Translated};
use crate::frame::{Done, FrameReader, lost};
use crate::handle::Number;
use crate::stats::Counter;

/// How long a broken connection waits for the worker or the agent to say why it broke.
const EXPLANATION_TIME: Duration = Duration::from_millis(300);

/// The QUIC streams of a link.
pub(super) struct Streams {
    pub commands: SendStream,
    pub answers: RecvStream,
    /// The rest of the reply to `Attach`, where the agent says why the worker ended.
    pub epitaph: FrameReader<RecvStream>,
}

impl Shared {
    /// Starts the tasks that serve the link until it fails.
    pub(super) fn start(self: &Arc<Self>, streams: Streams) {
        let Streams {
            commands,
            answers,
            mut epitaph,
        } = streams;
        let shared = self.clone();
        self.runtime.spawn(async move {
            let failure = tokio::select! {
                Err(failure) = shared.write_commands(commands) => failure,
                Err(failure) = shared.read_answers(answers) => failure,
                failure = shared.accept_downloads() => failure,
                _ = shared.until_failed() => return,
            };
            shared.fail_unless_explained(failure).await;
        });
        let shared = self.clone();
        self.runtime.spawn(async move {
            let last_word = epitaph.expect().await;
            match last_word.and_then(|frame| frame.decode_reply::<Done>()) {
                Ok(Done) => shared.fail(super::closed()),
                Err(failure) => shared.fail(failure.context("the GPU's node")),
            }
        });
    }

    /// Fails the link with `failure`, unless a better explanation arrives in a moment.
    pub(super) async fn fail_unless_explained(self: Arc<Self>, failure: Failure) {
        let explanation = tokio::time::timeout(EXPLANATION_TIME, self.until_failed());
        if explanation.await.is_err() {
            self.fail(failure.context("the GPU's node"));
        }
    }

    /// Sends whatever has gathered since the last write, so batching needs no timer.
    async fn write_commands(&self, mut stream: SendStream) -> Result<Infallible, Failure> {
        let mut batch = Vec::new();
        loop {
            batch.clear();
            std::mem::swap(&mut batch, &mut self.outbox.lock().unsent);
            if batch.is_empty() {
                self.filled.notified().await;
                continue;
            }
            self.drained.notify_all();
            self.counters.add(Counter::BytesSent, batch.len() as u64);
            stream.write_all(&batch).await.map_err(lost)?;
        }
    }

    async fn read_answers(&self, stream: RecvStream) -> Result<Infallible, Failure> {
        let mut frames = FrameReader::new(stream);
        loop {
            let frame = frames.expect().await?;
            (self.counters).add(Counter::BytesReceived, frame.size() as u64);
            if frame.number != Number::NONE {
                let on_reply = self.outbox.lock().unanswered.remove(&frame.number);
                on_reply.ok_or_else(|| frame.unexpected())?(Ok(frame));
            } else if frame.is::<Translated>() {
                self.counters.add(Counter::KernelsTranslated, 1);
            } else if frame.is::<Printed>() {
                self.printed.add(frame.decode()?);
            } else if frame.is::<Patch>() {
                self.take_patch(frame.decode()?)?;
            } else if frame.is::<LibraryNotice>() {
                self.take_library_notice(frame.decode()?);
            } else if frame.is::<Aborting>() {
                self.let_abort();
            } else {
                self.fail(frame.decode()?);
            }
        }
    }
}
