//! Going through the kernels of a file, for `translate` and `check`.
//!
//! A library can hold gigabytes of PTX, so modules are decompressed one at a time, and each one's
//! kernels are worked on with all cores.

mod progress;
mod variant;

use std::fs::File;
use std::io::Read;
use std::ops::Deref;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

use anyhow::{Context, Result, ensure};
use telewarp_ptx::image::{self, Embedded};
use telewarp_ptx::{ImageError, Module, limits};
use telewarp_translator::STACK_BYTES;

pub use self::progress::Progress;
pub use self::variant::Variant;

/// The contents of a file.
pub struct Input(Box<dyn Deref<Target = [u8]>>);

impl Input {
    /// Maps a file, since a library can have gigabytes of which few are read. Pipes are read whole.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file = File::open(path)?;
            // SAFETY: the map is private and read-only. Like any linker, we rely on nobody's
            // truncating or rewriting an input while we run.
            if let Ok(map) = unsafe { memmap2::Mmap::map(&file) }
                && !map.is_empty()
            {
                return Ok(Self(Box::new(map)));
            }
            let (mut bytes, limit) = (Vec::new(), limits::MODULE_BYTES);
            file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
            ensure!(
                bytes.len() <= limit,
                "a stream may have {limit} bytes at most"
            );
            Ok(Self(Box::new(bytes)))
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Its modules, or for each that cannot be read, why. Those with no code at all are left out.
    pub fn modules<'a>(
        &'a self,
        progress: &'a Progress,
    ) -> Result<impl Iterator<Item = Result<Found, String>> + 'a, ImageError> {
        let all = image::modules(self.bytes())?;
        progress.expect_modules(all.len());
        Ok((all.into_iter().enumerate()).flat_map(|(index, embedded)| {
            progress.begin_module(index);
            read_module(&embedded)
        }))
    }
}

/// A module of a file.
pub struct Found {
    pub module: Module,
    /// Where it is, to go in front of a message. It is empty if the file is just this module.
    pub place: String,
}

fn read_module(embedded: &Embedded<'_>) -> Vec<Result<Found, String>> {
    let place = match embedded.offset() {
        0 => String::new(),
        offset => format!("the module at byte {offset}: "),
    };
    let linked = match embedded.linked() {
        Ok(linked) => linked,
        Err(ImageError::NoPtx { is_empty: true, .. }) => return Vec::new(),
        Err(error) => return vec![Err(error.to_string())],
    };
    let found = match Module::read(linked.ptx) {
        Ok(module) => Ok(Found { module, place }),
        Err(error) => Err(format!("{place}{error}")),
    };
    let left_out = linked.left_out.iter().map(|error| Err(error.to_string()));
    left_out.chain([found]).collect()
}

/// Maps the kernels of one module on all cores, and keeps their order.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    progress: &Progress,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let claim = || {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let result = work(items.get(index)?);
            progress.finish_one_of(items.len());
            Some((index, result))
        };
        std::iter::from_fn(claim).collect::<Vec<_>>()
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut results: Vec<_> = thread::scope(|scope| {
        let start = |_| {
            let thread = thread::Builder::new().stack_size(STACK_BYTES);
            thread
                .spawn_scoped(scope, worker)
                .expect("a thread can be started")
        };
        let workers: Vec<_> = (0..cores.min(items.len())).map(start).collect();
        let joined = workers.into_iter().map(|worker| worker.join());
        joined
            .flat_map(|done| done.unwrap_or_else(|cause| panic::resume_unwind(cause)))
            .collect()
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
