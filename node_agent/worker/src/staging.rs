//! The pinned buffers that a stream's copies pass through.
//!
//! A stream has two, so that the network fills one while the device drains the other.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use telewarp_protocol::handle::Address;
use telewarp_protocol::{Failure, FailureKind};

use crate::Backend;
use crate::lane::Lane;

/// The size of each buffer.
pub(crate) const BUFFER_BYTES: usize = 1 << 20;

/// Small copies start this far apart, since copy engines are quicker from aligned addresses.
const ALIGNMENT: usize = 64;

/// The most buffers that a worker pins: the host cannot page them out.
const MAX_BUFFERS: usize = 4096;

/// Where buffers come from. None is ever freed: that would wait for every stream.
pub(crate) struct BufferPool<B: Backend> {
    /// Those of streams that are gone.
    spare: Mutex<Vec<B::Pinned>>,
    pinned: AtomicUsize,
}

impl<B: Backend> Default for BufferPool<B> {
    fn default() -> Self {
        Self {
            spare: Mutex::default(),
            pinned: AtomicUsize::new(0),
        }
    }
}

impl<B: Backend> BufferPool<B> {
    fn take(&self, backend: &B) -> Result<B::Pinned, Failure> {
        if let Some(buffer) = self.spare.lock().pop() {
            return Ok(buffer);
        }
        if self.pinned.fetch_add(1, Ordering::Relaxed) >= MAX_BUFFERS {
            return Err(FailureKind::OUT_OF_MEMORY.because(format_args!(
                "the process's streams hold all {MAX_BUFFERS} staging buffers; destroy some streams"
            )));
        }
        backend.pin(BUFFER_BYTES)
    }
}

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
        (pool.spare.lock()).extend(self.current.take().into_iter().chain(previous));
    }

    fn current(&mut self, lane: &Lane<B>) -> Result<&mut B::Pinned, Failure> {
        let buffer = match self.current.take() {
            Some(buffer) => buffer,
            None => lane.common.buffers.take(lane.backend())?,
        };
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
