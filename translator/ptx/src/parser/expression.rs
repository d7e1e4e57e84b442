//! Constant expressions, evaluated as they are read: C's operators over `.s64`, `.u64` and `.f64`.

use std::cmp::Ordering;

use super::Parser;
use crate::Constant;
use crate::error::{Parsed, fail};
use crate::lexer::Token;

/// The one named constant.
pub(super) const WARP_SIZE_NAME: &str = "WARP_SZ";
const WARP_SIZE: i64 = 32;

/// Binary operators, from the loosest to the tightest.
const PRECEDENCE: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

#[derive(Clone, Copy)]
enum Value {
    /// The bits, and whether they are unsigned.
    Int(i64, bool),
    F32(u32),
    F64(f64),
}

impl Value {
    fn truth(holds: bool) -> Self {
        Self::Int(holds.into(), false)
    }

    fn float(self) -> f64 {
        match self {
            Self::Int(bits, true) => bits as u64 as f64,
            Self::Int(value, false) => value as f64,
            Self::F32(bits) => f32::from_bits(bits).into(),
            Self::F64(value) => value,
        }
    }
}

impl Parser<'_> {
    pub(super) fn constant(&mut self) -> Parsed<Constant> {
        Ok(match self.conditional()? {
            Value::Int(bits, _) => Constant::Int(bits),
            Value::F32(bits) => Constant::F32(bits),
            Value::F64(value) => Constant::F64(value),
        })
    }

    pub(super) fn integer(&mut self) -> Parsed<i64> {
        let pos = self.pos;
        match self.conditional()? {
            Value::Int(bits, _) => Ok(bits),
            _ => fail(pos, "expected an integer, found a floating-point value"),
        }
    }

    /// What follows a name in `name+4`, `name+-4` or `name-4`; zero if nothing does.
    pub(super) fn offset(&mut self) -> Parsed<i64> {
        if self.at(b'+') || self.at(b'-') {
            self.integer()
        } else {
            Ok(0)
        }
    }

    fn conditional(&mut self) -> Parsed<Value> {
        let condition = self.binary(0)?;
        if !self.eat(b'?')? {
            return Ok(condition);
        }
        let yes = self.nested(Self::conditional)?;
        self.expect(b':')?;
        let no = self.nested(Self::conditional)?;
        let holds = condition.float() != 0.0;
        let chosen_and_other = if holds { (yes, no) } else { (no, yes) };
        Ok(match chosen_and_other {
            (Value::Int(bits, a), Value::Int(_, b)) => Value::Int(bits, a || b),
            (chosen, _) => chosen,
        })
    }

    /// An expression whose operators are at `PRECEDENCE[loosest]` or tighter.
    fn binary(&mut self, loosest: usize) -> Parsed<Value> {
        let mut left = self.unary()?;
        // The first test spares nearly every literal the search of the table.
        while !matches!(self.token, Token::Mark(b',' | b';' | b']' | b'}')) {
            let (pos, operator) = (self.pos, self.lexer.since(self.pos));
            match PRECEDENCE.iter().position(|row| row.contains(&operator)) {
                Some(level) if level >= loosest => {
                    self.advance()?;
                    let right = self.nested(|parser| parser.binary(level + 1))?;
                    left = apply(operator, left, right).or_else(|why| fail(pos, why))?;
                }
                _ => break,
            }
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed<Value> {
        match self.token {
            Token::Int(value, unsigned) => self.take(Value::Int(value as i64, unsigned)),
            Token::F32(bits) => self.take(Value::F32(bits)),
            Token::F64(value) => self.take(Value::F64(value)),
            Token::Word(WARP_SIZE_NAME) => self.take(Value::Int(WARP_SIZE, false)),
            Token::Mark(b'(') => {
                self.advance()?;
                self.nested(Self::parenthesised)
            }
            Token::Mark(operator @ (b'+' | b'-' | b'!' | b'~')) => {
                let pos = self.take(self.pos)?;
                Ok(match (operator, self.nested(Self::unary)?) {
                    (b'+', value) => value,
                    (b'-', Value::Int(bits, unsigned)) => Value::Int(bits.wrapping_neg(), unsigned),
                    (b'-', Value::F32(bits)) => Value::F32(bits ^ (1 << 31)),
                    (b'-', Value::F64(value)) => Value::F64(-value),
                    (b'!', Value::Int(bits, _)) => Value::truth(bits == 0),
                    (_, Value::Int(bits, _)) => Value::Int(!bits, true),
                    _ => return fail(pos, NEEDS_INTEGERS),
                })
            }
            _ => self.expected("a value"),
        }
    }

    /// A cast and its operand, or an expression and its `)`.
    fn parenthesised(&mut self) -> Parsed<Value> {
        let Token::Dot(cast @ ("s64" | "u64")) = self.token else {
            let value = self.conditional()?;
            self.expect(b')')?;
            return Ok(value);
        };
        let pos = self.take(self.pos)?;
        self.expect(b')')?;
        match self.unary()? {
            Value::Int(bits, _) => Ok(Value::Int(bits, cast == "u64")),
            _ => fail(pos, NEEDS_INTEGERS),
        }
    }
}

const NEEDS_INTEGERS: &str = "this operator works on integers only";

fn compare(operator: &str, order: Option<Ordering>) -> Result<Value, &'static str> {
    Ok(Value::truth(match operator {
        "==" => order.is_some_and(Ordering::is_eq),
        "!=" => order.is_none_or(Ordering::is_ne),
        "<" => order.is_some_and(Ordering::is_lt),
        ">" => order.is_some_and(Ordering::is_gt),
        "<=" => order.is_some_and(Ordering::is_le),
        ">=" => order.is_some_and(Ordering::is_ge),
        _ => return Err(NEEDS_INTEGERS),
    }))
}

fn apply(operator: &str, left: Value, right: Value) -> Result<Value, &'static str> {
    let (Value::Int(a, a_unsigned), Value::Int(b, b_unsigned)) = (left, right) else {
        let (a, b) = (left.float(), right.float());
        return Ok(Value::F64(match operator {
            "+" => a + b,
            "-" => a - b,
            "*" => a * b,
            "/" => a / b,
            _ => return compare(operator, a.partial_cmp(&b)),
        }));
    };
    let unsigned = a_unsigned || b_unsigned;
    let (wide_a, wide_b) = (a as u64, b as u64);
    let shift = b as u32;
    let bits = match operator {
        "+" => a.wrapping_add(b),
        "-" => a.wrapping_sub(b),
        "*" => a.wrapping_mul(b),
        "&" => a & b,
        "|" => a | b,
        "^" => a ^ b,
        "/" | "%" if b == 0 => return Err("division by zero"),
        "/" if unsigned => (wide_a / wide_b) as i64,
        "/" => a.wrapping_div(b),
        // Unlike C's, PTX's remainder takes both operands as unsigned.
        "%" => return Ok(Value::Int((wide_a % wide_b) as i64, true)),
        "<<" => return Ok(Value::Int(a.unbounded_shl(shift), a_unsigned)),
        ">>" if a_unsigned => wide_a.unbounded_shr(shift) as i64,
        ">>" => return Ok(Value::Int(a.unbounded_shr(shift), false)),
        "&&" => return Ok(Value::truth(a != 0 && b != 0)),
        "||" => return Ok(Value::truth(a != 0 || b != 0)),
        _ if unsigned => return compare(operator, Some(wide_a.cmp(&wide_b))),
        _ => return compare(operator, Some(a.cmp(&b))),
    };
    Ok(Value::Int(bits, unsigned))
}
