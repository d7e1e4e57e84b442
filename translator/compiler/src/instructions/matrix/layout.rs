//! Which element of a matrix each lane holds in each place of its registers.
//!
//! In all of NVIDIA's layouts, each bit of a lane's number and each bit of an element's number in
//! its lane is one bit of a coordinate. So a layout is two short lists, and is easily inverted.

use std::ops::{Index, IndexMut, Range};

use crate::llvm::{Builder, Value};
use Axis::{K, M, N, Product, Replica};

/// The rows and columns of the tiles that most layouts repeat.
pub const TILE: u32 = 8;
/// The lanes that share one row of a tile.
pub const QUAD: u32 = 4;
const LANE_BITS: usize = 5;
/// Enough for the longest axis, of 256 single bits.
const AXIS_BITS: usize = 8;

/// A coordinate in the product of an M × K matrix and a K × N matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    M,
    N,
    K,
    /// Tells apart the independent products of one warp.
    Product,
    /// Tells apart registers or lanes that stand for the same elements.
    Replica,
}

/// One bit of a coordinate.
type Digit = (Axis, u32);

fn digits(axis: Axis, bits: Range<u32>) -> impl Iterator<Item = Digit> {
    bits.map(move |bit| (axis, bit))
}

/// A bit of a number that may differ between lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Bit {
    #[default]
    Zero,
    One,
    /// This bit of the lane's own number.
    Lane(u32),
}

impl Bit {
    fn of(number: u32, bit: usize) -> Self {
        [Self::Zero, Self::One][(number >> bit & 1) as usize]
    }
}

/// The part of a number that all lanes agree on.
pub fn fixed_part(bits: &[Bit]) -> u32 {
    let ones = (0..).zip(bits).filter(|&(_, &bit)| bit == Bit::One);
    ones.map(|(position, _)| 1 << position).sum()
}

/// The rest of the number, in the lane that has the number `lane`.
pub fn varying_part(b: &Builder, bits: &[Bit], lane: Value) -> Value {
    // Bits that move equally far move together.
    let mut masks = std::collections::BTreeMap::<i64, u64>::new();
    for (to, bit) in (0..).zip(bits) {
        if let &Bit::Lane(from) = bit {
            *masks.entry(to - i64::from(from)).or_default() |= 1 << from;
        }
    }
    masks.into_iter().fold(lane.like(0), |sum, (left, mask)| {
        let (field, shift) = (b.and(lane, lane.like(mask)), left.unsigned_abs());
        let direction = if left < 0 { "lshr" } else { "shl" };
        b.or(sum, b.binary(direction, field, lane.like(shift)))
    })
}

/// The whole number, in each lane of the warp.
pub fn evaluate(b: &Builder, bits: &[Bit]) -> Value {
    let varying = varying_part(b, bits, b.lane());
    b.add(varying, varying.like(fixed_part(bits).into()))
}

/// The coordinates of an element, as each lane sees them. Low bits come first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place([[Bit; AXIS_BITS]; Replica as usize + 1]);

impl Place {
    /// This place with one coordinate the same in all lanes.
    pub fn with(mut self, axis: Axis, value: u32) -> Self {
        self[axis] = std::array::from_fn(|bit| Bit::of(value, bit));
        self
    }
}

impl Index<Axis> for Place {
    type Output = [Bit; AXIS_BITS];

    fn index(&self, axis: Axis) -> &Self::Output {
        &self.0[axis as usize]
    }
}

impl IndexMut<Axis> for Place {
    fn index_mut(&mut self, axis: Axis) -> &mut Self::Output {
        &mut self.0[axis as usize]
    }
}

/// How a matrix is spread over a warp. Lists start with the lowest bit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The width of an element. Narrow ones fill a register from its low end.
    pub bits: u32,
    lane: [Digit; LANE_BITS],
    element: Vec<Digit>,
}

impl Layout {
    /// A, with `side` rows along M, or B, with `side` columns along N. Each register is a tile, in
    /// which a quad holds four consecutive words along K.
    pub fn factor(outer: Axis, side: u32, depth: u32, bits: u32) -> Self {
        let packed = (32 / bits).max(1).ilog2();
        let element = digits(K, 0..packed)
            .chain(digits(outer, TILE.ilog2()..side.ilog2()))
            .chain(digits(K, packed + QUAD.ilog2()..depth.ilog2()));
        let [x, y, z] = [0, 1, 2].map(|bit| (outer, bit));
        Self {
            bits,
            lane: [(K, packed), (K, packed + 1), x, y, z],
            element: element.collect(),
        }
    }

