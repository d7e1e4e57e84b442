//! Translated kernels on disk, one file each.
//!
//! A file is named by a hash of all that its translation depends on, so none is ever stale. It
//! appears by a rename and carries a checksum, so any number of processes share a folder without
//! locks, and a damaged file is a miss. The cache only saves time: no fault of the disk is an error.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use telewarp_ptx::Module;

use crate::{Options, Result, Toolchain, Translation};

/// The size to which a cache is trimmed, unless [`Cache::with_capacity`] says otherwise.
pub const DEFAULT_CAPACITY: u64 = 4 << 30;

/// An entry is this, a checksum of its key and the rest, a line of JSON, and the code object.
const MAGIC: &[u8] = b"telewarp kernel 1\n";
const ENTRY_SUFFIX: &str = ".kernel";
const PARTIAL_PREFIX: &str = ".partial-kernel-";

/// A partial file this old was left by a writer that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// Trimming lists the folder, so a writer does it first, and then only after each such fraction of
/// the capacity. That is how far it can overshoot.
const TRIMS_PER_CAPACITY: u64 = 16;

/// Where a translation came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// From the disk.
    Hit,
    /// From the translator.
    Miss,
}

/// Stands for a module's text when a kernel is looked up, so that a hit needs no copy of the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub [u8; blake3::OUT_LEN]);

impl Digest {
    /// The digest of `ptx`.
    pub fn of(ptx: &[u8]) -> Self {
        Self(blake3::hash(ptx).into())
    }
}

/// A folder of translated kernels.
#[derive(Debug)]
pub struct Cache {
    folder: PathBuf,
    capacity: u64,
    bytes_until_trim: AtomicU64,
}

impl Cache {
    /// The cache in `folder`, which is made when it is first written to.
    pub fn open(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            capacity: DEFAULT_CAPACITY,
            bytes_until_trim: 0.into(),
        }
    }

    /// The same cache, trimmed to `capacity` bytes by dropping the least recently used kernels.
    pub fn with_capacity(self, capacity: u64) -> Self {
        Self { capacity, ..self }
    }

    /// `$TELEWARP_CACHE`, or `telewarp/kernels` under `$XDG_CACHE_HOME` or `~/.cache`. A user with
    /// no home gets a temporary folder.
    pub fn default_dir() -> PathBuf {
        let path = |name| {
            std::env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        path("TELEWARP_CACHE").unwrap_or_else(|| {
            let caches = (path("XDG_CACHE_HOME").filter(|folder| folder.is_absolute()))
                .or_else(|| Some(std::env::home_dir()?.join(".cache")))
                .unwrap_or_else(|| std::env::temp_dir().join(format!("cache-{}", user())));
            caches.join("telewarp/kernels")
        })
    }

    /// One kernel of the module with this digest, if it was translated before.
    pub fn get(
        &self,
        ptx: Digest,
        kernel: &str,
        options: &Options,
        toolchain: &Toolchain,
    ) -> Option<Translation> {
        self.load(Key::from_digest(ptx, kernel, options, toolchain.version()))
    }

    /// Translates one kernel of `ptx`, unless that was done before. A hit does not parse `ptx`.
    pub fn get_or_translate(
        &self,
        ptx: &[u8],
        kernel: &str,
        options: &Options,
        toolchain: &Toolchain,
    ) -> Result<(Translation, Outcome)> {
        self.get_or_else(Key::new(ptx, kernel, options, toolchain.version()), || {
            crate::translate(&Module::read(ptx)?, kernel, options, toolchain)
        })
    }

    fn get_or_else(
        &self,
        key: Key,
        translate: impl FnOnce() -> Result<Translation>,
    ) -> Result<(Translation, Outcome)> {
        if let Some(translation) = self.load(key) {
            return Ok((translation, Outcome::Hit));
        }
        let translation = translate()?;
        // A full or read-only disk costs the next run its time, and this one nothing.
        self.store(key, &translation).ok();
        Ok((translation, Outcome::Miss))
    }

    fn path(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{}{ENTRY_SUFFIX}", key.0))
    }

    fn load(&self, key: Key) -> Option<Translation> {
        let mut file = File::open(self.path(key)).ok()?;
        let metadata = file.metadata().ok()?;
        // The checksum shows damage, not forgery, and this is code that we will run.
        if metadata.uid() != user() || metadata.len() > self.capacity {
            return None;
        }
        let mut entry = Vec::new();
        file.read_to_end(&mut entry).ok()?;
        let (checksum, body) = entry.strip_prefix(MAGIC)?.split_first_chunk()?;
        if key.checksum(body) != *checksum {
            return None;
        }
        let (info, code_object) = body.split_at(body.iter().position(|&byte| byte == b'\n')? + 1);
        // Eviction goes by this time, because many file systems keep no time of access.
        file.set_modified(SystemTime::now()).ok();
        Some(Translation {
            info: serde_json::from_slice(info).ok()?,
            code_object: code_object.into(),
        })
    }

    fn store(&self, key: Key, translation: &Translation) -> io::Result<()> {
        let info = serde_json::to_vec(&translation.info)?;
        let body = [&info[..], b"\n", &translation.code_object].concat();
        let entry = [MAGIC, &key.checksum(&body), &body].concat();
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)?;
        let mut file = tempfile::Builder::new()
            .prefix(PARTIAL_PREFIX)
            .tempfile_in(&self.folder)?;
        file.write_all(&entry)?;
        // By the same clock as a hit: the file system's own is coarser.
        file.as_file().set_modified(SystemTime::now())?;
        file.persist(self.path(key))?;

        let spend = |left: u64| left.checked_sub(entry.len() as u64);
        if self
            .bytes_until_trim
            .try_update(Ordering::Relaxed, Ordering::Relaxed, spend)
            .is_err()
        {
            self.bytes_until_trim
                .store(self.capacity / TRIMS_PER_CAPACITY, Ordering::Relaxed);
            trim(&self.folder, self.capacity)?;
        }
        Ok(())
    }
}

