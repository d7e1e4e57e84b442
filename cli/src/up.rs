//! `telewarp up`: an emulated pool on loopback, for as long as the command runs.
//!
//! The scheduler is in this process. Each node is a child, so that one can be killed to see what
//! the pool does.

use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use telewarp_protocol::environment::{POOL, TOKEN};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::level_filters::LevelFilter;

use crate::local_pool::LocalPool;
use crate::options::NodeCaches;
use crate::service::Stop;
use crate::settings;
use crate::terminal::{self, counted, quoted};

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes the pool has
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=256))]
    nodes: u32,

    /// How many GPUs each node has
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    gpus: u32,

    /// Write the pool's address and admin token to FILE, once it is ready [default: print them]
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,

    /// The TCP address for the status page, the metrics and the health routes [default: none]
    #[arg(long, value_name = "IP:PORT")]
    http: Option<SocketAddr>,

    #[command(flatten)]
    cache: NodeCaches,
}

pub async fn run(args: Args, log: LevelFilter, mut stop: Stop) -> Result<()> {
    let env_file = args.env_file.as_deref().map(EnvFile::prepare).transpose()?;
    let mut pool = LocalPool::start().await?;
    let page = match args.http {
        Some(listen) => Some(pool.serve_http(listen).await?),
        None => None,
    };
    let mut nodes = Vec::new();
    for number in 1..=args.nodes {
        let name = format!("node-{number}");
        let mut command = node_command(&name, &args, log, &pool)?;
        command.args((number > 1).then_some("--warned"));
        nodes.push((name, command.spawn().context("cannot start a node")?));
    }
    let outcome = match stop.unless_requested(until_joined(&mut nodes)).await {
        Some(joined) => joined
            .and_then(|()| announce(&args, &pool, page, env_file))
            .map(Some),
        None => Ok(None),
    };

    let (stopping, stopped) = watch::channel(());
    let keep = |(name, child)| keep_node(name, child, stopped.clone());
    let keepers: JoinSet<_> = nodes.into_iter().map(keep).collect();
    if let Ok(Some(())) = outcome {
        stop.requested().await;
        if let Some(path) = &args.env_file {
            drop(std::fs::remove_file(path));
        }
    }
    drop(stopping);
    keepers.join_all().await;
    pool.stop().await;
    outcome.map(drop)
}

/// A node that takes none of the settings that were meant for this machine's real one.
fn node_command(name: &str, args: &Args, log: LevelFilter, pool: &LocalPool) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["node", "--name", name, "--emulate", &args.gpus.to_string()]);
    command.args(["--listen", "127.0.0.1:0", "--worker-ports", "0"]);
    command.args(["--log", &log.to_string()]);
    command.args(["--log-format", crate::logging::Format::in_use().name()]);
    command.args([
        "--upload-cache",
        &args.cache.local_upload_bytes().to_string(),
    ]);
    if let Some(cache) = args.cache.place.folder() {
        command.arg("--cache").arg(cache);
    }
    for variable in settings::variables_of("node") {
        command.env_remove(variable);
    }
    command.env(settings::CONFIG_VARIABLE, "/dev/null");
    command
        .env(POOL, pool.address())
        .env(TOKEN, pool.join_token().reveal());
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    let parent = std::process::id() as libc::pid_t;
    // SAFETY: both calls are safe between fork and exec, and the error does not allocate. The
    // signal follows the thread that spawns, which is the main one.
    unsafe {
        command.pre_exec(move || {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            (libc::getppid() == parent)
                .then_some(())
                .ok_or(ErrorKind::Interrupted.into())
        })
    };
    Ok(command)
}

/// A node prints one line, when it has joined.
async fn until_joined(nodes: &mut [(String, Child)]) -> Result<()> {
    for (name, child) in nodes {
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let line = output.lines().next_line().await?;
        ensure!(line.is_some(), "{name} did not start");
    }
    Ok(())
}

/// Reports a node that ends by itself, and ends one that is still there when the pool stops. That
/// takes SIGINT, as a node answers SIGTERM by waiting for its sessions.
async fn keep_node(name: String, mut child: Child, mut stopped: watch::Receiver<()>) {
    tokio::select! {
        biased;
        _ = stopped.changed() => (),
        Ok(status) = child.wait() => if !status.success() {
            terminal::note(format_args!("{name} has ended ({status}); the pool goes on"));
        },
    }
    if let Some(pid) = child.id() {
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe { libc::kill(pid as libc::pid_t, libc::SIGINT) };
        drop(child.wait().await);
    }
}

fn announce(
    args: &Args,
    pool: &LocalPool,
    page: Option<String>,
    env_file: Option<EnvFile>,
) -> Result<()> {
    let (address, token) = (pool.address(), pool.admin_token().reveal());
    let mut exports = format!("export {POOL}={address}\nexport {TOKEN}={token}\n");
    if let Some(page) = &page {
        exports += &format!("# status page: {page}\n");
    }
    let how = match env_file {
        Some(file) => file.write(&exports)?,
        None => terminal::print(exports).map(|()| "paste the lines above".into())?,
    };
    let nodes = counted(args.nodes as usize, "node");
    let gpus = counted(args.gpus as usize, "emulated GPU");
    terminal::note(format_args!(
        "the pool is up at {address}: {nodes} of {gpus}\nTo use it, {how} in another shell. Ctrl-C stops it."
    ));
    if let Some(page) = page {
        terminal::note(format_args!("the status page is at {page}"));
    }
    Ok(())
}

/// A file that appears whole, for its owner alone, and only when the pool is ready.
struct EnvFile<'a> {
    path: &'a Path,
    draft: NamedTempFile,
}

impl<'a> EnvFile<'a> {
    /// Finds out now whether the file can be written, and removes an earlier pool's.
    fn prepare(path: &'a Path) -> Result<Self> {
        let prepare = || {
            match path.symlink_metadata() {
                Ok(old) if old.is_file() => std::fs::remove_file(path)?,
                Ok(_) => bail!("it is not a regular file"),
                Err(_) => (),
            }
            Ok(NamedTempFile::new_in(
                std::path::absolute(path)?.with_file_name(""),
            )?)
        };
        let draft = prepare().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, draft })
    }

    /// Writes the file, and returns what the user does with it.
    fn write(mut self, text: &str) -> Result<String> {
        let cannot = || format!("cannot write {}", self.path.display());
        self.draft.write_all(text.as_bytes()).with_context(cannot)?;
        self.draft.persist(self.path).with_context(cannot)?;
        Ok(format!(
            "run `. {}`",
            quoted(std::path::absolute(self.path)?.display())
        ))
    }
}
