//! Approximate functions: the host's double-precision result, and the case's tolerance around it.

use super::{Results, by_element};
use crate::expect::Expect;
use crate::form::{Bound, Form, Sample, mask};
use crate::format::Format;

pub fn results(form: &Form, sample: Sample) -> Results {
    let format = form.type_from_end(0)?.format()?;
    let ftz = form.has("ftz");
    // The gross double-precision forms read and write only the high word.
    let clear = if format == Format::F64 && ftz {
        mask(32)
    } else {
        0
    };
    by_element(form, sample, |sample| {
        let [a, b, ..] = sample.map(|bits| format.value(format.flush(bits & !clear, ftz)));
        let mut is_special = a == 0.0 || !a.is_finite();
        let exact = match form.opcode() {
            "rcp" => 1.0 / a,
            "sqrt" => a.sqrt(),
            "rsqrt" => 1.0 / a.sqrt(),
            "sin" => a.sin(),
            "cos" => a.cos(),
            "lg2" => a.log2(),
            "ex2" => a.exp2(),
            "tanh" => a.tanh(),
            "div" if form.has("approx") && b.is_finite() && b.abs() > 2f64.powi(126) => {
                is_special = true;
                a * 0f64.copysign(b)
            }
            "div" if form.has("approx") && b != 0.0 && b.abs() < 2f64.powi(-126) => {
                return Some(Expect::Any);
            }
            "div" => {
                is_special |= b == 0.0 || !b.is_finite();
                a / b
            }
            _ => return None,
        };
        if is_special || !exact.is_finite() {
            return Some(Expect::float(format, format.nearest(exact)));
        }
        let tolerance = form.tolerances.iter().find(|t| t.domain.contains(&a));
        Some(tolerance.map_or(Expect::Any, |tolerance| {
            let [low, high] = bounds(format, exact, tolerance.bound, ftz);
            Expect::Between {
                format,
                low,
                high,
                clear,
            }
        }))
    })
}

fn bounds(format: Format, exact: f64, bound: Bound, ftz: bool) -> [f64; 2] {
    let largest = format.infinity() - 1;
    let (centre, error) = match bound {
        Bound::Absolute(error) => (exact, error),
        Bound::Relative(part) => (exact, exact.abs() * part),
        Bound::Ulps(count) => {
            let nearest = format.nearest(exact);
            let below = format.magnitude(nearest).min(largest - 1);
            let ulp = format.value(below + 1) - format.value(below);
            let rounded = Some(format.value(nearest)).filter(|value| value.is_finite());
            (rounded.unwrap_or(exact), count * ulp)
        }
    };
    // Outside the normal range, a result that is within the bound then underflows or overflows.
    let normal = format.value(format.least_normal())..=format.value(largest);
    [centre - error, centre + error].map(|end| match normal.contains(&end.abs()) {
        true => end,
        false => format.value(format.flush(format.nearest(end), ftz)),
    })
}

#[test]
fn a_bound_in_ulps_allows_that_many_and_no_more() {
    let ends = bounds(Format::F32, 1.5 + 1e-9, Bound::Ulps(2.0), false);
    let middle = Format::F32.nearest(1.5);
    assert_eq!(
        ends,
        [middle - 2, middle + 2].map(|bits| Format::F32.value(bits))
    );
}
