//! The tables and decoders of the memory encodings.

use super::Operation::{Atomic, Load, Store};
use super::atomic::Update::{self, *};
use super::{Format, Operation, ScalarLoad, Segment, Transfer};
use crate::isa::control::Control;
use crate::isa::vector::CrossLane;
use crate::isa::{Decoder, Form, Operand, Type};
use crate::{CLOCK_HZ, REALTIME_HZ};

/// In FLAT's field for a scalar base: there is none.
const NO_BASE: u32 = 0x7f;

const fn bytes(bytes: u8) -> Format {
    Format {
        bytes,
        signed: false,
        half: None,
    }
}

impl Format {
    const fn signed(self) -> Self {
        Self {
            signed: true,
            ..self
        }
    }

    const fn low(self) -> Self {
        Self {
            half: Some(0),
            ..self
        }
    }

    const fn high(self) -> Self {
        Self {
            half: Some(16),
            ..self
        }
    }
}

pub fn smem(d: &mut Decoder<'_>) -> Option<Form> {
    d.dwords = 2;
    let (opcode, data) = (d.field(18..=25), d.field(6..=12));
    match opcode {
        0..=4 => {}
        32..=35 => {
            let names = ["inv", "wb", "inv_vol", "wb_vol"];
            d.show(format_args!("s_dcache_{}", names[opcode as usize - 32]));
            return Some(Form::Control(Control::Fence));
        }
        36 | 37 => {
            let clocks = [("s_memtime", CLOCK_HZ), ("s_memrealtime", REALTIME_HZ)];
            let (name, hertz) = clocks[opcode as usize - 36];
            d.show(name);
            return Some(Form::Control(Control::Clock {
                destination: d.scalar(data, 2)?,
                hertz,
            }));
        }
        _ => return None,
    }
    d.show(format_args!(
        "s_load_dword{}",
        ["", "x2", "x4", "x8", "x16"][opcode as usize]
    ));
    let (destination, base) = (
        d.scalar(data, 1 << opcode)?,
        d.scalar(2 * d.field(0..=5), 2)?,
    );
    let (has_index, has_offset) = (d.bit(14), d.bit(17));
    let index = match (has_index, has_offset) {
        (true, _) => d.source(d.field(57..=63), Type::U32)?,
        (false, false) => d.source(d.field(32..=38), Type::U32)?,
        (false, true) => Operand::None,
    };
    let offset = if has_offset {
        d.signed_field(32..=52)
    } else {
        0
    };
    if has_offset {
        d.show(format_args!(
            "{}{offset}",
            if has_index { "offset:" } else { "" }
        ));
    }
    Some(Form::ScalarLoad(ScalarLoad {
        destination,
        dwords: 1 << opcode,
        base,
        index,
        offset,
    }))
}

/// Only the cache controls. LLVM reaches memory through buffers only when an intrinsic asks for it.
pub fn mubuf(d: &mut Decoder<'_>) -> Option<Form> {
    d.dwords = 2;
    d.show(match d.field(18..=24) {
        40 => "buffer_wbl2",
        41 => "buffer_inv",
        _ => return None,
    });
    Some(Form::Control(Control::Fence))
}

fn flat_access(opcode: u32) -> Option<(&'static str, Operation)> {
    Some(match opcode {
        16 => ("load_ubyte", Load(bytes(1))),
        17 => ("load_sbyte", Load(bytes(1).signed())),
        18 => ("load_ushort", Load(bytes(2))),
        19 => ("load_sshort", Load(bytes(2).signed())),
        20 => ("load_dword", Load(bytes(4))),
        21 => ("load_dwordx2", Load(bytes(8))),
        22 => ("load_dwordx3", Load(bytes(12))),
        23 => ("load_dwordx4", Load(bytes(16))),
        24 => ("store_byte", Store(bytes(1))),
        25 => ("store_byte_d16_hi", Store(bytes(1).high())),
        26 => ("store_short", Store(bytes(2))),
        27 => ("store_short_d16_hi", Store(bytes(2).high())),
        28 => ("store_dword", Store(bytes(4))),
        29 => ("store_dwordx2", Store(bytes(8))),
        30 => ("store_dwordx3", Store(bytes(12))),
        31 => ("store_dwordx4", Store(bytes(16))),
        32 => ("load_ubyte_d16", Load(bytes(1).low())),
        33 => ("load_ubyte_d16_hi", Load(bytes(1).high())),
        34 => ("load_sbyte_d16", Load(bytes(1).signed().low())),
        35 => ("load_sbyte_d16_hi", Load(bytes(1).signed().high())),
        36 => ("load_short_d16", Load(bytes(2).low())),
        37 => ("load_short_d16_hi", Load(bytes(2).high())),
        _ => return None,
    })
}

