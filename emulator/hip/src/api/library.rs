//! The one export that HIP does not have: how the emulator's BLAS libraries put work in a stream.
//!
//! ROCm's libraries launch kernels. The emulator's compute on the host, so they need a kernel's
//! place in the stream and its view of memory. `emulator/blas` is the other end.

use telewarp_gfx942::Access;

use super::{Status, call};
use crate::device::Device;
use crate::handle::Handle;
use crate::memory::{Address, View, Viewer};
use crate::queue::Command;
use crate::stream::Stream;

/// The memory that a library's work can reach. The library knows the first field only.
#[repr(C)]
struct Reach<'a> {
    require: extern "C" fn(reach: &Reach, start: Address, end: Address, write: bool),
    device: &'a Device,
    view: &'a View,
}

/// Returns only if the device has the access to every byte from `start` to `end`.
extern "C" fn require(reach: &Reach, start: Address, end: Address, write: bool) {
    let access = match write {
        true => Access::ReadWrite,
        false => Access::Read,
    };
    let mut at = start;
    while let Some(found) = (reach.view.space).find(&(at.0..(at + 1).0), access) {
        at = Address(found.start) + found.len;
        if at >= end {
            return;
        }
    }
    crate::abort::operand_fault(reach.device, reach.view, at)
}

#[unsafe(no_mangle)]
extern "C" fn telewarpEmulatorSubmit(
    stream: Handle<Stream>,
    run: extern "C" fn(work: Address, reach: &Reach),
    work: Address,
) -> Status {
    call(|hip| {
        let stream = hip.stream(stream)?;
        let device = stream.device;
        stream.submit(Command::device(move || {
            let view = &hip.memory.view(Viewer::Kernels(device.id));
            let reach = Reach {
                require,
                device,
                view,
            };
            run(work, &reach);
        }));
        Ok(())
    })
}
