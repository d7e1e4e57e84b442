//! QUIC endpoints for control calls, and the TLS that they share with the [wire](crate::wire).
//!
//! The protocol's version is agreed in the TLS handshake, by ALPN, so it costs no round trip.
//! A connection bears the shorter of the silences that its two ends allow: a client asks for its
//! [`outage`], which an agent grants and a scheduler does not.

mod cuts;
mod deaths;
mod outage;
mod refusal;
mod trickle;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::rustls::pki_types::PrivatePkcs8KeyDer;
use quinn::rustls::{self, AlertDescription};
use quinn::{Connection, ConnectionError, Endpoint, TransportErrorCode};
use tokio::task::JoinSet;

pub use self::cuts::{blame_cut, through_cuts};
pub use self::deaths::Deaths;
pub use self::outage::{BadOutage, DEFAULT_OUTAGE, MAX_OUTAGE, idle_timeout, outage, parse_outage};
pub use self::refusal::{Refusals, read_refusals, watch_refusals};
use crate::credentials::{Fingerprint, Identity, PinnedServer};
use crate::{Failure, FailureKind};

/// The first version of the protocol. Every release speaks all versions since.
pub const OLDEST_VERSION: u32 = 1;
/// The version that this build prefers.
pub const NEWEST_VERSION: u32 = 1;

/// A scheduler and its peer give each other up after this much silence.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(7);
const KEEP_ALIVE: Duration = Duration::from_secs(1);

/// How long finding a server and shaking hands with it may take.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The pause between handshakes that fail at once, as they do when there is no route.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The name in every certificate. Servers are known by fingerprint, so it is never checked.
pub(crate) const SERVER_NAME: &str = "telewarp";

/// How much a peer can make us buffer, for one call and for all of a connection's calls.
const CALL_WINDOW: u32 = 1 << 20;
const WINDOW: u32 = 2 << 20;

/// How many calls a connection carries at once.
const MAX_CALLS: u32 = 64;

const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// What a server's connections carry, which decides how long a silent peer is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Small calls, from peers that have proved nothing yet.
    Control,
    /// The same, but the calls hold sessions, which may outlive a cut of up to this long.
    Sessions(Duration),
}

/// Serves QUIC on `socket`. It must be called inside a runtime.
pub fn listen(socket: UdpSocket, identity: &Identity, traffic: Traffic) -> io::Result<Endpoint> {
    let mut config = quinn::ServerConfig::with_crypto(server_tls(identity)?);
    let silence = match traffic {
        Traffic::Control => IDLE_TIMEOUT,
        Traffic::Sessions(outage) => idle_timeout(outage),
    };
    config.transport_config(transport(silence));
    endpoint(socket, Some(config))
}

/// The TLS configuration of a server known as `identity`.
pub(crate) fn server_tls(identity: &Identity) -> io::Result<Arc<QuicServerConfig>> {
    let key = PrivatePkcs8KeyDer::from(identity.key.clone());
    let mut tls = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_single_cert(vec![identity.certificate.clone().into()], key.into())
        .map_err(io::Error::other)?;
    tls.alpn_protocols = protocol_names();
    tls.send_tls13_tickets = 0;
    let tls = QuicServerConfig::try_from(tls).map_err(io::Error::other)?;
    Ok(Arc::new(tls))
}

/// Makes outgoing connections, from one socket per address family.
#[derive(Clone, Default)]
pub struct Dialer {
    ports: Arc<Mutex<[Option<Port>; 2]>>,
    /// Without it, the environment says.
    outage: Option<Duration>,
}

#[derive(Clone)]
struct Port {
    endpoint: Endpoint,
    deaths: Deaths,
}

impl Dialer {
    /// A dialer whose connections to agents outlive a cut of `outage`.
    pub fn surviving(outage: Duration) -> Self {
        Self {
            ports: Arc::default(),
            outage: Some(outage),
        }
    }

