//! A pool that lasts as long as this process: new keys, and a scheduler on loopback and in memory.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use telewarp_protocol::credentials::Token;
use telewarp_scheduler::store::Store;
use telewarp_scheduler::{Keys, Scheduler, Tokens};

pub struct LocalPool {
    scheduler: Scheduler,
    tokens: Tokens,
}

impl LocalPool {
    pub async fn start() -> Result<Self> {
        let (keys, tokens) = Keys::generate();
        let any_port = (Ipv4Addr::LOCALHOST, 0).into();
        let scheduler = Scheduler::start(any_port, keys, Store::in_memory()).await?;
        Ok(Self { scheduler, tokens })
    }

    pub fn address(&self) -> String {
        self.scheduler.address().to_string()
    }

    /// Serves the status page and the metrics, and returns the page's URL.
    pub async fn serve_http(&mut self, listen: SocketAddr) -> Result<String> {
        let address = self.scheduler.serve_http(listen, None).await?;
        Ok(format!("http://{address}/"))
    }

    pub fn admin_token(&self) -> Token {
        self.tokens.admin
    }

    pub fn join_token(&self) -> Token {
        self.tokens.join
    }

    pub async fn stop(self) {
        self.scheduler.stop().await;
    }
}
