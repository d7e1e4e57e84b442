//! Translates the kernels of large third-party libraries: `make test-apps`.
//!
//! Every kernel is lowered and its IR verified by LLVM. A seeded sample is compiled, and the
//! emulator must know every instruction of it. Nothing is executed.

mod llvm;
mod survey;
mod tally;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use telewarp_tests::paths;

use tally::Tally;

/// A library, and the least percentages of its kernels that must do well.
struct Library {
    name: &'static str,
    file: &'static str,
    kernels: usize,
    valid: usize,
    lockstep: usize,
}

const LIBRARIES: [Library; 2] = [
    Library {
        name: "llama.cpp",
        file: "lib/libggml-cuda.so",
        kernels: 5_618,
        valid: 100,
        lockstep: 95,
    },
    Library {
        name: "pytorch",
        file: "lib/libtorch_cuda.so",
        kernels: 21_751,
        valid: 99,
        lockstep: 90,
    },
];

/// What can be done with a kernel besides lowering it.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Stage {
    /// Nothing more
    Lower,
    /// Have LLVM parse and verify the IR
    Verify,
    /// Compile the sample, and decode it with the emulator
    Compile,
    /// Lower again, for blocks whose rows need not be whole warps
    AnyShape,
}

/// Translate the kernels of llama.cpp and PyTorch
#[derive(Parser)]
struct Args {
    /// Take only this library
    #[arg(long, value_parser = LIBRARIES.map(|library| library.name))]
    library: Option<String>,
    /// Where the packages are installed [default: .tools/apps]
    #[arg(long, value_name = "FOLDER")]
    prefix: Option<PathBuf>,
    /// What to do with the kernels
    #[arg(long, value_delimiter = ',', default_value = "verify,compile")]
    stages: Vec<Stage>,
    /// Take every Nth kernel of each module, from a seeded start
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    stride: u32,
    /// Take only kernels whose mangled name has this text
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// How many kernels of each library to compile
    #[arg(long, value_name = "N", default_value_t = 200)]
    sample: usize,
    /// Picks the sample
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Name every kernel that fails or is scheduled, and not one for each cause
    #[arg(long)]
    list: bool,
    /// Write each module's PTX into this folder, to look up the lines that are reported
    #[arg(long, value_name = "FOLDER")]
    keep_ptx: Option<PathBuf>,
}

impl Args {
    fn runs(&self, stage: Stage) -> bool {
        self.stages.contains(&stage)
    }

    fn takes_all(&self) -> bool {
        self.stride == 1 && self.name.is_none()
    }
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let llvm = llvm::Llvm::find()?;
    let prefix = args.prefix.clone();
    let prefix = prefix.unwrap_or_else(|| paths::source(".tools/apps"));
    let mut passed = true;
    for library in &LIBRARIES {
        if args.library.as_ref().is_none_or(|it| it == library.name) {
            let file = map(&prefix.join(library.file))?;
            let tally = survey::run(library.name, &file, &args, &llvm)?;
            passed &= judge(library, &tally, &args);
            tally.print_causes(args.list);
        }
    }
    println!("\n{}", if passed { "passed" } else { "FAILED" });
    Ok(ExitCode::from(u8::from(!passed)))
}

fn map(path: &Path) -> Result<memmap2::Mmap> {
    let missing = || format!("cannot read {}; run `make test-apps`", path.display());
    let file = File::open(path).with_context(missing)?;
    // SAFETY: the map is read-only, and nothing rewrites an installed package while we run.
    Ok(unsafe { memmap2::Mmap::map(&file) }?)
}

/// Prints the figures of the stages that ran, and says whether all are good enough.
fn judge(library: &Library, tally: &Tally, args: &Args) -> bool {
    let (name, taken) = (library.name, tally.taken);
    println!("\n{name}: {taken} of {} kernels taken", library.kernels);
    let mut passed = taken > 0 && (!args.takes_all() || taken == library.kernels);
    if !passed {
        println!("  MISSED: that is not the number of kernels expected");
    }
    let mut row = |what: &str, count: usize, of: usize, least: usize| {
        let percent = 100.0 * count as f64 / of.max(1) as f64;
        let holds = 100 * count >= least * of;
        let verdict = match (least, holds) {
            (0, _) => String::new(),
            (_, true) => format!("  (at least {least}%)"),
            (_, false) => format!("  MISSED: {least}%"),
        };
        println!("  {what:<44}{count:>6} of {of:<6}{percent:>7.2}%{verdict}");
        passed &= holds;
    };
    row("lowered", tally.lowered, taken, library.valid);
    if args.runs(Stage::Verify) {
        row("verified by LLVM", tally.verified, taken, library.valid);
    }
    let whole_rows = "in lockstep, with rows of whole warps";
    row(whole_rows, tally.lockstep, taken, library.lockstep);
    if args.runs(Stage::AnyShape) {
        row("in lockstep, at any block shape", tally.any_shape, taken, 0);
    }
    if args.runs(Stage::Compile) {
        let sample = args.sample.min(taken);
        row(
            "compiled, and known to the emulator",
            tally.runnable,
            sample,
            100,
        );
    }
    for (work, time) in &tally.times {
        println!("  {:>7.1} s of threads' time to {work}", time.as_secs_f64());
    }
    passed
}
