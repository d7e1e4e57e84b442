//! A call's integers, checked and made sense of. Nothing here looks at what pointers point to.

use telewarp_protocol::handle::Address;

use crate::Refusal;
use crate::call::{Argument, Extent};
use crate::routine::{Element, Operand, Parameter, Place, Routine, Sizes};
use crate::types::{Diagonal, Fill, Operation, Side, Type};

/// The size of a device pointer.
const POINTER_BYTES: i128 = 8;

/// The arguments of one call.
pub(crate) struct Reading {
    pub arguments: Vec<Argument>,
    pub operands: Vec<Bound>,
    pub sizes: Sizes,
}

/// An operand, with all that the arguments say of it.
pub(crate) struct Bound {
    /// Its place among the arguments.
    pub index: usize,
    pub operand: Operand,
    pub address: Address,
    pub element: Type,
    pub shape: (i64, i64),
    /// The elements from one column to the next.
    pub step: i64,
    /// The elements from one problem to the next.
    stride: i64,
}

/// An operand that lies where the pointer mode says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    /// Its place among the arguments.
    pub index: usize,
    pub bytes: u64,
    pub is_written: bool,
}

impl Routine {
    /// Checks a call's integers, and says which arguments point to scalars.
    pub fn scalars(&self, words: &[i64], is_wide: bool) -> Result<Vec<Scalar>, Refusal> {
        let operands = Reading::new(self, words, is_wide)?.operands.into_iter();
        let scalars = operands.filter(|bound| bound.operand.place == Place::Scalar);
        let describe = |bound: Bound| Scalar {
            index: bound.index,
            bytes: bound.scalar_bytes(),
            is_written: bound.operand.is_written,
        };
        Ok(scalars.map(describe).collect())
    }
}

impl Reading {
    pub fn new(routine: &Routine, words: &[i64], is_wide: bool) -> Result<Self, Refusal> {
        if words.len() != routine.parameters.len() {
            return Err(Refusal::Malformed);
        }
        let sizes = Sizes {
            m: 0,
            n: 0,
            k: 0,
            kl: 0,
            batch: 1,
            trans_a: Operation::None,
            trans_b: Operation::None,
            side: Side::Left,
        };
        let arguments = Vec::with_capacity(words.len());
        let mut reading = Self {
            arguments,
            operands: Vec::new(),
            sizes,
        };
        for (&parameter, &word) in routine.parameters.iter().zip(words) {
            if !parameter.is_64_bits(is_wide) && i32::try_from(word).is_err() {
                return Err(Refusal::Malformed);
            }
            let argument = reading.read(routine, parameter, word)?;
            reading.arguments.push(argument);
        }
        reading.check_types(routine)?;
        for (index, parameter) in routine.parameters.iter().enumerate() {
            match *parameter {
                Parameter::Operand(operand) => reading.bind(routine, index, operand, is_wide),
                parameter => reading.describe(index, parameter, words[index])?,
            }
        }
        Ok(reading)
    }

    /// Converts the next argument, and notes it if shapes depend on it.
    fn read(
        &mut self,
        routine: &Routine,
        parameter: Parameter,
        word: i64,
    ) -> Result<Argument, Refusal> {
        use Parameter as P;
        let invalid = |fault| Refusal::invalid(self.arguments.len(), fault);
        let unknown = || invalid("is not a value that this routine takes");
        let unsupported = || Refusal::Unsupported(format!("with type {word}"));
        let size = |size: &mut i64| {
            *size = word;
            (word >= 0)
                .then_some(Argument::Integer(word))
                .ok_or_else(|| invalid("is negative"))
        };
        let sizes = &mut self.sizes;
        Ok(match parameter {
            P::TransA | P::Symmetric | P::Hermitian => {
                let is_complex = routine.precision.is_some_and(Type::is_complex);
                sizes.trans_a = match (parameter, Operation::from_number(word).ok_or_else(unknown)?)
                {
                    (P::Symmetric, Operation::ConjugateTranspose) if !is_complex => {
                        Operation::Transpose
                    }
                    (P::Symmetric, Operation::ConjugateTranspose)
                    | (P::Hermitian, Operation::Transpose) => return Err(unknown()),
                    (_, operation) => operation,
                };
                Argument::Operation(sizes.trans_a)
            }
            P::TransB => {
                sizes.trans_b = Operation::from_number(word).ok_or_else(unknown)?;
                Argument::Operation(sizes.trans_b)
            }
            P::Side => {
                sizes.side = Side::from_number(word).ok_or_else(unknown)?;
                Argument::Side(sizes.side)
            }
            P::Uplo => Argument::Fill(Fill::from_number(word).ok_or_else(unknown)?),
            P::Diag => Argument::Diagonal(Diagonal::from_number(word).ok_or_else(unknown)?),
            P::M => size(&mut sizes.m)?,
            P::N => size(&mut sizes.n)?,
            P::K => size(&mut sizes.k)?,
            P::KL => size(&mut sizes.kl)?,
            P::Batch => size(&mut sizes.batch)?,
            P::Count => {
                sizes.n = word.max(0);
                Argument::Integer(sizes.n)
            }
            P::Leading | P::Increment | P::AnyStep | P::Forward | P::Stride => {
                Argument::Integer(word)
            }
            P::Operand(_) => Argument::Device(Address(word as u64)),
            P::DataType | P::Execution => {
                Argument::Type(Type::from_number(word).ok_or_else(unsupported)?)
            }
            P::Compute => Argument::Compute(Type::of_compute(word).ok_or_else(unsupported)?),
            P::Algorithm => Argument::Algorithm,
            P::Info => Argument::Info,
        })
    }

