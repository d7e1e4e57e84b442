//! How a node's workers reach the ranks on other nodes, and what RCCL needs for that in a job.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{CStr, OsString};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::job::Plan;

/// The operator's settings for RCCL, which workers inherit.
const INHERITED_PREFIXES: [&str; 3] = ["NCCL_", "RCCL_", "MSCCL_"];

/// RCCL takes ranks with the same value to be on one machine.
const HOST: &str = "NCCL_HOSTID";
const INTERFACES: &str = "NCCL_SOCKET_IFNAME";

/// Has ranks of one node use sockets, for jobs that have no `/dev/shm`.
pub(crate) const NO_SHARED_MEMORY: (&str, &str) = ("NCCL_SHM_DISABLE", "1");

/// Would give every communicator the same id, whichever tenant's it is, so it is not inherited.
const FIXED_ID: &str = "NCCL_COMM_ID";

/// The variables that name something for RCCL to read.
const INPUTS: [&str; 3] = ["NCCL_TOPO_FILE", "NCCL_GRAPH_FILE", "MSCCL_ALGO_DIR"];

/// With this set, RCCL reads the kernel's configuration.
const DMA_BUFFERS: &str = "NCCL_DMABUF_ENABLE";

/// Holds the devices of the verbs interface, beside others that manage the whole subnet.
const RDMA_DEVICES: &str = "/dev/infiniband";
const VERBS_PREFIX: &str = "uverbs";
const VERBS_DRIVERS: &str = "/etc/libibverbs.d";

/// RDMA locks every buffer that it registers, and RCCL has several MiB for each peer and channel.
const LEAST_LOCKED_BYTES: u64 = 1 << 30;

/// Why a node cannot use the network that it was told to.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FabricError {
    #[error(
        "--collective-interface: no interface {name:?} is up and has an IP address; this machine \
         has {usable}"
    )]
    NoInterface { name: String, usable: String },
    #[error("--rdma: there is no {VERBS_PREFIX} device in {RDMA_DEVICES}; load ib_uverbs")]
    NoVerbs,
    #[error(
        "--rdma: workers could lock only {0} KiB of memory, and need at least 1 GiB; start the \
         node with `ulimit -l unlimited` or LimitMEMLOCK=infinity"
    )]
    LittleLockedMemory(u64),
    #[error("cannot examine this machine's network: {0}")]
    System(#[from] Errno),
}

/// The operator's choices for the traffic between ranks.
#[derive(Clone, Debug, Default)]
pub struct Fabric {
    /// Tells this node from the pool's others, even from those on the same machine.
    pub node: String,
    /// The network interface that ranks use. Without one RCCL chooses, unless the node is on
    /// loopback.
    pub interface: Option<String>,
    /// Whether workers may use the machine's RDMA adapters.
    pub rdma: bool,
}

impl Fabric {
    /// Checks that the machine has what was chosen, and lets workers lock the memory for RDMA.
    pub(crate) fn prepare(&self) -> Result<(), FabricError> {
        if let Some(name) = &self.interface {
            let usable = usable_interfaces()?;
            if !usable.contains(name) {
                let (name, usable) = (name.clone(), Vec::from_iter(usable).join(", "));
                return Err(FabricError::NoInterface { name, usable });
            }
        }
        if self.rdma {
            if verbs_devices(RDMA_DEVICES.as_ref()).is_empty() {
                return Err(FabricError::NoVerbs);
            }
            let (_, most) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
            if most < LEAST_LOCKED_BYTES {
                return Err(FabricError::LittleLockedMemory(most >> 10));
            }
            setrlimit(Resource::RLIMIT_MEMLOCK, most, most)?;
        }
        Ok(())
    }

    /// Adds the files that RCCL opens outside the runtime's folder, `/sys` and `/proc`.
    pub(crate) fn extend(&self, plan: &mut Plan) {
        let inputs = INPUTS
            .into_iter()
            .filter_map(env::var_os)
            .map(PathBuf::from);
        (plan.readable).extend(inputs.filter(|path| path.is_absolute()));
        if env::var_os(DMA_BUFFERS).is_some()
            && let Ok(release) = std::fs::read_to_string("/proc/sys/kernel/osrelease")
        {
            (plan.readable).push(format!("/boot/config-{}", release.trim()).into());
        }
        if self.rdma {
            plan.readable.push(VERBS_DRIVERS.into());
            plan.devices.extend(verbs_devices(RDMA_DEVICES.as_ref()));
        }
    }

