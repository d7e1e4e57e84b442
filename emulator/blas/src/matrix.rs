//! A matrix whose memory has been checked, and the work that goes over its elements in place.

use std::marker::PhantomData;

use crate::{Fill, Layout, Number, Operation, Structure};

/// A view of a matrix. Views may overlap, as a kernel's operands may.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    layout: Layout,
    writable: bool,
    memory: PhantomData<&'a ()>,
}

impl Matrix<'_> {
    /// # Safety
    ///
    /// While the view lives, all of `layout.bytes()` must allow the access.
    pub(crate) unsafe fn new(layout: Layout, writable: bool) -> Self {
        Self {
            layout,
            writable,
            memory: PhantomData,
        }
    }

    /// A view of the caller's own memory, which is not checked.
    ///
    /// # Safety
    ///
    /// While the view lives, the elements must allow whatever is done to them through it.
    pub unsafe fn on_host(layout: Layout) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::new(layout, true) }
    }

    /// Where the elements are.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The matrix after `operation`.
    pub fn apply(self, operation: Operation) -> Self {
        let layout = self.layout.apply(operation);
        Self { layout, ..self }
    }

    /// Where an element is, if it is stored.
    #[inline]
    pub(crate) fn find(&self, row: usize, column: usize) -> Option<*mut u8> {
        let layout = &self.layout;
        assert!(row < layout.rows && column < layout.columns);
        layout.stored_rows(column).contains(&row).then(|| {
            let offset = layout.offset(row, column) as usize * layout.data_type.size();
            std::ptr::with_exposed_provenance_mut(layout.address as usize + offset)
        })
    }

    #[inline]
    fn find_writable(&self, row: usize, column: usize) -> *mut u8 {
        let at = self.find(row, column).filter(|_| self.writable);
        at.expect("the element is stored and writable")
    }

    #[inline]
    fn stored(&self, row: usize, column: usize) -> Option<Number> {
        // SAFETY: a stored element lies within the bytes that were checked.
        let value = unsafe { self.layout.data_type.load(self.find(row, column)?) };
        Some(value.conj_if(self.layout.conjugated))
    }

    /// An element, whether stored or implied.
    #[inline]
    pub fn get(&self, row: usize, column: usize) -> Number {
        let (stored, mirrored) = (|| self.stored(row, column), || self.stored(column, row));
        let value = match (self.layout.structure, row == column) {
            (Structure::UnitDiagonal, true) => Some(Number::ONE),
            (Structure::Plain | Structure::UnitDiagonal, _) => stored(),
            (Structure::Symmetric, _) => stored().or_else(mirrored),
            (Structure::Hermitian, true) => stored().map(|value| Number::real(value.re)),
            (Structure::Hermitian, false) => stored().or_else(|| mirrored().map(Number::conj)),
        };
        value.unwrap_or(Number::ZERO)
    }

    /// Changes a stored element.
    #[inline]
    pub fn set(&self, row: usize, column: usize, mut value: Number) {
        let at = self.find_writable(row, column);
        if self.layout.structure == Structure::Hermitian && row == column {
            value.im = 0.0;
        }
        let value = value.conj_if(self.layout.conjugated);
        // SAFETY: a stored element lies within the bytes that were checked for writing.
        unsafe { self.layout.data_type.store(at, value) }
    }

    /// The elements of one column.
    pub fn column(&self, column: usize) -> impl Iterator<Item = Number> + '_ {
        (0..self.layout.rows).map(move |row| self.get(row, column))
    }

    /// Changes a column's elements from the top, as far as `values` go.
    pub fn set_column(&self, column: usize, values: impl IntoIterator<Item = Number>) {
        for (row, value) in values.into_iter().enumerate() {
            self.set(row, column, value);
        }
    }

    /// Lets `change` work on each column in turn.
    pub fn change_columns(&self, change: impl Fn(&mut [Number])) {
        for column in 0..self.layout.columns {
            let mut values: Vec<_> = self.column(column).collect();
            change(&mut values);
            self.set_column(column, values);
        }
    }

    /// Copies the bits of a vector of the same type and length to this one.
    pub fn copy_from(&self, source: &Self) {
        let size = self.size_in_common(source);
        for row in 0..self.layout.rows {
            let from = source.find(row, 0).expect("a vector is stored whole");
            // SAFETY: both are checked elements of that size, and `copy` allows them to overlap.
            unsafe { std::ptr::copy(from, self.find_writable(row, 0), size) };
        }
    }

    /// Exchanges the bits of this vector and another of the same type and length.
    pub fn swap_with(&self, other: &Self) {
        let size = self.size_in_common(other);
        for row in 0..self.layout.rows {
            let (ours, theirs) = (self.find_writable(row, 0), other.find_writable(row, 0));
            // SAFETY: both are checked elements of that size, and `swap` allows them to overlap.
            (0..size).for_each(|byte| unsafe { ours.add(byte).swap(theirs.add(byte)) });
        }
    }

    fn size_in_common(&self, other: &Self) -> usize {
        assert_eq!(self.layout.data_type, other.layout.data_type);
        self.layout.data_type.size()
    }

    /// Replaces each stored element by `beta` times itself plus `term(row, column)`. If `beta` is
    /// zero the element is not read, so it may hold a NaN.
    pub fn update(&self, beta: Number, term: impl Fn(usize, usize) -> Number) {
        for column in 0..self.layout.columns {
            for row in self.layout.stored_rows(column) {
                let mut value = term(row, column);
                if beta != Number::ZERO {
                    value = value + self.get(row, column) * beta;
                }
                self.set(row, column, value);
            }
        }
    }

    /// This matrix times the vector `x`.
    pub fn times(&self, x: impl Iterator<Item = Number>) -> Vec<Number> {
        let mut y = vec![Number::ZERO; self.layout.rows];
        for (column, factor) in x.enumerate() {
            for row in self.layout.filled_rows(column) {
                y[row] = y[row] + self.get(row, column) * factor;
            }
        }
        y
    }

    /// Replaces `x` by the solution of this triangular system with `x` on its right side.
    pub fn solve(&self, x: &mut [Number]) {
        let (len, upper) = (x.len(), self.layout.below == 0);
        for step in 0..len {
            let column = if upper { len - 1 - step } else { step };
            x[column] = x[column] / self.get(column, column);
            for row in self.layout.stored_rows(column).filter(|row| *row != column) {
                x[row] = x[row] - self.get(row, column) * x[column];
            }
        }
    }

    /// The top left corner of a general matrix, of `order` rows and columns, as one triangle.
    pub(crate) fn corner(mut self, order: usize, fill: Fill, structure: Structure) -> Self {
        assert!(self.layout.is_general());
        assert!(order <= self.layout.rows.min(self.layout.columns));
        (self.layout.rows, self.layout.columns) = (order, order);
        self.layout = self.layout.triangle(fill).with(structure);
        self
    }
}
