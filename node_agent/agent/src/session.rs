//! The sessions on this node, and their accounts of device memory.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use telewarp_protocol::control::SessionId;
use telewarp_protocol::credentials::{Secret, Terms};
use telewarp_protocol::{Failure, FailureKind};
use tokio::sync::{Semaphore, watch};

/// The most processes of one session that can use a node at once.
const MAX_WORKERS: usize = 256;

/// The sessions that are running, or that ended while their tickets were still good.
#[derive(Default)]
pub(crate) struct Sessions(Mutex<HashMap<SessionId, Arc<Session>>>);

impl Sessions {
    /// Starts a session. A ticket starts one once only.
    pub fn start(&self, terms: Terms, now: u64) -> Result<Arc<Session>, Failure> {
        let mut sessions = self.0.lock();
        sessions.retain(|_, session| !session.has_ended() || now <= session.terms.expires);
        if sessions.contains_key(&terms.session) {
            return Err(FailureKind::DENIED.because("the ticket has been used already"));
        }
        let session = Arc::new(Session {
            secret: Secret::random(),
            used: Mutex::new(vec![0; terms.devices.len()]),
            places: Semaphore::new(MAX_WORKERS),
            ended: watch::Sender::new(false),
            terms,
        });
        sessions.insert(session.terms.session, session.clone());
        Ok(session)
    }

    /// The running session that `secret` belongs to.
    pub fn find(&self, id: SessionId, secret: Secret) -> Result<Arc<Session>, Failure> {
        let session = self.0.lock().get(&id).cloned();
        let session = session.filter(|session| session.secret == secret && !session.has_ended());
        session.ok_or_else(session_ended)
    }

    /// Ends every session, and waits until their workers are gone.
    pub async fn end_all(&self) {
        let sessions: Vec<_> = self.0.lock().values().cloned().collect();
        for session in sessions {
            session.end().await;
        }
    }
}

/// What a process hears when its session is not there, or no longer.
pub(crate) fn session_ended() -> Failure {
    FailureKind::UNREACHABLE.because("the session has ended")
}

/// One session's part of this node.
pub(crate) struct Session {
    pub terms: Terms,
    pub secret: Secret,
    /// The memory that its workers have mapped, on each of its devices.
    used: Mutex<Vec<u64>>,
    /// One permit for each worker that it may still start.
    places: Semaphore,
    ended: watch::Sender<bool>,
}

impl Session {
    /// Ends the session, and waits until its workers are gone.
    pub async fn end(&self) {
        self.ended.send_replace(true);
        drop(self.places.acquire_many(MAX_WORKERS as u32).await);
    }

    pub async fn until_ended(&self) {
        drop(self.ended.subscribe().wait_for(|ended| *ended).await);
    }

    fn has_ended(&self) -> bool {
        *self.ended.borrow()
    }

    /// Opens the account of a new worker. It must be kept until the process has been reaped.
    pub fn open_account(self: &Arc<Self>) -> Result<Account, Failure> {
        let place = self.places.try_acquire().map_err(|_| {
            FailureKind::OUT_OF_RESOURCES.because(format_args!(
                "a session can have {MAX_WORKERS} processes that use a node at once"
            ))
        })?;
        place.forget();
        Ok(Account {
            session: self.clone(),
            used: vec![0; self.terms.devices.len()],
        })
    }
}

/// What one worker holds of its session's share. Dropping it gives everything back.
pub(crate) struct Account {
    session: Arc<Session>,
    used: Vec<u64>,
}

impl Account {
    /// How much of the session's share of a device no worker holds.
    pub fn remaining(&self, device: u32) -> Result<u64, Failure> {
        Ok(self.share(device)? - self.session.used.lock()[device as usize])
    }

    pub fn charge(&mut self, device: u32, bytes: u64) -> Result<(), Failure> {
        let share = self.share(device)?;
        let used = &mut self.session.used.lock()[device as usize];
        if bytes > share - *used {
            return Err(FailureKind::OUT_OF_MEMORY.because(format_args!(
                "{bytes} bytes do not fit: the session uses {used} of its {share}"
            )));
        }
        *used += bytes;
        self.used[device as usize] += bytes;
        Ok(())
    }

    /// Gives memory back. A worker cannot give back more than it holds.
    pub fn refund(&mut self, device: u32, bytes: u64) -> Result<(), Failure> {
        self.share(device)?;
        let own = &mut self.used[device as usize];
        let bytes = bytes.min(*own);
        *own -= bytes;
        self.session.used.lock()[device as usize] -= bytes;
        Ok(())
    }

    fn share(&self, device: u32) -> Result<u64, Failure> {
        let share = self.session.terms.devices.get(device as usize);
        let missing = || FailureKind::PROTOCOL.because("the session has no such device");
        Ok(share.ok_or_else(missing)?.memory_bytes)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        for (total, own) in self.session.used.lock().iter_mut().zip(&self.used) {
            *total -= own;
        }
        self.session.places.add_permits(1);
    }
}

#[cfg(test)]
mod tests {
    use telewarp_protocol::credentials::{DeviceShare, Fingerprint};

    use super::*;

    fn terms() -> Terms {
        Terms {
            session: SessionId(7),
            tenant: "team".into(),
            node: Fingerprint([0; 32]),
            devices: vec![DeviceShare {
                index: 3,
                memory_bytes: 100,
            }],
            expires: 60,
        }
    }

    #[test]
    fn workers_share_one_quota_and_a_dead_one_gives_all_back() {
        let session = Sessions::default().start(terms(), 0).unwrap();
        let mut first = session.open_account().unwrap();
        let mut second = session.open_account().unwrap();
        first.charge(0, 70).unwrap();
        assert_eq!(
            second.charge(0, 31).unwrap_err().kind,
            FailureKind::OUT_OF_MEMORY
        );
        second.refund(0, 70).unwrap();
        assert_eq!(second.remaining(0), Ok(30));
        drop(first);
        assert_eq!(second.remaining(0), Ok(100));
    }

    #[tokio::test]
    async fn a_ticket_is_good_once() {
        let sessions = Sessions::default();
        let session = sessions.start(terms(), 0).unwrap();
        assert!(sessions.find(SessionId(7), session.secret).is_ok());
        assert!(sessions.find(SessionId(7), Secret::random()).is_err());
        session.end().await;
        assert!(sessions.find(SessionId(7), session.secret).is_err());
        assert!(sessions.start(terms(), 60).is_err());
    }
}
