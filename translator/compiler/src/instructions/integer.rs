//! Integer arithmetic. Floating-point and carrying forms of the same opcodes are handed on.

use super::{Opcodes, SIGNED, UNSIGNED, carry, float, is_float};
use crate::{
    Result,
    front::Decoder,
    ir::{Arithmetic, Meaning, Operation, Type, is_signed},
    llvm::{Builder, Ty, Value},
};

pub const OPCODES: Opcodes = &[
    ("add", |d| decode(d, Kind::Add)),
    ("sub", |d| decode(d, Kind::Subtract)),
    ("mul", |d| decode(d, Kind::Multiply)),
    ("mad", |d| decode(d, Kind::MultiplyAdd)),
    ("mul24", |d| decode(d, Kind::Multiply)),
    ("mad24", |d| decode(d, Kind::MultiplyAdd)),
    ("div", |d| decode(d, Kind::Divide)),
    ("rem", |d| decode(d, Kind::Remainder)),
    ("abs", |d| decode(d, Kind::Absolute)),
    ("neg", |d| decode(d, Kind::Negate)),
    ("min", |d| decode(d, Kind::Minimum)),
    ("max", |d| decode(d, Kind::Maximum)),
    ("sad", |d| decode(d, Kind::AddDistance)),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Add,
    Subtract,
    Multiply,
    MultiplyAdd,
    Divide,
    Remainder,
    Absolute,
    Negate,
    Minimum,
    Maximum,
    AddDistance,
}

/// Which part of a product is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Low,
    High,
    Wide,
}

#[derive(Debug)]
struct Integer {
    kind: Kind,
    signed: bool,
    part: Part,
    /// Whether factors have 24 bits.
    short: bool,
    saturate: bool,
}

/// The low half of a product.
pub fn multiply() -> impl Operation {
    Integer {
        kind: Kind::Multiply,
        signed: false,
        part: Part::Low,
        short: false,
        saturate: false,
    }
}

fn decode(d: &mut Decoder, kind: Kind) -> Result<()> {
    if d.peek_type().is_some_and(is_float) {
        return float::decode(d);
    }
    if d.flag("cc") {
        return carry::decode(d, true);
    }
    let short = d.opcode().ends_with("24");
    let ty = match kind {
        _ if short => d.ty(&[&[Type::U32, Type::S32]])?,
        Kind::Absolute | Kind::Negate => d.ty(&[SIGNED])?,
        _ => d.ty(&[SIGNED, UNSIGNED])?,
    };
    let part = match kind {
        Kind::Multiply | Kind::MultiplyAdd => {
            d.require(&[("lo", Part::Low), ("hi", Part::High), ("wide", Part::Wide)])?
        }
        _ => Part::Low,
    };
    let result = match (part, ty) {
        (Part::Low | Part::High, _) => ty,
        (_, Type::U16) => Type::U32,
        (_, Type::S16) => Type::S32,
        (_, Type::U32) if !short => Type::U64,
        (_, Type::S32) if !short => Type::S64,
        _ => return Err(d.unsupported()),
    };
    let can_saturate = matches!(
        (kind, part),
        (Kind::Add | Kind::Subtract, _) | (Kind::MultiplyAdd, Part::High)
    );
    let saturate = can_saturate && ty == Type::S32 && d.flag("sat");
    let inputs: &[Type] = match kind {
        Kind::Absolute | Kind::Negate => &[ty],
        Kind::MultiplyAdd | Kind::AddDistance => &[ty, ty, result],
        _ => &[ty, ty],
    };
    d.simple(
        Integer {
            kind,
            signed: is_signed(ty),
            part,
            short,
            saturate,
        },
        result,
        inputs,
    )
}

/// Part of the product of two integers.
pub fn product(b: &Builder, [x, y]: [Value; 2], part: Part, signed: bool) -> Value {
    let width = x.ty.bits();
    let wide = || {
        let [x, y] = [x, y].map(|factor| b.resize(factor, Ty::int(2 * width), signed));
        b.mul(x, y)
    };
    match part {
        Part::Low => b.mul(x, y),
        Part::Wide => wide(),
        Part::High => b.resize(
            b.lshr(wide(), Ty::int(2 * width).constant(width.into())),
            x.ty,
            false,
        ),
    }
}

impl Integer {
    fn product(&self, b: &Builder, x: &[Value]) -> Value {
        if !self.short {
            return product(b, [x[0], x[1]], self.part, self.signed);
        }
        let factors = [x[0], x[1]].map(|factor| b.resize(factor, Ty::int(24), false));
        let all = product(b, factors, Part::Wide, self.signed);
        let dropped = if self.part == Part::High { 16 } else { 0 };
        b.resize(b.lshr(all, all.like(dropped)), Ty::I32, false)
    }

    fn add(&self, b: &Builder, x: Value, y: Value) -> Value {
        if self.saturate {
            b.intrinsic("sadd.sat", &[x, y])
        } else {
            b.add(x, y)
        }
    }
}

impl Operation for Integer {
    fn meaning(&self) -> Meaning {
        Meaning::Arithmetic(match self.kind {
            _ if self.saturate || self.short || self.part == Part::High => return Meaning::Pure,
            Kind::Add => Arithmetic::Add,
            Kind::Subtract => Arithmetic::Subtract,
            Kind::Multiply => Arithmetic::Multiply,
            Kind::MultiplyAdd => Arithmetic::MultiplyAdd,
            Kind::Divide => Arithmetic::Divide,
            _ => return Meaning::Pure,
        })
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let signed = |name: &str| format!("{}{name}", if self.signed { 's' } else { 'u' });
        let extreme = |name| b.intrinsic(&signed(name), &x[..2]);
        let divide = |name| {
            let result = b.binary(&signed(name), x[0], x[1]);
            if x[1].as_constant().is_some_and(|divisor| divisor != 0) {
                return result;
            }
            // PTX gives some number for a zero divisor, and LLVM must not make more of it.
            b.assign(result.ty, format_args!("freeze {result}"))
        };
        vec![match self.kind {
            Kind::Add => self.add(b, x[0], x[1]),
            Kind::Subtract if self.saturate => b.intrinsic("ssub.sat", x),
            Kind::Subtract => b.sub(x[0], x[1]),
            Kind::Multiply => self.product(b, x),
            Kind::MultiplyAdd => self.add(b, self.product(b, x), x[2]),
            Kind::Divide => divide("div"),
            Kind::Remainder => divide("rem"),
            Kind::Absolute => b.intrinsic("abs", &[x[0], Ty::I1.constant(0)]),
            Kind::Negate => b.sub(x[0].like(0), x[0]),
            Kind::Minimum => extreme("min"),
            Kind::Maximum => extreme("max"),
            Kind::AddDistance => b.add(b.sub(extreme("max"), extreme("min")), x[2]),
        }]
    }
}
