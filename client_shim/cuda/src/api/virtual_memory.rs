//! Virtual memory management, and the structures that it shares with pools.

use std::ffi::c_void;
use std::os::fd::{IntoRawFd, OwnedFd, RawFd};

use telewarp_shim::device::{Device, Ordinal};
use telewarp_shim::host::Pointer;
use telewarp_shim::memory::virtual_memory::{self, Access, GRANULE, Physical};
use telewarp_shim::{Address, Error, Handle, Result, driver, log};

use crate::abi::{In, Out};
use crate::export::exports;

/// `CUmemAllocationType`.
pub const PINNED: u32 = 1;
const MANAGED: u32 = 2;

/// `CUmemAllocationHandleType`: the one that is offered, and all that there are.
const POSIX_FILE: u32 = 1;
const HANDLE_TYPES: u32 = 0xf;

/// `CUmemAllocationGranularity_flags`.
const RECOMMENDED: u32 = 1;

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    pub const DEVICE: u32 = 1;
    const HOST: u32 = 2;
    const HOST_NUMA: u32 = 3;
    const LOCALITY_DOMAIN: u32 = 6;

    pub fn device(self) -> Result<&'static Device> {
        match (self.kind, self.id.to_le_bytes()) {
            (Self::DEVICE, _) => Ordinal(self.id).get(),
            // A device has one domain, which is all of it.
            (Self::LOCALITY_DOMAIN, [device, 0, ..]) => Ordinal(device.into()).get(),
            (Self::HOST | Self::HOST_NUMA, _) => {
                Err(log::unsupported("virtual or pooled memory on the host"))
            }
            _ => Err(Error::InvalidValue),
        }
    }

    /// The device, for memory of a `CUmemAllocationType`.
    pub fn device_for(self, kind: u32) -> Result<&'static Device> {
        driver()?;
        match kind {
            PINNED => self.device(),
            MANAGED => Err(log::unsupported("virtual or pooled memory that is managed")),
            _ => Err(Error::InvalidValue),
        }
    }
}

/// `CUmemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Grant {
    location: Location,
    flags: u32,
}

/// `CUmemAccess_flags`.
pub fn access_flags(access: Access) -> u32 {
    match access {
        Access::None => 0,
        Access::Read => 1,
        Access::ReadWrite => 3,
    }
}

pub fn grants(list: In<Grant>, count: usize) -> Result<Vec<(&'static Device, Access)>> {
    let read = |index| {
        let Grant { location, flags } = list.at(index)?;
        let mut all = [Access::None, Access::Read, Access::ReadWrite].into_iter();
        let access = all.find(|&access| access_flags(access) == flags);
        Ok((location.device()?, access.ok_or(Error::InvalidValue)?))
    };
    (0..count).map(read).collect()
}

/// Whether a set of handle types asks for sharing.
pub fn is_shareable(handle_types: u32) -> Result<bool> {
    match handle_types {
        0 | POSIX_FILE => Ok(handle_types == POSIX_FILE),
        // Programs try fabric handles first, and fall back on this error.
        ..=HANDLE_TYPES => Err(Error::NotSupported),
        _ => Err(Error::InvalidValue),
    }
}

/// Hands the program a descriptor, if that is the type of handle that it asks for.
pub fn export(
    out: Out<RawFd>,
    kind: u32,
    flags: u64,
    make: impl FnOnce() -> Result<OwnedFd>,
) -> Result {
    if flags != 0 || kind != POSIX_FILE {
        return Err(Error::InvalidValue);
    }
    out.required()?.set(make()?.into_raw_fd())
}

/// The descriptor that the program passes in a pointer's place.
pub fn descriptor(handle: Out<c_void>, kind: u32) -> Result<RawFd> {
    let is_file = is_shareable(kind)?;
    let file = RawFd::try_from(handle.number()).ok();
    file.filter(|_| is_file).ok_or(Error::InvalidValue)
}

/// `CUmemAllocationProp`. Compression is a wish, which programs read back to see if it was granted.
#[derive(Clone, Copy)]
#[repr(C)]
struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
    windows_metadata: usize,
    compression: u8,
    for_rdma: u8,
    usage: u16,
    reserved: [u8; 4],
}

