//! Notices the peers of an endpoint that die, long before their connections would time out.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use quinn::Connection;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;

use super::{CONNECT_TIMEOUT, Refusals, read_refusals, watch_refusals};
use crate::{Failure, FailureKind};

/// The most peers whose refusals are remembered at once.
const MAX_PEERS: usize = 4096;

/// How often one connection looks at the refusals, however many arrive.
const PAUSE: Duration = Duration::from_millis(100);

/// When each peer last refused a datagram.
type Latest = HashMap<SocketAddr, Instant>;

/// A watch on one socket's ICMP errors. It lasts as long as any of its clones.
#[derive(Clone)]
pub struct Deaths(watch::Receiver<Latest>);

impl Deaths {
    /// Starts to watch a socket. It must be called inside a runtime.
    pub fn watch(socket: &UdpSocket) -> io::Result<Self> {
        watch_refusals(socket)?;
        let socket = socket.try_clone()?;
        // SAFETY: the socket owns its descriptor, and is neither replaced nor closed while wrapped.
        let socket = unsafe { AsyncFd::register_with_interest(socket, Interest::ERROR) }?;
        let (sender, receiver) = watch::channel(Latest::new());
        tokio::spawn(async move {
            tokio::select! {
                () = sender.closed() => (),
                () = record(&socket, &sender) => (),
            }
        });
        Ok(Self(receiver))
    }

    /// Waits until the peer of `connection` is known to be dead.
    pub async fn until_dead(&self, connection: &Connection) -> Failure {
        let mut latest = self.0.clone();
        let (mut refusals, mut heard) = (Refusals::default(), 0);
        let mut counted = Instant::now();
        while latest.changed().await.is_ok() {
            let refused = latest.borrow().get(&connection.remote_address()).copied();
            if let Some(refused) = refused.filter(|&refused| refused > counted) {
                counted = refused;
                // Frames, unlike datagrams, are counted only if they are authentic.
                let frames = connection.stats().frame_rx;
                let now_heard = frames.acks + frames.ping + frames.stream;
                if std::mem::replace(&mut heard, now_heard) != now_heard {
                    refusals = Refusals::default();
                }
                if refusals.refused(refused) {
                    return FailureKind::UNREACHABLE
                        .because("the connection was lost (the process at its other end is gone)");
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
        std::future::pending().await
    }

    /// Whether `peer` refused a datagram of a handshake that has just timed out.
    pub(super) fn has_refused(&self, peer: SocketAddr) -> bool {
        (self.0.borrow().get(&peer)).is_some_and(|at| at.elapsed() < CONNECT_TIMEOUT)
    }
}

/// Reads errors as they come: one that is left unread costs the endpoint's next datagram.
async fn record(socket: &AsyncFd<UdpSocket>, latest: &watch::Sender<Latest>) {
    while let Ok(mut ready) = socket.ready(Interest::ERROR).await {
        ready.clear_ready();
        latest.send_modify(|latest| {
            let now = Instant::now();
            latest.retain(|_, at| now - *at < CONNECT_TIMEOUT);
            read_refusals(socket, |peer| {
                if latest.len() < MAX_PEERS {
                    latest.insert(peer, now);
                }
            });
        });
    }
}
