//! Gives a recursive function a stack of its own, so that one copy of it inside the kernel can
//! serve every call.
//!
//! A frame holds the number of the call to go back to, the function's slots, and the registers
//! that live across a call which may come back here. A thread that overflows the stack traps.

use crate::{
    Error, Result,
    instructions::{integer_comparison, load, store},
    ir::{
        self, Base, BlockId, ENTRY, Function, Input, Instruction, Operand, Output, Pos, Register,
        Relation, Slot, SlotId, Space, Terminator, Type,
    },
};

/// Eight times the stack that CUDA gives a thread by default.
const STACK_BYTES: u64 = 8 * 1024;
const STACK: SlotId = SlotId(0);
const LINK_TYPE: Type = Type::U32;

/// The registers through which the kernel drives such a function.
#[derive(Clone, Copy)]
pub struct Linkage {
    /// Where the current frame ends. It must start at 0.
    pub top: Register,
    /// A caller's own number, which it holds again on return.
    pub link: Register,
}

/// A frame's layout. It grows downwards from the top, so an offset is known before the size is.
struct Frame {
    top: Register,
    size: u64,
    align: u64,
}

impl Frame {
    /// Adds room, and returns its offset from the top.
    fn reserve(&mut self, size: u64, align: u64) -> u64 {
        let end = self.size.saturating_add(size);
        self.size = end.checked_next_multiple_of(align).unwrap_or(u64::MAX);
        self.align = self.align.max(align);
        self.size.wrapping_neg()
    }

    fn address(&self, offset: u64) -> Input {
        let operand = Operand {
            base: Some(Base::Slot(STACK)),
            ..Operand::from(self.top).plus(offset)
        };
        Input::address(operand, Space::Local)
    }
}

/// Rewrites a function. `recursive` tells which of its callees may lead back to it.
pub fn make(function: &mut Function, recursive: &[bool]) -> Result<Linkage> {
    let (top, link) = (function.register(Type::U64), function.register(LINK_TYPE));
    let (size, align) = (0, 1);
    let mut frame = Frame { top, size, align };
    let link_offset = frame.reserve(LINK_TYPE.size(), LINK_TYPE.size());
    let link_address = frame.address(link_offset);
    save_across_calls(function, recursive, &mut frame);
    let size = frame.size.checked_next_multiple_of(frame.align);
    let size = size.filter(|&size| size <= STACK_BYTES).ok_or_else(|| {
        let name = &function.name;
        Error::Limit(format!(
            "the recursive {name} waits for other threads or exits, and then has \
             {STACK_BYTES} bytes of stack, which one call exceeds"
        ))
    })?;
    function.slots = vec![Slot {
        size: STACK_BYTES,
        align: frame.align,
    }];

    let pos = function.blocks[ENTRY].pos;
    let moved = |by: u64| function.copy(pos, top, Operand::from(top).plus(by));
    let (push, pop) = (moved(size), moved(size.wrapping_neg()));
    for block in &mut function.blocks {
        if matches!(block.terminator, Terminator::Return) {
            let recall = load(pos, Output::new(link, LINK_TYPE), link_address);
            block.instructions.extend([recall, pop.clone()]);
        }
    }
    let fits = function.register(Type::Pred);
    let test = Instruction::new(
        pos,
        integer_comparison(Relation::LessOrEqual),
        vec![Output::new(fits, Type::Pred)],
        vec![
            Input::value(top, Type::U64),
            Input::value(STACK_BYTES, Type::U64),
        ],
    );
    let [body, overflow] = [(); 2].map(|()| function.block(pos, Terminator::Trap));
    function.blocks.swap(ENTRY.0, body.0);
    function.blocks[ENTRY].instructions = vec![push, test];
    function.blocks[ENTRY].terminator = Terminator::Branch(fits, [body, overflow]);
    let remember = store(pos, link_address, Input::value(link, LINK_TYPE));
    function.blocks[body].instructions.insert(0, remember);
    Ok(Linkage { top, link })
}

/// Whether [`make`] can move the function's slots: not if it has `alloca`'s, which is indexed.
pub fn is_possible(function: &Function) -> bool {
    let mut inputs = function.instructions().flat_map(|it| &it.inputs);
    !inputs.any(|input| input.operand.register.is_some() && slot_of(input.operand).is_some())
}

fn slot_of(operand: Operand) -> Option<SlotId> {
    match operand.base? {
        Base::Slot(slot) | Base::GenericSlot(slot) => Some(slot),
        _ => None,
    }
}

/// Moves into the frame the slots that are still used.
fn move_slots(function: &mut Function, frame: &mut Frame) {
    let mut offsets = vec![None; function.slots.len()];
    let instructions = function
        .blocks
        .iter_mut()
        .flat_map(|it| &mut it.instructions);
    for Input { operand, .. } in instructions.flat_map(|it| &mut it.inputs) {
        if let Some(Base::Slot(slot) | Base::GenericSlot(slot)) = &mut operand.base {
            let Slot { size, align } = function.slots[*slot];
            let offset = *offsets[*slot].get_or_insert_with(|| frame.reserve(size, align));
            *slot = STACK;
            operand.register = Some(frame.top);
            *operand = operand.plus(offset);
        }
    }
}

/// Puts into the frame all that a deeper call would overwrite.
fn save_across_calls(function: &mut Function, recursive: &[bool], frame: &mut Frame) {
    move_slots(function, frame);
    let (mut calls, mut rests) = (Vec::new(), Vec::new());
    let mut next = ENTRY;
    while let Some(block) = function.blocks.get(next.0) {
        let reenters = |it: &Instruction| it.callee().is_some_and(|id| recursive[id.0]);
        if let Some(index) = block.instructions.iter().position(reenters) {
            let (call, rest) = function.split(next, index);
            function.blocks[next].instructions.push(call);
            calls.push(next);
            rests.push(rest);
        }
        next = BlockId(next.0 + 1);
    }
    for (register, points) in ir::live_into(function, &rests) {
        if register == frame.top {
            continue;
        }
        let size = function.registers[register].size().max(1);
        let offset = frame.reserve(size, size);
        for point in points {
            let call = function.blocks[calls[point]].instructions.pop();
            let call = call.expect("the block ends in its call");
            if !call.writes().any(|written| written == register) {
                let (save, restore) = spill(function, call.pos, register, frame.address(offset));
                function.blocks[calls[point]].instructions.push(save);
                let rest = &mut function.blocks[rests[point]];
                rest.instructions.splice(..0, restore);
            }
            function.blocks[calls[point]].instructions.push(call);
        }
    }
}

/// Code that stores a register, and code that loads it. A predicate travels as a byte.
fn spill(
    function: &mut Function,
    pos: Pos,
    register: Register,
    address: Input,
) -> (Instruction, [Instruction; 2]) {
    let ty = match function.registers[register] {
        Type::Pred => Type::B8,
        ty => ty,
    };
    let loaded = function.register(ty);
    let restore = [
        load(pos, Output::new(loaded, ty), address),
        function.copy(pos, register, loaded),
    ];
    (store(pos, address, Input::value(register, ty)), restore)
}