exports!(
    #[since(10020 = "")]
    fn cuMemAddressReserve(
        start: Out<Address>,
        bytes: u64,
        alignment: u64,
        hint: Pointer,
        flags: u64,
    ) {
        no_flags(flags)?;
        (start.required()?).set(virtual_memory::reserve(bytes, alignment, hint.address())?)
    }

    #[since(10020 = "")]
    fn cuMemAddressFree(start: Pointer, bytes: u64) {
        virtual_memory::unreserve(start.address(), bytes)
    }

    #[since(10020 = "")]
    fn cuMemGetAllocationGranularity(bytes: Out<u64>, properties: In<Properties>, option: u32) {
        // Programs fill in no more than the location, or less.
        driver()?;
        properties.get()?;
        if option > RECOMMENDED {
            return Err(Error::InvalidValue);
        }
        bytes.set(GRANULE)
    }

    #[since(10020 = "")]
    fn cuMemCreate(out: Out<Handle<Physical>>, bytes: u64, properties: In<Properties>, flags: u64) {
        no_flags(flags)?;
        let properties = properties.get()?;
        let device = properties.location.device_for(properties.kind)?;
        if properties.usage != 0 || properties.for_rdma != 0 {
            return Err(log::unsupported(
                "memory for sparse arrays, decompression or RDMA",
            ));
        }
        let shareable = is_shareable(properties.handle_types)?;
        (out.required()?).set(Physical::create(device, bytes, shareable)?)
    }

    #[since(10020 = "")]
    fn cuMemRelease(handle: Handle<Physical>) {
        Physical::release(handle)
    }

    #[since(11000 = "")]
    fn cuMemRetainAllocationHandle(handle: Out<Handle<Physical>>, address: Pointer) {
        handle
            .required()?
            .set(Physical::retain_at(address.address())?)
    }

    #[since(10020 = "")]
    fn cuMemGetAllocationPropertiesFromHandle(out: Out<Properties>, handle: Handle<Physical>) {
        let physical = Physical::get(handle)?;
        out.set(Properties {
            kind: PINNED,
            handle_types: physical.shareable.into(),
            location: Location {
                kind: Location::DEVICE,
                id: physical.device().ordinal.0,
            },
            windows_metadata: 0,
            compression: 0,
            for_rdma: 0,
            usage: 0,
            reserved: [0; 4],
        })
    }

    #[since(10020 = "")]
    fn cuMemMap(start: Pointer, bytes: u64, offset: u64, handle: Handle<Physical>, flags: u64) {
        no_flags(flags)?;
        if offset != 0 {
            return Err(Error::NotSupported);
        }
        virtual_memory::map(start.address(), bytes, handle)
    }

    #[since(10020 = "")]
    fn cuMemUnmap(start: Pointer, bytes: u64) {
        virtual_memory::unmap(start.address(), bytes)
    }

    #[since(10020 = "")]
    fn cuMemSetAccess(start: Pointer, bytes: u64, list: In<Grant>, count: usize) {
        if count == 0 {
            return Err(Error::InvalidValue);
        }
        virtual_memory::set_access(start.address(), bytes, &grants(list, count)?)
    }

    #[since(10020 = "")]
    fn cuMemGetAccess(flags: Out<u64>, location: In<Location>, address: Pointer) {
        let access = virtual_memory::access(address.address(), location.get()?.device()?)?;
        flags.set(access_flags(access).into())
    }

    #[since(10020 = "")]
    fn cuMemExportToShareableHandle(
        out: Out<RawFd>,
        handle: Handle<Physical>,
        kind: u32,
        flags: u64,
    ) {
        export(out, kind, flags, || Physical::get(handle)?.export())
    }

    #[since(10020 = "")]
    fn cuMemImportFromShareableHandle(out: Out<Handle<Physical>>, file: Out<c_void>, kind: u32) {
        (out.required()?).set(Physical::import(descriptor(file, kind)?)?)
    }
);

pub fn no_flags(flags: u64) -> Result {
    (flags == 0).then_some(()).ok_or(Error::InvalidValue)
}
