//! Stream-ordered pools.

use std::ffi::c_void;
use std::os::fd::RawFd;

use telewarp_shim::device::Ordinal;
use telewarp_shim::host::Pointer;
use telewarp_shim::memory::ipc::Ticket;
use telewarp_shim::memory::pool::{Policy, Pool};
use telewarp_shim::{Address, Error, Handle, Result, log};

use super::virtual_memory::{
    Grant, Location, PINNED, access_flags, descriptor, export, grants, is_shareable, no_flags,
};
use crate::abi::{In, Out};
use crate::export::exports;

/// `CUmemPool_attribute`.
const FOLLOW_EVENTS: u32 = 1;
const OPPORTUNISTIC: u32 = 2;
const INTERNAL_DEPENDENCIES: u32 = 3;
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED: u32 = 5;
const RESERVED_HIGH: u32 = 6;
const USED: u32 = 7;
const USED_HIGH: u32 = 8;
const ALLOCATION_TYPE: u32 = 9;
const HANDLE_TYPES: u32 = 10;
const LOCATION_ID: u32 = 11;
const LOCATION_TYPE: u32 = 12;
const MOST_BYTES: u32 = 13;
const DECOMPRESSION: u32 = 14;
const LOCALITY_DOMAIN: u32 = 15;

/// The start of `CUmemPoolProps`; the rest is reserved.
#[derive(Clone, Copy)]
#[repr(C)]
struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
    windows_security: usize,
    most_bytes: u64,
    usage: u16,
    for_rdma: u8,
}

type New = Out<Handle<Pool>>;

exports!(
    #[since(11020 = "")]
    fn cuMemPoolCreate(pool: New, properties: In<Properties>) {
        let properties = properties.get()?;
        let device = properties.location.device_for(properties.kind)?;
        if properties.usage != 0 || properties.for_rdma != 0 {
            return Err(log::unsupported("a pool for decompression or RDMA"));
        }
        let shareable = is_shareable(properties.handle_types)?;
        (pool.required()?).set(Pool::create(device, properties.most_bytes, shareable)?.handle)
    }

    #[since(11020 = "")]
    fn cuMemPoolDestroy(pool: Handle<Pool>) {
        Pool::destroy(pool)
    }

    #[since(11020 = "")]
    fn cuDeviceGetDefaultMemPool(pool: New, device: Ordinal) {
        pool.set(Pool::default_of(device.get()?).handle)
    }

    #[since(11020 = "")]
    fn cuDeviceGetMemPool(pool: New, device: Ordinal) {
        pool.set(Pool::current_of(device.get()?).handle)
    }

    #[since(11020 = "")]
    fn cuDeviceSetMemPool(device: Ordinal, pool: Handle<Pool>) {
        pool.get()?.make_current(device.get()?)
    }

    #[since(13000 = "")]
    fn cuMemGetDefaultMemPool(pool: New, location: In<Location>, kind: u32) {
        pool.set(Pool::default_of(location.get()?.device_for(kind)?).handle)
    }

    #[since(13000 = "")]
    fn cuMemGetMemPool(pool: New, location: In<Location>, kind: u32) {
        pool.set(Pool::current_of(location.get()?.device_for(kind)?).handle)
    }

    #[since(13000 = "")]
    fn cuMemSetMemPool(location: In<Location>, kind: u32, pool: Handle<Pool>) {
        pool.get()?.make_current(location.get()?.device_for(kind)?)
    }

    #[since(11020 = "")]
    fn cuMemPoolTrimTo(pool: Handle<Pool>, keep: u64) {
        pool.get().map(|pool| pool.trim(keep))
    }

    #[since(11020 = "")]
    fn cuMemPoolSetAttribute(pool: Handle<Pool>, attribute: u32, value: In<u32>) {
        set_attribute(&*pool.get()?, attribute, value)
    }

    #[since(11020 = "")]
    fn cuMemPoolGetAttribute(pool: Handle<Pool>, attribute: u32, value: Out<u32>) {
        let (number, words) = get_attribute(&*pool.get()?, attribute)?;
        value.set_all(words, [number as u32, (number >> u32::BITS) as u32])
    }

    #[since(11020 = "")]
    fn cuMemPoolSetAccess(pool: Handle<Pool>, list: In<Grant>, count: usize) {
        pool.get()?.set_access(&grants(list, count)?)
    }

    #[since(11020 = "")]
    fn cuMemPoolGetAccess(flags: Out<u32>, pool: Handle<Pool>, location: In<Location>) {
        flags.set(access_flags(pool.get()?.access(location.get()?.device()?)))
    }

    #[since(11020 = "")]
    fn cuMemPoolExportToShareableHandle(
        out: Out<RawFd>,
        pool: Handle<Pool>,
        kind: u32,
        flags: u64,
    ) {
        export(out, kind, flags, || pool.get()?.export())
    }

    #[since(11020 = "")]
    fn cuMemPoolImportFromShareableHandle(pool: New, file: Out<c_void>, kind: u32, flags: u64) {
        no_flags(flags)?;
        (pool.required()?).set(Pool::import(descriptor(file, kind)?)?.handle)
    }

    #[since(11020 = "")]
    fn cuMemPoolExportPointer(ticket: Out<Ticket>, address: Pointer) {
        ticket
            .required()?
            .set(Pool::export_pointer(address.address())?)
    }

    #[since(11020 = "")]
    fn cuMemPoolImportPointer(start: Out<Address>, pool: Handle<Pool>, ticket: In<Ticket>) {
        (start.required()?).set(pool.get()?.import_pointer(ticket.get()?)?)
    }
);

