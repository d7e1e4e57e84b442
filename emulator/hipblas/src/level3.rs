//! Level 3: routines on matrices. Every product is a [`Product`] of the right views.

use telewarp_emulator_blas::DataType::{self, BF16, C32, C64, F16, F32, F64, I8, I32};
use telewarp_emulator_blas::{Layout, Number, Operation, Product, Structure};

use crate::call::{Call, Side};
use crate::level2::with_mirror_image;
use crate::operand::{Operand, Scalar};
use crate::status::{Error, Result, supported, valid};

/// What a rank-k update adds to C, where a star is the transpose or the adjoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Update {
    /// A A*.
    Square,
    /// A B*.
    Mixed,
    /// A B* and its mirror image.
    Both,
}

/// `gemm` and `GemmEx`, batched or not.
pub fn general_product(call: &mut Call) -> Result {
    let (on_a, on_b) = (call.operation()?, call.operation()?);
    let (m, n, k, alpha) = (call.size()?, call.size()?, call.size()?, call.word());
    let (a, b) = (
        call.input_matrix(on_a, (m, k))?,
        call.input_matrix(on_b, (k, n))?,
    );
    let (beta, c) = (call.word(), call.output_matrix((m, n))?);
    call.batch_count()?;
    let scalar_type = match call.variant.precision {
        Some(precision) => precision,
        None => compute_type(call, [a, b, c].map(|each| each.layout.data_type))?,
    };
    let alpha = match k {
        0 => Scalar::Value(Number::ZERO),
        _ => call.scalar_at(alpha, scalar_type),
    };
    let beta = call.scalar_at(beta, scalar_type);
    product(call, [alpha, beta], [a, b], c, None)
}

/// Reads the compute type and the algorithm, and returns the type of alpha and beta. hipBLAS has
/// only these combinations: none of them is pedantic or fast.
fn compute_type(call: &mut Call, types: [DataType; 3]) -> Result<DataType> {
    const COMPUTE_16F: i32 = 0;
    const COMPUTE_32F: i32 = 2;
    const COMPUTE_64F: i32 = 7;
    const COMPUTE_32I: i32 = 9;
    const GEMM_DEFAULT: i32 = 160;

    let scalar_type = match (types, call.int()) {
        ([F16, F16, F16], COMPUTE_16F) => F16,
        ([F16, F16, F16 | F32] | [BF16, BF16, BF16 | F32] | [F32, F32, F32], COMPUTE_32F) => F32,
        ([C32, C32, C32], COMPUTE_32F) => C32,
        ([F64, F64, F64], COMPUTE_64F) => F64,
        ([C64, C64, C64], COMPUTE_64F) => C64,
        ([I8, I8, I32], COMPUTE_32I) => I32,
        _ => return Err(Error::NotSupported),
    };
    supported(call.int() == GEMM_DEFAULT).or(Err(Error::InvalidEnum))?;
    Ok(scalar_type)
}

/// The end of a call that sets C to alpha A B + beta C, perhaps with a `mirror` image added.
fn product(
    call: &mut Call,
    factors: [Scalar; 2],
    [a, b]: [Operand; 2],
    c: Operand,
    mirror: Option<Structure>,
) -> Result {
    call.scale_inputs(factors[0]);
    call.run(c.layout.is_empty(), move |problem| {
        problem.accumulate(c, factors, |alpha| {
            let product = Product::of(&problem.read(a), &problem.read(b));
            with_mirror_image(move |i, j| product.get(i, j) * alpha, mirror)
        });
    })
}

impl Side {
    /// The square matrix and the other, in the order in which they are multiplied.
    fn arrange<T>(self, square: T, other: T) -> [T; 2] {
        match self {
            Self::Left => [square, other],
            Self::Right => [other, square],
        }
    }

    /// The order of the square matrix that multiplies one of this shape.
    fn order(self, (rows, columns): (usize, usize)) -> usize {
        self.arrange(rows, columns)[0]
    }
}

/// `symm` and `hemm`.
pub fn mirrored_product(call: &mut Call, structure: Structure) -> Result {
    let (side, fill, shape) = (call.side()?, call.fill()?, (call.size()?, call.size()?));
    let (alpha, order) = (call.scalar()?, side.order(shape));
    let a = call.input_matrix(Operation::None, (order, order))?;
    let a = a.map(|a| a.triangle(fill).with(structure));
    let b = call.input_matrix(Operation::None, shape)?;
    let (beta, c) = (call.scalar()?, call.output_matrix(shape)?);
    product(call, [alpha, beta], side.arrange(a, b), c, None)
}

