//! `hipDeviceProp_t` as of HIP 6, and the attributes that repeat its fields.
//!
//! The figures are an MI300X's, apart from memory and compute units, which are settings. What the
//! emulator lacks (textures, managed memory, pools, IPC) is reported as absent.

use std::ffi::{c_int, c_uint};

use telewarp_gfx942::{CLOCK_HZ, LDS_SIZE, MAX_WORKGROUP_SIZE, REALTIME_HZ, WAVE_SIZE};

use crate::device::{Device, MAX_GRID};
use crate::error::{Error, Result};

pub const NAME: &str = "AMD Instinct MI300X (emulated)";
const ARCHITECTURE: &str = "gfx942:sramecc+:xnack-";
pub const MAJOR: c_int = 9;
pub const MINOR: c_int = 4;

/// In `hipDeviceArch_t`: all atomics, doubles, and votes, ballots and shuffles (bits 0 to 10),
/// the system fence (12), and 3D grids (15).
const ARCHITECTURE_FEATURES: c_uint = 0x7ff | 1 << 12 | 1 << 15;

/// Runs of fields that are always zero are folded into arrays.
#[repr(C)]
pub struct Properties {
    name: [u8; 256],
    uuid: [u8; 16],
    luid: [c_uint; 3],
    total_memory: u64,
    lds_per_block: u64,
    registers_per_block: c_int,
    warp_size: c_int,
    max_pitch: u64,
    max_threads_per_block: c_int,
    max_block: [c_int; 3],
    max_grid: [c_int; 3],
    clock_khz: c_int,
    constant_memory: u64,
    major: c_int,
    minor: c_int,
    texture_alignments: [u64; 2],
    device_overlap: c_int,
    compute_units: c_int,
    timeout_and_integrated: [c_int; 2],
    can_map_host_memory: c_int,
    compute_mode: c_int,
    texture_and_surface_limits: [c_int; 40],
    surface_alignment: u64,
    concurrent_kernels: c_int,
    ecc: c_int,
    pci_bus: c_int,
    pci_device_and_domain: [c_int; 2],
    tcc_driver: c_int,
    async_engines: c_int,
    unified_addressing: c_int,
    memory_clock_khz: c_int,
    memory_bus_bits: c_int,
    l2_bytes: c_int,
    persisting_l2_bytes: c_int,
    max_threads_per_unit: c_int,
    stream_priorities: c_int,
    l1_caches: [c_int; 2],
    lds_per_unit: u64,
    registers_per_unit: c_int,
    managed_memory_and_board: [c_int; 3],
    host_native_atomics: c_int,
    ratio_paging_and_preemption: [c_int; 4],
    host_pointer_for_registered: c_int,
    cooperative_launch: c_int,
    cooperative_multi_device_launch: c_int,
    lds_per_block_opt_in: u64,
    host_page_tables: [c_int; 2],
    max_blocks_per_unit: c_int,
    access_policy_window: c_int,
    reserved_lds_per_block: u64,
    host_register: c_int,
    interop_pools_and_clusters: [c_int; 12],
    reserved: [c_int; 95],
    architecture: [u8; 256],
    max_lds_per_unit: u64,
    instruction_clock_khz: c_int,
    architecture_features: c_uint,
    flush_registers: [usize; 2],
    cooperative_multi_device_unmatched: [c_int; 4],
    large_bar: c_int,
    asic_revision: c_int,
}

fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}

/// A `hipUUID`.
pub fn uuid(device: &Device) -> [u8; 16] {
    padded(&device.gpu.uuid)
}

