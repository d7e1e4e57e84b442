//! The store in memory: a [`Model`] behind a lock, on tokio's clock.
//!
//! It needs no task. A lease that is due ends at the next call, and watches sleep until then.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time;

use super::{Batch, Model, Revision, StoreError};

#[derive(Clone, Default)]
pub(super) struct Memory(Arc<Shared>);

#[derive(Default)]
struct Shared {
    model: Mutex<Model>,
    /// Told of a new revision, and when the next expiry has moved.
    changed: Notify,
}

impl Memory {
    pub(super) fn with<T>(&self, call: impl FnOnce(&mut Model, Instant) -> T) -> T {
        let mut model = self.0.model.lock();
        let before = (model.revision(), model.next_expiry());
        let result = call(&mut model, time::Instant::now().into_std());
        if before != (model.revision(), model.next_expiry()) {
            self.0.changed.notify_waiters();
        }
        result
    }

    pub(super) fn watch(&self, after: Revision) -> Watch {
        let store = self.clone();
        Watch { store, after }
    }
}

pub(super) struct Watch {
    store: Memory,
    after: Revision,
}

impl Watch {
    pub(super) async fn next(&mut self) -> Result<Batch, StoreError> {
        loop {
            let changed = self.store.0.changed.notified();
            let (batch, expiry) = self.store.with(|model, now| {
                model.expire(now);
                Ok((model.batch_after(self.after)?.cloned(), model.next_expiry()))
            })?;
            match (batch, expiry) {
                (Some(batch), _) => {
                    self.after = batch.revision;
                    return Ok(batch);
                }
                (None, Some(expiry)) => drop(time::timeout_at(expiry.into(), changed).await),
                (None, None) => changed.await,
            }
        }
    }
}
