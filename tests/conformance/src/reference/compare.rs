//! Comparison, selection and classification.

use std::cmp::Ordering;

use super::Results;
use crate::expect::Expect;
use crate::form::{Form, Sample, Type};

pub fn results(form: &Form, [a, b, c, _]: Sample) -> Results {
    let kind = form.type_from_end(0)?;
    let order = |a, b| match kind.format() {
        Some(format) => {
            let [a, b] = [a, b].map(|bits| format.value(format.flush(bits, form.has("ftz"))));
            a.partial_cmp(&b)
        }
        None => kind.integer(a).partial_cmp(&kind.integer(b)),
    };
    let c_holds = (c != 0) != form.negates('c');
    let combined = |truth: bool| match () {
        () if form.has("and") => truth && c_holds,
        () if form.has("or") => truth || c_holds,
        () if form.has("xor") => truth != c_holds,
        () => truth,
    };
    let pairs = kind.elements(a).zip(kind.elements(b));
    let truths = pairs.map(|(a, b)| holds(form, order(a, b)));
    let chosen = |takes_a| vec![Expect::Bits(if takes_a { a } else { b })];
    Some(match form.opcode() {
        "selp" => chosen(c_holds),
        "slct" => chosen(order(c, 0).is_some_and(Ordering::is_ge)),
        "testp" => vec![Expect::truth(is_of_class(form, kind, a)?)],
        "setp" => {
            let mut truths = truths.collect::<Option<Vec<_>>>()?;
            if truths.len() < form.outputs.len() {
                truths.push(!truths[0]);
            }
            truths
                .into_iter()
                .map(combined)
                .map(Expect::truth)
                .collect()
        }
        "set" => {
            let to = form.type_from_end(1)?;
            let yes = to.format().map_or(u64::MAX, |format| format.nearest(1.0));
            let values = truths.map(|truth| Some(yes * u64::from(combined(truth?))));
            match values.collect::<Option<Vec<_>>>()?[..] {
                [low, high] if to.format().is_none() => {
                    vec![Expect::Bits((high << 16) | (low & 0xffff))]
                }
                ref values => values.iter().copied().map(Expect::Bits).collect(),
            }
        }
        _ => return None,
    })
}

/// Whether the form's comparison holds of two values in this order, which a NaN makes `None`.
pub fn holds(form: &Form, order: Option<Ordering>) -> Option<bool> {
    form.modifiers().find_map(|word| {
        let ordered = word.strip_suffix('u').unwrap_or(word);
        let test: fn(Ordering) -> bool = match ordered {
            "eq" => Ordering::is_eq,
            "ne" => Ordering::is_ne,
            "lt" | "lo" => Ordering::is_lt,
            "le" | "ls" => Ordering::is_le,
            "gt" | "hi" => Ordering::is_gt,
            "ge" | "hs" => Ordering::is_ge,
            "num" => return Some(order.is_some()),
            "nan" => return Some(order.is_none()),
            _ => return None,
        };
        Some(order.map_or(ordered != word, test))
    })
}

fn is_of_class(form: &Form, kind: Type, bits: u64) -> Option<bool> {
    let format = kind.format()?;
    let value = format.value(bits);
    let is_subnormal = format.flush(bits, true) != bits;
    Some(match form.modifiers().next()? {
        "finite" => value.is_finite(),
        "infinite" => value.is_infinite(),
        "number" => !value.is_nan(),
        "notanumber" => value.is_nan(),
        // Unlike IEEE 754, PTX counts zero as normal.
        "normal" => value.is_finite() && !is_subnormal,
        "subnormal" => is_subnormal,
        _ => return None,
    })
}
