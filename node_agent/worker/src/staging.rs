//! The pinned buffers that a stream's copies pass through.
//!
//! A stream has two, so that the network fills one while the device drains the other.

use parking_lot::Mutex;
use telewarp_protocol::Failure;
use telewarp_protocol::handle::Address;

use crate::Backend;
use crate::lane::Lane;

/// The size of each buffer.
pub(crate) const BUFFER_BYTES: usize = 1 << 20;

/// Small copies start this far apart, since copy engines are quicker from aligned addresses.
const ALIGNMENT: usize = 64;

/// The buffers of streams that are gone. None is ever freed: that would wait for every stream.
pub(crate) type BufferPool<B> = Mutex<Vec<<B as Backend>::Pinned>>;

/// One stream's buffers, each taken when first needed.
pub(crate) struct Staging<B: Backend> {
    current: Option<B::Pinned>,
    /// How much of the current buffer the device may still be reading.
    used: usize,
    /// The other buffer, and the event after which the device has read it.
    previous: Option<(B::Pinned, B::Event)>,
}

impl<B: Backend> Default for Staging<B> {
    fn default() -> Self {
        Self {
            current: None,
            used: 0,
            previous: None,
        }
    }
}

impl<B: Backend> Staging<B> {
    /// Whether [`copy_in`](Self::copy_in) of this many bytes would not wait for the device.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.used + bytes <= BUFFER_BYTES
    }

    /// Has `produce` write at most a buffer's worth of bytes, and queues their copy to `to`.
    pub fn copy_in(
        &mut self,
        lane: &Lane<B>,
        to: Address,
        bytes: usize,
        produce: impl FnOnce(&mut [u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if !self.has_room(bytes) {
            self.switch(lane)?;
        }
        let part = self.used..self.used + bytes;
        self.used = part.end.next_multiple_of(ALIGNMENT);
        let buffer = self.current(lane)?;
        produce(&mut buffer[part.clone()])?;
        lane.backend().copy_in(&lane.stream, to, buffer, part)
    }

    /// Copies at most a buffer's worth of bytes from the device, and waits for them.
    pub fn copy_out(
        &mut self,
        lane: &Lane<B>,
        from: Address,
        bytes: usize,
    ) -> Result<&[u8], Failure> {
        // The stream runs in order, so earlier copies have read the buffer before this writes it.
        self.used = 0;
        let buffer = self.current(lane)?;
        lane.backend().copy_out(&lane.stream, buffer, from, bytes)?;
        Ok(&buffer[..bytes])
    }

    /// Returns the buffers of a stream whose work is done.
    pub fn give_back(&mut self, pool: &BufferPool<B>) {
        let previous = self.previous.take().map(|(buffer, _)| buffer);
        (pool.lock()).extend(self.current.take().into_iter().chain(previous));
    }

    fn current(&mut self, lane: &Lane<B>) -> Result<&mut B::Pinned, Failure> {
        let buffer = match self.current.take() {
            Some(buffer) => Some(buffer),
            None => lane.common.buffers.lock().pop(),
        };
        let buffer = buffer.map_or_else(|| lane.backend().pin(BUFFER_BYTES), Ok)?;
        Ok(self.current.insert(buffer))
    }

    fn switch(&mut self, lane: &Lane<B>) -> Result<(), Failure> {
        let read = lane.backend().record(&lane.stream, false)?;
        let full = self.current.take().map(|buffer| (buffer, read));
        if let Some((buffer, read)) = std::mem::replace(&mut self.previous, full) {
            lane.backend().synchronize_event(&read)?;
            self.current = Some(buffer);
        }
        self.used = 0;
        Ok(())
    }
}
