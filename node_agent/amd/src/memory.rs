//! Device memory at the addresses that the client chose, and pinned host memory.
//!
//! Each mapping has a HIP reservation of its own, because ROCm 7.1 and 7.2 refuse
//! `hipMemSetAccess` when one reservation holds mappings of unequal sizes. The rest of the
//! client's range is held by a plain inaccessible mapping, which is cut open for each one.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::ffi::c_void;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use telewarp_protocol::command::Access;
use telewarp_protocol::device::DeviceInfo;
use telewarp_protocol::handle::Address;
use telewarp_protocol::{Failure, FailureKind};

use crate::hip::{self, Owned, call, hipMemLocation, hipMemLocationType};
use crate::stream::Stream;

const AS_FILE: hip::hipMemAllocationHandleType =
    hip::hipMemAllocationHandleType::hipMemHandleTypePosixFileDescriptor;

/// From HIP 7.1 on, an import takes the descriptor itself, and before that its address.
const IMPORTS_BY_VALUE: i32 = 70_100_000;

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

/// Addresses that HIP has reserved.
struct Reservation {
    start: Address,
    bytes: usize,
    _opening: Option<Opening>,
}

/// A part of the held range that is left to HIP.
struct Opening(Range<Address>);

impl Reservation {
    /// Reserves an unused part of the held range, or with no `place`, addresses outside it.
    fn new(place: Option<Address>, bytes: usize) -> Result<Self, Failure> {
        let (hint, mut granted) = (pointer(place.unwrap_or(Address(0))), std::ptr::null_mut());
        let _opening = place.map(|start| {
            // SAFETY: the worker has checked that this is an unused part of the held range.
            unsafe { libc::munmap(hint, bytes) };
            Opening(start..start.offset(bytes as u64))
        });
        // SAFETY: `granted` outlives the call.
        unsafe { call!(hipMemAddressReserve(&mut granted, bytes, 0, hint, 0)) }?;
        let reservation = Self {
            start: Address(granted as u64),
            bytes,
            _opening,
        };
        // An address is only a hint to HIP.
        let as_asked = place.is_none() || granted == hint;
        as_asked.then_some(reservation).ok_or_else(taken)
    }

    fn end(&self) -> Address {
        self.start.offset(self.bytes as u64)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: HIP reserved exactly this, and nothing is mapped in it any more.
        unsafe { hip::hipMemAddressFree(pointer(self.start), self.bytes) };
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        // If something has moved in meanwhile, the next mapping here reports it.
        let _ = hold(self.0.clone());
    }
}

/// Some of a device's memory.
pub struct Memory {
    handle: Owned<hip::ihipMemGenericAllocationHandle>,
    device: u32,
    bytes: usize,
    /// Whether it still holds what its last owner left. Only mapped memory can be cleared.
    dirty: Mutex<bool>,
    /// The file that it was imported from, which some releases of ROCr do not read until later.
    _file: Option<OwnedFd>,
}

impl Memory {
    pub fn new(device: u32, bytes: usize) -> Result<Self, Failure> {
        hip::use_device(device)?;
        let mut properties = hip::hipMemAllocationProp {
            type_: hip::hipMemAllocationType::hipMemAllocationTypePinned,
            location: location(device),
            ..Default::default()
        };
        // SAFETY: the type of handle is the second word, whose name differs between releases. The
        // two functions make and free physical memory.
        let handle = unsafe {
            (&raw mut properties)
                .cast::<u32>()
                .add(1)
                .write(AS_FILE as u32);
            let create = |raw: &mut _| call!(hipMemCreate(raw, bytes, &properties, 0));
            Owned::new(create, hip::hipMemRelease)
        }?;
        Ok(Self {
            handle,
            device,
            bytes,
            dirty: Mutex::new(true),
            _file: None,
        })
    }

    pub fn import(device: u32, bytes: usize, file: OwnedFd) -> Result<Self, Failure> {
        hip::use_device(device)?;
        let (mut version, mut descriptor) = (0, file.as_raw_fd());
        // SAFETY: `version` outlives the call.
        unsafe { call!(hipRuntimeGetVersion(&mut version)) }?;
        let source = match version {
            IMPORTS_BY_VALUE.. => descriptor as usize as *mut c_void,
            _ => (&raw mut descriptor).cast(),
        };
        // SAFETY: these two functions make and free physical memory, and `source` is as HIP wants it.
        let handle = unsafe {
            let create = |raw: &mut _| call!(hipMemImportFromShareableHandle(raw, source, AS_FILE));
            Owned::new(create, hip::hipMemRelease)
        }?;
        Ok(Self {
            handle,
            device,
            bytes,
            dirty: Mutex::new(false),
            _file: Some(file),
        })
    }
}

