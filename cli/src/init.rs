//! `telewarp init`: a new pool's certificate and tokens.

use std::path::PathBuf;

use anyhow::Result;
use telewarp_scheduler::Keys;
use telewarp_scheduler::keys::{ADMIN_TOKEN_FILE, JOIN_TOKEN_FILE};

use crate::terminal::{self, quoted};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to keep them in. Keys that are there are never overwritten
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> Result<()> {
    Keys::create(&folder)?;
    let keys = quoted(folder.display());
    let admin = quoted(folder.join(ADMIN_TOKEN_FILE).display());
    terminal::print(format_args!(
        "\
A new pool's keys are in {keys}. Keep them secret.

1. Start one or more schedulers, each with a copy of the folder (or one, with --in-memory):
     telewarp scheduler --keys {keys} --etcd ETCD:2379
2. Join each GPU server, with a copy of {JOIN_TOKEN_FILE}:
     telewarp node --pool SCHEDULER --token-file {JOIN_TOKEN_FILE}
3. Make a token for each team:
     telewarp tenant add NAME --pool SCHEDULER --token-file {admin}"
    ))
}