/// The name, its suffix, the update and its size.
fn flat_atomic(opcode: u32) -> Option<(&'static str, &'static str, Update, u8)> {
    /// From opcode 64 on for dwords, and from 96 on for pairs.
    const INTEGER: [(&str, Update); 13] = [
        ("swap", Swap),
        ("cmpswap", CompareSwap),
        ("add", Add),
        ("sub", Sub),
        ("smin", MinSigned),
        ("umin", Min),
        ("smax", MaxSigned),
        ("umax", Max),
        ("and", And),
        ("or", Or),
        ("xor", Xor),
        ("inc", Increment),
        ("dec", Decrement),
    ];
    Some(match opcode {
        77 => ("add", "_f32", AddFloat, 4),
        78 => ("pk_add", "_f16", AddHalves, 4),
        79 => ("add", "_f64", AddFloat, 8),
        80 => ("min", "_f64", MinFloat, 8),
        81 => ("max", "_f64", MaxFloat, 8),
        82 => ("pk_add", "_bf16", AddBrains, 4),
        64.. => {
            let (name, update) = *INTEGER.get(opcode as usize % 32)?;
            if opcode < 96 {
                (name, "", update, 4)
            } else {
                (name, "_x2", update, 8)
            }
        }
        _ => return None,
    })
}

impl Transfer {
    fn new(segment: Segment, operation: Operation, offset: i32) -> Self {
        Self {
            segment,
            operation,
            base: Operand::None,
            index: None,
            offset,
            pair: None,
            data: [0; 2],
            destination: 0,
            coherent: false,
        }
    }
}

pub fn flat(d: &mut Decoder<'_>) -> Option<Form> {
    d.dwords = 2;
    let (opcode, base, accumulator) = (d.field(18..=24), d.field(48..=54), d.bit(55));
    // Bit 13 enables scratch's index; elsewhere it redirects the load to LDS.
    let (segment, prefix, offset, index_dwords) = match (d.field(14..=15), d.bit(13)) {
        (0, false) => (Segment::Flat, "flat", d.field(0..=11) as i32, 2),
        (1, indexed) => (
            Segment::Scratch,
            "scratch",
            d.signed_field(0..=12),
            indexed.into(),
        ),
        (2, false) => (
            Segment::Global,
            "global",
            d.signed_field(0..=12),
            1 + u32::from(base == NO_BASE),
        ),
        _ => return None,
    };
    let operation = if let Some((name, operation)) = flat_access(opcode) {
        d.show(format_args!("{prefix}_{name}"));
        operation
    } else {
        let atomic = flat_atomic(opcode).filter(|_| segment != Segment::Scratch);
        let (name, suffix, update, bytes) = atomic?;
        d.show(format_args!("{prefix}_atomic_{name}{suffix}"));
        Atomic {
            update,
            bytes,
            returns: d.bit(16),
        }
    };

    let (mut transfer, dwords) = (
        Transfer::new(segment, operation, offset),
        operation.dwords(),
    );
    transfer.coherent =
        segment != Segment::Scratch && (d.bit(25) || matches!(operation, Atomic { .. }));
    if operation.returns() {
        transfer.destination = d.vector(d.field(56..=63), dwords, accumulator)?;
    }
    if index_dwords > 0 {
        transfer.index = Some(d.vector(d.field(32..=39), index_dwords, false)?);
    }
    if !matches!(operation, Load(_)) {
        let more = if matches!(
            operation,
            Atomic {
                update: CompareSwap,
                ..
            }
        ) {
            dwords
        } else {
            0
        };
        let first = d.vector(d.field(40..=47), dwords + more, accumulator)?;
        transfer.data = [first, first + more as u16];
    }
    if segment != Segment::Flat && base != NO_BASE {
        transfer.base = Operand::Scalar(d.scalar(base, 1 + u32::from(segment == Segment::Global))?);
    }
    d.show_offset("offset", offset);
    Some(Form::Memory(transfer))
}

