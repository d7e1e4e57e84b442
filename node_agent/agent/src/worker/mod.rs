//! A worker process, as its agent sees it: started, given an order, served, and buried.

mod calls;
mod death;
mod meter;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use telewarp_protocol::frame::{self, Call, FrameReader};
use telewarp_protocol::{Failure, FailureKind};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf, pipe};
use tokio::task::JoinHandle;

use self::death::LastWords;
pub(crate) use self::meter::Meter;
use crate::Translator;
use crate::job::{Job, Process};
use crate::session::Account;
use crate::uploads::TenantUploads;

/// How long a GPU's runtime may take to start. ROCm needs seconds on a server with many GPUs.
const START_TIME: Duration = Duration::from_secs(60);

/// How long a worker that has closed its socket gets to end by itself, and so to show why.
const EXIT_TIME: Duration = Duration::from_secs(2);

/// A running worker. Dropping it kills the process.
pub(crate) struct Worker {
    process: Process,
    from_worker: FrameReader<OwnedReadHalf>,
    to_worker: OwnedWriteHalf,
    last_words: JoinHandle<LastWords>,
}

impl Worker {
    /// Has a new worker carry out `order`.
    pub async fn start<O: Call>(mut self, order: &O) -> Result<(Self, O::Reply), Failure> {
        let exchange = async {
            frame::write(&mut self.to_worker, order).await?;
            Ok::<_, Failure>(self.from_worker.expect().await?.decode_reply())
        };
        match tokio::time::timeout(START_TIME, exchange).await {
            Ok(Ok(reply)) => Ok((self, reply?)),
            Ok(Err(_)) => Err(self.bury().await),
            Err(_) => Err(FailureKind::INTERNAL.because(format_args!(
                "the GPU's runtime did not start within {} s",
                START_TIME.as_secs()
            ))),
        }
    }

    /// Adds a worker to `job`.
    pub async fn spawn(job: &Job) -> Result<Self, Failure> {
        let failed = |e| FailureKind::INTERNAL.because(format_args!("cannot start a worker: {e}"));
        Self::connect(job).await.map_err(failed)
    }

    async fn connect(job: &Job) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (from_worker, to_worker) = UnixStream::from_std(ours)?.into_split();
        let (their_errors, errors) = pipe::pipe()?;
        let process = (job.spawn(theirs.into(), their_errors.into_blocking_fd()?)).await?;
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
        meter: Meter,
        translator: &Arc<Translator>,
        uploads: &TenantUploads,
        stop: impl Future<Output = Failure>,
    ) -> Failure {
        let account = &Mutex::new(account);
        let calls = calls::answer(
            &mut self.from_worker,
            &mut self.to_worker,
            account,
            translator,
            uploads,
        );
        let reason = tokio::select! {
            reason = stop => reason,
            failure = meter.until_over(self.process.id(), account) => {
                failure.context("the worker was stopped")
            }
            Err(failure) = calls => match failure.kind {
                FailureKind::UNREACHABLE => return self.bury().await,
                _ => failure.context("the worker was stopped"),
            },
        };
        self.process.kill().await;
        reason
    }

    /// Reaps a worker that is ending by itself, and says why it did.
    async fn bury(mut self) -> Failure {
        let status = match tokio::time::timeout(EXIT_TIME, self.process.wait()).await {
            Ok(status) => status,
            Err(_) => self.process.kill().await,
        };
        let last_words = tokio::time::timeout(EXIT_TIME, self.last_words).await;
        let last_words = last_words.ok().and_then(Result::ok).unwrap_or_default();
        last_words.explain(status)
    }
}
