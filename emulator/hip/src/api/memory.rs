//! Allocating device memory, and pinning host memory.

use std::ffi::c_uint;

use telewarp_gfx942::Access;

use super::{Out, Status, answer, call};
use crate::error::valid;
use crate::memory::{Address, Span};

/// `hipHostMallocCoherent` and `hipHostMallocNonCoherent`.
const BOTH_COHERENCES: c_uint = 0xc000_0000;
const REGISTER_READ_ONLY: c_uint = 8;
const REGISTER_FLAGS: c_uint = 15;

#[unsafe(no_mangle)]
extern "C" fn hipMalloc(address: Out<Address>, len: u64) -> Status {
    answer(address, |hip| hip.memory.allocate(hip.current(), len))
}

#[unsafe(no_mangle)]
extern "C" fn hipFree(address: Address) -> Status {
    call(|hip| hip.memory.free(address))
}

#[unsafe(no_mangle)]
extern "C" fn hipHostMalloc(address: Out<Address>, len: u64, flags: c_uint) -> Status {
    answer(address, |hip| {
        valid(flags & BOTH_COHERENCES != BOTH_COHERENCES)?;
        hip.memory.allocate_pinned(hip.current(), len)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipHostFree(address: Address) -> Status {
    hipFree(address)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipHostRegister(start: Address, len: u64, flags: c_uint) -> Status {
    call(|hip| {
        valid(flags & !REGISTER_FLAGS == 0)?;
        let access = match flags & REGISTER_READ_ONLY {
            0 => Access::ReadWrite,
            _ => Access::Read,
        };
        hip.memory
            .register(hip.current(), Span::new(start, len), access)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipHostUnregister(start: Address) -> Status {
    call(|hip| hip.memory.unregister(start))
}

#[unsafe(no_mangle)]
extern "C" fn hipHostGetDevicePointer(
    device: Out<Address>,
    host: Address,
    flags: c_uint,
) -> Status {
    answer(device, |hip| {
        valid(flags == 0 && hip.memory.knows(host)).map(|()| host)
    })
}
