//! Walks a function's statements, and cuts them into blocks.

use telewarp_ptx::{self as ptx, Pos, Statement};

use super::{
    Decoder, Linker,
    names::{Binding, Scope},
};
use crate::{
    Error, Result,
    ir::{Base, BlockId, ENTRY, Function, Instruction, Operand, Register, SlotId, Terminator},
};

/// A function under construction.
pub(super) struct Body<'a, 'm> {
    pub linker: &'a mut Linker<'m>,
    pub function: Function,
    pub is_kernel: bool,
    /// The innermost is last.
    pub scopes: Vec<Scope>,
    /// Where instructions go.
    pub current: BlockId,
    /// Where `ret` goes.
    pub epilogue: BlockId,
    /// The carry flag, once an instruction has used it.
    pub carry: Option<Register>,
    /// The area for `alloca` and the count of its bytes in use, once an instruction has used them.
    pub stack: Option<(SlotId, Register)>,
}

/// Builds a device function, or the kernel if that is given.
pub(super) fn build(
    linker: &mut Linker,
    header: &ptx::Function,
    kernel: Option<&ptx::Kernel>,
) -> Result<Function> {
    let (module, pos) = (linker.module, header.pos);
    if header.tuning.needs_cluster {
        return Err(Error::unsupported(
            module,
            pos,
            "a kernel that must run in clusters",
        ));
    }
    let statements = module.body(header)?;
    let mut function = Function {
        name: header.name.clone(),
        ..Function::default()
    };
    function.block(pos, Terminator::Trap);
    let end = if kernel.is_some() {
        Terminator::Exit
    } else {
        Terminator::Return
    };
    let mut body = Body {
        linker,
        epilogue: function.block(pos, end),
        function,
        is_kernel: kernel.is_some(),
        scopes: vec![Scope::default()],
        current: ENTRY,
        carry: None,
        stack: None,
    };
    match kernel {
        Some(kernel) => {
            for (variable, layout) in header.signature.params.iter().zip(&kernel.params) {
                let address = Operand::from(Base::Parameters).plus(layout.offset.into());
                body.bind(
                    variable.pos,
                    &variable.name,
                    Binding::memory(address, variable),
                )?;
            }
        }
        None => body.receive(&header.signature)?,
    }
    body.scope(&statements)?;
    body.end(pos, Terminator::Jump(body.epilogue), body.epilogue);
    Ok(body.function)
}

impl Body<'_, '_> {
    pub fn invalid(&self, pos: Pos, message: impl Into<String>) -> Error {
        Error::invalid(self.linker.module.location(pos).line, message)
    }

    pub fn push(&mut self, instruction: Instruction) {
        self.function.blocks[self.current]
            .instructions
            .push(instruction);
    }

    /// A block that [`Self::end`] has yet to end.
    pub fn open_block(&mut self, pos: Pos) -> BlockId {
        self.function.block(pos, Terminator::Trap)
    }

    /// Ends the current block, and goes on in `next`.
    pub fn end(&mut self, pos: Pos, terminator: Terminator, next: BlockId) {
        let block = &mut self.function.blocks[self.current];
        (block.pos, block.terminator) = (pos, terminator);
        self.current = next;
    }

    /// Ends the current block. What follows runs only if it has a label.
    pub fn leave(&mut self, pos: Pos, terminator: Terminator) {
        let next = self.open_block(pos);
        self.end(pos, terminator, next);
    }

    fn scope(&mut self, block: &ptx::Block) -> Result<()> {
        self.scopes.push(Scope::default());
        // Labels can be used before they are defined.
        for statement in &block.statements {
            let owned = |names: &[ptx::Name]| names.iter().map(|name| name.text.into()).collect();
            let (name, binding) = match statement {
                Statement::Label(name) => (name, Binding::Label(self.open_block(name.pos))),
                Statement::BranchTargets(name, all) => (name, Binding::Targets(owned(all))),
                Statement::CallTargets(name, all) => (name, Binding::Targets(owned(all))),
                Statement::CallPrototype(name, signature) => {
                    (name, Binding::Prototype((**signature).clone().into()))
                }
                _ => continue,
            };
            self.bind(name.pos, name.text, binding)?;
        }
        for statement in &block.statements {
            match statement {
                Statement::Instruction(instruction) => self.instruction(instruction)?,
                Statement::Variable(variable) => self.declare(variable)?,
                Statement::Block(inner) => self.scope(inner)?,
                Statement::Label(name) => {
                    let target = self.label(name.pos, name.text)?;
                    self.end(name.pos, Terminator::Jump(target), target);
                }
                // Pragmas are hints to NVIDIA's optimiser, and the rest is bound above.
                _ => {}
            }
        }
        self.scopes.pop();
        Ok(())
    }

    /// A guard becomes a branch around the instruction.
    fn instruction(&mut self, instruction: &ptx::Instruction) -> Result<()> {
        let pos = instruction.pos;
        let Some(guard) = instruction.guard else {
            return Decoder::decode(self, instruction);
        };
        let predicate = self.predicate(pos, guard.predicate)?;
        let (guarded, after) = (self.open_block(pos), self.open_block(pos));
        let targets = if guard.negated {
            [after, guarded]
        } else {
            [guarded, after]
        };
        let branching = self.current;
        self.end(pos, Terminator::Branch(predicate, targets), guarded);
        Decoder::decode(self, instruction)?;
        self.end(pos, Terminator::Jump(after), after);

        // A guarded jump needs no block of its own.
        let block = &self.function.blocks[guarded];
        if let ([], &Terminator::Jump(target)) = (&block.instructions[..], &block.terminator) {
            let direct = |to| if to == guarded { target } else { to };
            self.function.blocks[branching].terminator.retarget(direct);
        }
        Ok(())
    }
}
