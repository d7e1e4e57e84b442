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
use std::mem;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use plan::{Plan, Segment};
use workgroup::Workgroup;

use crate::lanes;
use crate::wave::Buffers;
use crate::{AddressSpace, ComputeUnits, Counts, Device, Fault, Kernel, Launch};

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
    segment: Segment,
}

thread_local!(static KEPT: Cell<Option<Box<Workbench>>> = const { Cell::new(None) });

impl Workbench {
    fn take() -> Box<Self> {
        // A dispatch from an exit handler finds the thread's storage already gone.
        let kept = KEPT.try_with(Cell::take).ok().flatten();
        kept.unwrap_or_else(|| {
            Box::new(Self {
                buffers: Buffers::new(),
                workgroups: Vec::new(),
                resident: 0,
                segment: Segment::default(),
            })
        })
    }

    fn keep(mut self: Box<Self>) {
        let mut waves = 0;
        self.workgroups.retain(|workgroup| {
            waves += workgroup.capacity();
            waves <= SPARE_WAVES
        });
        self.resident = 0;
        _ = KEPT.try_with(|kept| kept.set(Some(self)));
    }
}

/// How far [`Device::start`] got with a dispatch.
pub enum Started {
    /// The kernel has ended.
    Done(Counts),
    /// It has more to do.
    Paused(Box<Paused>),
}

/// A dispatch that has begun, and that any thread may finish.
pub struct Paused {
    device: Device,
    kernel: Kernel,
    /// Without its arguments, which are in the workbench's segment.
    launch: Launch<'static>,
    progress: Progress,
    bench: Box<Workbench>,
}

struct Dispatch<'a> {
    plan: &'a Plan<'a>,
    progress: &'a Progress,
}

struct Progress {
    /// The next workgroup to start.
    next: AtomicU64,
    /// Resident workgroups on each compute unit.
    load: [AtomicU32; Device::MAX_COMPUTE_UNITS as usize],
    units_used: AtomicU64,
    executed: AtomicU64,
    fault: OnceLock<Fault>,
}

/// Runs a dispatch on this thread alone, for about [`SOLO_INSTRUCTIONS`].
pub fn start(
    device: &Device,
    kernel: &Kernel,
    launch: &Launch<'_>,
    memory: &AddressSpace,
) -> Result<Started, Fault> {
    let mut bench = Workbench::take();
    let mut plan = Plan::new(
        device,
        kernel,
        launch,
        memory,
        mem::take(&mut bench.segment),
    )?;
    plan.prepare()?;
    let progress = Progress {
        next: AtomicU64::new(0),
        load: [const { AtomicU32::new(0) }; _],
        units_used: AtomicU64::new(0),
        executed: AtomicU64::new(0),
        fault: OnceLock::new(),
    };
    let done = Dispatch {
        plan: &plan,
        progress: &progress,
    }
    .work(&mut bench, 1, SOLO_INSTRUCTIONS);
    bench.segment = plan.segment;
    if done {
        bench.keep();
        return progress.outcome().map(Started::Done);
    }
    Ok(Started::Paused(Box::new(Paused {
        device: device.clone(),
        kernel: kernel.clone(),
        launch: Launch {
            arguments: &[],
            ..*launch
        },
        progress,
        bench,
    })))
}

impl Paused {
    /// Runs the kernel to its end, on all cores. `memory` is what it started with.
    pub fn finish(self, memory: &AddressSpace) -> Result<Counts, Fault> {
        let (mut bench, progress) = (self.bench, &self.progress);
        let segment = mem::take(&mut bench.segment);
        let plan = &Plan::new(&self.device, &self.kernel, &self.launch, memory, segment)?;
        let dispatch = Dispatch { plan, progress };
        let work = |bench: &mut Workbench| _ = dispatch.work(bench, WORKGROUP_ROUNDS, u64::MAX);
        let help = || {
            let mut bench = Workbench::take();
            work(&mut bench);
            bench.keep();
        };
        let helpers = dispatch.unstarted().min(plan.device.threads as u64 - 1) as usize;
        pool::share(helpers, &help, || work(&mut bench));
        bench.keep();
        self.progress.outcome()
    }
}

impl Progress {
    fn outcome(self) -> Result<Counts, Fault> {
        let counts = Counts {
            wave_instructions: self.executed.into_inner(),
            compute_units: ComputeUnits(self.units_used.into_inner()),
        };
        self.fault.into_inner().map_or(Ok(counts), Err)
    }
}

impl Dispatch<'_> {
    fn unstarted(&self) -> u64 {
        self.plan
            .workgroups
            .saturating_sub(self.progress.next.load(Relaxed))
    }

    /// Starts the next workgroup on this thread, if there is one and a compute unit has room.
    fn admit(&self, bench: &mut Workbench) -> Option<()> {
        let Plan {
            units,
            occupancy,
            workgroups,
            ..
        } = *self.plan;
        let next = Some(self.progress.next.load(Relaxed)).filter(|&next| next < workgroups)?;
        let preferred = (next % u64::from(units.count_ones())) as usize;
        let reserve = |load: u32| (load < occupancy).then_some(load + 1);
        let unit = (lanes::active(units)
            .skip(preferred)
            .chain(lanes::active(units)))
        .find(|&unit| {
            self.progress.load[unit]
                .try_update(Relaxed, Relaxed, reserve)
                .is_ok()
        })?;
        let number = self.progress.next.fetch_add(1, Relaxed);
        if number >= workgroups {
            return None;
        }
        if self.progress.units_used.load(Relaxed) >> unit & 1 == 0 {
            self.progress.units_used.fetch_or(1 << unit, Relaxed);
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
            if bench.resident == 0 || self.progress.fault.get().is_some() {
                break true;
            }
            if executed >= limit {
                break false;
            }
            let (resident, before) = (bench.resident, executed);
            if let Err(fault) = self.round(bench, rounds, &mut executed) {
                _ = self.progress.fault.set(fault);
            }
            stalled = bench.resident == resident && rounds == WORKGROUP_ROUNDS;
            if stalled && executed - before < WAITING_INSTRUCTIONS * resident as u64 {
                std::thread::yield_now();
            }
        };
        self.progress.executed.fetch_add(executed, Relaxed);
        done
    }

    /// Gives each resident workgroup its turns, and retires those that end.
    fn round(&self, bench: &mut Workbench, rounds: u32, executed: &mut u64) -> Result<(), Fault> {
        for index in (0..bench.resident).rev() {
            let workgroup = &mut bench.workgroups[index];
            if workgroup.run(self.plan, &mut bench.buffers, rounds, executed)? {
                self.progress.load[workgroup.unit as usize].fetch_sub(1, Relaxed);
                bench.resident -= 1;
                bench.workgroups.swap(index, bench.resident);
            }
        }
        Ok(())
    }
}
