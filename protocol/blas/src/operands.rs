//! The operands that the catalogue's rows are made of. `_IO` marks those that are written.

use crate::routine::Element::{self, Index, Int, Real, Same, Scale};
use crate::routine::Place::{self, Device, Optional, Pointers, Scalar};
use crate::routine::{Operand, Parameter, Sizes};
use crate::types::Operation;

type Shape = fn(&Sizes) -> (i64, i64);

const fn operand(place: Place, element: Element, is_written: bool, shape: Shape) -> Parameter {
    Parameter::Operand(Operand {
        place,
        element,
        is_written,
        shape,
    })
}

const fn read(shape: Shape) -> Parameter {
    operand(Device, Same, false, shape)
}

const fn written(shape: Shape) -> Parameter {
    operand(Device, Same, true, shape)
}

/// The shape in memory of a matrix that has this shape once `operation` is done.
fn stored(operation: Operation, rows: i64, columns: i64) -> (i64, i64) {
    match operation {
        Operation::None => (rows, columns),
        _ => (columns, rows),
    }
}

const ONE: Shape = |_| (1, 1);
/// A modified Givens rotation: a flag and a 2 by 2 matrix.
const FIVE: Shape = |_| (1, 5);
const TRIANGLE: Shape = |s| (1, s.n.saturating_mul(s.n.saturating_add(1)) / 2);
const PIVOT_ROWS: Shape = |s| (1, s.n.saturating_mul(s.batch));

pub const SCALAR: Parameter = operand(Scalar, Same, false, ONE);
pub const REAL: Parameter = operand(Scalar, Real, false, ONE);
pub const SCALE: Parameter = operand(Scalar, Scale, false, ONE);
pub const GIVENS: Parameter = operand(Scalar, Same, false, FIVE);
pub const SCALAR_IO: Parameter = operand(Scalar, Same, true, ONE);
pub const REAL_IO: Parameter = operand(Scalar, Real, true, ONE);
pub const INDEX_IO: Parameter = operand(Scalar, Index, true, ONE);
pub const GIVENS_IO: Parameter = operand(Scalar, Same, true, FIVE);

pub const VEC_M: Parameter = read(|s| (1, s.m));
pub const VEC_N: Parameter = read(|s| (1, s.n));
pub const VEC_N_IO: Parameter = written(|s| (1, s.n));
pub const VEC_SIDE: Parameter = read(|s| (1, s.order()));
/// The vectors of `y = op(A) x`.
pub const OP_X: Parameter = read(|s| (1, stored(s.trans_a, s.m, s.n).1));
pub const OP_Y_IO: Parameter = written(|s| (1, stored(s.trans_a, s.m, s.n).0));

pub const MN: Parameter = read(|s| (s.m, s.n));
pub const MN_IO: Parameter = written(|s| (s.m, s.n));
pub const NN: Parameter = read(|s| (s.n, s.n));
pub const NN_IO: Parameter = written(|s| (s.n, s.n));
pub const MK_IO: Parameter = written(|s| (s.m, s.k));
pub const NK_IO: Parameter = written(|s| (s.n, s.k));
pub const SQUARE: Parameter = read(|s| (s.order(), s.order()));
pub const PACKED: Parameter = read(TRIANGLE);
pub const PACKED_IO: Parameter = written(TRIANGLE);
pub const BAND: Parameter = read(|s| (s.kl.saturating_add(s.k).saturating_add(1), s.n));
/// Matrices that have the named shape after the first or the second operation.
pub const OP_A_MK: Parameter = read(|s| stored(s.trans_a, s.m, s.k));
pub const OP_A_MN: Parameter = read(|s| stored(s.trans_a, s.m, s.n));
pub const OP_A_NK: Parameter = read(|s| stored(s.trans_a, s.n, s.k));
pub const OP_B_KN: Parameter = read(|s| stored(s.trans_b, s.k, s.n));
pub const OP_B_MN: Parameter = read(|s| stored(s.trans_b, s.m, s.n));

/// Without pivots, a factorisation does not pivot.
pub const PIVOTS: Parameter = operand(Optional, Int, false, PIVOT_ROWS);
pub const PIVOTS_IO: Parameter = operand(Optional, Int, true, PIVOT_ROWS);
pub const INFOS_IO: Parameter = operand(Device, Int, true, |s| (1, s.batch));
pub const TAU_IO: Parameter = operand(Pointers, Same, true, |s| (1, s.m.min(s.n)));
