//! The catalogue against NVIDIA's own declarations.

use std::path::PathBuf;

use telewarp_blas::{Parameter, Place, Routine};

fn header() -> String {
    let beside = || concat!(env!("CARGO_MANIFEST_DIR"), "/../../.tools").into();
    let tools = std::env::var_os("TELEWARP_TOOLS").map_or_else(beside, PathBuf::from);
    let path = tools.join("cublas13/targets/x86_64-linux/include/cublas_api.h");
    std::fs::read_to_string(path).expect("cuBLAS's header is missing; run infra/setup/setup.sh")
}

/// The parameters of a function after its handle, without comments.
fn declared(header: &str, symbol: &str) -> Option<Vec<String>> {
    let list = header
        .split_once(&format!("{symbol}("))?
        .1
        .split_once(");")?
        .0;
    let code = list
        .split("/*")
        .map(|part| part.rsplit("*/").next().unwrap());
    let code = String::from_iter(code);
    Some(
        code.split(',')
            .skip(1)
            .map(|it| it.trim().to_owned())
            .collect(),
    )
}

fn agrees(parameter: Parameter, declared: &str, is_wide: bool) -> bool {
    let depth = declared.matches(['*', '[']).count();
    let start = match parameter {
        Parameter::Operand(operand) => {
            return depth == 1 + usize::from(operand.place == Place::Pointers)
                && operand.is_written != declared.starts_with("const ");
        }
        Parameter::Info => return declared.starts_with("int* "),
        Parameter::TransA | Parameter::TransB => "cublasOperation_t",
        Parameter::Symmetric | Parameter::Hermitian => "cublasOperation_t",
        Parameter::Uplo => "cublasFillMode_t",
        Parameter::Side => "cublasSideMode_t",
        Parameter::Diag => "cublasDiagType_t",
        Parameter::DataType | Parameter::Execution => "cudaDataType",
        Parameter::Compute => "cublasComputeType_t",
        Parameter::Algorithm => "cublasGemmAlgo_t",
        Parameter::Stride => "long long",
        _ if is_wide => "int64_t ",
        _ => "int ",
    };
    let name = declared.rsplit(' ').next().unwrap();
    let is_named_so = match parameter {
        Parameter::M => name == "m",
        Parameter::N | Parameter::Count => name == "n",
        Parameter::K => ["k", "ku", "nrhs"].contains(&name),
        Parameter::Leading => name.starts_with("ld"),
        Parameter::Increment | Parameter::AnyStep | Parameter::Forward => name.starts_with("inc"),
        Parameter::Batch => name.starts_with("batch"),
        _ => true,
    };
    depth == 0 && declared.starts_with(start) && is_named_so
}

#[test]
fn every_routine_has_the_parameters_that_cublas_declares() {
    let header = header();
    let mut wide_forms = 0;
    for routine in Routine::all() {
        let symbol = format!(
            "cublas{}{}",
            routine.name,
            if routine.is_v2 { "_v2" } else { "" }
        );
        let plain = declared(&header, &symbol).unwrap_or_else(|| panic!("no {symbol}"));
        let wide = declared(&header, &format!("{symbol}_64"));
        wide_forms += usize::from(wide.is_some());
        for (list, is_wide) in [Some(plain), wide].into_iter().flatten().zip([false, true]) {
            assert_eq!(list.len(), routine.parameters.len(), "{symbol}");
            for (&parameter, text) in routine.parameters.iter().zip(&list) {
                assert!(
                    agrees(parameter, text, is_wide),
                    "{symbol}: {text} as {parameter:?}"
                );
            }
        }
    }
    // Only the 20 solvers and the 6 that make rotations have none.
    assert_eq!(wide_forms, Routine::all().len() - 26);
}
