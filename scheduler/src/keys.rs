//! A pool's keys, and the folder that holds them.
//!
//! A scheduler needs the certificate, its key and the hashes of two tokens. The tokens themselves
//! are written beside them for the operator, who may move them elsewhere.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use pem::{EncodeConfig, LineEnding, Pem};
use serde::{Deserialize, Serialize};
use telewarp_protocol::credentials::{Fingerprint, Identity, Secret, TicketSigner, Token};

use crate::records::Digest;

/// The file in a pool's folder that holds the admin token.
pub const ADMIN_TOKEN_FILE: &str = "admin.token";
/// The file in a pool's folder that holds the first join token.
pub const JOIN_TOKEN_FILE: &str = "join.token";

const MANIFEST_FILE: &str = "pool.json";
const CERTIFICATE_FILE: &str = "pool.crt";
const KEY_FILE: &str = "pool.key";
const CERTIFICATE_TAG: &str = "CERTIFICATE";
const KEY_TAG: &str = "PRIVATE KEY";
const FORMAT: u32 = 1;
const MAX_FILE_BYTES: u64 = 64 << 10;

/// What every scheduler of one pool shares.
#[derive(Clone)]
pub struct Keys {
    pub(crate) identity: Identity,
    pub(crate) admin_token: Digest,
    /// Good until the pool's store says that it has been rotated.
    pub(crate) join_token: Digest,
}

/// The tokens that a pool starts with.
#[derive(Clone, Copy, Debug)]
pub struct Tokens {
    /// Administers the pool, runs programs and joins nodes.
    pub admin: Token,
    /// Only joins nodes.
    pub join: Token,
}

/// Why a pool's folder cannot be made or read.
#[derive(Debug, thiserror::Error)]
pub enum KeysError {
    #[error("{0} already exists, and a pool's keys are never overwritten; choose another folder")]
    Exists(PathBuf),
    #[error("{0} holds no pool's keys; make them with `telewarp init`")]
    Missing(PathBuf),
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, io::Error),
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    #[error("{0} is damaged ({1}); copy it again from where the pool was made")]
    Damaged(PathBuf, String),
    #[error("{0} has format {1}, and this Telewarp reads format {FORMAT}; upgrade it")]
    Newer(PathBuf, u32),
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    admin_token_sha256: Digest,
    join_token_sha256: Digest,
}

impl Keys {
    /// The keys of a new pool, in memory only.
    pub fn generate() -> (Self, Tokens) {
        let identity = Identity::generate();
        let token = || Token {
            pool: identity.fingerprint(),
            secret: Secret::random(),
        };
        let (admin, join) = (token(), token());
        let keys = Self {
            identity,
            admin_token: Digest::of(&admin.secret),
            join_token: Digest::of(&join.secret),
        };
        (keys, Tokens { admin, join })
    }

    /// Makes the keys of a new pool in `folder`, which only this user can read.
    pub fn create(folder: &Path) -> Result<(Self, Tokens), KeysError> {
        let (keys, tokens) = Self::generate();
        let manifest = Manifest {
            format: FORMAT,
            admin_token_sha256: keys.admin_token,
            join_token_sha256: keys.join_token,
        };
        let manifest = serde_json::to_string_pretty(&manifest).expect("it has only plain fields");
        let armour = |tag, der: &[u8]| {
            let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
            pem::encode_config(&Pem::new(tag, der), config)
        };
        let Identity { certificate, key } = &keys.identity;
        // The manifest is last, so a folder that has one is complete.
        let files = [
            (KEY_FILE, armour(KEY_TAG, key)),
            (CERTIFICATE_FILE, armour(CERTIFICATE_TAG, certificate)),
            (ADMIN_TOKEN_FILE, tokens.admin.reveal() + "\n"),
            (JOIN_TOKEN_FILE, tokens.join.reveal() + "\n"),
            (MANIFEST_FILE, manifest + "\n"),
        ];
        let files = files.map(|(name, text)| (folder.join(name), text));
        if let Some((path, _)) = files.iter().find(|f| f.0.symlink_metadata().is_ok()) {
            return Err(KeysError::Exists(path.clone()));
        }
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.map_err(|error| KeysError::Write(folder.to_owned(), error))?;
        for (index, (path, text)) in files.iter().enumerate() {
            if let Err(error) = write_new(path, text) {
                // Half a folder is of no use, and would stand in the way of the next attempt.
                let is_ours = error.kind() != io::ErrorKind::AlreadyExists;
                for (path, _) in &files[..index + usize::from(is_ours)] {
                    drop(fs::remove_file(path));
                }
                return Err(KeysError::Write(path.clone(), error));
            }
        }
        Ok((keys, tokens))
    }

    /// Reads what [`Keys::create`] wrote. The token files are not needed.
    pub fn load(folder: &Path) -> Result<Self, KeysError> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let path = folder.join(MANIFEST_FILE);
        let text = read(&path).map_err(|error| match error {
            KeysError::Read(_, cause) if cause.kind() == io::ErrorKind::NotFound => {
                KeysError::Missing(folder.to_owned())
            }
            other => other,
        })?;
        let Header { format } = serde_json::from_str(&text).map_err(damaged(&path))?;
        if format > FORMAT {
            return Err(KeysError::Newer(path, format));
        }
        let manifest: Manifest = serde_json::from_str(&text).map_err(damaged(&path))?;
        let (certificate, key) = (folder.join(CERTIFICATE_FILE), folder.join(KEY_FILE));
        let identity = Identity {
            certificate: read_pem(&certificate, CERTIFICATE_TAG)?,
            key: read_pem(&key, KEY_TAG)?,
        };
        let public = TicketSigner::new(&identity).map_err(damaged(&key))?.key().0;
        if !(identity.certificate.windows(public.len())).any(|bytes| bytes == public) {
            return Err(damaged(&key)("it is not the key of the certificate"));
        }
        Ok(Self {
            identity,
            admin_token: manifest.admin_token_sha256,
            join_token: manifest.join_token_sha256,
        })
    }

    /// What clients know the pool by.
    pub fn fingerprint(&self) -> Fingerprint {
        self.identity.fingerprint()
    }
}

impl Tokens {
    /// Reads the token files that [`Keys::create`] wrote.
    pub fn load(folder: &Path) -> Result<Self, KeysError> {
        let token = |name| {
            let path = folder.join(name);
            read(&path)?.parse().map_err(damaged(&path))
        };
        Ok(Self {
            admin: token(ADMIN_TOKEN_FILE)?,
            join: token(JOIN_TOKEN_FILE)?,
        })
    }
}

fn damaged<E: ToString>(path: &Path) -> impl FnOnce(E) -> KeysError {
    move |why| KeysError::Damaged(path.to_owned(), why.to_string())
}

fn write_new(path: &Path, text: &str) -> io::Result<()> {
    let mut options = OpenOptions::new();
    let mut file = (options.write(true).create_new(true).mode(0o600)).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

/// A file's text, without what editors add around it.
fn read(path: &Path) -> Result<String, KeysError> {
    let mut text = String::new();
    let file = fs::File::open(path);
    let read = file.and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text));
    read.map_err(|error| KeysError::Read(path.to_owned(), error))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

fn read_pem(path: &Path, tag: &str) -> Result<Vec<u8>, KeysError> {
    let block = pem::parse(read(path)?).map_err(damaged(path))?;
    if block.tag() != tag {
        return Err(damaged(path)(format!("it holds no {tag}")));
    }
    Ok(block.into_contents())
}
