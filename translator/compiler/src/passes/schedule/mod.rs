//! The scheduled lowering: every lane keeps a resume point, and yields wherever it may wait.
//!
//! The kernel becomes one loop of rounds, which all lanes of a wave run together, exited ones too.
//! In a round, the lanes that have all arrived at a warp instruction or a barrier run it, and then
//! every lane that is not waiting runs on to its next yield. So no lane can starve another.

mod carriers;
mod counters;
mod meet;

use std::collections::HashMap;

pub use meet::converge;
use meet::{EXITED, FIRST_MEETING, Meet, RUNNABLE, WHOLE_WAVE};

use crate::{
    analysis,
    ir::{
        BlockId, ENTRY, Function, Graph, Input, Instruction, Meaning, Operand, Output, Pos,
        Register, SharedLayout, Terminator, Type,
    },
};

/// A block that ends by yielding, and the block that its lanes resume at.
#[derive(Clone, Copy)]
struct Yield {
    from: BlockId,
    resume: BlockId,
}

struct Scheduler<'f> {
    kernel: &'f mut Function,
    /// [`RUNNABLE`], [`EXITED`], or the meeting that the lane waits at.
    state: Register,
    /// The lanes that it waits for.
    mask: Register,
    /// One instruction for each kind that lanes wait at. Lanes meet from different places in the
    /// code, so they pass their operands in its registers.
    meetings: Vec<(u64, Instruction)>,
    kinds: HashMap<String, usize>,
    yields: Vec<Yield>,
}

/// Rewrites a kernel into which all that may wait has been inlined. With `whole_warps` it has been
/// proved that no warp is ever split at a yield, so warp instructions run where they stand.
pub fn run(
    kernel: &mut Function,
    shared: &mut SharedLayout,
    observers: &[bool],
    whole_warps: bool,
) {
    counters::replace_barriers(kernel, shared);
    let waiting = analysis::waiting_loops(kernel, &Graph::of(kernel), observers);
    let waiting: Vec<_> = waiting.iter().map(|cycle| cycle.header).collect();
    let own_registers = kernel.registers.len();
    let (state, mask) = (kernel.register(Type::U32), kernel.register(Type::U32));
    let (meetings, kinds, yields) = Default::default();
    let mut scheduler = Scheduler {
        kernel,
        state,
        mask,
        meetings,
        kinds,
        yields,
    };
    scheduler.yield_at_meetings(whole_warps);
    scheduler.yield_in_loops(&waiting);
    carriers::share(scheduler.kernel, &scheduler.yields, own_registers);
    scheduler.build_rounds();
}

