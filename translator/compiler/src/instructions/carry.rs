//! Extended precision: sums that read or write the carry flag.

use super::{
    Opcodes, SIGNED, UNSIGNED,
    integer::{Part, product},
};
use crate::{
    Result,
    front::Decoder,
    ir::{Input, Meaning, Operation, Output, Type, is_signed},
    llvm::{Builder, Value},
};

pub const OPCODES: Opcodes = &[("addc", chained), ("subc", chained), ("madc", chained)];

/// Its last input and its second output are the flag.
#[derive(Debug)]
enum Carrying {
    Add,
    Subtract,
    MultiplyAdd(Part, bool),
}

fn chained(d: &mut Decoder) -> Result<()> {
    let carries_out = d.flag("cc");
    decode(d, carries_out)
}

/// Decodes `add`, `sub` and `mad`, and their forms with `c`, once `.cc` has been taken.
pub fn decode(d: &mut Decoder, carries_out: bool) -> Result<()> {
    let ty = d.ty(&[SIGNED, UNSIGNED])?;
    let (op, count) = match d.opcode() {
        "add" | "addc" => (Carrying::Add, 2),
        "sub" | "subc" => (Carrying::Subtract, 2),
        "mad" | "madc" => {
            let part = d.require(&[("lo", Part::Low), ("hi", Part::High)])?;
            if part == Part::High && ty == Type::S32 && !carries_out {
                // ptxas takes `.sat` here, and makes the same machine code as without it.
                d.flag("sat");
            }
            (Carrying::MultiplyAdd(part, is_signed(ty)), 3)
        }
        _ => return Err(d.unsupported()),
    };
    let flag = d.carry();
    let mut outputs = vec![d.output(0, ty)?];
    outputs.extend(carries_out.then(|| Output::new(flag, Type::Pred)));
    let mut inputs = d.inputs(1, &[ty; 3][..count])?;
    let carry_in = if d.opcode().ends_with('c') {
        flag.into()
    } else {
        crate::ir::Operand::default()
    };
    inputs.push(Input::value(carry_in, Type::Pred));
    d.push(op, outputs, inputs);
    Ok(())
}

impl Operation for Carrying {
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let carry = b.resize(x[x.len() - 1], x[0].ty, false);
        let step = |left: Value, right| match self {
            Self::Subtract => (b.sub(left, right), b.icmp("ult", left, right)),
            _ => {
                let sum = b.add(left, right);
                (sum, b.icmp("ult", sum, left))
            }
        };
        let (partial, first) = match *self {
            Self::MultiplyAdd(part, signed) => step(product(b, [x[0], x[1]], part, signed), x[2]),
            _ => step(x[0], x[1]),
        };
        let (result, second) = step(partial, carry);
        vec![result, b.or(first, second)]
    }
}
