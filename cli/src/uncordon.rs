//! `telewarp uncordon`: returns GPUs that were in trouble to the pool.

use anyhow::Result;

use crate::options::PoolOptions;
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "A GPU that its node still finds in trouble is cordoned again at once.")]
pub struct Args {
    /// The node's name
    node: String,

    /// Only the GPU with this index [default: all of the node's]
    #[arg(long, value_name = "INDEX")]
    gpu: Option<u32>,

    #[command(flatten)]
    pool: PoolOptions,
}

pub async fn run(args: Args) -> Result<()> {
    let node = args.pool.admin()?.uncordon(&args.node, args.gpu).await?;
    let left = node.gpus.iter().filter(|gpu| gpu.cordon.is_some());
    let left: Vec<_> = left.map(|gpu| format!("GPU {}", gpu.index)).collect();
    let cordons = match left.is_empty() {
        true => "no cordon".to_owned(),
        false => format!("a cordon left on {}", left.join(", ")),
    };
    let (name, state) = (node.name, node.state);
    terminal::print(format_args!("{name} is {state}, with {cordons}"))
}
