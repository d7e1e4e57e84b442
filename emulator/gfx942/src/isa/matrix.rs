//! The matrix cores' dense products (MFMA). They read and write all lanes, whatever EXEC holds.
//!
//! Products of floats and of doubles are chains of fused multiply-adds. For narrower inputs AMD
//! does not specify the intermediate rounding, and the sum here is rounded once.

use super::decoder::FIRST_VGPR;
use super::number::{BF8, FP8, widen, widen_brain};
use super::{Decoder, Form, Operand, Type};
use crate::lanes::LANES;
use crate::wave::Wave;

/// The most elements that a lane holds of one factor.
const MAX_DEPTH: usize = 8;
/// The most registers in a result.
const MAX_RESULT: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Element {
    F64,
    F32,
    /// A float of which only ten bits of mantissa count.
    Xf32,
    F16,
    Bf16,
    I8,
    Fp8,
    Bf8,
}

impl Element {
    fn bits(self) -> usize {
        match self {
            Self::F64 => 64,
            Self::F32 | Self::Xf32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::I8 | Self::Fp8 | Self::Bf8 => 8,
        }
    }

    fn name(self) -> &'static str {
        ["f64", "f32", "xf32", "f16", "bf16", "i8", "fp8", "bf8"][self as usize]
    }

    /// The value in the low bits. A double holds every one of them exactly.
    #[inline(always)]
    fn value(self, bits: u64) -> f64 {
        let low = bits as u32;
        f64::from(match self {
            Self::F64 => return f64::from_bits(bits),
            Self::F32 => f32::from_bits(low),
            Self::Xf32 => f32::from_bits(low & !0x1fff),
            Self::F16 => widen(low),
            Self::Bf16 => widen_brain(low),
            Self::I8 => (low as i8).into(),
            Self::Fp8 => FP8.widen(low),
            Self::Bf8 => BF8.widen(low),
        })
    }
}

/// `blocks` independent products of a `side` × `depth` and a `depth` × `side` matrix.
#[derive(Clone, Copy)]
struct Shape {
    side: usize,
    depth: usize,
    blocks: usize,
    elements: [Element; 2],
}

fn shape(opcode: u32) -> Option<Shape> {
    use Element::*;
    let (side, depth, blocks, element) = match opcode {
        62 => (16, 8, 1, Xf32),
        63 => (32, 4, 1, Xf32),
        64 => (32, 1, 2, F32),
        65 => (16, 1, 4, F32),
        66 => (4, 1, 16, F32),
        68 => (32, 2, 1, F32),
        69 => (16, 4, 1, F32),
        72 => (32, 4, 2, F16),
        73 => (16, 4, 4, F16),
        74 => (4, 4, 16, F16),
        76 => (32, 8, 1, F16),
        77 => (16, 16, 1, F16),
        80 => (32, 4, 2, I8),
        81 => (16, 4, 4, I8),
        82 => (4, 4, 16, I8),
        86 => (32, 16, 1, I8),
        87 => (16, 32, 1, I8),
        93 => (32, 4, 2, Bf16),
        94 => (16, 4, 4, Bf16),
        95 => (4, 4, 16, Bf16),
        96 => (32, 8, 1, Bf16),
        97 => (16, 16, 1, Bf16),
        110 => (16, 4, 1, F64),
        111 => (4, 4, 4, F64),
        112..=119 => {
            let (side, depth) = if opcode < 116 { (16, 32) } else { (32, 16) };
            let elements = [2, 1].map(|bit| if opcode & bit == 0 { Bf8 } else { Fp8 });
            return Some(Shape {
                side,
                depth,
                blocks: 1,
                elements,
            });
        }
        _ => return None,
    };
    Some(Shape {
        side,
        depth,
        blocks,
        elements: [element; 2],
    })
}

impl Shape {
    fn result(&self) -> (Type, &'static str) {
        match self.elements[0] {
            Element::F64 => (Type::F64, "f64"),
            Element::I8 => (Type::I32, "i32"),
            _ => (Type::F32, "f32"),
        }
    }

    fn name(&self) -> String {
        let Self {
            side,
            depth,
            blocks,
            elements: [a, b],
        } = *self;
        let blocks = if blocks > 1 {
            format!("_{blocks}b")
        } else {
            String::new()
        };
        let second = matches!(b, Element::Fp8 | Element::Bf8).then(|| format!("_{}", b.name()));
        let (result, second) = (self.result().1, second.unwrap_or_default());
        format!(
            "v_mfma_{result}_{side}x{side}x{depth}{blocks}_{}{second}",
            a.name()
        )
    }

    /// How many consecutive elements of a row of A, or of a column of B, one lane holds.
    fn depth_per_lane(&self) -> usize {
        self.side * self.depth * self.blocks / LANES
    }

    fn results_per_lane(&self) -> usize {
        self.side * self.side * self.blocks / LANES
    }

    /// The block and the row of the result that is `item` in the `group`th run of `side` lanes.
    #[inline(always)]
    fn block_and_row(&self, item: usize, group: usize) -> (usize, usize) {
        let groups = LANES / self.side;
        let row = match self.elements[0] {
            Element::F64 if self.blocks > 1 => return (group % self.blocks, group / self.blocks),
            Element::F64 => item * groups + group,
            // Four rows to a lane, then on to the next group of lanes.
            _ => (item / 4 * groups + group) * 4 + item % 4,
        };
        (row / self.side, row % self.side)
    }
}

