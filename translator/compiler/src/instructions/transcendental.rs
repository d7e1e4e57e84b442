//! Division, roots and the approximate functions, each at least as exact as PTX promises.

use std::f64::consts::{LOG2_E, TAU};

use super::{
    FLOATS, HALVES, Opcodes, directed,
    rounding::{self, Format, Rounding},
};
use crate::{
    Result,
    front::Decoder,
    ir::{Denormals, Meaning, Operation, Type},
    llvm::{Builder, Scalar, Ty, Value},
};

pub const OPCODES: Opcodes = &[
    ("rcp", |d| {
        decode(d, Kind::Reciprocal, &[FLOATS], ROUNDED_OR_NOT)
    }),
    ("sqrt", |d| decode(d, Kind::Root, &[FLOATS], ROUNDED_OR_NOT)),
    ("rsqrt", |d| {
        decode(d, Kind::ReciprocalRoot, &[FLOATS], APPROXIMATE)
    }),
    ("sin", |d| {
        decode(d, Kind::Sine, &[&[Type::F32]], APPROXIMATE)
    }),
    ("cos", |d| {
        decode(d, Kind::Cosine, &[&[Type::F32]], APPROXIMATE)
    }),
    ("lg2", |d| {
        decode(d, Kind::Logarithm, &[&[Type::F32]], APPROXIMATE)
    }),
    ("ex2", |d| {
        decode(d, Kind::Exponential, &[&[Type::F32], HALVES], APPROXIMATE)
    }),
    ("tanh", |d| {
        decode(d, Kind::Tanh, &[&[Type::F32], HALVES], APPROXIMATE)
    }),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Divide,
    Reciprocal,
    Root,
    ReciprocalRoot,
    Sine,
    Cosine,
    Logarithm,
    Exponential,
    Tanh,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Accuracy {
    Rounded(Rounding),
    /// Within 2 ulp over the full range.
    Full,
    Approximate,
}

type Accuracies = &'static [(&'static str, Accuracy)];
const DIVISIONS: Accuracies = &[
    ("approx", Accuracy::Approximate),
    ("rn", Accuracy::Rounded(Rounding::Nearest)),
    ("rp", Accuracy::Rounded(Rounding::Up)),
    ("rm", Accuracy::Rounded(Rounding::Down)),
    ("rz", Accuracy::Rounded(Rounding::Zero)),
    ("full", Accuracy::Full),
];
const ROUNDED_OR_NOT: Accuracies = DIVISIONS.split_at(5).0;
const APPROXIMATE: Accuracies = DIVISIONS.split_at(1).0;

#[derive(Debug)]
struct Function {
    kind: Kind,
    accuracy: Accuracy,
    format: Format,
    /// Whether `.ftz` is on a type that has it with these instructions only.
    coarse: bool,
}

pub fn divide(d: &mut Decoder) -> Result<()> {
    decode(d, Kind::Divide, &[FLOATS], DIVISIONS)
}

fn decode(d: &mut Decoder, kind: Kind, types: &[&[Type]], accuracies: Accuracies) -> Result<()> {
    let (accuracy, format) = (d.require(accuracies)?, Format::decode(d, types)?);
    let coarse = accuracy == Accuracy::Approximate && d.flag("ftz");
    if kind == Kind::Reciprocal && format.ty == Type::F64 && !coarse {
        // ptxas takes `.ftz` with a rounding mode, and makes the same machine code as without it.
        d.flag("ftz");
    }
    let inputs = if kind == Kind::Divide { 2 } else { 1 };
    d.simple(
        Function {
            kind,
            accuracy,
            format,
            coarse,
        },
        format.ty,
        &[format.ty; 2][..inputs],
    )
}

/// All that the approximate f64 forms with `.ftz` read or write of a double.
fn upper_word(b: &Builder, value: Value) -> Value {
    let upper = b.elements(b.bitcast(value, Ty::I32.times(2)))[1];
    let normal = b.nonzero(b.and(upper, upper.like(0x7ff0_0000)));
    let flushed = b.select(normal, upper, b.and(upper, upper.like(1 << 31)));
    b.bitcast(b.vector(&[upper.like(0), flushed]), value.ty)
}

