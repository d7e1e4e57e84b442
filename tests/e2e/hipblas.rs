//! The worker calls hipBLAS with no header, so the catalogue must agree with AMD's declarations.

use std::collections::HashMap;
use std::process::Command;

use telewarp_blas::{Parameter, Routine};
use telewarp_tests::Finished;
use telewarp_tests::paths::{installed, tool};

use crate::facades::exported;

/// Prints the declarations of ROCm 7's hipBLAS that AMD's Python bindings are built from.
const DECLARATIONS: &str = "import pathlib, rocm.bindings.hipblas as module\n\
    print(pathlib.Path(module.__file__).with_name('cyhipblas.pxd').read_text())";

/// The name of each function that a worker may call, and its parameters. Solvers have no `_64` form.
fn functions() -> impl Iterator<Item = (String, &'static [Parameter], bool)> {
    Routine::all().iter().flat_map(|routine| {
        let solvers = ["getrf", "getrs", "getri", "geqrf", "gels"];
        let is_solver = solvers.iter().any(|stem| routine.name.contains(stem));
        let forms = [("", false), ("_64", true)].into_iter();
        let forms = forms.filter(move |&(_, is_wide)| !(is_wide && is_solver));
        forms.map(|(suffix, is_wide)| {
            let name = format!("hipblas{}{suffix}", routine.name);
            (name, &routine.parameters[..], is_wide)
        })
    })
}

fn c_type(parameter: Parameter, is_wide: bool) -> &'static str {
    use Parameter::*;
    match parameter {
        TransA | TransB | Symmetric | Hermitian => "hipblasOperation_t",
        Uplo => "hipblasFillMode_t",
        Side => "hipblasSideMode_t",
        Diag => "hipblasDiagType_t",
        DataType | Execution => "hipDataType",
        Compute => "hipblasComputeType_t",
        Algorithm => "hipblasGemmAlgo_t",
        Operand(_) | Info => "*",
        integer if integer.is_64_bits(is_wide) => "int64_t",
        _ => "int",
    }
}

fn declared_type(declaration: &str) -> &str {
    let mut words = declaration.split(' ').filter(|&word| word != "const");
    match words.next().unwrap() {
        _ if declaration.contains('*') => "*",
        "long" => "int64_t",
        other => other,
    }
}

#[test]
fn every_routine_has_the_parameters_that_amd_declares() {
    let mut python = Command::new(tool("python/bin/python"));
    let printed = Finished::from(python.args(["-c", DECLARATIONS]));
    let declarations = printed.success().lines().filter_map(|line| {
        let line = line.strip_prefix("cdef hipblasStatus_t ")?;
        line.split_once(')')?.0.split_once('(')
    });
    let declarations: HashMap<_, _> = declarations.collect();
    assert!(functions().count() > 400);
    for (name, parameters, is_wide) in functions() {
        let declared = declarations.get(&*name).expect(&name).split(',').skip(1);
        let ours = parameters.iter().map(|&one| c_type(one, is_wide));
        let theirs = declared.map(declared_type);
        assert_eq!(Vec::from_iter(ours), Vec::from_iter(theirs), "{name}");
    }
}

#[test]
fn the_emulator_has_every_routine() {
    let exported = exported(&installed("lib/telewarp/emulator/libhipblas.so"));
    let names = functions().map(|(name, ..)| name);
    let missing: Vec<_> = names.filter(|name| !exported.contains(name)).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
