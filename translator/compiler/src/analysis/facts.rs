//! What is known of a value across the lanes of a wave, and how instructions carry that along.
//!
//! Bits are tracked so that `threadIdx.x / 32` and `threadIdx.x < 64` are seen to be the same
//! throughout a warp.

use crate::ir::{
    self, Access, Agreement, Arithmetic, Input, Instruction, Meaning, Relation, Source, Space,
    Type, WARP_LANES,
};

/// The widest group of lanes that agrees on something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spread {
    /// Both warps of a wave.
    Wave,
    /// Each warp.
    Warp,
    /// None.
    Lane,
}

/// As a number of bits: all of them, the sign included.
const ALL: u32 = 64;
const LANE_BITS: u32 = WARP_LANES.ilog2();
/// Enough for a block's extent.
const EXTENT_BITS: u32 = 11;

/// What holds for all values that a register gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fact {
    /// Whether the whole wave agrees.
    wave: bool,
    /// A warp agrees on all but so many low bits.
    varying: u32,
    /// So many low bits are zero.
    zeros: u32,
    /// All but so many low bits are zero.
    bits: u32,
    constant: Option<u64>,
}

impl Fact {
    pub fn unknown(spread: Spread) -> Self {
        let varying = if spread == Spread::Lane { ALL } else { 0 };
        Self {
            wave: spread == Spread::Wave,
            varying,
            zeros: 0,
            bits: ALL,
            constant: None,
        }
    }

    pub fn constant(value: u64) -> Self {
        let (zeros, bits) = (value.trailing_zeros(), ALL - value.leading_zeros());
        Self {
            wave: true,
            varying: 0,
            zeros,
            bits,
            constant: Some(value),
        }
    }

    pub fn spread(self) -> Spread {
        match (self.wave, self.varying) {
            (true, _) => Spread::Wave,
            (_, 0) => Spread::Warp,
            _ => Spread::Lane,
        }
    }

    /// The fact for a register that only some lanes write.
    pub fn under(self, control: Spread) -> Self {
        if self.constant.is_some() {
            return self;
        }
        let mixed = Self::unknown(control);
        Self {
            wave: self.wave && mixed.wave,
            varying: self.varying.max(mixed.varying),
            ..self
        }
    }

    /// What holds for both. `bits` jumps to its limit, or a counter would take 64 rounds.
    pub fn join(self, new: Self) -> Self {
        Self {
            wave: self.wave && new.wave,
            varying: self.varying.max(new.varying),
            zeros: self.zeros.min(new.zeros),
            bits: if new.bits > self.bits { ALL } else { self.bits },
            constant: self.constant.filter(|_| self.constant == new.constant),
        }
    }

    /// The fact for the value cut to a type, and then extended in either way.
    pub fn cut(self, ty: Type) -> Self {
        let width = ir::bits(ty).min(ALL);
        let limit = |count| if count >= width { ALL } else { count };
        let bits = limit(self.bits);
        let varying = limit(self.varying).min(bits);
        let constant = self.constant.filter(|_| bits < ALL);
        if self.zeros >= bits.min(width) && width < ALL || bits == 0 {
            return Self::constant(0);
        }
        Self {
            varying: if self.zeros >= varying && varying < ALL {
                0
            } else {
                varying
            },
            bits,
            constant,
            ..self
        }
    }

    /// Whether a warp agrees on the value, and it has no bits among those of `other` that vary.
    fn is_coarser_than(self, other: Self) -> bool {
        self.varying == 0 && other.varying < ALL && self.zeros >= other.varying
    }

    fn plus(self, other: Self) -> Self {
        let carry = u32::from(self.bits > other.zeros && other.bits > self.zeros);
        let apart = self.is_coarser_than(other) || other.is_coarser_than(self);
        Self {
            wave: self.wave && other.wave,
            varying: if apart {
                self.varying.max(other.varying)
            } else {
                ALL
            },
            zeros: self.zeros.min(other.zeros),
            bits: (self.bits.max(other.bits) + carry).min(ALL),
            constant: None,
        }
    }

    fn times(self, other: Self) -> Self {
        let varying = match (self.varying, other.varying, other.constant) {
            (0, 0, _) => 0,
            (_, _, Some(factor)) if factor.is_power_of_two() => {
                (self.varying + other.zeros).min(ALL)
            }
            _ => ALL,
        };
        let (zeros, bits) = (
            (self.zeros + other.zeros).min(ALL),
            (self.bits + other.bits).min(ALL),
        );
        Self {
            wave: self.wave && other.wave,
            varying,
            zeros,
            bits,
            constant: None,
        }
    }

    fn shifted_right(self, amount: u32) -> Self {
        let lower = |count: u32| {
            if count == ALL {
                ALL
            } else {
                count.saturating_sub(amount)
            }
        };
        let zeros = self.zeros.saturating_sub(amount);
        Self {
            varying: lower(self.varying),
            bits: lower(self.bits),
            zeros,
            constant: None,
            ..self
        }
    }
}

