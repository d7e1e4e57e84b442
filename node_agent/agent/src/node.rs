//! The agent's server: finds the GPUs, then answers claims and attachments.

use std::net::{SocketAddr, UdpSocket};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use quinn::{Connection, Endpoint, RecvStream};
use telewarp_protocol::control::{AgentCall, Attach, Claim, Claimed, End, WorkerContact};
use telewarp_protocol::credentials::{DeviceShare, Fingerprint, Identity, Secret, TicketKey};
use telewarp_protocol::device::DeviceInfo;
use telewarp_protocol::frame::{Done, FrameReader};
use telewarp_protocol::quic::{self, Traffic};
use telewarp_protocol::rpc::{self, Responder};
use telewarp_protocol::{Failure, FailureKind};
use telewarp_worker::local::{Probe, Serve};

use crate::session::{Sessions, session_ended};
use crate::worker::Worker;
use crate::{Runtime, Translator};

/// How long the end of a session waits for the pool to hear of it.
const REPORT_TIME: Duration = Duration::from_secs(2);

/// How a node is set up.
pub struct Config {
    /// The worker's executable.
    pub worker: PathBuf,
    pub runtime: Runtime,
    pub translator: Arc<Translator>,
    /// Where the agent listens. Workers listen on the same host.
    pub listen: SocketAddr,
    /// The ports that workers may take. `0..=0` is any.
    pub worker_ports: RangeInclusive<u16>,
}

/// A node that has found its GPUs.
pub struct Node {
    config: Config,
    devices: Vec<DeviceInfo>,
    endpoint: Endpoint,
    address: SocketAddr,
    fingerprint: Fingerprint,
    pub(crate) sessions: Sessions,
}

impl Node {
    /// Finds the GPUs and opens the agent's port. It fails with `NO_DEVICE` if there is no GPU.
    pub async fn start(config: Config) -> Result<Arc<Self>, Failure> {
        let (_, devices) = Worker::start(&config, None, &Probe)
            .await
            .map_err(|failure| {
                let folder = config.runtime.folder().display();
                FailureKind::NO_DEVICE.because(format_args!(
                    "found no GPU: the HIP runtime in {folder} reports no device: {failure}"
                ))
            })?;
        let identity = Identity::generate();
        let listen = || {
            let socket = UdpSocket::bind(config.listen)?;
            let address = socket.local_addr()?;
            Ok((quic::listen(socket, &identity, Traffic::Control)?, address))
        };
        let (endpoint, address) = listen().map_err(|error: std::io::Error| {
            FailureKind::INVALID
                .because(format_args!("cannot listen on {}: {error}", config.listen))
        })?;
        Ok(Arc::new(Self {
            config,
            devices: devices.0,
            endpoint,
            address,
            fingerprint: identity.fingerprint(),
            sessions: Sessions::default(),
        }))
    }

    pub fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// Serves the sessions whose tickets `key` vouches for, until [`stop`](Self::stop).
    pub(crate) async fn serve(self: Arc<Self>, key: TicketKey) {
        while let Some(incoming) = self.endpoint.accept().await {
            let node = self.clone();
            tokio::spawn(async move {
                if let Ok(connection) = incoming.await {
                    node.serve_connection(connection, key).await;
                }
            });
        }
    }

    /// Ends every session, and returns when no worker is left.
    pub(crate) async fn stop(&self) {
        self.endpoint.set_server_config(None);
        self.sessions.end_all().await;
        self.endpoint.close(0u8.into(), b"the node is stopping");
    }

    async fn serve_connection(self: Arc<Self>, connection: Connection, key: TicketKey) {
        while let Ok((request, mut responder)) = rpc::accept(&connection).await {
            let (node, connection) = (self.clone(), connection.clone());
            tokio::spawn(async move {
                if let Err(failure) = node.serve_call(request, &mut responder, key).await {
                    responder.fail(&failure).await;
                    if matches!(failure.kind, FailureKind::PROTOCOL | FailureKind::DENIED) {
                        tracing::info!(peer = %connection.remote_address(), %failure, "refused");
                        connection.close(0u8.into(), b"");
                    }
                }
            });
        }
    }

    async fn serve_call(
        &self,
        mut request: FrameReader<RecvStream>,
        responder: &mut Responder,
        key: TicketKey,
    ) -> Result<(), Failure> {
        match AgentCall::decode(&request.expect().await?)? {
            AgentCall::Claim(claim) => self.claim(claim, responder, key).await,
            AgentCall::Attach(attach) => self.attach(attach, responder).await,
            AgentCall::End(end) => self.end(end, responder).await,
        }
    }

    /// Runs a session for as long as its holder keeps the call open.
    async fn claim(
        &self,
        claim: Claim,
        responder: &mut Responder,
        key: TicketKey,
    ) -> Result<(), Failure> {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs();
        let terms = key.verify(&claim.ticket, self.fingerprint, now)?;
        let session = self.sessions.start(terms)?;
        let secret = session.secret;
        if responder.send(&Claimed { secret }).await.is_ok() {
            tokio::select! {
                () = responder.abandoned() => (),
                () = session.until_ended() => (),
            }
        }
        self.sessions.end(&session).await;
        Ok(())
    }

    /// Ends a session for a holder that wants to know when its GPUs are free again.
    async fn end(&self, end: End, responder: &mut Responder) -> Result<(), Failure> {
        let session = self.sessions.find(end.session, end.secret)?;
        self.sessions.end(&session).await;
        // With the schedulers down, nobody could be given the GPUs anyway.
        let acknowledged = self.sessions.until_acknowledged(end.session);
        drop(tokio::time::timeout(REPORT_TIME, acknowledged).await);
        responder.send(&Done).await
    }

    /// Runs a worker for as long as its client keeps the call open, and says why it ended.
    async fn attach(&self, attach: Attach, responder: &mut Responder) -> Result<(), Failure> {
        let session = self.sessions.find(attach.session, attach.secret)?;
        let shares = &session.terms.devices;
        let devices = shares.iter().map(|share| self.describe(share));
        let devices = devices.collect::<Result<_, _>>()?;
        let indices: Vec<_> = shares.iter().map(|share| share.index).collect();
        let ports = &self.config.worker_ports;
        let order = Serve {
            secret: Secret::random(),
            host: self.address.ip(),
            ports: [*ports.start(), *ports.end()],
            devices: indices.len() as u32,
        };
        let mut account = session.open_account()?;
        let (worker, listening) = Worker::start(&self.config, Some(&indices), &order).await?;
        let contact = WorkerContact {
            port: listening.port,
            fingerprint: listening.fingerprint,
            secret: order.secret,
            devices,
        };
        let stop = async {
            if responder.send(&contact).await.is_ok() {
                tokio::select! {
                    () = responder.abandoned() => (),
                    () = session.until_ended() => (),
                }
            }
            session_ended()
        };
        Err(worker
            .serve(&mut account, &self.config.translator, stop)
            .await)
    }

    /// A device as the session that has this share of it sees it.
    fn describe(&self, share: &DeviceShare) -> Result<DeviceInfo, Failure> {
        let missing = || FailureKind::NO_DEVICE.because("the ticket names a GPU that is not here");
        let device = self.devices.get(share.index as usize).ok_or_else(missing)?;
        Ok(DeviceInfo {
            memory_bytes: share.memory_bytes,
            compute_units: match share.compute_units.len() {
                0 => device.compute_units,
                some => some as u32,
            },
            ..device.clone()
        })
    }
}
