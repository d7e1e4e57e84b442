//! What AMD's kernel driver says of the GPUs, and of the memory that each process has on them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use telewarp_protocol::device::DeviceInfo;

/// The driver's folder in sysfs.
pub(crate) const SYSFS: &str = "/sys/class/kfd/kfd";

/// The file through which processes use the driver.
pub(crate) const DEVICE: &str = "/dev/kfd";

/// The inode that the kernel gives its first PID namespace.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// One GPU, or one partition of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gpu {
    /// Its place in the driver's list, which is the order that ROCm finds GPUs in.
    pub node: u32,
    pub render_node: PathBuf,
    /// How many chiplets its compute units are dealt out to, in turn.
    pub chiplets: u32,
    /// What the driver calls it.
    pub id: u32,
    /// Its PCI domain, bus and device.
    address: [u32; 3],
    processes: PathBuf,
}

impl Gpu {
    /// Every GPU of the driver whose folder is `sysfs`.
    pub fn all(sysfs: &Path) -> Vec<Self> {
        let nodes = fs::read_dir(sysfs.join("topology/nodes")).into_iter();
        let nodes = nodes.flatten().flatten();
        let mut gpus: Vec<_> = nodes.filter_map(|n| Self::read(sysfs, &n.path())).collect();
        gpus.sort_by_key(|gpu| gpu.node);
        gpus
    }

    fn read(sysfs: &Path, node: &Path) -> Option<Self> {
        let properties = fs::read_to_string(node.join("properties")).ok()?;
        let property = |name: &str| {
            let mut pairs = properties.lines().filter_map(|line| line.split_once(' '));
            pairs.find(|(key, _)| *key == name)?.1.trim().parse().ok()
        };
        let (minor, location): (u32, u32) =
            (property("drm_render_minor")?, property("location_id")?);
        Some(Self {
            node: node.file_name()?.to_str()?.parse().ok()?,
            render_node: format!("/dev/dri/renderD{minor}").into(),
            chiplets: property("num_xcc").unwrap_or(1),
            // The CPUs are nodes too, with the id 0.
            id: number(&node.join("gpu_id")).filter(|&id| id != 0)? as u32,
            address: [
                property("domain").unwrap_or(0),
                location >> 8 & 0xff,
                location >> 3 & 0x1f,
            ],
            processes: sysfs.join("proc"),
        })
    }

    /// Picks from `gpus` the one behind each of `devices`. Partitions share an address, and are
    /// taken in order.
    pub fn behind(devices: &[DeviceInfo], gpus: Vec<Self>) -> Option<Vec<Self>> {
        let addresses = devices
            .iter()
            .map(|d| [d.pci_domain, d.pci_bus, d.pci_device]);
        Self::at(addresses, gpus)
    }

    fn at(addresses: impl Iterator<Item = [u32; 3]>, mut gpus: Vec<Self>) -> Option<Vec<Self>> {
        let take = |address| Some(gpus.remove(gpus.iter().position(|g| g.address == address)?));
        addresses.map(take).collect()
    }

    /// The bytes of this GPU's memory that a process has.
    pub fn memory_of(&self, process: u32) -> u64 {
        number(&self.processes.join(format!("{process}/vram_{}", self.id))).unwrap_or(0)
    }
}

/// The files that a node must be able to open: the driver's own, then one for each of its GPUs.
pub fn device_files() -> Vec<PathBuf> {
    let render_nodes = Gpu::all(SYSFS.as_ref()).into_iter().map(|g| g.render_node);
    [DEVICE.into()].into_iter().chain(render_nodes).collect()
}

/// Whether this process knows others by the ids that the driver uses: the host's.
pub(crate) fn shares_process_ids() -> bool {
    fs::metadata("/proc/self/ns/pid").is_ok_and(|space| space.ino() == HOST_PID_NAMESPACE)
}

fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

#[cfg(test)]
pub(crate) mod tests {
    use tempfile::TempDir;

    use super::*;

    pub fn write(sysfs: &TempDir, name: &str, text: impl std::fmt::Display) {
        let path = sysfs.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    /// A CPU, a GPU on bus 5, and two partitions on bus 9. A GPU's id is 100 times its node.
    pub fn sysfs() -> TempDir {
        let sysfs = TempDir::new().unwrap();
        for (node, location) in [(0, 0), (2, 0x500), (9, 0x900), (10, 0x901)] {
            let minor = 128 + node;
            let text = format!("location_id {location}\ndrm_render_minor {minor}\nnum_xcc 8");
            write(&sysfs, &format!("topology/nodes/{node}/properties"), text);
            write(&sysfs, &format!("topology/nodes/{node}/gpu_id"), node * 100);
        }
        sysfs
    }

    #[test]
    fn devices_are_found_by_address_and_partitions_in_order() {
        let all = Gpu::all(sysfs().path());
        assert_eq!(all.len(), 3);
        let nodes = |buses: &[u32]| {
            let found = Gpu::at(buses.iter().map(|&bus| [0, bus, 0]), all.clone())?;
            Some(Vec::from_iter(found.iter().map(|gpu| gpu.node)))
        };
        assert_eq!(nodes(&[9, 5, 9]), Some(vec![9, 2, 10]));
        assert_eq!(nodes(&[5, 5]), None);
        assert_eq!(all[0].render_node, Path::new("/dev/dri/renderD130"));
    }
}
