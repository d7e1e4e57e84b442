//! Level 1: routines on vectors, and their `Ex` forms. A negative length counts as zero.

use telewarp_emulator_blas::DataType::{self, BF16, F16, F32, I8, I32};
use telewarp_emulator_blas::{Matrix, Number};

use crate::call::Call;
use crate::operand::{Operand, Scalar};
use crate::status::{Result, supported};

/// What a routine finds out about one vector.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Largest,
    Smallest,
    Sum,
    Norm,
}

/// The length of the vectors.
pub fn length(call: &mut Call) -> usize {
    call.size().unwrap_or(0)
}

/// Two vectors, which must be of one type.
pub fn pair(call: &mut Call, len: usize) -> Result<(Operand, Operand)> {
    let (x, _) = call.vector(len)?;
    let x = call.input(x);
    let (y, _) = call.vector(len)?;
    supported(x.layout.data_type == y.data_type)?;
    Ok((x, call.output(y)))
}

/// A routine on one vector takes it for empty unless its increment is positive.
fn forward(call: &mut Call, len: usize) -> Result<Operand> {
    let (mut x, increment) = call.vector(len)?;
    x.rows = if increment > 0 { len } else { 0 };
    Ok(call.output(x))
}

/// Reads the type in which an `Ex` form computes on `data`, and checks that rocBLAS has the pair.
pub fn execution_type(call: &mut Call, data: DataType) -> Result<DataType> {
    let execution = match call.variant.precision {
        Some(_) => data,
        None => call.data_type()?,
    };
    supported(match data {
        I8 | I32 => false,
        F16 => matches!(execution, F16 | F32),
        BF16 => execution == F32,
        _ => execution == data,
    })?;
    Ok(execution)
}

/// `axpy`.
pub fn add_scaled(call: &mut Call) -> Result {
    let (len, (alpha, alpha_type)) = (length(call), call.pointer()?);
    let (x, y) = pair(call, len)?;
    let execution = execution_type(call, x.layout.data_type)?;
    supported([x.layout.data_type, execution].contains(&alpha_type))?;
    let alpha = call.scalar_at(alpha, alpha_type);
    call.scale_inputs(alpha);
    call.run(len == 0, move |problem| {
        problem.accumulate(y, [alpha, Scalar::Value(Number::ONE)], |alpha| {
            let x = problem.read(x);
            move |row, _| x.get(row, 0) * alpha
        });
    })
}

/// `scal`, whose factor may be `real` for a complex vector.
pub fn scale(call: &mut Call, real: bool) -> Result {
    let (len, (alpha, alpha_type)) = (length(call), call.pointer()?);
    let x = forward(call, len)?;
    let data = x.layout.data_type;
    let execution = execution_type(call, data)?;
    supported([data, data.real(), execution].contains(&alpha_type))?;
    let alpha = call.scalar_at(alpha, if real { data.real() } else { alpha_type });
    call.run(x.layout.is_empty(), move |problem| {
        let (alpha, x) = (problem.value(alpha), problem.write(x));
        x.set_column(0, x.column(0).map(|value| value * alpha));
    })
}

/// `copy`, or `swap` if `both_ways`. These move bits, so even a NaN's payload stays as it is.
pub fn copy(call: &mut Call, both_ways: bool) -> Result {
    let len = length(call);
    let (x, y) = pair(call, len)?;
    call.run(len == 0, move |problem| {
        let y = problem.write(y);
        match both_ways {
            true => y.swap_with(&problem.write(x)),
            false => y.copy_from(&problem.read(x)),
        }
    })
}

/// `dot` and `dotu`, or `dotc` if `conjugate`.
pub fn dot(call: &mut Call, conjugate: bool) -> Result {
    let len = length(call);
    let ((x, y), (result, result_type)) = (pair(call, len)?, call.pointer()?);
    execution_type(call, x.layout.data_type)?;
    supported(result_type == x.layout.data_type)?;
    let result = call.result_at(result, result_type, 1);
    call.run(false, move |problem| {
        let (x, y) = (problem.read(x), problem.read(y));
        let terms = x.column(0).zip(y.column(0));
        let sum = terms.map(|(x, y)| x.conj_if(conjugate) * y).sum();
        problem.write(result).set(0, 0, sum);
    })
}

/// `amax`, `amin`, `asum` and `nrm2`.
pub fn measure(call: &mut Call, measure: Measure) -> Result {
    let len = length(call);
    let (x, (result, given_type)) = (forward(call, len)?, call.pointer()?);
    let real = x.layout.data_type.real();
    let execution = execution_type(call, real)?;
    supported(call.variant.precision.is_some() || (given_type == real && execution != F16))?;
    let result_type = match measure {
        Measure::Sum | Measure::Norm => real,
        Measure::Largest | Measure::Smallest if call.variant.wide => DataType::I64,
        Measure::Largest | Measure::Smallest => I32,
    };
    let result = call.result_at(result, result_type, 1);
    call.run(false, move |problem| {
        let x = problem.read(x);
        let value = match measure {
            Measure::Largest => position(&x, f64::gt),
            Measure::Smallest => position(&x, f64::lt),
            Measure::Sum => x.column(0).fold(0.0, |sum, value| sum + value.abs1()),
            Measure::Norm => Number::norm(x.column(0)),
        };
        problem.write(result).set(0, 0, Number::real(value));
    })
}

/// Where the first element is that no other `beats`, counted from 1, or 0 if there is none.
fn position(x: &Matrix, beats: fn(&f64, &f64) -> bool) -> f64 {
    let sizes = x.column(0).map(Number::abs1).enumerate();
    let best = sizes.reduce(|best, next| if beats(&next.1, &best.1) { next } else { best });
    best.map_or(0.0, |(index, _)| (index + 1) as f64)
}
