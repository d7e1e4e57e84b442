//! The memory behind host allocations. Small ones share a region, because each region's mirror
//! takes a round trip to make and at least a granule of device memory.

use std::sync::Arc;

use parking_lot::Mutex;
use telewarp_protocol::command::MAPPING_GRANULE;

use super::advice::Advised;
use crate::context::Context;
use crate::device::limits::ALIGNMENT;
use crate::host::{PAGE, Pointer};
use crate::memory::mirror::{self, Region};
use crate::memory::ranges::FreeRanges;
use crate::{Address, Error, Result};

/// Blocks above this size have a region of their own.
const MOST_SHARED_BYTES: u64 = MAPPING_GRANULE / 4;

/// The two kinds are kept apart, since managed memory is always exposed.
static PINNED: Heap = Heap::new(PAGE as u64);
static MANAGED: Heap = Heap::new(ALIGNMENT);

/// Regions of one granule each, with their free addresses.
struct Heap {
    alignment: u64,
    shared: Mutex<Vec<(Arc<Region>, FreeRanges)>>,
}

/// Memory that the host and devices can reach. Dropping it frees it.
pub(in crate::memory) struct Block {
    /// Its device address.
    pub start: Address,
    pub bytes: u64,
    pub(super) advised: Mutex<Advised>,
    region: Arc<Region>,
    /// Where it goes back to, unless it has the region to itself.
    heap: Option<&'static Heap>,
}

impl Block {
    pub(super) fn pinned(bytes: u64) -> Result<Arc<Self>> {
        PINNED.allocate(bytes)
    }

    /// Memory that is exposed, and has a mirror on the node of the context, if there is one.
    pub(super) fn managed(bytes: u64, context: Option<&Context>) -> Result<Arc<Self>> {
        if context.is_some_and(|context| bytes > context.device.memory_bytes()) {
            return Err(Error::OutOfMemory);
        }
        let block = MANAGED.allocate(bytes)?;
        context.map_or(Ok(()), |context| block.region.place(context))?;
        mirror::expose_address(block.start);
        Ok(block)
    }

    pub(super) fn registered(host: Pointer, bytes: u64, is_writable: bool) -> Result<Arc<Self>> {
        Ok(Self::alone(Region::adopt(host, bytes, is_writable)?, bytes))
    }

    fn alone(region: Region, bytes: u64) -> Arc<Self> {
        let start = region.start;
        Self::new(mirror::add(region), start, bytes, None)
    }

    fn new(
        region: Arc<Region>,
        start: Address,
        bytes: u64,
        heap: Option<&'static Heap>,
    ) -> Arc<Self> {
        region.use_until(start.offset(bytes));
        Arc::new(Self {
            start,
            bytes,
            advised: Mutex::default(),
            region,
            heap,
        })
    }

    /// Where the host has it.
    pub(super) fn host(&self) -> Pointer {
        self.region.host.offset(self.start.0 - self.region.start.0)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.heap.is_none_or(|heap| heap.free(self)) {
            mirror::remove(&self.region);
        }
    }
}

impl Heap {
    const fn new(alignment: u64) -> Self {
        let shared = Mutex::new(Vec::new());
        Self { alignment, shared }
    }

    fn allocate(&'static self, bytes: u64) -> Result<Arc<Block>> {
        if bytes > MOST_SHARED_BYTES {
            return Ok(Block::alone(Region::allocate(bytes)?, bytes));
        }
        let (size, mut shared) = (bytes.next_multiple_of(self.alignment), self.shared.lock());
        loop {
            for (region, free) in shared.iter_mut().rev() {
                if let Some(start) = free.take(size).map(Address) {
                    return Ok(Block::new(region.clone(), start, bytes, Some(self)));
                }
            }
            let region = mirror::add(Region::allocate(MAPPING_GRANULE)?);
            let free = FreeRanges::from(region.start.0..region.start.0 + MAPPING_GRANULE);
            shared.push((region, free));
        }
    }

    /// Takes a block back, and says whether that was the end of its region.
    fn free(&self, block: &Block) -> bool {
        let (start, mut shared) = (block.start.0, self.shared.lock());
        let range = start..start + block.bytes.next_multiple_of(self.alignment);
        let mut emptied = shared.extract_if(.., |(region, free)| {
            let merged = Arc::ptr_eq(region, &block.region).then(|| free.give(range.clone()));
            merged.is_some_and(|all| all.end - all.start == MAPPING_GRANULE)
        });
        emptied.next().is_some()
    }
}