    /// Connects to a server that has answered before, so that silence is a cut and is waited out.
    pub async fn reconnect(
        &self,
        address: &str,
        server: Fingerprint,
    ) -> Result<Connection, Failure> {
        let (since, outage) = (Instant::now(), self.outage()?);
        loop {
            match self.connect(address, server).await {
                Err(failure) if failure.kind == FailureKind::UNREACHABLE => {
                    if since.elapsed() > outage || self.was_refused_by(address).await {
                        return Err(failure);
                    }
                }
                outcome => return outcome,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Waits for `work`, unless the peer of `connection`, which this dialer made, dies first.
    pub async fn unless_dead<T>(
        &self,
        connection: &Connection,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let Some(deaths) = self.deaths(connection.remote_address()) else {
            return work.await;
        };
        tokio::select! {
            outcome = work => outcome.map_err(|failure| blame_cut(connection, failure)),
            failure = deaths.until_dead(connection) => Err(failure),
        }
    }

    /// Connects to `HOST:PORT`, at whichever of the host's addresses answers first.
    pub async fn connect(&self, address: &str, server: Fingerprint) -> Result<Connection, Failure> {
        let race = async {
            let addresses = tokio::net::lookup_host(address).await.map_err(|error| {
                FailureKind::UNREACHABLE.because(format_args!("not a known HOST:PORT ({error})"))
            })?;
            let mut attempts = JoinSet::new();
            for address in addresses {
                let dialer = self.clone();
                attempts.spawn(async move { dialer.handshake(address, server).await });
            }
            let mut outcome = Err(silent());
            while let Some(Ok(attempt)) = attempts.join_next().await {
                outcome = attempt;
                if !matches!(&outcome, Err(e) if e.kind == FailureKind::UNREACHABLE) {
                    break;
                }
            }
            outcome
        };
        in_time(race).await
    }

    /// Connects to a socket address.
    pub async fn connect_to(
        &self,
        address: SocketAddr,
        server: Fingerprint,
    ) -> Result<Connection, Failure> {
        in_time(self.handshake(address, server)).await
    }

    /// Closes every connection, and waits at most `limit` for the peers to be told.
    pub async fn close(&self, limit: Duration) {
        let ports = std::mem::take(&mut *self.ports.lock());
        for Port { endpoint, .. } in ports.iter().flatten() {
            endpoint.close(0u8.into(), b"");
            let _ = tokio::time::timeout(limit, endpoint.wait_idle()).await;
        }
    }

    async fn handshake(
        &self,
        address: SocketAddr,
        server: Fingerprint,
    ) -> Result<Connection, Failure> {
        let outage = self.outage()?;
        let start = || -> io::Result<_> {
            let endpoint = self.endpoint_for(address)?;
            let connecting =
                endpoint.connect_with(client_config(server, outage)?, address, SERVER_NAME);
            connecting.map_err(io::Error::other)
        };
        let connecting = start().map_err(|error| FailureKind::UNREACHABLE.because(error))?;
        connecting.await.map_err(explain)
    }

    fn outage(&self) -> Result<Duration, Failure> {
        self.outage.map_or_else(outage, Ok)
    }

    fn deaths(&self, peer: SocketAddr) -> Option<Deaths> {
        let port = &self.ports.lock()[usize::from(peer.is_ipv6())];
        port.as_ref().map(|port| port.deaths.clone())
    }

    async fn was_refused_by(&self, address: &str) -> bool {
        let refused = |peer| {
            self.deaths(peer)
                .is_some_and(|deaths| deaths.has_refused(peer))
        };
        let peers = tokio::net::lookup_host(address).await;
        peers.is_ok_and(|mut peers| peers.all(refused))
    }

    fn endpoint_for(&self, peer: SocketAddr) -> io::Result<Endpoint> {
        let slot = &mut self.ports.lock()[usize::from(peer.is_ipv6())];
        if let Some(port) = slot {
            return Ok(port.endpoint.clone());
        }
        let socket = match peer {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
        }?;
        let port = Port {
            deaths: Deaths::watch(&socket)?,
            endpoint: endpoint(socket, None)?,
        };
        Ok(slot.insert(port).endpoint.clone())
    }
}

async fn in_time(
    connect: impl Future<Output = Result<Connection, Failure>>,
) -> Result<Connection, Failure> {
    let outcome = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
    outcome.unwrap_or_else(|_| Err(silent()))
}

/// The failure of a handshake that nobody answered.
pub(crate) fn silent() -> Failure {
    FailureKind::UNREACHABLE.because(format_args!(
        "no answer within {} s; check the address, and that UDP is not blocked",
        CONNECT_TIMEOUT.as_secs()
    ))
}

/// Says in the user's terms why a handshake failed.
pub(crate) fn explain(error: ConnectionError) -> Failure {
    let alert = |alert: AlertDescription| Some(TransportErrorCode::crypto(alert.into()));
    let code = match &error {
        ConnectionError::TransportError(error) => Some(error.code),
        ConnectionError::ConnectionClosed(close) => Some(close.error_code),
        _ => None,
    };
    if code == alert(AlertDescription::NoApplicationProtocol) {
        FailureKind::UNSUPPORTED.because(format_args!(
            "protocol version mismatch: the server speaks none of versions {OLDEST_VERSION} to \
             {NEWEST_VERSION}; upgrade the older Telewarp"
        ))
    } else if code == alert(AlertDescription::UnknownCA) {
        FailureKind::DENIED.because(
            "the server's certificate is not the expected one; is the token another pool's?",
        )
    } else {
        FailureKind::UNREACHABLE.because(format_args!("cannot connect ({error})"))
    }
}

fn client_config(fingerprint: Fingerprint, outage: Duration) -> io::Result<quinn::ClientConfig> {
    let mut config = quinn::ClientConfig::new(client_tls(fingerprint)?);
    config.transport_config(transport(idle_timeout(outage)));
    Ok(config)
}

/// The TLS configuration of a client that trusts one certificate.
pub(crate) fn client_tls(fingerprint: Fingerprint) -> io::Result<Arc<QuicClientConfig>> {
    let provider = provider();
    let verifier = PinnedServer {
        fingerprint,
        algorithms: provider.signature_verification_algorithms,
    };
    let mut tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    tls.alpn_protocols = protocol_names();
    let tls = QuicClientConfig::try_from(tls).map_err(io::Error::other)?;
    Ok(Arc::new(tls))
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is small enough to load into any program"
)]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // The fastest cipher on processors with AES instructions goes first.
    (provider.cipher_suites)
        .sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

fn protocol_names() -> Vec<Vec<u8>> {
    let name = |version| format!("telewarp/{version}").into_bytes();
    (OLDEST_VERSION..=NEWEST_VERSION).rev().map(name).collect()
}

fn transport(silence: Duration) -> Arc<quinn::TransportConfig> {
    let mut config = quinn::TransportConfig::default();
    config
        .max_idle_timeout(silence.try_into().ok())
        .congestion_controller_factory(Arc::new(trickle::Trickling))
        .keep_alive_interval(Some(KEEP_ALIVE))
        // The default of 333 ms would make a lost first packet cost a third of `CONNECT_TIMEOUT`.
        .initial_rtt(Duration::from_millis(50))
        .mtu_discovery_config(None)
        .datagram_receive_buffer_size(None)
        .stream_receive_window(CALL_WINDOW.into())
        .receive_window(WINDOW.into())
        .send_window(WINDOW.into())
        .max_concurrent_bidi_streams(MAX_CALLS.into())
        .max_concurrent_uni_streams(0u8.into());
    Arc::new(config)
}

fn endpoint(socket: UdpSocket, server: Option<quinn::ServerConfig>) -> io::Result<Endpoint> {
    // The kernel caps these silently; with less, a burst of calls loses more packets.
    let options = socket2::SockRef::from(&socket);
    options.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    options.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    let config = quinn::EndpointConfig::default();
    Endpoint::new(config, server, socket, Arc::new(quinn::TokioRuntime))
}