/// Keeps the most recently used entries that fit. Touches no file that is not the cache's own.
fn trim(folder: &Path, capacity: u64) -> io::Result<()> {
    let mut entries = Vec::new();
    // Another process may be trimming too, so any file may be gone at any step.
    for file in fs::read_dir(folder)?.flatten() {
        let (Ok(name), Ok(metadata)) = (file.file_name().into_string(), file.metadata()) else {
            continue;
        };
        let used = metadata.modified()?;
        if name
            .strip_suffix(ENTRY_SUFFIX)
            .is_some_and(|key| blake3::Hash::from_hex(key).is_ok())
        {
            entries.push((used, metadata.len(), file.path()));
        } else if name.starts_with(PARTIAL_PREFIX)
            && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
        {
            fs::remove_file(file.path()).ok();
        }
    }
    entries.sort();
    let mut total = 0;
    for (_, size, path) in entries.iter().rev() {
        total += size;
        if total > capacity {
            fs::remove_file(path).ok();
        }
    }
    Ok(())
}

fn user() -> libc::uid_t {
    // SAFETY: this call takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Key(blake3::Hash);

impl Key {
    fn new(ptx: &[u8], kernel: &str, options: &Options, llvm: &str) -> Self {
        Self::from_digest(Digest::of(ptx), kernel, options, llvm)
    }

    fn from_digest(ptx: Digest, kernel: &str, options: &Options, llvm: &str) -> Self {
        let translator = env!("TELEWARP_TRANSLATOR_FINGERPRINT");
        // `Debug` shows every field, and how it does so can change only with the fingerprint.
        let rest = format!("{:?}", (translator, llvm, kernel, options));
        let mut hasher = blake3::Hasher::new();
        hasher.update(&ptx.0).update(rest.as_bytes());
        Self(hasher.finalize())
    }

    /// Depends on the key, so that an entry under another's name is a miss too.
    fn checksum(self, body: &[u8]) -> [u8; blake3::OUT_LEN] {
        blake3::keyed_hash(self.0.as_bytes(), body).into()
    }
}

#[cfg(test)]
mod tests;
