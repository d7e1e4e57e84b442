//! Moves between lanes: DPP, the lane instructions, and the permutations of the DS encoding.

use crate::isa::decoder::FIRST_VGPR;
use crate::isa::{Decoder, Form, Operand, Type};
use crate::lanes::{self, LANES, Lanes};
use crate::wave::Wave;

const ROW: usize = 16;

/// How DPP shuffles an instruction's first source.
#[derive(Clone)]
pub(super) struct Dpp {
    from: [u8; LANES],
    /// The lanes whose entry in `from` counts. The others have no source.
    sourced: u64,
    /// The lanes that the row and bank masks let write.
    enabled: u64,
    /// Whether a lane with no active source reads zero, or sits the instruction out.
    reads_zero: bool,
}

impl Dpp {
    pub fn decode(d: &Decoder<'_>) -> Option<Self> {
        let control = d.field(40..=48) as usize;
        let n = control % ROW;
        let mut dpp = Self {
            from: [0; LANES],
            sourced: 0,
            enabled: 0,
            reads_zero: d.bit(51),
        };
        for lane in 0..LANES {
            let (row, column) = (lane - lane % ROW, lane % ROW);
            let from = match control {
                0x000..=0x0ff => Some(lane & !3 | control >> (2 * (lane % 4)) & 3),
                0x101..=0x10f => (column + n < ROW).then_some(lane + n),
                0x111..=0x11f => (column >= n).then(|| lane - n),
                0x121..=0x12f => Some(row + (column + ROW - n) % ROW),
                0x130 => (lane + 1 < LANES).then_some(lane + 1),
                0x134 => Some((lane + 1) % LANES),
                0x138 => lane.checked_sub(1),
                0x13c => Some((lane + LANES - 1) % LANES),
                0x140 => Some(lane ^ 15),
                0x141 => Some(lane ^ 7),
                0x142 => row.checked_sub(1),
                0x143 => (lane >= 32).then_some(31),
                0x150..=0x15f => Some(row + n),
                _ => return None,
            };
            dpp.from[lane] = from.unwrap_or(0) as u8;
            dpp.sourced |= u64::from(from.is_some()) << lane;
            let enabled = d.bit(60 + (lane / ROW) as u32) && d.bit(56 + (column / 4) as u32);
            dpp.enabled |= u64::from(enabled) << lane;
        }
        Some(dpp)
    }

    /// Shuffles the registers from `first` on into `buffer`, and returns the lanes that take part.
    #[inline(always)]
    pub fn fetch(&self, wave: &Wave, first: u16, buffer: &mut [Lanes]) -> u64 {
        let exec = wave.exec();
        let mut supplied = self.sourced;
        if exec != u64::MAX {
            for lane in lanes::active(supplied & exec) {
                supplied &= !((!exec >> self.from[lane] & 1) << lane);
            }
        }
        for (register, buffer) in (first..).zip(buffer) {
            lanes::gather(buffer, wave.lanes(register), |lane| self.from[lane].into());
            if supplied != u64::MAX {
                lanes::blend(buffer, &[0; LANES], !supplied);
            }
        }
        exec & self.enabled & if self.reads_zero { u64::MAX } else { supplied }
    }
}

pub enum CrossLane {
    /// Reads the given lane, or else the first active one.
    Read {
        destination: u8,
        source: Operand,
        lane: Option<Operand>,
    },
    Write {
        destination: u16,
        source: Operand,
        lane: Operand,
    },
    Swap([u16; 2]),
    /// Each lane pulls from, or pushes to, the lane that its byte address names.
    Permute {
        destination: u16,
        address: u16,
        data: u16,
        offset: u16,
        pulls: bool,
    },
    Swizzle {
        destination: u16,
        data: u16,
        from: [u8; LANES],
    },
}

pub(super) fn vop1(d: &mut Decoder<'_>) -> Option<Form> {
    let (destination, source) = (d.field(17..=24), d.field(0..=8));
    Some(Form::CrossLane(match d.field(9..=16) {
        0 => {
            d.show("v_nop");
            return Some(Form::Nothing);
        }
        2 => {
            d.show("v_readfirstlane_b32");
            let destination = d.scalar(destination, 1)?;
            CrossLane::Read {
                destination,
                source: d.source(source, Type::U32)?,
                lane: None,
            }
        }
        81 => {
            d.show("v_swap_b32");
            let source = source.checked_sub(FIRST_VGPR)?;
            CrossLane::Swap([
                d.vector(destination, 1, false)?,
                d.vector(source, 1, false)?,
            ])
        }
        _ => return None,
    }))
}

