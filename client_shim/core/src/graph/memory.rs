//! The memory of allocation nodes.
//!
//! A node gets its memory when it is made, and keeps it while any graph names it or it is
//! allocated, so its address is fixed and a launch only changes accounts. Within a graph, an
//! allocation takes the memory of one whose free it follows.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::work::{Description, Work};
use super::{Dependency, Graph};
use crate::context::{self, Context, Primary};
use crate::device::Device;
use crate::handle::Object;
use crate::memory::{self, Kind};
use crate::stream::Stream;
use crate::{Address, Error, Result};

/// Every block, by address.
static BLOCKS: Mutex<BTreeMap<Address, Weak<Block>>> = Mutex::new(BTreeMap::new());
/// The blocks that a launch has allocated and nothing has freed.
static ALLOCATED: Mutex<BTreeMap<Address, Arc<Block>>> = Mutex::new(BTreeMap::new());
/// By device ordinal.
static USAGE: Mutex<BTreeMap<i32, Usage>> = Mutex::new(BTreeMap::new());

/// The bytes of a device that graphs hold. None is kept in reserve.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub now: u64,
    /// The most so far, twice: programs reset the marks of used and of reserved memory separately.
    pub peaks: [u64; 2],
}

/// Device memory that the program cannot free, and that is given back when this is dropped.
pub(super) struct Owned {
    pub start: Address,
    pub context: Arc<Context>,
}

impl Owned {
    pub fn new(context: Arc<Context>, bytes: u64) -> Result<Self> {
        let start = memory::allocate(context.clone(), bytes, Kind::Variables)?;
        Ok(Self { start, context })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // A context's end has freed its memory, whose address may be another's by now.
        if self.context.is_alive() {
            let _ = memory::free_later(self.start, Kind::Variables);
        }
    }
}

/// The memory of one allocation node, or of several that follow each other.
pub struct Block {
    memory: Owned,
    bytes: u64,
    /// The graph that allocates it.
    owner: u32,
    /// The graphs with a node that frees its latest allocation.
    freed_by: Mutex<Vec<u32>>,
}

impl Block {
    /// Its address.
    pub fn start(&self) -> Address {
        self.memory.start
    }

    /// The device that it is on.
    pub fn device(&self) -> &'static Device {
        self.memory.context.device
    }

    fn at(start: Address) -> Option<Arc<Self>> {
        let block = BLOCKS.lock().get(&start)?.upgrade();
        block.filter(|block| block.memory.context.is_alive())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let is_dead = |_: &Address, block: &mut Weak<Self>| block.strong_count() == 0;
        (BLOCKS
            .lock()
            .extract_if(self.start()..=self.start(), is_dead))
        .for_each(drop);
        with_usage(self.device(), |usage| usage.now -= self.bytes);
    }
}

/// Reads or changes a device's accounts.
pub fn with_usage<T>(device: &Device, action: impl FnOnce(&mut Usage) -> T) -> T {
    action(USAGE.lock().entry(device.ordinal.0).or_default())
}

/// Gives the node back what graphs, and all else, have freed on a device.
pub fn trim(device: &Device) {
    contexts_on(device).for_each(|context| memory::trim(&context));
}

fn contexts_on(device: &Device) -> impl Iterator<Item = Arc<Context>> {
    let all = Context::registry().all().into_iter();
    all.filter(|context| context.device.ordinal.0 == device.ordinal.0)
}

/// The context that owns a graph's memory on a device: the current one if it is there.
fn owner_on(device: &'static Device) -> Result<Arc<Context>> {
    match context::current() {
        Ok(current) if current.device.ordinal.0 == device.ordinal.0 => Ok(current),
        _ => (device.primary.handle().get()).or_else(|_| Primary::retain(device)?.get()),
    }
}

