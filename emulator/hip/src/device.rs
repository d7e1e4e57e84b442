//! One emulated MI300X: its identity, its limits and the account of its memory.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use telewarp_gfx942::ComputeUnits;

use crate::error::{Error, Result, valid};
use crate::settings::{Gpu, Settings};
use crate::stream::Streams;

/// The most workgroups along each axis of a grid.
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 1 << 16, 1 << 16];

const DEFAULT_STACK_BYTES: u32 = 1024;
const MAX_STACK_BYTES: usize = (128 << 10) - 16;

/// A device that the process sees.
pub struct Device {
    /// HIP's ordinal.
    pub id: usize,
    pub gpu: Gpu,
    pub processor: telewarp_gfx942::Device,
    pub total_memory: u64,
    /// Shared by the devices that xGMI links join.
    pub hive: u32,
    pub streams: Streams,
    /// The file that can make it fail.
    pub condition: Option<PathBuf>,
    used_memory: AtomicU64,
    stack_bytes: AtomicU32,
}

/// Device memory that is in use until this is dropped.
pub struct Charge {
    pub device: &'static Device,
    bytes: u64,
}

impl Device {
    /// The device with ordinal `id`.
    pub fn new(id: usize, settings: &Settings) -> Self {
        Self {
            id,
            gpu: settings.gpus[id].clone(),
            processor: telewarp_gfx942::Device::new(settings.compute_units)
                .flag_half_wave_barriers(settings.strict_barriers),
            total_memory: settings.memory,
            hive: settings.gpus[id].slot / settings.hive_gpus,
            streams: Streams::default(),
            condition: (settings.faults.as_ref())
                .map(|f| f.join(settings.gpus[id].slot.to_string())),
            used_memory: AtomicU64::new(0),
            stack_bytes: AtomicU32::new(DEFAULT_STACK_BYTES),
        }
    }

    /// The PCI bus on which the device sits alone, as device 0 of domain 0.
    pub fn pci_bus(&self) -> u32 {
        0x05 + 0x10 * self.gpu.slot
    }

    /// Takes `bytes` of the device's memory.
    pub fn charge(&'static self, bytes: u64) -> Result<Charge> {
        let take = |used: u64| {
            used.checked_add(bytes)
                .filter(|&sum| sum <= self.total_memory)
        };
        self.used_memory
            .try_update(Ordering::Relaxed, Ordering::Relaxed, take)
            .map_err(|_| Error::OutOfMemory)?;
        Ok(Charge {
            device: self,
            bytes,
        })
    }

    /// Bytes not in use.
    pub fn free_memory(&self) -> u64 {
        self.total_memory - self.used_memory.load(Ordering::Relaxed)
    }

    /// `hipLimitStackSize`: scratch for each lane of a kernel whose stack depth is unknown.
    pub fn stack_bytes(&self) -> u32 {
        self.stack_bytes.load(Ordering::Relaxed)
    }

    /// Sets `hipLimitStackSize`.
    pub fn set_stack_bytes(&self, bytes: usize) -> Result {
        valid(bytes <= MAX_STACK_BYTES)?;
        let aligned = bytes.next_multiple_of(16) as u32;
        self.stack_bytes.store(aligned, Ordering::Relaxed);
        Ok(())
    }

    /// All the device's compute units.
    pub fn all_units(&self) -> ComputeUnits {
        ComputeUnits(u64::MAX >> (u64::BITS - self.processor.compute_units()))
    }

    /// The device's units among those that a mask names. HIP passes on a mask that names none of
    /// them, and does not say what happens then; here that is an error.
    pub fn units_in(&self, mask: &[u32]) -> Result<ComputeUnits> {
        let word = |index| mask.get(index).copied().map_or(0, u64::from);
        let units = (word(0) | word(1) << 32) & self.all_units().0;
        valid(units != 0).map(|()| ComputeUnits(units))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        (self.device.used_memory).fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
