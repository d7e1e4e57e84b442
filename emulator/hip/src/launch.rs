//! Kernel launches: HIP's checks, the dispatch, and its line in the log.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use telewarp_gfx942::{
    Counts, Kernel, LDS_SIZE, Launch, MAX_WORKGROUP_SIZE, Paused, Started, WAVE_SIZE,
};

use crate::device::{Device, MAX_GRID};
use crate::error::{Error, Result, require, valid};
use crate::memory::{View, Viewer};
use crate::module::Function;
use crate::queue::{Command, Time};
use crate::runtime::Runtime;
use crate::stream::Stream;

/// HIP gives a kernel with a dynamic stack no more than this, whatever the limit says.
const MAX_DYNAMIC_STACK: u32 = 16 << 10;

/// The most waves of a launch that a poll may start.
const BRIEF_WAVES: u128 = 8;

/// The geometry of a launch.
#[derive(Clone, Copy)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_lds: u32,
}

fn volume(sides: [u32; 3]) -> u128 {
    sides.into_iter().map(u128::from).product()
}

impl Shape {
    /// HIP's checks, with ROCm 7's error codes. Static and dynamic LDS that are too much only
    /// together pass here, and stop the queue.
    fn check(&self, kernel: &Kernel) -> Result {
        let Self { grid, block, .. } = *self;
        valid((0..3).all(|axis| grid[axis] <= MAX_GRID[axis]))?;
        let addressable = (0..3).all(|axis| grid[axis].checked_mul(block[axis]).is_some());
        require(addressable, Error::InvalidConfiguration)?;
        valid(volume(grid) > 0 && volume(block) > 0 && self.dynamic_lds <= LDS_SIZE)?;
        let lanes_within = |limit: u32| volume(block) <= limit.into();
        require(
            lanes_within(MAX_WORKGROUP_SIZE),
            Error::InvalidConfiguration,
        )?;
        require(
            lanes_within(kernel.max_flat_workgroup_size()),
            Error::LaunchFailure,
        )
    }

    /// The checks of a cooperative launch, all of whose workgroups must be resident at once.
    pub fn check_resident(&self, kernel: &Kernel, stream: &Stream) -> Result {
        require(
            self.dynamic_lds <= LDS_SIZE,
            Error::CooperativeLaunchTooLarge,
        )?;
        self.check(kernel)?;
        let per_unit = kernel.occupancy(volume(self.block) as u32, self.dynamic_lds);
        let resident = per_unit * stream.units.0.count_ones();
        require(
            volume(self.grid) <= resident.into(),
            Error::CooperativeLaunchTooLarge,
        )
    }
}

/// Queues a launch. `arguments` is the explicit part of the kernel's argument segment.
pub fn submit(
    hip: &'static Runtime,
    stream: &Stream,
    function: Arc<Function>,
    shape: Shape,
    arguments: Vec<u8>,
) -> Result {
    shape.check(&function.kernel)?;
    require(function.device.id == stream.device.id, Error::InvalidDevice)?;
    let launch = Launch {
        dynamic_lds: shape.dynamic_lds,
        stack_size: stream.device.stack_bytes().min(MAX_DYNAMIC_STACK),
        compute_units: stream.units,
        ..Launch::new(shape.grid, shape.block, &[])
    };
    let mut queued = Queued {
        hip,
        function,
        launch,
        arguments,
        paused: None,
    };
    let waves = volume(shape.grid) * u128::from((volume(shape.block) as u32).div_ceil(WAVE_SIZE));
    stream.submit(match waves <= BRIEF_WAVES {
        true => Command::attempt(move |time| queued.run(time)),
        false => Command::device(move || _ = queued.run(Time::Unlimited)),
    });
    Ok(())
}

/// A launch in a queue.
struct Queued {
    hip: &'static Runtime,
    function: Arc<Function>,
    /// Without its arguments.
    launch: Launch<'static>,
    arguments: Vec<u8>,
    /// Where a poll left the kernel, and the memory that it started with.
    paused: Option<(Box<Paused>, Arc<View>)>,
}

impl Queued {
    /// Runs the kernel, and says whether it has ended.
    fn run(&mut self, time: Time) -> bool {
        let Function { device, kernel } = &*self.function;
        let (started, view) = match self.paused.take() {
            Some((paused, view)) => (Ok(Started::Paused(paused)), view),
            None => {
                let view = self.hip.memory.view(Viewer::Kernels(device.id));
                let launch = Launch {
                    arguments: &self.arguments,
                    ..self.launch
                };
                (device.processor.start(kernel, &launch, &view.space), view)
            }
        };
        let outcome = match started {
            Ok(Started::Paused(paused)) if time == Time::Brief => {
                self.paused = Some((paused, view));
                return false;
            }
            Ok(Started::Paused(paused)) => paused.finish(&view.space),
            Ok(Started::Done(counts)) => Ok(counts),
            Err(fault) => Err(fault),
        };
        match (outcome, &self.hip.log) {
            (Err(fault), _) => crate::abort::kernel_fault(device, &view, &fault),
            (Ok(counts), Some(log)) => record(log, device, kernel, &self.launch, counts),
            (Ok(_), None) => {}
        }
        true
    }
}

fn record(mut log: &File, device: &Device, kernel: &Kernel, launch: &Launch, counts: Counts) {
    let entry = serde_json::json!({
        "kernel": kernel.name(),
        "device": device.gpu.slot,
        "grid": launch.grid,
        "block": launch.block,
        "wave_instructions": counts.wave_instructions,
        "vgprs": kernel.vgpr_count(),
        "sgprs": kernel.sgpr_count(),
        "scratch_bytes": kernel.scratch_size(),
        "lds_bytes": kernel.lds_size() + launch.dynamic_lds,
        "compute_units": counts.compute_units.0.count_ones(),
        "compute_unit_mask": format!("{:#x}", counts.compute_units.0),
    });
    // One write, so that processes which share the file never split each other's lines.
    if let Err(error) = log.write_all(format!("{entry}\n").as_bytes()) {
        crate::abort::report(format_args!("cannot write TELEWARP_EMULATOR_LOG: {error}"));
    }
}
