//! Opening and holding a session.

use quinn::RecvStream;

use crate::control::{Claim, Claimed, Grant, NodeAccess, Place, Request, SessionAccess};
use crate::credentials::Token;
use crate::frame::{self, FrameReader};
use crate::quic::Dialer;
use crate::{Failure, FailureKind, rpc};

/// The variable that holds the address of a pool's scheduler.
pub const POOL_VARIABLE: &str = "TELEWARP_POOL";
/// The variable that holds a [`Token`] of that pool.
pub const TOKEN_VARIABLE: &str = "TELEWARP_TOKEN";
/// The variable in which `telewarp run` passes a [`SessionAccess`] on.
pub const SESSION_VARIABLE: &str = "TELEWARP_SESSION";

/// A pool, as its users name it.
#[derive(Clone, Debug)]
pub struct Pool {
    pub address: String,
    pub token: Token,
}

impl Pool {
    /// The pool that the environment names, if it names one.
    pub fn from_environment() -> Result<Option<Self>, Failure> {
        let Some(address) = variable(POOL_VARIABLE) else {
            return Ok(None);
        };
        let unset = || FailureKind::DENIED.because(format_args!("{TOKEN_VARIABLE} is not set"));
        let token = variable(TOKEN_VARIABLE).ok_or_else(unset);
        match token.and_then(|token| token.parse()) {
            Ok(token) => Ok(Some(Self { address, token })),
            Err(failure) => Err(failure.context(format_args!("pool at {address}"))),
        }
    }

    /// Has a session placed, and claims it on its nodes.
    pub async fn open_session(
        &self,
        dialer: &Dialer,
        request: Request,
    ) -> Result<Session, Failure> {
        let place = async {
            let scheduler = dialer.connect(&self.address, self.token.pool).await?;
            let token = self.token.secret;
            rpc::call(&scheduler, &Place { token, request }).await
        };
        let in_pool = |failure: Failure| failure.context(format_args!("pool at {}", self.address));
        Session::claim(dialer, place.await.map_err(in_pool)?).await
    }
}

/// A session, which its nodes keep for as long as this value lives.
pub struct Session {
    access: SessionAccess,
    _claims: Vec<FrameReader<RecvStream>>,
}

impl Session {
    /// Claims a granted session on each of its nodes.
    pub async fn claim(dialer: &Dialer, grant: Grant) -> Result<Self, Failure> {
        let (mut nodes, mut claims) = (Vec::new(), Vec::new());
        for node in grant.nodes {
            let claim = async {
                let agent = dialer.connect(&node.address, node.fingerprint).await?;
                let ticket = node.ticket;
                let mut answers = rpc::begin(&agent, &Claim { ticket }).await?;
                let Claimed { secret } = answers.expect().await?.decode_reply()?;
                Ok((answers, secret))
            };
            let at_node = |e: Failure| e.context(format_args!("node at {}", node.address));
            let (claim, secret) = claim.await.map_err(at_node)?;
            claims.push(claim);
            nodes.push(NodeAccess {
                address: node.address,
                fingerprint: node.fingerprint,
                secret,
            });
        }
        let session = grant.session;
        Ok(Self {
            access: SessionAccess { session, nodes },
            _claims: claims,
        })
    }

    /// What the session's processes attach with.
    pub fn access(&self) -> &SessionAccess {
        &self.access
    }
}

impl SessionAccess {
    /// The value for [`SESSION_VARIABLE`].
    pub fn to_variable(&self) -> String {
        hex::encode(frame::to_bytes(self))
    }

    /// The session that this process was started in, if any.
    pub fn from_environment() -> Result<Option<Self>, Failure> {
        let parse = |text: String| {
            let bytes = hex::decode(text).ok();
            let access = bytes.and_then(|bytes| frame::from_bytes(&bytes).ok());
            access.ok_or_else(|| {
                FailureKind::INVALID.because(format_args!(
                    "{SESSION_VARIABLE} is damaged; only `telewarp run` should set it"
                ))
            })
        };
        variable(SESSION_VARIABLE).map(parse).transpose()
    }
}

/// A variable's value without the spaces, line ends and byte-order mark that pasting brings along.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    let value = value.to_string_lossy();
    let value = value.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    (!value.is_empty()).then(|| value.to_owned())
}
