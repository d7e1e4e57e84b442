//! Makes a program load Telewarp's libraries in place of NVIDIA's.
//!
//! `LD_LIBRARY_PATH` is not enough, because a program's RPATH beats it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::install::Install;

/// Under `LD_AUDIT`, glibc does not count the program's own libraries when it sizes static TLS,
/// and large programs then fail to load. This is the spare room that it leaves instead.
const SPARE_TLS: &str = "glibc.rtld.optional_static_tls=65536";

pub fn substitute_libraries(command: &mut Command, install: &Install, preload: bool) -> Result<()> {
    let (shims, libraries) = (install.shims(), install.libraries()?);
    let separators: &[u8] = if preload { b":; " } else { b":;" };
    ensure!(
        !(shims.as_os_str().as_bytes().iter()).any(|byte| separators.contains(byte)),
        "the dynamic loader would split the path {}; move Telewarp to a plainer one",
        shims.display()
    );
    prepend(command, "LD_LIBRARY_PATH", shims.as_os_str());
    // Triton would strip the PTX from its cubins along with the line numbers.
    command.env("TRITON_DISABLE_LINE_INFO", "0");
    if preload {
        // Once a library is loaded, the loader searches for no other of that name.
        let all = env::join_paths(libraries.into_iter().chain([install.auditor()?]))?;
        prepend(command, "LD_PRELOAD", &all);
        // AddressSanitizer wants to be first, in case what precedes it replaces malloc.
        prepend(command, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
    } else {
        prepend(command, "LD_AUDIT", install.auditor()?.as_os_str());
        prepend(command, "GLIBC_TUNABLES", SPARE_TLS.as_ref());
    }
    Ok(())
}

/// Puts `first` at the front of a colon-separated variable, where its items are then listed once.
fn prepend(command: &mut Command, name: &str, first: &OsStr) {
    let mut list = OsString::from(first);
    let old = env::var_os(name).filter(|old| !old.is_empty());
    for item in old.iter().flat_map(env::split_paths) {
        if env::split_paths(first).all(|new| new != item) {
            list.extend([":".as_ref(), item.as_os_str()]);
        }
    }
    command.env(name, list);
}
