//! Moves data between registers and host addresses that have been checked.
//!
//! Kernels may race, as they may on the hardware. Memory is therefore touched only through raw
//! pointers, and a lane's access of up to eight bytes is one access of the host.

use std::sync::atomic::{Ordering, fence};

use super::{Format, Operation, Transfer};
use crate::FaultKind;
use crate::isa::Operand;
use crate::lanes::{self, LANES, Lanes};
use crate::wave::{Context, Wave};

/// Lanes that one of the host's vectors holds.
const RUN: usize = 8;

type Addresses = [u64; LANES];

/// Lets a volatile access be unaligned.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

impl Transfer {
    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave, context: &mut Context<'_>) -> Result<(), FaultKind> {
        let exec = wave.exec();
        if exec == 0 {
            return Ok(());
        }
        // Both addresses come first, because a load may overwrite its own address register.
        let slots = 1 + usize::from(self.second.is_some());
        for slot in 0..slots {
            let offset = self.second.filter(|_| slot == 1).unwrap_or(self.offset);
            self.locate(wave, context, slot, offset)?;
        }
        for (slot, addresses) in context.buffers.addresses[..slots].iter().enumerate() {
            let destination = self.destination + (slot as u32 * self.operation.dwords()) as u16;
            match self.operation {
                Operation::Load(format) => {
                    let registers = &mut wave.vector.0[destination.into()..];
                    // SAFETY: `locate` checked the active lanes' addresses for this operation.
                    unsafe { load(format, registers, addresses, exec) }
                }
                Operation::Store(format) => {
                    let registers = &wave.vector.0[self.data[slot].into()..];
                    // SAFETY: as for loads.
                    unsafe { store(format, registers, addresses, exec) }
                    if self.coherent {
                        // The host would otherwise let a later load overtake the store.
                        fence(Ordering::SeqCst);
                    }
                }
                Operation::Atomic {
                    update,
                    bytes,
                    returns,
                } => {
                    for lane in lanes::active(exec) {
                        let operands = self.data.map(|data| wave.lane(Operand::Vector(data), lane));
                        // SAFETY: as for loads.
                        let old = unsafe { update.apply(addresses[lane], bytes, operands)? };
                        for dword in 0..if returns { u16::from(bytes / 4) } else { 0 } {
                            wave.lanes_mut(destination + dword)[lane] =
                                (old >> (32 * dword)) as u32;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// # Safety
///
/// The addresses of the lanes in `exec` must be valid for reading `format.bytes` bytes.
#[inline(always)]
unsafe fn load(format: Format, registers: &mut [Lanes], addresses: &Addresses, exec: u64) {
    // SAFETY: every arm reads as many bytes as the format has, in active lanes only.
    unsafe {
        match format.bytes {
            4 => load_dwords::<1>(registers, addresses, exec),
            8 => load_dwords::<2>(registers, addresses, exec),
            12 => load_dwords::<3>(registers, addresses, exec),
            16 => load_dwords::<4>(registers, addresses, exec),
            _ => {
                for lane in lanes::active(exec) {
                    let value = match (format.bytes, format.signed) {
                        (1, false) => read::<u8>(addresses[lane]).into(),
                        (1, true) => read::<i8>(addresses[lane]) as u32,
                        (_, false) => read::<u16>(addresses[lane]).into(),
                        (_, true) => read::<i16>(addresses[lane]) as u32,
                    };
                    // With ECC on, as it is on an MI300X, a `d16` load clears the other half.
                    registers[0][lane] = format.half.map_or(value, |at| (value & 0xffff) << at);
                }
            }
        }
    }
}

/// # Safety
///
/// The addresses of the lanes in `exec` must be valid for reading `N` dwords.
#[inline(always)]
unsafe fn load_dwords<const N: usize>(registers: &mut [Lanes], addresses: &Addresses, exec: u64) {
    let registers = &mut registers[..N];
    for (run, addresses) in addresses.as_chunks::<RUN>().0.iter().enumerate() {
        let (first, active) = (run * RUN, (exec >> (run * RUN)) as u8);
        if active == u8::MAX && N == 1 && is_strided(addresses, 4) {
            // SAFETY: these are exactly the bytes of the run's lanes, which are all active.
            let values = unsafe { (addresses[0] as *const [u32; RUN]).read_unaligned() };
            registers[0][first..][..RUN].copy_from_slice(&values);
        } else if active == u8::MAX && is_strided(addresses, 0) {
            // SAFETY: the run's first lane is active.
            let values = unsafe { read_dwords::<N>(addresses[0]) };
            for n in 0..N {
                registers[n][first..][..RUN].fill(values[n]);
            }
        } else {
            for lane in (0..RUN).filter(|lane| active >> lane & 1 != 0) {
                // SAFETY: the lane is active.
                let values = unsafe { read_dwords::<N>(addresses[lane]) };
                for n in 0..N {
                    registers[n][first + lane] = values[n];
                }
            }
        }
    }
}

#[inline(always)]
fn is_strided(addresses: &[u64; RUN], stride: u64) -> bool {
    let expected: [u64; RUN] = std::array::from_fn(|n| addresses[0] + n as u64 * stride);
    *addresses == expected
}

/// # Safety
///
/// The addresses of the lanes in `exec` must be valid for writing `format.bytes` bytes.
#[inline(always)]
unsafe fn store(format: Format, registers: &[Lanes], addresses: &Addresses, exec: u64) {
    let shift = format.half.unwrap_or(0);
    let pair = |n: usize, lane: usize| {
        u64::from(registers[n][lane]) | u64::from(registers[n + 1][lane]) << 32
    };
    let active = lanes::active(exec).map(|lane| (lane, addresses[lane]));
    // SAFETY: every arm writes as many bytes as the format has, in active lanes only.
    unsafe {
        match format.bytes {
            1 => active.for_each(|(lane, at)| write(at, (registers[0][lane] >> shift) as u8)),
            2 => active.for_each(|(lane, at)| write(at, (registers[0][lane] >> shift) as u16)),
            4 => active.for_each(|(lane, at)| write(at, registers[0][lane])),
            8 => active.for_each(|(lane, at)| write(at, pair(0, lane))),
            12 => active.for_each(|(lane, at)| {
                write(at, pair(0, lane));
                write(at + 8, registers[2][lane]);
            }),
            _ => active.for_each(|(lane, at)| {
                write(at, pair(0, lane));
                write(at + 8, pair(2, lane));
            }),
        }
    }
}

/// # Safety
///
/// `address` must be valid for reading `N` dwords.
#[inline(always)]
unsafe fn read_dwords<const N: usize>(address: u64) -> [u32; N] {
    let mut dwords = [0; N];
    for (n, chunk) in dwords.chunks_mut(2).enumerate() {
        let address = address + 8 * n as u64;
        if let [low, high] = chunk {
            // SAFETY: both dwords are among the `N`.
            let pair = unsafe { read::<u64>(address) };
            (*low, *high) = (pair as u32, (pair >> 32) as u32);
        } else {
            // SAFETY: this is the last of the `N`.
            chunk[0] = unsafe { read(address) };
        }
    }
    dwords
}

/// # Safety
///
/// `address` must be valid for reading a `T`, which must be an integer.
#[inline(always)]
unsafe fn read<T: Copy>(address: u64) -> T {
    // SAFETY: the caller's promise; the pointee needs no alignment.
    unsafe { (address as *const Unaligned<T>).read_volatile().0 }
}

/// # Safety
///
/// `address` must be valid for writing a `T`.
#[inline(always)]
unsafe fn write<T: Copy>(address: u64, value: T) {
    // SAFETY: the caller's promise; the pointee needs no alignment.
    unsafe { (address as *mut Unaligned<T>).write_volatile(Unaligned(value)) }
}
