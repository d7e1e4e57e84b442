//! Objects by the handles that the client gave them.

use std::fmt::Display;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use telewarp_protocol::{Failure, FailureKind};

use super::broken;

/// A bounded map in which a made-up or repeated handle is an error.
///
/// A launch looks up several handles, so the hash is a quick one. A client that picks colliding
/// handles slows only its own worker.
pub(super) struct Table<K, V> {
    objects: FxHashMap<K, V>,
    limit: usize,
}

impl<K: Copy + Eq + Hash + Display, V> Table<K, V> {
    pub fn new(limit: usize) -> Self {
        Self {
            objects: FxHashMap::default(),
            limit,
        }
    }

    /// Adds an object under a handle that is not in use.
    pub fn insert(&mut self, handle: K, object: V) -> Result<(), Failure> {
        match self.replace(handle, object)? {
            Some(_) => Err(broken(format_args!("{handle} exists already"))),
            None => Ok(()),
        }
    }

    /// Adds an object, and returns the one that had its handle.
    pub fn replace(&mut self, handle: K, object: V) -> Result<Option<V>, Failure> {
        if self.objects.len() >= self.limit && !self.objects.contains_key(&handle) {
            return Err(FailureKind::OUT_OF_RESOURCES.because(format_args!(
                "{handle} is one too many: a process can have {} of its kind on a node",
                self.limit
            )));
        }
        Ok(self.objects.insert(handle, object))
    }

    pub fn get(&self, handle: K) -> Result<&V, Failure> {
        self.objects.get(&handle).ok_or_else(|| unknown(handle))
    }

    pub fn get_mut(&mut self, handle: K) -> Result<&mut V, Failure> {
        self.objects.get_mut(&handle).ok_or_else(|| unknown(handle))
    }

    pub fn remove(&mut self, handle: K) -> Result<V, Failure> {
        self.objects.remove(&handle).ok_or_else(|| unknown(handle))
    }

    /// Removes the objects that `unwanted` picks, and returns them.
    pub fn remove_where(&mut self, mut unwanted: impl FnMut(&V) -> bool) -> Vec<V> {
        let removed = self.objects.extract_if(|_, object| unwanted(object));
        removed.map(|(_, object)| object).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.objects
            .iter()
            .map(|(handle, object)| (*handle, object))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.objects.values_mut()
    }
}

pub(super) fn unknown(handle: impl Display) -> Failure {
    broken(format_args!("{handle} does not exist"))
}
