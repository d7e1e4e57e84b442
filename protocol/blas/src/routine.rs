//! The terms in which the catalogue describes a routine.

use crate::types::{Operation, Side, Type};

/// One function of the library.
#[derive(Debug)]
pub struct Routine {
    /// What follows `cublas` or `hipblas` in its name, less `_v2` and `_64`.
    pub name: String,
    /// Whether cuBLAS's symbol ends in `_v2`, because the plain name is the legacy interface's.
    pub is_v2: bool,
    /// The type that its name states. The `Ex` routines are told their types instead.
    pub precision: Option<Type>,
    /// Its parameters after the handle, which cuBLAS and hipBLAS take in the same order.
    pub parameters: Vec<Parameter>,
    /// The combinations that its `DataType`, `Execution` and `Compute` parameters may have.
    pub(crate) types: &'static [&'static [Type]],
}

/// What a parameter means. `Leading`, the increments, `Stride` and `DataType` describe the operand
/// before them.
#[derive(Clone, Copy, Debug)]
pub enum Parameter {
    /// The operation on the first matrix.
    TransA,
    /// The same, where a complex matrix cannot be conjugated.
    Symmetric,
    /// The same, where a matrix cannot be transposed without being conjugated.
    Hermitian,
    /// The operation on the second matrix.
    TransB,
    Uplo,
    Side,
    Diag,
    M,
    N,
    /// The inner dimension, the number of off-diagonals, or the number of right-hand sides.
    K,
    /// The number of subdiagonals of a general band.
    KL,
    /// Level 1's `n`, which means none if it is negative.
    Count,
    /// The number of problems in a batch.
    Batch,
    Operand(Operand),
    /// A leading dimension: at least 1, and at least the matrix's rows.
    Leading,
    /// An increment that must not be zero.
    Increment,
    /// An increment that may be anything.
    AnyStep,
    /// An increment that leaves the vector empty unless it is positive.
    Forward,
    /// The elements from one problem of a batch to the next. Always 64 bits wide.
    Stride,
    DataType,
    /// The `cudaDataType` that a level 1 routine computes in.
    Execution,
    /// A `cublasComputeType_t`.
    Compute,
    /// A choice among NVIDIA's algorithms, which means nothing to another library.
    Algorithm,
    /// An `int` in host memory, for the position of a bad argument.
    Info,
}

/// A parameter that points to data.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub place: Place,
    pub element: Element,
    pub is_written: bool,
    /// Its rows and columns. A vector is one row, with its increment between the columns.
    pub(crate) shape: fn(&Sizes) -> (i64, i64),
}

/// Where an operand lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In host or device memory, as the pointer mode says.
    Scalar,
    /// In device memory.
    Device,
    /// In device memory, or nowhere if it is null.
    Optional,
    /// Behind an array of pointers in device memory, one for each problem of the batch.
    Pointers,
}

/// What an operand is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// The routine's precision, or else what the next `DataType` says.
    Same,
    /// The real part of that.
    Real,
    /// The compute type, made complex if the matrices are.
    Scale,
    /// An `int`.
    Int,
    /// An `int`, or an `int64_t` in the `_64` form.
    Index,
}

/// The arguments that shapes depend on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub m: i64,
    pub n: i64,
    pub k: i64,
    pub kl: i64,
    pub batch: i64,
    pub trans_a: Operation,
    pub trans_b: Operation,
    pub side: Side,
}

impl Sizes {
    /// The order of the square matrix that multiplies an `m` by `n` one.
    pub fn order(&self) -> i64 {
        match self.side {
            Side::Left => self.m,
            Side::Right => self.n,
        }
    }
}

impl Parameter {
    /// Whether C passes it in 64 bits, in the plain or the `_64` form. The others are `int`s.
    pub fn is_64_bits(self, is_wide: bool) -> bool {
        use Parameter::*;
        match self {
            Operand(_) | Stride | Info => true,
            M | N | K | KL | Count | Batch | Leading | Increment | AnyStep | Forward => is_wide,
            _ => false,
        }
    }
}
