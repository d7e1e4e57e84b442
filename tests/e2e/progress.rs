//! The progress bar of `telewarp translate`, on a terminal and off one.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::FromRawFd;
use std::process::Command;
use std::ptr::{null, null_mut};

use telewarp_tests::{Finished, telewarp};
use tempfile::TempDir;

const PTX: &str = ".version 8.0\n.target sm_80\n.address_size 64\n.entry only() { ret; }\n";
const ERASE_LINE: &str = "\x1b[2K";

fn translate(folder: &TempDir) -> Command {
    fs::write(folder.path().join("input"), PTX).unwrap();
    let mut command = telewarp();
    command.args(["translate", "input", "--emit-llvm", "-o", "out"]);
    command.current_dir(folder).env("TERM", "xterm");
    command
}

/// A terminal's screen, to read from, and the device that a program writes to.
fn terminal() -> (File, File) {
    let (mut screen, mut device) = (0, 0);
    // SAFETY: the last three arguments are optional, and success gives two new descriptors.
    unsafe {
        let outcome = libc::openpty(&mut screen, &mut device, null_mut(), null(), null());
        assert_eq!(outcome, 0, "{}", std::io::Error::last_os_error());
        // The copies close on exec, so that other tests' children do not keep the terminal open.
        let own = |descriptor| File::from_raw_fd(descriptor).try_clone().unwrap();
        (own(screen), own(device))
    }
}

#[test]
fn a_terminal_sees_the_bar_fill_and_go() {
    let (folder, (mut screen, device)) = (TempDir::new().unwrap(), terminal());
    let watcher = std::thread::spawn(move || {
        let mut shown = Vec::new();
        // Linux ends a terminal's output with an error.
        screen.read_to_end(&mut shown).ok();
        String::from_utf8(shown).unwrap()
    });
    let output = translate(&folder).stderr(device).output().unwrap();
    let shown = watcher.join().unwrap();
    assert!(output.status.success(), "{shown:?}");
    assert!(output.stdout.starts_with(b"only: lockstep"));
    let at = |text| shown.find(text).expect(&shown);
    assert!(at("  0%  0 kernels, ") < at("100%  1 kernel, "));
    assert!(shown.rfind('%') < shown.rfind(ERASE_LINE), "{shown:?}");
}

#[test]
fn a_pipe_sees_no_bar() {
    let folder = TempDir::new().unwrap();
    let finished = Finished::from(&mut translate(&folder));
    assert!(finished.success().starts_with("only: lockstep"));
    assert_eq!(finished.stderr, "");
}
