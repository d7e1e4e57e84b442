//! Integer arithmetic, with and without the carry flag, and dot products.

use super::Results;
use crate::expect::Expect;
use crate::form::{Form, Sample, Type, extend, mask, saturate};

pub fn results(form: &Form, sample: Sample) -> Results {
    let kind = form.type_from_end(0)?;
    if form.has("cc") || matches!(form.opcode(), "addc" | "subc" | "madc") {
        return with_carry(form, kind, sample);
    }
    let [a, b, c, _] = sample.map(|register| kind.integer(register));
    let overflows = || saturate(a / b, kind.bits(), kind.is_signed()) != a / b;
    let exact = match form.opcode() {
        "add" => a + b,
        "sub" => a - b,
        "mul" | "mul24" => product(form, kind, sample),
        "mad" if form.has("wide") => product(form, kind, sample).wrapping_add(sample[2].into()),
        "mad" | "mad24" => product(form, kind, sample).wrapping_add(c),
        "sad" => (a - b).abs() + c,
        "div" | "rem" if b == 0 || overflows() => return Some(vec![Expect::Any]),
        // The specification lets a machine choose how negative quotients round. Compilers use
        // these for C's operators, so they truncate.
        "div" => a / b,
        "rem" => a % b,
        "abs" => a.abs(),
        "neg" => -a,
        "min" => a.min(b),
        "max" => a.max(b),
        "dp4a" | "dp2a" => dot_product(form, sample)? + c,
        _ => return None,
    };
    Some(vec![Expect::integer(match form.has("sat") {
        true => saturate(exact, 32, true),
        false => exact,
    })])
}

/// The product, or its high part.
fn product(form: &Form, kind: Type, [a, b, ..]: Sample) -> i128 {
    let (bits, low_bits) = match form.opcode() {
        "mul24" | "mad24" => (24, 16),
        _ => (kind.bits(), kind.bits()),
    };
    let [a, b] = [a, b].map(|register| extend(register, bits, kind.is_signed()));
    a.wrapping_mul(b) >> if form.has("hi") { low_bits } else { 0 }
}

fn dot_product(form: &Form, [a, b, ..]: Sample) -> Option<i128> {
    let (a_type, b_type) = (form.type_from_end(1)?, form.type_from_end(0)?);
    let a_bits = if form.opcode() == "dp4a" { 8 } else { 16 };
    let b = if form.has("hi") { b >> 16 } else { b };
    let terms = (0..32 / a_bits).map(|i| {
        let left = extend(a >> (i * a_bits), a_bits, a_type.is_signed());
        left * extend(b >> (i * 8), 8, b_type.is_signed())
    });
    Some(terms.sum())
}

fn with_carry(form: &Form, kind: Type, sample: Sample) -> Results {
    let all = i128::from(mask(kind.bits()));
    let [a, b, c, e] = sample.map(|register| i128::from(register) & all);
    // The flag is the input after the instruction's own, and is zero if the form has none.
    let exact = match form.opcode() {
        "add" | "addc" => a + b + c,
        "sub" | "subc" => a - (b + c),
        "mad" | "madc" => (product(form, kind, sample) & all) + c + e,
        _ => return None,
    };
    let mut results = vec![Expect::integer(exact)];
    results.extend(form.has("cc").then(|| Expect::truth(exact & all != exact)));
    Some(results)
}
