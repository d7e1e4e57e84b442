//! Moves data between registers and host addresses that have been checked.
//!
//! Kernels may race, as they may on the hardware. Memory is therefore touched only through raw
//! pointers, and a lane's access of up to eight bytes is one access of the host.

use std::sync::atomic::{Ordering, fence};

use super::address::Window;
use super::atomic::Update;
use super::{Format, Operation, Segment, Transfer};
use crate::FaultKind;
use crate::isa::Operand;
use crate::lanes::{self, LANES, Lanes, RUN};
use crate::wave::{Context, Wave};

/// Lets a volatile access be unaligned.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

impl Transfer {
    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave, context: &mut Context<'_>) -> Result<(), FaultKind> {
        let mut waiting = wave.exec();
        while waiting != 0 {
            let window = self.locate(wave, context, waiting)?;
            waiting &= !window.lanes;
            let offsets = &context.buffers.offsets;
            let stride = if window.lanes == u64::MAX && self.operation.profits_from_stride() {
                lanes::stride(offsets)
            } else {
                None
            };
            for slot in 0..1 + usize::from(self.pair.is_some()) {
                let start = window.start + self.pair.map_or(0, |pair| pair[slot].into());
                let places = Places {
                    window: Window { start, ..window },
                    offsets,
                    stride,
                };
                // SAFETY: `locate` checked the window's lanes for both slots of this operation.
                unsafe { self.transfer(wave, slot, places)? };
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The places must be valid for this operation.
    #[inline(always)]
    unsafe fn transfer(
        &self,
        wave: &mut Wave,
        slot: usize,
        places: Places<'_>,
    ) -> Result<(), FaultKind> {
        let destination = self.destination + (slot as u32 * self.operation.dwords()) as u16;
        match self.operation {
            // SAFETY: the caller's promise.
            Operation::Load(format) => unsafe {
                load(format, &mut wave.vector.0[destination.into()..], places)
            },
            Operation::Store(format) => {
                // SAFETY: the caller's promise.
                unsafe { store(format, &wave.vector.0[self.data[slot].into()..], places) }
                if self.coherent {
                    // The host would otherwise let a later load overtake the store.
                    fence(Ordering::SeqCst);
                }
            }
            // SAFETY: the caller's promise.
            Operation::Atomic { update, .. } => unsafe {
                self.update(update, wave, destination, places)?;
            },
        }
        Ok(())
    }

    /// Kept out of the interpreter's loop.
    ///
    /// # Safety
    ///
    /// The places must be valid for this atomic operation.
    #[inline(never)]
    unsafe fn update(
        &self,
        update: Update,
        wave: &mut Wave,
        destination: u16,
        places: Places<'_>,
    ) -> Result<(), FaultKind> {
        let bytes = self.operation.bytes() as u8;
        let returned = if self.operation.returns() {
            bytes / 4
        } else {
            0
        };
        // One host thread runs all of a workgroup, so nothing races for its LDS.
        let contended = self.segment != Segment::Lds;
        for (lane, address) in places.each() {
            let operands = self.data.map(|data| wave.lane(Operand::Vector(data), lane));
            // SAFETY: the caller's promise.
            let old = unsafe { update.apply(address, bytes, operands, contended)? };
            for dword in 0..returned.into() {
                wave.lanes_mut(destination + dword)[lane] = (old >> (32 * dword)) as u32;
            }
        }
        Ok(())
    }
}

/// The host addresses of a window's lanes.
#[derive(Clone, Copy)]
struct Places<'a> {
    window: Window,
    offsets: &'a Lanes,
    /// If the window has all lanes, and within every run they are this many bytes apart.
    stride: Option<u32>,
}

impl Places<'_> {
    #[inline(always)]
    fn address(self, lane: usize) -> u64 {
        self.window.start + u64::from(self.offsets[lane])
    }

    #[inline(always)]
    fn each(self) -> impl Iterator<Item = (usize, u64)> {
        lanes::active(self.window.lanes).map(move |lane| (lane, self.address(lane)))
    }

    /// As [`Self::each`], but unrolled for a whole wave.
    #[inline(always)]
    fn visit(self, mut visit: impl FnMut(usize, u64)) {
        if self.window.lanes == u64::MAX {
            for lane in 0..LANES {
                visit(lane, self.address(lane));
            }
        } else {
            for (lane, address) in self.each() {
                visit(lane, address);
            }
        }
    }
}

/// # Safety
///
/// The places must be valid for reading `format.bytes` bytes.
#[inline(always)]
unsafe fn load(format: Format, registers: &mut [Lanes], places: Places<'_>) {
    // SAFETY: every arm reads as many bytes as the format has, in the window's lanes only.
    unsafe {
        match format.bytes {
            4 => load_dwords::<1>(registers, places),
            8 => load_dwords::<2>(registers, places),
            12 => load_dwords::<3>(registers, places),
            16 => load_dwords::<4>(registers, places),
            1 if format.signed => load_part::<i8>(format, &mut registers[0], places),
            1 => load_part::<u8>(format, &mut registers[0], places),
            _ if format.signed => load_part::<i16>(format, &mut registers[0], places),
            _ => load_part::<u16>(format, &mut registers[0], places),
        }
    }
}

