//! What a function's body uses of its module, with names resolved through its scopes.

use std::collections::{BTreeSet, HashMap};

use crate::{
    Block, Function, FunctionId, Instruction, Module, Operand, Space, Statement, Variable,
};

#[derive(Default)]
pub(crate) struct Uses<'m> {
    pub callees: BTreeSet<FunctionId>,
    pub calls_indirectly: bool,
    pub addresses_taken: BTreeSet<FunctionId>,
    /// Shared variables, the body's own and those of the module that it names, with repeats.
    pub shared: Vec<&'m Variable>,
}

impl<'m> Uses<'m> {
    pub fn of(module: &'m Module, function: &'m Function, body: &'m Block) -> Self {
        let mut walker = Walker {
            module,
            locals: HashMap::new(),
            uses: Self::default(),
        };
        let signature = &function.signature;
        for param in signature.returns.iter().chain(&signature.params) {
            walker.declare(&param.name, param.count);
        }
        walker.block(body);
        walker.uses
    }
}

struct Walker<'m> {
    module: &'m Module,
    /// For each name in scope, and whether it is the stem of `name<N>`, one entry per declaration:
    /// the largest `N` so far.
    locals: HashMap<(&'m str, bool), Vec<u32>>,
    uses: Uses<'m>,
}

/// The name that a statement declares, and the `N` of `name<N>`.
fn declared<'m>(statement: &'m Statement) -> Option<(&'m str, Option<u32>)> {
    match statement {
        Statement::Variable(variable) => Some((&variable.name, variable.count)),
        Statement::Label(name)
        | Statement::CallPrototype(name, _)
        | Statement::CallTargets(name, _)
        | Statement::BranchTargets(name, _) => Some((name.text, None)),
        _ => None,
    }
}

impl<'m> Walker<'m> {
    fn declare(&mut self, name: &'m str, count: Option<u32>) {
        let counts = self.locals.entry((name, count.is_some())).or_default();
        counts.push(count.max(counts.last().copied()).unwrap_or(0));
    }

    fn is_local(&self, name: &str) -> bool {
        let innermost = |key| self.locals.get(&key).and_then(|counts| counts.last());
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let index = name[stem.len()..].parse::<u32>();
        innermost((name, false)).is_some()
            || index.is_ok_and(|index| innermost((stem, true)).is_some_and(|&count| index < count))
    }

    fn block(&mut self, block: &'m Block) {
        for statement in &block.statements {
            if let Some((name, count)) = declared(statement) {
                self.declare(name, count);
            }
            match statement {
                Statement::Instruction(instruction) => self.instruction(instruction),
                Statement::Block(inner) => self.block(inner),
                Statement::Variable(variable) => self.variable(variable),
                Statement::CallTargets(_, names) => names.iter().for_each(|n| self.name(n.text)),
                _ => {}
            }
        }
        for (name, count) in block.statements.iter().filter_map(declared) {
            self.locals
                .entry((name, count.is_some()))
                .or_default()
                .pop();
        }
    }

    fn variable(&mut self, variable: &'m Variable) {
        if variable.space == Space::Shared {
            self.uses.shared.push(variable);
        }
        for relocation in variable
            .initializer
            .iter()
            .flat_map(|given| &given.relocations)
        {
            self.name(&relocation.symbol);
        }
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let mut awaits_callee = instruction.opcode == "call";
        for operand in &instruction.operands {
            match operand {
                Operand::Name(name) if awaits_callee => {
                    awaits_callee = false;
                    match self.module.function(name).filter(|_| !self.is_local(name)) {
                        Some(callee) => _ = self.uses.callees.insert(callee.id),
                        None => self.uses.calls_indirectly = true,
                    }
                }
                _ => self.operand(operand),
            }
        }
    }

    fn operand(&mut self, operand: &Operand) {
        match operand {
            Operand::Name(name)
            | Operand::Part(name, _)
            | Operand::Offset(name, _)
            | Operand::Element(name, _)
            | Operand::Address {
                base: Some(name), ..
            } => self.name(name),
            Operand::Vector(items) | Operand::List(items) => {
                items.iter().for_each(|item| self.operand(item));
            }
            _ => {}
        }
    }

    fn name(&mut self, name: &str) {
        if let Some(function) = self.module.function(name) {
            if !self.is_local(name) {
                self.uses.addresses_taken.insert(function.id);
            }
        } else if let Some(variable) = self.module.declaration(name)
            && variable.space == Space::Shared
            && !self.is_local(name)
        {
            self.uses.shared.push(variable);
        }
    }
}
