//! A routine's arguments, read from left to right and checked in rocBLAS's order: enumerations and
//! sizes first, then the quick return, and null pointers last.
//!
//! What differs between the forms of a routine is dealt with here. An `Ex` form has a type after
//! each pointer, a strided form a stride after each operand, and a `_64` form wider integers.

use telewarp_emulator_blas::{DataType, Fill, Layout, Matrix, Number, Operation, Structure};

use crate::handle::Handle;
use crate::operand::{Operand, Place, Problem, Scalar};
use crate::status::{Error, Result, valid};

/// How a routine's operands are batched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Single,
    Batched,
    Strided,
}

/// What an export's name says about its arguments.
#[derive(Clone, Copy)]
pub struct Variant {
    /// The type of the elements, unless the arguments give it.
    pub precision: Option<DataType>,
    pub form: Form,
    /// Sizes and increments have 64 bits.
    pub wide: bool,
}

/// A `hipblasSideMode_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

/// One call. Every argument is an integer or a pointer, and so one word.
pub struct Call<'a> {
    pub variant: Variant,
    handle: &'a Handle,
    words: &'a [u64],
    /// How many words have been read.
    read: usize,
    problems: usize,
    /// The position of the first null pointer that the routine needs.
    missing: Option<usize>,
    /// The position of the first null input, which a factor of zero may still excuse.
    null_input: Option<usize>,
    /// A result goes to host memory.
    waits: bool,
}

impl<'a> Call<'a> {
    /// # Safety
    ///
    /// `words` must be the arguments of the routine that reads them, and its pointers to host
    /// memory null or valid as hipBLAS demands.
    pub unsafe fn new(handle: &'a Handle, variant: Variant, words: &'a [u64]) -> Self {
        Self {
            variant,
            handle,
            words,
            read: 0,
            problems: 1,
            missing: None,
            null_input: None,
            waits: false,
        }
    }

    /// The next argument as it is.
    pub fn word(&mut self) -> u64 {
        self.read += 1;
        self.words[self.read - 1]
    }

    /// The next argument, an `int` or an enumeration. The rest of its word is garbage.
    pub fn int(&mut self) -> i32 {
        self.word() as i32
    }

    /// An increment, a leading dimension, or a size that may be negative.
    pub fn integer(&mut self) -> i64 {
        match self.variant.wide {
            true => self.word() as i64,
            false => self.int().into(),
        }
    }

    /// A size, which may not be negative.
    pub fn size(&mut self) -> Result<usize> {
        usize::try_from(self.integer()).or(Err(Error::InvalidValue))
    }

    /// A leading dimension of at least `rows`.
    pub fn leading_dimension(&mut self, rows: usize) -> Result<i64> {
        let ld = self.size()?;
        valid(ld >= rows).map(|()| ld as i64)
    }

    /// The number of problems, which only the batched forms have.
    pub fn batch_count(&mut self) -> Result {
        if self.variant.form != Form::Single {
            self.problems = self.size()?;
        }
        Ok(())
    }

    /// A `hipblasOperation_t`.
    pub fn operation(&mut self) -> Result<Operation> {
        Operation::from_hip(self.int()).ok_or(Error::InvalidEnum)
    }

    /// A `hipblasFillMode_t`.
    pub fn fill(&mut self) -> Result<Fill> {
        self.choice(121, &[Some(Fill::Upper), Some(Fill::Lower), None])
    }

    /// A `hipblasDiagType_t`.
    pub fn diagonal(&mut self) -> Result<Structure> {
        self.choice(131, &[Structure::Plain, Structure::UnitDiagonal].map(Some))
    }

    /// A `hipblasSideMode_t`.
    pub fn side(&mut self) -> Result<Side> {
        self.choice(141, &[Some(Side::Left), Some(Side::Right), None])
    }

    /// An enumeration counted from `first`. hipBLAS knows some values that no routine takes.
    fn choice<T: Copy>(&mut self, first: i32, values: &[Option<T>]) -> Result<T> {
        let value = values.get(self.int().wrapping_sub(first) as usize);
        value.ok_or(Error::InvalidEnum)?.ok_or(Error::InvalidValue)
    }

    /// The routine's precision or, in an `Ex` form, the next argument.
    pub fn data_type(&mut self) -> Result<DataType> {
        (self.variant.precision)
            .or_else(|| DataType::from_hip(self.int()))
            .ok_or(Error::NotSupported)
    }

    /// A pointer with the type of its elements.
    pub fn pointer(&mut self) -> Result<(u64, DataType)> {
        Ok((self.word(), self.data_type()?))
    }

    /// A scalar of the routine's precision.
    pub fn scalar(&mut self) -> Result<Scalar> {
        let (address, data_type) = self.pointer()?;
        Ok(self.scalar_at(address, data_type))
    }

    /// A scalar that is real, though the routine may be complex.
    pub fn real_scalar(&mut self) -> Result<Scalar> {
        let (address, data_type) = self.pointer()?;
        Ok(self.scalar_at(address, data_type.real()))
    }