impl Graph {
    /// The work of a node that allocates after some others.
    pub fn allocation(
        &self,
        after: &[Dependency],
        device: &'static Device,
        bytes: u64,
        description: Option<Description>,
    ) -> Result<Work> {
        if bytes == 0 {
            return Err(Error::InvalidValue);
        }
        let block = match self.reusable(after, device, bytes) {
            Some(block) => block,
            None => {
                let block = Arc::new(Block {
                    memory: Owned::new(owner_on(device)?, bytes)?,
                    bytes,
                    owner: self.id,
                    freed_by: Mutex::default(),
                });
                BLOCKS.lock().insert(block.start(), Arc::downgrade(&block));
                with_usage(device, |usage| {
                    usage.now += bytes;
                    usage.peaks = usage.peaks.map(|peak| peak.max(usage.now));
                });
                block
            }
        };
        block.freed_by.lock().clear();
        Ok(Work::Allocate(block, bytes, description))
    }

    /// The smallest block that is large enough, and whose last use is a free among `after`'s.
    fn reusable(&self, after: &[Dependency], device: &Device, bytes: u64) -> Option<Arc<Block>> {
        let body = self.body.lock();
        let mut freed = BTreeMap::new();
        for (node, entry) in &body.nodes {
            match &entry.work {
                Work::Free(block) => freed.insert(block.start(), (node, block)),
                Work::Allocate(block, ..) => freed.remove(&block.start()),
                _ => None,
            };
        }
        freed.retain(|_, (_, block)| {
            let near = block.device().ordinal.0 == device.ordinal.0;
            near && block.owner == self.id && block.bytes >= bytes
        });
        let before = (!freed.is_empty()).then(|| body.ancestry(after))?;
        let usable = freed.into_values().filter(|it| before.contains(it.0));
        usable.map(|it| it.1).min_by_key(|it| it.bytes).cloned()
    }

    /// The work of a node that frees what an allocation node gave.
    pub fn release(&self, start: Address) -> Result<Work> {
        let block = Block::at(start).ok_or(Error::InvalidValue)?;
        let mut freed_by = block.freed_by.lock();
        // Either its own graph frees it, once, or others do.
        let clashes = |&other: &u32| other == self.id || [other, self.id].contains(&block.owner);
        if freed_by.iter().any(clashes) {
            return Err(Error::InvalidValue);
        }
        freed_by.push(self.id);
        drop(freed_by);
        Ok(Work::Free(block))
    }
}

impl Stream {
    /// Captures a stream-ordered allocation on a device.
    pub fn capture_allocation(&self, device: &'static Device, bytes: u64) -> Result<Address> {
        let mut start = Address(0);
        self.capture_with(|graph, after| {
            let work = graph.allocation(after, device, bytes, None)?;
            if let Work::Allocate(block, ..) = &work {
                start = block.start();
            }
            Ok(work)
        })?;
        Ok(start)
    }

    /// Captures a stream-ordered free, which only memory from a graph can have.
    pub fn capture_free(&self, start: Address) -> Result {
        self.capture_with(|graph, _| graph.release(start))
    }
}

/// Frees, outside any graph, what a launch left allocated. It gives nothing for other memory.
pub fn free(start: Address) -> Option<Result> {
    Block::at(start)?;
    let block = ALLOCATED.lock().remove(&start);
    Some(block.map(drop).ok_or(Error::InvalidValue))
}

/// Enters a launch's allocations and frees in the accounts: all, or none if one is out of turn.
pub(super) fn account(nodes: &[Work], frees_first: bool) -> Result {
    if nodes.is_empty() {
        return Ok(());
    }
    let (mut allocated, mut changes) = (ALLOCATED.lock(), BTreeMap::new());
    allocated.retain(|_, block| block.memory.context.is_alive());
    for work in nodes {
        let (block, allocates) = match work {
            Work::Allocate(block, ..) => (block, true),
            Work::Free(block) => (block, false),
            _ => continue,
        };
        let before = allocated.contains_key(&block.start()) && !(allocates && frees_first);
        let earlier = changes.insert(block.start(), allocates.then_some(block));
        if earlier.map_or(before, |earlier| earlier.is_some()) == allocates {
            return Err(Error::InvalidValue);
        }
    }
    for (start, block) in changes {
        match block {
            Some(block) => allocated.insert(start, block.clone()),
            None => allocated.remove(&start),
        };
    }
    Ok(())
}