/// # Safety
///
/// The places must be valid for reading a `T`, which must be an integer.
#[inline(always)]
unsafe fn load_part<T: Copy + Into<i32>>(format: Format, register: &mut Lanes, places: Places<'_>) {
    // With ECC on, as it is on an MI300X, a `d16` load clears the other half.
    let (mask, shift) = format.half.map_or((u32::MAX, 0), |at| (0xffff, at));
    places.visit(|lane, address| {
        // SAFETY: the caller's promise.
        register[lane] = (unsafe { read::<T>(address) }.into() as u32 & mask) << shift;
    });
}

/// # Safety
///
/// The places must be valid for reading `N` dwords.
#[inline(always)]
unsafe fn load_dwords<const N: usize>(registers: &mut [Lanes], places: Places<'_>) {
    let registers = &mut registers[..N];
    let mut fetch = |lane: usize, address: u64| {
        // SAFETY: this is called only with addresses of the window's lanes.
        let values = unsafe { read_dwords::<N>(address) };
        (0..N).for_each(|n| registers[n][lane] = values[n]);
    };
    // The regular cases load all before they store any, so that no load waits on a store.
    match places.stride {
        Some(4) if N == 1 => {
            let mut values = [[0; RUN]; LANES / RUN];
            for (run, values) in values.iter_mut().enumerate() {
                // SAFETY: these are exactly the bytes of the run's lanes.
                *values =
                    unsafe { (places.address(run * RUN) as *const [u32; RUN]).read_unaligned() };
            }
            registers[0].copy_from_slice(values.as_flattened());
        }
        Some(0) => {
            let mut values = [[0; N]; LANES / RUN];
            for (run, values) in values.iter_mut().enumerate() {
                // SAFETY: the window has all lanes.
                *values = unsafe { read_dwords(places.address(run * RUN)) };
            }
            for (n, register) in registers.iter_mut().enumerate() {
                for (run, values) in register.as_chunks_mut().0.iter_mut().zip(values) {
                    *run = [values[n]; RUN];
                }
            }
        }
        _ if N > 1 && places.window.lanes == u64::MAX => {
            for quad in 0..LANES / 4 {
                let mut rows = [[0; 4]; 4];
                for (lane, row) in (4 * quad..).zip(&mut rows) {
                    // SAFETY: the window has all lanes.
                    *row = unsafe { read_padded::<N>(places.address(lane)) };
                }
                for (register, column) in registers.iter_mut().zip(lanes::transpose(rows)) {
                    register.as_chunks_mut().0[quad] = column;
                }
            }
        }
        _ => places.visit(&mut fetch),
    }
}

/// # Safety
///
/// The places must be valid for writing `format.bytes` bytes.
#[inline(always)]
unsafe fn store(format: Format, registers: &[Lanes], places: Places<'_>) {
    let (shift, low) = (format.half.unwrap_or(0), &registers[0]);
    let pair = |n: usize, lane: usize| {
        u64::from(registers[n][lane]) | u64::from(registers[n + 1][lane]) << 32
    };
    // SAFETY: every arm writes as many bytes as the format has, in the window's lanes only.
    unsafe {
        match format.bytes {
            1 => places.visit(|lane, at| write(at, (low[lane] >> shift) as u8)),
            2 => places.visit(|lane, at| write(at, (low[lane] >> shift) as u16)),
            4 if places.stride == Some(4) => {
                for (run, values) in low.as_chunks::<RUN>().0.iter().enumerate() {
                    (places.address(run * RUN) as *mut [u32; RUN]).write_unaligned(*values);
                }
            }
            4 => places.visit(|lane, at| write(at, low[lane])),
            8 => places.visit(|lane, at| write(at, pair(0, lane))),
            12 => places.each().for_each(|(lane, at)| {
                write(at, pair(0, lane));
                write(at + 8, registers[2][lane]);
            }),
            _ if places.window.lanes == u64::MAX => {
                for quad in 0..LANES / 4 {
                    let columns = std::array::from_fn(|n| registers[n].as_chunks().0[quad]);
                    for (lane, row) in (4 * quad..).zip(lanes::transpose(columns)) {
                        (places.address(lane) as *mut [u32; 4]).write_unaligned(row);
                    }
                }
            }
            _ => places.each().for_each(|(lane, at)| {
                write(at, pair(0, lane));
                write(at + 8, pair(2, lane));
            }),
        }
    }
}

/// `N` dwords and then zeros.
///
/// # Safety
///
/// `address` must be valid for reading `N` dwords.
#[inline(always)]
unsafe fn read_padded<const N: usize>(address: u64) -> [u32; 4] {
    // SAFETY: the caller's promise.
    unsafe {
        if N == 4 {
            return (address as *const [u32; 4]).read_unaligned();
        }
        let mut dwords = [0; 4];
        dwords[..N].copy_from_slice(&read_dwords::<N>(address));
        dwords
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
