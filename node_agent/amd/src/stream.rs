//! Streams and events.

use parking_lot::{Mutex, MutexGuard};
use telewarp_protocol::Failure;
use telewarp_protocol::handle::Address;

use crate::hip::{self, Owned, call, hipStream_t, ihipEvent_t, ihipStream_t};
use crate::library::Handles;
use crate::memory::pointer;

/// A stream. The client's are non-blocking: every `hipMemMap` waits for the blocking ones.
pub struct Stream {
    device: u32,
    /// Dropped before the stream that they are bound to.
    handles: Mutex<Handles>,
    stream: Owned<ihipStream_t>,
}

/// An event that has been recorded, once.
pub struct Event(Owned<ihipEvent_t>);

impl Stream {
    pub fn new(device: u32, priority: i32) -> Result<Self, Failure> {
        hip::use_device(device)?;
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: both numbers outlive the call.
        unsafe { call!(hipDeviceGetStreamPriorityRange(&mut least, &mut greatest)) }?;
        let (flags, priority) = (hip::hipStreamNonBlocking, priority.max(greatest).min(least));
        // SAFETY: these two functions make and free a stream.
        let stream = unsafe {
            let create = |raw: &mut _| call!(hipStreamCreateWithPriority(raw, flags, priority));
            Owned::new(create, hip::hipStreamDestroy)
        }?;
        Ok(Self::of(device, stream))
    }

    /// A stream that shares its hardware queue with no other, so no kernel of the client's can hold
    /// it up. HIP gives that to a stream with a mask, which ROCr cuts down to the session's units.
    pub fn apart(device: u32, compute_units: u32) -> Result<Self, Failure> {
        hip::use_device(device)?;
        let mask = vec![u32::MAX; compute_units.div_ceil(u32::BITS) as usize];
        let (words, mask) = (mask.len() as u32, mask.as_ptr());
        // SAFETY: these two functions make and free a stream, and the mask has that many words.
        let stream = unsafe {
            let create = |raw: &mut _| call!(hipExtStreamCreateWithCUMask(raw, words, mask));
            Owned::new(create, hip::hipStreamDestroy)
        }?;
        Ok(Self::of(device, stream))
    }

    fn of(device: u32, stream: Owned<ihipStream_t>) -> Self {
        Self {
            device,
            handles: Mutex::default(),
            stream,
        }
    }

    pub fn device(&self) -> u32 {
        self.device
    }

    /// What ROCm's libraries keep for this stream.
    pub fn handles(&self) -> MutexGuard<'_, Handles> {
        self.handles.lock()
    }

    /// Sets mapped memory to zero, and waits until it is.
    pub fn clear(&self, start: Address, bytes: usize) -> Result<(), Failure> {
        // SAFETY: the stream is alive, and the range is one mapping of device memory.
        unsafe { call!(hipMemsetD8Async(pointer(start), 0, bytes, self.enter()?)) }?;
        self.synchronize()
    }

    /// The stream's handle, with its device made current.
    pub fn enter(&self) -> Result<hipStream_t, Failure> {
        hip::use_device(self.device)?;
        Ok(self.stream.raw())
    }

    pub fn synchronize(&self) -> Result<(), Failure> {
        // SAFETY: the stream is alive.
        unsafe { call!(hipStreamSynchronize(self.enter()?)) }
    }

    pub fn is_done(&self) -> Result<bool, Failure> {
        // SAFETY: the stream is alive.
        hip::is_done("hipStreamQuery", unsafe {
            hip::hipStreamQuery(self.enter()?)
        })
    }

    pub fn record(&self, timed: bool) -> Result<Event, Failure> {
        let stream = self.enter()?;
        let flags = if timed { 0 } else { hip::hipEventDisableTiming };
        // SAFETY: these two functions make and free an event, and the stream is alive.
        unsafe {
            let create = |raw: &mut _| call!(hipEventCreateWithFlags(raw, flags));
            let event = Owned::new(create, hip::hipEventDestroy)?;
            call!(hipEventRecord(event.raw(), stream))?;
            Ok(Event(event))
        }
    }

    pub fn wait(&self, event: &Event) -> Result<(), Failure> {
        // SAFETY: the stream and the event are alive.
        unsafe { call!(hipStreamWaitEvent(self.enter()?, event.0.raw(), 0)) }
    }
}

impl Event {
    pub fn synchronize(&self) -> Result<(), Failure> {
        // SAFETY: the event is alive.
        unsafe { call!(hipEventSynchronize(self.0.raw())) }
    }

    pub fn is_done(&self) -> Result<bool, Failure> {
        // SAFETY: the event is alive.
        hip::is_done("hipEventQuery", unsafe { hip::hipEventQuery(self.0.raw()) })
    }

    pub fn milliseconds_since(&self, start: &Self) -> Result<f32, Failure> {
        let (mut elapsed, start, end) = (0.0, start.0.raw(), self.0.raw());
        // SAFETY: both events are alive, and `elapsed` outlives the call.
        unsafe { call!(hipEventElapsedTime(&mut elapsed, start, end)) }?;
        Ok(elapsed)
    }
}
