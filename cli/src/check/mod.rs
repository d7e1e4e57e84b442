//! `telewarp check`: what in a program or library would not run, and why.

mod imports;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use telewarp_ptx::{ImageError, Kernel, Module};
use telewarp_translator::{Error, Lowering, Toolchain, compile, lower};

use crate::install::Install;
use crate::kernels::{Found, Input, Progress, Variant, in_parallel};
use crate::terminal::{self, counted};

/// How many of the things with one cause are named, without `--all`.
const EXAMPLES: usize = 3;

/// List what in a program or library would not run, and why
#[derive(clap::Args)]
pub struct Args {
    /// PTX, a fatbin, a cubin, or a program, library or object built by nvcc
    file: PathBuf,
    #[command(flatten)]
    variant: Variant,
    /// Also compile each kernel, which takes far longer and finds what exceeds the GPU's limits
    #[arg(long)]
    compile: bool,
    /// Name every kernel and function concerned, and not only the first few
    #[arg(long)]
    all: bool,
}

/// What is concerned by each cause.
type Findings = BTreeMap<String, Vec<String>>;

#[derive(Default)]
struct Report {
    lockstep: usize,
    scheduled: usize,
    refused_kernels: Findings,
    /// How many modules cannot be read, by cause.
    unread_modules: BTreeMap<String, usize>,
}

/// Runs the command. It fails if any device code would not run.
pub fn run(args: Args) -> Result<()> {
    let (file, input, install) = (
        args.file.display(),
        Input::open(&args.file)?,
        Install::locate()?,
    );
    let toolchain = args.compile.then(|| install.toolchain()).transpose()?;
    let imports = imports::unserved(input.bytes(), &install)?;
    let uses_the_gpu = !imports.is_empty() || imports::uses_a_library(input.bytes(), &install)?;
    let report = match Report::of(&input, &args.variant, toolchain.as_ref()) {
        Err(ImageError::NoDeviceCode) if uses_the_gpu => Report::default(),
        other => other.with_context(|| file.to_string())?,
    };

    let refused: usize = report.refused_kernels.values().map(Vec::len).sum();
    let unread: usize = report.unread_modules.values().sum();
    let translated = report.lockstep + report.scheduled;
    terminal::print(format_args!(
        "{file}: {translated} of {} can be translated for {} ({} in lockstep, {} scheduled)",
        counted(translated + refused, "kernel"),
        args.variant.target,
        report.lockstep,
        report.scheduled,
    ))?;
    for (why, &count) in &report.unread_modules {
        terminal::print(format_args!(
            "\n{} cannot be read: {why}",
            counted(count, "module")
        ))?;
    }
    list(&report.refused_kernels, "kernel", "would not run", args.all)?;
    list(
        &imports,
        "imported function",
        "would fail if called",
        args.all,
    )?;
    ensure!(refused + unread == 0, "some of {file} would not run");
    Ok(())
}

impl Report {
    fn of(input: &Input, variant: &Variant, llvm: Option<&Toolchain>) -> Result<Self, ImageError> {
        let (mut report, progress) = (Self::default(), Progress::new());
        for found in input.modules(&progress)? {
            match found {
                Ok(Found { module, .. }) => {
                    let kernels = module.kernels();
                    let try_one = |kernel: &Kernel| try_kernel(&module, kernel, variant, llvm);
                    let outcomes = in_parallel(kernels, &progress, try_one);
                    for (kernel, outcome) in kernels.iter().zip(outcomes) {
                        report.add(&kernel.name, outcome);
                    }
                }
                Err(why) => *report.unread_modules.entry(why).or_default() += 1,
            }
        }
        Ok(report)
    }

    fn add(&mut self, kernel: &str, outcome: Result<Lowering, Error>) {
        let (cause, which) = match outcome {
            Ok(Lowering::Lockstep) => return self.lockstep += 1,
            Ok(Lowering::Scheduled { .. }) => return self.scheduled += 1,
            Err(Error::Unsupported { line, what }) => (
                format!("{what} is not supported"),
                format!("{kernel}, line {line}"),
            ),
            Err(Error::Invalid { line, message }) => (
                format!("invalid PTX: {message}"),
                format!("{kernel}, line {line}"),
            ),
            Err(other) => (other.to_string(), kernel.to_owned()),
        };
        self.refused_kernels.entry(cause).or_default().push(which);
    }
}

fn try_kernel(
    module: &Module,
    kernel: &Kernel,
    variant: &Variant,
    toolchain: Option<&Toolchain>,
) -> Result<Lowering, Error> {
    let options = variant.options(kernel);
    let info = match toolchain {
        Some(toolchain) => compile(module, &kernel.name, &options, toolchain)?.0,
        None => lower(module, &kernel.name, &options)?.info,
    };
    Ok(info.lowering)
}

/// Prints each cause, the commonest first, with what it concerns.
fn list(findings: &Findings, noun: &str, fate: &str, all: bool) -> Result<()> {
    let mut causes: Vec<_> = findings.iter().collect();
    causes.sort_by_key(|(_, concerned)| std::cmp::Reverse(concerned.len()));
    for (cause, concerned) in causes {
        terminal::print(format_args!(
            "\n{} {fate}: {cause}",
            counted(concerned.len(), noun)
        ))?;
        let shown = if all { concerned.len() } else { EXAMPLES };
        for name in concerned.iter().take(shown) {
            terminal::print(format_args!("  {name}"))?;
        }
        if let Some(more @ 1..) = concerned.len().checked_sub(shown) {
            terminal::print(format_args!("  and {more} more, which --all lists"))?;
        }
    }
    Ok(())
}
