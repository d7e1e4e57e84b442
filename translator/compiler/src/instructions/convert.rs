//! `cvt` between integers and floating-point numbers of any size.

use super::{
    BYTES, FLOATS, HALVES, Opcodes, SIGNED, UNSIGNED, directed, is_float, narrow,
    rounding::{self, Format, Rounding},
};
use crate::{
    Result,
    front::Decoder,
    ir::{Arithmetic, Denormals, Meaning, Operation, Type, bits, is_signed},
    llvm::{Builder, Ty, Value},
};

pub const OPCODES: Opcodes = &[("cvt", decode)];

const TO_INTEGRAL: &[(&str, Rounding)] = &[
    ("rni", Rounding::Nearest),
    ("rpi", Rounding::Up),
    ("rmi", Rounding::Down),
    ("rzi", Rounding::Zero),
];

/// With two inputs it makes a packed pair, whose upper half comes from the first.
#[derive(Debug)]
struct Convert {
    to: Type,
    from: Type,
    rounding: Rounding,
    /// How the source is first rounded to a whole number.
    integral: Option<Rounding>,
    flush: bool,
    saturate: bool,
    rectify: bool,
    /// For `.satfinite`, the bits of the f32 that is the destination's largest number.
    most: Option<u64>,
}

fn decode(d: &mut Decoder) -> Result<()> {
    if d.flag("pack") {
        return narrow::pack(d);
    }
    if d.flag("tf32") {
        return narrow::to_tf32(d);
    }
    let result = d.ty(&[BYTES, SIGNED, UNSIGNED, FLOATS, HALVES])?;
    let from = d.ty(&[BYTES, SIGNED, UNSIGNED, FLOATS, &[Type::F16, Type::Bf16]])?;
    let (to, inputs) = match result {
        Type::F16x2 => (Type::F16, 2),
        Type::Bf16x2 => (Type::Bf16, 2),
        _ => (result, 1),
    };
    let integral = match (is_float(from), is_float(to)) {
        (true, false) => Some(d.require(TO_INTEGRAL)?),
        (true, true) if from == to => d.choice(TO_INTEGRAL),
        _ => None,
    };
    let rounding = is_float(to)
        .then(|| d.choice(Rounding::MODIFIERS))
        .flatten();
    let most = match (to, from) {
        (Type::F16, Type::F32) => Some(0x477f_e000),
        (Type::Bf16, Type::F32) => Some(0x7f7f_0000),
        _ => None,
    };
    let op = Convert {
        to,
        from,
        rounding: rounding.unwrap_or(Rounding::Nearest),
        integral,
        flush: [to, from].contains(&Type::F32) && d.flag("ftz"),
        saturate: d.flag("sat"),
        rectify: HALVES.contains(&to) && d.flag("relu"),
        most: most.filter(|_| d.flag("satfinite")),
    };
    d.allow_wider_registers();
    d.simple(op, result, &[from; 2][..inputs])
}

impl Convert {
    /// One end's format. `.ftz` concerns only f32, and only where a subnormal could show.
    fn format(&self, ty: Type) -> Format {
        Format {
            ty,
            flush: self.flush && ty == Type::F32 && self.sees_subnormals(),
        }
    }

    fn sees_subnormals(&self) -> bool {
        let away = |mode| matches!(mode, Rounding::Up | Rounding::Down);
        match (self.from, self.integral) {
            (Type::F32 | Type::Bf16, Some(mode)) => away(mode),
            (Type::F32, _) if self.to == Type::F16 => away(self.rounding),
            (Type::F32 | Type::Bf16, _) => true,
            (Type::F64, None) => matches!(self.to, Type::F32 | Type::Bf16),
            _ => false,
        }
    }

    fn between_integers(&self, b: &Builder, value: Value) -> Value {
        let (signed, width) = (is_signed(self.from), bits(self.to));
        let magnitude = width - u32::from(is_signed(self.to));
        let mut value = value;
        if self.saturate && magnitude < bits(self.from) - u32::from(signed) {
            let most = value.like((1 << magnitude) - 1);
            value = b.intrinsic(if signed { "smin" } else { "umin" }, &[value, most]);
        }
        if self.saturate && signed && (!is_signed(self.to) || width < bits(self.from)) {
            let least = if is_signed(self.to) {
                u64::MAX << magnitude
            } else {
                0
            };
            value = b.intrinsic("smax", &[value, value.like(least)]);
        }
        b.resize(value, Ty::int(width), signed)
    }

