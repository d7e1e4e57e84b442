//! Comparison, classification and selection.

use super::{BITS, FLOATS, HALVES, Opcodes, SIGNED, UNSIGNED, is_float, rounding::Format};
use crate::{
    Result,
    front::Decoder,
    ir::{
        Arithmetic, Denormals, Input, Meaning, Operation, Relation, Relation::*, Type, is_signed,
    },
    llvm::{Builder, Scalar, Ty, Value},
};

pub const OPCODES: Opcodes = &[
    ("setp", compare),
    ("set", compare),
    ("selp", select),
    ("slct", select_by_sign),
    ("testp", classify),
];

const SELECTABLE: &[&[Type]] = &[BITS, SIGNED, UNSIGNED, FLOATS];

#[derive(Clone, Copy, Debug)]
enum Test {
    Signed(Relation),
    Unsigned(Relation),
    /// With the outcome for a NaN.
    Float(Relation, bool),
    /// Whether one is a NaN, or whether neither is.
    Nan(bool),
}

#[derive(Clone, Copy, Debug)]
enum Combine {
    And,
    Or,
    Xor,
}

#[derive(Debug)]
struct Compare {
    test: Test,
    format: Format,
    combine: Option<Combine>,
    /// `Pred` for `setp`, whose second output is the opposite, or else the upper half's outcome.
    result: Type,
}

/// Compares two unsigned integers, to make a predicate.
pub fn integer_comparison(relation: Relation) -> impl Operation {
    let format = Format {
        ty: Type::U32,
        flush: false,
    };
    Compare {
        test: Test::Unsigned(relation),
        format,
        combine: None,
        result: Type::Pred,
    }
}

fn test(word: &str, ty: Type) -> Option<Test> {
    let relations = [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual];
    let among = |names: [&str; 6]| {
        names
            .iter()
            .position(|&name| name == word)
            .map(|at| relations[at])
    };
    let plain = among(["eq", "ne", "lt", "le", "gt", "ge"]);
    if !is_float(ty) {
        let unsigned = || among(["eq", "ne", "lo", "ls", "hi", "hs"]).map(Test::Unsigned);
        return plain
            .map(if is_signed(ty) {
                Test::Signed
            } else {
                Test::Unsigned
            })
            .or_else(unsigned);
    }
    match word {
        "num" | "nan" => Some(Test::Nan(word == "nan")),
        _ => {
            let unordered = among(["equ", "neu", "ltu", "leu", "gtu", "geu"]);
            Some(Test::Float(plain.or(unordered)?, unordered.is_some()))
        }
    }
}

fn compare(d: &mut Decoder) -> Result<()> {
    let is_set = d.opcode() == "set";
    let result = if is_set {
        d.ty(&[SIGNED, UNSIGNED, &[Type::F32], HALVES])?
    } else {
        Type::Pred
    };
    let format = Format::decode(d, &[BITS, SIGNED, UNSIGNED, FLOATS, HALVES])?;
    if result == Type::F16 {
        // This form takes `.ftz` even with sources that it cannot change.
        d.flag("ftz");
    }
    let test = d
        .take(|word| test(word, format.ty))
        .ok_or_else(|| d.unsupported())?;
    let combine = d.choice(&[
        ("and", Combine::And),
        ("or", Combine::Or),
        ("xor", Combine::Xor),
    ]);
    let (from, to) = (Ty::of(format.ty), Ty::of(result));
    if is_set && from.lanes != to.lanes && !(from.lanes == 2 && to == Ty::I32) {
        return Err(d.unsupported());
    }
    let outputs = if is_set {
        vec![d.output(0, result)?]
    } else {
        d.output_pair(0, result)?
    };
    let inputs = d.inputs(
        1,
        &[format.ty, format.ty, Type::Pred][..2 + usize::from(combine.is_some())],
    )?;
    d.push(
        Compare {
            test,
            format,
            combine,
            result,
        },
        outputs,
        inputs,
    );
    Ok(())
}

