//! Floating-point arithmetic in f64, f32, f16 and bf16, packed or not.

use super::{
    FLOATS, HALVES, Opcodes,
    rounding::{self, Format, Rounding},
    transcendental,
};
use crate::{
    Result,
    front::Decoder,
    ir::{Denormals, Meaning, Operation, Type},
    llvm::{Builder, Value},
};

/// `integer` hands on the opcodes that it shares with this family.
pub const OPCODES: Opcodes = &[("fma", decode), ("copysign", decode)];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Add,
    Subtract,
    Multiply,
    Fused,
    Negate,
    Absolute,
    CopySign,
    Minimum,
    Maximum,
}

#[derive(Debug)]
struct Float {
    kind: Kind,
    format: Format,
    /// Without one, a product and a sum may be fused.
    rounding: Option<Rounding>,
    saturate: bool,
    rectify: bool,
    propagate_nan: bool,
}

pub fn decode(d: &mut Decoder) -> Result<()> {
    let (kind, inputs) = match d.opcode() {
        "add" => (Kind::Add, 2),
        "sub" => (Kind::Subtract, 2),
        "mul" => (Kind::Multiply, 2),
        "fma" | "mad" => (Kind::Fused, 3),
        "neg" => (Kind::Negate, 1),
        "abs" => (Kind::Absolute, 1),
        "copysign" => (Kind::CopySign, 2),
        "min" => (Kind::Minimum, 2),
        "max" => (Kind::Maximum, 2),
        "div" => return transcendental::divide(d),
        _ => return Err(d.unsupported()),
    };
    let format = Format::decode(d, &[FLOATS, HALVES])?;
    let rounds = matches!(
        kind,
        Kind::Add | Kind::Subtract | Kind::Multiply | Kind::Fused
    );
    let modes = match format.ty {
        _ if !rounds => &[],
        Type::F32 | Type::F64 => Rounding::MODIFIERS,
        _ => &Rounding::MODIFIERS[..1],
    };
    let op = Float {
        kind,
        format,
        rounding: d.choice(modes),
        saturate: rounds && d.flag("sat"),
        rectify: kind == Kind::Fused && d.flag("relu"),
        propagate_nan: matches!(kind, Kind::Minimum | Kind::Maximum) && d.flag("NaN"),
    };
    d.simple(op, format.ty, &[format.ty; 3][..inputs])
}

impl Float {
    fn changes_sign_only(&self) -> bool {
        matches!(self.kind, Kind::Negate | Kind::Absolute | Kind::CopySign)
    }

    /// These touch one bit, whatever the hardware's mode.
    fn change_sign(&self, b: &Builder, x: &[Value]) -> Value {
        let a = if self.format.flush {
            rounding::flush(b, x[0])
        } else {
            x[0]
        };
        match (self.kind, self.format.is_bfloat()) {
            (Kind::Negate, true) => b.xor(a, a.like(0x8000)),
            (Kind::Negate, false) => b.assign(a.ty, format_args!("fneg {a}")),
            (Kind::Absolute, true) => b.and(a, a.like(0x7fff)),
            (Kind::Absolute, false) => b.intrinsic("fabs", &[a]),
            (_, true) => b.or(b.and(a, a.like(0x8000)), b.and(x[1], a.like(0x7fff))),
            (_, false) => b.intrinsic("copysign", &[x[1], a]),
        }
    }

    fn extreme(&self, b: &Builder, name: &str, x: &[Value]) -> Value {
        let number = b.intrinsic(name, x);
        if !self.propagate_nan {
            return number;
        }
        let nan = number.like(u64::MAX >> (65 - number.ty.scalar_bits()));
        b.select(b.fcmp("uno", x[0], x[1]), nan, number)
    }

    fn compute(&self, b: &Builder, x: &[Value]) -> Value {
        let directed = self.rounding.filter(|&mode| mode != Rounding::Nearest);
        let contract = self.rounding.is_none() && !self.format.is_bfloat();
        let binary = |name| {
            b.binary(
                &format!("{name}{}", if contract { " contract" } else { "" }),
                x[0],
                x[1],
            )
        };
        match (self.kind, directed) {
            (Kind::Minimum, _) => self.extreme(b, "minnum", x),
            (Kind::Maximum, _) => self.extreme(b, "maxnum", x),
            (Kind::Add, None) => binary("fadd"),
            (Kind::Subtract, None) => binary("fsub"),
            (Kind::Multiply, None) => binary("fmul"),
            (_, None) if self.format.is_bfloat() => rounding::fused_to_odd(b, x),
            (_, None) => b.intrinsic("fma", x),
            (Kind::Add, Some(mode)) => rounding::directed(b, "add", mode, x),
            (Kind::Subtract, Some(mode)) => {
                let negated = b.assign(x[1].ty, format_args!("fneg {}", x[1]));
                rounding::directed(b, "add", mode, &[x[0], negated])
            }
            (Kind::Multiply, Some(mode)) => rounding::directed(b, "mul", mode, x),
            (_, Some(mode)) => rounding::directed(b, "fma", mode, x),
        }
    }
}

impl Operation for Float {
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn denormals(&self) -> Option<Denormals> {
        self.format
            .denormals()
            .filter(|_| self.format.flush || !self.changes_sign_only())
    }

    fn emit(&self, b: &Builder, inputs: &[Value]) -> Vec<Value> {
        if self.changes_sign_only() {
            return vec![self.change_sign(b, inputs)];
        }
        let opened: Vec<_> = inputs
            .iter()
            .map(|&input| self.format.open(b, input))
            .collect();
        let mut result = self.compute(b, &opened);
        if self.saturate {
            result = rounding::saturate(b, result);
        }
        if self.rectify {
            result = rounding::rectify(b, result);
        }
        vec![self.format.close(b, result)]
    }
}
