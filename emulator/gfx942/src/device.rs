//! The device, and what is asked of it.

use crate::dispatch::{self, Started};
use crate::lanes::WideHost;
use crate::{AddressSpace, Fault, Kernel};

/// A set of compute units: bit `n` stands for unit `n`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ComputeUnits(pub u64);

impl ComputeUnits {
    /// Every unit that the device has.
    pub const ALL: Self = Self(u64::MAX);
}

/// The shape and the arguments of one dispatch.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// Workgroups along x, y and z.
    pub grid: [u32; 3],
    /// Lanes of a workgroup along x, y and z.
    pub block: [u32; 3],
    /// Bytes of LDS on top of the kernel's own.
    pub dynamic_lds: u32,
    /// Scratch bytes a lane, if the kernel has a dynamic stack and its fixed size is less.
    pub stack_size: u32,
    /// The explicit arguments, laid out as [`Kernel::arguments`] says.
    pub arguments: &'a [u8],
    /// The units that may run workgroups.
    pub compute_units: ComputeUnits,
}

impl<'a> Launch<'a> {
    /// A launch on all units, with no dynamic LDS and HIP's default stack of 1 KiB.
    pub fn new(grid: [u32; 3], block: [u32; 3], arguments: &'a [u8]) -> Self {
        let compute_units = ComputeUnits::ALL;
        Self {
            grid,
            block,
            dynamic_lds: 0,
            stack_size: 1024,
            arguments,
            compute_units,
        }
    }
}

/// What a dispatch did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Instructions executed, each counted once for its whole wave.
    pub wave_instructions: u64,
    /// The units that ran waves.
    pub compute_units: ComputeUnits,
}

/// A GPU's compute units. Several threads may dispatch at once, as hardware queues do.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) units: u32,
    pub(crate) threads: usize,
    pub(crate) host: Option<WideHost>,
    pub(crate) flag_half_wave_barriers: bool,
}

impl Device {
    /// The most compute units that a device can have.
    pub const MAX_COMPUTE_UNITS: u32 = u64::BITS;

    /// A device with that many compute units, held to the range from 1 to the maximum.
    pub fn new(compute_units: u32) -> Self {
        Self {
            units: compute_units.clamp(1, Self::MAX_COMPUTE_UNITS),
            threads: usize::MAX,
            host: WideHost::detect(),
            flag_half_wave_barriers: false,
        }
    }

    /// Limits the host threads that work on one dispatch. The default is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self {
            threads: threads.max(1),
            ..self
        }
    }

    /// Runs the code meant for hosts without AVX2, whatever this host has. Results are the same.
    pub fn portable(self) -> Self {
        Self { host: None, ..self }
    }

    /// Makes it a fault for one half of a wave to reach `s_barrier` while the other is masked off,
    /// and then for the other to reach one alone. The hardware counts those as two arrivals.
    pub fn flag_half_wave_barriers(self, flag_half_wave_barriers: bool) -> Self {
        Self {
            flag_half_wave_barriers,
            ..self
        }
    }

    /// How many compute units the device has.
    pub fn compute_units(&self) -> u32 {
        self.units
    }

    /// Runs a kernel to its end, on the calling thread and, if it is long enough, on all cores.
    ///
    /// As many workgroups as [`Kernel::occupancy`] allows on the launch's units make progress
    /// together, so they may wait for each other.
    pub fn dispatch(
        &self,
        kernel: &Kernel,
        launch: &Launch<'_>,
        memory: &AddressSpace,
    ) -> Result<Counts, Fault> {
        match self.start(kernel, launch, memory)? {
            Started::Done(counts) => Ok(counts),
            Started::Paused(paused) => paused.finish(memory),
        }
    }

    /// Runs a kernel on the calling thread for a few thousand instructions at most, whatever it
    /// waits for. Most small kernels end within that.
    pub fn start(
        &self,
        kernel: &Kernel,
        launch: &Launch<'_>,
        memory: &AddressSpace,
    ) -> Result<Started, Fault> {
        dispatch::start(self, kernel, launch, memory)
    }
}
