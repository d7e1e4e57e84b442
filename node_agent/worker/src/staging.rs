//! The pinned buffers that a stream's copies pass through.
//!
//! A stream has two, so that the network works on one while the device works on the other.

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
    /// The other buffer, and the event after which the device is done with it.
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
        self.begin_copy_out(lane, from, bytes)?;
        lane.synchronize()?;
        Ok(self.copied_out(bytes))
    }

    /// Queues such a copy. The buffers have no other use until its bytes have been taken.
    pub fn begin_copy_out(
        &mut self,
        lane: &Lane<B>,
        from: Address,
        bytes: usize,
    ) -> Result<(), Failure> {
        // The stream runs in order, so earlier copies have read the buffer before this writes it.
        self.used = 0;
        let buffer = self.current(lane)?;
        (lane.backend()).begin_copy_out(&lane.stream, buffer, from, bytes)
    }

    /// The bytes of the latest copy from the device, once the stream is done.
    pub fn copied_out(&self, bytes: usize) -> &[u8] {
        self.current.as_ref().map_or(&[], |buffer| &buffer[..bytes])
    }

    /// Passes pieces of device memory to `consume`, each while the device copies the next.
    pub fn copy_all_out(
        &mut self,
        lane: &Lane<B>,
        pieces: impl Iterator<Item = (Address, usize)>,
        mut consume: impl FnMut(&[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut arriving = None;
        for (from, bytes) in pieces {
            let arrived = arriving.replace(bytes);
            if arrived.is_some() {
                self.switch(lane)?;
            }
            self.begin_copy_out(lane, from, bytes)?;
            if let Some((bytes, (buffer, filled))) = arrived.zip(self.previous.as_ref()) {
                lane.backend().synchronize_event(filled)?;
                consume(&buffer[..bytes])?;
            }
        }
        lane.synchronize()?;
        consume(self.copied_out(arriving.unwrap_or(0)))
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
