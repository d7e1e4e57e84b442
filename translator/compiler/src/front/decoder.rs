//! What a family sees of one PTX instruction: its modifiers here, its operands in `operands`.

use telewarp_ptx as ptx;

use super::{SharedKey, calls, control, function::Body};
use crate::{
    Error, Result, instructions,
    ir::{Input, Instruction, Operation, Output, Register, Type},
};

/// One PTX instruction while it is decoded. Whatever its family does not take is refused.
pub struct Decoder<'d, 'a, 'm> {
    pub(super) body: &'d mut Body<'a, 'm>,
    pub(super) source: &'d ptx::Instruction<'d>,
    /// The modifiers that have not been taken.
    modifiers: Vec<&'d str>,
    /// One past the last operand that has been taken.
    operands_taken: usize,
    /// Whether registers may be wider than the instruction's types.
    pub(super) wider_registers: bool,
}

impl<'d, 'a, 'm> Decoder<'d, 'a, 'm> {
    pub(super) fn decode(body: &'d mut Body<'a, 'm>, source: &'d ptx::Instruction) -> Result<()> {
        let modifiers = source.modifiers.clone();
        let mut d = Self {
            body,
            source,
            modifiers,
            operands_taken: 0,
            wider_registers: false,
        };
        let decode = match source.opcode {
            "bra" => control::branch,
            "brx" => control::indexed_branch,
            "ret" | "exit" | "trap" | "brkpt" => control::leave,
            "call" => calls::call,
            opcode => instructions::decoder(opcode).ok_or_else(|| d.unsupported())?,
        };
        let decoded = decode(&mut d);
        // A modifier that we do not know may be why the operands made no sense.
        if decoded.is_ok() || matches!(decoded, Err(Error::Invalid { .. })) && d.operands_taken > 0
        {
            d.finish_modifiers()?;
        }
        decoded?;
        if d.operands_taken < source.operands.len() {
            return Err(d.refuse(&format!("{} operands", source.operands.len())));
        }
        Ok(())
    }

    fn finish_modifiers(&self) -> Result<()> {
        self.modifiers
            .first()
            .map_or(Ok(()), |left| Err(self.refuse(&format!(".{left}"))))
    }

    /// The instruction's name, without modifiers.
    pub fn opcode(&self) -> &'d str {
        self.source.opcode
    }

    /// The error for an instruction that cannot be translated.
    pub fn unsupported(&self) -> Error {
        Error::unsupported(
            self.body.linker.module,
            self.source.pos,
            self.source.mnemonic(),
        )
    }

    /// The error for one part of the instruction that cannot be translated.
    pub fn refuse(&self, part: &str) -> Error {
        let what = format!("{} with {part}", self.source.mnemonic());
        Error::unsupported(self.body.linker.module, self.source.pos, what)
    }

    /// The error for an instruction that breaks the rules of PTX.
    pub fn invalid(&self, message: &str) -> Error {
        self.body.invalid(
            self.source.pos,
            format!("{}: {message}", self.source.mnemonic()),
        )
    }

    /// Takes the first modifier that `parse` accepts.
    pub fn take<T>(&mut self, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut modifiers = self.modifiers.iter().enumerate();
        let (index, value) = modifiers.find_map(|(index, word)| Some((index, parse(word)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    /// Takes a modifier if it is there.
    pub fn flag(&mut self, name: &str) -> bool {
        self.any(&[name])
    }

    /// Takes one of these modifiers if any is there.
    pub fn any(&mut self, names: &[&str]) -> bool {
        self.take(|word| names.contains(&word).then_some(()))
            .is_some()
    }

    /// Takes one of a table's modifiers if any is there.
    pub fn choice<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        self.take(|word| {
            table
                .iter()
                .find(|(name, _)| *name == word)
                .map(|&(_, value)| value)
        })
    }

    /// Takes one of a table's modifiers.
    pub fn require<T: Copy>(&mut self, table: &[(&str, T)]) -> Result<T> {
        self.choice(table).ok_or_else(|| self.unsupported())
    }

    /// The next type among the modifiers, which is not taken.
    pub fn peek_type(&self) -> Option<Type> {
        self.modifiers.iter().find_map(|word| Type::from_name(word))
    }

    /// Takes the next type among the modifiers, which must be in one of the `allowed` groups.
    pub fn ty(&mut self, allowed: &[&[Type]]) -> Result<Type> {
        let ty = self.take(Type::from_name);
        ty.filter(|ty| allowed.iter().any(|group| group.contains(ty)))
            .ok_or_else(|| self.unsupported())
    }

    /// Lets registers be wider than the types that they are used as, as `ld`, `st` and `cvt` do.
    pub fn allow_wider_registers(&mut self) {
        self.wider_registers = true;
    }

    /// Whether the instruction is in the kernel's own body.
    pub fn in_kernel(&self) -> bool {
        self.body.is_kernel
    }

    /// How many operands the instruction has.
    pub fn operand_count(&self) -> usize {
        self.source.operands.len()
    }

    /// Takes an operand as it was written.
    pub fn operand(&mut self, index: usize) -> Result<&'d ptx::Operand<'d>> {
        self.operands_taken = self.operands_taken.max(index + 1);
        self.source
            .operands
            .get(index)
            .ok_or_else(|| self.invalid("an operand is missing"))
    }

    /// Appends an IR instruction.
    pub fn push(&mut self, op: impl Operation, outputs: Vec<Output>, inputs: Vec<Input>) {
        self.body
            .push(Instruction::new(self.source.pos, op, outputs, inputs));
    }

    /// Appends an IR instruction that is made elsewhere.
    pub fn append(&mut self, make: impl FnOnce(ptx::Pos) -> Instruction) {
        self.body.push(make(self.source.pos));
    }

    /// Appends a copy.
    pub fn copy(&mut self, to: Output, from: Input) {
        self.body.push(Instruction::copy(self.source.pos, to, from));
    }

    /// Appends an IR instruction whose result only other IR instructions read, and returns that.
    pub fn compute(&mut self, op: impl Operation, ty: Type, inputs: Vec<Input>) -> Input {
        let result = self.temporary(ty);
        self.push(op, vec![Output::new(result, ty)], inputs);
        Input::value(result, ty)
    }

    /// Appends the usual kind of instruction: one result, then inputs, of these types.
    pub fn simple(&mut self, op: impl Operation, result: Type, inputs: &[Type]) -> Result<()> {
        let (output, inputs) = (self.output(0, result)?, self.inputs(1, inputs)?);
        self.push(op, vec![output], inputs);
        Ok(())
    }

    /// A new register.
    pub fn temporary(&mut self, ty: Type) -> Register {
        self.body.function.register(ty)
    }

    /// The register that holds the carry flag.
    pub fn carry(&mut self) -> Register {
        *self
            .body
            .carry
            .get_or_insert_with(|| self.body.function.register(Type::Pred))
    }

    /// The address of shared memory that all instructions which ask for `purpose` get.
    pub fn internal_shared(&mut self, purpose: &'static str, size: u64) -> u64 {
        self.body
            .linker
            .shared_offset(SharedKey::Internal(purpose), size, 8)
    }
}
