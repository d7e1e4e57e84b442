//! Device memory at the addresses that the client chose, and pinned host memory.
//!
//! Each mapping has a HIP reservation of its own, because ROCm 7.1 and 7.2 refuse
//! `hipMemSetAccess` when one reservation holds mappings of unequal sizes. The rest of the
//! client's range is held by a plain inaccessible mapping, which is cut open for each one.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use parking_lot::RwLock;
use telewarp_protocol::handle::Address;
use telewarp_protocol::{Failure, FailureKind};

use crate::hip::{self, Owned, call, hipMemLocation, hipMemLocationType};

/// Where mappings end. HIP refuses a copy that crosses from one reservation into the next.
#[derive(Clone, Default)]
pub struct Borders(Arc<RwLock<BTreeSet<Address>>>);

impl Borders {
    /// How many of `bytes` at a mapped address lie in the same mapping.
    pub fn reach(&self, start: Address, bytes: u64) -> u64 {
        let borders = self.0.read();
        let next = borders.range(start.offset(1)..).next();
        next.map_or(bytes, |border| bytes.min(border.0 - start.0))
    }
}

pub fn pointer(address: Address) -> *mut c_void {
    address.0 as *mut c_void
}

/// Keeps anything else in the process from being put at `addresses`.
pub fn hold(addresses: Range<Address>) -> Result<(), Failure> {
    let (start, bytes) = (
        pointer(addresses.start),
        addresses.end.0 - addresses.start.0,
    );
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let flags = flags | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: with NOREPLACE, no existing mapping is touched.
    let held = unsafe { libc::mmap(start, bytes as usize, libc::PROT_NONE, flags, -1, 0) };
    (held == start).then_some(()).ok_or_else(taken)
}

fn taken() -> Failure {
    FailureKind::ADDRESSES_TAKEN.because("the worker cannot reserve the client's addresses")
}

/// A part of the held range that HIP has taken over.
struct Reservation {
    start: Address,
    bytes: usize,
    /// Where HIP put it, if it made one. An address is only a hint to HIP.
    granted: Option<Address>,
}

impl Reservation {
    fn new(start: Address, bytes: usize) -> Result<Self, Failure> {
        let (hint, mut granted) = (pointer(start), std::ptr::null_mut());
        // SAFETY: the worker has checked that this is an unused part of the held range.
        let outcome = unsafe {
            libc::munmap(hint, bytes);
            call!(hipMemAddressReserve(&mut granted, bytes, 0, hint, 0))
        };
        let reservation = Self {
            start,
            bytes,
            granted: outcome.is_ok().then_some(Address(granted as u64)),
        };
        outcome?;
        (granted == hint).then_some(reservation).ok_or_else(taken)
    }

    fn end(&self) -> Address {
        self.start.offset(self.bytes as u64)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(granted) = self.granted {
            // SAFETY: HIP reserved exactly this, and nothing is mapped in it any more.
            unsafe { hip::hipMemAddressFree(pointer(granted), self.bytes) };
        }
        // If something has moved in meanwhile, the next mapping here reports it.
        let _ = hold(self.start..self.end());
    }
}

/// A device's memory, which every device of the process can reach.
pub struct Mapping {
    _memory: Owned<hip::ihipMemGenericAllocationHandle>,
    reservation: Reservation,
    borders: Borders,
}

impl Mapping {
    /// Maps memory of `device`, for all of `devices`, at an unused part of the held range.
    pub fn new(
        device: u32,
        devices: Range<u32>,
        address: Address,
        bytes: usize,
        borders: &Borders,
    ) -> Result<Self, Failure> {
        hip::use_device(device)?;
        let properties = hip::hipMemAllocationProp {
            type_: hip::hipMemAllocationType::hipMemAllocationTypePinned,
            location: location(device),
            ..Default::default()
        };
        // SAFETY: these two functions make and free physical memory.
        let memory = unsafe {
            let create = |raw: &mut _| call!(hipMemCreate(raw, bytes, &properties, 0));
            Owned::new(create, hip::hipMemRelease)
        }?;
        let (reservation, start) = (Reservation::new(address, bytes)?, pointer(address));
        // SAFETY: the reservation and the memory have this size, and neither is in use.
        unsafe { call!(hipMemMap(start, bytes, 0, memory.raw(), 0)) }?;
        borders.0.write().insert(reservation.end());
        let mapping = Self {
            _memory: memory,
            reservation,
            borders: borders.clone(),
        };
        let access = devices.map(|device| hip::hipMemAccessDesc {
            location: location(device),
            flags: hip::hipMemAccessFlags::hipMemAccessFlagsProtReadWrite,
        });
        let access: Vec<_> = access.collect();
        // SAFETY: the range is mapped, and the list has that length.
        unsafe { call!(hipMemSetAccess(start, bytes, access.as_ptr(), access.len())) }?;
        Ok(mapping)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let reservation = &self.reservation;
        self.borders.0.write().remove(&reservation.end());
        // SAFETY: `new` mapped exactly this, and the worker has waited for the work that uses it.
        unsafe { hip::hipMemUnmap(pointer(reservation.start), reservation.bytes) };
    }
}

fn location(device: u32) -> hipMemLocation {
    hipMemLocation {
        type_: hipMemLocationType::hipMemLocationTypeDevice,
        id: device as i32,
    }
}

/// Host memory that every device can copy to and from.
pub struct Pinned {
    memory: Owned<c_void>,
    bytes: usize,
}

impl Pinned {
    pub fn new(bytes: usize) -> Result<Self, Failure> {
        Self::with_flags(bytes, hip::hipHostMallocPortable)
    }

    /// Memory in which running kernels and the host see each other's atomic operations.
    pub fn coherent(bytes: usize) -> Result<Self, Failure> {
        Self::with_flags(
            bytes,
            hip::hipHostMallocPortable | hip::hipHostMallocCoherent,
        )
    }

    /// Where it is, for the host and for kernels.
    pub fn address(&self) -> u64 {
        self.memory.raw() as u64
    }

    fn with_flags(bytes: usize, flags: u32) -> Result<Self, Failure> {
        // SAFETY: these two functions make and free host memory, which is then initialised.
        unsafe {
            let create = |raw: &mut _| call!(hipHostMalloc(raw, bytes, flags));
            let memory = Owned::new(create, hip::hipHostFree)?;
            memory.raw().cast::<u8>().write_bytes(0, bytes);
            Ok(Self { memory, bytes })
        }
    }
}

impl Deref for Pinned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the memory is initialised, and the device writes it only within `copy_out`.
        unsafe { std::slice::from_raw_parts(self.memory.raw().cast(), self.bytes) }
    }
}

impl DerefMut for Pinned {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.memory.raw().cast(), self.bytes) }
    }
}
