//! Emits the blocks of one function, and converts operands to what operations take and give.

use super::{
    Builder, Ty, Value,
    builder::{Environment, Variable, list},
};
use crate::{
    Form,
    abi::Hidden,
    ir::{
        self, Base, Function, FunctionId, Graph, Input, Instruction, Op, Operand, Program,
        Register, Role, Space, Terminator, Type,
    },
};

/// A function's parameters after the argument buffer, and its body.
pub struct Emitted {
    pub parameters: Vec<Value>,
    pub body: String,
}

/// The name of a device function in LLVM. PTX names could clash with LLVM's own.
pub fn symbol(program: &Program, id: FunctionId) -> String {
    format!("@\"{}.{}\"", program.functions[id].name, id.0)
}

/// The type that a function returns.
pub fn result_type(function: &Function) -> String {
    format!(
        "{{{}}}",
        list(
            function
                .results
                .iter()
                .map(|&result| storage(function, result))
        )
    )
}

/// The type that a register is kept as. Floats stay floats, which LLVM optimises better.
fn storage(function: &Function, register: Register) -> Ty {
    match function.registers[register] {
        ty @ (Type::F32 | Type::F64) => Ty::of(ty),
        ty => Ty::int(ir::bits(ty)),
    }
}

pub fn emit(program: &Program, function: &Function, environment: &Environment) -> Emitted {
    let b = Builder::new(environment);
    let graph = Graph::of(function);
    let slot =
        |slot: &ir::Slot| b.alloca(format_args!("[{} x i8], align {}", slot.size, slot.align));
    let variable = |(index, crosses): (usize, bool)| {
        crosses.then(|| b.uninitialised(storage(function, Register(index))))
    };
    let mut emitter = Emitter {
        b: &b,
        program,
        function,
        slots: function.slots.iter().map(slot).collect(),
        variables: cross_blocks(function, &graph)
            .into_iter()
            .enumerate()
            .map(variable)
            .collect(),
        known: vec![None; function.registers.len()],
        block: usize::MAX,
    };
    let mut parameters = Vec::new();
    for &register in &function.parameters {
        let value = b.fresh(storage(function, register));
        emitter.write(register, value, false);
        parameters.push(value);
    }
    b.line(format_args!("br label %b0"));
    for &id in &graph.order {
        b.line(format_args!("\nb{}:", id.0));
        emitter.block = id.0;
        b.forget_note();
        let block = &function.blocks[id];
        block
            .instructions
            .iter()
            .for_each(|instruction| emitter.instruction(instruction));
        emitter.terminator(&block.terminator);
    }
    Emitted {
        parameters,
        body: b.finish(),
    }
}

/// Which registers some block reads before writing them. Only those need an `alloca`.
fn cross_blocks(function: &Function, graph: &Graph) -> Vec<bool> {
    let mut crosses = vec![false; function.registers.len()];
    let mut written_in = vec![None; function.registers.len()];
    function
        .results
        .iter()
        .for_each(|&result| crosses[result] = true);
    for &id in &graph.order {
        let block = &function.blocks[id];
        for instruction in &block.instructions {
            instruction
                .reads()
                .for_each(|read| crosses[read] |= written_in[read] != Some(id));
            instruction
                .writes()
                .for_each(|written| written_in[written] = Some(id));
        }
        if let Some(condition) = block.terminator.condition() {
            crosses[condition] |= written_in[condition] != Some(id);
        }
    }
    crosses
}

struct Emitter<'a> {
    b: &'a Builder<'a>,
    program: &'a Program,
    function: &'a Function,
    slots: Vec<Value>,
    variables: Vec<Option<Variable<'a>>>,
    /// Each register's latest value, with the block in which that can be used.
    known: Vec<Option<(usize, Value)>>,
    block: usize,
}

