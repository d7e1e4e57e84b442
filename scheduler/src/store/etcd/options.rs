//! How to reach an etcd cluster.

use std::fmt;
use std::path::{Path, PathBuf};

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};

use crate::store::StoreError;

/// Where a pool's records are in etcd, and how to get in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdOptions {
    /// The members' client addresses: `HOST:PORT`, with or without `http://` or `https://`.
    pub endpoints: Vec<String>,
    /// What this pool's keys start with. A `/` is added if it does not end in one.
    pub prefix: String,
    pub tls: Option<EtcdTls>,
    pub user: Option<EtcdUser>,
}

impl EtcdOptions {
    /// The prefix of a pool that has etcd to itself.
    pub const DEFAULT_PREFIX: &str = "/telewarp/";

    /// Plain connections to `endpoints`, with the default prefix.
    pub fn new(endpoints: Vec<String>) -> Self {
        Self {
            endpoints,
            prefix: Self::DEFAULT_PREFIX.into(),
            tls: None,
            user: None,
        }
    }

    /// The endpoints, each with its scheme.
    pub(super) fn urls(&self) -> Result<Vec<String>, StoreError> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let url = |endpoint: &str| {
            let (given, address) = endpoint.split_once("://").unwrap_or((scheme, endpoint));
            let address = address.trim_end_matches('/');
            let is_whole = address.rsplit_once(':').is_some_and(|(host, port)| {
                !host.is_empty() && !host.contains(['/', ' ', '@']) && port.parse::<u16>().is_ok()
            });
            let fault = match given {
                _ if given == scheme && is_whole => return Ok(format!("{scheme}://{address}")),
                "https" if is_whole => "needs the certificate of etcd's authority",
                "http" if is_whole => "is not https, though TLS options are given",
                _ => "is not of the form [http[s]://]HOST:PORT",
            };
            let why = format!("the etcd endpoint {endpoint:?} {fault}");
            Err(StoreError::Misconfigured(why))
        };
        if self.endpoints.is_empty() {
            return Err(StoreError::Misconfigured(
                "no etcd endpoint is given".into(),
            ));
        }
        self.endpoints.iter().map(|text| url(text.trim())).collect()
    }

    pub(super) fn for_client(&self) -> Result<ConnectOptions, StoreError> {
        // A member with no leader then refuses calls and ends watches, rather than stay silent.
        let mut options = ConnectOptions::new().with_require_leader(true);
        if let Some(EtcdUser { name, password }) = &self.user {
            options = (options.with_user(name, password)).with_auto_token_refresh(true);
        }
        if let Some(EtcdTls { ca, identity }) = &self.tls {
            let ca = Certificate::from_pem(read_pem(ca, "CERTIFICATE")?);
            let mut tls = TlsOptions::new().ca_certificate(ca);
            if let Some((certificate, key)) = identity {
                let certificate = read_pem(certificate, "CERTIFICATE")?;
                let key = read_pem(key, "PRIVATE KEY")?;
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            options = options.with_tls(tls);
        }
        Ok(options)
    }
}

/// Reads a file that must have a PEM section whose label ends in `label`.
fn read_pem(path: &Path, label: &str) -> Result<String, StoreError> {
    let fault = match std::fs::read_to_string(path) {
        Ok(text) if text.contains(&format!("{label}-----")) => {
            return Ok(text.trim_start_matches('\u{feff}').into());
        }
        Ok(_) => format!("it holds no {} in PEM form", label.to_lowercase()),
        Err(error) => error.to_string(),
    };
    let why = format!("cannot read {}: {fault}", path.display());
    Err(StoreError::Misconfigured(why))
}

/// PEM files for TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdTls {
    /// The authority that signed the members' certificates.
    pub ca: PathBuf,
    /// This client's certificate and its key, if etcd asks for one.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// One of etcd's users.
#[derive(Clone, PartialEq, Eq)]
pub struct EtcdUser {
    pub name: String,
    pub password: String,
}

impl fmt::Debug for EtcdUser {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut user = formatter.debug_struct("EtcdUser");
        user.field("name", &self.name).finish_non_exhaustive()
    }
}
