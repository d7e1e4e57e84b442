//! A little work whose result is known, to show that a device still does as it is told.

use telewarp_protocol::command::Access;
use telewarp_protocol::handle::Address;
use telewarp_protocol::{Failure, FailureKind};

use crate::{Backend, Rows};

/// Far from where Linux puts a new process's own mappings.
const START: Address = Address(0x2000_0000_0000);
const BYTES: u64 = 2 << 20;
const PATTERN: u32 = 0x5aa5_c33c;

/// Fills memory on each device, and reads it back. On a device that hangs, so does this.
pub(crate) fn devices<B: Backend>() -> Result<(), Failure> {
    let backend = B::open()?;
    (0..backend.devices().len() as u32).try_for_each(|device| check(&backend, device))
}

fn check(backend: &impl Backend, device: u32) -> Result<(), Failure> {
    let start = START.offset(u64::from(device) * BYTES);
    backend.reserve(start..start.offset(BYTES))?;
    let memory = backend.allocate(device, BYTES)?;
    let _mapping = backend.map(&memory, start..start.offset(BYTES), Access::ReadWrite)?;
    let mut copy = backend.pin(BYTES as usize)?;
    let stream = backend.create_stream(device, 0)?;
    backend.fill(&stream, Rows::single(start, BYTES), PATTERN, 4)?;
    backend.begin_copy_out(&stream, &mut copy, start, BYTES as usize)?;
    backend.synchronize_stream(&stream)?;
    let is_right = copy.chunks(4).all(|word| word == PATTERN.to_le_bytes());
    let wrong = || FailureKind::INTERNAL.because("its memory does not hold what was written");
    is_right.then_some(()).ok_or_else(wrong)
}
