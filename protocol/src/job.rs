//! Jobs: sessions with a name, which several holders on any machines share.
//!
//! The first request with the name is placed, and later ones of the same tenant get tickets to the
//! same session. Every holder claims on every node of the job, so each node sees all of them come
//! and go, and knows by itself when the job is over.

use std::ops::Range;

use rkyv::{Archive, Deserialize, Serialize};

use crate::control::SessionId;

/// Names a holder over all of its attempts to join, so that it keeps its number. It is random.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct HolderId(pub u64);

impl HolderId {
    pub fn random() -> Self {
        Self(SessionId::random().0)
    }
}

/// The job that a [`Request`](crate::pool::Request) starts or joins.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct JobRequest {
    pub name: String,
    pub holder: HolderId,
    /// How many members the request's GPUs are divided among. Otherwise any number share them all.
    pub members: Option<u32>,
    /// Which of those to be. Otherwise it is the lowest that nobody has been.
    pub member: Option<u32>,
}

/// What a ticket says of its holder's part in a job.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Admission {
    /// That of the call that got the ticket. Each admits one holder, once.
    pub serial: SessionId,
    pub member: Option<Membership>,
}

/// One of the members that a job's GPUs are divided among.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    /// From 0.
    pub index: u32,
    pub count: u32,
    /// Which of the job's devices on the ticket's node are this member's; perhaps none.
    pub devices: Range<u32>,
}
