//! Logic, shifts, bit fields, byte permutation, and packing.

use super::Results;
use crate::expect::Expect;
use crate::form::{Form, Sample, Type, extend, mask};

const NOT_FOUND: u64 = 0xffff_ffff;

/// For each mode of `prmt` and each value of `c[1:0]`, the selector that it amounts to.
const PERMUTATIONS: [(&str, [u64; 4]); 6] = [
    ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
    ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
    ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
    ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
    ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
    ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
];

pub fn results(form: &Form, [a, b, c, e]: Sample) -> Results {
    let kind = (0..2).find_map(|index| form.type_from_end(index))?;
    let (bits, all) = (kind.bits(), mask(kind.bits()));
    let width = u64::from(bits);
    let limited = |count: u64| match form.has("clamp") {
        true => count.min(32),
        false => count & 31,
    };
    let joined = (b << 32) | (a & mask(32));
    let result = match form.opcode() {
        "and" => a & b & all,
        "or" => (a | b) & all,
        "xor" => (a ^ b) & all,
        "not" => !a & all,
        "cnot" => (a == 0).into(),
        "lop3" => gather(bits, |i| {
            bit(
                e,
                [a, b, c]
                    .iter()
                    .fold(0, |row, &x| 2 * row + u64::from(bit(x, i))),
            )
        }),
        "shl" => (u128::from(a) << b.min(width)) as u64,
        "shr" => (kind.integer(a) >> b.min(width)) as u64,
        "shf" if form.has("l") => (joined << limited(c)) >> 32,
        "shf" => joined >> limited(c),
        "popc" => a.count_ones().into(),
        "clz" => (0..width).rev().take_while(|&i| !bit(a, i)).count() as u64,
        "brev" => gather(bits, |i| bit(a, width - 1 - i)),
        "bfind" => find(form, kind, a),
        "fns" if b > 31 => return Some(vec![Expect::Any]),
        "fns" => nth_set(a, b, c as i32),
        "bfe" => extract(kind, a, b & 0xff, c & 0xff),
        "bfi" => gather(bits, |i| match i.checked_sub(c & 0xff) {
            Some(from) if from < e & 0xff => bit(a, from),
            _ => bit(b, i),
        }),
        "bmsk" => gather(bits, |i| (limited(a)..limited(a) + limited(b)).contains(&i)),
        "szext" if limited(b) == 0 => 0,
        "szext" => extend(a, limited(b) as u32, kind.is_signed()) as u64,
        "prmt" => permute(form, joined, c),
        "mov" if form.outputs.len() == 2 => {
            return Some(vec![Expect::Bits(a), Expect::Bits(a >> (bits / 2))]);
        }
        "mov" => {
            let part = bits / form.inputs.len() as u32;
            let parts = (0..).zip([a, b, c, e]).take(form.inputs.len());
            parts.fold(0, |whole, (i, value)| whole | (value << (i * part)))
        }
        _ => return None,
    };
    Some(vec![Expect::Bits(result)])
}

fn bit(value: u64, index: u64) -> bool {
    (value >> index) & 1 == 1
}

/// The number whose bit `i` is `each(i)`.
pub fn gather(bits: u32, each: impl Fn(u64) -> bool) -> u64 {
    (0..bits.into()).map(|i| u64::from(each(i)) << i).sum()
}

fn find(form: &Form, kind: Type, a: u64) -> u64 {
    let top = u64::from(kind.bits() - 1);
    let sign = kind.integer(a) < 0;
    match (0..=top).rev().find(|&i| bit(a, i) != sign) {
        Some(found) if form.has("shiftamt") => top - found,
        found => found.unwrap_or(NOT_FOUND),
    }
}

fn nth_set(bits: u64, base: u64, offset: i32) -> u64 {
    let is_set = |&index: &u64| bit(bits, index);
    let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
    let found = match offset {
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skipped),
        _ => (0..=base).rev().filter(is_set).nth(skipped),
    };
    found.unwrap_or(NOT_FOUND)
}

fn extract(kind: Type, a: u64, start: u64, length: u64) -> u64 {
    let top = u64::from(kind.bits() - 1);
    let sign = kind.is_signed() && length > 0 && bit(a, top.min(start + length - 1));
    gather(kind.bits(), |i| match i < length && start + i <= top {
        true => bit(a, start + i),
        false => sign,
    })
}

fn permute(form: &Form, bytes: u64, c: u64) -> u64 {
    let mode = PERMUTATIONS.iter().find(|(name, _)| form.has(name));
    let selector = mode.map_or(c, |(_, selectors)| selectors[c as usize & 3]);
    gather(32, |i| {
        let nibble = selector >> (i / 8 * 4);
        let within = if bit(nibble, 3) { 7 } else { i % 8 };
        bit(bytes, (nibble & 7) * 8 + within)
    })
}
