//! `telewarp doctor`: checks this machine and its link to the pool, then runs kernels on a GPU.
//!
//! The kernels reach the pool as any program's do: the command runs itself in a session, and names
//! this installation's driver with `--libcuda`.

mod findings;
mod link;
pub mod server;

use std::ffi::OsString;
use std::fmt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use telewarp_conformance::{Device, Selection, Suite};
use telewarp_node::Runtime;
use telewarp_protocol::pool::Label;

use crate::install::Install;
use crate::options::{NodeCaches, PoolOptions};
use crate::{run, terminal, values};

/// The one small kernel of a check without `--conformance`.
const BRIEF: &str = "reference float\nfma.rn.f32 d, a, b, c | f32 <- f32 f32 f32";

#[derive(clap::Args)]
#[command(mut_arg("filter", |option| option.requires("conformance")))]
#[command(mut_arg("cases", |option| option.requires("conformance")))]
pub struct Args {
    /// Check PTX's instructions against the specification, in place of one small kernel
    #[arg(long)]
    conformance: bool,

    #[command(flatten)]
    selection: Selection,

    /// Check only this CUDA driver, such as NVIDIA's libcuda.so.1, and not the pool
    #[arg(long, value_name = "FILE", conflicts_with_all = ["model", "label"])]
    libcuda: Option<PathBuf>,

    /// Only a GPU whose name or architecture has this in it, such as mi300x or gfx942
    #[arg(long, value_name = "NAME")]
    model: Option<String>,

    /// Only a node with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::label)]
    label: Vec<Label>,

    /// Check this machine as a GPU server, with the settings of `telewarp node`
    #[arg(long, conflicts_with_all = ["conformance", "libcuda", "model", "label", "pool", "token_file", "cache"])]
    node: bool,

    /// With --node: check a node of N emulated GPUs
    #[arg(long, value_name = "N", requires = "node")]
    emulate: Option<u32>,

    /// With --node: options of `telewarp node`
    #[arg(last = true, requires = "node")]
    node_options: Vec<OsString>,

    #[arg(from_global)]
    config: Option<PathBuf>,

    #[command(flatten)]
    cache: NodeCaches,

    #[command(flatten)]
    pool: PoolOptions,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.node {
        return Err(become_node(&args)).context("cannot run this executable again");
    }
    // Read first, so that a fault in the cases is reported before any GPU is taken.
    let suite = match args.conformance {
        true => args.selection.suite()?,
        false => Suite::parse("the brief check", BRIEF)?,
    };
    if let Some(libcuda) = &args.libcuda {
        return check_driver(libcuda, &suite, args.conformance);
    }
    let install = Install::locate()?;
    let pool = args.pool.named()?;
    check_machine(&install, pool.is_some())?;
    if let Some(pool) = &pool {
        link::check(pool, args.model.clone(), args.label.clone())?;
    }
    let command = command_in_session(&install, &args)?;
    let Args {
        model,
        label,
        cache,
        pool,
        ..
    } = args;
    run::run(run::Args::one_gpu(command, model, label, cache, pool))
}

/// Only `telewarp node` reads a node's settings, so it is what checks them.
fn become_node(args: &Args) -> std::io::Error {
    let mut command = match std::env::current_exe() {
        Ok(executable) => Command::new(executable),
        Err(error) => return error,
    };
    command.args(["node", "--doctor"]);
    command.args(args.emulate.map(|gpus| format!("--emulate={gpus}")));
    if let Some(file) = &args.config {
        command.arg("--config").arg(file);
    }
    command.args(&args.node_options).exec()
}

/// A line of the report: what was looked at, and its state.
struct Line<'a>(&'a str, &'a str);

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<14}{}", self.0, self.1)
    }
}

fn say(what: &str, state: &str) -> Result<()> {
    terminal::print(Line(what, state))
}

/// Says what this machine has, and fails if it lacks what a run needs.
fn check_machine(install: &Install, has_pool: bool) -> Result<()> {
    install.auditor()?;
    say("driver", &install.driver()?.to_string_lossy())?;
    if telewarp_node::device_files()[0].exists() {
        say(
            "AMD's driver",
            "is here; `telewarp doctor --node` checks a GPU server",
        )?;
    }
    if has_pool {
        return say("pool", "the one that is set");
    }
    let llvm = install.toolchain()?;
    say(
        "LLVM",
        &format!("{}, at {}", llvm.version(), llvm.clang().display()),
    )?;
    let rocm = match Runtime::rocm() {
        Ok(rocm) => rocm.folder().display().to_string(),
        Err(failure) => format!("none, which only a node needs ({})", failure.message),
    };
    say("ROCm", &rocm)?;
    say("pool", "none is set, so a private one is started")
}

/// This command again, on the driver of this installation.
fn command_in_session(install: &Install, args: &Args) -> Result<Vec<OsString>> {
    let executable = std::env::current_exe().context("cannot find this executable")?;
    let mut command = vec![executable.into(), "doctor".into()];
    command.extend(args.conformance.then(|| "--conformance".into()));
    let options: [(&str, Option<OsString>); 4] = [
        ("--libcuda=", Some(install.driver()?.into())),
        ("--filter=", args.selection.filter.clone().map(Into::into)),
        ("--cases=", args.selection.cases.clone().map(Into::into)),
        // The session is already open, and no file has more to say of it.
        ("--config=", Some("/dev/null".into())),
    ];
    for (option, value) in options {
        command.extend(value.map(|value| OsString::from_iter([OsString::from(option), value])));
    }
    Ok(command)
}

fn check_driver(libcuda: &Path, suite: &Suite, in_full: bool) -> Result<ExitCode> {
    let mut device = Device::open(libcuda)?;
    let report = suite.run(&mut device, |progress| {
        if in_full {
            terminal::note(progress);
        }
    });
    match report.passed() && !in_full {
        true => terminal::print(format_args!("a kernel ran correctly on {}", device.name())),
        false => terminal::print(&report),
    }?;
    Ok(match report.passed() {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    })
}
