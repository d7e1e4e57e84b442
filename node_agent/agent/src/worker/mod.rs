//! A worker process, as its agent sees it: started, given an order, served, and buried.

mod calls;
mod death;

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use telewarp_protocol::frame::{self, Call, FrameReader};
use telewarp_protocol::{Failure, FailureKind};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use self::death::LastWords;
use crate::session::Account;
use crate::{Config, Translator};

/// How long a GPU's runtime may take to start. ROCm needs seconds on a server with many GPUs.
const START_TIME: Duration = Duration::from_secs(60);

/// How long a worker that has closed its socket gets to end by itself, and so to show why.
const EXIT_TIME: Duration = Duration::from_secs(2);

/// A running worker. Dropping it kills the process.
pub(crate) struct Worker {
    process: Child,
    from_worker: FrameReader<OwnedReadHalf>,
    to_worker: OwnedWriteHalf,
    last_words: JoinHandle<LastWords>,
}

impl Worker {
    /// Starts a worker that sees `devices`, or all of the node's, and has it carry out `order`.
    pub async fn start<O: Call>(
        config: &Config,
        devices: Option<&[u32]>,
        order: &O,
    ) -> Result<(Self, O::Reply), Failure> {
        let mut worker = Self::spawn(config, devices).map_err(|error| {
            let program = config.worker.display();
            FailureKind::INTERNAL.because(format_args!("cannot start {program}: {error}"))
        })?;
        let exchange = async {
            frame::write(&mut worker.to_worker, order).await?;
            Ok::<_, Failure>(worker.from_worker.expect().await?.decode_reply())
        };
        match tokio::time::timeout(START_TIME, exchange).await {
            Ok(Ok(reply)) => Ok((worker, reply?)),
            Ok(Err(_)) => Err(worker.bury().await),
            Err(_) => Err(FailureKind::INTERNAL.because(format_args!(
                "the GPU's runtime did not start within {} s",
                START_TIME.as_secs()
            ))),
        }
    }

    fn spawn(config: &Config, devices: Option<&[u32]>) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (from_worker, to_worker) = UnixStream::from_std(ours)?.into_split();
        let mut command = Command::new(&config.worker);
        command
            .env_clear()
            .envs(config.runtime.environment(devices))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            // The terminal's signals are for the program, which may want its GPU a little longer.
            .process_group(0)
            .kill_on_drop(true);
        // SAFETY: `setrlimit` is safe to call between fork and exec.
        unsafe { command.pre_exec(forbid_core_dumps) };
        let mut process = command.spawn()?;
        let errors = process.stderr.take().expect("it was piped above");
        Ok(Self {
            process,
            from_worker: FrameReader::new(from_worker),
            to_worker,
            last_words: tokio::spawn(LastWords::read(errors)),
        })
    }

    /// Answers the worker's calls until it ends, or until `stop` says why it must. Returns why it
    /// ended, once the process is gone and its device memory with it.
    pub async fn serve(
        mut self,
        account: &mut Account,
        translator: &Arc<Translator>,
        stop: impl Future<Output = Failure>,
    ) -> Failure {
        let calls = calls::answer(
            &mut self.from_worker,
            &mut self.to_worker,
            account,
            translator,
        );
        let reason = tokio::select! {
            reason = stop => reason,
            Err(failure) = calls => match failure.kind {
                FailureKind::UNREACHABLE => return self.bury().await,
                _ => failure.context("the worker was stopped"),
            },
        };
        drop(self.process.kill().await);
        reason
    }

    /// Reaps a worker that is ending by itself, and says why it did.
    async fn bury(mut self) -> Failure {
        if (tokio::time::timeout(EXIT_TIME, self.process.wait()).await).is_err() {
            drop(self.process.kill().await);
        }
        let status = self.process.wait().await.ok();
        let last_words = tokio::time::timeout(EXIT_TIME, self.last_words).await;
        let last_words = last_words.ok().and_then(Result::ok).unwrap_or_default();
        last_words.explain(status)
    }
}

/// A GPU fault aborts the worker, and its memory is a tenant's: no image of it is to be written.
fn forbid_core_dumps() -> io::Result<()> {
    let none = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `none` outlives the call.
    match unsafe { libc::setrlimit(libc::RLIMIT_CORE, &none) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
