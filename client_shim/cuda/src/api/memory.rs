//! Allocation, and what can be asked of a pointer.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use telewarp_shim::device::limits::ALIGNMENT;
use telewarp_shim::host::Pointer;
use telewarp_shim::memory::pool::{self, Pool};
use telewarp_shim::memory::{self, Allocation, Kind, host, virtual_memory};
use telewarp_shim::stream::Stream;
use telewarp_shim::{Address, Error, Handle, Result, context};

use super::virtual_memory::access_flags;
use crate::abi::{In, Out};
use crate::export::exports;

/// `CU_POINTER_ATTRIBUTE_SYNC_MEMOPS`, the only one that can be set.
const SYNC_MEMOPS: u32 = 6;

exports!(
    #[since(3020 = "_v2")]
    fn cuMemGetInfo(free: Out<u64>, total: Out<u64>) {
        let usage = memory::usage()?;
        free.offer(usage.0);
        total.offer(usage.1);
        Ok(())
    }

    #[since(3020 = "_v2")]
    fn cuMemAlloc(start: Out<Address>, bytes: u64) {
        let context = context::current()?;
        (start.required()?).set(memory::allocate(context, bytes, Kind::Device)?)
    }

    #[since(3020 = "_v2")]
    fn cuMemAllocPitch(start: Out<Address>, pitch: Out<u64>, width: u64, rows: u64, element: u32) {
        let context = context::current()?;
        if !matches!(element, 4 | 8 | 16) {
            return Err(Error::InvalidValue);
        }
        let row = (width.checked_next_multiple_of(ALIGNMENT)).ok_or(Error::OutOfMemory)?;
        pitch.set(row)?;
        let bytes = row.saturating_mul(rows);
        (start.required()?).set(memory::allocate(context, bytes, Kind::Device)?)
    }

    #[since(3020 = "_v2")]
    fn cuMemFree(start: Pointer) {
        unless_null(start, memory::free)
    }

    #[since(11020 = "")]
    #[per_thread("_ptsz", default)]
    fn cuMemAllocAsync(start: Out<Address>, bytes: u64, stream: Handle<Stream>) {
        let stream = default.or(stream)?;
        let pool = Pool::current_of(stream.context.device);
        start.required()?.set(pool.allocate(bytes, &stream)?)
    }

    #[since(11020 = "")]
    #[per_thread("_ptsz", default)]
    fn cuMemAllocFromPoolAsync(
        start: Out<Address>,
        bytes: u64,
        pool: Handle<Pool>,
        stream: Handle<Stream>,
    ) {
        (start.required()?).set(pool.get()?.allocate(bytes, &default.or(stream)?)?)
    }

    #[since(11020 = "")]
    #[per_thread("_ptsz", default)]
    fn cuMemFreeAsync(start: Pointer, stream: Handle<Stream>) {
        let stream = default.or(stream)?;
        unless_null(start, |start| pool::free(start, &stream))
    }

    #[since(3020 = "_v2")]
    fn cuMemAllocHost(start: Out<Address>, bytes: u64) {
        start.required()?.set(host::allocate(bytes, 0)?)
    }

    #[since(2020 = "")]
    fn cuMemHostAlloc(start: Out<Address>, bytes: u64, flags: u32) {
        start.required()?.set(host::allocate(bytes, flags)?)
    }

    #[since(2000 = "")]
    fn cuMemFreeHost(start: Pointer) {
        unless_null(start, |start| host::release(start, Kind::Pinned))
    }

    #[since(4000 = "", 6050 = "_v2")]
    fn cuMemHostRegister(start: Pointer, bytes: u64, flags: u32) {
        host::register(start, bytes, flags)
    }

    #[since(4000 = "")]
    fn cuMemHostUnregister(start: Pointer) {
        if !start.is_null() && Allocation::at(start.address())?.is_none() {
            return Err(Error::HostMemoryNotRegistered);
        }
        host::release(start.address(), Kind::Registered)
    }

    #[since(2030 = "")]
    fn cuMemHostGetFlags(flags: Out<u32>, pointer: Pointer) {
        let found = Some(known(pointer)?).filter(|found| !found.on_device() && !found.is_managed());
        flags.set(found.ok_or(Error::InvalidValue)?.flags)
    }

    #[since(3020 = "_v2")]
    fn cuMemGetAddressRange(start: Out<Address>, bytes: Out<u64>, pointer: Pointer) {
        let found = Allocation::at(pointer.address())?.ok_or(Error::NotFound)?;
        start.offer(found.start);
        bytes.offer(found.bytes);
        Ok(())
    }

    #[since(4000 = "")]
    fn cuPointerGetAttribute(value: Out<c_void>, attribute: u32, pointer: Pointer) {
        match describe(Some(&*known(pointer)?), attribute, pointer)? {
            // The memory has no address on that side.
            Value::Address(Address(0)) => Err(Error::InvalidValue),
            found => found.write(value),
        }
    }

    #[since(7000 = "")]
    fn cuPointerGetAttributes(count: u32, which: In<u32>, values: In<Out<c_void>>, at: Pointer) {
        let found = Allocation::at(at.address())?;
        (0..count as usize).try_for_each(|index| {
            describe(found.as_deref(), which.at(index)?, at)?.write(values.at(index)?)
        })
    }

    #[since(6000 = "")]
    fn cuPointerSetAttribute(value: In<u32>, attribute: u32, pointer: Pointer) {
        if attribute != SYNC_MEMOPS {
            return Err(Error::InvalidValue);
        }
        (known(pointer)?.synchronous).store(value.get()? != 0, Ordering::Relaxed);
        Ok(())
    }
);

