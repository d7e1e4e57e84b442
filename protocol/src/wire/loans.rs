//! Reading and writing bulk data. The caller lends its memory to whichever thread drives the wire,
//! so the data needs no buffer in between, and the caller is woken once.

use bytes::Bytes;
use quinn_proto::StreamId;

use super::Wire;
use super::bulk::{self, Arrival, Bulk, Work};
use crate::Failure;
use crate::handle::Number;

/// A stream of bulk data to the peer. Dropping it ends the stream.
pub struct BulkWriter {
    wire: Wire,
    stream: StreamId,
}

/// A stream of bulk data from the peer.
pub struct BulkReader {
    wire: Wire,
    arrival: Arrival,
}

/// Takes the work of a stream out of the machine when dropped, however its wait has ended.
struct Loan<'a>(&'a Wire, StreamId);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.0.state.lock().machine.bulk.forget(self.1);
    }
}

impl Wire {
    /// Opens the stream for a command's data, once the peer has room for one. The peer is told how
    /// many `notices` come before it.
    pub fn open_bulk(&self, number: Number, notices: u64) -> Result<BulkWriter, Failure> {
        let writer = self.reserve_bulk()?;
        writer.name(number, notices)?;
        Ok(writer)
    }

    /// Opens a stream, once the peer has room for one. It must be [named](BulkWriter::name) next.
    pub fn reserve_bulk(&self) -> Result<BulkWriter, Failure> {
        let stream = self.0.wait(|machine| Bulk::open(&mut machine.connection))?;
        let wire = self.clone();
        Ok(BulkWriter { wire, stream })
    }

    /// As [`reserve_bulk`](Self::reserve_bulk), if that needs no wait.
    pub fn try_reserve_bulk(&self) -> Option<BulkWriter> {
        let stream = Bulk::open(&mut self.0.state.lock().machine.connection)?;
        let wire = self.clone();
        Some(BulkWriter { wire, stream })
    }

    /// Waits for a command's data to begin.
    pub fn accept_bulk(&self, number: Number) -> Result<BulkReader, Failure> {
        let wanted = |arrival: &Arrival| arrival.number == number;
        let arrival = self.0.wait(|machine| machine.bulk.accept(wanted))?;
        let wire = self.clone();
        Ok(BulkReader { wire, arrival })
    }

    /// A stream that has begun, and that is `wanted` by its number and its count of notices.
    pub fn try_accept_bulk(&self, wanted: impl Fn(Number, u64) -> bool) -> Option<BulkReader> {
        let wanted = |arrival: &Arrival| wanted(arrival.number, arrival.notices);
        let arrival = self.0.state.lock().machine.bulk.accept(wanted)?;
        let wire = self.clone();
        Some(BulkReader { wire, arrival })
    }

    /// Has the machine do `work`, and keeps nothing of it on return.
    fn lend(&self, stream: StreamId, work: Work) -> Result<(), Failure> {
        let _loan = Loan(self, stream);
        let mut work = Some(work);
        self.0.wait(|machine| {
            if machine.failure().is_none()
                && let Some(work) = work.take()
            {
                machine.bulk.begin(stream, work);
                machine.has_news |= machine.bulk.advance(&mut machine.connection);
            }
            machine.bulk.outcome(stream)
        })?
    }
}

impl BulkWriter {
    /// Says which command the data is for, and how many notices come before it.
    pub fn name(&self, number: Number, notices: u64) -> Result<(), Failure> {
        let connection = &mut self.wire.0.state.lock().machine.connection;
        Bulk::name(connection, self.stream, number, notices)
    }

    /// Returns when all of `data` has been read, which is a bounded way ahead of the network.
    pub fn write(&mut self, data: &[u8]) -> Result<(), Failure> {
        // SAFETY: `lend` returns only when the machine no longer has the reference.
        let rest = unsafe { &*std::ptr::from_ref(data) };
        let piece = Bytes::new();
        self.wire.lend(self.stream, Work::Send { piece, rest })?;
        self.wire.flush();
        Ok(())
    }

    /// Ends the stream.
    pub fn finish(self) {}
}

impl Drop for BulkWriter {
    fn drop(&mut self) {
        let mut state = self.wire.0.state.lock();
        // This fails if the peer has stopped the stream, which has then ended anyway.
        let _ = state.machine.connection.send_stream(self.stream).finish();
        drop(state);
        self.wire.flush_and_listen();
    }
}

impl BulkReader {
    pub fn number(&self) -> Number {
        self.arrival.number
    }

    /// How many notices the peer had sent when it opened the stream.
    pub fn notices(&self) -> u64 {
        self.arrival.notices
    }

    /// Fills `into`. It is an error if the stream ends first.
    pub fn read_exact(&mut self, into: &mut [u8]) -> Result<(), Failure> {
        // SAFETY: `lend` returns only when the machine no longer has the reference.
        let into = unsafe { &mut *std::ptr::from_mut(into) };
        self.wire.lend(self.arrival.stream, Work::Fill(into))
    }

    /// Passes on what has arrived, and says whether the stream has ended. From now on, more of it
    /// is [news](Wire::on_news).
    pub fn read_arrived(&mut self, mut take: impl FnMut(&[u8])) -> Result<bool, Failure> {
        let (stream, mut pieces) = (self.arrival.stream, Vec::new());
        let mut state = self.wire.0.state.lock();
        state.machine.bulk.poll(stream);
        let connection = &mut state.machine.connection;
        let has_ended = bulk::read(connection, stream, usize::MAX, |bytes| pieces.push(bytes));
        drop(state);
        pieces.iter().for_each(|piece| take(piece));
        has_ended
    }

    /// Waits for the stream to end. It is an error if there is more data.
    pub fn finish(self) -> Result<(), Failure> {
        self.wire.lend(self.arrival.stream, Work::End)
    }
}

impl Drop for BulkReader {
    fn drop(&mut self) {
        let machine = &mut self.wire.0.state.lock().machine;
        machine.bulk.forget(self.arrival.stream);
        // This fails if the stream has been read to its end.
        let _ = (machine.connection.recv_stream(self.arrival.stream)).stop(0u8.into());
        // The peer may be waiting for the stream that this frees.
        self.wire.0.keep_ticking();
    }
}
