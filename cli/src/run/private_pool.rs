//! The pool that `telewarp run` starts for itself, on loopback, when none is named.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use telewarp_node::{Config, Node, Runtime};
use telewarp_protocol::control::{Grant, NodeGrant, Request, SessionId};
use telewarp_protocol::credentials::{DeviceShare, Identity, Terms, TicketSigner};
use telewarp_protocol::quic::Dialer;
use telewarp_protocol::session::Session;
use telewarp_translator::cache::Cache;

use crate::install::Install;

/// One node, in this process.
pub struct PrivatePool(Arc<Node>);

impl PrivatePool {
    /// Starts the pool, and opens its one session.
    pub async fn start(
        install: &Install,
        dialer: &Dialer,
        request: Request,
    ) -> Result<(Self, Session)> {
        let node = start_node(install, request.gpus).await?;
        let (found, wanted) = (node.devices().len(), request.gpus as usize);
        ensure!(
            found >= wanted,
            "{wanted} GPUs were asked for, and this machine has {found}"
        );
        let mut devices = Vec::new();
        for (index, device) in (0..request.gpus).zip(node.devices()) {
            let (all, wanted) = (device.memory_bytes, request.memory_bytes);
            let memory_bytes = wanted.unwrap_or(all);
            ensure!(
                memory_bytes <= all,
                "--memory is over the {all} bytes that a GPU has"
            );
            devices.push(DeviceShare {
                index,
                memory_bytes,
            });
        }
        let signer = TicketSigner::new(&Identity::generate())?;
        tokio::spawn(node.clone().serve(signer.key()));
        let terms = Terms {
            session: SessionId(1),
            tenant: "private".into(),
            node: node.fingerprint(),
            devices,
            expires: u64::MAX,
        };
        let grant = Grant {
            session: terms.session,
            nodes: vec![NodeGrant {
                address: node.address().to_string(),
                fingerprint: node.fingerprint(),
                ticket: signer.sign(&terms),
            }],
        };
        Ok((Self(node), Session::claim(dialer, grant).await?))
    }

    /// Returns when no worker is left.
    pub async fn stop(self) {
        self.0.stop().await;
    }
}

/// Starts a node on this machine's AMD GPUs, or else on the emulator.
async fn start_node(install: &Install, gpus: u32) -> Result<Arc<Node>> {
    let worker = install.worker()?;
    let config = |runtime| Config {
        worker: worker.clone(),
        runtime,
        translator: install.translator(Cache::default_dir()),
        listen: (Ipv4Addr::LOCALHOST, 0).into(),
        worker_ports: 0..=0,
    };
    let why = match Runtime::rocm() {
        Ok(rocm) => match Node::start(config(rocm)).await {
            Ok(node) => return Ok(node),
            Err(failure) => failure.message,
        },
        Err(_) => "no pool is set and ROCm is not installed".into(),
    };
    eprintln!("telewarp: running on the MI300X emulator, far slower than a GPU ({why})");
    let emulator = Runtime::emulator(install.emulator()?, gpus, "private");
    Ok(Node::start(config(emulator)).await?)
}
