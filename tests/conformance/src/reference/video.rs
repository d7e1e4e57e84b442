//! The video instructions, scalar and SIMD.

use super::Results;
use super::compare::holds;
use crate::expect::Expect;
use crate::form::{Form, Sample, Type, extend, mask, saturate};

/// Whether each operand's type is signed.
struct Signs {
    d: bool,
    a: bool,
    b: bool,
}

pub fn results(form: &Form, sample: Sample) -> Results {
    let types = form.modifiers().filter_map(Type::parse);
    let signs = match types.map(Type::is_signed).collect::<Vec<_>>()[..] {
        [d, a, b] => Signs { d, a, b },
        [a, b] => Signs { d: false, a, b },
        _ => return None,
    };
    let name = form.opcode().strip_prefix('v')?;
    Some(vec![
        match name.split_at_checked(name.len().checked_sub(1)?)? {
            (name, "2") => simd(form, name, 16, signs, sample)?,
            (name, "4") => simd(form, name, 8, signs, sample)?,
            _ if name == "mad" => multiply_add(form, signs, sample)?,
            _ => scalar(form, name, signs, sample)?,
        },
    ])
}

/// What follows the dot of operand `index`, such as `h1`.
fn selector(form: &Form, index: usize) -> Option<&str> {
    Some(form.operands.get(index)?.split_once('.')?.1)
}

/// The position and width of the part of a scalar operand that is selected.
fn part(form: &Form, index: usize) -> Option<(u32, u32)> {
    match selector(form, index).map(str::as_bytes) {
        None => Some((0, 32)),
        Some(&[b'b', digit @ b'0'..=b'3']) => Some((u32::from(digit - b'0') * 8, 8)),
        Some(&[b'h', digit @ b'0'..=b'1']) => Some((u32::from(digit - b'0') * 16, 16)),
        Some(_) => None,
    }
}

fn sources(form: &Form, signs: &Signs, [a, b, ..]: Sample) -> Option<(i128, i128)> {
    let read = |index, register: u64, signed| {
        part(form, index).map(|(at, bits)| extend(register >> at, bits, signed))
    };
    read(1, a, signs.a).zip(read(2, b, signs.b))
}

fn operation(form: &Form, name: &str, a: i128, b: i128) -> Option<i128> {
    let shift = if form.has("clamp") {
        b.clamp(0, 32)
    } else {
        b & 31
    };
    Some(match name {
        "add" => a + b,
        "sub" => a - b,
        "absdiff" => (a - b).abs(),
        "min" => a.min(b),
        "max" => a.max(b),
        "avrg" => (a + b + i128::from(a + b >= 0)) >> 1,
        "shl" => a << shift,
        "shr" => a >> shift,
        "set" => holds(form, Some(a.cmp(&b)))?.into(),
        _ => return None,
    })
}

/// `c`, with `bits` bits of `value` at `at`.
fn merge(c: i128, value: i128, at: u32, bits: u32) -> i128 {
    let field = i128::from(mask(bits)) << at;
    ((value << at) & field) | (c & !field)
}

fn scalar(form: &Form, name: &str, signs: Signs, sample: Sample) -> Option<Expect> {
    let (a, b) = sources(form, &signs, sample)?;
    let c = extend(sample[2], 32, signs.d);
    let (at, bits) = part(form, 0)?;
    let mut value = operation(form, name, a, b)?;
    // The specification gives saturation 34 bits of the result and a second operation 33. It does
    // not say what they make of more.
    let exceeds = |value, bits| saturate(value, bits, true) != value;
    if form.has("sat") {
        if exceeds(value, 34) {
            return Some(Expect::Any);
        }
        value = saturate(value, bits, signs.d);
    }
    Some(Expect::integer(match form.modifiers().last()? {
        "min" | "max" if exceeds(value, 33) => return Some(Expect::Any),
        second @ ("add" | "min" | "max") => operation(form, second, value, c)?,
        _ => merge(c, value, at, bits),
    }))
}

fn multiply_add(form: &Form, signs: Signs, sample: Sample) -> Option<Expect> {
    let (a, b) = sources(form, &signs, sample)?;
    let (negates_product, negates_c) = (form.negates('a') != form.negates('b'), form.negates('c'));
    let is_product_signed = signs.a || signs.b || negates_product;
    let is_signed = is_product_signed || negates_c;
    let result = |is_c_signed| {
        let c = extend(sample[2], 32, is_c_signed);
        let product = if negates_product { -a * b } else { a * b };
        let sum = product + if negates_c { -c } else { c } + i128::from(form.has("po"));
        let scaled = sum >> (7 * u32::from(form.has("shr7")) + 15 * u32::from(form.has("shr15")));
        match form.has("sat") {
            true => saturate(scaled, 32, is_signed) as u32,
            false => scaled as u32,
        }
    };
    // For an unsigned product less `c`, the specification's text takes `c` as unsigned and its
    // pseudocode as signed.
    Some(match (result(is_product_signed), result(is_signed)) {
        (text, pseudocode) if text == pseudocode => Expect::Bits(text.into()),
        _ => Expect::Any,
    })
}

fn simd(form: &Form, name: &str, bits: u32, signs: Signs, sample: Sample) -> Option<Expect> {
    let [a, b, c, _] = sample;
    let (count, joined) = (32 / bits, (b << 32) | (a & mask(32)));
    // The element that `lane` takes, from the selector's digits, which are highest first.
    let read = |index, lane: u32, default: u32, signed| {
        let element = match selector(form, index) {
            Some(digits) => digits
                .chars()
                .nth_back(lane as usize)?
                .to_digit(2 * count)?,
            None => default,
        };
        Some(extend(joined >> (element * bits), bits, signed))
    };
    let mut result = i128::from(c);
    for lane in 0..count {
        let digit = char::from_digit(lane, count)?;
        if selector(form, 0).is_some_and(|lanes| !lanes.contains(digit)) {
            continue;
        }
        let (a, b) = (
            read(1, lane, lane, signs.a)?,
            read(2, lane, count + lane, signs.b)?,
        );
        let value = operation(form, name, a, b)?;
        result = match () {
            () if form.has("add") => result + value,
            () if form.has("sat") => {
                merge(result, saturate(value, bits, signs.d), lane * bits, bits)
            }
            () => merge(result, value, lane * bits, bits),
        };
    }
    Some(Expect::integer(result))
}