    /// The types that the arguments name, from this one on.
    fn types(&self, from: usize) -> impl Iterator<Item = Type> + Clone {
        self.arguments[from..]
            .iter()
            .filter_map(|argument| match *argument {
                Argument::Type(named) | Argument::Compute(named) => Some(named),
                _ => None,
            })
    }

    fn check_types(&self, routine: &Routine) -> Result<(), Refusal> {
        let is_given = |types: &&[Type]| self.types(0).eq(types.iter().copied());
        if routine.precision.is_some() || routine.types.iter().any(is_given) {
            return Ok(());
        }
        let types: Vec<_> = self.types(0).collect();
        Err(Refusal::Unsupported(format!("with the types {types:?}")))
    }

    fn bind(&mut self, routine: &Routine, index: usize, operand: Operand, is_wide: bool) {
        let own = routine.precision.or_else(|| self.types(index).next());
        let own = own.expect("the catalogue gives every operand a type");
        let element = match operand.element {
            Element::Same => own,
            Element::Real => own.real(),
            Element::Scale if own.is_complex() => own,
            Element::Scale => self.types(index).last().unwrap_or(own),
            Element::Int | Element::Index => Type::I32,
        };
        let mut shape = (operand.shape)(&self.sizes);
        if is_wide && operand.element == Element::Index {
            shape.1 *= 2; // An `int64_t` takes the room of two.
        }
        if let Argument::Device(address) = self.arguments[index] {
            self.operands.push(Bound {
                index,
                operand,
                address,
                element,
                shape,
                step: 1,
                stride: 0,
            });
        }
    }

    /// Applies an argument to the operand before it, if it is of a kind that describes one.
    fn describe(&mut self, index: usize, parameter: Parameter, word: i64) -> Result<(), Refusal> {
        let Some(bound) = self.operands.last_mut() else {
            return Ok(());
        };
        match parameter {
            Parameter::Leading if word < bound.shape.0.max(1) => {
                let fault = "is a leading dimension below 1 or below its matrix's rows";
                return Err(Refusal::invalid(index, fault));
            }
            Parameter::Increment if word == 0 => {
                return Err(Refusal::invalid(index, "is an increment of zero"));
            }
            Parameter::Forward if word <= 0 => bound.shape.1 = 0,
            Parameter::Leading | Parameter::Increment | Parameter::AnyStep | Parameter::Forward => {
                bound.step = word
            }
            Parameter::Stride => bound.stride = word,
            _ => {}
        }
        Ok(())
    }
}

impl Bound {
    /// The size of an operand that is a [`Scalar`].
    pub fn scalar_bytes(&self) -> u64 {
        self.element.bytes() * self.shape.1 as u64
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.0 == 0 || self.shape.1 == 0
    }

    /// The memory from its first element to its last, in a batch. Neither may be empty.
    pub fn extent(&self, batch: i64) -> Result<Extent, Refusal> {
        let is_indirect = self.operand.place == Place::Pointers;
        let [rows, columns, step, stride, batch] =
            [self.shape.0, self.shape.1, self.step, self.stride, batch].map(i128::from);
        let size = i128::from(self.element.bytes());
        let reach = (stride * (batch - 1)).saturating_mul(size);
        let one = ((columns - 1) * step.abs() + rows).saturating_mul(size);
        let bytes = if is_indirect {
            batch * POINTER_BYTES
        } else {
            one.saturating_add(reach.saturating_abs())
        };
        let start = i128::from(self.address.0).saturating_add(reach.min(0));
        let ends = [start, start.saturating_add(bytes), one].map(u64::try_from);
        let [Ok(start), Ok(end), Ok(_)] = ends else {
            return Err(Refusal::invalid(
                self.index,
                "reaches beyond the address space",
            ));
        };
        Ok(Extent {
            position: self.index + 1,
            address: Address(start),
            bytes: end - start,
            is_written: self.operand.is_written && !is_indirect,
            is_indirect,
        })
    }
}
