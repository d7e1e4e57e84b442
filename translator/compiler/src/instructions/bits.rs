//! Logic, shifts, bit fields and byte permutation.

use super::{BITS, Opcodes, SIGNED, UNSIGNED, WIDE_INTEGERS, integer_comparison};
use crate::{
    Result,
    front::Decoder,
    ir::{Arithmetic, Input, Meaning, Operation, Relation, Type, Type::*, is_signed},
    llvm::{Builder, Ty, Value},
};

pub const OPCODES: Opcodes = &[
    ("and", |d| logic(d, Bits::And, 2)),
    ("or", |d| logic(d, Bits::Or, 2)),
    ("xor", |d| logic(d, Bits::Xor, 2)),
    ("not", |d| logic(d, Bits::Not, 1)),
    ("cnot", |d| logic(d, Bits::IsZero, 1)),
    ("lop3", lookup_table),
    ("shl", shift),
    ("shr", shift),
    ("shf", funnel),
    ("popc", |d| count(d, Bits::CountOnes)),
    ("clz", |d| count(d, Bits::LeadingZeros)),
    ("brev", |d| {
        d.ty(&[WORDS])
            .and_then(|ty| d.simple(Bits::Reverse, ty, &[ty]))
    }),
    ("bfind", find),
    ("bfe", extract),
    ("bmsk", field),
    ("szext", field),
    ("bfi", |d| {
        d.ty(&[WORDS])
            .and_then(|ty| d.simple(Bits::Insert, ty, &[ty, ty, U32, U32]))
    }),
    ("prmt", |d| {
        let op = d.choice(PERMUTATIONS).map_or(Bits::Permute, Bits::Pattern);
        d.ty(&[&[B32]]).and_then(|ty| d.simple(op, ty, &[ty; 3]))
    }),
    ("fns", |d| {
        d.ty(&[&[B32]])
            .and_then(|ty| d.simple(Bits::NthSet, ty, &[ty; 3]))
    }),
];

/// The modes of `prmt`, each as the four plain selectors that it chooses among, the first lowest.
const PERMUTATIONS: &[(&str, u64)] = &[
    ("f4e", 0x6543_5432_4321_3210),
    ("b4e", 0x0123_7012_6701_5670),
    ("rc8", 0x3333_2222_1111_0000),
    ("ecl", 0x3333_3222_3211_3210),
    ("ecr", 0x3210_2210_1110_0000),
    ("rc16", 0x3232_1010_3232_1010),
];

const WORDS: &[Type] = &[B32, B64];

#[derive(Clone, Copy, Debug)]
enum Bits {
    And,
    Or,
    Xor,
    Not,
    IsZero,
    Table(u8),
    ShiftLeft,
    ShiftRight { signed: bool },
    Funnel { left: bool, clamp: bool },
    CountOnes,
    LeadingZeros,
    Reverse,
    Find { signed: bool, from_top: bool },
    Extract { signed: bool },
    Insert,
    Mask { clamp: bool },
    Extend { signed: bool, clamp: bool },
    Permute,
    Pattern(u64),
    NthSet,
}

/// Inverts every bit.
pub fn not() -> impl Operation {
    Bits::Not
}

fn logic(d: &mut Decoder, op: Bits, inputs: usize) -> Result<()> {
    let ty = d.ty(&[BITS, &[Pred]])?;
    d.simple(op, ty, &[ty; 2][..inputs])
}

/// With `.or` or `.and`, it also tests the result and joins that with a predicate.
fn lookup_table(d: &mut Decoder) -> Result<()> {
    let (ty, table) = (d.ty(&[&[B32]])?, Bits::Table(d.constant(4)? as u8));
    let Some(join) = d.choice(&[("or", Bits::Or), ("and", Bits::And)]) else {
        return d.simple(table, ty, &[ty; 3]);
    };
    let [word, predicate] = d.output_pair(0, ty)?[..] else {
        return Err(d.invalid("a predicate must follow the result"));
    };
    let (inputs, other) = (d.inputs(1, &[ty; 3])?, d.input(5, Pred)?);
    let result = d.compute(table, ty, inputs);
    let test = integer_comparison(Relation::NotEqual);
    let nonzero = d.compute(test, Pred, vec![result, Input::value(0, ty)]);
    d.push(join, vec![predicate], vec![nonzero, other]);
    d.copy(word, result);
    Ok(())
}

fn shift(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(&[BITS, SIGNED, UNSIGNED])?;
    let right = Bits::ShiftRight {
        signed: is_signed(ty),
    };
    d.simple(
        if d.opcode() == "shl" {
            Bits::ShiftLeft
        } else {
            right
        },
        ty,
        &[ty, U32],
    )
}

