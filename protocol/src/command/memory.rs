//! Device memory apart from its addresses, and its passage between the workers of one job.
//!
//! Memory lives until it is released, unmapped everywhere, and let go by every importer.

use rkyv::{Archive, Deserialize, Serialize};

use crate::handle::{Address, MemoryId};

/// Takes whole granules of a device's memory, which read as zero.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct CreateMemory {
    pub memory: MemoryId,
    pub device: u32,
    pub bytes: u64,
}

/// Forgets the name of some memory.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct ReleaseMemory {
    pub memory: MemoryId,
}

/// Maps the first `bytes` of some memory at free addresses, until an
/// [`UnmapMemory`](super::UnmapMemory).
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct PlaceMemory {
    pub memory: MemoryId,
    pub address: Address,
    pub bytes: u64,
    pub access: Access,
}

/// Changes, at once, what the link's devices may do with the whole mapping at `address`.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct ProtectMemory {
    pub address: Address,
    pub access: Access,
}

/// What may be done with a mapping.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None,
    Read,
    ReadWrite,
}

/// Offers some memory to the job's other workers.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct ExportMemory {
    pub memory: MemoryId,
}

/// Offers them all of the memory that is mapped around an address.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct ExportMapping {
    pub address: Address,
}

/// Answers [`ExportMemory`] and [`ExportMapping`].
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Exported {
    pub offer: Offer,
    /// Where in the memory the address was.
    pub offset: u64,
}

/// What another worker needs to get at exported memory.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Offer {
    /// Names the worker to ask. Anyone on the node can learn it.
    pub door: [u8; 8],
    /// Names the memory, and cannot be guessed.
    pub key: [u8; 16],
}

/// Takes up an offer, or fails with `NOT_FOUND`.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct ImportMemory {
    pub memory: MemoryId,
    pub offer: Offer,
}

/// Answers [`ImportMemory`].
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Imported {
    pub bytes: u64,
}

crate::messages! {
    0x1580 => Exported,
    0x1581 => Imported,
}
