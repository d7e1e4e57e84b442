//! `telewarp forget`: removes a node that will not come back.

use anyhow::Result;

use crate::options::PoolOptions;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The node's name
    node: String,

    #[command(flatten)]
    pool: PoolOptions,
}

pub async fn run(Args { node, pool }: Args) -> Result<()> {
    pool.admin()?.forget_node(&node).await?;
    terminal::print(format_args!("{node} is no longer in the pool"))
}