/// Memory at some addresses. Every device of the process has the same access to it.
pub struct Mapping {
    _memory: Arc<Memory>,
    reservation: Reservation,
    borders: Borders,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let reservation = &self.reservation;
        self.borders.0.write().remove(&reservation.end());
        // SAFETY: exactly this was mapped, and the worker has waited for the work that uses it.
        unsafe { hip::hipMemUnmap(pointer(reservation.start), reservation.bytes) };
    }
}

/// Maps and exports memory, and clears it before either lets anyone see it.
pub struct Mapper {
    /// Each device's number of compute units.
    units: Vec<u32>,
    borders: Borders,
    /// For each device that has had memory mapped, the stream that clears it.
    cleaners: Mutex<HashMap<u32, Stream>>,
}

impl Mapper {
    pub fn new(devices: &[DeviceInfo], borders: Borders) -> Self {
        Self {
            units: devices.iter().map(|device| device.compute_units).collect(),
            borders,
            cleaners: Mutex::default(),
        }
    }

    /// Maps the beginning of some memory at an unused part of the held range.
    pub fn map(
        &self,
        memory: &Arc<Memory>,
        at: Range<Address>,
        access: Access,
    ) -> Result<Mapping, Failure> {
        let bytes = (at.end.0 - at.start.0) as usize;
        if bytes < memory.bytes {
            self.clear_unmapped(memory)?;
        }
        let mapping = self.map_cleared(memory, Some(at.start), bytes)?;
        if access != Access::ReadWrite {
            self.protect(&mapping, access)?;
        }
        Ok(mapping)
    }

    pub fn protect(&self, mapping: &Mapping, access: Access) -> Result<(), Failure> {
        let flags = match access {
            Access::None => hip::hipMemAccessFlags::hipMemAccessFlagsProtNone,
            Access::Read => hip::hipMemAccessFlags::hipMemAccessFlagsProtRead,
            Access::ReadWrite => hip::hipMemAccessFlags::hipMemAccessFlagsProtReadWrite,
        };
        let request = |device| hip::hipMemAccessDesc {
            location: location(device),
            flags,
        };
        let all: Vec<_> = (0..self.units.len() as u32).map(request).collect();
        let Reservation { start, bytes, .. } = mapping.reservation;
        // SAFETY: the range is mapped, and the list has that length.
        unsafe {
            call!(hipMemSetAccess(
                pointer(start),
                bytes,
                all.as_ptr(),
                all.len()
            ))
        }
    }

    pub fn export(&self, memory: &Arc<Memory>) -> Result<OwnedFd, Failure> {
        self.clear_unmapped(memory)?;
        let (handle, mut descriptor) = (memory.handle.raw(), -1);
        let place = (&raw mut descriptor).cast();
        // SAFETY: HIP stores a new descriptor, which is the caller's to close.
        unsafe {
            call!(hipMemExportToShareableHandle(place, handle, AS_FILE, 0))?;
            Ok(OwnedFd::from_raw_fd(descriptor))
        }
    }

    fn clear_unmapped(&self, memory: &Arc<Memory>) -> Result<(), Failure> {
        if *memory.dirty.lock() {
            self.map_cleared(memory, None, memory.bytes)?;
        }
        Ok(())
    }

    /// Maps memory for writing: all of it, if it is dirty.
    fn map_cleared(
        &self,
        memory: &Arc<Memory>,
        place: Option<Address>,
        bytes: usize,
    ) -> Result<Mapping, Failure> {
        hip::use_device(memory.device)?;
        let reservation = Reservation::new(place, bytes)?;
        let start = reservation.start;
        // SAFETY: the reservation is unused, and it and the memory have at least this size.
        unsafe { call!(hipMemMap(pointer(start), bytes, 0, memory.handle.raw(), 0)) }?;
        self.borders.0.write().insert(reservation.end());
        let mapping = Mapping {
            _memory: memory.clone(),
            reservation,
            borders: self.borders.clone(),
        };
        self.protect(&mapping, Access::ReadWrite)?;
        let mut dirty = memory.dirty.lock();
        if *dirty {
            let (device, mut cleaners) = (memory.device, self.cleaners.lock());
            let cleaner = match cleaners.entry(device) {
                Entry::Occupied(cleaner) => cleaner.into_mut(),
                Entry::Vacant(place) => {
                    place.insert(Stream::apart(device, self.units[device as usize])?)
                }
            };
            cleaner.clear(start, bytes)?;
            *dirty = false;
        }
        Ok(mapping)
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
