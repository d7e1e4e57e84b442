//! A worker process, as its agent sees it: started, given an order, served, and buried.

mod calls;
mod death;
mod meter;

use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use telewarp_protocol::frame::{self, Call, FrameReader};
use telewarp_protocol::{Failure, FailureKind};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf, pipe};
use tokio::task::JoinHandle;

use self::death::LastWords;
pub(crate) use self::death::RESET_SIGN;
pub(crate) use self::meter::Meter;
use crate::Node;
use crate::health::Fault;
use crate::job::{Job, Process};
use crate::session::{Account, Session};
use crate::tally::{Cause, Tally};
use crate::uploads::TenantUploads;

/// How long a GPU's runtime may take to start. ROCm needs seconds on a server with many GPUs.
const START_TIME: Duration = Duration::from_secs(60);

/// How long a worker that has closed its socket gets to end by itself, and so to show why.
const EXIT_TIME: Duration = Duration::from_secs(2);

/// How long the driver may take to free what a killed worker had, before its GPU counts as hung.
pub(crate) const KILL_TIME: Duration = Duration::from_secs(60);

/// What a session's worker is served by.
pub(crate) struct Services<'a> {
    pub node: &'a Node,
    pub session: &'a Session,
    /// The worker's life, in its client's trace.
    pub span: tracing::Span,
    pub uploads: TenantUploads,
    pub tally: Tally,
}

impl Services<'_> {
    /// Counts a failure, and has the GPUs checked if they may be to blame.
    pub fn note(&self, cause: Cause) {
        self.tally.lock().fail(cause);
        telewarp_observe::traces::fail(&self.span, cause.name());
        if matches!(cause, Cause::Reset | Cause::Start) {
            (self.session.gpus()).for_each(|gpu| self.node.health.suspect(gpu));
        }
    }
}

/// Waits for a process that was killed. Only the driver can keep one alive, so if that takes too
/// long, `condemn` is told why its GPUs are unfit.
pub(crate) async fn noting_if_stuck<T>(end: impl Future<Output = T>, condemn: impl Fn(&str)) -> T {
    let mut end = std::pin::pin!(end);
    if let Ok(outcome) = tokio::time::timeout(KILL_TIME, &mut end).await {
        return outcome;
    }
    let seconds = KILL_TIME.as_secs();
    condemn(&format!(
        "it hangs: a killed worker did not end in {seconds} s"
    ));
    end.await
}

/// A running worker. Dropping it kills the process.
pub(crate) struct Worker {
    process: Process,
    from_worker: FrameReader<OwnedReadHalf>,
    to_worker: OwnedWriteHalf,
    last_words: JoinHandle<LastWords>,
}

impl Worker {
    /// Has a new worker carry out `order`, within the time that a runtime may take to start.
    pub async fn start<O: Call>(self, order: &O) -> Result<(Self, O::Reply), Failure> {
        let outcome = tokio::time::timeout(START_TIME, self.obey(order)).await;
        outcome.unwrap_or_else(|_| {
            Err(FailureKind::INTERNAL.because(format_args!(
                "the GPU's runtime did not start within {} s",
                START_TIME.as_secs()
            )))
        })
    }

    /// Has a new worker carry out `order`, however long that takes.
    pub async fn obey<O: Call>(mut self, order: &O) -> Result<(Self, O::Reply), Failure> {
        let exchange = async {
            frame::write(&mut self.to_worker, order).await?;
            Ok::<_, Failure>(self.from_worker.expect().await?.decode_reply())
        };
        match exchange.await {
            Ok(reply) => Ok((self, reply?)),
            Err(_) => Err(self.bury().await.0),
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
        services: &Services<'_>,
        stop: impl Future<Output = Failure>,
    ) -> Failure {
        let account = &Mutex::new(account);
        let calls = calls::answer(
            &mut self.from_worker,
            &mut self.to_worker,
            account,
            services,
        );
        let stopped = |failure: Failure| {
            services.note(Cause::Limit);
            Some(failure.context("the worker was stopped"))
        };
        let reason = tokio::select! {
            reason = stop => Some(reason),
            failure = meter.until_over(self.process.id(), account) => stopped(failure),
            Err(failure) = calls => match failure.kind {
                FailureKind::UNREACHABLE => None,
                _ => stopped(failure),
            },
        };
        let end = async {
            if let Some(reason) = reason {
                self.process.kill().await;
                return reason;
            }
            let (failure, cause) = self.bury().await;
            cause.inspect(|&cause| services.note(cause));
            failure
        };
        let Services { node, session, .. } = services;
        let condemn = |why: &str| (session.gpus()).for_each(|g| node.condemn(g, Fault::Hang, why));
        noting_if_stuck(end, condemn).await
    }

    /// Reaps a worker that is ending by itself, and says why it did.
    async fn bury(mut self) -> (Failure, Option<Cause>) {
        let status = match tokio::time::timeout(EXIT_TIME, self.process.wait()).await {
            Ok(status) => status,
            Err(_) => self.process.kill().await,
        };
        let last_words = tokio::time::timeout(EXIT_TIME, self.last_words).await;
        let last_words = last_words.ok().and_then(Result::ok).unwrap_or_default();
        (last_words.explain(status), last_words.cause(status))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_worker_that_outlasts_its_killing_condemns_a_gpu() {
        for (time, expected) in [(KILL_TIME / 2, 0), (KILL_TIME * 3, 1)] {
            let count = Cell::new(0);
            noting_if_stuck(tokio::time::sleep(time), |_| count.update(|n| n + 1)).await;
            assert_eq!(count.get(), expected);
        }
    }
}