/// The fact for each output of an instruction. `rows` says that no warp spans two rows of a block.
pub fn transfer(instruction: &Instruction, x: &[Fact], rows: bool) -> Fact {
    let widest = x
        .iter()
        .map(|fact| fact.spread())
        .max()
        .unwrap_or(Spread::Wave);
    match instruction.meaning() {
        Meaning::Pure => Fact::unknown(widest),
        Meaning::Arithmetic(op) => arithmetic(op, x).unwrap_or(Fact::unknown(widest)),
        Meaning::Source(source) => special(source, rows),
        // One instruction reads one address once, unless each lane has its own memory there.
        Meaning::Access(Access::Load | Access::Observe)
            if !instruction
                .spaces()
                .any(|space| matches!(space, Space::Local | Space::Generic)) =>
        {
            Fact::unknown(widest)
        }
        Meaning::Barrier(_) => Fact::unknown(Spread::Wave),
        Meaning::Warp(sync) => {
            let same_mask = !sync.masked || x[x.len() - 1].varying == 0;
            let agreed = match sync.agreement {
                Agreement::Never => false,
                Agreement::Always => true,
                Agreement::SameSource => x[1].varying == 0 && x[2].constant == Some(WARP_LANES - 1),
            };
            Fact::unknown(match sync.agreement {
                _ if !(same_mask && agreed) => Spread::Lane,
                // CUTLASS broadcasts what the whole block agrees on already, as a hint to nvcc.
                Agreement::SameSource if x[0].wave => Spread::Wave,
                _ => Spread::Warp,
            })
        }
        _ => Fact::unknown(Spread::Lane),
    }
}

/// The fact for an input, given that of its register.
pub fn input(input: &Input, register: Option<Fact>) -> Fact {
    let base = input.operand.base.map(|_| Fact::unknown(Spread::Wave));
    let constant = Fact::constant(input.operand.constant);
    let offset = (input.operand.constant != 0).then_some(constant);
    base.into_iter()
        .chain(register)
        .chain(offset)
        .reduce(Fact::plus)
        .unwrap_or(constant)
        .cut(input.ty())
}

fn special(source: Source, rows: bool) -> Fact {
    let extent = |spread| Fact {
        bits: EXTENT_BITS,
        ..Fact::unknown(spread)
    };
    match source {
        Source::Column if rows => Fact {
            varying: LANE_BITS,
            ..extent(Spread::Lane)
        },
        Source::Row if rows => extent(Spread::Warp),
        Source::Column | Source::Row => extent(Spread::Lane),
        Source::Width if rows => Fact {
            zeros: LANE_BITS,
            ..extent(Spread::Wave)
        },
        Source::Width | Source::Height => extent(Spread::Wave),
        Source::Block => Fact::unknown(Spread::Wave),
        Source::Warp => extent(Spread::Warp),
        Source::Lane => Fact {
            bits: LANE_BITS,
            ..Fact::unknown(Spread::Lane)
        },
        Source::ActiveMask | Source::Unknown => Fact::unknown(Spread::Lane),
    }
}

fn arithmetic(op: Arithmetic, x: &[Fact]) -> Option<Fact> {
    let wave = x.iter().all(|fact| fact.wave);
    let agreed = |holds: bool| {
        holds.then_some(Fact {
            wave,
            ..Fact::unknown(Spread::Warp)
        })
    };
    let amount = || x[1].constant.filter(|&amount| amount < ALL.into());
    match op {
        Arithmetic::Copy | Arithmetic::Resize => Some(x[0]),
        Arithmetic::Add => Some(x[0].plus(x[1])),
        Arithmetic::Subtract => x[1].is_coarser_than(x[0]).then(|| Fact {
            bits: ALL,
            ..x[0].plus(x[1])
        }),
        Arithmetic::Multiply => Some(x[0].times(x[1])),
        Arithmetic::MultiplyAdd => Some(x[0].times(x[1]).plus(x[2])),
        Arithmetic::ShiftLeft => Some(x[0].times(Fact::constant(1 << amount()?))),
        Arithmetic::ShiftRight => Some(x[0].shifted_right(amount()? as u32)),
        Arithmetic::Divide => agreed(x[0].bits < ALL && x[1].is_coarser_than(x[0])),
        Arithmetic::And => Some(Fact {
            wave,
            varying: x[0].varying.max(x[1].varying),
            zeros: x[0].zeros.max(x[1].zeros),
            bits: x[0].bits.min(x[1].bits),
            constant: None,
        }),
        Arithmetic::Or => {
            // `threadIdx.x | 31` sets every bit that varies.
            let ones = |fact: Fact| fact.constant.map_or(0, u64::trailing_ones);
            let varying = x[0].varying.max(x[1].varying);
            let hidden = varying <= ones(x[0]).max(ones(x[1]));
            Some(Fact {
                wave,
                varying: if hidden { 0 } else { varying },
                zeros: x[0].zeros.min(x[1].zeros),
                bits: x[0].bits.max(x[1].bits),
                constant: None,
            })
        }
        Arithmetic::Compare(Relation::Equal | Relation::NotEqual) => None,
        Arithmetic::Compare(relation) => {
            // As `low < high` or its opposite. A constant `low` is the same as `high >= low + 1`.
            let swapped = matches!(relation, Relation::Greater | Relation::LessOrEqual);
            let (low, high) = if swapped { (x[1], x[0]) } else { (x[0], x[1]) };
            let next = low.constant.map(|value| Fact::constant(value + 1));
            agreed(high.is_coarser_than(low) || next.is_some_and(|next| next.is_coarser_than(high)))
        }
        Arithmetic::Select | Arithmetic::LeaveWindow => None,
    }
}
