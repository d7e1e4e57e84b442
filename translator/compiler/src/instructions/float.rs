//! Floating-point arithmetic in f64, f32, f16 and bf16, packed or not.

use super::{
    FLOATS, HALVES, Opcodes, directed,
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
    /// `.xorsign.abs`: magnitudes are compared, and the result has the sign of their product.
    xor_sign: bool,
    /// Whether the first input is known to be from 0 to 1.
    fraction: bool,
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
        Type::Bf16 | Type::Bf16x2 if kind == Kind::Fused => Rounding::MODIFIERS,
        _ => &Rounding::MODIFIERS[..1],
    };
    let compares = matches!(kind, Kind::Minimum | Kind::Maximum) && format.ty != Type::F64;
    let mut op = Float {
        kind,
        format,
        rounding: d.choice(modes),
        saturate: rounds && d.flag("sat"),
        rectify: kind == Kind::Fused && d.flag("relu"),
        propagate_nan: compares && d.flag("NaN"),
        xor_sign: compares && d.flag("xorsign"),
        fraction: false,
    };
    if op.xor_sign && !d.flag("abs") {
        return Err(d.invalid(".xorsign needs .abs"));
    }
    let output = d.output(0, format.ty)?;
    let inputs = d.inputs(1, &[format.ty; 3][..inputs])?;
    let directed_fma = kind == Kind::Fused && op.directed().is_some();
    op.fraction = directed_fma && format.ty == Type::F32 && d.is_fraction(inputs[0]);
    d.push(op, vec![output], inputs);
    Ok(())
}

impl Float {
    fn directed(&self) -> Option<Rounding> {
        self.rounding.filter(|&mode| mode != Rounding::Nearest)
    }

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
            (Kind::Negate, false) => directed::negate(b, a),
            (Kind::Absolute, true) => b.and(a, a.like(0x7fff)),
            (Kind::Absolute, false) => b.intrinsic("fabs", &[a]),
            (_, true) => b.or(b.and(a, a.like(0x8000)), b.and(x[1], a.like(0x7fff))),
            (_, false) => b.intrinsic("copysign", &[x[1], a]),
        }
    }

    fn extreme(&self, b: &Builder, name: &str, x: &[Value]) -> Value {
        let mut number = if self.xor_sign {
            let least = b.intrinsic(name, &[x[0], x[1]].map(|a| b.intrinsic("fabs", &[a])));
            directed::with_sign_of_product(b, least, [x[0], x[1]])
        } else {
            b.intrinsic(name, x)
        };
        if self.propagate_nan {
            let nan = rounding::canonical_nan(number.ty);
            number = b.select(b.fcmp("uno", x[0], x[1]), nan, number);
        }
        number
    }

    fn nearest(&self, b: &Builder, x: &[Value]) -> Value {
        let contract = self.rounding.is_none() && !self.format.is_bfloat();
        let flags = if contract { " contract" } else { "" };
        let binary = |name| b.binary(&format!("{name}{flags}"), x[0], x[1]);
        match self.kind {
            Kind::Minimum => self.extreme(b, "minnum", x),
            Kind::Maximum => self.extreme(b, "maxnum", x),
            Kind::Add => binary("fadd"),
            Kind::Subtract => binary("fsub"),
            Kind::Multiply => binary("fmul"),
            _ if self.format.is_bfloat() => directed::fused_to_odd(b, [x[0], x[1], x[2]]),
            _ => b.intrinsic("fma", x),
        }
    }

    fn compute(&self, b: &Builder, x: &[Value]) -> Value {
        let Some(mode) = self.directed() else {
            return self.nearest(b, x);
        };
        let add = |term| {
            let sum = directed::add(b, mode, [x[0], term]);
            // A step away from a flushed sum would be subnormal.
            if self.format.flush && mode != Rounding::Zero {
                rounding::flush(b, sum)
            } else {
                sum
            }
        };
        match self.kind {
            Kind::Add => add(x[1]),
            Kind::Subtract => add(directed::negate(b, x[1])),
            Kind::Multiply => directed::multiply(b, mode, [x[0], x[1]]),
            _ if self.fraction => {
                directed::fused_fraction(b, mode, [x[0], x[1], x[2]], self.format.flush)
            }
            _ => directed::fused(b, mode, [x[0], x[1], x[2]]),
        }
    }
}

impl Operation for Float {
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn denormals(&self) -> Option<Denormals> {
        let is_product = matches!(self.kind, Kind::Multiply | Kind::Fused);
        if is_product && self.directed().is_some() && !self.fraction {
            return self.format.denormals().and(Some(Denormals::Keep));
        }
        self.format
            .denormals()
            .filter(|_| self.format.flush || !self.changes_sign_only())
    }

    fn gives_fraction(&self) -> bool {
        self.saturate && self.format.ty == Type::F32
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
        vec![match self.directed() {
            // Two roundings in one direction equal one.
            Some(mode) if self.format.is_bfloat() => {
                rounding::narrow(b, result, self.format.ty, mode)
            }
            _ => self.format.close(b, result),
        }]
    }
}
