//! Random secrets, and the tokens that people carry them in.

use std::fmt;
use std::str::FromStr;

use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use rkyv::{Archive, Deserialize, Serialize};

use super::Fingerprint;
use crate::{Failure, FailureKind};

/// Starts every token, and names its format.
const TOKEN_PREFIX: &str = "tw1_";

/// 256 random bits that prove their holder's right to something.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Eq)]
pub struct Secret(pub [u8; 32]);

impl Secret {
    pub fn random() -> Self {
        let mut bytes = [0; 32];
        (SystemRandom::new().fill(&mut bytes)).expect("the kernel provides random bytes");
        Self(bytes)
    }

    /// What to store in the secret's place. A secret is too long to guess, so it needs no salt.
    pub fn hash(&self) -> [u8; 32] {
        sha256(&self.0)
    }
}

pub(super) fn sha256(bytes: &[u8]) -> [u8; 32] {
    let hash = digest(&SHA256, bytes);
    hash.as_ref().try_into().expect("SHA-256 has 32 bytes")
}

impl PartialEq for Secret {
    /// Compares hashes, so that the time taken says nothing about the secret.
    fn eq(&self, other: &Self) -> bool {
        self.hash() == other.hash()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// What an operator hands out: a secret, and the fingerprint of the only pool to show it to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub pool: Fingerprint,
    pub secret: Secret,
}

impl Token {
    /// The token as text. This is not `Display`, so that it cannot slip into a log.
    pub fn reveal(&self) -> String {
        let (pool, secret) = (hex::encode(self.pool.0), hex::encode(self.secret.0));
        format!("{TOKEN_PREFIX}{pool}_{secret}")
    }
}

impl FromStr for Token {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let parse = || {
            let (pool, secret) = text.strip_prefix(TOKEN_PREFIX)?.split_once('_')?;
            Some(Self {
                pool: Fingerprint(hex::FromHex::from_hex(pool).ok()?),
                secret: Secret(hex::FromHex::from_hex(secret).ok()?),
            })
        };
        parse().ok_or_else(|| {
            FailureKind::DENIED.because(format_args!(
                "the token is malformed: one starts with `{TOKEN_PREFIX}` and has 133 characters"
            ))
        })
    }
}
