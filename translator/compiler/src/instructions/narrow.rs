//! The conversions to formats that have no type of their own: tf32, and packed narrow integers.

use super::rounding;
use crate::{
    Result,
    front::Decoder,
    ir::{Meaning, Operation, Type},
    llvm::{Builder, Ty, Value},
};

/// The bits of an f32 that tf32 lacks.
const DROPPED_BITS: u64 = 13;
const DROPPED: u64 = (1 << DROPPED_BITS) - 1;

#[derive(Clone, Copy, Debug)]
enum Tf32Rounding {
    TiesAway,
    TiesEven,
    Zero,
}

#[derive(Debug)]
struct ToTf32 {
    rounding: Tf32Rounding,
    finite: bool,
    rectify: bool,
}

/// `cvt.tf32.f32`
pub fn to_tf32(d: &mut Decoder) -> Result<()> {
    use Tf32Rounding::*;
    d.ty(&[&[Type::F32]])?;
    let op = ToTf32 {
        rounding: d.require(&[("rna", TiesAway), ("rn", TiesEven), ("rz", Zero)])?,
        finite: d.flag("satfinite"),
        rectify: d.flag("relu"),
    };
    d.simple(op, Type::B32, &[Type::F32])
}

impl Operation for ToTf32 {
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let mut value = x[0];
        if self.finite {
            value = rounding::limit(b, value, u64::from(f32::MAX.to_bits()) & !DROPPED);
        }
        let mut word = b.bitcast(value, Ty::I32);
        if self.rectify {
            word = b.intrinsic("smax", &[word, word.like(0)]);
        }
        let increment = match self.rounding {
            Tf32Rounding::TiesAway => word.like(DROPPED / 2 + 1),
            Tf32Rounding::TiesEven => {
                let odd = b.and(b.lshr(word, word.like(DROPPED_BITS)), word.like(1));
                b.add(odd, word.like(DROPPED / 2))
            }
            Tf32Rounding::Zero => word.like(0),
        };
        let nan = rounding::canonical_nan(word.ty);
        let rounded = b.select(rounding::is_nan(b, value), nan, b.add(word, increment));
        vec![b.and(rounded, word.like(!DROPPED))]
    }
}

/// Shifts its first two inputs, saturated, into the third from below.
#[derive(Clone, Copy, Debug)]
struct Pack {
    bits: u32,
    signed: bool,
}

/// `cvt.pack`
pub fn pack(d: &mut Decoder) -> Result<()> {
    let op = d.take(|word| {
        let (sign, bits) = word.split_at_checked(1)?;
        let (bits, signed) = (bits.parse().ok()?, sign == "s");
        ([2, 4, 8, 16].contains(&bits) && (signed || sign == "u")).then_some(Pack { bits, signed })
    });
    let op = op.filter(|_| d.flag("sat"));
    let op = op.ok_or_else(|| d.unsupported())?;
    let mut inputs = vec![d.ty(&[&[Type::S32]])?; 2];
    if op.bits < 16 {
        inputs.push(d.ty(&[&[Type::B32]])?);
    }
    d.simple(op, Type::B32, &inputs)
}

/// Clamps a signed integer to the range of a narrower type.
pub fn clamp(b: &Builder, value: Value, bits: u32, signed: bool) -> Value {
    let span = 1 << (bits - u32::from(signed));
    let most = value.like(span - 1);
    let least = b.sub(value.like(0), value.like(if signed { span } else { 0 }));
    b.intrinsic("smin", &[b.intrinsic("smax", &[value, least]), most])
}

impl Operation for Pack {
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let Self { bits, signed } = *self;
        let shift_in = |word: Value, &value| {
            let field = b.and(clamp(b, value, bits, signed), word.like((1 << bits) - 1));
            b.or(b.shl(word, word.like(bits.into())), field)
        };
        let rest = x.get(2).copied().unwrap_or(x[0].like(0));
        vec![x[..2].iter().fold(rest, shift_in)]
    }
}
