//! `telewarp completions`: what a shell needs to complete this command's arguments.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::CommandLine;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read them
    shell: Shell,
}

pub fn run(args: Args) -> Result<()> {
    let (mut command, mut script) = (CommandLine::command(), Vec::new());
    clap_complete::generate(args.shell, &mut command, "telewarp", &mut script);
    match io::stdout().write_all(&script) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}
