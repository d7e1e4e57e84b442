//! What the runtime and the command processor prepare for a dispatch: the checks, the argument
//! segment, the dispatch packet, and each wave's first registers.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::address_space::Global;
use crate::isa::Registers;
use crate::isa::memory::{LDS_APERTURE, SCRATCH_APERTURE};
use crate::kernel::LDS_GRANULE;
use crate::lanes::LANES;
use crate::program::Program;
use crate::wave::{EXEC, GARBAGE, Line, Mode, Wave};
use crate::{
    Access, AddressSpace, Device, Fault, FaultKind, Kernel, LDS_SIZE, Launch, MAX_SCRATCH_SIZE,
    MAX_WORKGROUP_SIZE, Mapping,
};

const PACKET_SIZE: usize = 64;
/// Firmware that preloads arguments skips the code that would otherwise load them.
const PRELOAD_SKIP: u64 = 256;
/// Scratch is allocated in 1 KiB a wave.
const SCRATCH_GRANULE: u32 = 16;
const MAX_USER_SGPRS: usize = 32;

/// One dispatch, as all the threads that work on it see it.
pub struct Plan<'a> {
    pub device: &'a Device,
    pub program: &'a Program,
    pub allocated: Registers,
    pub workgroups: u64,
    pub lanes: u32,
    pub lds_size: u32,
    /// The compute units that it may use, as a mask.
    pub units: u64,
    /// Workgroups that fit on each.
    pub occupancy: u32,
    kernel: &'a Kernel,
    launch: &'a Launch<'a>,
    memory: &'a AddressSpace,
    scratch_size: u32,
    entry: usize,
    pub segment: Segment,
}

/// What waves are told about their dispatch. They hold its address, so it lasts as long as they do.
#[derive(Default)]
pub struct Segment {
    /// The dispatch packet, then the arguments.
    lines: Vec<Line>,
    user_sgprs: [u32; MAX_USER_SGPRS],
}

fn refusal(kernel: &Kernel, kind: FaultKind) -> Fault {
    Fault {
        kind,
        kernel: kernel.name().into(),
        pc: None,
    }
}

fn check(kernel: &Kernel, holds: bool, complaint: impl FnOnce() -> String) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(refusal(kernel, FaultKind::InvalidLaunch(complaint())))
    }
}

impl<'a> Plan<'a> {
    /// Checks a launch's shape. `segment` is that of a paused dispatch, or else must be prepared.
    pub fn new(
        device: &'a Device,
        kernel: &'a Kernel,
        launch: &'a Launch<'a>,
        memory: &'a AddressSpace,
        segment: Segment,
    ) -> Result<Self, Fault> {
        let Launch { grid, block, .. } = *launch;
        let product = |sizes: [u32; 3]| {
            sizes
                .map(u64::from)
                .into_iter()
                .fold(1, u64::saturating_mul)
        };
        let (workgroups, lanes) = (product(grid), product(block));
        let most = kernel.max_flat_workgroup_size().min(MAX_WORKGROUP_SIZE);
        check(kernel, (1..=most.into()).contains(&lanes), || {
            format!("a workgroup of {block:?} lanes, where the kernel takes 1 to {most}")
        })?;
        let fits = (0..3).all(|axis| grid[axis].checked_mul(block[axis]).is_some());
        check(kernel, workgroups > 0 && fits, || {
            format!("{grid:?} workgroups of {block:?} lanes; each axis takes 1 to 2^32 - 1 lanes")
        })?;
        let lds_size = kernel.lds_size().saturating_add(launch.dynamic_lds);
        check(kernel, lds_size <= LDS_SIZE, || {
            format!("{lds_size} bytes of LDS, of {LDS_SIZE} at most")
        })?;
        let stack = if kernel.uses_dynamic_stack() {
            launch.stack_size
        } else {
            0
        };
        let scratch_size = kernel.scratch_size().max(stack);
        check(kernel, scratch_size <= MAX_SCRATCH_SIZE, || {
            format!("{scratch_size} bytes of scratch a lane, of {MAX_SCRATCH_SIZE} at most")
        })?;
        let units = launch.compute_units.0 & u64::MAX >> (u64::BITS - device.units);
        check(kernel, units != 0, || {
            "its mask has none of the device's compute units".into()
        })?;
        let occupancy = kernel.occupancy(lanes as u32, launch.dynamic_lds);
        check(kernel, occupancy > 0, || {
            format!("a compute unit lacks the registers for {lanes} lanes")
        })?;

        let (descriptor, program) = (kernel.descriptor(), kernel.image.program());
        let skip = if descriptor.preloaded().is_empty() {
            0
        } else {
            PRELOAD_SKIP
        };
        let entry = kernel
            .image
            .base
            .wrapping_add(descriptor.entry)
            .wrapping_add(skip);
        Ok(Self {
            device,
            program,
            allocated: descriptor.allocated(),
            workgroups,
            lanes: lanes as u32,
            lds_size: lds_size.next_multiple_of(LDS_GRANULE),
            units,
            occupancy,
            kernel,
            launch,
            memory,
            scratch_size: scratch_size.next_multiple_of(SCRATCH_GRANULE),
            entry: program.find(entry).map_err(|kind| refusal(kernel, kind))?,
            segment,
        })
    }

