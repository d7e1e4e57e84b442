//! What users see when they bring something that cannot run.

use std::net::UdpSocket;
use std::process::Command;

use telewarp_protocol::credentials::{Identity, Secret, Token};
use telewarp_tests::paths::installed;
use telewarp_tests::program::{self, Toolkit, named, nvcc};
use telewarp_tests::{Finished, Running};

use crate::run;

/// Has a program load `image` and look for `kernel` in it.
fn load(image: &[u8], kernel: &str) -> Finished {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, image).unwrap();
    Finished::from(
        run(&[], program::probe())
            .arg("load")
            .arg(file.path())
            .arg(kernel),
    )
}

#[test]
fn a_program_without_ptx_is_told_how_to_rebuild() {
    let flags = ["-gencode", "arch=compute_80,code=sm_80"];
    let program = nvcc(Toolkit::Cuda13, &named("first_light.cu"), &flags);
    let finished = Finished::from(&mut run(&[], program));
    finished.failure(&["sm_80", "code=compute_"]);
    assert!(
        finished.stdout.contains("cudaErrorNoKernelImageForDevice"),
        "{finished:?}"
    );
    assert_eq!(
        finished
            .stderr
            .lines()
            .filter(|line| line.contains("PTX"))
            .count(),
        1
    );
}

const HEADER: &str = ".version 7.0\n.target sm_70\n.address_size 64\n";

#[test]
fn broken_ptx_is_reported_with_its_position() {
    let ptx = format!("{HEADER}.entry k() {{\n  .reg .u32 %r;\n  mov.u32 %r, (1 +;\n  ret;\n}}\n");
    let finished = load(ptx.as_bytes(), "k");
    assert_eq!(
        finished.failure(&["line 6, column"]).stdout,
        "CUDA_ERROR_INVALID_PTX\n"
    );
}

#[test]
fn an_unknown_instruction_fails_its_kernel_alone() {
    let ptx = format!("{HEADER}.entry bad() {{\n  frobnicate.u32;\n}}\n.entry good() {{ ret; }}\n");
    load(ptx.as_bytes(), "bad").failure(&["frobnicate", "line 5"]);
    assert_eq!(load(ptx.as_bytes(), "good").success(), "loaded\n");
}

#[test]
fn a_cut_off_fatbin_is_reported_with_its_position() {
    let fatbin = nvcc(Toolkit::Cuda13, &named("first_light.cu"), &["-fatbin"]);
    let whole = std::fs::read(fatbin).unwrap();
    assert_eq!(load(&whole, "_Z4stepPiii").success(), "loaded\n");
    load(&whole[..whole.len() / 2], "_Z4stepPiii").failure(&["byte"]);
}

#[test]
fn an_unreachable_pool_is_named_and_never_replaced() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let token = Token {
        pool: Identity::generate().fingerprint(),
        secret: Secret::random(),
    };
    let start = |command: &mut Command| {
        let command = command.arg("init").env("TELEWARP_POOL", &address);
        Running::start(command.env("TELEWARP_TOKEN", token.reveal()))
    };
    let under_run = start(&mut run(&[], program::probe()));
    let alone = start(Command::new(program::probe()).env("LD_LIBRARY_PATH", installed("lib")));
    let words = [address.as_str(), "no answer within 3 s"];
    assert_eq!(under_run.finish().failure(&words).stdout, "");
    assert!(
        alone
            .finish()
            .failure(&words)
            .stdout
            .starts_with("CUDA_ERROR_")
    );
}

#[test]
fn with_no_session_there_is_no_device() {
    let mut command = Command::new(program::probe());
    command
        .arg("init")
        .env_clear()
        .env("LD_LIBRARY_PATH", installed("lib"));
    let finished = Finished::from(&mut command);
    assert_eq!(
        finished.failure(&["telewarp run"]).stdout,
        "CUDA_ERROR_NO_DEVICE\n"
    );
}
