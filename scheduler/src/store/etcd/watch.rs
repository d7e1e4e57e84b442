//! Following etcd's changes across the deaths of its members.
//!
//! A task does the following, so that a caller who drops `next` again and again still gets on.

use std::time::Duration;

use etcd_client::{Error, EventType, WatchOptions, WatchResponse, WatchStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::Etcd;
use super::cluster::{ATTEMPT, Link, Repeat};
use crate::store::{Batch, Change, Revision, StoreError};

/// After this long without changes, the member must show that it would have known of any.
const QUIET: Duration = Duration::from_secs(1);

/// The wait before a broken watch is opened again.
const PAUSE: Duration = Duration::from_millis(200);

/// How many revisions are read ahead of the caller.
const AHEAD: usize = 256;

type Item = Result<Batch, StoreError>;

pub(in crate::store) struct Watch {
    items: mpsc::Receiver<Item>,
    /// Started by the first call, when there is sure to be a runtime.
    follower: Option<Follower>,
}

impl Watch {
    pub(super) fn new(store: Etcd, after: Revision) -> Self {
        let (sender, items) = mpsc::channel(AHEAD);
        let follower = Some(Follower {
            store,
            after,
            sender,
        });
        Self { items, follower }
    }

    pub(in crate::store) async fn next(&mut self) -> Item {
        if let Some(mut follower) = self.follower.take() {
            let sender = follower.sender.clone();
            tokio::spawn(async move {
                tokio::select! {
                    () = sender.closed() => {}
                    () = follower.run() => {}
                }
            });
        }
        self.items
            .recv()
            .await
            .unwrap_or(Err(StoreError::Compacted))
    }
}

struct Follower {
    store: Etcd,
    /// The last revision that was passed on.
    after: Revision,
    sender: mpsc::Sender<Item>,
}

impl Follower {
    /// Ends when the next revision is no longer to be had.
    async fn run(&mut self) {
        loop {
            match self.follow().await {
                Ok(()) => {}
                Err(StoreError::Compacted) => return,
                // A caller with errors still to read does not need another.
                Err(_) if self.sender.capacity() < AHEAD => {}
                Err(error) => drop(self.sender.send(Err(error)).await),
            }
            sleep(PAUSE).await;
        }
    }

    /// Passes changes on until the member that sends them fails.
    async fn follow(&mut self) -> Result<(), StoreError> {
        let opened = (self.store.cluster).call(Repeat::Freely, |link| self.open(link));
        let (mut link, mut stream, current) = opened.await?;
        if current < self.after {
            // It was wiped, or restored from a backup.
            return Err(StoreError::Compacted);
        }
        loop {
            match timeout(QUIET, stream.message()).await {
                Ok(Ok(Some(response))) => self.pass_on(&response).await?,
                Err(_) if matches!(timeout(ATTEMPT, link.probe()).await, Ok(Ok(_))) => {}
                _ => return Ok(()),
            }
        }
    }

    async fn open(&self, mut link: Link) -> Result<(Link, WatchStream, Revision), Error> {
        // This also renews an expired token, which a watch would not.
        let current = link.probe().await?;
        // Some versions of etcd lose the deletes of the very revision that was compacted, without
        // a word. Starting one early turns that case into an error.
        let options = WatchOptions::new().with_start_revision(self.after.0.max(1));
        let watching = (link.watches).watch(&*self.store.prefix, Some(options.with_prefix()));
        let mut stream = watching.await?;
        match stream.message().await? {
            Some(first) if !first.canceled() => Ok((link, stream, current)),
            Some(first) => Err(Error::WatchError(first.cancel_reason().into())),
            None => Err(Error::WatchError("it was closed at once".into())),
        }
    }

    async fn pass_on(&mut self, response: &WatchResponse) -> Result<(), StoreError> {
        if response.compact_revision() != 0 {
            return Err(StoreError::Compacted);
        }
        if response.canceled() {
            let why = format!("etcd ended the watch: {}", response.cancel_reason());
            return Err(StoreError::Unavailable(why));
        }
        let mut batches: Vec<Batch> = Vec::new();
        for event in response.events() {
            let Some(pair) = event.kv() else { continue };
            let revision = Revision(pair.mod_revision());
            let change = match event.event_type() {
                EventType::Put => Change::Put(self.store.entry(pair)),
                EventType::Delete => Change::Delete(self.store.key(pair)),
            };
            match batches.last_mut() {
                Some(batch) if batch.revision == revision => batch.changes.push(change),
                _ if revision <= self.after => {}
                _ => batches.push(Batch {
                    revision,
                    changes: vec![change],
                }),
            }
        }
        for batch in batches {
            self.after = batch.revision;
            drop(self.sender.send(Ok(batch)).await);
        }
        Ok(())
    }
}
