//! What goes into a store and what comes out, as plain data.

use std::collections::HashSet;

/// The most compares, and the most writes, in a transaction: etcd's default `--max-txn-ops`.
pub const MAX_OPERATIONS: usize = 128;

/// The most bytes of keys and values in a transaction. etcd's default allows 1.5 MiB, framed.
pub const MAX_TRANSACTION_BYTES: usize = 1 << 20;

/// A point in a store's history. Whatever else uses the same etcd takes revisions too, so those
/// that a watch gives may have gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub i64);

/// A lease. Any handle to the store can keep it alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(pub i64);

/// A key and its value. Keys never include the prefix of the pool in etcd.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    /// The revision of its last put.
    pub modified: Revision,
    pub lease: Option<LeaseId>,
}

/// All of a store at one revision, in order of keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub revision: Revision,
    pub entries: Vec<Entry>,
}

/// Holds if the key was last put at `modified`, or, for `None`, if there is no such key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compare {
    pub key: String,
    pub modified: Option<Revision>,
}

/// Sets a key's value and its lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Put {
    pub key: String,
    pub value: Vec<u8>,
    pub lease: Option<LeaseId>,
}

/// Writes that are all made if every compare holds. A key may be written once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transaction {
    pub compares: Vec<Compare>,
    pub puts: Vec<Put>,
    pub deletes: Vec<String>,
}

impl Transaction {
    /// Refuses what etcd would, so that both stores refuse the same.
    pub(super) fn check(&self) -> Result<(), StoreError> {
        let invalid = |why: String| Err(StoreError::Invalid(why));
        let count = (self.puts.len() + self.deletes.len()).max(self.compares.len());
        if count > MAX_OPERATIONS {
            return invalid(format!("{count} operations, of at most {MAX_OPERATIONS}"));
        }
        let written = self.puts.iter().map(|put| &put.key).chain(&self.deletes);
        let keys = (written.clone()).chain(self.compares.iter().map(|compare| &compare.key));
        let values: usize = self.puts.iter().map(|put| put.value.len()).sum();
        let bytes = values + keys.map(String::len).sum::<usize>();
        if bytes > MAX_TRANSACTION_BYTES {
            return invalid(format!("{bytes} bytes, of at most {MAX_TRANSACTION_BYTES}"));
        }
        let mut seen = HashSet::with_capacity(count);
        match written.into_iter().find(|key| !seen.insert(*key)) {
            Some(key) => invalid(format!("two writes of {key:?}")),
            None => Ok(()),
        }
    }
}

/// What became of a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Whether every compare held.
    pub committed: bool,
    /// The store's revision afterwards. A watch is sure to reach it only if this transaction
    /// changed something; after a conflict, wait for `found` instead.
    pub revision: Revision,
    /// If it was not committed, when each compared key was last put, in the compares' order.
    pub found: Vec<Option<Revision>>,
}

/// A write, as a watch gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Put(Entry),
    /// The key was deleted, by a transaction or by the end of its lease.
    Delete(String),
}

/// Every change of one revision: a transaction's puts and then its deletes, or a lease's keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub revision: Revision,
    pub changes: Vec<Change>,
}

/// Why a call to a store failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Try again. A write may have been made, or may yet be.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// The changes are no longer kept, or the store has gone back in time. Take a new snapshot.
    #[error("the store no longer has the history that was asked for")]
    Compacted,
    /// A lease has expired or was revoked. Nothing was written.
    #[error("the lease has ended")]
    LeaseGone,
    /// Nothing was written, and nothing will be until an operator acts.
    #[error("the store cannot be used: {0}")]
    Misconfigured(String),
    /// The transaction is past a limit. Nothing was written.
    #[error("the store refuses a transaction with {0}")]
    Invalid(String),
}
