//! Virtual memory.

use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::{BorrowedFd, IntoRawFd};

use telewarp_gfx942::Access;

use super::{Out, Status, answer, call};
use crate::device::Device;
use crate::error::{Error, Result, require, valid};
use crate::handle::Handle;
use crate::memory::{Address, PAGE, Physical, Span};
use crate::runtime::Runtime;

const LOCATION_DEVICE: c_uint = 1;
const ALLOCATION_PINNED: c_uint = 1;
const HANDLE_POSIX_FILE: c_uint = 1;
const GRANULARITY_RECOMMENDED: c_uint = 1;
const PROTECT_NONE: c_uint = 0;
const PROTECT_READ: c_uint = 1;
const PROTECT_READ_WRITE: c_uint = 3;

/// `hipMemLocation`.
#[repr(C)]
struct Location {
    kind: c_uint,
    id: c_int,
}

/// `hipMemAllocationProp`.
#[repr(C)]
struct AllocationProperties {
    kind: c_uint,
    handle_type: c_uint,
    location: Location,
    win32_metadata: *mut c_void,
    flags: u32,
}

/// `hipMemAccessDesc`.
#[repr(C)]
struct AccessRequest {
    location: Location,
    protection: c_uint,
}

impl Location {
    fn device<'a>(&self, hip: &'a Runtime) -> Result<&'a Device> {
        valid(self.kind == LOCATION_DEVICE)?;
        hip.device(self.id).map_err(|_| Error::InvalidValue)
    }
}

impl AllocationProperties {
    fn device<'a>(&self, hip: &'a Runtime) -> Result<&'a Device> {
        valid(self.kind == ALLOCATION_PINNED)?;
        self.location.device(hip)
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipMemGetAllocationGranularity(
    bytes: Out<u64>,
    properties: Option<&AllocationProperties>,
    option: c_uint,
) -> Status {
    answer(bytes, |hip| {
        properties.ok_or(Error::InvalidValue)?.device(hip)?;
        valid(option <= GRANULARITY_RECOMMENDED).map(|()| PAGE)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemAddressReserve(
    start: Out<Address>,
    len: u64,
    alignment: u64,
    hint: Address,
    flags: u64,
) -> Status {
    answer(start, |hip| {
        valid(flags == 0)?;
        hip.memory.reserve(len, alignment, hint)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemAddressFree(start: Address, len: u64) -> Status {
    call(|hip| hip.memory.free_reservation(Span::new(start, len)))
}

#[unsafe(no_mangle)]
extern "C" fn hipMemCreate(
    handle: Out<Handle<Physical>>,
    len: u64,
    properties: Option<&AllocationProperties>,
    flags: u64,
) -> Status {
    answer(handle, |hip| {
        let properties = properties.ok_or(Error::InvalidValue)?;
        let device = properties.device(hip)?;
        valid(flags == 0)?;
        require(
            properties.handle_type <= HANDLE_POSIX_FILE,
            Error::NotSupported,
        )?;
        let exportable = properties.handle_type == HANDLE_POSIX_FILE;
        hip.memory.create(device, len, exportable)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemExportToShareableHandle(
    descriptor: Out<c_int>,
    handle: Handle<Physical>,
    kind: c_uint,
    flags: u64,
) -> Status {
    answer(descriptor, |hip| {
        valid(flags == 0 && kind == HANDLE_POSIX_FILE)?;
        Ok(hip.memory.export(handle)?.into_raw_fd())
    })
}

/// As from HIP 7.1 on, this takes the descriptor itself in a pointer's place.
#[unsafe(no_mangle)]
extern "C" fn hipMemImportFromShareableHandle(
    handle: Out<Handle<Physical>>,
    descriptor: usize,
    _kind: c_uint,
) -> Status {
    answer(handle, |hip| {
        let descriptor = c_int::try_from(descriptor).map_err(|_| Error::InvalidValue)?;
        valid(descriptor > 0)?;
        // SAFETY: the caller passes an open descriptor, which is only duplicated.
        let file = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
        let file = file.map_err(|_| Error::InvalidValue)?;
        hip.memory.import(hip.current(), file.into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemRelease(handle: Handle<Physical>) -> Status {
    call(|hip| hip.memory.release(handle))
}

#[unsafe(no_mangle)]
extern "C" fn hipMemMap(
    start: Address,
    len: u64,
    offset: u64,
    handle: Handle<Physical>,
    flags: u64,
) -> Status {
    call(|hip| {
        valid(offset == 0 && flags == 0)?;
        hip.memory.map(Span::new(start, len), handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemUnmap(start: Address, len: u64) -> Status {
    call(|hip| hip.memory.unmap(Span::new(start, len)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemSetAccess(
    start: Address,
    len: u64,
    requests: *const AccessRequest,
    count: usize,
) -> Status {
    call(|hip| {
        valid(!requests.is_null() && count > 0)?;
        // SAFETY: the caller passes that many requests.
        for request in unsafe { std::slice::from_raw_parts(requests, count) } {
            let access = match request.protection {
                PROTECT_NONE => None,
                PROTECT_READ => Some(Access::Read),
                PROTECT_READ_WRITE => Some(Access::ReadWrite),
                _ => return Err(Error::InvalidValue),
            };
            let device = request.location.device(hip)?;
            hip.memory
                .set_access(Span::new(start, len), device, access)?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemGetAccess(
    protection: Out<u64>,
    location: Option<&Location>,
    address: Address,
) -> Status {
    answer(protection, |hip| {
        let device = location.ok_or(Error::InvalidValue)?.device(hip)?;
        Ok(u64::from(match hip.memory.access(address, device)? {
            None => PROTECT_NONE,
            Some(Access::Read) => PROTECT_READ,
            Some(Access::ReadWrite) => PROTECT_READ_WRITE,
        }))
    })
}
