//! Device memory and pinned host memory, in one table by address.
//!
//! Pinned memory is only a promise that copies may use a buffer after their call returns: kernels
//! cannot reach it.

pub mod copy;
mod heap;
mod ranges;
pub mod shape;
mod slabs;
pub mod space;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::RwLock;
use telewarp_protocol::command::Fence;

use self::slabs::DeviceHeap;
pub(crate) use self::slabs::Slabs;

use crate::context::{self, Context};
use crate::handle::unique;
use crate::host::{Pages, Pointer};
use crate::stream::{Belief, Stream, host_work};
use crate::{Address, Error, Result, driver, log};

/// The flag of both `cuMemHostAlloc` and `cuMemHostRegister` that asks for kernels' access.
const DEVICE_MAP: u32 = 0x02;
const HOST_ALLOC_FLAGS: u32 = 0x07;
const HOST_REGISTER_FLAGS: u32 = 0x0f;

/// Invariant: no two overlap.
static ALLOCATIONS: RwLock<BTreeMap<Address, Arc<Allocation>>> = RwLock::new(BTreeMap::new());

/// How an allocation came to be, which says how it may end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Device memory that the program allocated.
    Device,
    /// The device memory of a module's variables.
    Variables,
    /// Host memory that the shim allocated.
    Pinned,
    /// Host memory that the program registered.
    Registered,
}

/// A range of addresses that CUDA knows.
pub struct Allocation {
    pub kind: Kind,
    pub start: Address,
    /// The size that was asked for.
    pub bytes: u64,
    /// The flags that host memory was given.
    pub flags: u32,
    /// A number that no other allocation has had.
    pub id: u64,
    pub context: Arc<Context>,
    /// `CU_POINTER_ATTRIBUTE_SYNC_MEMOPS`. Synchronous copies are always ordered as it asks.
    pub synchronous: AtomicBool,
    pages: Option<Pages>,
}

impl Allocation {
    fn new(kind: Kind, start: Address, bytes: u64, context: Arc<Context>) -> Self {
        Self {
            kind,
            start,
            bytes,
            flags: 0,
            id: unique(),
            context,
            synchronous: AtomicBool::new(false),
            pages: None,
        }
    }

    /// The allocation that holds an address.
    pub fn at(address: Address) -> Result<Option<Arc<Self>>> {
        driver()?;
        let all = ALLOCATIONS.read();
        let before = all.range(..=address).next_back().map(|(_, found)| found);
        Ok(before.filter(|found| address < found.end()).cloned())
    }

    /// Whether it is on a device.
    pub fn on_device(&self) -> bool {
        matches!(self.kind, Kind::Device | Kind::Variables)
    }

    fn end(&self) -> Address {
        self.start.offset(self.bytes)
    }

    /// Whether it reaches from `address`, which it holds, for `bytes`.
    fn covers(&self, address: Address, bytes: u64) -> bool {
        bytes <= self.end().0 - address.0
    }

    fn enter(self) -> Result<Address> {
        let (mut all, start) = (ALLOCATIONS.write(), self.start);
        let before = all.range(..self.end()).next_back();
        if before.is_some_and(|(_, other)| other.end() > start) {
            return Err(Error::HostMemoryAlreadyRegistered);
        }
        all.insert(start, Arc::new(self));
        Ok(start)
    }

    fn leave(start: Address, kind: Kind) -> Result<Arc<Self>> {
        driver()?;
        let mut all = ALLOCATIONS.write();
        let mut found = all.extract_if(start..=start, |_, found| found.kind == kind);
        Ok(found.next().ok_or(Error::InvalidValue)?.1)
    }
}

/// Allocates device memory. Only a request that needs a new slab waits.
pub fn allocate(context: Arc<Context>, bytes: u64, kind: Kind) -> Result<Address> {
    if bytes == 0 {
        return Err(Error::InvalidValue);
    }
    let start = DeviceHeap::of(&context).allocate(bytes)?;
    Allocation::new(kind, start, bytes, context).enter()
}

/// Frees device memory once all earlier work is done, without waiting for that.
pub fn free_later(start: Address, kind: Kind) -> Result {
    let allocation = Allocation::leave(start, kind)?;
    let fenced = allocation.context.worker.send(&Fence);
    DeviceHeap::of(&allocation.context).free(start, allocation.bytes);
    fenced
}

/// Frees device memory. Programs count on this to wait for the device: it waits for work that ends
/// in the host, and promises the rest.
pub fn free(start: Address) -> Result {
    let allocation = Allocation::at(start)?.ok_or(Error::InvalidValue)?;
    free_later(start, Kind::Device)?;
    Stream::legacy(allocation.context.clone()).promise(Belief::Finished)?;
    host_work::settle()
}

/// Frees what an ended context had.
pub(crate) fn free_all(context: &Context) {
    let owned = |_: &Address, found: &mut Arc<Allocation>| found.context.id == context.id;
    let owned: Vec<_> = ALLOCATIONS.write().extract_if(.., owned).collect();
    // Other contexts may be using it.
    let _ = context.worker.link().send(&Fence);
    if owned.iter().any(|(_, found)| !found.on_device()) {
        let _ = host_work::settle();
    }
    let heap = DeviceHeap::of(context);
    for (start, allocation) in owned.iter().filter(|(_, found)| found.on_device()) {
        heap.free(*start, allocation.bytes);
    }
    heap.trim();
}

/// The free and the total memory of the current context's device.
pub fn usage() -> Result<(u64, u64)> {
    let context = context::current()?;
    let total = context.device.memory_bytes();
    Ok((DeviceHeap::of(&context).free_bytes()?.min(total), total))
}

fn context_for_host_memory(flags: u32, known: u32) -> Result<Arc<Context>> {
    let context = context::current()?;
    if flags & !known != 0 {
        return Err(Error::InvalidValue);
    }
    if flags & DEVICE_MAP != 0 {
        return Err(log::unsupported("host memory that is mapped for kernels"));
    }
    context.worker.check()?;
    Ok(context)
}

/// Allocates pinned host memory; none is at the null address.
pub fn allocate_host(bytes: u64, flags: u32) -> Result<Address> {
    let context = context_for_host_memory(flags, HOST_ALLOC_FLAGS)?;
    if bytes == 0 {
        return Ok(Address(0));
    }
    let pages = Pages::new(bytes as usize)?;
    let mut allocation = Allocation::new(Kind::Pinned, pages.start().address(), bytes, context);
    (allocation.flags, allocation.pages) = (flags, Some(pages));
    allocation.enter()
}

/// Makes the program's own memory pinned.
pub fn register_host(start: Pointer, bytes: u64, flags: u32) -> Result {
    let context = context_for_host_memory(flags, HOST_REGISTER_FLAGS)?;
    let last = start.offset(bytes.wrapping_sub(1));
    let mapped = !start.readable(1).is_empty() && !last.readable(1).is_empty();
    if !mapped || last.address() < start.address() {
        return Err(Error::InvalidValue);
    }
    let mut allocation = Allocation::new(Kind::Registered, start.address(), bytes, context);
    allocation.flags = flags;
    allocation.enter().map(drop)
}

/// Frees or unregisters host memory, once no copy needs it.
pub fn release_host(start: Address, kind: Kind) -> Result {
    driver()?;
    host_work::settle()?;
    Allocation::leave(start, kind).map(drop)
}
