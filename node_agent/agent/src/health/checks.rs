//! Checking each idle GPU from time to time, in a fresh worker.

use std::sync::Arc;
use std::time::Duration;

use telewarp_protocol::credentials::DeviceShare;
use telewarp_protocol::{Failure, FailureKind};
use telewarp_worker::local::Check;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Fault, resets};
use crate::Node;
use crate::worker::{RESET_SIGN, Worker, noting_if_stuck};

/// How soon an unfit GPU is tried again, at the latest.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// The least pause between two checks, however often a tenant casts suspicion on a GPU.
const REST: Duration = Duration::from_secs(1);

/// A busy host can make one check late, so this many must fail in a row.
const ATTEMPTS: u32 = 2;

/// How a node checks its GPUs.
#[derive(Clone, Copy, Debug)]
pub struct Checks {
    /// The time between the checks of an idle GPU.
    pub interval: Duration,
    /// How long a check may take, with the start of the GPU's runtime.
    pub time: Duration,
}

/// What one check showed.
enum Verdict {
    Fit,
    Unfit(Fault, String),
    /// It could not be made, for a reason that is not the GPU's.
    Unknown(Failure),
}

/// Starts the tasks that watch the GPUs.
pub(crate) fn watch(node: &Arc<Node>, checks: Checks) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    for gpu in 0..node.devices().len() as u32 {
        tasks.spawn(keep_checking(node.clone(), gpu, checks));
    }
    for (gpu, id) in (0..).zip(node.confinement.driver_ids()) {
        let node = node.clone();
        let events = resets::subscribe(id);
        tasks.spawn(async move {
            let condemn = |reason: &str| node.condemn(gpu, Fault::Reset, reason);
            let Err(error) = async { resets::follow(events?, condemn).await }.await;
            tracing::warn!(gpu, %error, "cannot hear of resets; only checks will find faults");
        });
    }
    tasks
}

async fn keep_checking(node: Arc<Node>, gpu: u32, checks: Checks) {
    let suspected = &node.health.0[gpu as usize].suspected;
    loop {
        let interval = match node.health.is_fit(gpu) {
            true => checks.interval,
            false => checks.interval.min(RETRY_INTERVAL),
        };
        sleep(REST).await;
        drop(timeout(interval.saturating_sub(REST), suspected.notified()).await);
        let uses = node.sessions.until_idle(gpu).await;
        let is_alone = || node.sessions.uses_of(gpu) == uses;
        for attempt in 1..=ATTEMPTS {
            let resets = node.health.count(gpu, Fault::Reset);
            match check(&node, gpu, checks.time).await {
                // A pass says nothing about a reset that came after it.
                Verdict::Fit if resets != node.health.count(gpu, Fault::Reset) => (),
                Verdict::Fit => node.health.clear(gpu),
                Verdict::Unfit(..) if !is_alone() => node.health.suspect(gpu),
                Verdict::Unfit(Fault::Hang | Fault::Error, _) if attempt < ATTEMPTS => continue,
                Verdict::Unfit(fault, reason) => node.condemn(gpu, fault, &reason),
                Verdict::Unknown(failure) => tracing::warn!(gpu, %failure, "cannot check a GPU"),
            }
            break;
        }
    }
}

impl Node {
    /// Checks a GPU once, and says what is wrong with it.
    pub async fn try_gpu(&self, gpu: u32, time: Duration) -> Result<(), String> {
        match check(self, gpu, time).await {
            Verdict::Fit => Ok(()),
            Verdict::Unfit(_, reason) => Err(reason),
            Verdict::Unknown(failure) => Err(format!("it cannot be checked: {failure}")),
        }
    }
}

/// Returns once the check's worker is gone, so that those of a dead GPU do not pile up.
async fn check(node: &Node, gpu: u32, time: Duration) -> Verdict {
    let share = DeviceShare {
        index: gpu,
        memory_bytes: 0,
        compute_units: Vec::new(),
    };
    let job = match node.confinement.job(&node.config, &[share]).await {
        Ok(job) => job,
        Err(failure) => return Verdict::Unknown(failure),
    };
    let verdict = match Worker::spawn(&job).await {
        Ok(worker) => match timeout(time, worker.obey(&Check)).await {
            Ok(Ok(_)) => Verdict::Fit,
            Ok(Err(failure)) => judge(failure),
            Err(_) => {
                let reason = format!("it hangs: a check did not end in {} s", time.as_secs());
                Verdict::Unfit(Fault::Hang, reason)
            }
        },
        Err(failure) => Verdict::Unknown(failure),
    };
    noting_if_stuck(job.end(), |reason| node.condemn(gpu, Fault::Hang, reason)).await;
    verdict
}

fn judge(failure: Failure) -> Verdict {
    match failure.kind {
        FailureKind::OUT_OF_MEMORY | FailureKind::ADDRESSES_TAKEN => Verdict::Unknown(failure),
        _ if failure.message.contains(RESET_SIGN) => Verdict::Unfit(Fault::Reset, failure.message),
        // The host ran out of memory, which says nothing about the GPU.
        _ if failure.message.contains("SIGKILL") => Verdict::Unknown(failure),
        _ => Verdict::Unfit(Fault::Error, format!("it fails a check: {failure}")),
    }
}
