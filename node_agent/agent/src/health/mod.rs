//! Which of the node's GPUs are unfit for work.
//!
//! Only two witnesses are believed: the kernel's driver, and a fresh worker that has run no tenant's
//! code. What a tenant's worker says merely brings a check forward. A check counts against a GPU
//! only if no session had it meanwhile, since an endless kernel can starve the check.

mod checks;
mod resets;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use telewarp_protocol::pool::Trouble;
use tokio::sync::Notify;

pub use self::checks::Checks;
pub(crate) use self::checks::watch;

/// The longest reason that the pool is given, in characters.
const MAX_REASON: usize = 200;

/// How a GPU was found to be unfit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    /// The driver has reset it.
    Reset,
    /// It does not finish a check, or let a killed worker go.
    Hang,
    /// It fails a check.
    Error,
}

impl Fault {
    pub const ALL: [(Self, &str); 3] = [
        (Self::Reset, "reset"),
        (Self::Hang, "hang"),
        (Self::Error, "error"),
    ];
}

/// The state of each of the node's GPUs.
pub(crate) struct Health(Vec<Gpu>);

#[derive(Default)]
struct Gpu {
    state: Mutex<State>,
    /// Asks for a check ahead of its time.
    suspected: Notify,
}

#[derive(Default)]
struct State {
    /// Why it is unfit, until it passes a check.
    unfit: Option<String>,
    /// A fault that the pool has not heard of. It is kept even if the GPU has recovered.
    unheard: Option<String>,
    faults: BTreeMap<Fault, u64>,
}

impl Health {
    pub fn new(gpus: usize) -> Self {
        Self((0..gpus).map(|_| Gpu::default()).collect())
    }

    /// Has a GPU checked as soon as it is idle.
    pub fn suspect(&self, gpu: u32) {
        if let Some(gpu) = self.0.get(gpu as usize) {
            gpu.suspected.notify_one();
        }
    }

    /// Holds a GPU to be unfit. The first reason stands until it has recovered.
    pub fn condemn(&self, gpu: u32, fault: Fault, reason: &str) {
        let Some(mut state) = self.0.get(gpu as usize).map(|gpu| gpu.state.lock()) else {
            return;
        };
        if state.unfit.is_none() {
            let reason = reason.replace(char::is_control, " ");
            let reason: String = reason.chars().take(MAX_REASON).collect();
            tracing::error!(gpu, reason, "a GPU is unfit, and is to be cordoned");
            *state.faults.entry(fault).or_default() += 1;
            (state.unheard, state.unfit) = (Some(reason.clone()), Some(reason));
            self.suspect(gpu);
        }
    }

    fn clear(&self, gpu: u32) {
        if self.0[gpu as usize].state.lock().unfit.take().is_some() {
            tracing::warn!(
                gpu,
                "a GPU works again; `telewarp uncordon` returns it to use"
            );
        }
    }

    pub fn is_fit(&self, gpu: u32) -> bool {
        self.0[gpu as usize].state.lock().unfit.is_none()
    }

    /// How often a GPU has become unfit in this way.
    pub fn count(&self, gpu: u32, fault: Fault) -> u64 {
        let state = self.0[gpu as usize].state.lock();
        state.faults.get(&fault).copied().unwrap_or(0)
    }

    /// What the next heartbeat says.
    pub fn report(&self) -> Vec<Trouble> {
        let trouble = |(gpu, each): (u32, &Gpu)| {
            let state = each.state.lock();
            let reason = state.unheard.clone().or_else(|| state.unfit.clone())?;
            Some(Trouble { gpu, reason })
        };
        (0..).zip(&self.0).filter_map(trouble).collect()
    }

    /// Notes that the pool has stored these.
    pub fn acknowledge(&self, troubles: &[Trouble]) {
        for trouble in troubles {
            self.0[trouble.gpu as usize].state.lock().unheard = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_reported_until_it_is_both_heard_and_over() {
        let health = Health::new(2);
        health.condemn(1, Fault::Reset, "first\nline");
        health.condemn(1, Fault::Hang, "second");
        health.clear(1);
        let report = health.report();
        assert_eq!((report[0].gpu, &*report[0].reason), (1, "first line"));
        health.acknowledge(&report);
        assert_eq!(health.report(), []);

        health.condemn(1, Fault::Hang, "third");
        health.acknowledge(&health.report());
        assert_eq!(health.report().len(), 1);
        assert_eq!(Fault::ALL.map(|(f, _)| health.count(1, f)), [1, 1, 0]);
    }
}
