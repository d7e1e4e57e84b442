//! What a family may ask about the function and the module that its instruction is in.

use std::ops::Range;

use telewarp_ptx as ptx;

use super::Decoder;
use crate::ir::{ENTRY, Input, Op, Register, Slot, SlotId, Type};

/// How many instructions back a register's last write is looked for.
const LOOK_BACK: usize = 64;

impl Decoder<'_, '_, '_> {
    /// Whether an input is known to be an f32 from 0 to 1, because of what just wrote it.
    pub fn is_fraction(&self, input: Input) -> bool {
        let register = input.operand.as_register();
        let earlier = &self.body.function.blocks[self.body.current].instructions;
        let mut recent = earlier.iter().rev().take(LOOK_BACK);
        let writer = recent.find(|i| i.writes().any(|written| Some(written) == register));
        writer.is_some_and(|i| matches!(&i.op, Op::Family(op) if op.gives_fraction()))
    }

    /// The function's area for `alloca`, aligned at least so, and the register that counts its
    /// bytes in use.
    pub fn stack(&mut self, size: u64, align: u64) -> (SlotId, Register) {
        let (function, pos) = (&mut self.body.function, self.source.pos);
        let (area, used) = *self.body.stack.get_or_insert_with(|| {
            let used = function.register(Type::U64);
            let clear = function.copy(pos, used, 0);
            function.blocks[ENTRY].instructions.insert(0, clear);
            function.slots.push(Slot { size, align });
            (SlotId(function.slots.len() - 1), used)
        });
        function.slots[area].align = function.slots[area].align.max(align);
        (area, used)
    }

    /// Where the `.const` variables are in the module's block of variables. Neighbours are joined.
    pub fn constant_ranges(&self) -> Vec<Range<u64>> {
        let mut slots: Vec<_> = self.body.linker.module.variables().iter().collect();
        slots.sort_by_key(|slot| slot.offset);
        let runs = slots.chunk_by(|a, b| a.space == b.space);
        runs.filter(|run| run[0].space == ptx::Space::Const)
            .map(|run| run[0].offset..run[run.len() - 1].offset + run[run.len() - 1].size)
            .collect()
    }
}
