//! Device code that was compiled in parts, and linked by nvcc or by the program.

use std::path::{Path, PathBuf};
use std::process::Command;

use telewarp_tests::paths::{kept, tool};
use telewarp_tests::program::{Toolkit, cc, named, nvcc};
use telewarp_tests::{Finished, telewarp};

use crate::run;

/// `CUjitInputType`.
const CUBIN: &str = "0";
const PTX: &str = "1";
const FATBIN: &str = "2";
const OBJECT: &str = "3";
const LIBRARY: &str = "4";

fn part(toolkit: Toolkit, name: &str, flags: &[&str]) -> PathBuf {
    let flags = [&["-rdc=true", "-arch=sm_80"], flags].concat();
    nvcc(toolkit, &named(&format!("parts_{name}.cu")), &flags)
}

/// nvcc tells an input's kind by its name, so the other part comes as an archive.
fn archive_of(object: &Path) -> PathBuf {
    let archive = object.with_extension("a");
    let mut command = Command::new("ar");
    Finished::from(command.arg("rcs").arg(&archive).arg(object)).success();
    archive
}

fn program(toolkit: Toolkit, flags: &[&str]) -> PathBuf {
    let other = archive_of(&part(toolkit, "other", &[&["-c"], flags].concat()));
    part(
        toolkit,
        "main",
        &[&[other.to_str().unwrap()], flags].concat(),
    )
}

#[test]
fn parts_share_public_names_and_only_dynamic_parallelism_fails() {
    for toolkit in [Toolkit::Cuda12, Toolkit::Cuda13] {
        let program = program(toolkit, &["-DDEVICE_RUNTIME"]);
        let finished = Finished::from(&mut run(&["--gpus", "2"], &program));
        assert_eq!(finished.success(), "right\n");
        assert!(finished.stderr.contains("dynamic parallelism"));

        let checked = Finished::from(telewarp().arg("check").arg(program));
        let report = &checked.stdout;
        assert!(
            report.contains("1 kernel would not run: dynamic parallelism"),
            "{report}"
        );
        assert!(!report.contains("PTX"), "{report}");
    }
}

#[test]
fn the_driver_links_every_kind_of_file() {
    let part = |name, flags: &[&str]| part(Toolkit::Cuda13, name, flags);
    let linker = cc(&named("link_files.c"), &[]);
    let link = |inputs: &[(&str, &Path)]| {
        let mut command = run(&[], &linker);
        for (kind, file) in inputs {
            command.arg(kind).arg(file);
        }
        Finished::from(&mut command)
    };
    let main = part("main", &["-cubin", "-lineinfo"]);
    let object = part("other", &["-c"]);
    let (archive, runtime) = (archive_of(&object), tool("cuda13/lib/libcudadevrt.a"));
    let fatbin = part("other", &["-fatbin"]);
    for inputs in [
        &[(CUBIN, &*main), (FATBIN, &fatbin)][..],
        &[(LIBRARY, &archive), (LIBRARY, &runtime), (CUBIN, &main)],
        // The library's copy is not needed, and so does not clash.
        &[(CUBIN, &main), (OBJECT, &object), (LIBRARY, &archive)],
    ] {
        assert_eq!(link(inputs).success(), "1258\n");
    }
    let stderr = link(&[(CUBIN, &part("other", &["-cubin"]))]).stderr;
    assert!(stderr.contains("no PTX"), "{stderr}");

    // NVIDIA's own linker leaves each part's PTX in its cubin.
    let both = kept("programs").join("parts.cubin");
    let parts = [main, part("other", &["-cubin", "-lineinfo"])].map(|cubin| {
        let named = cubin.with_extension("cubin");
        std::fs::copy(cubin, &named).unwrap();
        named
    });
    let mut nvlink = Command::new(tool("cuda13/bin/nvlink"));
    Finished::from(nvlink.args(["-arch=sm_80", "-o"]).arg(&both).args(parts)).success();
    assert_eq!(link(&[(CUBIN, &both)]).success(), "1258\n");
    assert!(link(&[(PTX, &both)]).stderr.contains("invalid PTX in"));
}
