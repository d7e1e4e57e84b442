//! The libraries that forward into the driver, and NVML, which is one.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use telewarp_tests::paths::{installed, tool};
use telewarp_tests::pool::Up;
use telewarp_tests::program::{cc, named};
use telewarp_tests::{Finished, telewarp};
use tempfile::TempDir;

pub fn exported(library: &Path) -> BTreeSet<String> {
    let mut nm = Command::new("nm");
    let listed = Finished::from(nm.args(["-D", "--defined-only", "-j"]).arg(library));
    listed.success().lines().map(String::from).collect()
}

#[test]
fn nvml_agrees_with_the_driver_on_two_nodes() {
    let program = cc(&named("nvml.c"), &["-lnvidia-ml"]);
    let pool = Up::start(2, 2);
    let finished = Finished::from(&mut pool.admin.run(&["--gpus", "3"], &program));
    finished.success();
    assert_eq!(
        finished.stderr,
        "telewarp: nvmlDeviceGetFanSpeed is not supported\n"
    );

    let alone = |how| {
        let mut command = Command::new(&program);
        command
            .arg(how)
            .env_clear()
            .env("LD_LIBRARY_PATH", installed("lib"));
        command
    };
    Finished::from(&mut alone("none")).success();
    let variables = [
        ("TELEWARP_POOL", &pool.admin.pool),
        ("TELEWARP_TOKEN", &pool.admin.token),
    ];
    Finished::from(alone("own").envs(variables)).success();

    let report = Finished::from(telewarp().arg("check").arg(&program)).stdout;
    let refused = "libnvidia-ml.so.1 does not implement it\n  nvmlDeviceGetFanSpeed";
    assert!(
        report.contains(refused) && !report.contains("nvmlInit"),
        "{report}"
    );
}

#[test]
fn nvml_exports_its_whole_header_and_the_driver_none_of_it() {
    let header = fs::read_to_string(tool("cuda13/include/nvml.h")).unwrap();
    let declared = header.split("DECLDIR ").filter_map(|rest| {
        let name = rest.split('(').next()?.trim().trim_start_matches("char* ");
        (name.starts_with("nvml") && !name.contains(' ')).then(|| name.to_owned())
    });
    let declared: BTreeSet<_> = declared.collect();
    let ours = exported(&installed("lib/libnvidia-ml.so.1"));
    let missing: Vec<_> = declared.difference(&ours).collect();
    assert!(declared.len() > 400 && missing.is_empty(), "{missing:?}");
    assert!(ours.iter().all(|name| name.starts_with("nvml")));
    let driver = exported(&installed("lib/libcuda.so.1"));
    assert!(driver.iter().all(|name| name.starts_with("cu")));
}

#[test]
fn a_facade_has_its_soname_and_symbol_versions() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::copy(installed("lib/libcuda.so.1"), path("libcuda.so.1")).unwrap();
    let make = |description: &str| {
        fs::write(path("x.txt"), description).unwrap();
        let mut command = Command::new(installed("../release/telewarp-facades"));
        Finished::from(command.arg(folder.path()).arg(path("x.txt")))
    };
    assert!(
        make("file libx.so\nrefusal 0")
            .stderr
            .contains("other than 0")
    );
    assert!(make("file libx.so\nf f").stderr.contains("line 2"));
    make("file libx.so.12 X12\nfile libx.so.13 X13\nlink libx.so\nrefusal 15\nabsent nvmlShutdown")
        .success();
    assert!(exported(&path("libx.so.12")).contains("absent@@X12"));
    assert!(exported(&path("libx.so.13")).contains("nvmlShutdown@@X13"));

    let source =
        "int absent(), nvmlShutdown(); int main() { return absent() + 100 * nvmlShutdown(); }";
    fs::write(path("x.c"), source).unwrap();
    let mut compiler = Command::new("cc");
    compiler.current_dir(folder.path());
    Finished::from(compiler.args(["x.c", "-L.", "-lx", "-Wl,-rpath,$ORIGIN"])).success();
    fs::remove_file(path("libx.so")).unwrap();
    let finished = Finished::from(&mut Command::new(path("a.out")));
    assert_eq!(finished.status.code(), Some(115));
    assert_eq!(finished.stderr, "telewarp: absent is not supported\n");
}
