//! A × B on CDNA's matrix cores, for both warps of a wave at once.
//!
//! An MFMA multiplies 16 rows by 16 columns. Its rows are eight columns of each warp's B, and its
//! columns are eight rows of each warp's A. Two quarters of the result are the warps' own 8 × 8
//! tiles, transposed. The other two mix the warps and are dropped, not multiplied by zero, so a NaN
//! in one warp never reaches the other. The order of K is free, so a register stays whole and only
//! changes lanes.
//!
//! MFMA writes all lanes whatever EXEC holds, and each warp's data passes through the other's
//! lanes. So the sequence runs in LLVM's whole-wave mode, which enables all lanes and gives its
//! values registers that nothing else uses. That holds for VGPRs only: `llvm::module` keeps
//! MFMA away from AGPRs.

use std::collections::HashMap;

use super::{
    element::{Element, TF32_MASK},
    fragment::Fragment,
    layout::{Axis, Bit, Layout, Place, QUAD, TILE, fixed_part, varying_part},
};
use crate::{
    Target::{Gfx90a, Gfx942, Gfx950},
    llvm::{Builder, Products, Scalar, Ty, Value},
};

/// For each bit of the lane that is read, the bit of the reading lane that gives it.
type Route = [u32; 6];

/// From a tile of A to MFMA's second factor: lane `16 × word + 8 × warp + row`.
const FROM_A: Route = [4, 5, 0, 1, 2, 3];
/// From a tile of B to MFMA's first factor. The warp is bit 1 of the lane, which puts the two
/// warps' results in different registers.
const FROM_B: Route = [4, 5, 0, 2, 3, 1];
/// From MFMA's result to a tile of D: the inverse of [`FROM_A`].
const TO_D: Route = [2, 3, 4, 5, 0, 1];
/// The lanes in which MFMA leaves the rows of the upper warp.
const UPPER_WARP: u64 = 0xff00_ff00_ff00_ff00;

/// LLVM shares a moved factor among the products that use it, but cannot spill it, and crashes if
/// whole-wave registers run out. So sharing starts afresh after this many factors' registers.
const SHARING_WINDOW: u64 = 192;
/// A lane's address repeats after this many bytes.
const WAVE_BYTES: u64 = 256;

/// An MFMA with a 16 × 16 result, and the type of its factors.
fn instruction(b: &Builder, element: Element) -> Option<(&'static str, Ty)> {
    if b.environment.products == Products::ByShuffles {
        return None;
    }
    Some(match (element.kind(), b.environment.target) {
        (Element::F16, Gfx90a | Gfx942 | Gfx950) => {
            ("f32.16x16x16f16", Ty::new(Scalar::Half).times(4))
        }
        (Element::Bf16, Gfx90a | Gfx942 | Gfx950) => ("f32.16x16x16bf16.1k", Ty::int(16).times(4)),
        (Element::S8, Gfx90a) => ("i32.16x16x16i8", Ty::I32),
        (Element::S8, Gfx942 | Gfx950) => ("i32.16x16x32.i8", Ty::I64),
        (Element::Tf32, Gfx942) => ("f32.16x16x8.xf32", Ty::F32.times(2)),
        (Element::Tf32, Gfx90a | Gfx950) => ("f32.16x16x4f32", Ty::F32),
        _ => return None,
    })
}

/// Moves a value between the lanes of the whole wave. The `lap` changes nothing but that LLVM
/// takes the move for a different one.
fn send(b: &Builder, value: Value, route: Route, lap: u8) -> Value {
    // Counted here, since lanes that run no thread must know their number too.
    let all = Ty::I32.constant(u64::MAX);
    let low = b.call("amdgcn.mbcnt.lo", Ty::I32, &[all, all.like(0)]);
    let own = b.call("amdgcn.mbcnt.hi", Ty::I32, &[all, low]);
    let byte = b.shl(varying_part(b, &route.map(Bit::Lane), own), own.like(2));
    let byte = b.add(byte, byte.like(u64::from(lap) * WAVE_BYTES));
    b.call("amdgcn.ds.bpermute", Ty::I32, &[byte, value])
}

/// A register as whole-wave mode may read it. What computed it stays outside that mode.
fn admit(b: &Builder, word: Value) -> Value {
    b.intrinsic("amdgcn.set.inactive", &[word, word.ty.undefined()])
}

/// A word that is `value` in all lanes, to stand beside others in one operand.
///
/// A plain constant will not do. LLVM gives the zero of every 64-bit extension in the kernel one
/// pair of registers, and would build the operand there too. Then it takes all that was ever put in
/// that pair for part of the product, and runs much of the kernel in whole-wave mode.
fn filler(b: &Builder, value: u64) -> Value {
    b.intrinsic("amdgcn.set.inactive", &[Ty::I32.constant(value); 2])
}

/// Marks an edge of whole-wave mode. Left alone, the scheduler mixes products with other work. That
/// changes EXEC at each step, and keeps many more whole-wave registers live.
fn keep_apart(b: &Builder) {
    b.call("amdgcn.sched.barrier", Ty::VOID, &[Ty::I32.constant(0)]);
}

/// The admitted tiles of a factor, by band of eight rows of A or columns of B, then along K.
fn bands(b: &Builder, from: &Fragment, outer: Axis, element: Element) -> Vec<Vec<Value>> {
    let along = |axis, step: u32| (0..from.layout.extent(axis)).step_by(step as usize);
    let tile = |band, k| {
        let place = Place::default().with(outer, band).with(Axis::K, k);
        let word = from.registers[from.register_at(&place)];
        let word = match element {
            Element::Tf32 => b.and(word, word.like(TF32_MASK)),
            Element::U8 => b.xor(word, word.like(0x8080_8080)),
            _ => word,
        };
        admit(b, word)
    };
    let depths = || along(Axis::K, QUAD * from.layout.packing());
    along(outer, TILE)
        .map(|band| depths().map(|k| tile(band, k)).collect())
        .collect()
}

