//! The receiving side of a wire's ordered stream.

use super::Wire;
use crate::Failure;
use crate::frame::Frame;

/// How much is taken out of QUIC at a time. The rest stays there, and holds the sender back.
const READ_BYTES: usize = 64 << 10;

/// The frames that the peer sends, in order.
pub struct Frames {
    wire: Wire,
    buffer: Vec<u8>,
    consumed: usize,
}

impl Frames {
    pub(super) fn new(wire: Wire, buffer: Vec<u8>) -> Self {
        Self {
            wire,
            buffer,
            consumed: 0,
        }
    }

    /// The next frame. This drives the wire until there is one.
    #[expect(clippy::should_implement_trait, reason = "the frame borrows")]
    pub fn next(&mut self) -> Result<Frame<'_>, Failure> {
        while !self.has_next() {
            self.compact();
            let (engine, buffer) = (&self.wire.0, &mut self.buffer);
            engine.wait(|machine| match machine.read(READ_BYTES, buffer) {
                Ok(false) => None,
                outcome => Some(outcome),
            })??;
        }
        self.take()
    }

    /// The next frame, if all of it has been received.
    pub fn try_next(&mut self) -> Result<Option<Frame<'_>>, Failure> {
        while !self.has_next() {
            self.compact();
            let machine = &mut self.wire.0.state.lock().machine;
            if !machine.read(READ_BYTES, &mut self.buffer)? {
                return Ok(None);
            }
        }
        self.take().map(Some)
    }

    /// Whether [`next`](Self::next) would return without looking at the wire.
    #[inline]
    pub fn has_next(&self) -> bool {
        !matches!(Frame::parse(&self.buffer[self.consumed..]), Ok(None))
    }

    fn compact(&mut self) {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
    }

    #[inline]
    fn take(&mut self) -> Result<Frame<'_>, Failure> {
        let frame = Frame::parse(&self.buffer[self.consumed..])?.expect("`has_next` has seen it");
        self.consumed += frame.size();
        Ok(frame)
    }
}
