//! Values that a client of the driver keeps with a context.

use parking_lot::RwLock;

struct Stored {
    key: usize,
    value: usize,
    destructor: Box<dyn FnOnce() + Send + Sync>,
}

/// One value for each copy of the runtime in the process: a short list.
#[derive(Default)]
pub struct Storage(RwLock<Vec<Stored>>);

impl Storage {
    /// Stores a value. `destructor` runs if the context ends while the value is there.
    pub fn insert(
        &self,
        key: usize,
        value: usize,
        destructor: impl FnOnce() + Send + Sync + 'static,
    ) {
        self.remove(key);
        self.0.write().push(Stored {
            key,
            value,
            destructor: Box::new(destructor),
        });
    }

    /// The value under a key.
    pub fn get(&self, key: usize) -> Option<usize> {
        let all = self.0.read();
        Some(all.iter().find(|stored| stored.key == key)?.value)
    }

    /// Forgets a value without running its destructor.
    pub fn remove(&self, key: usize) {
        self.0.write().retain(|stored| stored.key != key);
    }

    /// Runs the destructors, which may call the driver.
    pub(super) fn clear(&self) {
        let all = std::mem::take(&mut *self.0.write());
        all.into_iter().for_each(|stored| (stored.destructor)());
    }
}
