//! `hipblasLtMatmul`, and the heuristic that says whether there is a kernel for it.

use std::f64::consts::FRAC_2_PI;
use std::ffi::c_int;

use telewarp_emulator_blas::DataType::{self, BF16, F16, F32, F64, I8, I32};
use telewarp_emulator_blas::{Layout, Matrix, Memory, Number, Operation, Product, Stream};

use crate::objects::{self as attribute, Kind, Name, Values};
use crate::{Error, Result, give, status};

const RELU: i64 = 2;
const BIAS: i64 = 4;
const GELU: i64 = 32;
const EPILOGUES: [i64; 6] = [1, RELU, BIAS, RELU | BIAS, GELU, GELU | BIAS];
const HOST_SCALARS: i64 = 0;
const ALPHA_VECTOR: i64 = 4;
const COMPUTE_32F: i64 = 2;
const COMPUTE_32F_FAST_TF32: i64 = 6;
const COMPUTE_64F: i64 = 7;
const COMPUTE_32I: i64 = 9;

/// `hipblasLtMatmulAlgo_t`.
type Algorithm = [u64; 3];

/// The only algorithm.
const ALGORITHM: Algorithm = [1, 0, 0];

/// `hipblasLtMatmulHeuristicResult_t`.
#[derive(Default)]
#[repr(C)]
struct Choice {
    algorithm: Algorithm,
    workspace_bytes: usize,
    state: c_int,
    waves: f32,
    reserved: [c_int; 4],
}

/// A multiplication that there is a kernel for, without its addresses.
struct Problem {
    /// A and B after their operations, C and D; each with the bytes to the next of its batch.
    matrices: [(Layout, u64); 4],
    batches: u64,
    scale: DataType,
    has_alpha_vector: bool,
    bias: Option<Layout>,
    epilogue: i64,
}

fn data_type(number: i64) -> Result<DataType> {
    DataType::from_hip(number as i32).ok_or(Error::NotSupported)
}

fn require(condition: bool, otherwise: Error) -> Result {
    condition.then_some(()).ok_or(otherwise)
}

/// Reads a layout as a matrix after an operation, its stride in bytes, and its batch's size.
fn read_layout(name: Name, operation: Operation) -> Result<((Layout, u64), i64)> {
    let values: Values = Kind::Layout.values(name)?;
    let size = |attribute| usize::try_from(values[&attribute]).map_err(|_| Error::InvalidValue);
    let (rows, columns) = (size(attribute::ROWS)?, size(attribute::COLUMNS)?);
    let (element, leading) = (
        data_type(values[&attribute::TYPE])?,
        values[&attribute::LEADING],
    );
    require(values[&attribute::ORDER] == 0, Error::NotSupported)?;
    require(leading >= rows as i64, Error::InvalidValue)?;
    let layout = Layout::matrix(0, element, rows, columns, leading).apply(operation);
    let stride = size(attribute::BATCH_OFFSET)?.saturating_mul(element.size());
    Ok(((layout, stride as u64), values[&attribute::BATCH_COUNT]))
}

impl Problem {
    fn read(handle: Name, operation: Name, layouts: [Name; 4]) -> Result<Self> {
        Kind::Handle.values(handle)?;
        let how = Kind::Operation.values(operation)?;
        let transform = |it| Operation::from_hip(how[&it] as i32).ok_or(Error::InvalidValue);
        let read = [
            read_layout(layouts[0], transform(attribute::TRANSA)?)?,
            read_layout(layouts[1], transform(attribute::TRANSB)?)?,
            read_layout(layouts[2], Operation::None)?,
            read_layout(layouts[3], Operation::None)?,
        ];
        let (matrices, batches) = (read.map(|it| it.0), read[0].1);
        let [a, b, c, d] = matrices.map(|it| it.0);
        let fits = |it: Layout| (it.rows, it.columns) == (a.rows, b.columns);
        let is_one_batch = batches > 0 && read.iter().all(|it| it.1 == batches);
        let is_consistent = a.columns == b.rows && fits(c) && fits(d) && is_one_batch;
        require(is_consistent, Error::InvalidValue)?;

        let (epilogue, mode) = (how[&attribute::EPILOGUE], how[&attribute::POINTER_MODE]);
        let scale = data_type(how[&attribute::SCALE_TYPE])?;
        let bias_type = match how[&attribute::BIAS_TYPE] {
            attribute::NO_TYPE => d.data_type,
            number => data_type(number)?,
        };
        let has_kernel = match (
            how[&attribute::COMPUTE_TYPE],
            scale,
            a.data_type,
            d.data_type,
        ) {
            (COMPUTE_32F | COMPUTE_32F_FAST_TF32, F32, F32, F32)
            | (COMPUTE_32F, F32, F16, F16 | F32)
            | (COMPUTE_32F, F32, BF16, BF16 | F32) => EPILOGUES.contains(&epilogue),
            (COMPUTE_64F, F64, F64, F64) => epilogue == 1 && mode == HOST_SCALARS,
            (COMPUTE_32I, I32, I8, I32) => epilogue == 1,
            _ => false,
        };
        let is_usual = (a.data_type, c.data_type) == (b.data_type, d.data_type)
            && [F32, d.data_type].contains(&bias_type)
            && [HOST_SCALARS, ALPHA_VECTOR].contains(&mode);
        require(has_kernel && is_usual, Error::NotSupported)?;
        let bias = Layout::vector(how[&attribute::BIAS_POINTER] as u64, bias_type, d.rows, 1);
        Ok(Self {
            matrices,
            batches: batches as u64,
            scale,
            has_alpha_vector: mode == ALPHA_VECTOR,
            bias: (epilogue & BIAS != 0).then_some(bias),
            epilogue,
        })
    }

