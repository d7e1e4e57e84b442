//! `telewarp manual`: the packages' man pages, made from the command line's definition.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::CommandLine;

#[derive(clap::Args)]
pub struct Args {
    /// Where to put a page for each command
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> Result<()> {
    fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(CommandLine::command(), &folder))
        .with_context(|| format!("cannot write the manual into {}", folder.display()))
}