pub(super) fn vop3(d: &mut Decoder<'_>) -> Option<Form> {
    let (destination, source, lane) = (d.field(0..=7), d.field(32..=40), d.field(41..=49));
    Some(Form::CrossLane(match d.field(16..=25) {
        649 if lane < FIRST_VGPR => {
            d.show("v_readlane_b32");
            CrossLane::Read {
                destination: d.scalar(destination, 1)?,
                source: d.inline_source(source, Type::U32)?,
                lane: Some(d.inline_source(lane, Type::U32)?),
            }
        }
        650 if lane < FIRST_VGPR && source < FIRST_VGPR => {
            d.show("v_writelane_b32");
            CrossLane::Write {
                destination: d.vector(destination, 1, false)?,
                source: d.inline_source(source, Type::U32)?,
                lane: d.inline_source(lane, Type::U32)?,
            }
        }
        _ => return None,
    }))
}

/// The lane that `lane` reads under a `ds_swizzle_b32` pattern.
fn swizzled(pattern: usize, lane: usize) -> usize {
    let (low, middle, high) = (pattern & 31, pattern >> 5 & 31, pattern >> 10 & 31);
    let within = match pattern {
        ..0x8000 => (lane & low | middle) ^ high,
        0x8000..0xc000 => lane & !3 | pattern >> (2 * (lane % 4)) & 3,
        0xc000..0xe000 => {
            let rotated = if high & 1 == 0 {
                lane + middle
            } else {
                lane + 32 - middle
            };
            lane & low | rotated & !low
        }
        _ => usize::from((lane as u8).reverse_bits() >> 3) >> low.count_ones() | lane & low,
    };
    lane & 32 | within & 31
}

impl CrossLane {
    /// Keeps a second copy out of the interpreter's loop.
    #[inline(never)]
    pub fn execute_portably(&self, wave: &mut Wave) {
        self.execute(wave);
    }

    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave) {
        let exec = wave.exec();
        match *self {
            Self::Read {
                destination,
                source,
                lane,
            } => {
                let lane = lane.map_or(exec.trailing_zeros().into(), |lane| wave.uniform(lane));
                wave.scalar[usize::from(destination)] =
                    wave.lane(source, lane as usize % LANES) as u32;
            }
            Self::Write {
                destination,
                source,
                lane,
            } => {
                let (lane, value) = (wave.uniform(lane) as usize % LANES, wave.uniform(source));
                wave.lanes_mut(destination)[lane] = value as u32;
            }
            Self::Swap([a, b]) => {
                let (from_a, from_b) = (*wave.lanes(a), *wave.lanes(b));
                lanes::blend(wave.lanes_mut(a), &from_b, exec);
                lanes::blend(wave.lanes_mut(b), &from_a, exec);
            }
            Self::Permute {
                destination,
                address,
                data,
                offset,
                pulls,
            } => {
                let mut others = *wave.lanes(address);
                lanes::map(&mut others, |at| {
                    at.wrapping_add(offset.into()) / 4 % LANES as u32
                });
                if pulls {
                    return pull(wave, destination, data, |lane| others[lane] as usize);
                }
                let mut result = [0; LANES];
                for lane in lanes::active(exec) {
                    result[others[lane] as usize] = wave.lanes(data)[lane];
                }
                lanes::blend(wave.lanes_mut(destination), &result, exec);
            }
            Self::Swizzle {
                destination,
                data,
                ref from,
            } => pull(wave, destination, data, |lane| from[lane].into()),
        }
    }

    /// `ds_swizzle_b32`.
    pub fn swizzle(destination: u16, data: u16, pattern: u16) -> Self {
        Self::Swizzle {
            destination,
            data,
            from: std::array::from_fn(|lane| swizzled(pattern.into(), lane) as u8),
        }
    }
}

/// Gives each active lane the data of the lane that `from` names. An inactive lane supplies zero.
#[inline(always)]
fn pull(wave: &mut Wave, destination: u16, data: u16, from: impl Fn(usize) -> usize) {
    let (exec, mut supplied) = (wave.exec(), *wave.lanes(data));
    if exec == u64::MAX {
        return lanes::gather(wave.lanes_mut(destination), &supplied, from);
    }
    lanes::blend(&mut supplied, &[0; LANES], !exec);
    let destination = wave.lanes_mut(destination);
    for lane in lanes::active(exec) {
        destination[lane] = supplied[from(lane) % LANES];
    }
}
