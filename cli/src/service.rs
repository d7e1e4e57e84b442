//! The runtimes that commands work in, and how those that serve are stopped.

use anyhow::Result;
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Runs a command that only talks to a pool.
pub fn call(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(command)
}

/// Runs a server on the main thread, with every core for its tasks.
pub fn serve<F: Future<Output = Result<()>>>(server: impl FnOnce(Stop) -> F) -> Result<()> {
    let runtime = Builder::new_multi_thread().enable_all().build()?;
    runtime.block_on(async {
        let stop = Stop {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        };
        server(stop).await
    })
}

/// SIGTERM and SIGINT, which are caught from a server's start.
pub struct Stop {
    terminate: Signal,
    interrupt: Signal,
}

impl Stop {
    pub async fn requested(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => (),
            _ = self.interrupt.recv() => (),
        }
    }

    /// Does `work`, unless a signal comes first.
    pub async fn unless_requested<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            outcome = work => Some(outcome),
            () = self.requested() => None,
        }
    }
}
