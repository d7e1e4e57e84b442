//! A resident workgroup: its waves take turns, and meet at barriers.

use super::plan::Plan;
use crate::isa::control::Stop;
use crate::wave::{Buffers, Context, GARBAGE, Line, Wave};
use crate::{Fault, FaultKind};

/// Instructions that a wave runs before the next one has a turn.
const WAVE_TURN: u32 = 1024;

/// The first turn after a barrier, which then doubles. Hardware's waves leave a barrier together,
/// and programs count on that: they read shared memory at once, and soon overwrite it unguarded.
const TURN_AFTER_BARRIER: u32 = 8;

struct Slot {
    wave: Wave,
    /// Why it last stopped.
    stop: Stop,
    /// Which halves were active at its last barrier.
    halves: [bool; 2],
}

/// Its storage outlives it, and serves the next workgroup on the same thread.
#[derive(Default)]
pub struct Workgroup {
    /// The compute unit that it occupies.
    pub unit: u32,
    slots: Vec<Slot>,
    lds: Vec<Line>,
    /// The instructions in each wave's next turn.
    turn: u32,
}

impl Workgroup {
    pub fn start(&mut self, plan: &Plan<'_>, number: u64, unit: u32) {
        (self.unit, self.turn) = (unit, WAVE_TURN);
        self.lds.clear();
        self.lds.resize(
            plan.lds_size as usize / size_of::<Line>(),
            Line([GARBAGE.to_le_bytes(); _]),
        );
        while self.slots.len() < plan.waves() {
            self.slots.push(Slot {
                wave: Wave::new(),
                stop: Stop::End,
                halves: [true; 2],
            });
        }
        for (index, slot) in self.slots[..plan.waves()].iter_mut().enumerate() {
            plan.start(&mut slot.wave, index, number, unit);
            (slot.stop, slot.halves) = (Stop::Yield, [true; 2]);
        }
    }

    /// How many waves it has storage for.
    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// Gives each wave up to `rounds` turns, short ones aside, and says whether all have ended.
    pub fn run(
        &mut self,
        plan: &Plan<'_>,
        buffers: &mut Buffers,
        mut rounds: u32,
        executed: &mut u64,
    ) -> Result<bool, Fault> {
        let mut context = Context {
            global: plan.global(),
            lds: &mut self.lds,
            buffers,
            allocated: plan.allocated,
            host: plan.device.host,
        };
        let slots = &mut self.slots[..plan.waves()];
        while rounds > 0 {
            for slot in slots.iter_mut().filter(|slot| slot.stop == Stop::Yield) {
                let turn = plan.program.run(&mut slot.wave, &mut context, self.turn);
                *executed += u64::from(turn.executed);
                slot.stop = turn
                    .outcome
                    .map_err(|(kind, address)| plan.fault(kind, address))?;
                if slot.stop == Stop::Barrier && plan.device.flag_half_wave_barriers {
                    slot.check_halves(plan)?;
                }
            }
            if slots.iter().all(|slot| slot.stop == Stop::End) {
                return Ok(true);
            }
            // A barrier does not wait for waves that have ended.
            if slots.iter().all(|slot| slot.stop != Stop::Yield) {
                self.turn = TURN_AFTER_BARRIER;
                for slot in slots.iter_mut().filter(|slot| slot.stop == Stop::Barrier) {
                    slot.stop = Stop::Yield;
                }
            } else if self.turn < WAVE_TURN {
                self.turn *= 2;
                continue;
            }
            rounds -= 1;
        }
        Ok(false)
    }
}

impl Slot {
    /// One half alone may only mean that the other has left. It is wrong if the other then follows.
    fn check_halves(&mut self, plan: &Plan<'_>) -> Result<(), Fault> {
        let exec = self.wave.exec();
        let [low, high] = [exec as u32 != 0, exec >> 32 != 0];
        if low != high && self.halves == [high, low] {
            let barrier = plan.program.previous_address(&self.wave);
            return Err(plan.fault(FaultKind::HalfWaveBarrier(exec), barrier));
        }
        self.halves = [low, high];
        Ok(())
    }
}
