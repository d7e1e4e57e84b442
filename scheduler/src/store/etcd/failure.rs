//! What an error from etcd means for the call that got it.
//!
//! gRPC's codes are too coarse, and vary between etcd's versions. etcd's own client goes by the
//! text, which is part of its API, and so does this.

use etcd_client::Error;

use crate::store::StoreError;

#[derive(Debug)]
pub(super) enum Failure {
    /// Any member would say the same.
    Answer(StoreError),
    /// The call had no effect, and may work on a new connection.
    Refused(String),
    /// The call had no effect, and the options are at fault.
    Misconfigured(String),
    /// The call may have had its effect.
    Unknown(String),
}

type Meaning = fn(String) -> Failure;

const LEASE_GONE: Meaning = |_| Failure::Answer(StoreError::LeaseGone);
const COMPACTED: Meaning = |_| Failure::Answer(StoreError::Compacted);
const TOO_LARGE: Meaning = |why| {
    let advice = "restore etcd's default --max-txn-ops and --max-request-bytes";
    Failure::Misconfigured(format!("{why}; {advice}"))
};
const LOG_IN: Meaning = |why| Failure::Misconfigured(format!("{why}; check the user and password"));
const RIGHTS: Meaning =
    |why| Failure::Misconfigured(format!("{why}; the user must read and write the prefix"));
const TLS: Meaning = |why| Failure::Misconfigured(format!("{why}; check the TLS options"));
/// etcd may report this after it has made the write.
const FULL: Meaning = |why| {
    let advice = "compact and defragment etcd, disarm its alarm, and turn on auto-compaction";
    Failure::Unknown(format!("{why}; {advice}"))
};

/// The first of these that an error's text contains gives its meaning.
const MEANINGS: &[(&str, Meaning)] = &[
    ("lease not found", LEASE_GONE),
    ("required revision has been compacted", COMPACTED),
    ("required revision is a future revision", COMPACTED),
    ("etcdserver: no leader", Failure::Refused),
    ("etcdserver: too many requests", Failure::Refused),
    ("invalid auth token", Failure::Refused),
    ("revision of auth store is old", Failure::Refused),
    ("revision in header is old", Failure::Refused),
    ("tcp connect error", Failure::Refused),
    ("dns error", Failure::Refused),
    ("too many operations in txn request", TOO_LARGE),
    ("request is too large", TOO_LARGE),
    ("authentication failed", LOG_IN),
    ("authentication is not enabled", LOG_IN),
    ("user name is empty", LOG_IN),
    ("permission denied", RIGHTS),
    ("invalid peer certificate", TLS),
    // Unlike the alerts of a handshake, this one can follow a request.
    ("received fatal alert: BadRecordMac", Failure::Unknown),
    ("received fatal alert", TLS),
    ("received corrupt message", TLS),
    ("database space exceeded", FULL),
];

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let why = match &error {
            Error::GRpcStatus(status) => with_causes(status.message(), status),
            // Only building an endpoint fails so: calls report their transport as a status.
            Error::TransportError(cause) => return TLS(with_causes(&cause.to_string(), cause)),
            Error::InvalidArgs(_) | Error::InvalidUri(_) => {
                return Self::Misconfigured(error.to_string());
            }
            _ => error.to_string(),
        };
        match MEANINGS.iter().find(|(text, _)| why.contains(text)) {
            Some((_, meaning)) => meaning(why),
            None => Self::Unknown(why),
        }
    }
}

fn with_causes(message: &str, error: &dyn std::error::Error) -> String {
    let mut text = message.to_owned();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) && cause != "transport error" {
            text = format!("{text}: {cause}");
        }
    }
    text
}
