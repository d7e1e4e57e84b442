//! The `telewarp` command. Each subcommand has a module, with its arguments and a `run`.

mod install;
mod run;
mod size;
mod translate;

use std::process::ExitCode;

use clap::Parser;

/// Runs unmodified CUDA programs on a shared pool of remote AMD GPUs.
#[derive(Parser)]
#[command(name = "telewarp", version)]
enum Command {
    /// Run a program on GPUs of a pool
    Run(run::Args),
    /// Translate a file's PTX to an AMD code object
    Translate(translate::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(args) => return run::run(args),
        Command::Translate(args) => translate::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report(&error);
            ExitCode::FAILURE
        }
    }
}

fn report(error: &anyhow::Error) {
    eprintln!("telewarp: {error:#}");
}
