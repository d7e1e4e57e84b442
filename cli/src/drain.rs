//! `telewarp drain`: empties a node without ending anybody's program.

use std::time::Duration;

use anyhow::{Result, bail};
use telewarp_scheduler::admin::{Admin, SessionStatus};

use crate::options::PoolOptions;
use crate::terminal::{self, counted};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "The node stays drained, also if it restarts, until --undo.")]
pub struct Args {
    /// The node's name
    node: String,

    /// Return at once, while its sessions go on
    #[arg(long)]
    no_wait: bool,

    /// Place sessions on it again
    #[arg(long, conflicts_with = "no_wait")]
    undo: bool,

    #[command(flatten)]
    pool: PoolOptions,
}

pub async fn run(args: Args) -> Result<()> {
    let (admin, name) = (args.pool.admin()?, &args.node);
    if args.undo {
        let state = admin.undrain(name).await?.state;
        return terminal::print(format_args!("{name} is {state}"));
    }
    match admin.drain(name).await?.sessions as usize {
        0 => (),
        left if args.no_wait => {
            let left = counted(left, "session");
            return terminal::print(format_args!("{name} is draining, with {left} left"));
        }
        _ => until_empty(&admin, name).await?,
    }
    terminal::print(format_args!("{name} is drained"))
}

/// Says what is left whenever that changes. It can take days, so it outlasts a scheduler.
async fn until_empty(admin: &Admin, name: &str) -> Result<()> {
    let mut shown = String::new();
    loop {
        let news = match admin.status().await {
            Ok(status) => match status.nodes.iter().find(|node| node.name == name) {
                None => bail!("{name} is no longer in the pool"),
                Some(node) if !node.draining => bail!("the drain of {name} has been undone"),
                Some(node) if node.sessions == 0 => return Ok(()),
                Some(_) => waiting_for(&status.sessions, name),
            },
            Err(failure) if failure.kind.is_passing() => format!("{failure}; trying again"),
            Err(failure) => return Err(failure.into()),
        };
        if news != shown {
            terminal::note(&news);
            shown = news;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn waiting_for(sessions: &[SessionStatus], name: &str) -> String {
    let here = sessions
        .iter()
        .filter(|session| session.nodes.iter().any(|node| node == name));
    let lines: Vec<_> = here
        .map(|session| format!("\n{} of {}", session.id, session.tenant))
        .collect();
    format!(
        "waiting for {} on {name}:{}",
        counted(lines.len(), "session"),
        lines.concat()
    )
}