impl Compare {
    fn outcome(&self, b: &Builder, x: Value, y: Value) -> Value {
        let name = |prefix: &str, relation: Relation| {
            format!(
                "{prefix}{}",
                ["eq", "ne", "lt", "le", "gt", "ge"][relation as usize]
            )
        };
        match self.test {
            Test::Signed(r @ (Equal | NotEqual)) | Test::Unsigned(r @ (Equal | NotEqual)) => {
                b.icmp(&name("", r), x, y)
            }
            Test::Signed(relation) => b.icmp(&name("s", relation), x, y),
            Test::Unsigned(relation) => b.icmp(&name("u", relation), x, y),
            Test::Float(relation, nan) => {
                b.fcmp(&name(if nan { "u" } else { "o" }, relation), x, y)
            }
            Test::Nan(nan) => b.fcmp(if nan { "uno" } else { "ord" }, x, y),
        }
    }
}

impl Operation for Compare {
    fn meaning(&self) -> Meaning {
        match (self.test, self.combine, self.result) {
            (Test::Signed(relation) | Test::Unsigned(relation), None, Type::Pred) => {
                Meaning::Arithmetic(Arithmetic::Compare(relation))
            }
            _ => Meaning::Pure,
        }
    }

    fn denormals(&self) -> Option<Denormals> {
        self.format
            .denormals()
            .filter(|_| !matches!(self.test, Test::Nan(_)))
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let mut outcomes =
            b.elements(self.outcome(b, self.format.open(b, x[0]), self.format.open(b, x[1])));
        if self.result == Type::Pred && outcomes.len() == 1 {
            outcomes.push(b.not(outcomes[0]));
        }
        for outcome in &mut outcomes {
            *outcome = match self.combine {
                None => *outcome,
                Some(Combine::And) => b.and(*outcome, x[2]),
                Some(Combine::Or) => b.or(*outcome, x[2]),
                Some(Combine::Xor) => b.xor(*outcome, x[2]),
            };
        }
        let truth = match self.result {
            Type::Pred => return outcomes,
            Type::F32 => 0x3f80_0000,
            Type::F16 | Type::F16x2 => 0x3c00,
            Type::Bf16 | Type::Bf16x2 => 0x3f80,
            _ => u64::MAX,
        };
        let outcomes = b.vector(&outcomes);
        let ty = outcomes
            .ty
            .with(Scalar::Int(Ty::of(self.result).bits() / outcomes.ty.lanes));
        vec![b.select(outcomes, ty.constant(truth), ty.constant(0))]
    }
}

#[derive(Debug)]
struct Select;

fn select(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(SELECTABLE)?;
    d.simple(Select, ty, &[ty, ty, Type::Pred])
}

fn select_by_sign(d: &mut Decoder) -> Result<()> {
    let (ty, format) = (
        d.ty(SELECTABLE)?,
        Format::decode(d, &[&[Type::S32, Type::F32]])?,
    );
    let test = test("ge", format.ty).ok_or_else(|| d.unsupported())?;
    let operands = vec![d.input(3, format.ty)?, Input::value(0, format.ty)];
    let (output, mut inputs) = (d.output(0, ty)?, d.inputs(1, &[ty, ty])?);
    inputs.push(d.compute(
        Compare {
            test,
            format,
            combine: None,
            result: Type::Pred,
        },
        Type::Pred,
        operands,
    ));
    d.push(Select, vec![output], inputs);
    Ok(())
}

impl Operation for Select {
    fn meaning(&self) -> Meaning {
        Meaning::Arithmetic(Arithmetic::Select)
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        vec![b.select(x[2], x[0], x[1])]
    }
}

/// Tests for a set of the classes of `llvm.is.fpclass`.
#[derive(Debug)]
struct Classify(u64);

fn classify(d: &mut Decoder) -> Result<()> {
    const NAN: u64 = 0x003;
    const INFINITE: u64 = 0x204;
    const SUBNORMAL: u64 = 0x090;
    // PTX counts zeros as normal.
    const NORMAL: u64 = 0x168;
    let classes = d.require(&[
        ("finite", NORMAL | SUBNORMAL),
        ("infinite", INFINITE),
        ("number", NORMAL | SUBNORMAL | INFINITE),
        ("notanumber", NAN),
        ("normal", NORMAL),
        ("subnormal", SUBNORMAL),
    ])?;
    let ty = d.ty(&[FLOATS])?;
    d.simple(Classify(classes), Type::Pred, &[ty])
}

impl Operation for Classify {
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let name = format!("is.fpclass.{}", x[0].ty.suffix());
        vec![b.call(&name, Ty::I1, &[x[0], Ty::I32.constant(self.0)])]
    }
}