fn switch(policy: &mut Policy, attribute: u32) -> &mut bool {
    match attribute {
        FOLLOW_EVENTS => &mut policy.may_follow_events,
        OPPORTUNISTIC => &mut policy.opportunistic,
        _ => &mut policy.may_add_waits,
    }
}

/// An attribute's value, and how many 32-bit words the program has room for.
fn get_attribute(pool: &Pool, attribute: u32) -> Result<(u64, usize)> {
    let (narrow, wide) = (|value: u32| (value.into(), 1), |value: u64| (value, 2));
    let mut policy = pool.with_policy(|policy| *policy);
    let (used, reserved) = pool.with_gauges(|used, reserved| (*used, *reserved));
    Ok(match attribute {
        FOLLOW_EVENTS..=INTERNAL_DEPENDENCIES => narrow((*switch(&mut policy, attribute)).into()),
        RELEASE_THRESHOLD => wide(policy.threshold),
        RESERVED => wide(reserved.now),
        RESERVED_HIGH => wide(reserved.high),
        USED => wide(used.now),
        USED_HIGH => wide(used.high),
        ALLOCATION_TYPE => narrow(PINNED),
        HANDLE_TYPES => narrow(pool.is_shareable().into()),
        LOCATION_ID => narrow(pool.device.ordinal.0 as u32),
        LOCATION_TYPE => narrow(Location::DEVICE),
        MOST_BYTES => wide(pool.most_bytes),
        DECOMPRESSION => narrow(0),
        LOCALITY_DOMAIN => narrow(-1i32 as u32),
        _ => return Err(Error::InvalidValue),
    })
}

fn set_attribute(pool: &Pool, attribute: u32, value: In<u32>) -> Result {
    let low = value.get()?;
    let wide = || Ok::<_, Error>(u64::from(value.at(1)?) << u32::BITS | u64::from(low));
    match attribute {
        FOLLOW_EVENTS..=INTERNAL_DEPENDENCIES => {
            pool.with_policy(|policy| *switch(policy, attribute) = low != 0);
        }
        RELEASE_THRESHOLD => {
            let threshold = wide()?;
            pool.with_policy(|policy| policy.threshold = threshold);
        }
        RESERVED_HIGH if wide()? == 0 => pool.with_gauges(|_, it| it.high = it.now),
        USED_HIGH if wide()? == 0 => pool.with_gauges(|it, _| it.high = it.now),
        _ => return Err(Error::InvalidValue),
    }
    Ok(())
}
