//! Runs a dispatch's workgroups on host threads.
//!
//! A thread prefers to finish one workgroup before it starts the next, which keeps its caches warm.
//! But a workgroup may be waiting for one that has not started, so whenever a round ends with none
//! finished the thread admits more, up to what the compute units hold. Any one thread can thus
//! finish a dispatch alone; the pool's threads only make it faster.

mod plan;
mod pool;
mod workgroup;

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

pub use plan::Plan;
use workgroup::Workgroup;

use crate::lanes;
use crate::wave::Buffers;
use crate::{ComputeUnits, Counts, Device, Fault};

/// Turns that each of a workgroup's waves has before the next resident workgroup's.
const WORKGROUP_ROUNDS: u32 = 32;
/// Instructions that a dispatch runs on its caller alone: about what waking a thread costs.
const SOLO_INSTRUCTIONS: u64 = 2000;
/// Below this many instructions in all its rounds, an unfinished workgroup is taken to be waiting.
const WAITING_INSTRUCTIONS: u64 = 64 * WORKGROUP_ROUNDS as u64;
/// Waves whose storage, 128 KiB each, a thread keeps between dispatches.
const SPARE_WAVES: usize = 64;

/// What a host thread keeps between dispatches, so that a small one allocates next to nothing.
struct Workbench {
    buffers: Box<Buffers>,
    /// The first `resident` are running, and the rest are spare.
    workgroups: Vec<Workgroup>,
    resident: usize,
}

impl Workbench {
    fn with<R>(work: impl FnOnce(&mut Self) -> R) -> R {
        thread_local!(static KEPT: Cell<Option<Workbench>> = const { Cell::new(None) });
        // A dispatch from an exit handler finds the thread's storage already gone.
        let mut bench = KEPT
            .try_with(Cell::take)
            .ok()
            .flatten()
            .unwrap_or_else(|| Self {
                buffers: Buffers::new(),
                workgroups: Vec::new(),
                resident: 0,
            });
        let result = work(&mut bench);
        let mut waves = 0;
        bench.workgroups.retain(|workgroup| {
            waves += workgroup.capacity();
            waves <= SPARE_WAVES
        });
        bench.resident = 0;
        _ = KEPT.try_with(|kept| kept.set(Some(bench)));
        result
    }
}

struct Dispatch<'a> {
    plan: &'a Plan<'a>,
    /// The next workgroup to start.
    next: AtomicU64,
    /// Resident workgroups on each compute unit.
    load: [AtomicU32; Device::MAX_COMPUTE_UNITS as usize],
    units_used: AtomicU64,
    executed: AtomicU64,
    fault: OnceLock<Fault>,
}

pub fn run(plan: &Plan<'_>) -> Result<Counts, Fault> {
    let dispatch = Dispatch {
        plan,
        next: AtomicU64::new(0),
        load: [const { AtomicU32::new(0) }; _],
        units_used: AtomicU64::new(0),
        executed: AtomicU64::new(0),
        fault: OnceLock::new(),
    };
    Workbench::with(|bench| {
        if !dispatch.work(bench, 1, SOLO_INSTRUCTIONS) {
            let work = |bench: &mut Workbench| _ = dispatch.work(bench, WORKGROUP_ROUNDS, u64::MAX);
            let helpers = dispatch.unstarted().min(plan.device.threads as u64 - 1) as usize;
            pool::share(helpers, &|| Workbench::with(work), || work(bench));
        }
    });
    let counts = Counts {
        wave_instructions: dispatch.executed.into_inner(),
        compute_units: ComputeUnits(dispatch.units_used.into_inner()),
    };
    dispatch.fault.into_inner().map_or(Ok(counts), Err)
}

impl Dispatch<'_> {
    fn unstarted(&self) -> u64 {
        self.plan.workgroups.saturating_sub(self.next.load(Relaxed))
    }

    /// Starts the next workgroup on this thread, if there is one and a compute unit has room.
    fn admit(&self, bench: &mut Workbench) -> Option<()> {
        let Plan {
            units,
            occupancy,
            workgroups,
            ..
        } = *self.plan;
        let next = Some(self.next.load(Relaxed)).filter(|&next| next < workgroups)?;
        let preferred = (next % u64::from(units.count_ones())) as usize;
        let reserve = |load: u32| (load < occupancy).then_some(load + 1);
        let unit = (lanes::active(units)
            .skip(preferred)
            .chain(lanes::active(units)))
        .find(|&unit| {
            self.load[unit]
                .try_update(Relaxed, Relaxed, reserve)
                .is_ok()
        })?;
        let number = self.next.fetch_add(1, Relaxed);
        if number >= workgroups {
            return None;
        }
        if self.units_used.load(Relaxed) >> unit & 1 == 0 {
            self.units_used.fetch_or(1 << unit, Relaxed);
        }
        if bench.resident == bench.workgroups.len() {
            bench.workgroups.push(Workgroup::default());
        }
        bench.workgroups[bench.resident].start(self.plan, number, unit as u32);
        bench.resident += 1;
        Some(())
    }

    /// Runs workgroups, `rounds` at a time. Returns true when this thread has nothing left to do,
    /// and false once it has executed `limit` instructions.
    fn work(&self, bench: &mut Workbench, rounds: u32, limit: u64) -> bool {
        let (mut executed, mut stalled) = (0, false);
        let done = loop {
            if bench.resident == 0 || stalled {
                for _ in 0..1 + bench.resident / 4 {
                    self.admit(bench);
                }
            }
            if bench.resident == 0 || self.fault.get().is_some() {
                break true;
            }
            if executed >= limit {
                break false;
            }
            let (resident, before) = (bench.resident, executed);
            if let Err(fault) = self.round(bench, rounds, &mut executed) {
                _ = self.fault.set(fault);
            }
            stalled = bench.resident == resident && rounds == WORKGROUP_ROUNDS;
            if stalled && executed - before < WAITING_INSTRUCTIONS * resident as u64 {
                std::thread::yield_now();
            }
        };
        self.executed.fetch_add(executed, Relaxed);
        done
    }

    /// Gives each resident workgroup its turns, and retires those that end.
    fn round(&self, bench: &mut Workbench, rounds: u32, executed: &mut u64) -> Result<(), Fault> {
        for index in (0..bench.resident).rev() {
            let workgroup = &mut bench.workgroups[index];
            if workgroup.run(self.plan, &mut bench.buffers, rounds, executed)? {
                self.load[workgroup.unit as usize].fetch_sub(1, Relaxed);
                bench.resident -= 1;
                bench.workgroups.swap(index, bench.resident);
            }
        }
        Ok(())
    }
}
