//! The opaque handles that HIP gives out. They are never reused, so a stale one is always noticed.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;

/// Handles look like aligned pointers, and stay clear of HIP's small special values.
const STEP: usize = 16;
static NEXT: AtomicUsize = AtomicUsize::new(0x1000);

/// What C holds in place of a `T`.
#[repr(transparent)]
pub struct Handle<T>(usize, PhantomData<fn() -> T>);

impl<T> Handle<T> {
    /// The handle as a number.
    pub fn bits(self) -> usize {
        self.0
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

/// The live objects of one kind.
pub struct Table<T>(RwLock<BTreeMap<usize, Arc<T>>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T> Table<T> {
    /// Gives `object` a new handle.
    pub fn insert(&self, object: impl Into<Arc<T>>) -> Handle<T> {
        let key = NEXT.fetch_add(STEP, Ordering::Relaxed);
        self.0.write().insert(key, object.into());
        Handle(key, PhantomData)
    }

    /// The object behind `handle`.
    pub fn get(&self, handle: Handle<T>) -> Option<Arc<T>> {
        self.0.read().get(&handle.0).cloned()
    }

    /// Ends `handle`. The object lives on while queued work uses it.
    pub fn remove(&self, handle: Handle<T>) -> Option<Arc<T>> {
        self.0.write().remove(&handle.0)
    }
}
