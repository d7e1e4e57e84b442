//! What kernels have changed in mirrored memory. Unlike their text, it is passed on as it arrives.

use super::{Link, Shared};
use crate::command::Patch;
use crate::{Failure, FailureKind};

pub(super) type OnPatch = Box<dyn Fn(Patch) -> bool + Send + Sync>;

impl Link {
    /// Has `apply` take the worker's patches, unless an earlier call has named another. It says
    /// whether a patch was valid. It runs on the thread that drives the wire, so it must neither
    /// block nor use the link.
    pub fn on_patch(&self, apply: impl Fn(Patch) -> bool + Send + Sync + 'static) {
        self.shared.on_patch.get_or_init(|| Box::new(apply));
    }
}

impl Shared {
    pub(super) fn take_patch(&self, patch: Patch) -> Result<(), Failure> {
        if !self.on_patch.get().is_some_and(|apply| apply(patch)) {
            return Err(
                FailureKind::PROTOCOL.because("the worker sent a patch that fits no mirror")
            );
        }
        self.printed.count_notice();
        Ok(())
    }
}
