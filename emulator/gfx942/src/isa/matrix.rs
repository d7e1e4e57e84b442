//! The matrix cores' dense products (MFMA). They read and write all lanes, whatever EXEC holds.
//!
//! Products of floats and of doubles are chains of fused multiply-adds. For narrower inputs AMD
//! does not specify the intermediate rounding, and the sum here is rounded once.

use super::decoder::FIRST_VGPR;
use super::number::{BF8, FP8, widen, widen_brain};
use super::{Decoder, Form, Operand, Type};
use crate::lanes::{LANES, Lanes};
use crate::wave::{Buffers, Wave};

/// The most elements that a lane holds of one factor.
const MAX_DEPTH: usize = 8;
/// The most registers in a result.
const MAX_RESULT: usize = 32;
/// Adding this to a whole number leaves it, in two's complement, in the low bits of a double.
const WHOLE_NUMBERS: f64 = (3u64 << 51) as f64;

/// One element in each lane. A double holds every kind of element exactly.
type Values = [f64; LANES];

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

    /// Converts element number `item` of every lane of a pair of registers.
    #[inline(always)]
    fn unpack(self, pair: &[Lanes; 2], item: usize, values: &mut Values) {
        let first = item * self.bits();
        let (dwords, shift) = (&pair[first / 32], first % 32);
        match self {
            Self::F64 => join(pair, values),
            Self::F32 => convert(dwords, values, |it| f32::from_bits(it).into()),
            Self::Xf32 => convert(dwords, values, |it| f32::from_bits(it & !0x1fff).into()),
            Self::F16 => convert(dwords, values, |it| widen(it >> shift).into()),
            Self::Bf16 => convert(dwords, values, |it| widen_brain(it >> shift).into()),
            Self::I8 => convert(dwords, values, |it| {
                ((it >> shift << 24) as i32 >> 24).into()
            }),
            Self::Fp8 => convert(dwords, values, |it| FP8.widen(it >> shift).into()),
            Self::Bf8 => convert(dwords, values, |it| BF8.widen(it >> shift).into()),
        }
    }
}

#[inline(always)]
fn convert<A: Copy, B>(from: &[A; LANES], to: &mut [B; LANES], f: impl Fn(A) -> B) {
    for lane in 0..LANES {
        to[lane] = f(from[lane]);
    }
}

#[inline(always)]
fn join([low, high]: &[Lanes; 2], values: &mut Values) {
    for lane in 0..LANES {
        values[lane] = f64::from_bits(u64::from(low[lane]) | u64::from(high[lane]) << 32);
    }
}

/// Working space for products, which is too large to clear for each.
pub struct Workspace {
    /// A and B, by element and then by lane.
    factors: [[Values; MAX_DEPTH]; 2],
    sums: [Values; MAX_RESULT],
}