fn unless_null(start: Pointer, free: impl FnOnce(Address) -> Result) -> Result {
    if start.is_null() {
        return context::current()?.worker.check();
    }
    free(start.address())
}

fn known(pointer: Pointer) -> Result<Arc<Allocation>> {
    Allocation::at(pointer.address())?.ok_or(Error::InvalidValue)
}

/// A pointer's attribute, by the type that the program has room for.
enum Value {
    /// A boolean, for which programs pass a `bool` or a zeroed `int`.
    Flag(bool),
    Narrow(i32),
    Wide(u64),
    Address(Address),
}

impl Value {
    fn write(self, out: Out<c_void>) -> Result {
        // SAFETY: `describe` picks the type that the API gives each attribute.
        unsafe {
            match self {
                Self::Flag(value) => out.cast().set(value),
                Self::Narrow(value) => out.cast().set(value),
                Self::Wide(value) | Self::Address(Address(value)) => out.cast().set(value),
            }
        }
    }
}

/// `CUpointer_attribute`. Memory that CUDA does not know has the defaults.
fn describe(found: Option<&Allocation>, attribute: u32, pointer: Pointer) -> Result<Value> {
    const HOST: i32 = 1;
    const DEVICE: i32 = 2;
    const NO_DEVICE: i32 = -2;
    const READ_WRITE: i32 = 3;
    const READ: i32 = 1;
    let (at, is_managed) = (pointer.address(), found.is_some_and(Allocation::is_managed));
    let on_device = is_managed || found.is_some_and(Allocation::on_device);
    let wide = |field: fn(&Allocation) -> u64| Value::Wide(found.map_or(0, field));
    let on_host = found.map_or(Some(pointer), |found| found.host_pointer(at));
    let pool = || Pool::of(found?.start);
    let mapped = || virtual_memory::facts(at);
    let device = || context::current().map(|context| context.device);
    Ok(match attribute {
        1 if found.is_some_and(|it| matches!(it.kind, Kind::Pooled | Kind::Mapped)) => {
            Value::Wide(0)
        }
        1 => wide(|found| found.context.handle().0),
        2 => Value::Narrow(found.map_or(0, |_| if on_device { DEVICE } else { HOST })),
        3 => Value::Address(found.map_or(Address(0), |found| found.device_address(at))),
        4 => Value::Address(on_host.map_or(Address(0), Pointer::address)),
        SYNC_MEMOPS => Value::Flag(found.is_some_and(|it| it.synchronous.load(Ordering::Relaxed))),
        7 | 20 => wide(|found| found.id), // BUFFER_ID, MEMORY_BLOCK_ID
        8 => Value::Narrow(is_managed.into()),
        9 => Value::Narrow(found.map_or(NO_DEVICE, |found| found.context.device.ordinal.0)),
        10 => Value::Flag(found.is_some_and(|it| it.kind == Kind::Device)), // capable of IPC
        15 => Value::Flag(false),                                           // capable of RDMA
        11 if let Some(it) = mapped() => Value::Wide(it.reservation.start.0),
        12 if let Some(it) = mapped() => Value::Wide(it.reservation.end.0 - it.reservation.start.0),
        11 | 19 => wide(|found| found.start.0),
        12 | 18 => wide(|found| found.bytes),
        21 => Value::Flag(false),           // IS_HW_DECOMPRESS_CAPABLE
        22 => Value::Narrow(-1),            // LOCALITY_DOMAIN_ORDINAL: none
        13 => Value::Flag(found.is_some()), // MAPPED
        14 if let Some(it) = mapped() => Value::Narrow(it.shareable.into()), // ALLOWED_HANDLE_TYPES
        14 => Value::Narrow(pool().is_some_and(|it| it.is_shareable()).into()),
        16 if let Some(it) = pool() => Value::Narrow(access_flags(it.access(device()?)) as i32),
        16 if mapped().is_some() => {
            Value::Narrow(access_flags(virtual_memory::access(at, device()?)?) as i32)
        }
        16 => {
            Value::Narrow(found.map_or(0, |it| if it.is_read_only() { READ } else { READ_WRITE }))
        }
        17 => Value::Wide(pool().map_or(0, |it| it.handle.0)), // MEMPOOL_HANDLE
        _ => return Err(Error::InvalidValue),
    })
}
