//! Options that several commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use telewarp_protocol::environment::trim;
use telewarp_protocol::quic::Dialer;
use telewarp_protocol::schedulers::Pool;
use telewarp_scheduler::admin::Admin;

use crate::settings::read_text;
use crate::values;

#[derive(clap::Args)]
pub struct PoolOptions {
    /// The pool's schedulers, as HOST[:PORT],... [env: TELEWARP_POOL]
    #[arg(
        long,
        global = true,
        value_name = "ADDRESSES",
        help_heading = "Settings"
    )]
    pool: Vec<String>,

    #[arg(long, global = true, hide = true)]
    token: Option<String>,

    /// A file that holds the token, in place of TELEWARP_TOKEN
    #[arg(long, global = true, value_name = "FILE", help_heading = "Settings")]
    token_file: Option<PathBuf>,
}

impl PoolOptions {
    /// The pool, if one is named.
    pub fn named(&self) -> Result<Option<Pool>> {
        if self.pool.is_empty() {
            return Ok(None);
        }
        let token = secret(&self.token, &self.token_file)?.unwrap_or_default();
        Ok(Some(Pool::new(&self.pool.join(","), &token)?))
    }

    pub fn required(&self) -> Result<Pool> {
        self.named()?.context(
            "no pool is set; name its schedulers in TELEWARP_POOL or with --pool, or start one \
             with `telewarp up`",
        )
    }

    pub fn admin(&self) -> Result<Admin> {
        Ok(Admin::new(self.required()?, Dialer::default()))
    }
}

/// A secret that is given either as it is or in a file.
pub fn secret(text: &Option<String>, file: &Option<PathBuf>) -> Result<Option<String>> {
    let Some(file) = file else {
        return Ok(text.clone());
    };
    let text = read_text(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(Some(trim(&text).into()))
}

#[derive(clap::Args)]
pub struct CacheOption {
    /// Where this machine's GPUs keep translated kernels [default: ~/.cache/telewarp/kernels]
    #[arg(long, value_name = "DIR", help_heading = "Settings")]
    cache: Option<PathBuf>,
}

impl CacheOption {
    pub fn folder(&self) -> Option<&Path> {
        self.cache.as_deref()
    }
}

/// The caches of a command that may start a node.
#[derive(clap::Args)]
pub struct NodeCaches {
    #[command(flatten)]
    pub place: CacheOption,

    /// The disk space for large uploads, so that they are sent only once; 0 keeps none
    /// [default: 32GiB for `node`, else 4GiB]
    #[arg(long, value_name = "SIZE", help_heading = "Settings")]
    #[arg(value_parser = values::size_or_zero)]
    upload_cache: Option<u64>,
}

impl NodeCaches {
    /// The upload cache's size on a server.
    pub fn server_upload_bytes(&self) -> u64 {
        self.upload_cache.unwrap_or(32 << 30)
    }

    /// Its size in a pool on the user's own machine.
    pub fn local_upload_bytes(&self) -> u64 {
        self.upload_cache.unwrap_or(4 << 30)
    }
}

#[derive(clap::Args)]
pub struct Lifetime {
    /// How long the new token is good for, such as 12h or 30d [default: for ever]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub expires: Option<Duration>,
}