    /// The scalar at `address`, wherever the pointer mode says that is.
    pub fn scalar_at(&mut self, address: u64, data_type: DataType) -> Scalar {
        let layout = Layout::scalar(address, data_type);
        if self.needs(address) && !self.handle.scalars_on_device() {
            // SAFETY: the promise made to `new`.
            return Scalar::Value(unsafe { Matrix::on_host(layout) }.get(0, 0));
        }
        Scalar::Device(layout)
    }

    /// `len` elements at `address` that the routine sets, wherever the pointer mode says that is.
    pub fn result_at(&mut self, address: u64, data_type: DataType, len: usize) -> Operand {
        self.needs(address);
        self.waits = !self.handle.scalars_on_device();
        Operand {
            layout: Layout::vector(address, data_type, len, 1),
            place: match self.waits {
                true => Place::Host,
                false => Place::Strided(0),
            },
        }
    }

    /// Notes a pointer that may not be null, and returns whether it is good.
    pub fn needs(&mut self, address: u64) -> bool {
        if address == 0 {
            self.missing.get_or_insert(self.read);
        }
        address != 0
    }

    /// A pointer and its increment.
    pub fn vector(&mut self, len: usize) -> Result<(Layout, i64)> {
        let ((address, data_type), increment) = (self.pointer()?, self.integer());
        let layout = Layout::vector(address, data_type, len, increment);
        Ok((layout, increment))
    }

    /// A pointer and its leading dimension.
    pub fn matrix(&mut self, (rows, columns): (usize, usize)) -> Result<Layout> {
        let ((address, data_type), ld) = (self.pointer()?, self.leading_dimension(rows)?);
        Ok(Layout::matrix(address, data_type, rows, columns, ld))
    }

    /// An operand that is only read, with its stride if there is one.
    pub fn input(&mut self, layout: Layout) -> Operand {
        if layout.address == 0 && !layout.is_empty() {
            self.null_input.get_or_insert(self.read);
        }
        self.place(layout)
    }

    /// An operand that is written, with its stride if there is one.
    pub fn output(&mut self, layout: Layout) -> Operand {
        if !layout.is_empty() {
            self.needs(layout.address);
        }
        self.place(layout)
    }

    /// A matrix that is read, and has this shape after `operation`.
    pub fn input_matrix(&mut self, operation: Operation, shape: (usize, usize)) -> Result<Operand> {
        let layout = self.matrix(operation.shape(shape.0, shape.1))?;
        Ok(self.input(layout.apply(operation)))
    }

    /// A matrix that is written.
    pub fn output_matrix(&mut self, shape: (usize, usize)) -> Result<Operand> {
        self.matrix(shape).map(|layout| self.output(layout))
    }

    fn place(&mut self, layout: Layout) -> Operand {
        let place = match self.variant.form {
            Form::Single => Place::Strided(0),
            Form::Batched => Place::Indirect,
            Form::Strided => Place::Strided(self.word() as i64),
        };
        Operand { layout, place }
    }

    /// Says that `factor` multiplies the inputs read so far, which may be null if it can be zero.
    pub fn scale_inputs(&mut self, factor: Scalar) {
        let null_input = self.null_input.take();
        if matches!(factor, Scalar::Value(value) if value != Number::ZERO) {
            self.missing = self.missing.or(null_input);
        }
    }

    /// Puts `work` in the stream, once for each problem, unless there is `nothing_to_do`.
    pub fn run(&mut self, nothing_to_do: bool, work: impl Fn(&Problem) + Send + 'static) -> Result {
        self.submit(nothing_to_do, Box::new(work))
    }

    fn submit(&mut self, nothing_to_do: bool, work: Box<dyn Fn(&Problem) + Send>) -> Result {
        assert_eq!(
            self.read,
            self.words.len(),
            "a routine reads every argument"
        );
        let (stream, problems) = (self.handle.stream, self.problems);
        if nothing_to_do || problems == 0 {
            return Ok(());
        }
        valid(self.missing.or(self.null_input).is_none())?;
        stream.submit(move |memory| {
            (0..problems).for_each(|index| work(&Problem { memory, index }))
        })?;
        if self.waits {
            stream.synchronize()?;
        }
        Ok(())
    }

    /// Runs a solver whose argument `info` (counted from 1) points to an `int` on the host. That
    /// becomes zero, or minus the position of the argument that was refused.
    pub fn with_info(&mut self, info: usize, solver: fn(&mut Self) -> Result) -> Result {
        let info = std::ptr::with_exposed_provenance_mut::<i32>(self.words[info - 1] as usize);
        valid(!info.is_null())?;
        let outcome = solver(self);
        // A null matrix is noticed at its leading dimension, one argument late.
        let null =
            (self.missing.or(self.null_input)).map(|at| at - usize::from(self.words[at - 1] != 0));
        let position = outcome.map_or(null.unwrap_or(self.read), |()| 0);
        // SAFETY: the promise made to `new`.
        unsafe { info.write(-(position as i32)) };
        outcome
    }
}
