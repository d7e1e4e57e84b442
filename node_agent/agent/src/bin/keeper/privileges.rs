//! Who a job runs as, and how much of the machine it may take.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Pid, Uid, geteuid, getpid, setgroups, setresgid, setresuid};
use telewarp_node::job::Gap;

/// A root agent's jobs run as this plus the keeper's process id, so no two share a user. The range
/// lies above those that are given to people and to containers.
const FIRST_JOB_USER: u32 = 0x7000_0000;
/// The user for jobs in a container that has too few ids for that.
const NOBODY: u32 = 65534;

/// The most threads that a job with a user of its own can have.
const MAX_THREADS: u64 = 1 << 15;

const LIMITS: [(Resource, u64); 4] = [
    // A GPU fault aborts the worker, and its memory is a tenant's: no image of it is to be written.
    (Resource::RLIMIT_CORE, 0),
    (Resource::RLIMIT_NOFILE, 1 << 14),
    (Resource::RLIMIT_MSGQUEUE, 0),
    (Resource::RLIMIT_RTPRIO, 0),
];

/// The version of `capset`'s interface that has 64 capabilities.
const CAPABILITY_VERSION: u32 = 0x2008_0522;

/// Sets the limits that workers inherit and cannot raise.
pub fn limit_resources() -> Result<()> {
    // When the host runs out of memory, a job goes before the agent does. A /proc that is
    // read-only is no reason to run nothing.
    drop(std::fs::write("/proc/self/oom_score_adj", "1000"));
    LIMITS.into_iter().try_for_each(limit)
}

fn limit((resource, most): (Resource, u64)) -> Result<()> {
    let most = most.min(getrlimit(resource)?.1);
    Ok(setrlimit(resource, most, most)?)
}

/// Gives up root and every capability, for good, but keeps the groups that own `devices`.
pub fn give_up(job: Pid, devices: &[PathBuf]) -> Result<Option<Gap>> {
    if geteuid().is_root() {
        let owners = devices.iter().filter_map(|path| path.metadata().ok());
        let groups: Vec<_> = owners.map(|file| Gid::from_raw(file.gid())).collect();
        if become_user(FIRST_JOB_USER + job.as_raw() as u32, &groups).is_ok() {
            limit((Resource::RLIMIT_NPROC, MAX_THREADS))?;
        } else {
            // If this fails too, it is reported below.
            let _ = become_user(NOBODY, &groups);
        }
    }
    let (header, nothing) = ([CAPABILITY_VERSION, 0], [0u32; 6]);
    // SAFETY: these are the header for this process, and two empty triples of sets.
    let dropped = unsafe { libc::syscall(libc::SYS_capset, &header, &nothing) };
    Errno::result(dropped).context("cannot drop capabilities")?;
    prctl::set_no_new_privs()?;
    // Workers run as the keeper's user, and must not reach its descriptors through /proc.
    prctl::set_dumpable(false)?;
    if getpid() != job {
        // The agent knows only the process outside the namespace. A change of user resets this.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
    }
    Ok(geteuid().is_root().then_some(Gap::User))
}

fn become_user(id: u32, groups: &[Gid]) -> nix::Result<()> {
    let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
    setgroups(groups)?;
    setresgid(group, group, group)?;
    setresuid(user, user, user)
}
