//! What a connection that outlives cuts can tell about a failure beside it.

use std::time::Duration;

use quinn::{Connection, ConnectionError};

use crate::{Failure, FailureKind};

/// How often a connection is checked for the end of a cut.
const PAUSE: Duration = Duration::from_millis(50);

/// Repeats a handshake for as long as cuts explain its silence. `witness` leads to the same host:
/// if that has lost nothing meanwhile, the port is blocked, and the failure stands.
pub async fn through_cuts<T, F: Future<Output = Result<T, Failure>>>(
    witness: &Connection,
    mut handshake: impl FnMut() -> F,
) -> Result<T, Failure> {
    loop {
        let lost = witness.stats().path.lost_packets;
        let failure = match handshake().await {
            Err(failure) if failure.kind == FailureKind::UNREACHABLE => failure,
            outcome => return outcome,
        };
        // Losses are counted only once something later is acknowledged.
        let acks = witness.stats().frame_rx.acks;
        while witness.stats().frame_rx.acks == acks {
            if witness.close_reason().is_some() {
                return Err(blame_cut(witness, failure));
            }
            tokio::time::sleep(PAUSE).await;
        }
        if witness.stats().path.lost_packets == lost {
            return Err(failure);
        }
    }
}

/// `failure`, unless the connection to the `agent` has timed out, which says more.
pub fn blame_cut(agent: &Connection, failure: Failure) -> Failure {
    match agent.close_reason() {
        Some(ConnectionError::TimedOut) => FailureKind::UNREACHABLE.because(
            "the connection was lost (no answer for longer than the outage allowed; `telewarp run \
             --outage` sets that, up to the node's `max-outage`)",
        ),
        _ => failure,
    }
}
