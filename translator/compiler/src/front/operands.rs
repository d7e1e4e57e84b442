//! Resolves the operands of an instruction to typed inputs and outputs.

use telewarp_ptx::{self as ptx, Constant, Operand as Syntax};

use super::{Decoder, names::Binding};
use crate::{
    Result, instructions,
    ir::{self, Base, Input, Operand, Output, Register, Space, Type},
};

impl<'d> Decoder<'d, '_, '_> {
    /// Takes an operand that is read.
    pub fn input(&mut self, index: usize, ty: Type) -> Result<Input> {
        let syntax = self.operand(index)?;
        self.read(syntax, ty)
    }

    /// Takes an operand that must be an integer constant.
    pub fn constant(&mut self, index: usize) -> Result<u64> {
        match *self.operand(index)? {
            Syntax::Constant(Constant::Int(value)) => Ok(value as u64),
            _ => Err(self.invalid(&format!("operand {} must be a constant", index + 1))),
        }
    }

    /// Takes consecutive operands that are read.
    pub fn inputs(&mut self, first: usize, types: &[Type]) -> Result<Vec<Input>> {
        (first..)
            .zip(types)
            .map(|(index, &ty)| self.input(index, ty))
            .collect()
    }

    /// Takes an operand that is written.
    pub fn output(&mut self, index: usize, ty: Type) -> Result<Output> {
        let syntax = self.operand(index)?;
        self.write(syntax, ty)
    }

    /// Takes `d` or `d|p`, where `p` is a predicate.
    pub fn output_pair(&mut self, index: usize, ty: Type) -> Result<Vec<Output>> {
        match self.operand(index)? {
            Syntax::Pair(d, p) => Ok(vec![self.write(d, ty)?, self.write(p, Type::Pred)?]),
            single => Ok(vec![self.write(single, ty)?]),
        }
    }

    /// Takes a vector that is read, or a scalar if `lanes` is 1.
    pub fn input_vector(&mut self, index: usize, ty: Type, lanes: usize) -> Result<Vec<Input>> {
        self.elements(index, lanes)?
            .iter()
            .map(|element| self.read(element, ty))
            .collect()
    }

    /// Takes a vector that is written, or a scalar if `lanes` is 1.
    pub fn output_vector(&mut self, index: usize, ty: Type, lanes: usize) -> Result<Vec<Output>> {
        self.elements(index, lanes)?
            .iter()
            .map(|element| self.write(element, ty))
            .collect()
    }

    /// How many elements an operand has.
    pub fn lanes(&mut self, index: usize) -> Result<usize> {
        Ok(match self.operand(index)? {
            Syntax::Vector(elements) => elements.len(),
            Syntax::Name(name) => match self.body.find(name)? {
                Some(Binding::Registers(_, lanes)) => lanes,
                _ => 1,
            },
            _ => 1,
        })
    }

    /// The first `count` elements of a vector or a scalar that may be padded with more.
    pub fn leading(&mut self, vector: &Syntax<'d>, count: usize) -> Result<Vec<Syntax<'d>>> {
        let mut elements = match *vector {
            Syntax::Vector(ref elements) => elements.clone(),
            Syntax::Name(name)
                if matches!(self.body.find(name)?, Some(Binding::Registers(_, 2..))) =>
            {
                COMPONENTS.map(|names| Syntax::Part(name, names[0])).into()
            }
            _ => vec![vector.clone()],
        };
        if elements.len() < count {
            return Err(self.invalid(&format!("a vector must have {count} elements")));
        }
        elements.truncate(count);
        Ok(elements)
    }

    fn elements(&mut self, index: usize, lanes: usize) -> Result<Vec<Syntax<'d>>> {
        if self.lanes(index)? != lanes {
            return Err(self.invalid(&format!("operand {} must have {lanes} elements", index + 1)));
        }
        Ok(match self.operand(index)? {
            Syntax::Vector(elements) => elements.clone(),
            Syntax::Name(name) if lanes > 1 => COMPONENTS
                .iter()
                .take(lanes)
                .map(|names| Syntax::Part(name, names[0]))
                .collect(),
            scalar => vec![scalar.clone()],
        })
    }

    /// Takes an address in `space`. A variable brings its own space to a generic access.
    pub fn address(&mut self, index: usize, space: Space) -> Result<Input> {
        let (name, offset) = match self.operand(index)? {
            Syntax::Address { base: None, offset } => {
                return Ok(Input::address(*offset as u64, space));
            }
            Syntax::Address {
                base: Some(name),
                offset,
            } => (name, Operand::from(*offset as u64)),
            Syntax::Element(name, element) => (name, self.element_offset(name, element)?),
            _ => return Err(self.invalid("an address is written in square brackets")),
        };
        match self.body.resolve(self.source.pos, name)? {
            Binding::Registers(base, 1) if ir::bits(self.body.function.registers[base]) >= 16 => {
                Ok(Input::address(
                    Operand::from(base).plus(offset.constant),
                    space,
                ))
            }
            Binding::Memory(variable) => {
                let own = match variable.space {
                    _ if variable.address.base == Some(Base::Parameters) => Space::Constant,
                    ptx::Space::Global => Space::Global,
                    ptx::Space::Const => Space::Constant,
                    ptx::Space::Shared => Space::Shared,
                    _ => Space::Local,
                };
                if own != space && space != Space::Generic && variable.space != ptx::Space::Param {
                    return Err(self.invalid(&format!("{name} is in {}", variable.space)));
                }
                let address = variable.address.plus(offset.constant);
                Ok(Input::address(
                    Operand {
                        register: offset.register,
                        ..address
                    },
                    own,
                ))
            }
            _ => Err(self.invalid(&format!("{name} is not an address"))),
        }
    }

