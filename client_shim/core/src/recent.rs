//! A thread's own memory of its look-ups, so that repeating one takes no lock and counts no
//! reference.
//!
//! What is remembered holds for one *version* of the registries that it came from. It keeps its
//! objects' memory until the thread next looks something up, or ends.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::thread::LocalKey;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{Result, driver};

/// What one thread has found, and the version for which that holds.
pub(crate) struct Recent<K, V>(RefCell<(u64, FxHashMap<K, V>)>);

impl<K: Hash + Eq, V> Recent<K, V> {
    pub const fn new() -> Self {
        Self(RefCell::new((0, FxHashMap::with_hasher(FxBuildHasher))))
    }

    /// Runs `work` on what `find` gives for `key`, or gave at the same `version`.
    #[inline]
    pub fn with<T>(
        own: &'static LocalKey<Self>,
        version: u64,
        key: K,
        find: impl Fn() -> Result<V>,
        mut work: impl FnMut(&mut V) -> Result<T>,
    ) -> Result<T> {
        driver()?;
        let remembered = own.try_with(|own| {
            let (known_version, known) = &mut *own.0.try_borrow_mut().ok()?;
            if std::mem::replace(known_version, version) != version {
                known.clear();
            }
            Some(match known.entry(key) {
                Entry::Occupied(place) => work(place.into_mut()),
                Entry::Vacant(place) => find().and_then(|found| work(place.insert(found))),
            })
        });
        // The thread is ending, or this call is inside another, as one by a log's listener is.
        remembered
            .ok()
            .flatten()
            .unwrap_or_else(|| work(&mut find()?))
    }
}

impl<K, V> Drop for Recent<K, V> {
    fn drop(&mut self) {
        if driver().is_err() {
            // In a forked child the link must not be dropped.
            std::mem::forget(std::mem::take(self.0.get_mut()));
        }
    }
}
