//! Answering a worker's calls. A tenant's kernel can write its worker's memory, so nothing that
//! a worker says is trusted, and nothing that it asks for is unbounded.

use std::convert::Infallible;
use std::time::Instant;

use parking_lot::Mutex;
use telewarp_observe::{span, traces};
use telewarp_protocol::command::MAX_MODULE_BYTES;
use telewarp_protocol::frame::{self, Done, FrameReader, Payload, lost};
use telewarp_protocol::handle::Number;
use telewarp_protocol::{Failure, FailureKind};
use telewarp_translator::cache::Digest;
use telewarp_worker::local::{self, Remaining, Totals, Translate, Translation, WorkerCall};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::task::JoinSet;

use super::Services;
use crate::session::Account;
use crate::tally::Cause;
use crate::translate::Ptx;

/// How many translations and uses of the disk one worker can have under way. Further calls wait in its socket.
const MAX_TASKS: usize = 4;

/// The most bytes of a kernel's name that go into a trace.
const MAX_TRACED_NAME: usize = 1024;

/// Answers calls until the worker is gone, which is `UNREACHABLE`, or misbehaves.
pub(super) async fn answer(
    calls: &mut FrameReader<OwnedReadHalf>,
    answers: &mut OwnedWriteHalf,
    account: &Mutex<&mut Account>,
    services: &Services<'_>,
) -> Result<Infallible, Failure> {
    let Services { uploads, tally, .. } = services;
    let (mut tasks, mut counted) = (JoinSet::new(), Totals::default());
    let mut attachment = Vec::new();
    loop {
        let (number, call) = tokio::select! {
            frame = calls.expect(), if tasks.len() < MAX_TASKS => {
                let frame = frame?;
                (frame.number, WorkerCall::decode(&frame)?)
            }
            Some(finished) = tasks.join_next() => {
                let answer: Vec<u8> = finished.map_err(|e| FailureKind::INTERNAL.because(e))?;
                answers.write_all(&answer).await.map_err(lost)?;
                continue;
            }
        };
        let mut start = |ptx, request| {
            let tenant = account.lock().tenant().to_owned();
            let job = translate(services, tenant, ptx, request);
            tasks.spawn(async move { reply_with_attachment(number, job.await) });
        };
        let answer = match call {
            WorkerCall::Charge(c) => reply(
                number,
                account.lock().charge(c.device, c.bytes).map(|()| Done),
            ),
            WorkerCall::Refund(c) => reply(
                number,
                account.lock().refund(c.device, c.bytes).map(|()| Done),
            ),
            WorkerCall::Balance(c) => {
                reply(number, account.lock().remaining(c.device).map(Remaining))
            }
            WorkerCall::Totals(totals) => {
                tally.lock().add(&mut counted, totals);
                continue;
            }
            WorkerCall::Piece(piece) => {
                if attachment.len() + piece.0.len() > MAX_MODULE_BYTES {
                    return Err(FailureKind::PROTOCOL.because("its module is over the limit"));
                }
                attachment.extend(piece.0);
                continue;
            }
            WorkerCall::Translate(request) => {
                start(Ptx::Text(std::mem::take(&mut attachment)), request);
                continue;
            }
            WorkerCall::Recall(recall) => {
                start(Ptx::Digest(Digest(recall.digest)), recall.request);
                continue;
            }
            WorkerCall::KeepUpload(_) => {
                tally.lock().uploads.note(false);
                let (uploads, data) = (uploads.clone(), std::mem::take(&mut attachment));
                tasks.spawn_blocking(move || {
                    uploads.keep(&data);
                    reply(number, Ok(Done))
                });
                continue;
            }
            WorkerCall::FetchUpload(call) => {
                let (uploads, tally) = (uploads.clone(), tally.clone());
                tasks.spawn_blocking(move || {
                    let miss = || FailureKind::NOT_FOUND.because("the data is not in the cache");
                    let data = uploads.fetch(call.0).ok_or_else(miss);
                    // What is missing is sent, and counts when it is kept.
                    tally.lock().uploads.hits += u64::from(data.is_ok());
                    reply_with_attachment(number, data.map(|data| (Done, data)))
                });
                continue;
            }
        };
        answers.write_all(&answer).await.map_err(lost)?;
    }
}

/// Gets a kernel for a worker, and counts how that went.
fn translate(
    services: &Services<'_>,
    tenant: String,
    ptx: Ptx,
    request: Translate,
) -> impl Future<Output = Result<(Translation, Vec<u8>), Failure>> + use<> {
    let (tally, is_recall) = (services.tally.clone(), matches!(ptx, Ptx::Digest(_)));
    let translator = services.node.config.translator.clone();
    // The name is the worker's word, and may be as long as a frame.
    let kernel = &request.kernel[..request.kernel.floor_char_boundary(MAX_TRACED_NAME)];
    let span = span!("translate", kernel, cached = tracing::field::Empty);
    async move {
        let since = Instant::now();
        let outcome = translator.translate(tenant, ptx, request).await;
        let mut counts = tally.lock();
        counts.translation_seconds += since.elapsed().as_secs_f64();
        match &outcome {
            Ok((translation, _)) => {
                span.record("cached", translation.cached);
                counts.translations.note(translation.cached);
            }
            // The worker asks again with the text.
            Err(failure) if is_recall && failure.kind == FailureKind::NOT_FOUND => {
                span.record("cached", false);
            }
            Err(failure) => {
                traces::fail(&span, failure);
                counts.fail(Cause::Translation);
            }
        }
        outcome
    }
}

fn reply<R: Payload>(number: Number, outcome: Result<R, Failure>) -> Vec<u8> {
    let mut answer = Vec::new();
    frame::encode_reply(number, &outcome, &mut answer);
    answer
}

fn reply_with_attachment<R: Payload>(
    number: Number,
    outcome: Result<(R, Vec<u8>), Failure>,
) -> Vec<u8> {
    let mut answer = Vec::new();
    let outcome = outcome.map(|(reply, attachment)| {
        local::attach(number, &attachment, &mut answer);
        reply
    });
    frame::encode_reply(number, &outcome, &mut answer);
    answer
}
