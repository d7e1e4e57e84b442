//! What a client is told about a GPU.

use rkyv::{Archive, Deserialize, Serialize};

/// The fixed facts about one GPU, or about a session's share of it.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// The vendor's name for it, such as `AMD Instinct MI300X`.
    pub name: String,
    /// What kernels are compiled for, such as `gfx942:sramecc+:xnack-`.
    pub architecture: String,
    pub uuid: [u8; 16],
    pub memory_bytes: u64,
    pub compute_units: u32,
    pub clock_khz: u32,
    pub memory_clock_khz: u32,
    pub memory_bus_bits: u32,
    pub l2_cache_bytes: u32,
    pub pci_domain: u32,
    pub pci_bus: u32,
    pub pci_device: u32,
    /// Shared by the GPUs of a node that direct links (xGMI) join; 0 for one that has none.
    pub hive: u64,
    /// The optional libraries that its node serves, such as `blas`.
    pub libraries: Vec<String>,
}
