//! `telewarp rotate-join-token`: replaces the token that nodes join with.

use anyhow::Result;

use crate::options::{Lifetime, PoolOptions};
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "A node that has joined stays, and needs the new token when it restarts.")]
pub struct Args {
    #[command(flatten)]
    lifetime: Lifetime,

    #[command(flatten)]
    pool: PoolOptions,
}

pub async fn run(Args { lifetime, pool }: Args) -> Result<()> {
    let token = pool.admin()?.rotate_join_token(lifetime.expires).await?;
    terminal::print(token.reveal())
}
