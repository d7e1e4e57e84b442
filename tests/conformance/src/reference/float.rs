//! Floating-point arithmetic whose result the specification gives exactly.

use rustc_apfloat::ieee::Quad;
use rustc_apfloat::{Float, Round};

use super::{Results, by_element};
use crate::expect::Expect;
use crate::form::{Form, Sample};
use crate::format::{Format, quad, with_soft_float};

pub fn results(form: &Form, sample: Sample) -> Results {
    let format = form.type_from_end(0)?.format()?;
    // ptxas ignores `.ftz` on a rounded reciprocal of a double, the only such form that it takes.
    let flushes = form.has("ftz") && !form.has("f64");
    by_element(form, sample, |sample| {
        let sample = sample.map(|bits| format.flush(bits, flushes));
        let [a, b, ..] = sample;
        let bits = match form.opcode() {
            "abs" => format.magnitude(a),
            "neg" => a ^ format.sign(),
            "copysign" => (a & format.sign()) | format.magnitude(b),
            "min" | "max" => extreme(form, format, a, b),
            "sqrt" => format.round(square_root(format.value(a)), rounding(form)),
            name => arithmetic(name, format, rounding(form), sample)?,
        };
        Some(finish(form, format, format.flush(bits, flushes)))
    })
}

/// The rounding that a form names, to a float or to an integer.
pub fn rounding(form: &Form) -> Round {
    let named = form.modifiers().find_map(|word| match word {
        "rz" | "rzi" => Some(Round::TowardZero),
        "rm" | "rmi" => Some(Round::TowardNegative),
        "rp" | "rpi" => Some(Round::TowardPositive),
        "rna" => Some(Round::NearestTiesToAway),
        _ => None,
    });
    named.unwrap_or(Round::NearestTiesToEven)
}

pub fn arithmetic(name: &str, format: Format, round: Round, sample: Sample) -> Option<u64> {
    with_soft_float!(format, F => {
        let [a, b, c, _] = sample.map(|bits| F::from_bits(bits.into()));
        let result = match name {
            "add" => a.add_r(b, round),
            "sub" => a.sub_r(b, round),
            "mul" => a.mul_r(b, round),
            "div" => a.div_r(b, round),
            "rcp" => F::from_u128(1).value.div_r(a, round),
            "fma" | "mad" => a.mul_add_r(b, c, round),
            _ => return None,
        };
        Some(result.value.to_bits() as u64)
    })
}

/// Applies `.sat` and `.relu`. Neither says what becomes of a negative zero.
pub fn finish(form: &Form, format: Format, bits: u64) -> Expect {
    let (saturates, is_nan) = (form.has("sat"), format.is_nan(bits));
    let has_floor = saturates || form.has("relu");
    match bits {
        _ if is_nan && saturates => Expect::Bits(0),
        _ if is_nan => Expect::Nan(format),
        _ if has_floor && bits == format.sign() => Expect::Zero(format),
        _ if has_floor && bits > format.sign() => Expect::Bits(0),
        _ if saturates => Expect::Bits(bits.min(format.nearest(1.0))),
        _ => Expect::Bits(bits),
    }
}

fn extreme(form: &Form, format: Format, a: u64, b: u64) -> u64 {
    let sign = (a ^ b) & format.sign();
    let [a, b] = [a, b].map(|bits| match form.has("abs") {
        true => format.magnitude(bits),
        false => bits,
    });
    let takes_a = match (format.is_nan(a), format.is_nan(b)) {
        (true, _) => form.has("NaN"),
        (_, true) => !form.has("NaN"),
        _ => format.value(a).total_cmp(&format.value(b)).is_lt() == (form.opcode() == "min"),
    };
    (if takes_a { a } else { b }) | if form.has("xorsign") { sign } else { 0 }
}

/// The root to more than 60 bits, the last of them set if any were lost, so that it rounds as the
/// true root does. The soft-float crate has no square root.
fn square_root(value: f64) -> Quad {
    if !(value > 0.0 && value.is_finite()) {
        return quad(value.sqrt());
    }
    let half_scale = (124 - quad(value).ilogb()).div_euclid(2);
    let scaled = quad(value).scalbn(2 * half_scale).to_u128(128).value;
    let root = scaled.isqrt();
    let marked = 2 * root + u128::from(root * root != scaled);
    Quad::from_u128(marked).value.scalbn(-half_scale - 1)
}

#[test]
fn square_roots_agree_with_the_host_and_bracket_the_true_root() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let value = f64::from_bits(rng.u64(1..Format::F64.infinity()) >> rng.u32(..16));
        let root = |round| f64::from_bits(Format::F64.round(square_root(value), round));
        assert_eq!(root(Round::NearestTiesToEven), value.sqrt());
        let [low, high] = [Round::TowardZero, Round::TowardPositive].map(root);
        let square = |root| (quad(root) * quad(root)).value;
        assert!(square(low) <= quad(value) && quad(value) <= square(high));
        assert!(high <= low.next_up());
    }
}
