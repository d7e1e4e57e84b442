//! The product of two matrices of any types, by `matrixmultiply`.
//!
//! Sums of `f16`, `bf16` and `f32` are kept in `f32`, as the matrix cores keep them. The rest are
//! kept in `f64`, which is exact for `i8`.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use matrixmultiply::CGemmOption::Standard;

use crate::{DataType, Matrix, Number, Operation};

/// A product, held apart from its operands, so it may be stored over either.
pub struct Product {
    rows: usize,
    sums: Sums,
}

/// In column order.
enum Sums {
    Single(Vec<f32>),
    Double(Vec<f64>),
    Complex(Vec<[f64; 2]>),
}

/// A dense copy of a matrix.
struct Dense<T> {
    values: Vec<T>,
    down: isize,
    across: isize,
}

impl<T> Dense<T> {
    fn by_columns(matrix: &Matrix, values: Vec<T>) -> Self {
        Self {
            values,
            down: 1,
            across: matrix.layout().rows as isize,
        }
    }

    fn of(matrix: &Matrix, convert: impl Fn(Number) -> T) -> Self {
        let values = (0..matrix.layout().columns).flat_map(|column| matrix.column(column));
        Self::by_columns(matrix, values.map(convert).collect())
    }
}

impl Dense<f32> {
    /// Models multiply these types, so their copies are made a column or a row at a time.
    fn single(matrix: &Matrix) -> Self {
        let by_rows = || {
            let copy = Self::whole_columns(&matrix.apply(Operation::Transpose))?;
            Some(Self {
                down: copy.across,
                across: copy.down,
                ..copy
            })
        };
        (Self::whole_columns(matrix).or_else(by_rows))
            .unwrap_or_else(|| Self::of(matrix, |value| value.re as f32))
    }

    fn whole_columns(matrix: &Matrix) -> Option<Self> {
        use std::slice::from_raw_parts as slice;

        let layout = matrix.layout();
        let (rows, data_type) = (layout.rows, layout.data_type);
        let aligned = layout.address.is_multiple_of(data_type.size() as u64);
        if layout.is_empty() || !layout.has_whole_columns() || !aligned {
            return None;
        }
        let mut values = vec![0.0; rows * layout.columns];
        for (column, copy) in values.chunks_exact_mut(rows).enumerate() {
            let at = matrix.find(0, column)?;
            // SAFETY: the column is `rows` aligned elements in one piece of checked memory.
            unsafe {
                match data_type {
                    DataType::F16 => slice(at.cast::<f16>(), rows).convert_to_f32_slice(copy),
                    DataType::BF16 => slice(at.cast::<bf16>(), rows).convert_to_f32_slice(copy),
                    DataType::F32 => copy.copy_from_slice(slice(at.cast(), rows)),
                    _ => return None,
                }
            }
        }
        Some(Self::by_columns(matrix, values))
    }
}

impl Product {
    /// `a` times `b`, which must have as many rows as `a` has columns.
    pub fn of(a: &Matrix, b: &Matrix) -> Self {
        let (m, k, n) = (a.layout().rows, a.layout().columns, b.layout().columns);
        assert_eq!(k, b.layout().rows);
        macro_rules! multiply {
            ($gemm:ident($($option:expr),*), $dense:expr, $one:expr, $zero:expr) => {{
                let [a, b] = [a, b].map($dense);
                let mut sums = vec![$zero; m * n];
                // SAFETY: the copies and the sums are dense, with these shapes and strides.
                unsafe {
                    matrixmultiply::$gemm(
                        $($option,)* m, k, n, $one,
                        a.values.as_ptr(), a.down, a.across,
                        b.values.as_ptr(), b.down, b.across,
                        $zero, sums.as_mut_ptr(), 1, m as isize,
                    )
                };
                sums
            }};
        }
        let types = [a, b].map(|matrix| matrix.layout().data_type);
        let narrow = |each| matches!(each, DataType::F16 | DataType::BF16 | DataType::F32);
        let sums = if types.into_iter().all(narrow) {
            Sums::Single(multiply!(sgemm(), Dense::single, 1.0, 0.0))
        } else if types.into_iter().any(DataType::is_complex) {
            let dense = |matrix| Dense::of(matrix, |value| [value.re, value.im]);
            let (one, zero) = ([1.0, 0.0], [0.0; 2]);
            Sums::Complex(multiply!(zgemm(Standard, Standard), dense, one, zero))
        } else {
            let dense = |matrix| Dense::of(matrix, |value| value.re);
            Sums::Double(multiply!(dgemm(), dense, 1.0, 0.0))
        };
        Self { rows: m, sums }
    }

    /// One element.
    #[inline]
    pub fn get(&self, row: usize, column: usize) -> Number {
        let index = row + column * self.rows;
        match &self.sums {
            Sums::Single(sums) => Number::real(sums[index].into()),
            Sums::Double(sums) => Number::real(sums[index]),
            Sums::Complex(sums) => {
                let [re, im] = sums[index];
                Number { re, im }
            }
        }
    }
}
