//! From descriptors to a multiplication in column order.
//!
//! A matrix in row order is its own transpose in column order. If D is in row order, the plan is
//! for the transposed equation, in which A and B change places.

use telewarp_blas::lt::{self, Activation, MAX_SIZE, Problem};
use telewarp_blas::{Operation as Transform, Type};

use super::epilogue::Bias;
use super::{Descriptor, Layout, Operation, accepted, require, unsupported};
use crate::Address;
use crate::blas::Result;

const ORDER_COLUMN: i64 = 0;
const ORDER_ROW: i64 = 1;
const FILL_MODE_FULL: i64 = 2;
const EPILOGUE_DEFAULT: i64 = 1;
const EPILOGUE_RELU: i64 = 2;
const EPILOGUE_BIAS: i64 = 4;
const EPILOGUE_GELU: i64 = 32;

/// The bits of all epilogues that are implemented.
pub(super) const EPILOGUES: i64 = EPILOGUE_DEFAULT | EPILOGUE_RELU | EPILOGUE_BIAS | EPILOGUE_GELU;

/// `cublasLtPointerMode_t`: where alpha and beta are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scalars {
    Host,
    Device,
    AlphaVectorBetaZero,
    AlphaVectorBetaHost,
}

/// A layout, seen in column order.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stored {
    element: u32,
    is_by_rows: bool,
    shape: [u64; 2],
    batches: u64,
    leading: u64,
    stride: u64,
}

/// A multiplication that can be done, without its operands.
pub struct Plan {
    /// Without the epilogue.
    pub(super) problem: Problem,
    /// The types of A and B, of C and D, and of alpha and beta.
    pub(super) types: [Type; 3],
    pub(super) is_swapped: bool,
    /// Which of the problem's transposes also conjugate.
    pub(super) conjugated: [bool; 2],
    pub(super) scalars: Scalars,
    pub(super) bias: Option<Bias>,
    pub(super) activation: Activation,
}

impl Descriptor<Layout> {
    /// Fills a structure of `room` bytes with the layout of one matrix in column order.
    pub fn init_layout(&self, room: usize, element: i32, shape: [i64; 2], leading: i64) -> Result {
        let given = [
            (Layout::TYPE, element.into()),
            (Layout::ROWS, shape[0]),
            (Layout::COLUMNS, shape[1]),
            (Layout::LEADING, leading),
        ];
        self.init(room, &given)
    }

    fn read(&self) -> Result<Stored> {
        let order = self.value(Layout::ORDER)?;
        let mut shape = [self.value(Layout::ROWS)?, self.value(Layout::COLUMNS)?];
        let (leading, batches) = (self.value(Layout::LEADING)?, self.value(Layout::BATCHES)?);
        let stride = self.value(Layout::STRIDE)?;
        match order {
            ORDER_COLUMN => {}
            ORDER_ROW => shape.reverse(),
            _ => return unsupported(format_args!("with a matrix in order {order}")),
        }
        let is_negative = shape[0] < 0 || shape[1] < 0 || batches < 0;
        require(!is_negative, "a layout has a negative size")?;
        require(leading >= shape[0], "a leading dimension is too small")?;
        if self.value(Layout::PLANE_OFFSET)? != 0 || self.value(Layout::BATCH_MODE)? != 0 {
            return unsupported("with planar matrices or arrays of pointers");
        } else if shape.iter().any(|&size| size as u64 > MAX_SIZE) || (stride < 0 && batches > 1) {
            return unsupported("with a size past 31 bits or a negative stride");
        }
        Ok(Stored {
            element: self.value(Layout::TYPE)? as u32,
            is_by_rows: order == ORDER_ROW,
            shape: shape.map(|size| size as u64),
            batches: batches as u64,
            leading: leading.max(1) as u64,
            stride: if batches > 1 { stride as u64 } else { 0 },
        })
    }
}

/// The types of a multiplication, from those of its sums, its scalars, and A, B, C and D.
pub(super) fn types(compute: i64, scale: u32, [a, b, c, d]: [u32; 4]) -> Result<[Type; 3]> {
    if a != b || c != d {
        return unsupported("with different types for A and B, or for C and D,");
    }
    let complex = [Type::C32, Type::C64].into_iter();
    let complex = complex
        .map(|it| [it; 3])
        .find(|it| [a, d, scale] == it.map(|it| it as u32));
    let types = complex.map_or_else(|| accepted(lt::types([a, d, scale])), Ok)?;
    if Type::of_compute(compute) != Some(types[2].real()) {
        return unsupported(format_args!(
            "with compute type {compute} and scale type {scale}"
        ));
    }
    Ok(types)
}

impl Descriptor<Operation> {
    /// Fills a structure of `room` bytes with a plain multiplication.
    pub fn init_operation(&self, room: usize, compute: i32, scale: i32) -> Result {
        let given = [
            (Operation::COMPUTE_TYPE, compute.into()),
            (Operation::SCALE_TYPE, scale.into()),
        ];
        self.init(room, &given)
    }

