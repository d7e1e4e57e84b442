//! Reaching a pool: any one of its schedulers will do.

use std::fmt;
use std::net::Ipv6Addr;

use quinn::Connection;
use tokio::task::JoinSet;

use crate::credentials::Token;
use crate::pool::{Administer, Document};
use crate::quic::Dialer;
use crate::{Failure, FailureKind, environment, rpc};

/// The port of a scheduler whose address names none.
pub const DEFAULT_PORT: u16 = 7460;

/// A pool, as its users name it.
#[derive(Clone, Debug)]
pub struct Pool {
    /// Each is `HOST:PORT`, and there is at least one.
    schedulers: Vec<String>,
    pub token: Token,
}

/// A connection to one of a pool's schedulers.
#[derive(Clone, Debug)]
pub struct Scheduler {
    pub connection: Connection,
    address: String,
}

impl Pool {
    /// Reads a list of addresses, parted by commas or spaces, and a token.
    pub fn new(addresses: &str, token: &str) -> Result<Self, Failure> {
        let addresses = environment::trim(addresses);
        let list = addresses.split(|c: char| c == ',' || c.is_whitespace());
        let schedulers: Vec<_> = list.filter(|a| !a.is_empty()).map(with_port).collect();
        if schedulers.is_empty() {
            return Err(FailureKind::INVALID.because("the pool's list of addresses is empty"));
        }
        let token = match environment::trim(token) {
            "" => Err(FailureKind::DENIED.because(format_args!(
                "no token was given; set {}",
                environment::TOKEN
            ))),
            token => token.parse(),
        };
        let token =
            token.map_err(|failure| failure.context(format_args!("pool at {addresses}")))?;
        Ok(Self { schedulers, token })
    }

    /// The pool that the environment names, if it names one.
    pub fn from_environment() -> Result<Option<Self>, Failure> {
        let token = environment::variable(environment::TOKEN).unwrap_or_default();
        let addresses = environment::variable(environment::POOL);
        addresses.map(|list| Self::new(&list, &token)).transpose()
    }

    /// Connects to the scheduler that answers first. One that has just `failed` is passed over,
    /// unless no other answers.
    pub async fn connect(
        &self,
        dialer: &Dialer,
        failed: Option<&Scheduler>,
    ) -> Result<Scheduler, Failure> {
        let mut attempts = JoinSet::new();
        for address in self.schedulers.iter().cloned() {
            let (dialer, pool) = (dialer.clone(), self.token.pool);
            attempts.spawn(async move {
                let connection = dialer.connect(&address, pool).await?;
                Ok::<_, Failure>(Scheduler {
                    connection,
                    address,
                })
            });
        }
        let mut best = Err(FailureKind::UNREACHABLE.because("no scheduler answers"));
        while let Some(Ok(attempt)) = attempts.join_next().await {
            match (attempt, &best) {
                (Ok(found), _) if failed.is_none_or(|f| f.address != found.address) => {
                    return Ok(found);
                }
                (Ok(last_resort), _) => best = Ok(last_resort),
                // A refusal says more than silence does.
                (Err(new), Err(old)) if old.kind == FailureKind::UNREACHABLE => best = Err(new),
                (Err(_), _) => (),
            }
        }
        best
    }

    /// Sends an operator's command, and returns the answer. Both are JSON.
    pub async fn administer(&self, dialer: &Dialer, command: String) -> Result<Vec<u8>, Failure> {
        let exchange = async {
            let (scheduler, token) = (self.connect(dialer, None).await?, self.token.secret);
            let mut pieces =
                rpc::begin(&scheduler.connection, &Administer { token, command }).await?;
            let mut answer = Vec::new();
            loop {
                let Document { piece, is_last } = pieces.expect().await?.decode_reply()?;
                answer.extend(piece);
                if is_last {
                    return Ok(answer);
                }
            }
        };
        exchange.await.map_err(|e: Failure| e.context(self))
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pool at {}", self.schedulers.join(","))
    }
}

fn with_port(address: &str) -> String {
    if address.parse::<Ipv6Addr>().is_ok() {
        format!("[{address}]:{DEFAULT_PORT}")
    } else if address.ends_with(']') || !address.contains(':') {
        format!("{address}:{DEFAULT_PORT}")
    } else {
        address.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::credentials::{Fingerprint, Secret};

    #[test]
    fn reads_settings_as_people_paste_them() {
        let token = Token {
            pool: Fingerprint([1; 32]),
            secret: Secret::random(),
        };
        let pasted = format!("\u{feff} {}\r\n", token.reveal());
        let pool = Pool::new(" a.example, b.example:1 ::1,[::2],\r", &pasted).unwrap();
        assert_eq!(pool.token, token);
        assert_eq!(
            pool.to_string(),
            "pool at a.example:7460,b.example:1,[::1]:7460,[::2]:7460"
        );
    }
}