    /// RCCL's variables for the workers of an agent that listens on `address` and has `own`.
    pub(crate) fn environment(
        &self,
        address: IpAddr,
        own: impl Iterator<Item = (OsString, OsString)>,
    ) -> Vec<(OsString, OsString)> {
        let loopback = address.is_loopback().then_some("lo");
        // Without the sign, RCCL takes the name for a prefix, and `eth1` would match `eth10`.
        let interface = self.interface.as_deref().or(loopback);
        let interface = interface.map(|name| (INTERFACES, format!("={name}")));
        let host = (HOST, format!("telewarp-{}", self.node));
        let chosen = Vec::from_iter(interface.into_iter().chain([host]));
        let is_inherited = |name: &OsString| {
            crate::runtime::starts_with_any(name, &INHERITED_PREFIXES)
                && name != FIXED_ID
                && chosen.iter().all(|(set, _)| name != set)
        };
        let mut variables: Vec<_> = own.filter(|(name, _)| is_inherited(name)).collect();
        variables.extend((chosen.into_iter()).map(|(name, value)| (name.into(), value.into())));
        variables
    }
}

fn verbs_devices(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let is_verbs = |name: OsString| crate::runtime::starts_with_any(&name, &[VERBS_PREFIX]);
    let verbs = entries.filter(|entry| is_verbs(entry.file_name()));
    verbs.map(|entry| entry.path()).collect()
}

/// The names of the interfaces that are up and have an IP address.
fn usable_interfaces() -> Result<BTreeSet<String>, Errno> {
    let (mut first, mut names) = (std::ptr::null_mut(), BTreeSet::new());
    // SAFETY: the call fills `first` with a list whose entries, names and addresses are valid or
    // null until it is freed, and nothing is kept past that.
    unsafe {
        Errno::result(libc::getifaddrs(&mut first))?;
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let family = entry.ifa_addr.as_ref().map(|it| i32::from(it.sa_family));
            let is_up = entry.ifa_flags & libc::IFF_UP as u32 != 0;
            if is_up && matches!(family, Some(libc::AF_INET | libc::AF_INET6)) {
                names.insert(CStr::from_ptr(entry.ifa_name).to_string_lossy().into());
            }
        }
        libc::freeifaddrs(first);
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(interface: Option<&str>) -> Fabric {
        Fabric {
            node: "n1".into(),
            interface: interface.map(String::from),
            rdma: false,
        }
    }

    #[test]
    fn the_option_goes_before_loopback_and_that_before_the_operators_variable() {
        let own = [
            (INTERFACES, "ib"),
            (HOST, "shared"),
            (FIXED_ID, "10.0.0.1:9"),
            ("RCCL_MSCCL_ENABLE", "0"),
            ("TELEWARP_TOKEN", "secret"),
        ];
        for (option, address, expected) in [
            (Some("eth1"), "127.0.0.1", "=eth1"),
            (None, "::1", "=lo"),
            (None, "0.0.0.0", "ib"),
        ] {
            let own = own.iter().map(|(name, value)| (name.into(), value.into()));
            let mut variables = on(option).environment(address.parse().unwrap(), own);
            variables.sort();
            let wanted = [
                (HOST, "telewarp-n1"),
                (INTERFACES, expected),
                ("RCCL_MSCCL_ENABLE", "0"),
            ];
            assert_eq!(variables, wanted.map(|(n, v)| (n.into(), v.into())));
        }
    }

    #[test]
    fn an_interface_is_named_in_full() {
        assert_eq!(on(Some("lo")).prepare(), Ok(()));
        for name in ["l", "", "^lo", "lo,lo"] {
            let error = on(Some(name)).prepare().unwrap_err();
            assert!(
                matches!(error, FabricError::NoInterface { usable, .. } if usable.contains("lo"))
            );
        }
    }

    #[test]
    fn rdma_gives_no_device_that_manages_the_subnet() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["uverbs0", "umad0", "issm0", "rdma_cm"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        assert_eq!(
            verbs_devices(folder.path()),
            [folder.path().join("uverbs0")]
        );
    }
}
