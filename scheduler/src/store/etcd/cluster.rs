//! Making a call on whichever member of etcd works.
//!
//! etcd-client would spread calls over all endpoints, dead ones included. So each member has a
//! client of its own, and calls stay with one member until it fails them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use etcd_client::{Client, ConnectOptions, Error, GetOptions, KvClient, LeaseClient, WatchClient};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use super::failure::Failure;
use super::{EtcdOptions, revision_of};
use crate::store::{Revision, StoreError};

/// How long a member has to accept a connection, and to answer. It leaves time to renew a node's
/// lease through another.
pub(super) const ATTEMPT: Duration = Duration::from_secs(2);

/// How long a write may take. It waits for disks, and giving up leaves its outcome unknown.
const WRITE: Duration = Duration::from_secs(4);

/// A call tries no further member after this long.
const CALL: Duration = Duration::from_secs(5);

/// When a call that failed may be made again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeat {
    Freely,
    /// Only if it is known to have had no effect.
    OnlyIfRefused,
}

pub(super) struct Cluster {
    members: Vec<Member>,
    preferred: AtomicUsize,
    options: ConnectOptions,
    /// A key that this client may read.
    probe_key: Arc<str>,
}

struct Member {
    url: String,
    /// Replaced when it fails. Callers share one attempt to connect.
    link: Mutex<Arc<OnceCell<Link>>>,
}

/// A connection to one member.
#[derive(Clone)]
pub(super) struct Link {
    pub(super) kv: KvClient,
    pub(super) leases: LeaseClient,
    pub(super) watches: WatchClient,
    probe_key: Arc<str>,
}

impl Link {
    /// The store's revision. Only a member in touch with a majority can answer.
    pub(super) async fn probe(&mut self) -> Result<Revision, Error> {
        let options = GetOptions::new().with_count_only();
        let answer = self.kv.get(&*self.probe_key, Some(options)).await?;
        Ok(revision_of(answer.header()))
    }
}

impl Cluster {
    pub(super) fn new(options: &EtcdOptions, probe_key: &str) -> Result<Self, StoreError> {
        let members = options.urls()?.into_iter().map(|url| Member {
            url,
            link: Mutex::default(),
        });
        Ok(Self {
            members: members.collect(),
            preferred: AtomicUsize::new(0),
            options: options.for_client()?.with_connect_timeout(ATTEMPT),
            probe_key: probe_key.into(),
        })
    }

    /// Makes `call` on one member after another until one answers. The first gets a second turn,
    /// since it may only have been its connection that was stale.
    pub(super) async fn call<T, F>(
        &self,
        repeat: Repeat,
        call: impl Fn(Link) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (started, first) = (Instant::now(), self.preferred.load(Ordering::Relaxed));
        let patience = match repeat {
            Repeat::Freely => ATTEMPT,
            Repeat::OnlyIfRefused => WRITE,
        };
        let (mut reasons, mut misconfigured) = (Vec::new(), false);
        for index in (first..=first + self.members.len()).map(|turn| turn % self.members.len()) {
            let member = &self.members[index];
            let cell = member.link.lock().clone();
            let linked = bounded(ATTEMPT, cell.get_or_try_init(|| self.connect(member))).await;
            let (sent, result) = match linked {
                Ok(link) => (true, bounded(patience, call(link.clone())).await),
                Err(failure) => (false, Err(failure)),
            };
            let (why, in_doubt) = match result {
                Ok(answer) => return Ok(answer),
                Err(Failure::Answer(error)) => return Err(error),
                Err(Failure::Refused(why)) => (why, false),
                Err(Failure::Unknown(why)) => (why, sent && repeat == Repeat::OnlyIfRefused),
                Err(Failure::Misconfigured(why)) => {
                    misconfigured = true;
                    (why, false)
                }
            };
            self.abandon(index, &cell);
            let reason = format!("etcd at {}: {why}", member.url);
            tracing::debug!("{reason}");
            if in_doubt {
                return Err(StoreError::Unavailable(reason));
            }
            if !reasons.contains(&reason) {
                reasons.push(reason);
            }
            if started.elapsed() >= CALL {
                break;
            }
        }
        Err(match misconfigured {
            true => StoreError::Misconfigured(reasons.join("; ")),
            false => StoreError::Unavailable(reasons.join("; ")),
        })
    }

    /// Connects and logs in. The probe keeps writes from a member that could not commit them.
    async fn connect(&self, member: &Member) -> Result<Link, Error> {
        let client = Client::connect([&member.url], Some(self.options.clone())).await?;
        let mut link = Link {
            // A page, or the changes that a watch has missed, can pass the default of 4 MiB.
            kv: client.kv_client().max_decoding_message_size(usize::MAX),
            watches: client.watch_client().max_decoding_message_size(usize::MAX),
            leases: client.lease_client(),
            probe_key: self.probe_key.clone(),
        };
        link.probe().await?;
        Ok(link)
    }

    /// Moves on from a member, unless another call has done so for the same failure.
    fn abandon(&self, index: usize, failed: &Arc<OnceCell<Link>>) {
        let mut link = self.members[index].link.lock();
        if Arc::ptr_eq(&link, failed) {
            *link = Arc::default();
        }
        let (next, order) = ((index + 1) % self.members.len(), Ordering::Relaxed);
        let _ = self.preferred.compare_exchange(index, next, order, order);
    }
}

async fn bounded<T>(
    patience: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Failure> {
    match timeout(patience, call).await {
        Ok(result) => result.map_err(Failure::from),
        Err(_) => Err(Failure::Unknown(format!("no answer in {patience:?}"))),
    }
}
