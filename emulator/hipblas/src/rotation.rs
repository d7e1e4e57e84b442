//! Level 1: plane rotations, plain and modified, and the routines that construct them.

use telewarp_emulator_blas::{DataType, Matrix, Number};

use crate::call::Call;
use crate::level1::{execution_type, length, pair};
use crate::operand::{Operand, Problem};
use crate::status::{Result, supported};

/// A modified rotation is a flag, then h11, h21, h12 and h22. The flag says which are implied.
const PARAMETERS: usize = 5;
const IDENTITY: f64 = -2.0;
const NONE_IMPLIED: f64 = -1.0;
const DIAGONAL_IMPLIED: f64 = 0.0;
const OFF_DIAGONAL_IMPLIED: f64 = 1.0;

/// Multiplies each pair of elements by a matrix given in column order.
fn transform(problem: &Problem, x: Operand, y: Operand, [h11, h21, h12, h22]: [Number; 4]) {
    let (x, y) = (problem.write(x), problem.write(y));
    for (row, (first, second)) in x.column(0).zip(y.column(0)).enumerate() {
        x.set(row, 0, first * h11 + second * h12);
        y.set(row, 0, first * h21 + second * h22);
    }
}

/// `rot`, whose sine may be `real` for complex vectors.
pub fn rotate(call: &mut Call, real: bool) -> Result {
    let len = length(call);
    let ((x, y), cosine, (sine, given)) = (pair(call, len)?, call.word(), call.pointer()?);
    let data = x.layout.data_type;
    let execution = execution_type(call, data)?;
    supported([data, data.real()].contains(&given) && execution != DataType::F16)?;
    let cosine = call.scalar_at(cosine, given.real());
    let sine = call.scalar_at(sine, if real { given.real() } else { given });
    call.run(len == 0, move |problem| {
        let (c, s) = (problem.value(cosine), problem.value(sine));
        transform(problem, x, y, [c, -s.conj(), s, c]);
    })
}

/// `rotm`.
pub fn rotate_modified(call: &mut Call) -> Result {
    let len = length(call);
    let ((x, y), (address, data_type)) = (pair(call, len)?, call.pointer()?);
    let parameters: [_; PARAMETERS] = std::array::from_fn(|index| {
        let offset = if address == 0 {
            0
        } else {
            index * data_type.size()
        };
        call.scalar_at(address.saturating_add(offset as u64), data_type)
    });
    call.run(len == 0, move |problem| {
        let [flag, h11, h21, h12, h22] = parameters.map(|each| problem.value(each));
        let matrix = match flag.re {
            IDENTITY => return,
            DIAGONAL_IMPLIED => [Number::ONE, h21, h12, Number::ONE],
            ..DIAGONAL_IMPLIED => [h11, h21, h12, h22],
            _ => [h11, -Number::ONE, Number::ONE, h22],
        };
        transform(problem, x, y, matrix);
    })
}

/// `rotg`.
pub fn construct(call: &mut Call) -> Result {
    let data = call.data_type()?;
    let operands = [data, data, data.real(), data].map(|data_type| {
        let address = call.word();
        call.result_at(address, data_type, 1)
    });
    call.run(false, move |problem| {
        let views = operands.map(|operand| problem.write(operand));
        let (a, b) = (views[0].get(0, 0), views[1].get(0, 0));
        let results = match data.is_complex() {
            true => complex_rotation(a, b),
            false => real_rotation(a.re, b.re).map(Number::real),
        };
        for (view, result) in views.iter().zip(results) {
            view.set(0, 0, result);
        }
    })
}

/// The length, a number from which the rotation can be recovered, the cosine and the sine.
fn real_rotation(a: f64, b: f64) -> [f64; 4] {
    let a_leads = a.abs() > b.abs();
    let r = libm::hypot(a, b).copysign(if a_leads { a } else { b });
    if r == 0.0 {
        return [0.0, 0.0, 1.0, 0.0];
    }
    let (c, s) = (a / r, b / r);
    let z = match a_leads {
        true => s,
        false if c == 0.0 => 1.0,
        false => c.recip(),
    };
    [r, z, c, s]
}

