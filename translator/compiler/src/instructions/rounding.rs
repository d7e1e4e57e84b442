//! What floating-point families share: formats, subnormals, saturation and rounding.

use super::directed::Nearest;
use crate::{
    Result,
    front::Decoder,
    ir::{Denormals, Type},
    llvm::{Builder, Scalar, Ty, Value},
};

/// A rounding mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Up,
    Down,
    Zero,
}

impl Rounding {
    pub const MODIFIERS: &[(&str, Self)] = &[
        ("rn", Self::Nearest),
        ("rp", Self::Up),
        ("rm", Self::Down),
        ("rz", Self::Zero),
    ];
}

/// A floating-point type, and whether `.ftz` applies to it.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub ty: Type,
    pub flush: bool,
}

impl Format {
    /// Takes a type, and `.ftz` if the type can have it.
    pub fn decode(d: &mut Decoder, allowed: &[&[Type]]) -> Result<Self> {
        let ty = d.ty(allowed)?;
        Ok(Self {
            ty,
            flush: matches!(ty, Type::F32 | Type::F16 | Type::F16x2) && d.flag("ftz"),
        })
    }

    pub fn is_bfloat(self) -> bool {
        matches!(self.ty, Type::Bf16 | Type::Bf16x2)
    }

    pub fn denormals(self) -> Option<Denormals> {
        let need = if self.flush {
            Denormals::Flush
        } else {
            Denormals::Keep
        };
        (self.ty == Type::F32 || self.is_bfloat()).then_some(need)
    }

    /// Makes an input ready for LLVM's arithmetic, which bfloat16 gets as f32.
    pub fn open(self, b: &Builder, value: Value) -> Value {
        if !self.is_bfloat() {
            return self.flushed(b, value);
        }
        let word = b.resize(value, value.ty.with(Scalar::Int(32)), false);
        b.bitcast(b.shl(word, word.like(16)), value.ty.with(Scalar::Float))
    }

    /// Turns the result of arithmetic on opened inputs into an output.
    pub fn close(self, b: &Builder, value: Value) -> Value {
        if !self.is_bfloat() {
            return self.flushed(b, value);
        }
        let word = b.bitcast(value, value.ty.as_ints());
        let upper = |word: Value| b.lshr(word, word.like(16));
        let half = b.add(b.and(upper(word), word.like(1)), word.like(0x7fff));
        let rounded = b.select(
            is_nan(b, value),
            word.like(0x7fff),
            upper(b.add(word, half)),
        );
        b.resize(rounded, word.ty.with(Scalar::Int(16)), false)
    }

    fn flushed(self, b: &Builder, value: Value) -> Value {
        let by_hardware = self.ty == Type::F32 && b.environment.denormals == Denormals::Flush;
        if self.flush && !by_hardware {
            flush(b, value)
        } else {
            value
        }
    }
}

/// Replaces a subnormal by the zero of its sign.
pub fn flush(b: &Builder, value: Value) -> Value {
    // LLVM drops either form where it can tell that the value has been flushed already.
    if value.ty.scalar == Scalar::Float && b.environment.denormals == Denormals::Flush {
        return b.intrinsic("canonicalize", &[value]);
    }
    const SUBNORMAL_CLASSES: u64 = 1 << 4 | 1 << 7;
    let tiny = b.call(
        &format!("is.fpclass.{}", value.ty.suffix()),
        value.ty.with(Scalar::Int(1)),
        &[value, Ty::I32.constant(SUBNORMAL_CLASSES)],
    );
    b.select(
        tiny,
        b.intrinsic("copysign", &[value.like(0), value]),
        value,
    )
}

pub fn is_nan(b: &Builder, value: Value) -> Value {
    b.fcmp("uno", value, value)
}

/// `.sat`: clamps to between 0 and 1, and makes NaN 0.
pub fn saturate(b: &Builder, value: Value) -> Value {
    let positive = b.select(b.fcmp("ogt", value, value.like(0)), value, value.like(0));
    b.intrinsic("minnum", &[positive, value.ty.float(1.0)])
}

/// The NaN that PTX calls canonical, or its bits.
pub fn canonical_nan(ty: Ty) -> Value {
    ty.constant(u64::MAX >> (65 - ty.scalar_bits()))
}

/// `.relu`: makes negative numbers 0, and NaN canonical.
pub fn rectify(b: &Builder, value: Value) -> Value {
    let positive = b.select(b.fcmp("ogt", value, value.like(0)), value, value.like(0));
    b.select(is_nan(b, value), canonical_nan(value.ty), positive)
}

/// `.satfinite`: limits the magnitude to the number with these bits, and keeps NaN.
pub fn limit(b: &Builder, value: Value, most: u64) -> Value {
    let most = value.like(most);
    let beyond = b.fcmp("ogt", b.intrinsic("fabs", &[value]), most);
    b.select(beyond, b.intrinsic("copysign", &[most, value]), value)
}

/// Converts a float or a double to a narrower format. For bfloat16 it may be a vector of floats.
pub fn narrow(b: &Builder, value: Value, to: Type, rounding: Rounding) -> Value {
    if value.ty == Ty::F64 && to != Type::F32 {
        // Through f32, rounded to odd: two roundings to nearest could differ from one.
        let cut = narrow(b, value, Type::F32, Rounding::Zero);
        let inexact = b.resize(
            b.fcmp("one", b.cast("fpext", cut, Ty::F64), value),
            Ty::I32,
            false,
        );
        return narrow(
            b,
            b.bitcast(b.or(b.bitcast(cut, Ty::I32), inexact), Ty::F32),
            to,
            rounding,
        );
    }
    let format = Format {
        ty: to,
        flush: false,
    };
    let nearest = if format.is_bfloat() {
        format.close(b, value)
    } else {
        b.cast("fptrunc", value, Ty::of(to))
    };
    if rounding == Rounding::Nearest {
        return nearest;
    }
    let back = b.cast("fpext", format.open(b, nearest), value.ty);
    Nearest::new(b, nearest, &[[value, back]]).round(b, rounding)
}