impl Emitter<'_> {
    fn read(&mut self, register: Register) -> Value {
        let value = match (self.known[register], self.variables[register]) {
            (Some((block, value)), _) if block == self.block => value,
            (_, Some(variable)) => variable.get(),
            _ => unreachable!("a register that is read before it is written has a variable"),
        };
        self.known[register] = Some((self.block, value));
        value
    }

    fn write(&mut self, register: Register, value: Value, signed: bool) {
        let value = self
            .b
            .reinterpret(value, storage(self.function, register), signed);
        self.known[register] = Some((self.block, value));
        if let Some(variable) = self.variables[register] {
            variable.set(value);
        }
    }

    fn base(&self, base: Base) -> Value {
        let b = self.b;
        match base {
            Base::Variables => b.hidden(Hidden::VARIABLES, Ty::I64),
            Base::Parameters => b.cast("ptrtoint", b.arguments(), Ty::I64),
            Base::DynamicShared => Ty::I64.constant(b.environment.dynamic_shared_offset),
            Base::Slot(slot) => b.cast("ptrtoint", self.slots[slot], Ty::I64),
            Base::GenericSlot(slot) => b.or(b.window(Space::Local), self.base(Base::Slot(slot))),
            Base::Window(space) => b.window(space),
        }
    }

    fn value(&mut self, operand: Operand, ty: Ty) -> Value {
        let b = self.b;
        if let Some(register) = operand.as_register() {
            return b.reinterpret(self.read(register), ty, false);
        }
        let whole = Ty::int(ty.bits());
        let base = operand.base.map(|base| self.base(base));
        let register = operand.register.map(|register| self.read(register));
        let terms = base
            .into_iter()
            .chain(register)
            .map(|term| b.reinterpret(term, whole, false));
        let constant = (operand.constant != 0).then(|| whole.constant(operand.constant));
        let sum = terms.chain(constant).reduce(|sum, term| b.add(sum, term));
        b.bitcast(sum.unwrap_or(whole.constant(0)), ty)
    }

    /// Points from the object itself where it is known, so that LLVM can keep slots in registers.
    fn pointer(&mut self, operand: Operand, space: Space) -> Value {
        let (b, ty) = (self.b, Ty::pointer(space));
        let object = match (operand.base, space) {
            (Some(Base::Slot(slot)), Space::Local) => Some(self.slots[slot]),
            (Some(Base::Parameters), Space::Constant) => Some(b.arguments()),
            _ => None,
        };
        if let Some(object) = object {
            let relative = Operand {
                base: None,
                ..operand
            };
            let offset = self.value(relative, ty.as_ints());
            let pointer = b.offset(object, offset);
            if let Some(Base::Slot(slot)) = operand.base {
                let size = self.function.slots[slot].size;
                b.into_slot.set(Some((pointer, (object, offset, size))));
            }
            return pointer;
        }
        if space == Space::Shared && b.environment.form == Form::SharedInMemory {
            return b.shared(self.value(operand, Ty::I32));
        }
        if operand.base.is_none() && operand.register.is_none() {
            return ty.constant(operand.constant);
        }
        let start = self.value(
            Operand {
                constant: 0,
                ..operand
            },
            ty.as_ints(),
        );
        b.offset(b.cast("inttoptr", start, ty), start.like(operand.constant))
    }

    fn input(&mut self, input: &Input) -> Value {
        match input.role {
            Role::Value(ty) => self.value(input.operand, Ty::of(ty)),
            Role::Address(space) => self.pointer(input.operand, space),
        }
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let inputs: Vec<_> = instruction
            .inputs
            .iter()
            .map(|input| self.input(input))
            .collect();
        let results = match &instruction.op {
            Op::Copy => inputs,
            Op::Call(callee) => self.call(*callee, &inputs),
            Op::Family(operation) => operation.emit(self.b, &inputs),
        };
        assert!(
            results.len() >= instruction.outputs.len(),
            "{instruction:?} lacks a result"
        );
        for (output, value) in instruction.outputs.iter().zip(results) {
            if let Some(register) = output.register {
                self.write(register, value, ir::is_signed(output.ty));
            }
        }
    }

    fn call(&self, id: FunctionId, inputs: &[Value]) -> Vec<Value> {
        let (b, callee) = (self.b, &self.program.functions[id]);
        b.forget_note();
        let pass = |(&value, &parameter)| b.bitcast(value, storage(callee, parameter));
        let passed = inputs.iter().zip(&callee.parameters).map(pass);
        let arguments = list([b.arguments()].into_iter().chain(passed));
        let (ty, symbol) = (result_type(callee), symbol(self.program, id));
        let all = b
            .assign(Ty::VOID, format_args!("call {ty} {symbol}({arguments})"))
            .name;
        let extract = |(index, &result)| {
            b.assign(
                storage(callee, result),
                format_args!("extractvalue {ty} {all}, {index}"),
            )
        };
        callee.results.iter().enumerate().map(extract).collect()
    }

    fn terminator(&mut self, terminator: &Terminator) {
        let b = self.b;
        match terminator {
            Terminator::Jump(target) => b.line(format_args!("br label %b{}", target.0)),
            Terminator::Branch(condition, [yes, no]) => {
                let condition = self.read(*condition);
                b.line(format_args!(
                    "br {condition}, label %b{}, label %b{}",
                    yes.0, no.0
                ));
            }
            Terminator::Switch(register, cases, default) => {
                let value = self.read(*register);
                b.line(format_args!("switch {value}, label %b{} [", default.0));
                for &(case, target) in cases {
                    b.line(format_args!("  {}, label %b{}", value.like(case), target.0));
                }
                b.line(format_args!("]"));
            }
            Terminator::Return => {
                let ty = result_type(self.function);
                let mut all = Ty::VOID.undefined().name;
                for (index, &result) in self.function.results.iter().enumerate() {
                    let value = self.read(result);
                    let insert = format_args!("insertvalue {ty} {all}, {value}, {index}");
                    all = b.assign(Ty::VOID, insert).name;
                }
                b.line(format_args!("ret {ty} {all}"));
            }
            Terminator::Exit => b.line(format_args!("ret void")),
            Terminator::Trap => {
                b.call("trap", Ty::VOID, &[]);
                b.line(format_args!("unreachable"));
            }
        }
    }
}