/// The same, but `b` stays as it is.
fn complex_rotation(a: Number, b: Number) -> [Number; 4] {
    if a == Number::ZERO {
        return [b, b, Number::ZERO, Number::ONE];
    }
    let (size, length) = (
        Number::real(a.abs()),
        Number::real(libm::hypot(a.abs(), b.abs())),
    );
    let phase = a / size;
    [phase * length, b, size / length, phase * b.conj() / length]
}

/// `rotmg`.
pub fn construct_modified(call: &mut Call) -> Result {
    let data = call.data_type()?;
    let [d1, d2, x1, y1, parameters] = [1, 1, 1, 1, PARAMETERS].map(|len| {
        let address = call.word();
        call.result_at(address, data, len)
    });
    call.run(false, move |problem| {
        let views = [d1, d2, x1].map(|operand| problem.write(operand));
        let mut values = views.map(|view| view.get(0, 0).re);
        let (flag, matrix) = modified_rotation(&mut values, problem.read(y1).get(0, 0).re);
        for (view, value) in views.iter().zip(values) {
            view.set(0, 0, Number::real(value));
        }
        store_parameters(&problem.write(parameters), flag, matrix);
    })
}

/// Finds the flag and the matrix that zero `y1`, and updates `d1`, `d2` and `x1`.
fn modified_rotation(values: &mut [f64; 3], y1: f64) -> (f64, [f64; 4]) {
    /// The weights are kept between this number's square and the inverse of that.
    const SCALE: f64 = 4096.0;

    let [d1, d2, x1] = *values;
    let (p1, p2) = (d1 * x1, d2 * y1);
    if d1 >= 0.0 && p2 == 0.0 {
        return (IDENTITY, [1.0, 0.0, 0.0, 1.0]);
    }
    let x_leads = (p1 * x1).abs() > (p2 * y1).abs();
    let (mut flag, mut h, [d1_next, d2_next, x1_next]) = match x_leads {
        true => (
            DIAGONAL_IMPLIED,
            [1.0, -y1 / x1, p2 / p1, 1.0],
            [d1, d2, x1],
        ),
        false => (
            OFF_DIAGONAL_IMPLIED,
            [p1 / p2, -1.0, 1.0, x1 / y1],
            [d2, d1, y1],
        ),
    };
    let determinant = h[0] * h[3] - h[1] * h[2];
    if d1 < 0.0 || determinant <= 0.0 || (!x_leads && d2 < 0.0) {
        *values = [0.0; 3];
        return (NONE_IMPLIED, [0.0; 4]);
    }
    *values = [
        d1_next / determinant,
        d2_next / determinant,
        x1_next * determinant,
    ];
    for row in 0..2 {
        while values[row] != 0.0 && values[row].is_finite() {
            let factor = match values[row].abs() {
                weight if weight >= SCALE * SCALE => SCALE,
                weight if weight <= (SCALE * SCALE).recip() => SCALE.recip(),
                _ => break,
            };
            flag = NONE_IMPLIED;
            values[row] /= factor * factor;
            h[row] *= factor;
            h[row + 2] *= factor;
            if row == 0 {
                values[2] *= factor;
            }
        }
    }
    (flag, h)
}

/// Leaves alone the elements that the flag implies.
fn store_parameters(parameters: &Matrix, flag: f64, matrix: [f64; 4]) {
    let stored: &[usize] = match flag {
        NONE_IMPLIED => &[0, 1, 2, 3],
        DIAGONAL_IMPLIED => &[1, 2],
        OFF_DIAGONAL_IMPLIED => &[0, 3],
        _ => &[],
    };
    parameters.set(0, 0, Number::real(flag));
    for &index in stored {
        parameters.set(index + 1, 0, Number::real(matrix[index]));
    }
}
