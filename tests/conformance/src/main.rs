//! The suite by itself, for a machine that has a CUDA driver and no Telewarp.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use telewarp_conformance::{Device, Selection};

/// Checks a CUDA driver's PTX instructions against the specification.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The driver's library
    #[arg(long, value_name = "FILE", default_value = "libcuda.so.1")]
    libcuda: PathBuf,

    #[command(flatten)]
    selection: Selection,
}

fn check(args: Args) -> Result<bool, Box<dyn Error>> {
    let suite = args.selection.suite()?;
    let mut device = Device::open(&args.libcuda)?;
    let report = suite.run(&mut device, |progress| eprintln!("{progress}"));
    writeln!(io::stdout(), "{report}")?;
    Ok(report.passed())
}

fn main() -> ExitCode {
    match check(Args::parse()) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        Err(error) => eprintln!("telewarp-conformance: {error}"),
    }
    ExitCode::FAILURE
}