fn funnel(d: &mut Decoder) -> Result<()> {
    let left = d.require(&[("l", true), ("r", false)])?;
    let clamp = d.require(&[("clamp", true), ("wrap", false)])?;
    let ty = d.ty(&[&[B32]])?;
    d.simple(Bits::Funnel { left, clamp }, ty, &[ty; 3])
}

fn count(d: &mut Decoder, op: Bits) -> Result<()> {
    let ty = d.ty(&[WORDS])?;
    d.simple(op, U32, &[ty])
}

fn find(d: &mut Decoder) -> Result<()> {
    let (from_top, ty) = (d.flag("shiftamt"), d.ty(&[WIDE_INTEGERS])?);
    d.simple(
        Bits::Find {
            signed: is_signed(ty),
            from_top,
        },
        U32,
        &[ty],
    )
}

fn extract(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(&[WIDE_INTEGERS])?;
    d.simple(
        Bits::Extract {
            signed: is_signed(ty),
        },
        ty,
        &[ty, U32, U32],
    )
}

fn field(d: &mut Decoder) -> Result<()> {
    let clamp = d.require(&[("clamp", true), ("wrap", false)])?;
    let ty = d.ty(&[&[B32, U32, S32]])?;
    let extend = Bits::Extend {
        signed: is_signed(ty),
        clamp,
    };
    d.simple(
        if d.opcode() == "bmsk" {
            Bits::Mask { clamp }
        } else {
            extend
        },
        ty,
        &[ty, U32],
    )
}

/// A bit's position or a field's length in a word, limited to 32 or taken modulo 32.
fn within_word(b: &Builder, count: Value, clamp: bool) -> Value {
    if clamp {
        b.intrinsic("umin", &[count, count.like(32)])
    } else {
        b.and(count, count.like(31))
    }
}

/// A shift by an `i32` of any size. LLVM's are undefined from the width on, and PTX's clamp.
fn clamped_shift(b: &Builder, op: &str, value: Value, amount: Value) -> Value {
    let last = amount.like(u64::from(value.ty.bits()) - 1);
    let by = |amount| b.binary(op, value, b.resize(amount, value.ty, false));
    if op == "ashr" {
        return by(b.intrinsic("umin", &[amount, last]));
    }
    b.select(b.icmp("ule", amount, last), by(amount), value.like(0))
}

/// So many low bits.
fn low_mask(b: &Builder, ty: Ty, length: Value) -> Value {
    b.not(clamped_shift(b, "shl", ty.constant(u64::MAX), length))
}

fn low_byte(b: &Builder, value: Value) -> Value {
    b.and(value, value.like(0xff))
}

/// The function of the inputs whose truth table this is, the first input being the top bit.
fn table_function(b: &Builder, table: u8, inputs: &[Value]) -> Value {
    let Some((&first, rest)) = inputs.split_first() else {
        return Ty::I32.constant(if table & 1 == 1 { u64::MAX } else { 0 });
    };
    let (clear, set) = (
        table_function(b, table, rest),
        table_function(b, table >> (1 << rest.len()), rest),
    );
    b.xor(clear, b.and(first, b.xor(clear, set)))
}

fn extract_field(b: &Builder, x: &[Value], signed: bool) -> Value {
    let (position, length) = (low_byte(b, x[1]), low_byte(b, x[2]));
    if !signed {
        return b.and(
            clamped_shift(b, "lshr", x[0], position),
            low_mask(b, x[0].ty, length),
        );
    }
    let above = b.intrinsic("usub.sat", &[length.like(x[0].ty.bits().into()), length]);
    let at_top = clamped_shift(b, "shl", clamped_shift(b, "ashr", x[0], position), above);
    clamped_shift(b, "ashr", at_top, above)
}

/// Each nibble of the selector picks one of eight bytes, or with its top bit that byte's sign.
fn permute(b: &Builder, x: &[Value]) -> Value {
    let selector = x[2];
    let each_byte = |bits: u64| selector.like(bits * 0x0101_0101);
    let spread = |value, shift, mask| {
        b.and(
            b.or(value, b.shl(value, selector.like(shift))),
            selector.like(mask),
        )
    };
    let nibbles = spread(
        spread(b.and(selector, selector.like(0xffff)), 8, 0x00ff_00ff),
        4,
        0x0f0f_0f0f,
    );
    let bytes = b.call(
        "amdgcn.perm",
        Ty::I32,
        &[x[1], x[0], b.and(nibbles, each_byte(7))],
    );
    let fill = |value, bit| {
        b.mul(
            b.and(b.lshr(value, selector.like(bit)), each_byte(1)),
            selector.like(0xff),
        )
    };
    b.xor(bytes, b.and(fill(nibbles, 3), b.xor(bytes, fill(bytes, 7))))
}

