//! What floating-point families share: formats, subnormals, saturation and rounding.

use crate::{
    Result,
    front::Decoder,
    ir::{Denormals, Type},
    llvm::{Builder, Scalar, Ty, Value},
};

/// A rounding mode, numbered as in the hardware's MODE register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest = 0,
    Up = 1,
    Down = 2,
    Zero = 3,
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
    let exponent = if value.ty.scalar == Scalar::Half {
        -14
    } else {
        -126
    };
    let tiny = b.fcmp(
        "olt",
        b.intrinsic("fabs", &[value]),
        value.ty.float(2f64.powi(exponent)),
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

/// `.relu`: makes negative numbers 0, and keeps NaN.
pub fn rectify(b: &Builder, value: Value) -> Value {
    b.select(b.fcmp("ole", value, value.like(0)), value.like(0), value)
}

/// Runs `v_add`, `v_mul` or `v_fma` on f32 or f64 in a rounding mode. LLVM assumes that the mode
/// never changes, so the change and its undoing are hidden in one piece of assembly.
pub fn directed(b: &Builder, name: &str, rounding: Rounding, inputs: &[Value]) -> Value {
    let ty = inputs[0].ty;
    let set = |mode: u32| format!("s_setreg_imm32_b32 hwreg(1, 0, 4), {mode}\\0As_nop 1");
    let (before, after) = (set(rounding as u32 * 0b0101), set(0));
    let registers: String = (1..=inputs.len())
        .map(|index| format!(", ${index}"))
        .collect();
    let code = format!(
        "{before}\\0Av_{name}_{} $0{registers}\\0A{after}",
        ty.suffix()
    );
    let constraints = ",v".repeat(inputs.len());
    let arguments = inputs
        .iter()
        .map(Value::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    b.assign(
        ty,
        format_args!("call {ty} asm \"{code}\", \"=v{constraints}\"({arguments}) memory(none)"),
    )
}

/// `a * b + c` in f32, rounded to odd, so that a second rounding to bfloat16 is exact.
pub fn fused_to_odd(b: &Builder, inputs: &[Value]) -> Value {
    let columns: Vec<_> = inputs.iter().map(|&input| b.elements(input)).collect();
    let lane = |index: usize| {
        let row: Vec<_> = columns.iter().map(|column| column[index]).collect();
        let [down, up] = [Rounding::Down, Rounding::Up].map(|mode| directed(b, "fma", mode, &row));
        b.select(b.reinterpret(down, Ty::I1, false), down, up)
    };
    b.vector(&(0..columns[0].len()).map(lane).collect::<Vec<_>>())
}

/// Converts a scalar float or double to a narrower format.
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
    // Where the nearest number is on the wrong side, take its neighbour.
    let back = b.cast("fpext", format.open(b, nearest), value.ty);
    let bits = b.bitcast(nearest, nearest.ty.as_ints());
    let (inward, outward) = (bits.like(u64::MAX), bits.like(1));
    let negative = b.fcmp("olt", value, value.like(0));
    let (wrong, step) = match rounding {
        Rounding::Up => (
            b.fcmp("olt", back, value),
            b.select(negative, inward, outward),
        ),
        Rounding::Down => (
            b.fcmp("ogt", back, value),
            b.select(negative, outward, inward),
        ),
        _ => (
            b.fcmp(
                "ogt",
                b.intrinsic("fabs", &[back]),
                b.intrinsic("fabs", &[value]),
            ),
            inward,
        ),
    };
    b.bitcast(b.select(wrong, b.add(bits, step), bits), nearest.ty)
}
