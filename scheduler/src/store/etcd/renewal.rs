//! Renewing leases. A large pool renews over a thousand a second, and opening a stream costs both
//! sides far more than a message on one does, so each lease keeps its stream.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use etcd_client::{LeaseKeepAliveStream, LeaseKeeper};
use parking_lot::Mutex;

use super::cluster::{ATTEMPT, Cluster, Repeat};
use crate::store::{LeaseId, StoreError};

/// How long a kept stream gets to answer, before its member is suspected and a new one is opened.
const PATIENCE: Duration = Duration::from_millis(500);

/// A stream that has been unused for this long is for a lease that is renewed elsewhere, or gone.
const STALE: Duration = Duration::from_secs(10);

/// The streams on which leases were last renewed.
#[derive(Default)]
pub(super) struct Renewals {
    streams: Mutex<HashMap<LeaseId, Stream>>,
    last_sweep: Mutex<Option<Instant>>,
}

struct Stream {
    requests: LeaseKeeper,
    answers: LeaseKeepAliveStream,
    used: Instant,
}

impl Stream {
    /// Whether the lease was renewed. If not, a new stream finds out why.
    async fn renew(&mut self) -> bool {
        self.used = Instant::now();
        let exchange = async {
            self.requests.keep_alive().await.ok()?;
            self.answers.message().await.ok()?
        };
        let answer = tokio::time::timeout(PATIENCE, exchange).await;
        matches!(answer, Ok(Some(answer)) if answer.ttl() > 0)
    }

    /// Dropping a stream before etcd has ended it would reset it, and HTTP/2 peers close
    /// connections that have many resets.
    fn close(self) {
        let mut answers = self.answers;
        let ended = async move { while let Ok(Some(_)) = answers.message().await {} };
        tokio::spawn(tokio::time::timeout(ATTEMPT, ended));
    }
}

impl Renewals {
    pub async fn renew(&self, cluster: &Cluster, lease: LeaseId) -> Result<(), StoreError> {
        self.sweep();
        let kept = self.streams.lock().remove(&lease);
        if let Some(mut stream) = kept {
            if stream.renew().await {
                self.keep(lease, stream);
                return Ok(());
            }
            stream.close();
        }
        // Opening a stream renews the lease once, in one round trip.
        let open = cluster.call(Repeat::Freely, |mut link| async move {
            link.leases.keep_alive(lease.0).await
        });
        let (requests, answers) = open.await?;
        let used = Instant::now();
        let stream = Stream {
            requests,
            answers,
            used,
        };
        self.keep(lease, stream);
        Ok(())
    }

    fn keep(&self, lease: LeaseId, stream: Stream) {
        if let Some(twin) = self.streams.lock().insert(lease, stream) {
            twin.close();
        }
    }

    fn sweep(&self) {
        let mut last = self.last_sweep.lock();
        if last.is_none_or(|last| last.elapsed() > STALE) {
            *last = Some(Instant::now());
            let mut streams = self.streams.lock();
            let stale = streams.extract_if(|_, stream| stream.used.elapsed() > STALE);
            stale.for_each(|(_, stream)| stream.close());
        }
    }
}
