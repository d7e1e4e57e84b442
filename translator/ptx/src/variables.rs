//! Lays out all of a module's `.global` and `.const` variables in one block of device memory.
//!
//! The layout depends on the text alone, so the client, which allocates and fills the block, and
//! the translator, which addresses it from a hidden argument, agree without talking.

use std::collections::HashMap;

use crate::error::{Parsed, fail};
use crate::parser::Outline;
use crate::texture::Descriptor;
use crate::{Linkage, Pos, Relocation, Space, Type, Variable, limits};

/// A variable's place in the block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    /// Its name.
    pub name: String,
    /// [`Space::Global`] or [`Space::Const`].
    pub space: Space,
    /// The type of its elements. A texture or surface reference is a whole [`Descriptor`].
    pub ty: Type,
    /// Bytes from the start of the block.
    pub offset: u64,
    /// Size in bytes.
    pub size: u64,
    /// Alignment in bytes.
    pub align: u64,
    /// Whether the host reads and writes it directly.
    pub managed: bool,
}

/// Part of the block's initial contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// Bytes from the start of the block.
    pub offset: u64,
    /// What lies there.
    pub bytes: Vec<u8>,
}

/// An address in the initial contents.
#[derive(Debug)]
struct Pointer {
    offset: u64,
    size: usize,
    value: u64,
    /// Whether `value` counts from the block's base, as a variable's address does.
    relative: bool,
    mask: u64,
}

/// The block of a module's variables.
#[derive(Debug, Default)]
pub struct Variables {
    slots: Vec<Slot>,
    by_name: HashMap<String, usize>,
    by_pos: HashMap<Pos, usize>,
    size: u64,
    chunks: Vec<Chunk>,
    pointers: Vec<Pointer>,
}

/// Runs no further apart than this share a chunk, so that small variables take one copy.
const LARGEST_GAP: u64 = 64;

impl Variables {
    /// The size of the block; 0 if the module has no variables.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The alignment that the block's base needs.
    pub fn align(&self) -> u64 {
        self.iter().map(|slot| slot.align).max().unwrap_or(1)
    }

    /// The variables, by ascending offset.
    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter()
    }

    /// A variable of module scope. An `.extern` that nothing defines has no slot.
    pub fn get(&self, name: &str) -> Option<&Slot> {
        self.by_name.get(name).map(|&index| &self.slots[index])
    }

    /// The variable whose [`Variable::pos`] is `pos`, at module scope or inside a body.
    pub fn declared_at(&self, pos: Pos) -> Option<&Slot> {
        self.by_pos.get(&pos).map(|&index| &self.slots[index])
    }

    /// What a block at device address `base` starts with, by ascending offset. The rest is zero.
    pub fn contents(&self, base: u64) -> Vec<Chunk> {
        let mut chunks = self.chunks.clone();
        for pointer in &self.pointers {
            let address = pointer
                .value
                .wrapping_add(if pointer.relative { base } else { 0 });
            let bits = (address & pointer.mask) >> pointer.mask.trailing_zeros();
            let index = chunks.partition_point(|chunk| chunk.offset <= pointer.offset) - 1;
            let chunk = &mut chunks[index];
            let at = (pointer.offset - chunk.offset) as usize;
            chunk.bytes[at..][..pointer.size].copy_from_slice(&bits.to_le_bytes()[..pointer.size]);
        }
        chunks
    }

    /// Places the variables of module scope, and then each body's `statics`.
    pub(crate) fn lay_out(outline: &Outline, statics: &[Vec<Variable>]) -> Parsed<Self> {
        let mut block = Self::default();
        block.by_name = block.place(&outline.declarations)?;
        block.resolve(outline, &outline.declarations, &HashMap::new())?;
        for variables in statics {
            let scope = block.place(variables)?;
            block.resolve(outline, variables, &scope)?;
        }
        Ok(block)
    }

    /// Gives slots to those of `variables` that live in the block, and returns them by name.
    fn place(&mut self, variables: &[Variable]) -> Parsed<HashMap<String, usize>> {
        let mut scope = HashMap::new();
        for variable in variables.iter().filter(|variable| lives_in_block(variable)) {
            let (size, align) = match variable.ty {
                Type::TexRef | Type::SurfRef => (Descriptor::BYTES, Descriptor::ALIGN),
                _ => (variable.size, variable.align),
            };
            let offset = self.size.next_multiple_of(align);
            // Even an empty variable has an address of its own.
            self.size = offset + size.max(1);
            if self.size > limits::VARIABLE_BYTES {
                let limit = limits::VARIABLE_BYTES;
                let message = format!("the module's variables exceed the limit of {limit} bytes");
                return fail(variable.pos, message);
            }
            scope.insert(variable.name.clone(), self.slots.len());
            self.by_pos.insert(variable.pos, self.slots.len());
            self.slots.push(Slot {
                name: variable.name.clone(),
                space: variable.space,
                ty: variable.ty,
                offset,
                size,
                align,
                managed: variable.managed,
            });
            for (start, bytes) in variable.initializer.iter().flat_map(|given| &given.runs) {
                self.write(offset + start, bytes);
            }
        }
        Ok(scope)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) {
        match self.chunks.last_mut() {
            Some(last) if offset - last.offset <= last.bytes.len() as u64 + LARGEST_GAP => {
                last.bytes.resize((offset - last.offset) as usize, 0);
                last.bytes.extend(bytes);
            }
            _ => self.chunks.push(Chunk {
                offset,
                bytes: bytes.to_vec(),
            }),
        }
    }

    /// Turns the relocations of `variables` into pointers. `scope` hides the module's names.
    fn resolve(
        &mut self,
        outline: &Outline,
        variables: &[Variable],
        scope: &HashMap<String, usize>,
    ) -> Parsed<()> {
        for variable in variables {
            let (Some(slot), Some(given)) = (self.declared_at(variable.pos), &variable.initializer)
            else {
                continue;
            };
            let start = slot.offset;
            for relocation in &given.relocations {
                let Relocation { symbol, pos, .. } = relocation;
                let index = scope.get(symbol).or_else(|| self.by_name.get(symbol));
                let (address, relative) = match (index, outline.function(symbol)) {
                    (Some(&index), _) => (self.slots[index].offset, true),
                    (None, Some(function)) => (function.id.pointer(), false),
                    (None, None) => return fail(*pos, undefined(symbol)),
                };
                self.pointers.push(Pointer {
                    offset: start + relocation.offset,
                    size: relocation.size.into(),
                    value: address.wrapping_add_signed(relocation.addend),
                    relative,
                    mask: relocation.mask,
                });
            }
        }
        Ok(())
    }
}

fn undefined(symbol: &str) -> String {
    format!("`{symbol}` is neither a function nor a .global or .const variable of this module")
}

pub(crate) fn lives_in_block(variable: &Variable) -> bool {
    matches!(variable.space, Space::Global | Space::Const)
        && variable.linkage != Some(Linkage::Extern)
}