impl Properties {
    pub fn of(device: &Device) -> Self {
        Self {
            name: padded(NAME),
            uuid: uuid(device),
            total_memory: device.total_memory,
            lds_per_block: LDS_SIZE.into(),
            registers_per_block: 64 << 10,
            warp_size: WAVE_SIZE as c_int,
            max_pitch: i32::MAX as u64,
            max_threads_per_block: MAX_WORKGROUP_SIZE as c_int,
            max_block: [MAX_WORKGROUP_SIZE as c_int; 3],
            max_grid: MAX_GRID.map(|side| side as c_int),
            clock_khz: (CLOCK_HZ / 1000) as c_int,
            constant_memory: i32::MAX as u64,
            major: MAJOR,
            minor: MINOR,
            device_overlap: 1,
            compute_units: device.processor.compute_units() as c_int,
            can_map_host_memory: 1,
            concurrent_kernels: 1,
            ecc: 1,
            pci_bus: device.pci_bus() as c_int,
            async_engines: 2,
            unified_addressing: 1,
            memory_clock_khz: 1_300_000,
            memory_bus_bits: 8192,
            l2_bytes: 4 << 20,
            max_threads_per_unit: 2048,
            stream_priorities: 1,
            l1_caches: [1; 2],
            lds_per_unit: LDS_SIZE.into(),
            registers_per_unit: 64 << 10,
            host_native_atomics: 1,
            host_pointer_for_registered: 1,
            cooperative_launch: 1,
            lds_per_block_opt_in: LDS_SIZE.into(),
            max_blocks_per_unit: 32,
            host_register: 1,
            architecture: padded(ARCHITECTURE),
            max_lds_per_unit: LDS_SIZE.into(),
            instruction_clock_khz: 1_000_000,
            architecture_features: ARCHITECTURE_FEATURES,
            large_bar: 1,
            // SAFETY: every field is an integer or an array of integers.
            ..unsafe { std::mem::zeroed() }
        }
    }

    /// The value of a `hipDeviceAttribute_t`.
    pub fn attribute(&self, attribute: c_uint) -> Result<c_int> {
        let clamped = |bytes: u64| c_int::try_from(bytes).unwrap_or(c_int::MAX);
        Ok(match attribute {
            0 => self.ecc,
            2 => self.async_engines,
            3 => self.can_map_host_memory,
            4 => self.host_pointer_for_registered,
            5 => self.clock_khz,
            6 => self.compute_mode,
            8 => self.concurrent_kernels,
            10 => self.cooperative_launch,
            12 => self.device_overlap,
            14 => self.l1_caches[0],
            15 => self.host_native_atomics,
            19 => self.l2_bytes,
            20 => self.l1_caches[1],
            23 => self.major,
            25 => self.max_blocks_per_unit,
            26..=28 => self.max_block[attribute as usize - 26],
            29..=31 => self.max_grid[attribute as usize - 29],
            56 => self.max_threads_per_block,
            57 => self.max_threads_per_unit,
            58 => clamped(self.max_pitch),
            59 => self.memory_bus_bits,
            60 => self.memory_clock_khz,
            61 => self.minor,
            63 | PHYSICAL_COMPUTE_UNITS => self.compute_units,
            67 => self.pci_bus,
            71 => self.registers_per_block,
            72 => self.registers_per_unit,
            74 => clamped(self.lds_per_block),
            75 => clamped(self.lds_per_block_opt_in),
            76 => clamped(self.lds_per_unit),
            78 => self.stream_priorities,
            83 => clamped(self.constant_memory),
            84 => clamped(self.total_memory),
            85 => self.unified_addressing,
            87 => self.warp_size,
            90 => self.host_register,
            10_000 => self.instruction_clock_khz,
            10_002 => clamped(self.max_lds_per_unit),
            10_011 => self.large_bar,
            VIRTUAL_MEMORY => 1,
            WALL_CLOCK_KHZ => (REALTIME_HZ / 1000) as c_int,
            // These are unused, or do not fit an `int`.
            21 | 55 | 64 | 86 | 10_001 | 10_003..=10_006 => return Err(Error::InvalidValue),
            // The rest describe what is absent.
            ..=91 | 10_000..WALL_CLOCK_KHZ => 0,
            _ => return Err(Error::InvalidValue),
        })
    }
}

// Attributes that have no field to name them.
const VIRTUAL_MEMORY: c_uint = 89;
const PHYSICAL_COMPUTE_UNITS: c_uint = 10_015;
const WALL_CLOCK_KHZ: c_uint = 10_017;