/// The name, the operation, and for the forms with two accesses the unit of their offsets.
fn ds_access(opcode: u32) -> Option<(&'static str, Operation, Option<i32>)> {
    Some(match opcode {
        13 => ("write_b32", Store(bytes(4)), None),
        14 => ("write2_b32", Store(bytes(4)), Some(4)),
        15 => ("write2st64_b32", Store(bytes(4)), Some(4 * 64)),
        30 => ("write_b8", Store(bytes(1)), None),
        31 => ("write_b16", Store(bytes(2)), None),
        54 => ("read_b32", Load(bytes(4)), None),
        55 => ("read2_b32", Load(bytes(4)), Some(4)),
        56 => ("read2st64_b32", Load(bytes(4)), Some(4 * 64)),
        57 => ("read_i8", Load(bytes(1).signed()), None),
        58 => ("read_u8", Load(bytes(1)), None),
        59 => ("read_i16", Load(bytes(2).signed()), None),
        60 => ("read_u16", Load(bytes(2)), None),
        77 => ("write_b64", Store(bytes(8)), None),
        78 => ("write2_b64", Store(bytes(8)), Some(8)),
        79 => ("write2st64_b64", Store(bytes(8)), Some(8 * 64)),
        84 => ("write_b8_d16_hi", Store(bytes(1).high()), None),
        85 => ("write_b16_d16_hi", Store(bytes(2).high()), None),
        86 => ("read_u8_d16", Load(bytes(1).low()), None),
        87 => ("read_u8_d16_hi", Load(bytes(1).high()), None),
        88 => ("read_i8_d16", Load(bytes(1).signed().low()), None),
        89 => ("read_i8_d16_hi", Load(bytes(1).signed().high()), None),
        90 => ("read_u16_d16", Load(bytes(2).low()), None),
        91 => ("read_u16_d16_hi", Load(bytes(2).high()), None),
        118 => ("read_b64", Load(bytes(8)), None),
        119 => ("read2_b64", Load(bytes(8)), Some(8)),
        120 => ("read2st64_b64", Load(bytes(8)), Some(8 * 64)),
        222 => ("write_b96", Store(bytes(12)), None),
        223 => ("write_b128", Store(bytes(16)), None),
        254 => ("read_b96", Load(bytes(12)), None),
        255 => ("read_b128", Load(bytes(16)), None),
        _ => return None,
    })
}

