//! Making a GPU fail on demand, so that what watches over GPUs can be tested.
//!
//! A file in the folder `TELEWARP_EMULATOR_FAULTS`, named by a GPU's slot, holds that GPU's
//! condition. It is read before each command, so all processes see a change at once.

use std::path::Path;
use std::time::Duration;

use crate::abort;
use crate::device::Device;

/// How often a GPU that hangs looks whether it still does.
const PAUSE: Duration = Duration::from_millis(20);

/// Returns when the condition in `file` lets the device work.
pub fn obey(device: &Device, file: &Path) {
    loop {
        match std::fs::read_to_string(file).unwrap_or_default().trim() {
            "" => return,
            "hang" => std::thread::sleep(PAUSE),
            "reset" => abort::reset(device),
            other => abort::internal(&format!(
                "{} holds {other:?}; write `hang` or `reset` there",
                file.display()
            )),
        }
    }
}
