//! `telewarp run` as a wrapper: it should be hard to tell that it is there.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use telewarp_tests::paths::installed;
use telewarp_tests::program::{self, cc, named};
use telewarp_tests::{Finished, Running};
use tempfile::TempDir;

use crate::run;

fn shell(script: &str) -> Running {
    Running::start(run(&[], "sh").args(["-c", script]))
}

#[test]
fn passes_on_streams_and_the_exit_status() {
    let mut running = shell(r#"read -r line; echo "out $line"; echo "err $line" >&2; exit 42"#);
    running.say("hello");
    let finished = running.finish();
    assert_eq!(finished.status.code(), Some(42));
    assert_eq!(finished.stdout, "out hello\n");
    let errors: Vec<_> = finished.stderr.lines().collect();
    assert!(
        matches!(errors[..], [notice, "err hello"] if notice.contains("emulator")),
        "{errors:?}"
    );
}

#[test]
fn passes_on_signals_both_ways() {
    let running =
        shell("trap 'echo caught; kill -SEGV $$' USR1; echo ready; while :; do sleep 0.1; done");
    assert_eq!(running.line(), "ready");
    running.signal(libc::SIGUSR1);
    assert_eq!(running.line(), "caught");
    assert_eq!(running.finish().status.signal(), Some(libc::SIGSEGV));
}

#[test]
fn a_missing_program_exits_as_in_a_shell() {
    let finished = Finished::from(&mut run(&[], "no-such-program"));
    assert_eq!(
        finished.failure(&["no-such-program"]).status.code(),
        Some(127)
    );
}

#[test]
fn the_program_sees_the_gpus_and_memory_asked_for() {
    let mut command = run(&["--gpus", "3", "--memory", "1.5GiB"], program::probe());
    let finished = Finished::from(command.arg("devices"));
    let mut devices: Vec<_> = finished.success().lines().collect();
    assert!(
        devices.iter().all(|line| line.ends_with(" 1536")),
        "{devices:?}"
    );
    devices.sort();
    devices.dedup();
    assert_eq!(devices.len(), 3);
}

#[test]
fn memory_past_the_share_is_out_of_memory() {
    let mut command = run(&["--memory", "64M"], program::probe());
    let finished = Finished::from(command.args(["hold", "65"]));
    assert_eq!(finished.stdout, "CUDA_ERROR_OUT_OF_MEMORY\n");
}

#[test]
fn the_shim_wins_over_a_programs_rpath() {
    let decoy = telewarp_tests::paths::kept("decoy");
    std::fs::write(decoy.join("libcuda.so.1"), "not a library").unwrap();
    let rpath = format!("-Wl,--disable-new-dtags,-rpath,{}", decoy.display());
    let program = cc(&named("probe.c"), &[&rpath]);
    for options in [&[][..], &["--preload"]] {
        let finished = Finished::from(run(options, &program).arg("init"));
        assert_eq!(finished.success(), "CUDA_SUCCESS\n");
    }
}

#[test]
fn the_installation_can_be_moved() {
    let folder = TempDir::with_prefix("a folder ").unwrap();
    let moved = folder.path().join("telewarp");
    Finished::from(Command::new("cp").arg("-a").arg(installed("")).arg(&moved)).success();
    let mut command = Command::new(moved.join("bin/telewarp"));
    command.env_clear().env("TELEWARP_CACHE", folder.path());
    command
        .args(["run", "--"])
        .arg(program::probe())
        .args(["launches", "3"]);
    assert_eq!(Finished::from(&mut command).success(), "3\n");
}

#[test]
fn a_stack_that_cannot_be_given_is_warned_of() {
    let warns = |bytes: &str| {
        let finished = Finished::from(run(&[], program::probe()).args(["stack", bytes]));
        finished.success();
        finished.stderr.contains("a thread gets 16384 at most")
    };
    assert_eq!([warns("16384"), warns("16385")], [false, true]);
}