    /// The bytes from the start of an array to one of its elements.
    fn element_offset(&mut self, array: &str, index: &Syntax) -> Result<Operand> {
        let Binding::Memory(array) = self.body.resolve(self.source.pos, array)? else {
            return Err(self.invalid(&format!("{array} is not an array")));
        };
        let (register, constant) = match *index {
            Syntax::Constant(Constant::Int(constant)) => (None, constant),
            Syntax::Name(name) => (Some(name), 0),
            Syntax::Offset(name, constant) => (Some(name), constant),
            _ => return Err(self.invalid("an index is a register or an integer")),
        };
        let mut offset = Operand::from((constant as u64).wrapping_mul(array.element_size));
        if let Some(name) = register {
            let index = self.register(&Syntax::Name(name))?;
            let factors = [index.into(), Operand::from(array.element_size)];
            let inputs = factors.map(|factor| Input::value(factor, Type::U64)).into();
            offset.register = self
                .compute(instructions::multiply(), Type::U64, inputs)
                .operand
                .register;
        }
        Ok(offset)
    }

    /// Resolves something that is read, such as an element of a vector.
    pub fn read(&mut self, syntax: &Syntax, ty: Type) -> Result<Input> {
        let (name, part, offset) = match *syntax {
            Syntax::Constant(constant) => {
                return Ok(Input::value(self.immediate(constant, ty)?, ty));
            }
            Syntax::Not(name) if ty == Type::Pred => {
                let predicate = Input::value(self.body.predicate(self.source.pos, name)?, ty);
                return Ok(self.compute(instructions::not(), ty, vec![predicate]));
            }
            Syntax::Name(name) => (name, None, Operand::default()),
            Syntax::Part(name, part) => (name, Some(part), Operand::default()),
            Syntax::Offset(name, offset) => (name, None, (offset as u64).into()),
            Syntax::Element(name, ref index) => (name, None, self.element_offset(name, index)?),
            _ => return Err(self.invalid("an operand is not a register, variable or constant")),
        };
        let is_address = instructions::is_integer(ty) && ir::bits(ty) >= 32 && part.is_none();
        let operand = match self.body.find(name)? {
            Some(Binding::Registers(..)) => {
                let plain = part.map_or(Syntax::Name(name), |part| Syntax::Part(name, part));
                self.typed_register(&plain, ty)?.into()
            }
            Some(Binding::Memory(variable)) if is_address => Operand {
                register: offset.register,
                ..variable.address
            },
            Some(Binding::Function(function)) if is_address => function.pointer().into(),
            Some(_) => return Err(self.invalid(&format!("{name} is not a value of type {ty}"))),
            None => instructions::special_register(self, name, part)?.operand,
        };
        Ok(Input::value(operand.plus(offset.constant), ty))
    }

    /// Resolves something that is written.
    pub fn write(&mut self, syntax: &Syntax, ty: Type) -> Result<Output> {
        match syntax {
            Syntax::Sink => Ok(Output { register: None, ty }),
            _ => Ok(Output::new(self.typed_register(syntax, ty)?, ty)),
        }
    }

    pub(super) fn register(&mut self, syntax: &Syntax) -> Result<Register> {
        let (name, part) = match *syntax {
            Syntax::Name(name) => (name, None),
            Syntax::Part(name, part) => (name, Some(part)),
            _ => return Err(self.invalid("an operand must be a register")),
        };
        let Binding::Registers(first, lanes) = self.body.resolve(self.source.pos, name)? else {
            return Err(self.invalid(&format!("{name} is not a register")));
        };
        let component = part.and_then(|part| COMPONENTS.iter().position(|all| all.contains(&part)));
        match (part, component) {
            (None, _) if lanes == 1 => Ok(first),
            (_, Some(lane)) if lanes > 1 && lane < lanes => Ok(Register(first.0 + lane)),
            _ => Err(self.invalid(&format!("{name} has {lanes} elements"))),
        }
    }

    fn typed_register(&mut self, syntax: &Syntax, ty: Type) -> Result<Register> {
        let register = self.register(syntax)?;
        let declared = self.body.function.registers[register];
        let (have, want) = (ir::bits(declared), ir::bits(ty));
        if have == want || self.wider_registers && have > want && ty != Type::Pred {
            return Ok(register);
        }
        Err(self.invalid(&format!("a {declared} register is used as {ty}")))
    }

    fn immediate(&self, constant: Constant, ty: Type) -> Result<u64> {
        Ok(match (constant, ty) {
            (Constant::Int(value), Type::Pred) => (value != 0).into(),
            (Constant::Int(value), Type::F32) => (value as f32).to_bits().into(),
            (Constant::Int(value), Type::F64) => (value as f64).to_bits(),
            (Constant::Int(value), _) => value as u64,
            (Constant::F32(bits), Type::F32 | Type::B32) => bits.into(),
            (Constant::F32(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
            (Constant::F64(value), Type::F32 | Type::B32) => (value as f32).to_bits().into(),
            (Constant::F64(value), Type::F64 | Type::B64) => value.to_bits(),
            _ => return Err(self.invalid(&format!("a floating-point constant is used as {ty}"))),
        })
    }
}

/// The names of a vector register's elements.
const COMPONENTS: [[&str; 2]; 4] = [["x", "r"], ["y", "g"], ["z", "b"], ["w", "a"]];
