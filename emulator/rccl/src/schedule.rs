//! The ring algorithms: the steps that one rank takes for an operation.
//!
//! A rank receives from the one before it and sends to the one after. What it sends in one step,
//! its successor receives in the same or the next, so no step relies on room in a link.

use std::ops::Range;

use crate::operation::{Kind, Operation};

/// The most bytes that a step moves. It is a multiple of every element's size.
const CHUNK: usize = 128 << 10;

/// Takes a chunk from the predecessor, the input or both, and passes the result on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    pub bytes: usize,
    pub receive: bool,
    /// The offset in the input of this rank's contribution.
    pub read: Option<usize>,
    /// The offset in the output where the result goes.
    pub write: Option<usize>,
    pub send: bool,
}

/// Every step of `rank`, made as it is needed.
pub fn steps(
    operation: &Operation,
    rank: usize,
    ranks: usize,
) -> impl Iterator<Item = Step> + use<> {
    let Operation {
        kind,
        bytes,
        data_type,
        ..
    } = *operation;
    let (stride, hops) = match kind {
        Kind::AllReduce => (CHUNK * ranks, 2 * ranks - 1),
        Kind::AllGather | Kind::ReduceScatter => (CHUNK, ranks),
        _ => (CHUNK, 1),
    };
    let ring = Ring {
        kind,
        rank,
        ranks,
        block: bytes,
        element: data_type.arithmetic().size,
    };
    let rounds = (0..bytes)
        .step_by(stride)
        .map(move |start| start..bytes.min(start + stride));
    rounds
        .flat_map(move |round| (0..hops).map(move |hop| ring.step(round.clone(), hop)))
        .filter(|step| step.bytes > 0)
}

#[derive(Clone, Copy)]
struct Ring {
    kind: Kind,
    rank: usize,
    ranks: usize,
    block: usize,
    element: usize,
}

impl Ring {
    fn step(self, round: Range<usize>, hop: usize) -> Step {
        let Self {
            rank,
            ranks,
            block,
            element,
            ..
        } = self;
        let behind = |distance: usize| (rank + 2 * ranks - distance) % ranks;
        let (mut at, mut bytes, last) = (round.start, round.len(), ranks - 1);
        let (receive, read, write, send) = match self.kind {
            // A rank's share is reduced on its way round to that rank, then goes round again.
            Kind::AllReduce => {
                let share = (bytes / element).div_ceil(ranks) * element;
                at = round.end.min(at + behind(hop + 1) * share);
                bytes = share.min(round.end - at);
                (
                    hop > 0,
                    (hop <= last).then_some(at),
                    (hop >= last).then_some(at),
                    hop < 2 * last,
                )
            }
            Kind::ReduceScatter => {
                let read = Some(behind(hop + 1) * block + at);
                (hop > 0, read, (hop == last).then_some(at), hop < last)
            }
            Kind::AllGather => {
                let write = Some(behind(hop) * block + at);
                (hop > 0, (hop == 0).then_some(at), write, hop < last)
            }
            Kind::Broadcast(root) => {
                let place = behind(root);
                (
                    place > 0,
                    (place == 0).then_some(at),
                    Some(at),
                    place < last,
                )
            }
            Kind::Reduce(root) => {
                let place = behind(root + 1);
                (
                    place > 0,
                    Some(at),
                    (place == last).then_some(at),
                    place < last,
                )
            }
            Kind::Send(_) => (false, Some(at), None, true),
            Kind::Receive(_) => (true, None, Some(at), false),
        };
        Step {
            bytes,
            receive,
            read,
            write,
            send,
        }
    }
}
