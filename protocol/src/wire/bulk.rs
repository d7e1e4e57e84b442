//! The one-way streams of bulk data.
//!
//! Each opens with two little-endian `u64`: the number of its command, and how many notices come
//! before it. Data stays in QUIC's buffers, which slows the sender down, until somebody asks for it.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use quinn_proto::{Connection, Dir, ReadError, StreamId, WriteError};

use crate::frame::lost;
use crate::handle::Number;
use crate::{Failure, FailureKind};

const OPENING_BYTES: usize = 16;

/// Data is handed to QUIC in pieces of this size, shortly before it is sent.
const PIECE_BYTES: usize = 128 << 10;

/// The most pieces that are remembered for reuse.
const MAX_SPARE_PIECES: usize = 256;

/// The bounds on what is handed to QUIC and not yet acknowledged.
const LEAST_SEND_WINDOW: u64 = 1 << 20;
const MAX_SEND_WINDOW: u64 = 64 << 20;

/// The send window of everything else, which the peer's windows bound.
pub const NO_SEND_WINDOW: u64 = u64::MAX;

/// A stream whose opening has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub stream: StreamId,
    pub number: Number,
    pub notices: u64,
}

/// What is left to do of a read or a write.
pub enum Work {
    Fill(&'static mut [u8]),
    /// See the stream end, with no more data.
    End,
    Send {
        piece: Bytes,
        rest: &'static [u8],
    },
}

#[derive(Default)]
pub struct Bulk {
    openings: Vec<(StreamId, Vec<u8>)>,
    arrivals: Vec<Arrival>,
    /// The streams whose every datagram is news, because their reader does not wait.
    polled: Vec<StreamId>,
    under_way: VecDeque<(StreamId, Work)>,
    outcomes: Vec<(StreamId, Result<(), Failure>)>,
    /// Oldest first. Fresh memory would cost a page fault for every 4 KiB.
    pieces: VecDeque<Bytes>,
}

impl Bulk {
    /// Opens a stream, unless the peer has as many as it takes.
    pub fn open(connection: &mut Connection) -> Option<StreamId> {
        let stream = connection.streams().open(Dir::Uni)?;
        // Frames go first: one of them may be what lets the peer take this data.
        let _ = connection.send_stream(stream).set_priority(-1);
        Some(stream)
    }

    /// Writes a stream's opening.
    pub fn name(
        connection: &mut Connection,
        stream: StreamId,
        number: Number,
        notices: u64,
    ) -> Result<(), Failure> {
        let opening = [number.0, notices].map(u64::to_le_bytes);
        match connection.send_stream(stream).write(opening.as_flattened()) {
            Ok(OPENING_BYTES) => Ok(()),
            _ => Err(FailureKind::UNREACHABLE.because("the peer takes no more bulk data")),
        }
    }

    /// Claims the first stream that is `wanted`.
    pub fn accept(&mut self, wanted: impl FnMut(&Arrival) -> bool) -> Option<Arrival> {
        let index = self.arrivals.iter().position(wanted)?;
        Some(self.arrivals.remove(index))
    }

    pub fn begin(&mut self, stream: StreamId, work: Work) {
        self.under_way.push_back((stream, work));
    }

    /// How the stream's work ended, if it has.
    pub fn outcome(&mut self, stream: StreamId) -> Option<Result<(), Failure>> {
        let index = self.outcomes.iter().position(|(id, _)| *id == stream)?;
        Some(self.outcomes.swap_remove(index).1)
    }

    /// Lets go of the stream's work, and so of its memory.
    pub fn forget(&mut self, stream: StreamId) {
        self.under_way.retain(|(id, _)| *id != stream);
        self.polled.retain(|id| *id != stream);
        self.outcome(stream);
    }

    pub fn poll(&mut self, stream: StreamId) {
        if !self.is_polled(stream) {
            self.polled.push(stream);
        }
    }

    pub fn is_polled(&self, stream: StreamId) -> bool {
        self.polled.contains(&stream)
    }

    /// Gives back the memory that sending has needed.
    pub fn rest(&mut self) {
        if self.under_way.is_empty() {
            self.pieces = VecDeque::new();
        }
    }

    /// Takes in the streams that the peer has opened.
    pub fn admit(&mut self, connection: &mut Connection) {
        while let Some(stream) = connection.streams().accept(Dir::Uni) {
            self.openings.push((stream, Vec::new()));
        }
    }

