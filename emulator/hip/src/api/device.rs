//! Choosing and describing devices, their limits, and peer access.

use std::ffi::{c_char, c_int, c_uint};

use super::properties::{NAME, Properties, uuid};
use super::{Out, Status, answer, call, offer};
use crate::error::{Error, Result, require, valid};
use crate::runtime::Runtime;

const LIMIT_STACK_SIZE: c_uint = 0;

/// ROCr's number for a kind of link, and the hops that it takes. PCIe goes by way of the host.
const XGMI_LINK: (u32, u32) = (4, 1);
const PCIE_LINK: (u32, u32) = (2, 2);

/// Writes as much of `text` as fits in `capacity` bytes, with a terminator.
///
/// # Safety
///
/// `buffer` must be null or have that capacity.
unsafe fn write_text(buffer: *mut c_char, capacity: c_int, text: &str) -> Result {
    valid(!buffer.is_null() && capacity > 0)?;
    let len = text.len().min(capacity as usize - 1);
    // SAFETY: `len + 1` is at most the capacity.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr().cast(), len);
        buffer.add(len).write(0);
    }
    Ok(())
}

fn set_peer_access(hip: &Runtime, peer: c_int, enabled: bool, if_unchanged: Error) -> Result {
    let (device, peer) = (hip.current(), hip.device(peer)?);
    require(device.id != peer.id, Error::InvalidDevice)?;
    require(
        hip.memory.set_peer_access(device, peer, enabled),
        if_unchanged,
    )
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDeviceCount(mut count: Out<c_int>) -> Status {
    // With no device the call fails, and still answers.
    offer(count.as_deref_mut(), 0);
    answer(count, |hip| Ok(hip.devices.len() as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDevice(ordinal: Out<c_int>) -> Status {
    answer(ordinal, |hip| Ok(hip.current().id as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn hipSetDevice(ordinal: c_int) -> Status {
    call(|hip| hip.set_current(ordinal))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGet(device: Out<c_int>, ordinal: c_int) -> Status {
    answer(device, |hip| hip.device(ordinal).map(|_| ordinal))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceSynchronize() -> Status {
    call(|hip| {
        hip.current().streams.synchronize();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDevicePropertiesR0600(properties: Out<Properties>, device: c_int) -> Status {
    answer(properties, |hip| hip.device(device).map(Properties::of))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetAttribute(value: Out<c_int>, attribute: c_uint, device: c_int) -> Status {
    answer(value, |hip| {
        Properties::of(hip.device(device)?).attribute(attribute)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipDeviceGetName(name: *mut c_char, capacity: c_int, device: c_int) -> Status {
    call(|hip| {
        hip.device(device)?;
        // SAFETY: the caller states the buffer's capacity.
        unsafe { write_text(name, capacity, NAME) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipDeviceGetPCIBusId(
    id: *mut c_char,
    capacity: c_int,
    device: c_int,
) -> Status {
    call(|hip| {
        let text = format!("0000:{:02x}:00.0", hip.device(device)?.pci_bus());
        // SAFETY: the caller states the buffer's capacity.
        unsafe { write_text(id, capacity, &text) }?;
        valid(text.len() < capacity as usize)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetUuid(out: Out<[u8; 16]>, device: c_int) -> Status {
    answer(out, |hip| hip.device(device).map(uuid))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceTotalMem(bytes: Out<u64>, device: c_int) -> Status {
    answer(bytes, |hip| Ok(hip.device(device)?.total_memory))
}

#[unsafe(no_mangle)]
extern "C" fn hipMemGetInfo(free: Out<u64>, total: Out<u64>) -> Status {
    call(|hip| {
        offer(free, hip.current().free_memory());
        offer(total, hip.current().total_memory);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetLimit(value: Out<usize>, limit: c_uint) -> Status {
    answer(value, |hip| {
        require(limit == LIMIT_STACK_SIZE, Error::UnsupportedLimit)?;
        Ok(hip.current().stack_bytes() as usize)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceSetLimit(limit: c_uint, value: usize) -> Status {
    call(|hip| {
        require(limit == LIMIT_STACK_SIZE, Error::UnsupportedLimit)?;
        hip.current().set_stack_bytes(value)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceCanAccessPeer(can: Out<c_int>, device: c_int, peer: c_int) -> Status {
    answer(can, |hip| {
        Ok((hip.device(device)?.id != hip.device(peer)?.id).into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipExtGetLinkTypeAndHopCount(
    device: c_int,
    peer: c_int,
    kind: Out<u32>,
    hops: Out<u32>,
) -> Status {
    call(|hip| {
        valid(kind.is_some() && hops.is_some() && device != peer && device.min(peer) >= 0)?;
        let is_linked = hip.device(device)?.hive == hip.device(peer)?.hive;
        let link = if is_linked { XGMI_LINK } else { PCIE_LINK };
        offer(kind, link.0);
        offer(hops, link.1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint) -> Status {
    call(|hip| {
        valid(flags == 0)?;
        set_peer_access(hip, peer, true, Error::PeerAccessAlreadyEnabled)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceDisablePeerAccess(peer: c_int) -> Status {
    call(|hip| set_peer_access(hip, peer, false, Error::PeerAccessNotEnabled))
}