    /// C or D. A lane holds two neighbours in a row of each tile.
    pub fn accumulator(rows: u32, columns: u32, bits: u32) -> Self {
        let element = digits(N, 0..1)
            .chain(digits(M, TILE.ilog2()..rows.ilog2()))
            .chain(digits(N, TILE.ilog2()..columns.ilog2()));
        Self {
            bits,
            lane: [(N, 1), (N, 2), (M, 0), (M, 1), (M, 2)],
            element: element.collect(),
        }
    }

    /// A or B of `m8n8k4` on halves, where each pair of quads has a product of its own.
    pub fn quad_pair_factor(outer: Axis, packed_along_k: bool) -> Self {
        let (packed, spread) = if packed_along_k {
            (K, outer)
        } else {
            (outer, K)
        };
        let [x, y] = [0, 1].map(|bit| (spread, bit));
        Self {
            bits: 16,
            lane: [x, y, (Product, 0), (Product, 1), (outer, 2)],
            element: digits(packed, 0..2).collect(),
        }
    }

    /// C or D of `m8n8k4` on halves.
    pub fn quad_pair_accumulator(bits: u32) -> Self {
        let (spread, held) = if bits == 16 { (M, N) } else { (N, M) };
        Self {
            bits,
            lane: [(M, 0), (spread, 1), (Product, 0), (Product, 1), (M, 2)],
            element: vec![(N, 0), (held, 1), (N, 2)],
        }
    }

    /// The two-bit indices of a sparse A that keeps `depth` cells of each row. The sparsity
    /// selector chooses among the replicas.
    pub fn metadata(cell_bits: u32, depth: u32) -> Self {
        let (held, [x, y]) = match (cell_bits, depth) {
            (16, 8) => ((M, 3), [(Replica, 0), (Replica, 1)]),
            (16, _) => ((M, 3), [(K, 3), (Replica, 0)]),
            (_, 16) => ((K, 3), [(M, 3), (Replica, 0)]),
            _ => ((K, 3), [(M, 3), (K, 4)]),
        };
        Self {
            bits: 2,
            lane: [x, y, (M, 0), (M, 1), (M, 2)],
            element: digits(K, 0..3).chain([held]).collect(),
        }
    }

    /// This layout, repeated until it fills so many registers.
    pub fn repeated(mut self, registers: usize) -> Self {
        let replicas = registers / self.registers();
        self.element.extend(digits(Replica, 0..replicas.ilog2()));
        self
    }

    /// The elements in a lane.
    pub fn elements(&self) -> u32 {
        1 << self.element.len()
    }

    /// The elements in a register.
    pub fn packing(&self) -> u32 {
        (32 / self.bits).max(1)
    }

    /// The registers in a lane.
    pub fn registers(&self) -> usize {
        (self.elements() / self.packing()) as usize
    }

    /// The axis along which a lane's first elements are neighbours.
    pub fn packed_axis(&self) -> Option<Axis> {
        self.element.first().map(|&(axis, _)| axis)
    }

    /// The matrix's length along an axis.
    pub fn extent(&self, axis: Axis) -> u32 {
        let all = self.lane.iter().chain(&self.element);
        1 << all.filter(|digit| digit.0 == axis).count()
    }

    /// Where a lane's element with this number is in the matrix.
    pub fn place(&self, element: u32) -> Place {
        let mut place = Place::default();
        for (from, &(axis, bit)) in (0..).zip(&self.lane) {
            place[axis][bit as usize] = Bit::Lane(from);
        }
        for (from, &(axis, bit)) in self.element.iter().enumerate() {
            place[axis][bit as usize] = Bit::of(element, from);
        }
        place
    }

    /// The lane that holds an element, and the element's number there.
    pub fn locate(&self, place: &Place) -> ([Bit; LANE_BITS], Vec<Bit>) {
        let read = |&(axis, bit): &Digit| place[axis][bit as usize];
        let element = self.element.iter().map(read).collect();
        (self.lane.each_ref().map(read), element)
    }
}