    fn to_integer(&self, b: &Builder, value: Value) -> Value {
        let ty = Ty::of(self.to);
        let name = if is_signed(self.to) {
            "fptosi"
        } else {
            "fptoui"
        };
        let clamped = b.call(
            &format!("{name}.sat.{}.{}", ty.suffix(), value.ty.suffix()),
            ty,
            &[value],
        );
        if self.from != Type::F64 && ty != Ty::I64 {
            return clamped;
        }
        b.select(
            rounding::is_nan(b, value),
            ty.constant(1 << (ty.bits() - 1)),
            clamped,
        )
    }

    /// An integer as a float that rounds to the destination's format just as the integer does.
    fn widen_integer(&self, b: &Builder, value: Value) -> Value {
        let signed = is_signed(self.from);
        let float = |value, ty| b.cast(if signed { "sitofp" } else { "uitofp" }, value, ty);
        match (self.to, bits(self.from)) {
            (Type::F32 | Type::F64, _) if self.rounding == Rounding::Nearest => {
                float(value, Ty::of(self.to))
            }
            // What f32 cannot hold exactly is far beyond f16.
            (Type::F16, _) => float(value, Ty::F32),
            (Type::F64, ..=32) => float(value, Ty::F64),
            (_, ..=16) => float(value, Ty::F32),
            (_, ..=32) => float(value, Ty::F64),
            (Type::F64, _) => {
                let low = b.and(value, value.like(u32::MAX.into()));
                let halves = [b.sub(value, low), low].map(|half| float(half, Ty::F64));
                let sum = directed::add(b, self.rounding, halves);
                b.select(b.nonzero(value), sum, sum.like(0))
            }
            _ => {
                // Past 53 bits, the low 11 matter only in whether any is set.
                let low = value.like(0x7ff);
                let sticky = b.and(b.or(value, b.add(b.and(value, low), low)), b.not(low));
                let magnitude = b.intrinsic("fabs", &[float(value, Ty::F64)]);
                let exact = b.fcmp("olt", magnitude, Ty::F64.float(2f64.powi(53)));
                float(b.select(exact, value, sticky), Ty::F64)
            }
        }
    }

    fn scalar(&self, b: &Builder, input: Value) -> Value {
        let mut value = match (is_float(self.from), is_float(self.to)) {
            (false, false) => return self.between_integers(b, input),
            (false, true) => self.widen_integer(b, input),
            (true, _) if self.from == Type::F16 => b.cast("fpext", input, Ty::F32),
            (true, _) => self.format(self.from).open(b, input),
        };
        let implied = !is_float(self.to) && self.integral == Some(Rounding::Zero);
        if let Some(mode) = self.integral.filter(|_| !implied) {
            value = b.intrinsic(
                ["roundeven", "ceil", "floor", "trunc"][mode as usize],
                &[value],
            );
        }
        if !is_float(self.to) {
            return self.to_integer(b, value);
        }
        if self.saturate {
            value = rounding::saturate(b, value);
        }
        if self.rectify {
            value = rounding::rectify(b, value);
        }
        if let Some(most) = self.most {
            value = rounding::limit(b, value, most);
        }
        value = if bits(self.to) < value.ty.bits() {
            rounding::narrow(b, value, self.to, self.rounding)
        } else {
            b.cast("fpext", value, Ty::of(self.to))
        };
        if self.to == Type::F32 && self.format(self.to).flush {
            rounding::flush(b, value)
        } else {
            value
        }
    }
}

impl Operation for Convert {
    fn meaning(&self) -> Meaning {
        let plain = !is_float(self.from) && !is_float(self.to) && !self.saturate;
        if plain {
            Meaning::Arithmetic(Arithmetic::Resize)
        } else {
            Meaning::Pure
        }
    }

    fn denormals(&self) -> Option<Denormals> {
        // Between f32 and bf16 only bits move, unless the result is then looked at.
        let pair = [self.from, self.to];
        let moves_bits = pair.contains(&Type::Bf16) && pair.contains(&Type::F32);
        let looked_at =
            self.flush || self.saturate || self.rectify || self.rounding != Rounding::Nearest;
        let need = if self.flush && !moves_bits {
            Denormals::Flush
        } else {
            Denormals::Keep
        };
        (self.sees_subnormals() && (!moves_bits || looked_at)).then_some(need)
    }

    fn gives_fraction(&self) -> bool {
        self.saturate && self.to == Type::F32
    }

    fn emit(&self, b: &Builder, inputs: &[Value]) -> Vec<Value> {
        let results: Vec<_> = inputs
            .iter()
            .rev()
            .map(|&input| self.scalar(b, input))
            .collect();
        vec![b.vector(&results)]
    }
}