pub struct Product {
    shape: Shape,
    destination: u16,
    /// The factors and the addend.
    sources: [Operand; 3],
    /// In each run of `1 << .0` blocks, all take A from block number `.1`.
    broadcast: (u8, u8),
    /// A permutation of B's lanes; for doubles, which of the sources to negate.
    pattern: u8,
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Option<Form> {
    let shape = shape(d.field(16..=22))?;
    d.show(shape.name());
    let result = shape.result().0;
    let result_dwords = shape.results_per_lane() as u32 * result.dwords();
    let factor_dwords = (shape.depth_per_lane() * shape.elements[0].bits() / 32) as u32;
    let destination = d.vector(d.field(0..=7), result_dwords, d.bit(15))?;
    let mut source = |first: u32, dwords, accumulator: u32| match d.field(first..=first + 8) {
        number @ FIRST_VGPR.. => d
            .vector(number - FIRST_VGPR, dwords, d.bit(accumulator))
            .map(Operand::Vector),
        number @ 128.. => d.inline_source(number, result),
        _ => None,
    };
    let sources = [
        source(32, factor_dwords, 59)?,
        source(41, factor_dwords, 60)?,
        source(50, result_dwords, 15)?,
    ];
    let broadcast = (d.field(8..=10) as u8, d.field(11..=14) as u8);
    let pattern = d.field(61..=63) as u8;
    let product = Product {
        shape,
        destination,
        sources,
        broadcast,
        pattern,
    };
    (1 << broadcast.0 <= shape.blocks).then_some(Form::Matrix(product))
}

impl Product {
    /// The sign that the pattern gives to source `n`.
    fn sign(&self, n: usize) -> f64 {
        if self.shape.elements[0] == Element::F64 && self.pattern >> n & 1 != 0 {
            -1.0
        } else {
            1.0
        }
    }

    /// Factor `n` by element, then by lane.
    #[inline(always)]
    fn factor(&self, wave: &Wave, n: usize) -> [[f64; LANES]; MAX_DEPTH] {
        let (element, sign) = (self.shape.elements[n], self.sign(n));
        let pattern = if n == 1 && element != Element::F64 {
            self.pattern
        } else {
            0
        };
        let bits: [u64; LANES] = std::array::from_fn(|lane| {
            let lane = match usize::from(pattern) {
                0 => lane,
                half @ 1..=2 => lane % 32 + 32 * (half - 1),
                3 => (lane + 16) % LANES,
                quarter => lane % 16 + 16 * (quarter - 4),
            };
            wave.lane(self.sources[n], lane)
        });
        let mut values = [[0.0; LANES]; MAX_DEPTH];
        for (item, values) in values
            .iter_mut()
            .enumerate()
            .take(self.shape.depth_per_lane())
        {
            for (value, bits) in values.iter_mut().zip(bits) {
                *value = sign * element.value(bits >> (item * element.bits()));
            }
        }
        values
    }

    /// Keeps a second copy, and its large arrays, out of the interpreter's loop.
    #[inline(never)]
    pub fn execute_portably(&self, wave: &mut Wave) {
        self.execute(wave);
    }

    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave) {
        let Shape {
            side,
            blocks,
            elements: [element, _],
            ..
        } = self.shape;
        let (result, per_lane) = (self.shape.result().0, self.shape.depth_per_lane());
        let register = |first: u16, item: usize| first + item as u16 * result.dwords() as u16;
        let (a, b) = (self.factor(wave, 0), self.factor(wave, 1));
        let shared = (1 << self.broadcast.0) - 1;

        let mut sums = [[0.0; LANES]; MAX_RESULT];
        let sums = &mut sums[..self.shape.results_per_lane()];
        for (item, sums) in sums.iter_mut().enumerate() {
            let addend = match self.sources[2] {
                Operand::Vector(first) => Operand::Vector(register(first, item)),
                constant => constant,
            };
            for (lane, sum) in sums.iter_mut().enumerate() {
                *sum = match (result, wave.lane(addend, lane)) {
                    (Type::F64, bits) => self.sign(2) * f64::from_bits(bits),
                    (Type::I32, bits) => (bits as i32).into(),
                    (_, bits) => f32::from_bits(bits as u32).into(),
                };
            }
            for (group, sums) in sums.chunks_exact_mut(side).enumerate() {
                let (block, row) = self.shape.block_and_row(item, group);
                let a_block = block & !shared | usize::from(self.broadcast.1) & shared;
                for first in (0..LANES).step_by(side * blocks) {
                    for (a, b) in a.iter().zip(&b).take(per_lane) {
                        let a = a[first + side * a_block + row];
                        for (sum, &b) in sums.iter_mut().zip(&b[first + side * block..]) {
                            *sum = match element {
                                Element::F32 => (a as f32).mul_add(b as f32, *sum as f32).into(),
                                _ => a.mul_add(b, *sum),
                            };
                        }
                    }
                }
            }
        }

        for (item, sums) in sums.iter().enumerate() {
            let first = register(self.destination, item);
            *wave.lanes_mut(first) = match result {
                Type::F64 => {
                    *wave.lanes_mut(first + 1) = sums.map(|sum| (sum.to_bits() >> 32) as u32);
                    sums.map(|sum| sum.to_bits() as u32)
                }
                Type::I32 => sums.map(|sum| sum as i64 as u32),
                _ => sums.map(|sum| (sum as f32).to_bits()),
            };
        }
    }
}