    fn activate(&self, x: f64) -> f64 {
        match self.epilogue & !BIAS {
            RELU => x.max(0.0),
            GELU => x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh()) / 2.0,
            _ => x,
        }
    }

    /// Computes one matrix of the batch. `alpha` has a value for each row.
    fn run(&self, memory: &Memory, batch: u64, starts: [u64; 4], alpha: &[f64], beta: f64) {
        let [a, b, c, d] = [0, 1, 2, 3].map(|which| {
            let (mut layout, stride) = self.matrices[which];
            layout.address = starts[which].saturating_add(batch.saturating_mul(stride));
            layout
        });
        // What is multiplied by zero is not read.
        let has_product = a.columns > 0 && alpha.iter().any(|&it| it != 0.0);
        let product = has_product.then(|| Product::of(&memory.read(a), &memory.read(b)));
        let c = (beta != 0.0).then(|| memory.read(c));
        let (bias, result) = (self.bias.map(|it| memory.read(it)), memory.write(d));
        for j in 0..d.columns {
            for (i, alpha) in alpha.iter().enumerate() {
                let sum = product.as_ref().map_or(0.0, |it| alpha * it.get(i, j).re)
                    + c.map_or(0.0, |it| beta * it.get(i, j).re)
                    + bias.map_or(0.0, |it| it.get(i, 0).re);
                result.set(i, j, Number::real(self.activate(sum)));
            }
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipblasLtMatmulAlgoGetHeuristic(
    handle: Name,
    operation: Name,
    a: Name,
    b: Name,
    c: Name,
    d: Name,
    preference: Name,
    room: c_int,
    first: Option<&mut Choice>,
    found: Option<&mut c_int>,
) -> c_int {
    status(|| {
        Kind::Preference.values(preference)?;
        require(room > 0, Error::InvalidValue)?;
        match Problem::read(handle, operation, [a, b, c, d]) {
            Err(Error::NotSupported) => return give(found, 0),
            other => other?,
        };
        let choice = Choice {
            algorithm: ALGORITHM,
            waves: 1.0,
            ..Choice::default()
        };
        give(first, choice).and_then(|()| give(found, 1))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipblasLtMatmul(
    handle: Name,
    operation: Name,
    alpha: u64,
    a: u64,
    a_layout: Name,
    b: u64,
    b_layout: Name,
    beta: u64,
    c: u64,
    c_layout: Name,
    d: u64,
    d_layout: Name,
    algorithm: Option<&Algorithm>,
    workspace: u64,
    workspace_bytes: usize,
    stream: Stream,
) -> c_int {
    status(|| {
        let problem = Problem::read(handle, operation, [a_layout, b_layout, c_layout, d_layout])?;
        let is_valid = ![alpha, beta, c, d].contains(&0)
            && problem.bias.is_none_or(|bias| bias.address != 0)
            && algorithm.is_none_or(|it| *it == ALGORITHM)
            && (workspace != 0 || workspace_bytes == 0);
        require(is_valid, Error::InvalidValue)?;
        let (scale, rows) = (problem.scale, problem.matrices[3].0.rows);
        let on_host = |at| {
            // SAFETY: the caller passes a scalar of this type wherever the pointer mode says host.
            let scalar = unsafe { Matrix::on_host(Layout::scalar(at, scale)) };
            scalar.get(0, 0).re
        };
        let host_alpha = (!problem.has_alpha_vector).then(|| on_host(alpha));
        let beta = on_host(beta);
        let work = move |memory: &Memory| {
            // A real kernel would write here, so the device must be able to.
            memory.write(Layout::vector(workspace, I8, workspace_bytes, 1));
            let alpha = match host_alpha {
                Some(value) => vec![value; rows],
                None => {
                    let vector = memory.read(Layout::vector(alpha, scale, rows, 1));
                    vector.column(0).map(|it| it.re).collect()
                }
            };
            (0..problem.batches).for_each(|it| problem.run(memory, it, [a, b, c, d], &alpha, beta));
        };
        stream.submit(work).map_err(|_| Error::ExecutionFailed)
    })
}
