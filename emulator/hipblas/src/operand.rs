//! Operands as a call describes them, and as one problem of its batch finds them.

use telewarp_emulator_blas::{Layout, Matrix, Memory, Number};

/// How a problem finds its part of an operand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// In device memory, this many elements after the previous problem's.
    Strided(i64),
    /// Through an array of pointers in device memory.
    Indirect,
    /// In the memory of the caller, who waits for the work.
    Host,
}

/// A matrix, a vector or a result.
#[derive(Clone, Copy)]
pub struct Operand {
    pub layout: Layout,
    pub place: Place,
}

impl Operand {
    /// The same memory, seen another way.
    pub fn map(self, change: impl FnOnce(Layout) -> Layout) -> Self {
        let layout = change(self.layout);
        Self { layout, ..self }
    }
}

/// A factor such as alpha, which the pointer mode places.
#[derive(Clone, Copy)]
pub enum Scalar {
    /// Read from the host during the call.
    Value(Number),
    /// Read from the device in stream order.
    Device(Layout),
}

/// One problem of a batch, while it runs.
pub struct Problem<'a> {
    pub memory: &'a Memory,
    pub index: usize,
}

impl Problem<'_> {
    /// An operand to read.
    pub fn read(&self, operand: Operand) -> Matrix<'_> {
        self.view(operand, Memory::read)
    }

    /// An operand to read and write.
    pub fn write(&self, operand: Operand) -> Matrix<'_> {
        self.view(operand, Memory::write)
    }

    /// The value of a scalar.
    pub fn value(&self, scalar: Scalar) -> Number {
        match scalar {
            Scalar::Value(value) => value,
            Scalar::Device(layout) => self.memory.read(layout).get(0, 0),
        }
    }

    /// Sets `output` to `beta` times itself plus the terms that `prepare` makes from `alpha`. When
    /// `alpha` is zero the inputs must not be touched, so `prepare` does not run.
    pub fn accumulate<Terms: Fn(usize, usize) -> Number>(
        &self,
        output: Operand,
        [alpha, beta]: [Scalar; 2],
        prepare: impl FnOnce(Number) -> Terms,
    ) {
        let (alpha, beta) = (self.value(alpha), self.value(beta));
        if alpha != Number::ZERO {
            self.write(output).update(beta, prepare(alpha));
        } else if beta != Number::ONE {
            self.write(output).update(beta, |_, _| Number::ZERO);
        }
    }

    fn view(&self, operand: Operand, check: fn(&Memory, Layout) -> Matrix) -> Matrix<'_> {
        let mut layout = operand.layout;
        match operand.place {
            Place::Strided(stride) => {
                let elements = stride.saturating_mul(self.index as i64);
                let bytes = elements.saturating_mul(layout.data_type.size() as i64);
                layout.address = layout.address.saturating_add_signed(bytes);
            }
            Place::Indirect if layout.is_empty() => {}
            Place::Indirect => layout.address = self.memory.pointer(layout.address, self.index),
            // SAFETY: hipBLAS's caller gave this pointer for the purpose, and is still in the call.
            Place::Host => return unsafe { Matrix::on_host(layout) },
        }
        check(self.memory, layout)
    }
}
