//! The memory that HIP knows: device allocations, pinned host memory and virtual mappings.
//!
//! One table holds all of it, by address. Queued work never reads the table; it takes a [`View`] of
//! it when it starts, which keeps the pages alive whatever the program frees meanwhile.

mod address;
mod pages;
mod view;
mod virtual_memory;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use telewarp_gfx942::Access;

pub use address::{Address, Span};
pub use pages::PAGE;
pub use view::{View, Viewer};
pub use virtual_memory::Physical;

use crate::device::{Charge, Device};
use crate::error::{Error, Result, require, valid};
use crate::handle::Table;
use pages::Pages;
use virtual_memory::Mapped;

/// All the memory of the process's devices.
#[derive(Default)]
pub struct Memory {
    state: Mutex<State>,
    physical: Table<Physical>,
}

#[derive(Default)]
struct State {
    /// Disjoint, by first address.
    regions: BTreeMap<Address, Region>,
    reservations: BTreeMap<Address, Arc<Pages>>,
    /// Physical memory that is unmapped, but whose contents still lie where it was mapped.
    parked: Vec<Arc<Physical>>,
    /// `(a, b)`: the kernels of device `a` may use the allocations of device `b`.
    peers: BTreeSet<(usize, usize)>,
    /// Emptied by every change.
    views: BTreeMap<Viewer, Arc<View>>,
    /// Has one more owner for each view that exists.
    viewers: Arc<()>,
}

struct Region {
    span: Span,
    /// The device that has the memory or, for host memory, that was current when it was pinned.
    device: &'static Device,
    kind: Kind,
}

enum Kind {
    Device { pages: Arc<Pages>, _charge: Charge },
    Pinned(Arc<Pages>),
    Registered(Access),
    Mapped(Mapped),
}

/// Where one end of a copy lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Host memory that HIP knows nothing about.
    Pageable,
    /// Host memory that devices can reach.
    Pinned,
    /// A device's memory.
    Device,
}

/// What HIP knows about an address that it manages.
pub struct Located {
    pub place: Place,
    /// The allocation or the mapping that holds the address.
    pub region: Span,
    /// What HIP checks the length of a linear copy against: for a mapping, its whole reservation.
    pub bounds: Span,
}

impl State {
    fn region(&self, address: Address) -> Option<&Region> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        (address < region.span.end()).then_some(region)
    }

    fn is_vacant(&self, span: Span) -> bool {
        let last = self.regions.range(..span.end()).next_back();
        last.is_none_or(|(_, region)| !region.span.overlaps(span))
    }

    fn insert(&mut self, span: Span, device: &'static Device, kind: Kind) -> Address {
        let region = Region { span, device, kind };
        self.regions.insert(span.start, region);
        span.start
    }
}

impl Memory {
    /// `hipMalloc`.
    pub fn allocate(&self, device: &'static Device, len: u64) -> Result<Address> {
        self.allocate_as(device, len, |rounded| {
            let _charge = device.charge(rounded)?;
            let pages = Arc::new(Pages::allocate(rounded)?);
            Ok((pages.span().start, Kind::Device { pages, _charge }))
        })
    }

    /// `hipHostMalloc`.
    pub fn allocate_pinned(&self, device: &'static Device, len: u64) -> Result<Address> {
        self.allocate_as(device, len, |rounded| {
            require(rounded <= pages::host_memory(), Error::OutOfMemory)?;
            let pages = Arc::new(Pages::allocate(rounded)?);
            Ok((pages.span().start, Kind::Pinned(pages)))
        })
    }

    /// `hipFree` and `hipHostFree`, each of which takes either kind of allocation.
    pub fn free(&self, start: Address) -> Result {
        if start.is_null() {
            return Ok(());
        }
        let allocated = |kind: &Kind| matches!(kind, Kind::Device { .. } | Kind::Pinned(_));
        self.remove(start, allocated).ok_or(Error::InvalidValue)
    }

    /// `hipHostRegister`.
    pub fn register(&self, device: &'static Device, span: Span, access: Access) -> Result {
        valid(!span.start.is_null() && span.len > 0 && pages::are_mapped(span))?;
        let mut state = self.change();
        require(state.is_vacant(span), Error::HostMemoryAlreadyRegistered)?;
        valid(state.reservation(span.start).is_none())?;
        state.insert(span, device, Kind::Registered(access));
        Ok(())
    }

    /// `hipHostUnregister`.
    pub fn unregister(&self, start: Address) -> Result {
        valid(!start.is_null())?;
        let removed = self.remove(start, |kind| matches!(kind, Kind::Registered(_)));
        removed.ok_or(Error::HostMemoryNotRegistered)
    }

    /// Whether `address` is in memory that HIP manages.
    pub fn knows(&self, address: Address) -> bool {
        self.state.lock().region(address).is_some()
    }

    /// Looks up one end of a copy that `device` asks for; `None` is pageable memory.
    pub fn locate(
        &self,
        address: Address,
        device: &Device,
        needs: Access,
    ) -> Result<Option<Located>> {
        let state = self.state.lock();
        let Some(region) = state.region(address) else {
            if state.reservation(address).is_some() {
                crate::abort::unmapped_copy(address);
            }
            return Ok(None);
        };
        let (place, bounds) = match &region.kind {
            Kind::Device { .. } => (Place::Device, region.span),
            Kind::Pinned(_) | Kind::Registered(_) => (Place::Pinned, region.span),
            Kind::Mapped(mapped) => {
                require(mapped.access[device.id] >= Some(needs), Error::Unknown)?;
                (Place::Device, mapped.reservation.span())
            }
        };
        Ok(Some(Located {
            place,
            region: region.span,
            bounds,
        }))
    }

    /// Lets the kernels of `device` use the allocations of `peer`, or stops them. Returns whether
    /// that is a change.
    pub fn set_peer_access(&self, device: &Device, peer: &Device, enabled: bool) -> bool {
        let peers = &mut self.change().peers;
        match enabled {
            true => peers.insert((device.id, peer.id)),
            false => peers.remove(&(device.id, peer.id)),
        }
    }

    fn change(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.views.clear();
        state
    }

    fn allocate_as(
        &self,
        device: &'static Device,
        len: u64,
        allocate: impl FnOnce(u64) -> Result<(Address, Kind)>,
    ) -> Result<Address> {
        if len == 0 {
            return Ok(Address::NULL);
        }
        let rounded = len.checked_next_multiple_of(PAGE);
        let (start, kind) = allocate(rounded.ok_or(Error::OutOfMemory)?)?;
        Ok(self.change().insert(Span::new(start, len), device, kind))
    }

    /// Waits for every stream of the region's device, as HIP does, and then removes the region.
    fn remove(&self, start: Address, expected: impl Fn(&Kind) -> bool) -> Option<()> {
        let owner = |state: &State| {
            let region = state.regions.get(&start)?;
            expected(&region.kind).then_some(region.device)
        };
        let device = owner(&self.state.lock())?;
        device.streams.synchronize();
        let mut state = self.change();
        owner(&state)?;
        state.regions.remove(&start).map(drop)
    }
}
