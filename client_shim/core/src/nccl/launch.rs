//! Puts a group's operations in streams, one command for each device.
//!
//! Nothing here may make one device's part wait for another's, since each needs the others to end.

use std::sync::Arc;

use telewarp_collective::{Group, MAX_GROUP_OPERATIONS, Operation};
use telewarp_protocol::command::CallLibrary;
use telewarp_protocol::frame;

use super::{Communicator, Result, Status};
use crate::graph::work::Work;
use crate::graph::{capture, hand_over};
use crate::memory::mirror;
use crate::stream::Stream;

/// A checked operation that waits for its group's end.
pub(super) struct Queued {
    pub communicator: Arc<Communicator>,
    pub stream: Stream,
    pub operation: Operation,
}

/// One device's share of a group.
struct Part {
    /// That of its first operation.
    communicator: Arc<Communicator>,
    /// It runs in the first, after the work of all and ahead of their later work.
    streams: Vec<Stream>,
    /// The capture that they are all in, if they are in one.
    capture: Option<u64>,
    operations: Vec<Operation>,
}

/// The parts of a group that one graph holds for several devices. They make a single node, because
/// a graph's nodes run one at a time.
pub struct Meeting {
    parts: Vec<(Arc<Communicator>, Vec<u8>)>,
}

fn capture_of(stream: &Stream) -> Result<Option<u64>> {
    match stream.capture_status(false)? {
        capture::Status::None => Ok(None),
        capture::Status::Active(progress) => Ok(Some(progress.id)),
        capture::Status::Invalidated => Err(crate::Error::StreamCaptureInvalidated.into()),
    }
}

/// Cuts a group by device, and refuses it if a part cannot run.
fn cut(all: Vec<Queued>) -> Result<Vec<Part>> {
    let mut parts = Vec::<Part>::new();
    for Queued {
        communicator,
        stream,
        operation,
    } in all
    {
        // It may have been aborted since the call.
        communicator.health()?;
        let capture = capture_of(&stream)?;
        let is_its = |part: &&mut Part| part.communicator.context.id == stream.context.id;
        let Some(part) = parts.iter_mut().find(is_its) else {
            let (streams, operations) = (vec![stream], vec![operation]);
            parts.push(Part {
                communicator,
                streams,
                capture,
                operations,
            });
            continue;
        };
        if part.capture != capture {
            return Err(Status::INVALID_USAGE.because(
                "a group's streams on one device must all be in the same capture, or all in none",
            ));
        }
        if part.operations.len() == MAX_GROUP_OPERATIONS {
            return Err(Status::INVALID_USAGE.because(format_args!(
                "a group can have {MAX_GROUP_OPERATIONS} operations on one device; cut it up"
            )));
        }
        if !part.streams.iter().any(|it| it.id() == stream.id()) {
            part.streams.push(stream);
        }
        part.operations.push(operation);
    }
    Ok(parts)
}

/// Has `send` put work in the first stream, as if it were in all of them.
fn across(streams: &[Stream], send: impl FnOnce(&Stream) -> crate::Result) -> crate::Result {
    let (first, others) = (&streams[0], &streams[1..]);
    others.iter().try_for_each(|it| hand_over(it, first))?;
    send(first)?;
    others.iter().try_for_each(|it| hand_over(first, it))
}

fn send(stream: &Stream, request: Vec<u8>) -> crate::Result {
    let send = || stream.enqueue(|stream| CallLibrary { stream, request });
    match stream.is_capturing() {
        true => send(),
        false => mirror::around_kernels(stream, send),
    }
}

/// Starts a group's operations without waiting.
pub(super) fn launch(all: Vec<Queued>) -> Result {
    let mut parts = cut(all)?;
    while let Some(first) = parts.first() {
        let (context, capture) = (first.communicator.context.id, first.capture);
        let goes_along = |it: &mut Part| {
            it.communicator.context.id == context || (capture.is_some() && it.capture == capture)
        };
        let (mut streams, mut requests) = (Vec::new(), Vec::new());
        for part in parts.extract_if(.., goes_along) {
            let operations = part.operations;
            streams.extend(part.streams);
            requests.push((part.communicator, frame::to_bytes(&Group { operations })));
        }
        across(&streams, |stream| match requests.len() {
            1 => send(stream, requests.remove(0).1),
            _ => stream.capture(Work::Meeting(Arc::new(Meeting { parts: requests }))),
        })?;
    }
    Ok(())
}

impl Meeting {
    /// Runs the parts side by side, in a stream's turn.
    pub(crate) fn issue(&self, turn: &Stream) -> crate::Result {
        let mut streams = Vec::new();
        for (communicator, _) in &self.parts {
            if let Err(fault) = communicator
                .handle()
                .get()
                .map_err(Into::into)
                .and(communicator.health())
            {
                super::report(
                    "launching a graph with a communicator that has ended",
                    &fault,
                );
                return Err(crate::Error::InvalidValue);
            }
            let stream = communicator.own_stream()?;
            hand_over(turn, &stream)?;
            streams.push(stream);
        }
        for (stream, (_, request)) in streams.iter().zip(&self.parts) {
            send(stream, request.clone())?;
        }
        streams.iter().try_for_each(|it| hand_over(it, turn))
    }
}
