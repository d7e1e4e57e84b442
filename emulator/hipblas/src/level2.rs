//! Level 2: routines on a matrix and vectors, each for full, banded and packed storage.

use telewarp_emulator_blas::{Fill, Layout, Matrix, Number, Structure};

use crate::call::Call;
use crate::operand::{Operand, Scalar};
use crate::status::{Result, valid};

const ONE: Scalar = Scalar::Value(Number::ONE);

/// How the matrix is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Full,
    Band,
    Packed,
}

/// A square matrix of which one triangle is stored, as the arguments before its pointer say.
struct Triangle {
    storage: Storage,
    fill: Fill,
    order: usize,
    /// A band's diagonals beside the main one.
    diagonals: usize,
}

impl Triangle {
    fn new(call: &mut Call, storage: Storage, fill: Fill) -> Result<Self> {
        let order = call.size()?;
        let diagonals = if storage == Storage::Band {
            call.size()?
        } else {
            0
        };
        Ok(Self {
            storage,
            fill,
            order,
            diagonals,
        })
    }

    /// Reads the pointer, and the leading dimension if there is one.
    fn layout(&self, call: &mut Call) -> Result<Layout> {
        let (fill, order) = (self.fill, self.order);
        match self.storage {
            Storage::Full => Ok(call.matrix((order, order))?.triangle(fill)),
            Storage::Band => band(call, (order, order), fill.diagonals(self.diagonals)),
            Storage::Packed => {
                let (address, data_type) = call.pointer()?;
                Ok(Layout::matrix(address, data_type, order, order, 0).packed(fill))
            }
        }
    }
}

fn band(call: &mut Call, shape: (usize, usize), diagonals: (usize, usize)) -> Result<Layout> {
    let (address, data_type) = call.pointer()?;
    let ld = call.leading_dimension(diagonals.0 + diagonals.1 + 1)?;
    Ok(Layout::matrix(address, data_type, shape.0, shape.1, ld).banded(diagonals, ld))
}

fn vector(call: &mut Call, len: usize) -> Result<Layout> {
    let (layout, increment) = call.vector(len)?;
    valid(increment != 0).map(|()| layout)
}

fn input_vector(call: &mut Call, len: usize) -> Result<Operand> {
    vector(call, len).map(|layout| call.input(layout))
}

fn output_vector(call: &mut Call, len: usize) -> Result<Operand> {
    vector(call, len).map(|layout| call.output(layout))
}

/// `gemv` and `gbmv`.
pub fn general_product(call: &mut Call, storage: Storage) -> Result {
    let (operation, shape) = (call.operation()?, (call.size()?, call.size()?));
    let diagonals = match storage {
        Storage::Band => Some((call.size()?, call.size()?)),
        _ => None,
    };
    let alpha = call.scalar()?;
    let a = match diagonals {
        Some(diagonals) => band(call, shape, diagonals)?,
        None => call.matrix(shape)?,
    };
    product(call, alpha, a.apply(operation))
}

/// `symv`, `sbmv`, `spmv`, `hemv`, `hbmv` and `hpmv`.
pub fn mirrored_product(call: &mut Call, storage: Storage, structure: Structure) -> Result {
    let fill = call.fill()?;
    let (triangle, alpha) = (Triangle::new(call, storage, fill)?, call.scalar()?);
    let a = triangle.layout(call)?;
    product(call, alpha, a.with(structure))
}

/// The rest of a call that sets y to alpha A x + beta y.
fn product(call: &mut Call, alpha: Scalar, layout: Layout) -> Result {
    let (a, x) = (call.input(layout), input_vector(call, layout.columns)?);
    let (beta, y) = (call.scalar()?, output_vector(call, layout.rows)?);
    call.scale_inputs(alpha);
    call.batch_count()?;
    call.run(layout.is_empty(), move |problem| {
        problem.accumulate(y, [alpha, beta], |alpha| {
            let product = problem.read(a).times(problem.read(x).column(0));
            move |row, _| product[row] * alpha
        });
    })
}

/// `trmv`, `tbmv` and `tpmv`, or with `solve`, `trsv`, `tbsv` and `tpsv`.
pub fn triangular(call: &mut Call, storage: Storage, solve: bool) -> Result {
    let (fill, operation, diagonal) = (call.fill()?, call.operation()?, call.diagonal()?);
    let layout = Triangle::new(call, storage, fill)?.layout(call)?;
    let a = call.input(layout.with(diagonal).apply(operation));
    let x = output_vector(call, layout.rows)?;
    call.run(layout.is_empty(), move |problem| {
        let (a, x) = (problem.read(a), problem.write(x));
        match solve {
            true => x.change_columns(|x| a.solve(x)),
            false => x.set_column(0, a.times(x.column(0))),
        }
    })
}

/// `ger` and `geru`, or `gerc` if `conjugate`.
pub fn general_update(call: &mut Call, conjugate: bool) -> Result {
    let (m, n, alpha) = (call.size()?, call.size()?, call.scalar()?);
    let (x, y) = (input_vector(call, m)?, input_vector(call, n)?);
    let a = call.output_matrix((m, n))?;
    call.scale_inputs(alpha);
    call.run(a.layout.is_empty(), move |problem| {
        problem.accumulate(a, [alpha, ONE], |alpha| {
            outer(alpha, problem.read(x), problem.read(y), conjugate)
        });
    })
}

/// `syr`, `spr`, `her` and `hpr`, or with a `rank` of 2, `syr2`, `spr2`, `her2` and `hpr2`.
pub fn mirrored_update(
    call: &mut Call,
    storage: Storage,
    structure: Structure,
    rank: u8,
) -> Result {
    let (fill, hermitian) = (call.fill()?, structure == Structure::Hermitian);
    let triangle = Triangle::new(call, storage, fill)?;
    let alpha = match hermitian && rank == 1 {
        true => call.real_scalar()?,
        false => call.scalar()?,
    };
    let x = input_vector(call, triangle.order)?;
    let y = if rank == 2 {
        input_vector(call, triangle.order)?
    } else {
        x
    };
    let a = triangle
        .layout(call)
        .map(|a| call.output(a.with(structure)))?;
    call.scale_inputs(alpha);
    call.run(a.layout.is_empty(), move |problem| {
        problem.accumulate(a, [alpha, ONE], |alpha| {
            let term = outer(alpha, problem.read(x), problem.read(y), hermitian);
            with_mirror_image(term, (rank == 2).then_some(structure))
        });
    })
}

fn outer(alpha: Number, x: Matrix, y: Matrix, conjugate: bool) -> impl Fn(usize, usize) -> Number {
    move |row, column| x.get(row, 0) * y.get(column, 0).conj_if(conjugate) * alpha
}

/// Adds to `term` the mirror image that gives the sum `structure`, if there is one.
pub fn with_mirror_image(
    term: impl Fn(usize, usize) -> Number,
    structure: Option<Structure>,
) -> impl Fn(usize, usize) -> Number {
    move |i, j| match structure {
        Some(structure) => term(i, j) + term(j, i).conj_if(structure == Structure::Hermitian),
        None => term(i, j),
    }
}
