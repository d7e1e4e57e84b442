//! The steps of a round that all lanes of a wave run together.

use crate::{
    ir::{Instruction, Meaning, Operation, Pos, Source},
    llvm::{Builder, Ty, Value},
};

/// The state of a lane that waits for nothing.
pub const RUNNABLE: u64 = 0;
/// The state of a lane whose thread has ended.
pub const EXITED: u64 = 1;
/// The least state of a lane that waits for others.
pub const FIRST_MEETING: u64 = 2;
/// Set in the state of a lane that waits for both warps, and not for the lanes of a mask.
pub const WHOLE_WAVE: u64 = 1 << 30;

#[derive(Debug)]
pub enum Meet {
    /// From a lane's state and mask: the meeting that it takes part in now, or else 0, and
    /// whether all lanes have exited.
    Choose,
    /// From a lane's state and resume point: that point if it runs now, or else 0.
    Resume,
    /// Only keeps the lanes together.
    Converge,
}

/// An instruction that keeps LLVM from letting lanes pass it apart.
pub fn converge(pos: Pos) -> Instruction {
    Instruction::new(pos, Meet::Converge, Vec::new(), Vec::new())
}

/// Takes the waiting lanes group by group. A group has one state and one mask, and is complete
/// when it holds every lane of that mask that has not exited.
fn choose(b: &Builder, state: Value, mask: Value) -> Vec<Value> {
    let alive = b.wave_ballot(b.icmp("ne", state, state.like(EXITED)));
    let in_warp = b.shl(
        b.resize(mask, Ty::I64, false),
        b.resize(b.warp_start(), Ty::I64, false),
    );
    let whole_wave = b.nonzero(b.and(state, state.like(WHOLE_WAVE)));
    let wanted = b.select(whole_wave, alive, b.and(in_warp, alive));
    let pending = b.variable(b.wave_ballot(b.icmp("uge", state, state.like(FIRST_MEETING))));
    let turn = b.variable(state.like(0));
    b.when(b.nonzero(pending.get()), || {
        b.repeat(|| {
            let first = b.resize(b.count_zeros("cttz", pending.get()), Ty::I32, false);
            let [its_state, its_wanted] =
                [state, wanted].map(|own| b.intrinsic("amdgcn.readlane", &[own, first]));
            let member = b.and(
                b.icmp("eq", state, its_state),
                b.icmp("eq", wanted, its_wanted),
            );
            let others = b.not(b.wave_ballot(member));
            let complete = b.not(b.nonzero(b.and(its_wanted, others)));
            turn.set(b.select(b.and(member, complete), state, turn.get()));
            pending.set(b.and(pending.get(), others));
            b.nonzero(pending.get())
        });
    });
    vec![turn.get(), b.not(b.nonzero(alive))]
}

impl Operation for Meet {
    fn meaning(&self) -> Meaning {
        Meaning::Source(Source::Unknown)
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        b.converge();
        match self {
            Self::Choose => choose(b, x[0], x[1]),
            Self::Resume => {
                vec![b.select(b.icmp("eq", x[0], x[0].like(RUNNABLE)), x[1], x[1].like(0))]
            }
            Self::Converge => Vec::new(),
        }
    }
}
