//! A job's own processes, IPC and root folder. The network stays the host's.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::NixPath;
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, fork, getegid, geteuid, pivot_root};

use crate::access::{PRIVATE, Reach};

/// Where the new root is first mounted. Any folder would do: only this job sees it happen.
const STAGE: &str = "/sys";
/// Where the machine's root is while the new one is furnished.
const OLD_ROOT: &str = "/old";

/// The bounds of each private folder, which lives in memory.
const PRIVATE_OPTIONS: &str = "mode=1777,size=4g,nr_inodes=64k";

const NONE: Option<&str> = None;

/// Returns as the first process of new namespaces, in a root that holds only `reach`. When that
/// process ends, the kernel kills every other one there.
pub fn enter(reach: &Reach) -> Result<()> {
    let (user, group) = (geteuid(), getegid());
    // Root would stay root in a user namespace, so it does without namespaces instead.
    if !user.is_root() {
        unshare(CloneFlags::CLONE_NEWUSER).context("cannot make a user namespace")?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    unshare(CloneFlags::CLONE_NEWPID).context("cannot make a PID namespace")?;
    // SAFETY: the process has one thread.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        while waitpid(child, None) == Err(Errno::EINTR) {}
        std::process::exit(0);
    }
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC).context("cannot unshare")?;
    change_root(reach).context("cannot make the job's root")
}

fn change_root(reach: &Reach) -> Result<()> {
    let wanted = reach.readable.iter().chain(&reach.devices);
    let wanted = wanted.map(|path| Ok((path, path.canonicalize()?)));
    let mut wanted: Vec<(&PathBuf, PathBuf)> = wanted.collect::<Result<_>>()?;
    wanted.sort();

    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    mount_new("tmpfs", STAGE, "mode=755")?;
    let old_root = beneath(STAGE, OLD_ROOT.as_ref());
    fs::create_dir(&old_root)?;
    pivot_root(STAGE, &old_root)?;
    std::env::set_current_dir("/")?;

    mount_new("proc", "/proc", "")?;
    for folder in PRIVATE {
        mount_new("tmpfs", folder, PRIVATE_OPTIONS)?;
    }
    let mut last_bound = None;
    for (path, real) in wanted {
        if last_bound.is_none_or(|folder| !path.starts_with(folder)) {
            bind(&beneath(OLD_ROOT, &real), path).with_context(|| path.display().to_string())?;
            last_bound = Some(path);
        }
    }
    umount2(OLD_ROOT, MntFlags::MNT_DETACH)?;
    fs::remove_dir(OLD_ROOT)?;
    make_read_only("/".as_ref(), 0)
}

fn beneath(root: &str, path: &Path) -> PathBuf {
    Path::new(root).join(path.strip_prefix("/").unwrap_or(path))
}

fn mount_new(kind: &str, folder: &str, options: &str) -> Result<()> {
    fs::create_dir_all(folder)?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some(kind), folder, Some(kind), flags, Some(options)).context(folder.to_owned())
}

/// Shows `source` at `target`, read-only. That does not keep anyone from writing to a device.
fn bind(source: &Path, target: &Path) -> Result<()> {
    if source.is_dir() {
        fs::create_dir_all(target)?;
    } else {
        target.parent().map(fs::create_dir_all).transpose()?;
        File::create(target)?;
    }
    let flags = MsFlags::MS_BIND | MsFlags::MS_REC;
    mount(Some(source), target, NONE, flags, NONE)?;
    make_read_only(target, libc::AT_RECURSIVE)
}

fn make_read_only(path: &Path, flags: libc::c_int) -> Result<()> {
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (call, size) = (libc::SYS_mount_setattr, size_of_val(&change));
    let result = path.with_nix_path(|path| {
        // SAFETY: the path is a C string, and `change` has that size.
        unsafe { libc::syscall(call, libc::AT_FDCWD, path.as_ptr(), flags, &change, size) }
    })?;
    Ok(Errno::result(result).map(drop)?)
}