/// For each step along K, the operands of MFMA that add up to a band's part.
type Steps = Vec<Vec<Value>>;

fn operands(b: &Builder, band: &[Value], route: Route, element: Element, ty: Ty) -> Steps {
    let words = (ty.bits() / 32) as usize;
    let lap = (b.matrix_factors.get() / SHARING_WINDOW) as u8;
    let operand = |mut tiles: Vec<Value>| {
        tiles.resize_with(words, || filler(b, 0));
        b.bitcast(b.vector(&tiles), ty)
    };
    let step = |tiles: &[Value]| {
        let sent = tiles.iter().map(|&tile| send(b, tile, route, lap));
        let mut addends = vec![operand(sent.collect())];
        // MFMA's bytes are signed, so an unsigned x is (x - 128) + 64 + 64.
        if element == Element::U8 {
            addends.extend([operand(vec![filler(b, 0x4040_4040); tiles.len()]); 2]);
        }
        addends
    };
    band.chunks(words).map(step).collect()
}

/// MFMA's results, by band of A and band of B.
pub type Tiles = HashMap<[usize; 2], Value>;

/// A and B, as the operands of an MFMA.
pub struct Factors {
    name: String,
    sums: Ty,
    rows: Vec<Steps>,
    columns: Vec<Steps>,
}

impl Factors {
    /// There are none if the target has no instruction for such factors.
    pub fn new(
        b: &Builder,
        factors: &[Fragment; 2],
        elements: [Element; 2],
        result: &Layout,
    ) -> Option<Self> {
        let (name, ty) =
            instruction(b, elements[0]).filter(|_| result.extent(Axis::Product) == 1)?;
        let sides = [(0, Axis::M), (1, Axis::N)];
        let admitted = sides.map(|(n, outer)| bands(b, &factors[n], outer, elements[n]));
        keep_apart(b);
        let [rows, columns] = [(0, FROM_A), (1, FROM_B)].map(|(n, route)| {
            let band = |band: &Vec<_>| operands(b, band, route, elements[n], ty);
            admitted[n].iter().map(band).collect()
        });
        let registers = admitted.iter().flatten().flatten().count() as u64;
        b.matrix_factors.set(b.matrix_factors.get() + registers);
        Some(Self {
            name: format!("amdgcn.mfma.{name}"),
            sums: elements[0].sum().times(4),
            rows,
            columns,
        })
    }

    /// A × B, added to `start`.
    pub fn onto(&self, b: &Builder, start: Option<&Tiles>) -> Tiles {
        let tile = |bands @ [row, column]: [usize; 2]| {
            let mut sum = start.map_or(self.sums.constant(0), |start| start[&bands]);
            let plain = Ty::I32.constant(0);
            for (xs, ys) in self.rows[row].iter().zip(&self.columns[column]) {
                for (&x, &y) in xs.iter().flat_map(|x| ys.iter().map(move |y| (x, y))) {
                    sum = b.call(&self.name, self.sums, &[y, x, sum, plain, plain, plain]);
                }
            }
            (bands, sum)
        };
        let band = |row| (0..self.columns.len()).map(move |column| [row, column]);
        (0..self.rows.len()).flat_map(band).map(tile).collect()
    }
}

/// The tile that a lane's element is in, and which of its two there it is.
fn position(layout: &Layout, number: u32) -> ([usize; 2], usize) {
    let place = layout.place(number);
    let [m, n] = [Axis::M, Axis::N].map(|axis| fixed_part(&place[axis]));
    ([m, n].map(|at| (at / TILE) as usize), n as usize % 2)
}

/// The tiles that [`leave`] would make these elements of.
pub fn enter(b: &Builder, layout: &Layout, elements: &[Value]) -> Tiles {
    let word = |&value: &Value| admit(b, b.bitcast(value, Ty::I32));
    let words: Vec<_> = elements.iter().map(word).collect();
    keep_apart(b);
    let sent = |word| b.bitcast(send(b, word, FROM_A, 0), elements[0].ty);
    // An accumulator's elements come in pairs of neighbours.
    let tile = |(number, pair): (u32, &[Value])| {
        let both = b.bitcast(b.vector(&[pair[0], pair[1]].map(sent)), Ty::I64);
        let twice = b.bitcast(b.vector(&[both; 2]), elements[0].ty.times(4));
        (position(layout, number).0, twice)
    };
    (0..).step_by(2).zip(words.chunks(2)).map(tile).collect()
}

/// This lane's elements of MFMA's results.
pub fn leave(b: &Builder, layout: &Layout, tiles: &Tiles) -> Vec<Value> {
    let upper = Ty::I64.constant(UPPER_WARP);
    let upper = b.call("amdgcn.inverse.ballot.i64", Ty::I1, &[upper]);
    let element = |number| {
        let (bands, index) = position(layout, number);
        let both = b.elements(tiles[&bands]);
        let own = b.select(upper, both[2 + index], both[index]);
        (send(b, b.bitcast(own, Ty::I32), TO_D, 0), own.ty)
    };
    let home: Vec<_> = (0..layout.elements()).map(element).collect();
    keep_apart(b);
    // Leaving the mode is a copy, and one instruction copies two registers.
    let release = |pair: &[(Value, Ty)]| {
        let both = b.bitcast(b.vector(&[pair[0].0, pair[1].0]), Ty::I64);
        let both = b.intrinsic("amdgcn.strict.wwm", &[both]);
        b.elements(b.bitcast(both, pair[0].1.times(2)))
    };
    home.chunks(2).flat_map(release).collect()
}
