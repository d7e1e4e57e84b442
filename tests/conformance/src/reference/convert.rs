//! `cvt`, between every pair of types.

use rustc_apfloat::ieee::Quad;
use rustc_apfloat::{Float, Round};

use super::Results;
use super::float::{finish, rounding};
use crate::expect::Expect;
use crate::form::{Form, Sample, Type, mask, saturate};
use crate::format::{Format, quad};

/// The bits of an `f32` that `tf32` lacks.
const TF32_LOST_BITS: u32 = 13;

pub fn results(form: &Form, sample: Sample) -> Results {
    if form.opcode() != "cvt" {
        return None;
    }
    if form.has("pack") {
        return pack(form, sample);
    }
    let [a, b, ..] = sample;
    let (to, from) = (form.type_from_end(1)?, form.type_from_end(0)?);
    let exact = |register| match from.format() {
        Some(format) => {
            let bits = flush(form, format, register & mask(format.bits()));
            let value = quad(format.value(bits));
            match form.modifiers().any(|word| word.ends_with('i')) {
                true => value.round_to_integral(rounding(form)).value,
                false => value,
            }
        }
        None => Quad::from_i128(from.integer(register)).value,
    };
    Some(match to {
        _ if form.has("tf32") => vec![to_tf32(form, a & mask(32))?],
        Type::Float(format) => vec![to_float(form, format, exact(a))],
        Type::Pair(format) => [b, a].map(|x| to_float(form, format, exact(x))).into(),
        _ => vec![Expect::integer(to_integer(form, to, from, exact(a)))],
    })
}

/// `.ftz` concerns only single precision.
fn flush(form: &Form, format: Format, bits: u64) -> u64 {
    format.flush(bits, format == Format::F32 && form.has("ftz"))
}

fn to_float(form: &Form, format: Format, exact: Quad) -> Expect {
    let bits = flush(form, format, format.round(exact, rounding(form)));
    let is_limited = form.has("satfinite") && format.magnitude(bits) == format.infinity();
    finish(form, format, bits - u64::from(is_limited))
}

fn to_tf32(form: &Form, bits: u64) -> Option<Expect> {
    let (format, step) = (Format::F32, 1 << TF32_LOST_BITS);
    if rounding(form) != Round::NearestTiesToAway {
        return None;
    }
    if format.is_nan(bits) {
        return Some(Expect::Nan(format));
    }
    let mut magnitude = (format.magnitude(bits) + step / 2) / step * step;
    if form.has("satfinite") {
        magnitude = magnitude.min(format.infinity() - step);
    }
    Some(Expect::Bits((bits & format.sign()) | magnitude))
}

fn to_integer(form: &Form, to: Type, from: Type, exact: Quad) -> i128 {
    if exact.is_nan() {
        let is_wide = from.bits() == 64 || to.bits() == 64;
        return to.integer(u64::from(is_wide) << (to.bits() - 1));
    }
    // This saturates, far beyond any of PTX's integers.
    let whole = exact.to_i128(100).value;
    match form.has("sat") || from.format().is_some() {
        true => saturate(whole, to.bits(), to.is_signed()),
        false => to.integer(whole as u64),
    }
}

fn pack(form: &Form, [a, b, c, _]: Sample) -> Results {
    let to = form.modifiers().find_map(Type::parse)?;
    let bits = Some(to.bits()).filter(|&bits| bits <= 16)?;
    let [a, b] = [a, b].map(|register| {
        saturate((register as i32).into(), bits, to.is_signed()) as u64 & mask(bits)
    });
    Some(vec![Expect::Bits((((c << bits) | a) << bits) | b)])
}
