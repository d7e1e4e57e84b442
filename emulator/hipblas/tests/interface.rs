//! Holds the library against AMD's Python bindings, which know ROCm 7's names, argument lists and
//! enumerations, and its results against plain Python.

use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use object::Object;
use tempfile::TempDir;

/// Cargo builds the libraries beside the test.
fn library(name: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(name)
}

fn python(script: &str, arguments: &[&str]) -> (Output, String) {
    let (here, rocm) = (
        Path::new(env!("CARGO_MANIFEST_DIR")),
        TempDir::new().unwrap(),
    );
    let lib = rocm.path().join("lib");
    fs::create_dir(&lib).unwrap();
    for name in ["libamdhip64.so", "libhipblas.so"] {
        symlink(library(name), lib.join(name)).unwrap();
    }
    let output = Command::new(here.join("../../.tools/python/bin/python"))
        .arg("-B")
        .arg(here.join(format!("tests/programs/{script}.py")))
        .args(arguments)
        .current_dir(rocm.path())
        .env_clear()
        .env("LD_LIBRARY_PATH", lib)
        .env("ROCM_PATH", rocm.path())
        .output()
        .expect("the tools have Python");
    let errors = String::from_utf8_lossy(&output.stderr).into();
    (output, errors)
}

fn succeed(script: &str, arguments: &[&str]) {
    let (output, errors) = python(script, arguments);
    assert!(output.status.success(), "{}\n{errors}", output.status);
}

macro_rules! scripts {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            succeed(stringify!($name), &[]);
        }
    )*};
}

scripts!(level1, level2, level3, solvers, rules);

#[test]
fn every_export_is_one_of_hipblass() {
    let bytes = fs::read(library("libhipblas.so")).unwrap();
    let exports = object::File::parse(&*bytes).unwrap().exports().unwrap();
    let names = exports.iter().map(|export| str::from_utf8(export.name()));
    let names: Vec<_> = names.map(Result::unwrap).collect();
    assert!(names.contains(&"hipblasZtrsm_64"));
    succeed("names", &names);
}

#[test]
fn an_operand_that_the_device_cannot_reach_faults() {
    for case in ["too_long", "pageable", "stray_batch", "host_scalar", "huge"] {
        let (output, errors) = python("faults", &[case]);
        let faulted = errors.contains("Memory access fault by GPU node-1")
            && errors.contains("a BLAS routine has no access");
        assert!(
            faulted && output.status.signal().is_some(),
            "{case}: {errors}"
        );
    }
}
