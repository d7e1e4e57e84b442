//! The owners of memory that belongs to a device and to no context: pools and virtual memory.
//!
//! Each is a context that has no handle, so that the program can neither use nor end it.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::context::{self, Context};
use crate::device::Device;
use crate::{Result, driver};

static CUSTODIANS: Mutex<Vec<Arc<Context>>> = Mutex::new(Vec::new());

/// The custodian of a device's memory. A new worker brings a new one.
pub(super) fn of(device: &'static Device) -> Result<Arc<Context>> {
    let worker = driver()?.worker_for_new_context(device.node)?;
    worker.check()?;
    let mut all = CUSTODIANS.lock();
    all.retain(|old| old.device.node != device.node || Arc::ptr_eq(&old.worker, &worker));
    if let Some(found) = all.iter().find(|it| it.device.ordinal == device.ordinal) {
        return Ok(found.clone());
    }
    let handle = Context::create(device, 0)?;
    context::pop()?;
    let custodian = handle.take()?;
    all.push(custodian.clone());
    Ok(custodian)
}