/// `fns`, by halving. A search downward is one upward in the reversed word.
fn nth_set(b: &Builder, [mask, base, offset]: [Value; 3]) -> Value {
    let down = b.icmp("slt", offset, offset.like(0));
    let mirror = b.select(down, base.like(31), base.like(0));
    let start = b.and(b.xor(base, mirror), base.like(31));
    let word = b.select(down, b.intrinsic("bitreverse", &[mask]), mask);
    // An offset of zero asks about the base alone.
    let range = b.select(b.nonzero(offset), word.like(u64::MAX), word.like(1));
    let word = b.and(word, b.shl(range, start));
    let distance = b.intrinsic("abs", &[offset, Ty::I1.constant(0)]);
    let wanted = b.intrinsic("umax", &[distance, distance.like(1)]);
    let too_few = |bits| b.icmp("ult", b.intrinsic("ctpop", &[bits]), wanted);
    let place = [16, 8, 4, 2, 1]
        .into_iter()
        .fold(word.like(0), |place, step| {
            let further = b.or(place, place.like(step));
            let below = b.and(word, low_mask(b, word.ty, further));
            b.select(too_few(below), further, place)
        });
    b.select(too_few(word), place.like(u64::MAX), b.xor(place, mirror))
}

impl Operation for Bits {
    fn meaning(&self) -> Meaning {
        match self {
            Self::And => Meaning::Arithmetic(Arithmetic::And),
            Self::Or => Meaning::Arithmetic(Arithmetic::Or),
            Self::ShiftLeft => Meaning::Arithmetic(Arithmetic::ShiftLeft),
            Self::ShiftRight { .. } => Meaning::Arithmetic(Arithmetic::ShiftRight),
            _ => Meaning::Pure,
        }
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let a = x[0];
        let word = |value| b.resize(value, Ty::I32, false);
        vec![match *self {
            Self::And => b.and(a, x[1]),
            Self::Or => b.or(a, x[1]),
            Self::Xor => b.xor(a, x[1]),
            Self::Not => b.not(a),
            Self::IsZero => b.resize(b.icmp("eq", a, a.like(0)), a.ty, false),
            Self::Table(table) => table_function(b, table, x),
            Self::ShiftLeft => clamped_shift(b, "shl", a, x[1]),
            Self::ShiftRight { signed } => {
                clamped_shift(b, if signed { "ashr" } else { "lshr" }, a, x[1])
            }
            Self::Funnel { left, clamp } => {
                let (name, whole) = if left { ("fshl", a) } else { ("fshr", x[1]) };
                let wrapped = b.intrinsic(name, &[x[1], a, x[2]]);
                if clamp {
                    b.select(b.icmp("ult", x[2], a.like(32)), wrapped, whole)
                } else {
                    wrapped
                }
            }
            Self::CountOnes => word(b.intrinsic("ctpop", x)),
            Self::LeadingZeros => word(b.count_zeros("ctlz", a)),
            Self::Reverse => b.intrinsic("bitreverse", x),
            Self::Find { signed, from_top } => {
                let top = u64::from(a.ty.bits()) - 1;
                let a = if signed {
                    b.xor(a, b.binary("ashr", a, a.like(top)))
                } else {
                    a
                };
                let zeros = word(b.count_zeros("ctlz", a));
                let found = if from_top {
                    zeros
                } else {
                    b.sub(zeros.like(top), zeros)
                };
                b.select(b.nonzero(a), found, found.like(u64::MAX))
            }
            Self::Extract { signed } => extract_field(b, x, signed),
            Self::Insert => {
                let place = |value| clamped_shift(b, "shl", value, low_byte(b, x[2]));
                let field = place(low_mask(b, a.ty, low_byte(b, x[3])));
                b.or(b.and(x[1], b.not(field)), b.and(place(a), field))
            }
            Self::Mask { clamp } => {
                let [start, length] = [a, x[1]].map(|count| within_word(b, count, clamp));
                clamped_shift(b, "shl", low_mask(b, a.ty, length), start)
            }
            Self::Extend { signed, clamp } => {
                extract_field(b, &[a, a.like(0), within_word(b, x[1], clamp)], signed)
            }
            Self::Permute => permute(b, x),
            Self::Pattern(selectors) => {
                let start = b.shl(b.and(x[2], a.like(3)), a.like(4));
                let chosen = b.lshr(Ty::I64.constant(selectors), b.resize(start, Ty::I64, false));
                permute(b, &[a, x[1], b.and(word(chosen), a.like(0x7777))])
            }
            Self::NthSet => nth_set(b, [a, x[1], x[2]]),
        }]
    }
}
