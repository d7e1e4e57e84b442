//! `telewarp run`: holds a session for as long as a program runs in it.

mod environment;
mod private_pool;
mod program;
mod stats;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Result;
use telewarp_protocol::control::Request;
use telewarp_protocol::quic::Dialer;
use telewarp_protocol::session::{Pool, SESSION_VARIABLE};

use self::private_pool::PrivatePool;
use self::program::{CannotStart, Signals};
use self::stats::Stats;
use crate::install::Install;

/// The exit status when Telewarp fails and not the program, as with `env` and `timeout`.
const OWN_FAILURE: u8 = 125;

/// How long the end of a run waits for the pool to hear of it.
const GOODBYE_TIME: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "\
The pool is the one in TELEWARP_POOL, with the token in TELEWARP_TOKEN. With none set, a private
pool is started on this machine's AMD GPUs, or else on the emulator.")]
pub struct Args {
    /// How many GPUs the program sees
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    gpus: u32,

    /// The memory of each GPU, such as 16GiB [default: all of it]
    #[arg(long, value_name = "SIZE", value_parser = crate::size::parse)]
    memory: Option<u64>,

    /// Write counts of round trips, launches, bytes and translations to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,

    /// Substitute libraries with LD_PRELOAD instead of LD_AUDIT, as sanitizer builds need
    #[arg(long)]
    preload: bool,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Runs the program, and ends as it did.
pub fn run(args: Args) -> ExitCode {
    match run_in_session(args) {
        Ok(status) => program::end_like(status),
        Err(error) => {
            crate::report(&error);
            let status = error.downcast_ref().map(CannotStart::exit_status);
            status.unwrap_or(OWN_FAILURE).into()
        }
    }
}

fn run_in_session(args: Args) -> Result<ExitStatus> {
    let signals = Signals::take_over()?;
    let install = Install::locate()?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    environment::substitute_libraries(&mut command, &install, args.preload)?;
    let stats = args.stats.map(|path| Stats::begin(path, &mut command));
    let stats = stats.transpose()?;

    let request = Request {
        gpus: args.gpus,
        memory_bytes: args.memory,
    };
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).enable_all().build()?;
    let dialer = Dialer::default();
    let (session, private_pool) = runtime.block_on(async {
        anyhow::Ok(match Pool::from_environment()? {
            Some(pool) => (pool.open_session(&dialer, request).await?, None),
            None => {
                let (pool, session) = PrivatePool::start(&install, &dialer, request).await?;
                (session, Some(pool))
            }
        })
    })?;

    command.env(SESSION_VARIABLE, session.access().to_variable());
    let status = signals.run(command);
    runtime.block_on(async {
        drop(session);
        match private_pool {
            Some(pool) => pool.stop().await,
            None => dialer.close(GOODBYE_TIME).await,
        }
    });
    stats.map(Stats::write).transpose()?;
    status
}
