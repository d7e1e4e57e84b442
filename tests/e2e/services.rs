//! What kernels print, and how their assertions and traps reach the program.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use telewarp_tests::paths::tool;
use telewarp_tests::program::{Toolkit, named, nvcc};
use telewarp_tests::{Finished, telewarp};
use tempfile::TempDir;

use crate::run;

fn built(name: &str) -> PathBuf {
    nvcc(Toolkit::Cuda13, &named(name), &["-arch=sm_80"])
}

fn output(options: &[&str], arguments: &[&str]) -> Finished {
    Finished::from(run(options, built("output.cu")).args(arguments))
}

#[test]
fn kernels_format_as_the_host_does() {
    let finished = output(&[], &["formats"]);
    let (device, host) = finished.success().split_once("==\n").unwrap();
    assert_eq!(device, host);
    assert_eq!(device.lines().count(), 8);
}

#[test]
fn a_format_that_makes_no_sense_is_printed_as_written() {
    // The arguments are a null pointer and 7.
    let cases = [
        ("%s %d", "(null) 7"),
        ("%n %d", "%n 7"),
        ("%y %", "%y %"),
        ("%1$s", "%1$s"),
        ("%p %d %f %s %*d", "(nil) 7 %f %s %*d"),
        ("%.9999999999999999999999s|%--+-3d|", "(null)|+7 |"),
    ];
    let mut arguments = vec!["odd"];
    arguments.extend(cases.map(|case| case.0));
    arguments.push("%99999999999999999999999p");
    let finished = output(&[], &arguments);
    let lines: Vec<_> = finished.success().lines().collect();
    assert_eq!(lines[..6], cases.map(|case| case.1));
    assert_eq!((lines[6].trim(), lines[6].len()), ("(nil)", 1 << 14));
    assert_eq!(lines[7..], ["cudaSuccess cudaSuccess"]);
}

#[test]
fn no_format_crashes_either_side() {
    // Without `s`: the argument 7 is no string, and would fault on any GPU.
    const LETTERS: &[u8] = b"%%%%%%**..-+ #'$0019hlLjztqdiuxXcpnfeEgGaAmSC";
    let mut random = fastrand::Rng::with_seed(4);
    let mut letter = || char::from(*random.choice(LETTERS).unwrap());
    let formats = (0..600).map(|n| (0..n % 30).map(|_| letter()).collect::<String>());
    let finished = Finished::from(run(&[], built("output.cu")).arg("odd").args(formats));
    let lines: Vec<_> = finished.success().lines().collect();
    assert_eq!(lines[600..], ["cudaSuccess cudaSuccess"]);
}

#[test]
fn printing_asserting_and_allocating_need_no_scratch_on_any_target() {
    let folder = TempDir::new().unwrap();
    let code = folder.path().join("code");
    for target in ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"] {
        for kernel in ["_Z6insisti", "_Z8allocatev"] {
            let mut command = telewarp();
            command.args(["translate", "--target", target, "--kernel", kernel, "-o"]);
            Finished::from(command.arg(&code).arg(built("output.cu"))).success();
            let mut read = Command::new(tool("llvm/bin/llvm-readelf"));
            let notes = Finished::from(read.arg("--notes").arg(&code));
            let none = notes.success().contains(".private_segment_fixed_size: 0\n");
            assert!(none, "{kernel} on {target}:\n{}", notes.stdout);
        }
    }
}

#[test]
fn output_has_appeared_when_any_wait_returns() {
    let round = |n| format!("round {n} thread 0\nhost {n}\n");
    let expected = (0..5).map(round).collect::<String>() + "round 5 thread 0\n";
    assert_eq!(output(&[], &["waits"]).success(), expected);
}

fn distinct_lines(finished: &Finished) -> usize {
    let lines: BTreeSet<_> = finished.success().lines().collect();
    assert!(lines.iter().all(|line| line.starts_with("round ")));
    lines.len()
}

#[test]
fn the_buffer_has_the_size_asked_for_and_losses_are_told() {
    // The arguments are the buffer's size, the launches, and each one's hundreds of threads.
    let roomy = output(&[], &["many", "4000000", "1", "60"]);
    assert_eq!(distinct_lines(&roomy), 6000);
    let small = output(&[], &["many", "65536", "1", "60"]);
    let lost = 6000 - distinct_lines(&small);
    let note = format!("the output of {lost} calls of printf did not fit");
    assert!(lost > 0 && small.stderr.contains(&note), "{}", small.stderr);
}

#[test]
fn the_buffer_is_reused_and_costs_no_round_trip() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("stats.json");
    let round_trips = |launches: usize| {
        let arguments = ["many", "65536", &launches.to_string(), "10"];
        let finished = output(&["--stats", file.to_str().unwrap()], &arguments);
        assert_eq!(distinct_lines(&finished), 1000 * launches);
        let stats: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        stats["round_trips"].as_u64().unwrap()
    };
    assert_eq!(round_trips(9) - round_trips(1), 8);
}

#[test]
fn a_failed_assertion_is_printed_and_sticks() {
    let finished = output(&[], &["assert"]);
    assert_eq!(
        finished.success(),
        "before\ncudaSuccess cudaSuccess\nbefore\ncudaErrorAssert cudaErrorAssert\n"
    );
    let failures = finished.stderr.lines().filter(|l| l.contains("output.cu:"));
    let places: BTreeSet<_> = failures.map(|l| l.split_once(": ").unwrap().1).collect();
    let line = |thread| {
        format!(
            "void insist(int): block: [0,0,0], thread: [{thread},0,0] \
             Assertion `threadIdx.x + blockIdx.y < limit` failed."
        )
    };
    assert_eq!(Vec::from_iter(places), [line(30), line(31)]);
}

#[test]
fn output_before_a_trap_is_kept() {
    assert_eq!(
        output(&[], &["trap"]).success(),
        "before\ncudaErrorLaunchFailure cudaErrorLaunchFailure\n"
    );
}

#[test]
fn a_heap_beyond_the_sessions_memory_fails_only_its_launch() {
    assert_eq!(
        output(&["--memory", "256MiB"], &["greedy"]).success(),
        "cudaErrorMemoryAllocation\nallocated 1\ncudaSuccess cudaSuccess\n"
    );
}

#[test]
fn warps_cu_passes() {
    let finished = Finished::from(&mut run(&[], built("warps.cu")));
    assert!(finished.success().ends_with("9 passed, 0 failed\n"));
}