    /// Does what can be done now, and says whether a stream has arrived or some work has ended.
    pub fn advance(&mut self, connection: &mut Connection) -> bool {
        let before = self.arrivals.len() + self.outcomes.len();
        self.openings.retain_mut(|(stream, opening)| {
            let missing = OPENING_BYTES - opening.len();
            let has_ended = read(connection, *stream, missing, |bytes| opening.extend(bytes));
            let &[number, notices] = opening.as_chunks().0 else {
                return has_ended == Ok(false);
            };
            self.arrivals.push(Arrival {
                stream: *stream,
                number: Number(u64::from_le_bytes(number)),
                notices: u64::from_le_bytes(notices),
            });
            false
        });
        self.under_way.retain_mut(|(stream, work)| {
            let is_done = match work {
                Work::Fill(rest) => fill(connection, *stream, rest),
                Work::End => end(connection, *stream),
                Work::Send { piece, rest } => {
                    send(connection, *stream, piece, rest, &mut self.pieces)
                }
            };
            let goes_on = is_done == Ok(false);
            if !goes_on {
                self.outcomes.push((*stream, is_done.map(drop)));
            }
            goes_on
        });
        // The first in line gets all of the send window, so they take turns.
        self.under_way.rotate_left(self.under_way.len().min(1));
        self.arrivals.len() + self.outcomes.len() > before
    }
}

/// Passes on up to `most` bytes that have arrived, and says whether the stream has ended.
pub fn read(
    connection: &mut Connection,
    stream: StreamId,
    mut most: usize,
    mut take: impl FnMut(Bytes),
) -> Result<bool, Failure> {
    let mut stream = connection.recv_stream(stream);
    let mut chunks = stream.read(true).map_err(lost)?;
    while most > 0 {
        match chunks.next(most) {
            Ok(Some(chunk)) => {
                most -= chunk.bytes.len();
                take(chunk.bytes);
            }
            Ok(None) => return Ok(true),
            Err(ReadError::Blocked) => break,
            Err(error) => return Err(lost(error)),
        }
    }
    Ok(false)
}

fn fill(
    connection: &mut Connection,
    stream: StreamId,
    rest: &mut &'static mut [u8],
) -> Result<bool, Failure> {
    let has_ended = read(connection, stream, rest.len(), |bytes| {
        let (head, tail) = std::mem::take(rest).split_at_mut(bytes.len());
        head.copy_from_slice(&bytes);
        *rest = tail;
    })?;
    if has_ended {
        return Err(wrong_length());
    }
    Ok(rest.is_empty())
}

fn end(connection: &mut Connection, stream: StreamId) -> Result<bool, Failure> {
    let mut has_more = false;
    let has_ended = read(connection, stream, 1, |_| has_more = true)?;
    (!has_more).then_some(has_ended).ok_or_else(wrong_length)
}

fn send(
    connection: &mut Connection,
    stream: StreamId,
    piece: &mut Bytes,
    rest: &mut &'static [u8],
    pieces: &mut VecDeque<Bytes>,
) -> Result<bool, Failure> {
    // Twice the congestion window keeps the path full while a loss is being repaired.
    let window = connection.congestion_state().window().saturating_mul(2);
    connection.set_send_window(window.clamp(LEAST_SEND_WINDOW, MAX_SEND_WINDOW));
    let is_done = loop {
        if piece.is_empty() {
            let Some(next) = rest.chunks(PIECE_BYTES).next() else {
                break Ok(true);
            };
            *rest = &rest[next.len()..];
            *piece = copy(next, pieces);
        }
        match (connection.send_stream(stream)).write_chunks(std::slice::from_mut(piece)) {
            Ok(_) => (),
            Err(WriteError::Blocked) => break Ok(false),
            Err(error) => break Err(lost(error)),
        }
    };
    connection.set_send_window(NO_SEND_WINDOW);
    is_done
}

/// Copies `data` into the oldest piece if QUIC is done with that, else into a new one.
fn copy(data: &[u8], pieces: &mut VecDeque<Bytes>) -> Bytes {
    let is_full = pieces.len() >= MAX_SPARE_PIECES;
    let oldest = pieces.pop_front_if(|oldest| is_full || oldest.is_unique());
    let spare = oldest.and_then(|oldest| oldest.try_into_mut().ok());
    let mut piece = spare.unwrap_or_else(|| BytesMut::with_capacity(PIECE_BYTES));
    piece.clear();
    piece.extend_from_slice(data);
    let piece = piece.freeze();
    pieces.push_back(piece.clone());
    piece
}

pub fn wrong_length() -> Failure {
    FailureKind::PROTOCOL.because("bulk data is not as long as its command says")
}
