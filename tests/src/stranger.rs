//! Running a program as someone would who has only a package: not as root, with none of our
//! environment, and with folders such as the checkout hidden in a mount namespace.

use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::null;

use tempfile::TempDir;

use crate::paths::source;

/// The user and group that root becomes.
const NOBODY: u32 = 65534;

pub struct Stranger {
    home: TempDir,
    hidden: Vec<PathBuf>,
}

impl Default for Stranger {
    /// Someone with an empty home, who cannot see the checkout or what was built in it.
    fn default() -> Self {
        let home = TempDir::new().expect("there is a temporary folder");
        fs::set_permissions(&home, Permissions::from_mode(0o777)).expect("the folder is ours");
        let mut stranger = Self {
            home,
            hidden: Vec::new(),
        };
        // Either may be a link to elsewhere.
        stranger.hide(&source("target"));
        stranger.hide(&source(""));
        stranger
    }
}

impl Stranger {
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Makes a folder look empty, if it exists.
    pub fn hide(&mut self, folder: &Path) {
        let folder = folder.canonicalize().ok();
        let is_in_sight = |folder: &PathBuf| !self.hidden.iter().any(|h| folder.starts_with(h));
        self.hidden.extend(folder.filter(is_in_sight));
    }

    /// Copies a file into the home folder.
    pub fn give(&self, file: &Path) -> PathBuf {
        let copy = self.home().join(file.file_name().expect("it is a file"));
        fs::copy(file, &copy).expect("the file exists");
        copy
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.home());
        command
            .env("HOME", self.home())
            .env("PATH", "/usr/bin:/bin");
        command.env("TELEWARP_CONFIG", "/dev/null");
        let to_c = |path: &PathBuf| CString::new(path.as_os_str().as_bytes());
        let hidden: Result<Vec<_>, _> = self.hidden.iter().map(to_c).collect();
        let hidden = hidden.expect("a path has no NUL");
        // SAFETY: these only read the process's own ids.
        let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
        let maps = [
            (c"/proc/self/setgroups", "deny".to_owned()),
            (c"/proc/self/uid_map", format!("{user} {user} 1")),
            (c"/proc/self/gid_map", format!("{group} {group} 1")),
        ];
        // SAFETY: between fork and exec it makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(move || enter(user == 0, &maps, &hidden)) };
        command
    }
}

/// Anyone but root needs a user namespace to mount, and loses its capabilities at exec.
fn enter(is_root: bool, maps: &[(&CStr, String)], hidden: &[CString]) -> io::Result<()> {
    let check = |status: libc::c_int| match status {
        0.. => Ok(status),
        _ => Err(io::Error::last_os_error()),
    };
    // SAFETY: each pointer is null where that is allowed, or is to text that outlives the call.
    unsafe {
        if !is_root {
            check(libc::unshare(libc::CLONE_NEWUSER))?;
            for (path, text) in maps {
                let file = check(libc::open(path.as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC))?;
                check(libc::write(file, text.as_ptr().cast(), text.len()) as libc::c_int)?;
            }
        }
        check(libc::unshare(libc::CLONE_NEWNS))?;
        let (private, tmpfs) = (libc::MS_REC | libc::MS_PRIVATE, c"tmpfs".as_ptr());
        check(libc::mount(null(), c"/".as_ptr(), null(), private, null()))?;
        for folder in hidden {
            check(libc::mount(tmpfs, folder.as_ptr(), tmpfs, 0, null()))?;
        }
        if is_root {
            check(libc::setgroups(0, null()))?;
            check(libc::setgid(NOBODY))?;
            check(libc::setuid(NOBODY))?;
        }
    }
    Ok(())
}
