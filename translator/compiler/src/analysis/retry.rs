//! Recognises the compare-and-swap retry loop, which waits for nobody.
//!
//! It goes round only when its swap has failed, and then expects the value that it found. So it
//! can fail again only if another thread has changed the value: somebody always makes progress.

use std::collections::HashMap;

use crate::ir::{
    self, Access, Arithmetic, BlockId, Function, Graph, Input, Loop, Meaning, Register, Relation,
    Terminator,
};

/// A value in one iteration.
#[derive(Clone, Copy, PartialEq)]
enum Symbol {
    /// What this register held when the iteration began.
    Initial(Register),
    /// What the swap found.
    Found,
    /// Whether the swap failed, or whether it did not.
    Failed(bool),
    Other,
}

#[derive(Clone, Default)]
struct State {
    written: HashMap<Register, Symbol>,
    failed: bool,
}

impl State {
    fn register(&self, register: Register) -> Symbol {
        self.written
            .get(&register)
            .copied()
            .unwrap_or(Symbol::Initial(register))
    }

    /// Only whole registers count, so that no bits are lost between the swap and the test.
    fn input(&self, function: &Function, input: &Input) -> Symbol {
        let whole =
            |&register: &Register| ir::bits(function.registers[register]) == ir::bits(input.ty());
        input
            .operand
            .as_register()
            .filter(whole)
            .map_or(Symbol::Other, |register| self.register(register))
    }

    fn meet(&mut self, other: &Self) {
        let registers: Vec<_> = self
            .written
            .keys()
            .chain(other.written.keys())
            .copied()
            .collect();
        for register in registers {
            if self.register(register) != other.register(register) {
                self.written.insert(register, Symbol::Other);
            }
        }
        self.failed &= other.failed;
    }
}

/// Whether a reducible loop is a retry loop.
pub fn is_lock_free(function: &Function, graph: &Graph, cycle: &Loop) -> bool {
    let mut states: HashMap<BlockId, State> = HashMap::from([(cycle.header, State::default())]);
    let (mut expected, mut address) = (None, None);
    for (place, &id) in cycle.body.iter().enumerate() {
        let Some(mut state) = states.remove(&id) else {
            return false;
        };
        let block = &function.blocks[id];
        for instruction in &block.instructions {
            let input = |index: usize| state.input(function, &instruction.inputs[index]);
            let mut symbol = match instruction.meaning() {
                Meaning::Arithmetic(Arithmetic::Copy) => input(0),
                Meaning::Access(Access::Swap) => {
                    let (Symbol::Initial(register), None) = (input(1), expected) else {
                        return false;
                    };
                    expected = Some(register);
                    address = instruction.inputs[0]
                        .operand
                        .register
                        .map(|base| state.register(base));
                    Symbol::Found
                }
                Meaning::Arithmetic(Arithmetic::Compare(
                    r @ (Relation::Equal | Relation::NotEqual),
                )) => {
                    let pair = [input(0), input(1)];
                    let tests = expected.is_some_and(|e| pair.contains(&Symbol::Initial(e)))
                        && pair.contains(&Symbol::Found);
                    if tests {
                        Symbol::Failed(r == Relation::NotEqual)
                    } else {
                        Symbol::Other
                    }
                }
                _ => Symbol::Other,
            };
            for output in &instruction.outputs {
                let first = std::mem::replace(&mut symbol, Symbol::Other);
                state
                    .written
                    .extend(output.register.map(|register| (register, first)));
            }
        }
        for &next in graph.successors[id]
            .iter()
            .filter(|&&next| cycle.contains(next))
        {
            let mut state = state.clone();
            if let Terminator::Branch(condition, [yes, no]) = block.terminator {
                state.failed |=
                    yes != no && state.register(condition) == Symbol::Failed(next == yes);
            }
            if next == cycle.header {
                let renewed =
                    expected.is_some_and(|register| state.register(register) == Symbol::Found);
                let fixed = address
                    .is_none_or(|a| matches!(a, Symbol::Initial(r) if state.register(r) == a));
                if !(state.failed && renewed && fixed) {
                    return false;
                }
            } else if cycle.body[..=place].contains(&next) {
                return false;
            } else {
                states
                    .entry(next)
                    .and_modify(|known| known.meet(&state))
                    .or_insert(state);
            }
        }
    }
    true
}