/// `syrk`, `syrkx`, `syr2k`, `herk`, `herkx` and `her2k`.
pub fn rank_update(call: &mut Call, structure: Structure, update: Update) -> Result {
    let (fill, operation, n, k) = (call.fill()?, call.operation()?, call.size()?, call.size()?);
    let hermitian = structure == Structure::Hermitian;
    let star = if hermitian {
        Operation::Adjoint
    } else {
        Operation::Transpose
    };
    valid([Operation::None, star].contains(&operation) || !call.data_type()?.is_complex())?;
    let scalar = |call: &mut Call, real| {
        if real {
            call.real_scalar()
        } else {
            call.scalar()
        }
    };
    let alpha = scalar(call, hermitian && update == Update::Square)?;
    let a = call.input_matrix(operation, (n, k))?;
    let b = match update {
        Update::Square => a,
        Update::Mixed | Update::Both => call.input_matrix(operation, (n, k))?,
    };
    let (beta, c) = (scalar(call, hermitian)?, call.output_matrix((n, n))?);
    let (b, c) = (
        b.map(|b| b.apply(star)),
        c.map(|c| c.triangle(fill).with(structure)),
    );
    let mirror = (update == Update::Both).then_some(structure);
    product(call, [alpha, beta], [a, b], c, mirror)
}

/// The arguments that `trmm` and `trsm` start with: the side, the shape of B, alpha and A.
fn triangular(call: &mut Call) -> Result<(Side, (usize, usize), Scalar, Operand)> {
    let (side, fill) = (call.side()?, call.fill()?);
    let (operation, diagonal) = (call.operation()?, call.diagonal()?);
    let (shape, alpha) = ((call.size()?, call.size()?), call.scalar()?);
    let a = call.input_matrix(Operation::None, (side.order(shape), side.order(shape)))?;
    let a = a.map(|a| a.triangle(fill).with(diagonal).apply(operation));
    Ok((side, shape, alpha, a))
}

/// `trmm`, whose result has a matrix of its own, which may be B.
pub fn triangular_product(call: &mut Call) -> Result {
    let (side, shape, alpha, a) = triangular(call)?;
    let (b, c) = (
        call.input_matrix(Operation::None, shape)?,
        call.output_matrix(shape)?,
    );
    product(
        call,
        [alpha, Scalar::Value(Number::ZERO)],
        side.arrange(a, b),
        c,
        None,
    )
}

/// `trsm`, batched or not.
pub fn triangular_solve(call: &mut Call) -> Result {
    let (side, shape, alpha, a) = triangular(call)?;
    let b = call.output_matrix(shape)?;
    call.scale_inputs(alpha);
    call.batch_count()?;
    let [a, b] = match side {
        Side::Left => [a, b],
        Side::Right => [a, b].map(|each| each.map(Layout::transposed)),
    };
    call.run(b.layout.is_empty(), move |problem| {
        let (alpha, b) = (problem.value(alpha), problem.write(b));
        if alpha == Number::ZERO {
            return b.update(Number::ZERO, |_, _| Number::ZERO);
        }
        let a = problem.read(a);
        b.change_columns(|x| {
            x.iter_mut().for_each(|value| *value = *value * alpha);
            a.solve(x);
        });
    })
}

/// `geam`.
pub fn sum(call: &mut Call) -> Result {
    let operations = [call.operation()?, call.operation()?];
    let shape = (call.size()?, call.size()?);
    let mut term = |operation| -> Result<_> {
        let (factor, matrix) = (call.scalar()?, call.input_matrix(operation, shape)?);
        call.scale_inputs(factor);
        Ok((factor, matrix))
    };
    let terms = [term(operations[0])?, term(operations[1])?];
    let c = call.output_matrix(shape)?;
    // C may be A or B, but then each element must be where it was.
    let in_order = |input: &Layout| input.address != c.layout.address || *input == c.layout;
    valid(c.layout.is_empty() || terms.iter().all(|(_, input)| in_order(&input.layout)))?;
    call.run(c.layout.is_empty(), move |problem| {
        let terms = terms.map(|(factor, matrix)| {
            let factor = problem.value(factor);
            (factor != Number::ZERO).then(|| (factor, problem.read(matrix)))
        });
        problem.write(c).update(Number::ZERO, |row, column| {
            let terms = terms.iter().flatten();
            terms
                .map(|(factor, matrix)| matrix.get(row, column) * *factor)
                .sum()
        });
    })
}

/// `dgmm`.
pub fn diagonal_product(call: &mut Call) -> Result {
    let (side, shape) = (call.side()?, (call.size()?, call.size()?));
    let a = call.input_matrix(Operation::None, shape)?;
    let x = call.vector(side.order(shape)).map(|(x, _)| call.input(x))?;
    let c = call.output_matrix(shape)?;
    call.run(c.layout.is_empty(), move |problem| {
        let (a, x) = (problem.read(a), problem.read(x));
        let term = |row, column| a.get(row, column) * x.get(side.order((row, column)), 0);
        problem.write(c).update(Number::ZERO, term);
    })
}
