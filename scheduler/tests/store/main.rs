//! The stores: one contract for both, and what etcd adds to it, against a real etcd.

mod access;
mod contract;
mod failures;

use std::time::Duration;

use telewarp_scheduler::store::{
    Batch, Change, Compare, EtcdOptions, LeaseId, Put, Revision, Store, StoreError, Transaction,
    Watch,
};
use telewarp_tests::etcd::Etcd;
use tokio::time::{sleep, timeout};

/// Guards against hangs, and measures nothing.
const PATIENCE: Duration = Duration::from_secs(60);

/// A lease that outlasts its test.
const LONG: Duration = Duration::from_secs(600);

fn store_on(etcd: &Etcd) -> Store {
    Store::etcd(&EtcdOptions::new(etcd.endpoints())).unwrap()
}

fn put(key: &str, value: &str, lease: Option<LeaseId>) -> Transaction {
    let (key, value) = (key.into(), value.into());
    Transaction {
        puts: vec![Put { key, value, lease }],
        ..Transaction::default()
    }
}

fn guarded(key: &str, modified: Option<Revision>, mut transaction: Transaction) -> Transaction {
    let key = key.into();
    transaction.compares.push(Compare { key, modified });
    transaction
}

/// Makes a call until the store is available for it.
async fn persist<T>(call: impl AsyncFn() -> Result<T, StoreError>) -> Result<T, StoreError> {
    let calls = async {
        loop {
            match call().await {
                Err(StoreError::Unavailable(_)) => sleep(Duration::from_millis(50)).await,
                result => return result,
            }
        }
    };
    let result = timeout(PATIENCE, calls).await;
    result.expect("the store became available")
}

/// Puts a key that must not exist yet, exactly once whatever fails, and gives its revision.
async fn create(store: &Store, key: &str, lease: Option<LeaseId>) -> Revision {
    let transaction = guarded(key, None, put(key, "", lease));
    let outcome = persist(async || store.commit(&transaction).await).await;
    let outcome = outcome.unwrap();
    (outcome.found.first()).map_or(outcome.revision, |found| found.unwrap())
}

async fn next(watch: &mut Watch) -> Result<Batch, StoreError> {
    let watch = tokio::sync::Mutex::new(watch);
    persist(async || watch.lock().await.next().await).await
}

/// The next revision's changes, as `+key` and `-key`.
async fn next_keys(watch: &mut Watch) -> Vec<String> {
    let changes = next(watch).await.unwrap().changes.into_iter();
    let shown = changes.map(|change| match change {
        Change::Put(entry) => format!("+{}", entry.key),
        Change::Delete(key) => format!("-{key}"),
    });
    shown.collect()
}

async fn keys(store: &Store) -> Vec<String> {
    let snapshot = persist(async || store.snapshot().await).await.unwrap();
    let entries = snapshot.entries.into_iter();
    entries.map(|entry| entry.key).collect()
}