    /// Fills the segment from the launch's arguments.
    pub fn prepare(&mut self) -> Result<(), Fault> {
        let (kernel, launch) = (self.kernel, self.launch);
        let (given, wanted) = (launch.arguments.len(), kernel.explicit_size() as usize);
        check(kernel, given >= wanted, || {
            format!("{given} bytes of arguments; the kernel takes {wanted}")
        })?;
        let size = PACKET_SIZE + kernel.kernarg_size() as usize;
        self.segment.lines.clear();
        (self.segment.lines).resize(size.div_ceil(size_of::<Line>()), Line(Default::default()));
        self.segment.user_sgprs = [GARBAGE; _];
        self.write_packet(kernel.lds_size() + launch.dynamic_lds);
        self.write_arguments(&launch.arguments[..wanted]);
        self.set_user_sgprs();
        Ok(())
    }

    fn packet_address(&self) -> u64 {
        self.segment.lines.as_ptr() as u64
    }

    fn bytes(&mut self) -> &mut [u8] {
        let len = size_of_val(self.segment.lines.as_slice());
        // SAFETY: a line is nothing but bytes, and the borrow of `self` covers the result.
        unsafe { std::slice::from_raw_parts_mut(self.segment.lines.as_mut_ptr().cast(), len) }
    }

    #[inline(always)]
    fn put(&mut self, offset: usize, size: usize, value: u64) {
        let size = size.min(size_of::<u64>());
        self.bytes()[offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    }

    /// An HSA kernel dispatch packet.
    fn write_packet(&mut self, lds_size: u32) {
        const KERNEL_DISPATCH: u64 = 2;
        let Launch { grid, block, .. } = *self.launch;
        self.put(0, 2, KERNEL_DISPATCH);
        self.put(2, 2, grid.len() as u64);
        for axis in 0..3 {
            self.put(4 + 2 * axis, 2, block[axis].into());
            self.put(12 + 4 * axis, 4, (grid[axis] * block[axis]).into());
        }
        self.put(24, 4, self.scratch_size.into());
        self.put(28, 4, lds_size.into());
        self.put(
            32,
            8,
            self.kernel.image.base + self.kernel.descriptor().address,
        );
        self.put(40, 8, self.packet_address() + PACKET_SIZE as u64);
    }

    /// Offsets and remainders are zero. So are the pointers to services that do not exist here,
    /// such as host calls and the device's heap, and a kernel that uses one faults.
    fn write_arguments(&mut self, explicit: &[u8]) {
        self.bytes()[PACKET_SIZE..][..explicit.len()].copy_from_slice(explicit);
        let Launch {
            grid,
            block,
            dynamic_lds,
            ..
        } = *self.launch;
        for argument in self.kernel.arguments() {
            let value = match argument.kind.as_str() {
                "hidden_block_count_x" => grid[0],
                "hidden_block_count_y" => grid[1],
                "hidden_block_count_z" => grid[2],
                "hidden_group_size_x" => block[0],
                "hidden_group_size_y" => block[1],
                "hidden_group_size_z" => block[2],
                "hidden_grid_dims" => grid.len() as u32,
                "hidden_dynamic_lds_size" => dynamic_lds,
                "hidden_shared_base" => (LDS_APERTURE.start >> 32) as u32,
                "hidden_private_base" => (SCRATCH_APERTURE.start >> 32) as u32,
                _ => continue,
            };
            self.put(
                PACKET_SIZE + argument.offset as usize,
                argument.size as usize,
                value.into(),
            );
        }
    }

    fn set_user_sgprs(&mut self) {
        static DISPATCHES: AtomicU64 = AtomicU64::new(0);
        let descriptor = self.kernel.descriptor();
        // In the order of the descriptor's bits: the value and its dwords. The scratch buffer, the
        // queue and the flat scratch set-up have no use on this target.
        let offered = [
            (0, 4),
            (self.packet_address(), 2),
            (0, 2),
            (self.packet_address() + PACKET_SIZE as u64, 2),
            (DISPATCHES.fetch_add(1, Ordering::Relaxed), 2),
            (0, 2),
            (self.scratch_size.into(), 1),
        ];
        let wanted = (0..)
            .zip(offered)
            .filter(|(bit, _)| descriptor.properties >> bit & 1 != 0);
        let dwords = wanted.flat_map(|(_, (value, dwords))| {
            (0..dwords).map(move |n| value.unbounded_shr(32 * n) as u32)
        });
        let arguments = self.segment.lines[1..].iter().flat_map(|line| &line.0);
        let preload = descriptor.preloaded();
        let preloaded = arguments.skip(preload.start).take(preload.len());
        let values = dwords.chain(preloaded.map(|bytes| u32::from_le_bytes(*bytes)));
        self.segment
            .user_sgprs
            .iter_mut()
            .zip(values)
            .for_each(|(register, value)| *register = value);
    }

    pub fn global(&self) -> Global<'_> {
        let len = size_of_val(self.segment.lines.as_slice()) as u64;
        let arguments = Mapping {
            start: self.packet_address(),
            len,
            access: Access::Read,
        };
        // SAFETY: the segment is only read, and the result borrows it.
        unsafe { Global::new([self.memory, &self.kernel.image.segments], arguments) }
    }