impl Workspace {
    pub const EMPTY: Self = Self {
        factors: [[[0.0; _]; _]; _],
        sums: [[0.0; _]; _],
    };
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
    /// The caller has the side as a constant, which saves dividing.
    #[inline(always)]
    fn block_and_row(&self, side: usize, item: usize, group: usize) -> (usize, usize) {
        let groups = LANES / side;
        let row = match self.elements[0] {
            Element::F64 if self.blocks > 1 => return (group % self.blocks, group / self.blocks),
            Element::F64 => item * groups + group,
            // Four rows to a lane, then on to the next group of lanes.
            _ => (item / 4 * groups + group) * 4 + item % 4,
        };
        (row / side, row % side)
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
    /// Applies the sign that the pattern gives to source `n`.
    #[inline(always)]
    fn negate(&self, n: usize, values: &mut Values) {
        if self.shape.elements[0] == Element::F64 && self.pattern >> n & 1 != 0 {
            values.iter_mut().for_each(|value| *value = -*value);
        }
    }

    #[inline(always)]
    fn read_factor(&self, wave: &Wave, n: usize, factor: &mut [Values], spare: &mut [Lanes; 2]) {
        let element = self.shape.elements[n];
        let permuted;
        let mut pair = wave.planes(self.sources[n], spare);
        if n == 1 && element != Element::F64 && self.pattern != 0 {
            let source = |lane: usize| match usize::from(self.pattern) {
                half @ 1..=2 => lane % 32 + 32 * (half - 1),
                3 => (lane + 16) % LANES,
                quarter => lane % 16 + 16 * (quarter - 4),
            };
            permuted = pair.map(|dwords| std::array::from_fn(|lane| dwords[source(lane)]));
            pair = &permuted;
        }
        for (item, values) in factor.iter_mut().enumerate() {
            element.unpack(pair, item, values);
            self.negate(n, values);
        }
    }

    /// Keeps a second copy out of the interpreter's loop.
    #[inline(never)]
    pub fn execute_portably(&self, wave: &mut Wave, buffers: &mut Buffers) {
        self.execute(wave, buffers);
    }

    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave, buffers: &mut Buffers) {
        let (result, depth) = (self.shape.result().0, self.shape.depth_per_lane());
        let register = |first: u16, item: usize| first + item as u16 * result.dwords() as u16;
        let Workspace {
            factors: [a, b],
            sums,
        } = &mut buffers.matrix;
        let spare = &mut buffers.sources[0];
        let (a, b) = (&mut a[..depth], &mut b[..depth]);
        self.read_factor(wave, 0, a, spare);
        self.read_factor(wave, 1, b, spare);

        let sums = &mut sums[..self.shape.results_per_lane()];
        for (item, sums) in sums.iter_mut().enumerate() {
            let addend = match self.sources[2] {
                Operand::Vector(first) => Operand::Vector(register(first, item)),
                constant => constant,
            };
            let pair = wave.planes(addend, spare);
            match result {
                Type::F64 => join(pair, sums),
                Type::I32 => convert(&pair[0], sums, |bits| (bits as i32).into()),
                _ => convert(&pair[0], sums, |bits| f32::from_bits(bits).into()),
            }
            self.negate(2, sums);
        }

        match (self.shape.side, self.shape.elements[0]) {
            (4, Element::F64) => self.accumulate::<4, 1, 4, false>(a, b, sums),
            (4, Element::F32) => self.accumulate::<4, 4, 4, true>(a, b, sums),
            (4, _) => self.accumulate::<4, 4, 4, false>(a, b, sums),
            (16, Element::F32) => self.accumulate::<16, 4, 8, true>(a, b, sums),
            (16, _) => self.accumulate::<16, 4, 8, false>(a, b, sums),
            (_, Element::F32) => self.accumulate::<32, 4, 8, true>(a, b, sums),
            (_, _) => self.accumulate::<32, 4, 8, false>(a, b, sums),
        }

        for (item, sums) in sums.iter().enumerate() {
            let first = register(self.destination, item);
            let low = wave.lanes_mut(first);
            match result {
                Type::F64 => {
                    convert(sums, low, |sum| sum.to_bits() as u32);
                    let high = wave.lanes_mut(first + 1);
                    convert(sums, high, |sum| (sum.to_bits() >> 32) as u32);
                }
                Type::I32 => convert(sums, low, |sum| (sum + WHOLE_NUMBERS).to_bits() as u32),
                _ => convert(sums, low, |sum| (sum as f32).to_bits()),
            }
        }
    }

    /// Adds A × B to `sums`, a tile of `ITEMS` registers by `WIDTH` lanes at a time, which stays in
    /// the host's registers all along K. If `SINGLE`, each step rounds to a float.
    #[inline(always)]
    fn accumulate<const SIDE: usize, const ITEMS: usize, const WIDTH: usize, const SINGLE: bool>(
        &self,
        a: &[Values],
        b: &[Values],
        sums: &mut [Values],
    ) {
        let shared = (1 << self.broadcast.0) - 1;
        for (band, sums) in sums.as_chunks_mut::<ITEMS>().0.iter_mut().enumerate() {
            for lane in (0..LANES / WIDTH).map(|n| n * WIDTH) {
                // The items of a band are evenly spaced rows of one block.
                let (block, row) = self.shape.block_and_row(SIDE, band * ITEMS, lane / SIDE);
                let spacing = match self.shape.elements[0] {
                    Element::F64 => LANES / SIDE,
                    _ => 1,
                };
                let a_block = block & !shared | usize::from(self.broadcast.1) & shared;
                let mut tile = [[0.0; WIDTH]; ITEMS];
                for item in 0..ITEMS {
                    tile[item].copy_from_slice(&sums[item][lane..][..WIDTH]);
                }
                let mut first = 0;
                while first < LANES {
                    let row = first + SIDE * a_block + row;
                    let rows: [_; ITEMS] = std::array::from_fn(|n| (row + n * spacing) % LANES);
                    let column = first + SIDE * block + lane % SIDE;
                    for (a, b) in a.iter().zip(b) {
                        let b = &b[column..][..WIDTH];
                        for item in 0..ITEMS {
                            for n in 0..WIDTH {
                                let (a, b, sum) = (a[rows[item]], b[n], &mut tile[item][n]);
                                *sum = match SINGLE {
                                    true => (a as f32).mul_add(b as f32, *sum as f32).into(),
                                    false => a.mul_add(b, *sum),
                                };
                            }
                        }
                    }
                    first += SIDE * self.shape.blocks;
                }
                for item in 0..ITEMS {
                    sums[item][lane..][..WIDTH].copy_from_slice(&tile[item]);
                }
            }
        }
    }
}
