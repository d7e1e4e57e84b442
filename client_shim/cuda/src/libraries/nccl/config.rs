//! NCCL's versioned structures. Each starts with a [`Header`] and only ever grows, so a field is
//! read only if the program's structure is long enough to have it.

use std::mem::offset_of;

use telewarp_shim::Handle;
use telewarp_shim::event::Event;
use telewarp_shim::nccl::{Blocking, Result};

use super::invalid;
use crate::abi::{In, Out};

/// `NCCL_API_MAGIC`.
const MAGIC: u32 = 0xcafe_beef;
/// `NCCL_CONFIG_UNDEF_INT`.
const UNSET: i32 = i32::MIN;

#[repr(C)]
struct Header {
    size: u64,
    magic: u32,
    version: u32,
}

/// The first fields of `ncclConfig_t`. The rest tune NVIDIA's kernels and transports.
#[repr(C)]
struct CommunicatorFields {
    header: Header,
    blocking: i32,
    cluster_size: i32,
    min_blocks: i32,
    max_blocks: i32,
}

/// `ncclCollConfig_t`.
#[repr(C)]
struct CollectiveFields {
    header: Header,
    extensions: u64,
    tuning: [i32; 4],
    algorithms: u64,
    forces_algorithms: i32,
    policy: i32,
    profiler_tag: u64,
    launched: u64,
}

/// The first fields of `ncclCommProperties_t`.
#[repr(C)]
struct PropertyFields {
    header: Header,
    /// The rank, the number of ranks, and the device to CUDA and to NVML.
    identity: [i32; 4],
    support: [bool; 2],
    network: i32,
    /// How many sets of ranks reach each other's memory from kernels.
    teams: i32,
}

/// The size of `ncclCommProperties_t` in the release that is reported. Later fields are left alone.
const PROPERTY_BYTES: usize = 152;

/// A pointer to one of these structures.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Versioned(In<u8>);

impl Versioned {
    /// No structure.
    pub const NULL: Self = Self(In::NULL);

    fn read<const N: usize>(self, offset: usize) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        for (index, byte) in bytes.iter_mut().enumerate() {
            *byte = self.0.at(offset + index)?;
        }
        Ok(bytes)
    }

    /// The structure's size, which is 0 if there is none.
    fn size(self) -> Result<usize> {
        if self.0.is_null() {
            return Ok(0);
        }
        if u32::from_ne_bytes(self.read(offset_of!(Header, magic))?) != MAGIC {
            return Err(invalid(
                "the structure was not made with its NCCL_…_INITIALIZER",
            ));
        }
        Ok(usize::from_ne_bytes(self.read(offset_of!(Header, size))?))
    }

    fn field<const N: usize>(self, offset: usize) -> Result<Option<[u8; N]>> {
        (offset + N <= self.size()?)
            .then(|| self.read(offset))
            .transpose()
    }

    fn number(self, offset: usize) -> Result<Option<i32>> {
        let number = self.field(offset)?.map(i32::from_ne_bytes);
        Ok(number.filter(|&number| number != UNSET))
    }

    fn pointer(self, offset: usize) -> Result<u64> {
        Ok(self.field(offset)?.map_or(0, u64::from_ne_bytes))
    }

    /// Checks an `ncclConfig_t`, and gives the one setting that changes what calls do.
    pub fn blocking(self) -> Result<Blocking> {
        let cluster = self.number(offset_of!(CommunicatorFields, cluster_size))?;
        let least = self.number(offset_of!(CommunicatorFields, min_blocks))?;
        let most = self.number(offset_of!(CommunicatorFields, max_blocks))?;
        if cluster.is_some_and(|size| size < 0) {
            return Err(invalid("the configuration's cgaClusterSize is negative"));
        }
        if !(1..=most.unwrap_or(i32::MAX)).contains(&least.unwrap_or(1)) {
            return Err(invalid("the configuration needs 0 < minCTAs <= maxCTAs"));
        }
        match self.number(offset_of!(CommunicatorFields, blocking))? {
            mode @ (None | Some(0 | 1)) => Ok(Blocking(mode.map(|mode| mode == 1))),
            Some(_) => Err(invalid("the configuration's `blocking` is neither 0 nor 1")),
        }
    }

    /// Checks an `ncclCollConfig_t`, and gives its event.
    pub fn launch_event(self) -> Result<Handle<Event>> {
        let selection = self.pointer(offset_of!(CollectiveFields, algorithms))?;
        let is_forced = self.number(offset_of!(CollectiveFields, forces_algorithms))? != Some(0);
        let text = std::ptr::with_exposed_provenance::<u8>(selection as usize);
        // SAFETY: the program promises that this field is null or a C string.
        if is_forced && !text.is_null() && unsafe { text.read() } != 0 {
            return Err(invalid(
                "RCCL chooses its own algorithms; set forceAlgSelection to 0",
            ));
        }
        Ok(Handle::new(
            self.pointer(offset_of!(CollectiveFields, launched))?,
        ))
    }

    /// Fills an `ncclCommProperties_t`: no rank reaches another from a kernel, by any means.
    pub fn set_properties(self, rank: i32, ranks: i32, device: i32) -> Result {
        if self.0.is_null() {
            return Err(invalid("the pointer for the properties is null"));
        }
        let mut image = [0; PROPERTY_BYTES];
        let identity = [rank, ranks, device, device].map(i32::to_ne_bytes);
        image[offset_of!(PropertyFields, identity)..][..size_of_val(&identity)]
            .copy_from_slice(identity.as_flattened());
        image[offset_of!(PropertyFields, teams)..][..size_of::<i32>()]
            .copy_from_slice(&ranks.to_ne_bytes());
        let start = size_of::<Header>();
        let fields: Out<u8> = self.0.rewrite(start);
        let room = self.size()?.saturating_sub(start);
        Ok(fields.set_all(room, image.into_iter().skip(start))?)
    }
}