    pub fn waves(&self) -> usize {
        (self.lanes as usize).div_ceil(LANES)
    }

    /// Makes `wave` the `index`th wave of a workgroup that runs on compute unit `unit`.
    pub fn start(&self, wave: &mut Wave, index: usize, workgroup: u64, unit: u32) {
        let descriptor = self.kernel.descriptor();
        let (rsrc1, rsrc2) = (descriptor.rsrc1, descriptor.rsrc2);
        wave.scramble(self.allocated);
        wave.scratch.reset(self.scratch_size);
        wave.next = self.entry;
        let bit = |from: u32, to: u32| (rsrc1 >> from & 1) * to;
        wave.mode = Mode(
            rsrc1 >> 12 & 0xff
                | bit(21, Mode::CLAMP_NAN_TO_ZERO)
                | bit(23, Mode::IEEE)
                | bit(26, Mode::HALF_OVERFLOW_SATURATES),
        );
        // The wave's slot, its SIMD, the unit within its shader engine, and the engine.
        let slot = index as u32;
        wave.hardware_id = (slot / 4) | (slot % 4) << 4 | (unit % 16) << 8 | (unit / 16) << 13;

        let user_sgprs = (rsrc2 >> 1 & 31) as usize;
        wave.scalar[..user_sgprs].copy_from_slice(&self.segment.user_sgprs[..user_sgprs]);
        let [width, height, _] = self.launch.grid.map(u64::from);
        let (row, info) = (
            workgroup / width,
            u64::from(index == 0) << 31 | self.waves() as u64,
        );
        let system = [workgroup % width, row % height, row / height, info];
        let wanted = (7..).zip(system).filter(|(bit, _)| rsrc2 >> bit & 1 != 0);
        for (register, (_, value)) in wave.scalar[user_sgprs..].iter_mut().zip(wanted) {
            *register = value as u32;
        }

        // v0 packs the work-item's coordinates, ten bits each, as far as the kernel asks for them.
        let first = (index * LANES) as u32;
        let live = (self.lanes - first).min(LANES as u32);
        wave.set_pair(EXEC, u64::MAX >> (u64::BITS - live));
        let [width, height, _] = self.launch.block;
        let wanted = !u32::MAX.unbounded_shl(10 * ((rsrc2 >> 11 & 3) + 1));
        let (mut x, mut y, mut z) = (
            first % width,
            first / width % height,
            first / width / height,
        );
        let mut ids = &mut wave.lanes_mut(0)[..live as usize];
        while !ids.is_empty() {
            let row;
            (row, ids) = ids.split_at_mut(ids.len().min((width - x) as usize));
            for (id, x) in row.iter_mut().zip(x..) {
                *id = (x | y << 10 | z << 20) & wanted;
            }
            (x, y, z) = if y + 1 == height {
                (0, 0, z + 1)
            } else {
                (0, y + 1, z)
            };
        }
    }

    /// A fault of the instruction at `address` on the device.
    pub fn fault(&self, kind: FaultKind, address: u64) -> Fault {
        Fault {
            kind,
            kernel: self.kernel.name().into(),
            pc: Some(address - self.kernel.image.base),
        }
    }
}
