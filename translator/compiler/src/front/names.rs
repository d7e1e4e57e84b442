//! Declarations and the look-up of names, from the innermost scope out to the module.

use std::{collections::HashMap, rc::Rc};

use telewarp_ptx::{self as ptx, Pos, Space, Variable};

use super::{SharedKey, function::Body};
use crate::{
    Error, Result,
    ir::{Base, BlockId, Operand, Register, Slot, SlotId, Type},
};

/// The largest alignment of a variable in a thread's or a block's memory.
const MAX_ALIGN: u64 = 1 << 15;

/// What a name stands for.
#[derive(Clone)]
pub(super) enum Binding {
    /// The first of so many consecutive registers: more than one for a vector.
    Registers(Register, usize),
    /// A variable in memory.
    Memory(Memory),
    /// A function.
    Function(ptx::FunctionId),
    /// A label of code.
    Label(BlockId),
    /// The label of `.branchtargets` or `.calltargets`.
    Targets(Rc<[String]>),
    /// The label of a `.callprototype`.
    Prototype(Rc<ptx::Signature>),
}

/// A variable in memory.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    /// Its address in its space.
    pub address: Operand,
    pub space: Space,
    pub size: u64,
    pub element_size: u64,
}

impl Binding {
    pub fn memory(address: Operand, variable: &Variable) -> Self {
        let element_size = variable.ty.size() * u64::from(variable.lanes);
        Self::Memory(Memory {
            address,
            space: variable.space,
            size: variable.size,
            element_size,
        })
    }
}

/// The names declared between one pair of braces.
#[derive(Default)]
pub(super) struct Scope {
    names: HashMap<String, Binding>,
    /// Declarations like `%r<100>`, whose members are bound when they are first used.
    ranges: HashMap<String, Variable>,
}

impl Scope {
    fn range_of(&self, name: &str) -> Option<&Variable> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        (stem..name.len()).find_map(|end| {
            let (range, digits) = (self.ranges.get(&name[..end])?, &name[end..]);
            let canonical = digits == "0" || !digits.starts_with('0');
            (canonical && digits.parse::<u32>().ok()? < range.count?).then_some(range)
        })
    }
}

impl Body<'_, '_> {
    fn innermost(&mut self) -> &mut Scope {
        self.scopes
            .last_mut()
            .expect("the parameters' scope is always open")
    }

    pub fn bind(&mut self, pos: Pos, name: &str, binding: Binding) -> Result<()> {
        match self.innermost().names.insert(name.to_owned(), binding) {
            Some(_) => Err(self.invalid(pos, format!("{name} is declared twice"))),
            None => Ok(()),
        }
    }

    pub fn declare(&mut self, variable: &Variable) -> Result<()> {
        if variable.count.is_some() {
            if variable.space != Space::Reg {
                let what = format!("a range of {} variables", variable.space);
                return Err(Error::unsupported(self.linker.module, variable.pos, what));
            }
            self.innermost()
                .ranges
                .insert(variable.name.clone(), variable.clone());
            return Ok(());
        }
        let binding = self.allocate(variable)?;
        self.bind(variable.pos, &variable.name, binding)
    }

    fn allocate(&mut self, variable: &Variable) -> Result<Binding> {
        let Variable {
            pos,
            ref name,
            size,
            align,
            ..
        } = *variable;
        let module = self.linker.module;
        let is_descriptor = variable.space == Space::Global && variable.ty != Type::SamplerRef;
        if variable.ty.is_opaque() && !is_descriptor {
            return Err(Error::unsupported(
                module,
                pos,
                format!("the {} {name}", variable.ty),
            ));
        }
        let address = match variable.space {
            Space::Reg => {
                let first = Register(self.function.registers.len());
                self.function
                    .registers
                    .extend(vec![variable.ty; variable.lanes.into()]);
                return Ok(Binding::Registers(first, variable.lanes.into()));
            }
            Space::Global | Space::Const => {
                let variables = module.variables();
                let Some(slot) = variables.declared_at(pos).or_else(|| variables.get(name)) else {
                    return Err(self.invalid(pos, format!("{name} is declared but not defined")));
                };
                Operand::from(Base::Variables).plus(slot.offset)
            }
            _ if align > MAX_ALIGN => {
                return Err(Error::Limit(format!(
                    "{name} is aligned to over {MAX_ALIGN} bytes"
                )));
            }
            Space::Local | Space::Param => {
                // Calls move parameters in whole words.
                let size = size.checked_next_multiple_of(4).unwrap_or(u64::MAX);
                self.function.slots.push(Slot {
                    size,
                    align: align.max(4),
                });
                Base::Slot(SlotId(self.function.slots.len() - 1)).into()
            }
            Space::Shared if size == 0 => {
                let shared = &mut self.linker.shared;
                shared.dynamic_align = shared.dynamic_align.max(align);
                Base::DynamicShared.into()
            }
            Space::Shared => self
                .linker
                .shared_offset(SharedKey::Declared(pos), size, align)
                .into(),
        };
        Ok(Binding::memory(address, variable))
    }

    /// What a name stands for, if it is declared.
    pub fn find(&mut self, name: &str) -> Result<Option<Binding>> {
        for depth in (0..self.scopes.len()).rev() {
            if let Some(binding) = self.scopes[depth].names.get(name) {
                return Ok(Some(binding.clone()));
            }
            if let Some(range) = self.scopes[depth].range_of(name).cloned() {
                let binding = self.allocate(&range)?;
                self.scopes[depth]
                    .names
                    .insert(name.to_owned(), binding.clone());
                return Ok(Some(binding));
            }
        }
        let module = self.linker.module;
        let Some(variable) = module.declaration(name) else {
            return Ok(module
                .function(name)
                .map(|function| Binding::Function(function.id)));
        };
        if matches!(variable.space, Space::Reg | Space::Local | Space::Param) {
            let what = format!("the {} variable {name} outside a function", variable.space);
            return Err(Error::unsupported(module, variable.pos, what));
        }
        self.allocate(variable).map(Some)
    }

    pub fn resolve(&mut self, pos: Pos, name: &str) -> Result<Binding> {
        self.find(name)?
            .ok_or_else(|| self.invalid(pos, format!("{name} is not declared")))
    }

    pub fn label(&mut self, pos: Pos, name: &str) -> Result<BlockId> {
        match self.resolve(pos, name)? {
            Binding::Label(block) => Ok(block),
            _ => Err(self.invalid(pos, format!("{name} is not a label"))),
        }
    }

    pub fn predicate(&mut self, pos: Pos, name: &str) -> Result<Register> {
        match self.resolve(pos, name)? {
            Binding::Registers(p, 1) if self.function.registers[p] == Type::Pred => Ok(p),
            _ => Err(self.invalid(pos, format!("{name} is not a predicate"))),
        }
    }
}
