//! The HTTP server of a scheduler or a node: `/healthz`, `/readyz`, `/metrics`, and any others.
//!
//! It is open to whoever can reach its port, so connections, requests and the time that either may
//! take are all bounded. It logs nothing of a request, which may hold a token.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, DefaultBodyLimit, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::metrics::{self, Exposition};

/// Well under the usual limit of 1,024 open files, which the server's real work needs too.
const MAX_CONNECTIONS: usize = 512;
const MAX_CONNECTIONS_PER_NETWORK: usize = 128;

const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_BODY_BYTES: usize = 16 << 10;

/// For a request's head to arrive, which also ends idle connections, and again for its answer.
const REQUEST_TIME: Duration = Duration::from_secs(10);

/// After this a connection is closed, so that a peer that reads nothing cannot keep its place.
const CONNECTION_TIME: Duration = Duration::from_secs(120);

/// The pause after a failure to accept, such as for want of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What a server shows of itself.
pub trait Observed: Send + Sync + 'static {
    /// Whether it takes work now, or else why not. Anybody may read that.
    fn readiness(&self) -> Result<(), String>;

    /// Its metrics, if the holder of the bearer `token` may see them.
    fn metrics(
        &self,
        peer: SocketAddr,
        token: Option<&str>,
    ) -> impl Future<Output = Result<Exposition, Refusal>> + Send;
}

/// Why a request is not answered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The token is missing, or is not good for this.
    #[error("{0}")]
    Denied(String),
    /// It may be answered later.
    #[error("{0}")]
    Unavailable(String),
}

/// The server's address cannot be had.
#[derive(Debug, thiserror::Error)]
#[error("cannot serve HTTP on {0}: {1}; choose another address with --http")]
pub struct ListenError(SocketAddr, io::Error);

/// An HTTP server, which serves for as long as this value lives.
pub struct Server {
    address: SocketAddr,
    _task: JoinSet<()>,
}

impl Server {
    /// Serves `routes`, whose handlers may extract `ConnectInfo<SocketAddr>`.
    pub async fn start(address: SocketAddr, routes: Router) -> Result<Self, ListenError> {
        let failed = |error| ListenError(address, error);
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let routes = routes.layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
        let mut _task = JoinSet::new();
        _task.spawn(accept(listener, routes));
        Ok(Self { address, _task })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// The three routes that every server has.
pub fn routes<T: Observed>(observed: Arc<T>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness::<T>))
        .route("/metrics", get(scrape::<T>))
        .with_state(observed)
}

/// The token of a request's `Authorization: Bearer` header.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Compares a token in a time that depends only on the length of the one that is `shown`.
pub fn is_same_token(shown: &str, expected: &str) -> bool {
    let pairs = shown.bytes().zip(expected.bytes().cycle());
    let differences = pairs.fold(shown.len() ^ expected.len(), |differences, (a, b)| {
        std::hint::black_box(differences | usize::from(a ^ b))
    });
    differences == 0 && !expected.is_empty()
}

/// What one party can be taken to control: an IPv4 address, or an IPv6 /64.
pub fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let text = format!("{self}\n");
        match self {
            Self::Denied(_) => {
                let challenge = [(WWW_AUTHENTICATE, "Bearer")];
                (StatusCode::UNAUTHORIZED, challenge, text).into_response()
            }
            Self::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, text).into_response(),
        }
    }
}

async fn readiness<T: Observed>(State(observed): State<Arc<T>>) -> Result<&'static str, Refusal> {
    observed.readiness().map_err(Refusal::Unavailable)?;
    Ok("ready\n")
}

async fn scrape<T: Observed>(
    State(observed): State<Arc<T>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let text = observed.metrics(peer, bearer(&headers)).await?.into_text();
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response())
}

async fn accept(listener: TcpListener, routes: Router) {
    let (mut connections, mut networks) = (JoinSet::new(), HashMap::new());
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while let Some(ended) = connections.try_join_next_with_id() {
            networks.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
        }
        let from = network(peer.ip());
        let neighbours = networks.values().filter(|other| **other == from).count();
        if networks.len() < MAX_CONNECTIONS && neighbours < MAX_CONNECTIONS_PER_NETWORK {
            let task = connections.spawn(converse(stream, peer, routes.clone()));
            networks.insert(task.id(), from);
        }
    }
}

async fn converse(stream: TcpStream, peer: SocketAddr, routes: Router) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer));
        let answer = timeout(REQUEST_TIME, routes.call(request));
        let late = |_| Ok(StatusCode::REQUEST_TIMEOUT.into_response());
        async move { answer.await.unwrap_or_else(late) }
    });
    let mut connection = std::pin::pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIME)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service)
    );
    if timeout(CONNECTION_TIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        drop(timeout(REQUEST_TIME, connection).await);
    }
}
