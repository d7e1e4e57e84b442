//! Barriers for part of a block, as counters in shared memory.
//!
//! A warp meets, one of its lanes adds it to the barrier's word, and then it polls until the word's
//! generation changes. Whoever finds the count complete starts the next generation. A kernel that
//! has only whole-block barriers needs none of this: it keeps the hardware's.

use crate::{
    abi::Hidden,
    instructions,
    ir::{
        Access, Agreement, Barrier, BlockId, ENTRY, Function, Input, Instruction, Meaning,
        Operation, Output, SharedLayout, Terminator, Type, WARP_LANES, WarpSync,
    },
    llvm::{Builder, Ordering, Scope, Ty, Value},
};

/// A block has this many barriers. One more word counts the threads that have exited.
const BARRIERS: u64 = 16;
const WORD_BYTES: u64 = 8;

// The fields of a barrier's word, by their lowest bits.
const FIELD_MASK: u64 = 0xfff;
const ARRIVED: u64 = 0;
/// The threads so far whose predicate held.
const TALLY: u64 = 12;
/// The tally of the generation before.
const RESULT: u64 = 24;
const GENERATION: u64 = 36;

#[derive(Clone, Copy, Debug)]
enum Step {
    Clear,
    /// From a barrier's inputs: the generation that the warp joined.
    Arrive {
        counted: bool,
    },
    /// From its number, its count and that generation: whether it is over, and its tally.
    Poll {
        counted: bool,
    },
    Leave,
}

#[derive(Debug)]
struct Counter {
    step: Step,
    /// The address of the first word.
    words: u64,
}

fn barrier(instruction: &Instruction) -> Option<Barrier> {
    if let Meaning::Barrier(barrier) = instruction.meaning() {
        Some(barrier)
    } else {
        None
    }
}

/// Replaces all barriers if any has a thread count, because they share their numbers.
pub fn replace_barriers(kernel: &mut Function, shared: &mut SharedLayout) {
    if !kernel
        .instructions()
        .filter_map(barrier)
        .any(|barrier| barrier.counted)
    {
        return;
    }
    let words = shared.reserve((BARRIERS + 1) * WORD_BYTES, WORD_BYTES);
    let step = |pos, step, outputs, inputs| {
        Instruction::new(pos, Counter { step, words }, outputs, inputs)
    };
    let mut next = 0;
    while let Some(block) = kernel.blocks.get_mut(next) {
        let id = BlockId(next);
        next += 1;
        let found = block
            .instructions
            .iter()
            .enumerate()
            .find_map(|(at, i)| Some((at, barrier(i)?)));
        let Some((index, Barrier { counted, waits })) = found else {
            if matches!(block.terminator, Terminator::Exit) {
                block
                    .instructions
                    .push(step(block.pos, Step::Leave, Vec::new(), Vec::new()));
            }
            continue;
        };
        let (
            Instruction {
                pos,
                inputs,
                outputs,
                ..
            },
            rest,
        ) = kernel.split(id, index);
        let [generation, over, tally] =
            [Type::U64, Type::Pred, Type::U32].map(|ty| kernel.register(ty));
        let polled = vec![inputs[0], inputs[1], Input::value(generation, Type::U64)];
        let arrive = step(
            pos,
            Step::Arrive { counted },
            vec![Output::new(generation, Type::U64)],
            inputs,
        );
        kernel.blocks[id].instructions.push(arrive);
        if waits {
            let poll = kernel.block(pos, Terminator::Trap);
            let results = vec![Output::new(over, Type::Pred), Output::new(tally, Type::U32)];
            kernel.blocks[poll].instructions.push(step(
                pos,
                Step::Poll { counted },
                results,
                polled,
            ));
            kernel.blocks[poll].terminator = Terminator::Branch(over, [rest, poll]);
            kernel.blocks[id].terminator = Terminator::Jump(poll);
            let fetch =
                |&output: &Output| Instruction::copy(pos, output, Input::value(tally, Type::U32));
            kernel.blocks[rest]
                .instructions
                .splice(..0, outputs.iter().map(fetch));
        }
    }
    let entry = &mut kernel.blocks[ENTRY];
    let clear = step(entry.pos, Step::Clear, Vec::new(), Vec::new());
    entry
        .instructions
        .splice(..0, [clear, instructions::whole_block_barrier(entry.pos)]);
}

fn field(b: &Builder, word: Value, start: u64) -> Value {
    b.and(b.lshr(word, word.like(start)), word.like(FIELD_MASK))
}

fn generation(b: &Builder, word: Value) -> Value {
    b.lshr(word, word.like(GENERATION))
}