impl Function {
    /// The hardware's own instruction, if it is all that is needed. Those on f32 always flush.
    fn native(&self) -> Option<&'static str> {
        let name = match self.kind {
            Kind::Reciprocal => "amdgcn.rcp",
            Kind::Root => "amdgcn.sqrt",
            Kind::ReciprocalRoot => "amdgcn.rsq",
            Kind::Logarithm => "amdgcn.log",
            Kind::Exponential => "amdgcn.exp2",
            _ => return None,
        };
        let flushes = self.format.flush && self.format.ty == Type::F32 || self.coarse;
        (flushes && self.accuracy == Accuracy::Approximate).then_some(name)
    }

    fn directed(&self) -> Option<Rounding> {
        match self.accuracy {
            Accuracy::Rounded(mode) if mode != Rounding::Nearest => Some(mode),
            _ => None,
        }
    }

    /// The function of f32 or f64 scalars.
    fn scalar(&self, b: &Builder, x: &[Value]) -> Value {
        let (a, ty) = (x[0], x[0].ty);
        let quotient = |top: Value, bottom: Value| {
            let loose = !matches!(self.accuracy, Accuracy::Rounded(_)) && ty == Ty::F32;
            let bound = if loose { ", !fpmath !{float 2.5}" } else { "" };
            let nearest = b.assign(ty, format_args!("fdiv {top}, {}{bound}", bottom.name));
            let round = |mode| directed::divide(b, mode, [top, bottom], nearest);
            self.directed().map_or(nearest, round)
        };
        let is_tiny = |value| {
            let magnitude = b.intrinsic("fabs", &[value]);
            b.fcmp("olt", magnitude, ty.float(f32::MIN_POSITIVE.into()))
        };
        let turns = || b.fmul(a, ty.float(1.0 / TAU));
        match (self.kind, self.native()) {
            (_, Some(name)) if ty == Ty::F64 => {
                upper_word(b, b.intrinsic(name, &[upper_word(b, a)]))
            }
            (_, Some(name)) => b.intrinsic(name, x),
            (Kind::Divide, _) if self.accuracy == Accuracy::Approximate && self.format.flush => {
                b.fmul(a, b.intrinsic("amdgcn.rcp", &x[1..]))
            }
            (Kind::Divide, _) if self.accuracy == Accuracy::Approximate => {
                let scale = b.select(is_tiny(x[1]), ty.float(2f64.powi(24)), ty.float(1.0));
                let reciprocal = b.intrinsic("amdgcn.rcp", &[b.fmul(x[1], scale)]);
                b.fmul(b.fmul(a, scale), reciprocal)
            }
            (Kind::Divide, _) => quotient(a, x[1]),
            (Kind::Reciprocal, _) => quotient(ty.float(1.0), a),
            (Kind::Root, _) => {
                let nearest = b.intrinsic("sqrt", x);
                let round = |mode| directed::root(b, mode, a, nearest);
                self.directed().map_or(nearest, round)
            }
            (Kind::ReciprocalRoot, _) if ty == Ty::F64 => {
                quotient(ty.float(1.0), b.intrinsic("sqrt", x))
            }
            (Kind::ReciprocalRoot, _) => {
                let tiny = is_tiny(a);
                let scale = |power| b.select(tiny, ty.float(2f64.powi(power)), ty.float(1.0));
                b.fmul(
                    b.intrinsic("amdgcn.rsq", &[b.fmul(a, scale(24))]),
                    scale(12),
                )
            }
            (Kind::Sine, _) => b.intrinsic("amdgcn.sin", &[turns()]),
            (Kind::Cosine, _) => b.intrinsic("amdgcn.cos", &[turns()]),
            (Kind::Logarithm, _) => b.intrinsic("log2", x),
            (Kind::Exponential, _) => b.intrinsic("exp2", x),
            (Kind::Tanh, _) => {
                let one = ty.float(1.0);
                let power = b.intrinsic("amdgcn.exp2", &[b.fmul(a, ty.float(2.0 * LOG2_E))]);
                let part = b.intrinsic("amdgcn.rcp", &[b.fadd(power, one)]);
                // Near zero the formula cancels, and the argument is the better answer.
                let small = b.fcmp("olt", b.intrinsic("fabs", x), ty.float(1.0 / 128.0));
                b.select(small, a, b.intrinsic("fma", &[part, ty.float(-2.0), one]))
            }
        }
    }
}

impl Operation for Function {
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn denormals(&self) -> Option<Denormals> {
        if self.directed().is_some() {
            return self.format.denormals().and(Some(Denormals::Keep));
        }
        let indifferent = self.native().is_some() || self.kind == Kind::Tanh;
        self.format.denormals().filter(|_| !indifferent)
    }

    fn emit(&self, b: &Builder, inputs: &[Value]) -> Vec<Value> {
        if self.format.ty == Type::F32 && self.native().is_some() {
            return vec![self.scalar(b, inputs)];
        }
        let x: Vec<_> = inputs
            .iter()
            .map(|&input| self.format.open(b, input))
            .collect();
        let result = if FLOATS.contains(&self.format.ty) {
            self.scalar(b, &x)
        } else {
            let singles = b.elements(b.cast("fpext", x[0], x[0].ty.with(Scalar::Float)));
            let results: Vec<_> = singles.into_iter().map(|a| self.scalar(b, &[a])).collect();
            b.cast("fptrunc", b.vector(&results), x[0].ty)
        };
        let flush = self.coarse && self.format.is_bfloat();
        vec![self.format.close(
            b,
            if flush {
                rounding::flush(b, result)
            } else {
                result
            },
        )]
    }
}