impl Scheduler<'_> {
    fn set(&mut self, block: BlockId, register: Register, value: impl Into<Operand>) {
        let copy = self
            .kernel
            .copy(self.kernel.blocks[block].pos, register, value);
        self.kernel.blocks[block].instructions.push(copy);
    }

    fn yield_at_meetings(&mut self, whole_warps: bool) {
        let yields = |instruction: &Instruction| match instruction.meaning() {
            Meaning::Warp(_) => !whole_warps,
            meaning => meaning.synchronises(),
        };
        let mut pending = Graph::of(self.kernel).order;
        while let Some(from) = pending.pop() {
            let instructions = &self.kernel.blocks[from].instructions;
            let Some(index) = instructions.iter().rposition(yields) else {
                continue;
            };
            let (site, resume) = self.kernel.split(from, index);
            let wait = self.kernel.block(site.pos, Terminator::Jump(resume));
            self.kernel.blocks[from].terminator = Terminator::Jump(wait);
            pending.push(from);

            let (number, common) = self.meeting_for(&site);
            let pass = |(to, from): (Register, &Input)| {
                Instruction::copy(
                    site.pos,
                    Output::new(to, from.ty()),
                    Input::value(from.operand, from.ty()),
                )
            };
            self.kernel.blocks[wait]
                .instructions
                .extend(common.reads().zip(&site.inputs).map(pass));
            let fetch = |(to, from): (&Output, Register)| {
                Instruction::copy(site.pos, *to, Input::value(from, to.ty))
            };
            self.kernel.blocks[resume]
                .instructions
                .splice(..0, site.outputs.iter().zip(common.writes()).map(fetch));
            let mask = match (site.meaning(), site.inputs.last()) {
                (Meaning::Warp(sync), Some(mask)) if sync.masked => mask.operand,
                _ => u64::MAX.into(),
            };
            self.set(wait, self.mask, mask);
            self.set(wait, self.state, number);
            self.yields.push(Yield { from: wait, resume });
        }
    }

    fn meeting_for(&mut self, site: &Instruction) -> (u64, Instruction) {
        let roles: Vec<_> = site.inputs.iter().map(|input| input.role).collect();
        let index = *self
            .kinds
            .entry(format!("{:?} {roles:?}", site.op))
            .or_insert_with(|| {
                let mut common = Instruction {
                    outputs: Vec::new(),
                    ..site.clone()
                };
                for input in &mut common.inputs {
                    input.operand = self.kernel.register(input.ty()).into();
                }
                let reach = if matches!(site.meaning(), Meaning::Barrier(_)) {
                    WHOLE_WAVE
                } else {
                    0
                };
                self.meetings
                    .push(((FIRST_MEETING + self.meetings.len() as u64) | reach, common));
                self.meetings.len() - 1
            });
        // Some sites ask for more results than others: `shfl` with and without its predicate.
        let outputs = &mut self.meetings[index].1.outputs;
        for output in site.outputs.iter().skip(outputs.len()) {
            outputs.push(Output::new(self.kernel.register(output.ty), output.ty));
        }
        self.meetings[index].clone()
    }

    /// Makes an iteration end in a yield where it could go round without one, if the loop may
    /// wait, or if lanes resume inside it, which would give it a second entry.
    fn yield_in_loops(&mut self, waiting: &[BlockId]) {
        let graph = Graph::of(self.kernel);
        let mut yields = vec![false; self.kernel.blocks.len()];
        self.yields
            .iter()
            .for_each(|point| yields[point.from] = true);
        let mut resumes = yields.clone();
        for cycle in graph.loops().into_iter().rev() {
            let header = cycle.header;
            // In a loop with several entries, a cycle need not pass the header that it had before.
            let waits = waiting
                .iter()
                .any(|&other| other == header || cycle.contains(other));
            if !waits && !cycle.body.iter().any(|&block| resumes[block]) {
                continue;
            }
            resumes[header] = true;
            let unbroken = graph.reached([header], |block| cycle.contains(block) && !yields[block]);
            if !cycle.latches.iter().any(|latch| unbroken.contains(latch)) {
                continue;
            }
            let pos = self.kernel.blocks[header].pos;
            let resume = self.kernel.block(pos, Terminator::Jump(header));
            let from = self.kernel.block(pos, Terminator::Jump(resume));
            // All ways back yield alike, so lanes that take different ones resume together.
            for &latch in &cycle.latches {
                self.kernel.blocks[latch]
                    .terminator
                    .retarget(|to| if to == header { from } else { to });
            }
            self.yields.push(Yield { from, resume });
        }
    }

    fn build_rounds(mut self) {
        let (state, pos) = (self.state, Pos::default());
        let [point, turn, runs] = [Type::U32; 3].map(|ty| self.kernel.register(ty));
        let finished = self.kernel.register(Type::Pred);
        let own_blocks = self.kernel.blocks.len();
        let [start, round, meet, run, latch, end] =
            [(); 6].map(|()| self.kernel.block(pos, Terminator::Exit));

        for block in (0..own_blocks).map(BlockId) {
            if matches!(self.kernel.blocks[block].terminator, Terminator::Exit) {
                self.set(block, state, EXITED);
                self.kernel.blocks[block].terminator = Terminator::Jump(latch);
            }
        }
        let mut points = vec![(1, start)];
        for (number, Yield { from, resume }) in (2..).zip(std::mem::take(&mut self.yields)) {
            self.set(from, point, number);
            self.kernel.blocks[from].terminator = Terminator::Jump(latch);
            points.push((number, resume));
        }
        self.kernel.blocks.swap(ENTRY.0, start.0);
        self.set(ENTRY, state, RUNNABLE);
        self.set(ENTRY, point, 1);
        self.set(ENTRY, self.mask, 0);

        let mut turns = Vec::new();
        for (number, instruction) in std::mem::take(&mut self.meetings) {
            let block = self.kernel.block(pos, Terminator::Jump(run));
            self.kernel.blocks[block].instructions.push(instruction);
            self.set(block, state, RUNNABLE);
            turns.push((number, block));
        }

        let read = |register| Input::value(register, Type::U32);
        let decided = vec![
            Output::new(turn, Type::U32),
            Output::new(finished, Type::Pred),
        ];
        let choose = Instruction::new(
            pos,
            Meet::Choose,
            decided,
            vec![read(state), read(self.mask)],
        );
        let resume = Instruction::new(
            pos,
            Meet::Resume,
            vec![Output::new(runs, Type::U32)],
            vec![read(state), read(point)],
        );
        for (block, instruction, terminator) in [
            (ENTRY, None, Terminator::Jump(round)),
            (
                round,
                Some(choose),
                Terminator::Branch(finished, [end, meet]),
            ),
            (meet, None, Terminator::Switch(turn, turns, run)),
            (run, Some(resume), Terminator::Switch(runs, points, latch)),
            (latch, Some(converge(pos)), Terminator::Jump(round)),
        ] {
            self.kernel.blocks[block].instructions.extend(instruction);
            self.kernel.blocks[block].terminator = terminator;
        }
    }
}
