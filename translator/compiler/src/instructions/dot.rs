//! `dp4a` and `dp2a`: dot products of packed integers, added to a word.

use super::Opcodes;
use crate::{
    Result,
    front::Decoder,
    ir::{Meaning, Operation, Type, is_signed},
    llvm::{Builder, Ty, Value},
};

pub const OPCODES: Opcodes = &[("dp4a", decode), ("dp2a", decode)];

#[derive(Debug)]
struct Dot {
    signed: [bool; 2],
    /// For `dp2a`, the first of the two bytes that the half-words multiply.
    first_byte: Option<u32>,
}

fn decode(d: &mut Decoder) -> Result<()> {
    let first_byte = match d.opcode() {
        "dp2a" => Some(d.require(&[("lo", 0), ("hi", 2)])?),
        _ => None,
    };
    let mut sign = || d.ty(&[&[Type::U32, Type::S32]]).map(is_signed);
    let signed = [sign()?, sign()?];
    d.simple(Dot { signed, first_byte }, Type::B32, &[Type::B32; 3])
}

/// One of the equal parts of a word, counted from the low end and extended to `ty`.
pub fn part(b: &Builder, word: Value, [index, bits]: [u32; 2], signed: bool, ty: Ty) -> Value {
    let low = b.lshr(word, word.like((index * bits).into()));
    b.resize(b.resize(low, Ty::int(bits), false), ty, signed)
}

impl Operation for Dot {
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let dot = |name, p, q, sum| b.call(name, Ty::I32, &[p, q, sum, Ty::I1.constant(0)]);
        // An unsigned byte is 128 more than the signed byte with the other top bit.
        let mixed = |unsigned: Value, signed| {
            let tops = unsigned.like(0x8080_8080);
            let biased = dot("amdgcn.sdot4", b.xor(unsigned, tops), signed, x[2]);
            b.sub(biased, dot("amdgcn.sdot4", tops, signed, tops.like(0)))
        };
        vec![match (self.first_byte, self.signed) {
            (None, [true, true]) => dot("amdgcn.sdot4", x[0], x[1], x[2]),
            (None, [false, false]) => dot("amdgcn.udot4", x[0], x[1], x[2]),
            (None, [false, true]) => mixed(x[0], x[1]),
            (None, [true, false]) => mixed(x[1], x[0]),
            (Some(first), [p, q]) => (0..2).fold(x[2], |sum, index| {
                let half = part(b, x[0], [index, 16], p, Ty::I32);
                let byte = part(b, x[1], [first + index, 8], q, Ty::I32);
                b.add(sum, b.mul(half, byte))
            }),
        }]
    }
}
