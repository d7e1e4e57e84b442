//! Streams, and how a device spreads them over its hardware queues.
//!
//! As in HIP, the streams of one priority share four queues, so a wait or a long kernel holds up
//! other streams too. A stream with a compute-unit mask has a queue to itself. The null stream and
//! the blocking streams wait for each other's earlier work.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use telewarp_gfx942::ComputeUnits;

use crate::device::Device;
use crate::error::{Result, valid};
use crate::queue::{Command, Fence, Queue, Time};

/// The priority of the most urgent streams.
pub const HIGH_PRIORITY: i32 = -1;
/// The priority of the least urgent streams.
pub const LOW_PRIORITY: i32 = 1;
const HARDWARE_QUEUES: usize = 4;

/// How a stream relates to the null stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Blocking,
    NonBlocking,
}

/// A `hipStream_t`.
pub struct Stream {
    pub device: &'static Device,
    pub kind: Kind,
    pub priority: i32,
    /// Where the stream's kernels may run.
    pub units: ComputeUnits,
    queue: Arc<Queue>,
    /// The queue position of the stream's latest command.
    last: AtomicU64,
}

/// The streams and the shared hardware queues of one device.
#[derive(Default)]
pub struct Streams {
    all: RwLock<Vec<Arc<Stream>>>,
    null: Mutex<Option<Arc<Stream>>>,
    /// By priority, the most urgent first.
    queues: Mutex<[Vec<Arc<Queue>>; 3]>,
}

impl Streams {
    /// The least used queue of this priority.
    fn queue(&self, priority: i32) -> Result<Arc<Queue>> {
        let pool = &mut self.queues.lock()[(priority - HIGH_PRIORITY) as usize];
        let least_used = pool.iter().min_by_key(|queue| Arc::strong_count(queue));
        let full = pool.len() == HARDWARE_QUEUES;
        if let Some(queue) = least_used.filter(|queue| full || Arc::strong_count(queue) == 1) {
            return Ok(Arc::clone(queue));
        }
        let queue = Arc::new(Queue::start()?);
        pool.push(Arc::clone(&queue));
        Ok(queue)
    }

    /// The unfinished work of the streams whose kind is `wanted`.
    fn pending(&self, wanted: impl Fn(Kind) -> bool) -> Vec<Fence> {
        let all = self.all.read();
        let chosen = all.iter().filter(|stream| wanted(stream.kind));
        chosen.filter_map(|stream| stream.pending()).collect()
    }

    /// Waits for every stream.
    pub fn synchronize(&self) {
        self.pending(|_| true).iter().for_each(Fence::wait);
    }

    /// Waits for the null stream and the blocking streams.
    pub fn synchronize_blocking(&self) {
        self.blocking().iter().for_each(Fence::wait);
    }

    fn blocking(&self) -> Vec<Fence> {
        self.pending(|kind| kind != Kind::NonBlocking)
    }
}

impl Stream {
    /// Adds a stream to `device`. A priority out of range is clamped.
    pub fn create(
        device: &'static Device,
        kind: Kind,
        priority: i32,
        mask: Option<ComputeUnits>,
    ) -> Result<Arc<Self>> {
        let units = mask.unwrap_or(device.all_units()).0 & device.gpu.mask.unwrap_or(u64::MAX);
        // Nothing could ever run on such a queue.
        valid(units != 0)?;
        let priority = priority.clamp(HIGH_PRIORITY, LOW_PRIORITY);
        let queue = match mask {
            Some(_) => Arc::new(Queue::start()?),
            None => device.streams.queue(priority)?,
        };
        let stream = Arc::new(Self {
            device,
            kind,
            priority,
            units: ComputeUnits(units),
            queue,
            last: AtomicU64::new(0),
        });
        device.streams.all.write().push(Arc::clone(&stream));
        Ok(stream)
    }

    /// The null stream of `device`, which takes a hardware queue when first used.
    pub fn null(device: &'static Device) -> Result<Arc<Self>> {
        let mut null = device.streams.null.lock();
        Ok(Arc::clone(match &mut *null {
            Some(stream) => stream,
            empty => empty.insert(Self::create(device, Kind::Null, 0, None)?),
        }))
    }

    /// Finishes the stream's work and takes it off its device.
    pub fn destroy(self: &Arc<Self>) {
        self.synchronize();
        let mut all = self.device.streams.all.write();
        all.retain(|other| !Arc::ptr_eq(other, self));
    }

    /// Appends `command`.
    pub fn submit(&self, command: Command) {
        self.order();
        let device = self.device;
        if let Some(file) = &device.condition {
            self.append(Command::device(|| crate::injection::obey(device, file)));
        }
        self.append(command);
    }

    /// Makes the stream's later commands wait for `fence`.
    pub fn wait_for(&self, fence: Fence) {
        self.append(Command::attempt(move |time| {
            if time == Time::Unlimited {
                fence.wait();
            }
            fence.poll()
        }));
    }

    /// The end of the stream's work so far, unless that is all complete.
    pub fn pending(&self) -> Option<Fence> {
        self.queue.pending(self.last.load(Ordering::Acquire))
    }

    /// Whether all work so far is complete.
    pub fn query(&self) -> bool {
        match self.kind {
            Kind::Null => self.device.streams.blocking().iter().all(Fence::poll),
            _ => self.queue.poll(self.last.load(Ordering::Acquire)),
        }
    }

    /// Waits for all work so far.
    pub fn synchronize(&self) {
        match self.kind {
            Kind::Null => self.device.streams.synchronize_blocking(),
            _ => self.queue.wait(self.last.load(Ordering::Acquire)),
        }
    }

    /// Puts the stream behind the work that HIP's null-stream rule makes it wait for.
    fn order(&self) {
        let other = match self.kind {
            Kind::NonBlocking => return,
            Kind::Blocking => Kind::Null,
            Kind::Null => Kind::Blocking,
        };
        for fence in self.device.streams.pending(|kind| kind == other) {
            self.wait_for(fence);
        }
    }

    fn append(&self, command: Command) {
        let position = self.queue.submit(command);
        self.last.fetch_max(position, Ordering::AcqRel);
    }
}
