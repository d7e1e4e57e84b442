//! One cache for each tenant, of translations or of uploads, within one bound for them all.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use parking_lot::Mutex;
use telewarp_translator::cache::Cache;

const FOLDER_PREFIX: &str = "tenant-";

/// Trimming lists every folder, so it is done first, and then after each such part of the bound.
pub(crate) const TRIMS_PER_CAPACITY: u64 = 16;

/// A folder of tenants' caches.
pub(crate) struct Caches {
    folder: PathBuf,
    capacity: u64,
    bytes_until_trim: Mutex<u64>,
}

impl Caches {
    pub fn new(folder: PathBuf, capacity: u64) -> Self {
        Self {
            folder,
            capacity,
            bytes_until_trim: Mutex::new(0),
        }
    }

    /// The cache of `tenant`, whose name may be any text.
    pub fn of(&self, tenant: &str) -> Cache {
        Cache::open(self.folder_of(tenant)).with_capacity(self.capacity)
    }

    pub fn folder_of(&self, tenant: &str) -> PathBuf {
        let name = blake3::hash(tenant.as_bytes());
        self.folder.join(format!("{FOLDER_PREFIX}{name}"))
    }

    /// Notes that some cache has grown by about `bytes`.
    pub fn grew(&self, bytes: u64) {
        let mut left = self.bytes_until_trim.lock();
        let spent = left.checked_sub(bytes);
        *left = spent.unwrap_or(self.capacity / TRIMS_PER_CAPACITY);
        drop(left);
        if spent.is_none() {
            self.trim();
        }
    }

    /// Takes the least recently used files from the largest cache, until all fit. So no tenant can
    /// push out one that keeps less than it does.
    fn trim(&self) {
        let folders = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let ours = folders.filter(|f| f.file_name().to_string_lossy().starts_with(FOLDER_PREFIX));
        let mut caches: Vec<_> = ours.map(|folder| Listing::of(folder.path())).collect();
        let mut total: u64 = caches.iter().map(|cache| cache.bytes).sum();
        while total > self.capacity
            && let Some(largest) = caches.iter_mut().max_by_key(|cache| cache.bytes)
            && let Some((_, bytes, path)) = largest.newest_first.pop()
        {
            // Another agent may have been quicker.
            drop(fs::remove_file(path));
            largest.bytes -= bytes;
            total -= bytes;
        }
    }
}

/// The files of one cache.
pub(crate) struct Listing {
    bytes: u64,
    pub newest_first: Vec<(SystemTime, u64, PathBuf)>,
}

impl Listing {
    pub fn of(folder: PathBuf) -> Self {
        let describe = |file: fs::DirEntry| {
            let facts = file.metadata().ok()?;
            Some((facts.modified().ok()?, facts.len(), file.path()))
        };
        let files = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut newest_first: Vec<_> = files.filter_map(describe).collect();
        newest_first.sort_by(|a, b| b.cmp(a));
        Self {
            bytes: newest_first.iter().map(|(_, bytes, _)| bytes).sum(),
            newest_first,
        }
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    #[test]
    fn a_greedy_tenant_pushes_out_only_itself_whatever_its_name() {
        let root = TempDir::new().unwrap();
        let caches = Caches::new(root.path().into(), 1000);
        for (tenant, kernels) in [("modest", 3), ("../greedy", 30)] {
            let folder = caches.folder_of(tenant);
            assert_eq!(folder.parent(), Some(root.path()));
            fs::create_dir(&folder).unwrap();
            for kernel in 0..kernels {
                fs::write(folder.join(kernel.to_string()), [0; 100]).unwrap();
                caches.grew(100);
            }
        }
        let kept = |tenant| Listing::of(caches.folder_of(tenant)).bytes;
        assert_eq!([kept("modest"), kept("../greedy")], [300, 700]);
    }
}