/// In the regular part of the table, opcode bit 5 asks for the old value and bit 6 for 64 bits.
fn ds_atomic(d: &mut Decoder<'_>, opcode: u32) -> Option<Operation> {
    let (returns, wide) = (opcode & 32 != 0, opcode & 64 != 0);
    let (name, kind, update) = match (opcode, opcode % 32) {
        (23 | 183, _) => ("pk_add", "f", AddHalves),
        (24 | 184, _) => ("pk_add", "bf", AddBrains),
        (21 | 53 | 92 | 124, _) => ("add", "f", AddFloat),
        (45 | 109, _) => ("wrxchg", "b", Swap),
        (128.., _) => return None,
        (_, 0) => ("add", "u", Add),
        (_, 1) => ("sub", "u", Sub),
        (_, 2) => ("rsub", "u", ReverseSub),
        (_, 3) => ("inc", "u", Increment),
        (_, 4) => ("dec", "u", Decrement),
        (_, 5) => ("min", "i", MinSigned),
        (_, 6) => ("max", "i", MaxSigned),
        (_, 7) => ("min", "u", Min),
        (_, 8) => ("max", "u", Max),
        (_, 9) => ("and", "b", And),
        (_, 10) => ("or", "b", Or),
        (_, 11) => ("xor", "b", Xor),
        (_, 12) => ("mskor", "b", MaskOr),
        (_, 16) => ("cmpst", "b", CompareSwap),
        (_, 17) => ("cmpst", "f", CompareSwapFloat),
        (_, 18) => ("min", "f", MinFloat),
        (_, 19) => ("max", "f", MaxFloat),
        _ => return None,
    };
    let bytes = if wide { 8 } else { 4 };
    let bits = if matches!(update, AddHalves | AddBrains) {
        16
    } else {
        8 * bytes
    };
    d.show(format_args!(
        "ds_{name}{}_{kind}{bits}",
        if returns { "_rtn" } else { "" }
    ));
    Some(Atomic {
        update,
        bytes,
        returns,
    })
}

pub fn ds(d: &mut Decoder<'_>) -> Option<Form> {
    d.dwords = 2;
    let (opcode, accumulator) = (d.field(17..=24), d.bit(25));
    // gfx942 has no global data share.
    if d.bit(16) {
        return None;
    }
    let (operation, unit) = match ds_access(opcode) {
        Some((name, operation, unit)) => {
            d.show(format_args!("ds_{name}"));
            (operation, unit)
        }
        None if (61..=63).contains(&opcode) => return permutation(d, opcode),
        None => (ds_atomic(d, opcode)?, None),
    };

    let mut transfer = Transfer::new(Segment::Lds, operation, d.field(0..=15) as i32);
    let (dwords, accesses) = (operation.dwords(), 1 + u32::from(unit.is_some()));
    if operation.returns() {
        transfer.destination = d.vector(d.field(56..=63), dwords * accesses, accumulator)?;
    }
    transfer.index = Some(d.vector(d.field(32..=39), 1, false)?);
    let operands = match operation {
        Load(_) => 0,
        Store(_) => accesses,
        Atomic { update, .. } => 1 + u32::from(update.compares() || update == MaskOr),
    };
    for n in 0..operands {
        transfer.data[n as usize] =
            d.vector(d.field(40 + 8 * n..=47 + 8 * n), dwords, accumulator)?;
    }
    // DS gives the expected value first, the other way round from FLAT.
    if matches!(operation, Atomic { update, .. } if update.compares()) {
        transfer.data.reverse();
    }
    if let Some(unit) = unit {
        let offsets = [d.field(0..=7) as i32, d.field(8..=15) as i32];
        d.show_offset("offset0", offsets[0]);
        d.show_offset("offset1", offsets[1]);
        transfer.offset = offsets[0].min(offsets[1]) * unit;
        transfer.pair = Some(offsets.map(|offset| (offset * unit - transfer.offset) as u32));
    } else {
        d.show_offset("offset", transfer.offset);
    }
    Some(Form::Memory(transfer))
}

/// The DS instructions that use the crossbar and touch no memory.
fn permutation(d: &mut Decoder<'_>, opcode: u32) -> Option<Form> {
    d.show(["ds_swizzle_b32", "ds_permute_b32", "ds_bpermute_b32"][opcode as usize - 61]);
    let (offset, accumulator) = (d.field(0..=15) as u16, d.bit(25));
    let destination = d.vector(d.field(56..=63), 1, accumulator)?;
    let address = d.vector(d.field(32..=39), 1, false)?;
    Some(Form::CrossLane(if opcode == 61 {
        CrossLane::swizzle(destination, address, offset)
    } else {
        let data = d.vector(d.field(40..=47), 1, accumulator)?;
        d.show_offset("offset", offset.into());
        CrossLane::Permute {
            destination,
            address,
            data,
            offset,
            pulls: opcode == 63,
        }
    }))
}
