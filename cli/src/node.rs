//! `telewarp node`: offers this machine's GPUs to a pool, until it is signalled.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result};
use telewarp_node::{Config, Fabric, Member, Node, Profile, Runtime};
use telewarp_protocol::pool::Label;
use telewarp_protocol::quic;

use crate::install::Install;
use crate::options::{NodeCaches, PoolOptions};
use crate::service::Stop;
use crate::{terminal, values};

#[derive(clap::Args)]
#[command(after_help = "The token is the pool's join token, from `telewarp init`.")]
pub struct Args {
    /// The node's name in the pool [default: the host's name]
    #[arg(long)]
    name: Option<String>,

    /// Offer N emulated GPUs, and none of this machine's
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    emulate: Option<u32>,

    /// Something that programs can ask for; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::label)]
    label: Vec<Label>,

    /// The UDP address that the agent listens on
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:7461")]
    listen: SocketAddr,

    /// Where clients reach the agent [default: the address that it reaches the pool from]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,

    /// The UDP ports of workers, one for each client process; 0 is any
    #[arg(long, value_name = "FIRST-LAST", default_value = "7500-7999")]
    #[arg(value_parser = values::ports)]
    worker_ports: RangeInclusive<u16>,

    /// The longest cut of the network for which a program's GPUs are kept, whatever it asks for
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = quic::parse_outage)]
    max_outage: Duration,

    /// The network interface for collectives between nodes [default: RCCL's choice]
    #[arg(long, value_name = "NAME")]
    collective_interface: Option<String>,

    /// Let workers use this machine's RDMA adapters (InfiniBand or RoCE) for collectives
    #[arg(long)]
    rdma: bool,

    /// Refuse to start if this machine cannot confine workers in full
    #[arg(long)]
    require_confinement: bool,

    /// Another node on this machine has said what it cannot confine.
    #[arg(long, hide = true)]
    warned: bool,

    #[command(flatten)]
    cache: NodeCaches,

    #[command(flatten)]
    pool: PoolOptions,
}

pub async fn run(args: Args, mut stop: Stop) -> Result<()> {
    if let Some(member) = stop.unless_requested(join(args)).await {
        member?.run(stop.requested()).await;
    }
    Ok(())
}

/// Checks the machine before it asks for a pool, so that a new server can be tried on its own.
async fn join(args: Args) -> Result<Member> {
    let install = Install::locate()?;
    let name = args.name.map_or_else(host_name, Ok)?;
    let runtime = match args.emulate {
        Some(gpus) => Runtime::emulator(install.emulator()?, gpus, &name),
        None => Runtime::rocm()?,
    };
    let config = Config {
        listen: args.listen,
        worker_ports: args.worker_ports,
        max_outage: args.max_outage,
        require_confinement: args.require_confinement,
        fabric: Fabric {
            node: name.clone(),
            interface: args.collective_interface,
            rdma: args.rdma,
        },
        ..install.node(
            runtime,
            args.cache.place.folder(),
            args.cache.server_upload_bytes(),
        )?
    };
    let translator = config.translator.clone();
    let node = Node::start(config).await?;
    translator.toolchain()?;
    if let Some(warning) = node.confinement_warning().filter(|_| !args.warned) {
        tracing::warn!("{warning}");
    }
    if let Some(warning) = node.library_warning(&name) {
        tracing::warn!("{warning}");
    }

    let (address, gpus) = (node.address(), node.devices().len());
    let profile = Profile {
        name: name.clone(),
        address: args.advertise.map(|host| with_port(&host, address.port())),
        labels: args.label,
    };
    let member = Member::join(node, args.pool.required()?, profile).await?;
    let gpus = terminal::counted(gpus, "GPU");
    terminal::print(format_args!(
        "node {name} has joined with {gpus}, and listens on {address}"
    ))?;
    Ok(member)
}

fn host_name() -> Result<String> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname");
    Ok(name
        .context("cannot tell this host's name; give one with --name")?
        .trim()
        .into())
}

/// `address`, with the agent's own port unless it names one.
fn with_port(address: &str, port: u16) -> String {
    match address.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => SocketAddr::new(ip, port).to_string(),
        Err(_) if address.contains(':') => address.into(),
        Err(_) => format!("{address}:{port}"),
    }
}
