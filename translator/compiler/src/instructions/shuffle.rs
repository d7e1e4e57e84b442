//! The code for `shfl`.
//!
//! `ds_bpermute` serves every pattern, but needs an address and a trip through LDS's crossbar. A
//! constant pattern fits in the instruction: as a DPP modifier, which stays in the vector unit, or
//! else as a `ds_swizzle`. All three read zero from a lane that is not active.

use crate::{
    ir::WARP_LANES,
    llvm::{Builder, Ty, Value},
};

/// The bits of a lane's index in its warp.
const LANE: u64 = WARP_LANES - 1;

/// The DPP controls that flip these bits of the lane's index, on every target.
const FLIPS: [(u64, u64); 6] = [
    (1, 0xb1),   // quad_perm:[1,0,3,2]
    (2, 0x4e),   // quad_perm:[2,3,0,1]
    (3, 0x1b),   // quad_perm:[3,2,1,0]
    (7, 0x141),  // row_half_mirror
    (8, 0x128),  // row_ror:8
    (15, 0x140), // row_mirror
];

/// How a lane finds the one that it reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Up,
    Down,
    Butterfly,
    Index,
}

/// Reads lane `(own & keep | set) ^ flip` of the warp.
fn swizzle(b: &Builder, value: Value, keep: u64, set: u64, flip: u64) -> Value {
    let pattern = value.like(keep | set << 5 | flip << 10);
    b.call("amdgcn.ds.swizzle", Ty::I32, &[value, pattern])
}

/// The `i32` of the lane whose index differs from this one's in these bits.
pub fn butterfly(b: &Builder, value: Value, bits: u64) -> Value {
    let Some(&(_, control)) = FLIPS.iter().find(|&&(flip, _)| flip == bits) else {
        return swizzle(b, value, LANE, 0, bits);
    };
    let [zero, control, all] = [0, control, 0xf].map(|field| value.like(field));
    let arguments = [zero, value, control, all, all, Ty::I1.constant(1)];
    b.intrinsic("amdgcn.update.dpp", &arguments)
}

/// The bits of a lane's index that name its segment, if the bounds are constant and allow all of it.
fn whole_segment(bounds: Value) -> Option<u64> {
    let bounds = bounds.as_constant()?;
    let segment = bounds >> 8 & LANE;
    ((bounds | segment) & LANE == LANE).then_some(segment)
}

/// `shfl` of a value, a distance and bounds: the value read, and whether its lane was in range.
pub fn shuffle(b: &Builder, mode: Mode, x: &[Value]) -> Vec<Value> {
    let in_range = |value| vec![value, Ty::I1.constant(1)];
    let distance = x[1].as_constant().map(|distance| distance & LANE);
    match (mode, distance, whole_segment(x[2])) {
        (Mode::Index, Some(lane), Some(segment)) => {
            in_range(swizzle(b, x[0], segment, lane & !segment, 0))
        }
        (Mode::Butterfly, Some(bits), Some(segment)) if bits & segment == 0 => {
            in_range(butterfly(b, x[0], bits))
        }
        // nvcc cannot unroll a loop over `warpSize`, but LLVM can, and then keeps one of these.
        (Mode::Butterfly, None, Some(0)) => {
            let known = b.call("is.constant.i32", Ty::I1, &[x[1]]);
            let step = |otherwise, bit: u32| {
                let taken = b.and(known, b.icmp("eq", x[1], x[1].like(1 << bit)));
                b.select(taken, butterfly(b, x[0], 1 << bit), otherwise)
            };
            in_range((0..WARP_LANES.ilog2()).fold(permute(b, mode, x)[0], step))
        }
        _ => permute(b, mode, x),
    }
}

/// Any `shfl`.
fn permute(b: &Builder, mode: Mode, x: &[Value]) -> Vec<Value> {
    let (own, lane) = (b.wave_lane(), b.lane());
    let field = |value, shift| b.and(b.lshr(value, own.like(shift)), own.like(LANE));
    let (distance, clamp, segment) = (field(x[1], 0), field(x[2], 0), field(x[2], 8));
    let in_segment = |lane, offset| {
        let kept = b.or(segment, own.like(!LANE));
        b.or(b.and(lane, kept), b.and(offset, b.not(segment)))
    };
    // A source that is in range is in the same warp, so one formula serves both numberings.
    let source = |lane| match mode {
        Mode::Up => b.sub(lane, distance),
        Mode::Down => b.add(lane, distance),
        Mode::Butterfly => b.xor(lane, distance),
        Mode::Index => in_segment(lane, distance),
    };
    let relation = if mode == Mode::Up { "sge" } else { "sle" };
    let inside = b.icmp(relation, source(lane), in_segment(lane, clamp));
    let byte = b.shl(b.select(inside, source(own), own), own.like(2));
    vec![b.call("amdgcn.ds.bpermute", Ty::I32, &[byte, x[0]]), inside]
}
