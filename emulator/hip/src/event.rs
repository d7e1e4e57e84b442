//! Events. Each recording is a mark of its own, so a wait keeps the mark that it saw.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use crate::device::Device;
use crate::error::{Error, Result, require, valid};
use crate::queue::{Command, Fence};
use crate::stream::Stream;

const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
/// Three choices of what a recording flushes, which makes no difference without caches.
const RELEASE_SCOPES: u32 = 0xe000_0000;

/// A `hipEvent_t`.
pub struct Event {
    device: &'static Device,
    timed: bool,
    mark: Mutex<Option<Mark>>,
}

#[derive(Clone)]
struct Mark {
    /// `None` if the queue had passed the mark by the time that it was stored.
    fence: Option<Fence>,
    reached: Arc<OnceLock<Instant>>,
}

impl Event {
    /// An event that was never recorded.
    pub fn new(device: &'static Device, flags: u32) -> Result<Self> {
        let timed = flags & DISABLE_TIMING == 0;
        valid(flags & !(BLOCKING_SYNC | DISABLE_TIMING | INTERPROCESS | RELEASE_SCOPES) == 0)?;
        valid((flags & RELEASE_SCOPES).count_ones() <= 1)?;
        valid(flags & INTERPROCESS == 0 || !timed)?;
        require(flags & INTERPROCESS == 0, Error::NotSupported)?;
        Ok(Self {
            device,
            timed,
            mark: Mutex::new(None),
        })
    }

    /// Marks the present end of `stream`, which must be on the event's device.
    pub fn record(&self, stream: &Stream) -> Result {
        require(self.device.id == stream.device.id, Error::InvalidHandle)?;
        let reached = Arc::new(OnceLock::new());
        let time = Arc::clone(&reached);
        stream.submit(Command::attempt(move |_| {
            time.get_or_init(Instant::now);
            true
        }));
        let fence = stream.pending();
        *self.mark.lock() = Some(Mark { fence, reached });
        Ok(())
    }

    /// What to wait for, if anything.
    pub fn fence(&self) -> Option<Fence> {
        self.mark.lock().as_ref()?.fence.clone()
    }

    /// The host's time, in milliseconds, from this event's mark to that of `stop`.
    pub fn elapsed(&self, stop: &Self) -> Result<f32> {
        require(self.device.id == stop.device.id, Error::InvalidHandle)?;
        let (start, stop) = (self.timed_mark()?, stop.timed_mark()?);
        let (start, stop) = (start.time()?, stop.time()?);
        let seconds =
            (stop - start.min(stop)).as_secs_f64() - (start - start.min(stop)).as_secs_f64();
        Ok((seconds * 1e3) as f32)
    }

    fn timed_mark(&self) -> Result<Mark> {
        let mark = self.mark.lock().clone();
        mark.filter(|_| self.timed).ok_or(Error::InvalidHandle)
    }
}

impl Mark {
    fn time(&self) -> Result<Instant> {
        require(self.fence.iter().all(Fence::poll), Error::NotReady)?;
        self.reached.get().copied().ok_or(Error::NotReady)
    }
}
