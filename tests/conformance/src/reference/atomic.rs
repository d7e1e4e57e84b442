//! `atom` and `red`, each thread on a place of its own that starts as `a`.

use rustc_apfloat::Round;

use super::float::arithmetic;
use super::{Results, by_element};
use crate::expect::Expect;
use crate::form::{Form, Sample, Type};
use crate::format::Format;

pub fn results(form: &Form, sample: Sample) -> Results {
    let kind = form.type_from_end(0)?;
    let mut results = match form.opcode() {
        "atom" => kind.elements(sample[0]).map(Expect::Bits).collect(),
        "red" => Vec::new(),
        _ => return None,
    };
    results.extend(by_element(form, sample, |sample| match kind.format() {
        Some(format) if form.has("add") => {
            let is_shared = form.operands.iter().any(|operand| operand == "[shared]");
            let ftz = format == Format::F32 && !is_shared;
            let sample = sample.map(|bits| format.flush(bits, ftz));
            let sum = arithmetic("add", format, Round::NearestTiesToEven, sample)?;
            Some(Expect::float(format, format.flush(sum, ftz)))
        }
        Some(_) => None,
        None => update(form, kind, sample).map(Expect::integer),
    })?);
    Some(results)
}

/// The form's operation, on the old value and its operands.
pub fn update(form: &Form, kind: Type, sample: Sample) -> Option<i128> {
    let [old, b, c, _] = sample.map(|register| kind.integer(register));
    form.modifiers().find_map(|word| {
        Some(match word {
            "add" => old + b,
            "and" => old & b,
            "or" => old | b,
            "xor" => old ^ b,
            "min" => old.min(b),
            "max" => old.max(b),
            "exch" => b,
            "cas" if old == b => c,
            "cas" => old,
            "inc" if old >= b => 0,
            "inc" => old + 1,
            "dec" if old == 0 || old > b => b,
            "dec" => old - 1,
            _ => return None,
        })
    })
}