    /// Refuses attributes that would change the result, and that nothing here applies.
    fn check_is_ordinary(&self) -> Result {
        let must_be_zero = [
            (Operation::TRANSC, "with C transposed"),
            (Operation::A_SCALE_POINTER, "with scaled matrices"),
            (Operation::B_SCALE_POINTER, "with scaled matrices"),
            (Operation::C_SCALE_POINTER, "with scaled matrices"),
            (Operation::D_SCALE_POINTER, "with scaled matrices"),
            (Operation::D_OUT_SCALE_POINTER, "with scaled matrices"),
            (Operation::AMAX_D_POINTER, "with D's largest magnitude"),
            (Operation::ATOMIC_SYNC_IN_COUNTERS_POINTER, "with counters"),
            (Operation::ATOMIC_SYNC_OUT_COUNTERS_POINTER, "with counters"),
            (Operation::ALPHA_VECTOR_BATCH_STRIDE, "with batched scalars"),
            (Operation::ALPHA_BATCH_STRIDE, "with batched scalars"),
            (Operation::BETA_BATCH_STRIDE, "with batched scalars"),
        ];
        for (attribute, case) in must_be_zero {
            if self.value(attribute)? != 0 {
                return unsupported(case);
            }
        }
        match self.value(Operation::FILL_MODE)? {
            FILL_MODE_FULL => Ok(()),
            _ => unsupported("with a triangular result"),
        }
    }

    fn scalars(&self, is_swapped: bool, scale: Type) -> Result<Scalars> {
        let takes_vector = !is_swapped && matches!(scale, Type::F32 | Type::I32);
        Ok(match self.value(Operation::POINTER_MODE)? {
            0 => Scalars::Host,
            1 => Scalars::Device,
            3 if takes_vector => Scalars::AlphaVectorBetaZero,
            4 if takes_vector => Scalars::AlphaVectorBetaHost,
            mode => return unsupported(format_args!("of these matrices in pointer mode {mode}")),
        })
    }

    fn epilogue(&self, is_swapped: bool, output: Type) -> Result<(Option<Bias>, Activation)> {
        let epilogue = self.value(Operation::EPILOGUE)?;
        let is_float = output != Type::I32 && !output.is_complex();
        let activation = match epilogue & !EPILOGUE_BIAS {
            _ if epilogue == EPILOGUE_DEFAULT => return Ok((None, Activation::None)),
            0 if is_float && epilogue != 0 => Activation::None,
            EPILOGUE_RELU if is_float => Activation::Relu,
            EPILOGUE_GELU if is_float => Activation::Gelu,
            _ => return unsupported(format_args!("of {output:?} with epilogue {epilogue}")),
        };
        if epilogue & EPILOGUE_BIAS == 0 {
            return Ok((None, activation));
        }
        let element = match self.value(Operation::BIAS_DATA_TYPE)? {
            number if number == -1 || number == output as i64 => output,
            number if number == Type::F32 as i64 => Type::F32,
            number => {
                return unsupported(format_args!("of {output:?} with a bias of type {number}"));
            }
        };
        let Ok(stride) = self.value(Operation::BIAS_BATCH_STRIDE)?.try_into() else {
            return unsupported("with a negative stride for the bias");
        };
        let bias = Bias {
            start: Address(self.value(Operation::BIAS_POINTER)? as u64),
            element,
            steps: [(!is_swapped).into(), is_swapped.into(), stride],
        };
        Ok((Some(bias), activation))
    }
}

impl Plan {
    /// Checks an operation against the layouts of A, B, C and D. Without C's, it is D's.
    pub fn new(how: &Descriptor<Operation>, layouts: &[Descriptor<Layout>; 4]) -> Result<Self> {
        let [a, b, c, d] = layouts;
        let c = if c.is_null() { d } else { c };
        let [a, b, c, d] = [a.read()?, b.read()?, c.read()?, d.read()?];
        let transforms = [how.value(Operation::TRANSA)?, how.value(Operation::TRANSB)?];
        let transforms = transforms.map(Transform::from_number);
        require(
            !transforms.contains(&None),
            "a transpose has no known value",
        )?;
        how.check_is_ordinary()?;
        let compute = how.value(Operation::COMPUTE_TYPE)?;
        let scale = how.value(Operation::SCALE_TYPE)? as u32;
        let types = types(compute, scale, [a, b, c, d].map(|it| it.element))?;
        if c.is_by_rows != d.is_by_rows {
            return unsupported("with C and D in different orders");
        }

        let is_swapped = d.is_by_rows;
        let mut factors = [(a, transforms[0]), (b, transforms[1])];
        if is_swapped {
            factors.reverse();
        }
        let transposed = factors.map(|(matrix, transform)| {
            (transform != Some(Transform::None)) ^ matrix.is_by_rows ^ is_swapped
        });
        let conjugated =
            factors.map(|it| types[0].is_complex() && it.1 == Some(Transform::ConjugateTranspose));
        if (0..2).any(|which| conjugated[which] && !transposed[which]) {
            return unsupported("with a conjugated matrix whose order differs from D's");
        }
        let all = [factors[0].0, factors[1].0, c, d];
        let depth = all[0].shape[usize::from(!transposed[0])];
        let problem = Problem {
            types: types.map(|it| it as u32),
            sizes: [d.shape[0], d.shape[1], depth],
            batches: d.batches,
            transposed,
            leading: all.map(|it| it.leading),
            strides: all.map(|it| it.stride),
            bias_type: None,
            activation: Activation::None,
        };
        let fits = problem.shapes() == all.map(|it| it.shape);
        require(fits, "the matrices' sizes do not fit together")?;
        let is_one_batch = all.iter().all(|it| it.batches == d.batches);
        require(is_one_batch, "the layouts' batch counts differ")?;
        let (bias, activation) = how.epilogue(is_swapped, types[1])?;
        Ok(Self {
            problem,
            types,
            is_swapped,
            conjugated,
            scalars: how.scalars(is_swapped, types[2])?,
            bias,
            activation,
        })
    }
}
