//! Where a matrix's elements are: general, banded, triangular and packed storage in one description.

use std::ops::Range;

use crate::DataType;

/// A `hipblasOperation_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    None,
    Transpose,
    /// The conjugate transpose.
    Adjoint,
}

impl Operation {
    /// The operation with this value in hipBLAS's header.
    pub fn from_hip(value: i32) -> Option<Self> {
        match value {
            111 => Some(Self::None),
            112 => Some(Self::Transpose),
            113 => Some(Self::Adjoint),
            _ => None,
        }
    }

    /// The rows and columns of a matrix that has this shape after the operation.
    pub fn shape(self, rows: usize, columns: usize) -> (usize, usize) {
        match self {
            Self::None => (rows, columns),
            Self::Transpose | Self::Adjoint => (columns, rows),
        }
    }
}

/// Which triangle of a square matrix is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    Upper,
    Lower,
}

impl Fill {
    /// The diagonals below and above the main one, when this side has `count` of them.
    pub fn diagonals(self, count: usize) -> (usize, usize) {
        match self {
            Self::Upper => (0, count),
            Self::Lower => (count, 0),
        }
    }
}

/// What the elements that are not stored are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Structure {
    /// Zeros.
    Plain,
    /// Zeros, and the diagonal is ones whatever is stored there.
    UnitDiagonal,
    /// Their mirror images.
    Symmetric,
    /// The conjugates of their mirror images, and the diagonal is real.
    Hermitian,
}

/// A matrix in memory. A vector is one column, and a scalar is a vector of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The start of the storage.
    pub address: u64,
    pub data_type: DataType,
    pub rows: usize,
    pub columns: usize,
    pub structure: Structure,
    pub(crate) conjugated: bool,
    /// The diagonals stored below the main one.
    pub(crate) below: usize,
    /// The diagonals stored above the main one.
    pub(crate) above: usize,
    storage: Storage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Storage {
    /// Element (i, j) is at `first + i * down + j * across`.
    Strided { first: i64, down: i64, across: i64 },
    /// The columns of one triangle, end to end.
    Packed(Fill),
}

impl Layout {
    /// A general matrix whose rows and columns are these many elements apart.
    pub fn strided(
        address: u64,
        data_type: DataType,
        rows: usize,
        columns: usize,
        row_stride: i64,
        column_stride: i64,
    ) -> Self {
        // With a negative stride the storage starts at the last element, as a vector's does in BLAS.
        let rewind = |count: usize, stride: i64| {
            (count.saturating_sub(1) as i64).saturating_mul(stride.saturating_neg().max(0))
        };
        Self {
            address,
            data_type,
            rows,
            columns,
            structure: Structure::Plain,
            conjugated: false,
            below: rows,
            above: columns,
            storage: Storage::Strided {
                first: rewind(rows, row_stride).saturating_add(rewind(columns, column_stride)),
                down: row_stride,
                across: column_stride,
            },
        }
    }

    /// A general matrix in column order, with the leading dimension `ld`.
    pub fn matrix(address: u64, data_type: DataType, rows: usize, columns: usize, ld: i64) -> Self {
        Self::strided(address, data_type, rows, columns, 1, ld)
    }

    /// A vector whose elements are `increment` apart.
    pub fn vector(address: u64, data_type: DataType, len: usize, increment: i64) -> Self {
        Self::strided(address, data_type, len, 1, increment, 0)
    }

    /// One element.
    pub fn scalar(address: u64, data_type: DataType) -> Self {
        Self::vector(address, data_type, 1, 1)
    }

    /// The same shape in BLAS's band storage, where each diagonal is one of `ld` rows.
    pub fn banded(self, (below, above): (usize, usize), ld: i64) -> Self {
        assert!(ld as i128 > below as i128 + above as i128);
        let storage = Storage::Strided {
            first: above as i64,
            down: 1,
            across: ld.saturating_sub(1),
        };
        Self {
            below,
            above,
            storage,
            ..self
        }
    }

    /// One triangle of this matrix.
    pub fn triangle(mut self, fill: Fill) -> Self {
        (self.below, self.above) = fill.diagonals(self.rows.max(self.columns));
        self
    }

    /// One triangle of this square shape, in packed storage.
    pub fn packed(mut self, fill: Fill) -> Self {
        self.storage = Storage::Packed(fill);
        self.triangle(fill)
    }

    /// The same storage with another meaning.
    pub fn with(self, structure: Structure) -> Self {
        Self { structure, ..self }
    }

    /// The transpose.
    pub fn transposed(mut self) -> Self {
        (self.rows, self.columns) = (self.columns, self.rows);
        (self.below, self.above) = (self.above, self.below);
        if let Storage::Strided { down, across, .. } = &mut self.storage {
            std::mem::swap(down, across);
        }
        self
    }

    /// The matrix after `operation`.
    pub fn apply(mut self, operation: Operation) -> Self {
        self.conjugated ^= operation == Operation::Adjoint;
        match operation {
            Operation::None => self,
            Operation::Transpose | Operation::Adjoint => self.transposed(),
        }
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    /// Whether every element is stored.
    pub(crate) fn is_general(&self) -> bool {
        (self.below, self.above, self.structure) == (self.rows, self.columns, Structure::Plain)
    }

    /// Whether this is a general matrix with each column in one piece.
    pub(crate) fn has_whole_columns(&self) -> bool {
        matches!(self.storage, Storage::Strided { down: 1, .. }) && self.is_general()
    }

    /// The rows of `column` that are stored.
    #[inline]
    pub(crate) fn stored_rows(&self, column: usize) -> Range<usize> {
        column.saturating_sub(self.above)..self.rows.min(column.saturating_add(self.below + 1))
    }

    /// The rows of `column` that can differ from zero.
    pub(crate) fn filled_rows(&self, column: usize) -> Range<usize> {
        let mut whole = *self;
        if matches!(self.structure, Structure::Symmetric | Structure::Hermitian) {
            let diagonals = self.below.max(self.above);
            (whole.below, whole.above) = (diagonals, diagonals);
        }
        whole.stored_rows(column)
    }

    /// How many elements from the start a stored element is. No size or stride makes this overflow.
    #[inline]
    pub(crate) fn offset(&self, row: usize, column: usize) -> i128 {
        let (i, j) = (row as i128, column as i128);
        let (low, high) = (i.min(j), i.max(j));
        match self.storage {
            Storage::Strided {
                first,
                down,
                across,
            } => i128::from(first) + i * i128::from(down) + j * i128::from(across),
            Storage::Packed(Fill::Upper) => low + high * (high + 1) / 2,
            Storage::Packed(Fill::Lower) => high + low * (2 * self.rows as i128 - low - 1) / 2,
        }
    }

    /// The addresses from the lowest stored element to the end of the highest. Those that do not
    /// fit become the last address, where nothing is ever mapped.
    pub(crate) fn bytes(&self) -> Option<Range<u64>> {
        let (last_row, last_column) = (self.rows.checked_sub(1)?, self.columns.checked_sub(1)?);
        let last_column = last_column.min(last_row + self.above);
        let corners = [0, last_column].into_iter().flat_map(|column| {
            let rows = self.stored_rows(column);
            [rows.start, rows.end - 1].map(|row| self.offset(row, column))
        });
        let address = |offset: i128| {
            let bytes = offset.saturating_mul(self.data_type.size() as i128);
            u64::try_from(bytes.saturating_add(self.address.into())).unwrap_or(u64::MAX)
        };
        Some(address(corners.clone().min()?)..address(corners.max()? + 1))
    }
}