fn read(b: &Builder, pointer: Value) -> Value {
    b.atomic_load(Ty::I64, pointer, Scope::Block, Ordering::Acquire)
}

/// Whether the word held `old`, and now holds `new`.
fn replace(b: &Builder, pointer: Value, old: Value, new: Value) -> Value {
    b.icmp(
        "eq",
        b.compare_and_swap([pointer, old, new], Scope::Block, Ordering::AcquireRelease),
        old,
    )
}

impl Counter {
    fn word(&self, b: &Builder, index: u64) -> Value {
        b.shared(Ty::I32.constant(self.words + index * WORD_BYTES))
    }

    fn barrier_word(&self, b: &Builder, number: Value) -> Value {
        b.offset(
            self.word(b, 0),
            b.mul(
                b.and(number, number.like(BARRIERS - 1)),
                number.like(WORD_BYTES),
            ),
        )
    }

    /// The word itself, or the start of the next generation if every thread has arrived.
    fn settled(&self, b: &Builder, word: Value, count: Option<Value>) -> Value {
        let needed = count
            .map(|count| b.resize(count, Ty::I64, false))
            .unwrap_or_else(|| {
                let [x, y, z] = [0, 4, 8].map(|axis| b.hidden(Hidden::BLOCK + axis, Ty::I32));
                b.sub(
                    b.resize(b.mul(b.mul(x, y), z), Ty::I64, false),
                    read(b, self.word(b, BARRIERS)),
                )
            });
        let next = b.shl(
            b.add(generation(b, word), word.like(1)),
            word.like(GENERATION),
        );
        let fresh = b.or(next, b.shl(field(b, word, TALLY), word.like(RESULT)));
        b.select(b.icmp("uge", field(b, word, ARRIVED), needed), fresh, word)
    }

    fn arrive(&self, b: &Builder, x: &[Value], counted: bool) -> Value {
        let size = |lanes| b.resize(b.intrinsic("ctpop", &[lanes]), Ty::I64, false);
        let (pointer, lanes) = (self.barrier_word(b, x[0]), b.active_lanes());
        // A thread count goes by whole warps, however many of their lanes are left.
        let arrivals = if counted {
            Ty::I64.constant(WARP_LANES)
        } else {
            size(lanes)
        };
        let share = b.or(arrivals, b.shl(size(b.ballot(x[2])), arrivals.like(TALLY)));
        let (leader, joined) = (
            b.count_zeros("cttz", lanes),
            b.variable(Ty::I32.constant(0)),
        );
        b.fence(Scope::Block, Ordering::Release);
        b.when(b.icmp("eq", b.lane(), leader), || {
            b.repeat(|| {
                let old = read(b, pointer);
                joined.set(b.resize(generation(b, old), Ty::I32, false));
                b.not(replace(
                    b,
                    pointer,
                    old,
                    self.settled(b, b.add(old, share), counted.then_some(x[1])),
                ))
            });
        });
        b.resize(b.shuffle(joined.get(), leader), Ty::I64, false)
    }

    fn poll(&self, b: &Builder, x: &[Value], counted: bool) -> Vec<Value> {
        let pointer = self.barrier_word(b, x[0]);
        let word = read(b, pointer);
        let over = b.icmp("ne", generation(b, word), x[2]);
        b.when(b.not(over), || {
            // An exit can complete a barrier too, and only those who wait can notice.
            if !counted {
                let new = self.settled(b, word, None);
                b.when(b.icmp("ne", new, word), || {
                    replace(b, pointer, word, new);
                });
            }
            b.pause();
        });
        vec![over, b.resize(field(b, word, RESULT), Ty::I32, false)]
    }
}

impl Operation for Counter {
    fn meaning(&self) -> Meaning {
        match self.step {
            Step::Arrive { .. } => Meaning::Warp(WarpSync {
                masked: false,
                orders_memory: true,
                agreement: Agreement::Always,
            }),
            Step::Poll { .. } => Meaning::Access(Access::Update),
            Step::Clear | Step::Leave => Meaning::Access(Access::Store),
        }
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        match self.step {
            Step::Arrive { counted } => return vec![self.arrive(b, x, counted)],
            Step::Poll { counted } => return self.poll(b, x, counted),
            Step::Clear => (0..=BARRIERS)
                .for_each(|index| b.line(format_args!("store i64 0, {}", self.word(b, index)))),
            Step::Leave => {
                b.atomic_update(
                    "add",
                    [self.word(b, BARRIERS), Ty::I64.constant(1)],
                    Scope::Block,
                    Ordering::Release,
                );
            }
        }
        Vec::new()
    }
}
