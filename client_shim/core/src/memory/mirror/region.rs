//! A stretch of host memory with a device address, and its mirror on each node.
//!
//! Each mirror has a *twin* here, with what the node is known to have. The host's changes are the
//! bytes that differ from it. A node's changes go to the host's memory and to that node's twin, so
//! every other node takes them for the host's.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use telewarp_protocol::command::{ForgetMirror, MapMemory, Patch, UnmapMemory, WatchMirror};

use super::tracker;
use crate::context::Context;
use crate::host::{PAGE, Pages, Pointer};
use crate::memory::slabs::DeviceHeap;
use crate::memory::space;
use crate::{Address, Error, Result, Worker};

/// A mirror that has missed more stretches than this is compared whole.
const MOST_NOTES: usize = 1 << 16;

/// Memory that is exposed, and mirrored, as one.
pub(in crate::memory) struct Region {
    /// The device address of its first byte.
    pub start: Address,
    /// The host's address of the same.
    pub host: Pointer,
    bytes: u64,
    /// How much, from the start, has ever been given to the program.
    used: AtomicU64,
    /// Whether kernels' changes come back.
    is_writable: bool,
    /// Whether Linux reports which pages are written. If not, all are compared each time.
    is_tracked: AtomicBool,
    addresses: Arc<Addresses>,
    /// The network thread takes this, so no link is used while it is held.
    mirrors: Mutex<Vec<Mirror>>,
    /// Held while a mirror is made or all are freed. Says whether they have been.
    is_retired: Mutex<bool>,
}

/// Whole granules, which are given back once no node has memory at them.
struct Addresses(Range<Address>);

impl Drop for Addresses {
    fn drop(&mut self) {
        space::give(self.0.clone());
    }
}

struct Mirror {
    worker: Weak<Worker>,
    device: u32,
    twin: Pages,
    /// How much of it the worker has been told to watch.
    watched: u64,
    /// The offsets that the host may have written since they were last compared.
    written: Vec<Range<u64>>,
}

impl Region {
    /// New memory, at the same address on the host and on devices.
    pub fn allocate(bytes: u64) -> Result<Self> {
        let addresses = Addresses(space::take(bytes, 0, None)?);
        let start = addresses.0.start;
        let bytes = bytes.next_multiple_of(PAGE as u64);
        let host = tracker::map_at(start..start.offset(bytes))?;
        Ok(Self::new(addresses, start, host, bytes, true))
    }

    /// The program's own memory, under a device address with the same offset in its page.
    pub fn adopt(host: Pointer, bytes: u64, is_writable: bool) -> Result<Self> {
        let offset = host.address().0 % PAGE as u64;
        let addresses = Addresses(space::take(offset.saturating_add(bytes), 0, None)?);
        let start = addresses.0.start.offset(offset);
        Ok(Self::new(addresses, start, host, bytes, is_writable))
    }

    fn new(all: Addresses, start: Address, host: Pointer, bytes: u64, is_writable: bool) -> Self {
        Self {
            start,
            host,
            bytes,
            used: AtomicU64::new(0),
            is_writable,
            is_tracked: AtomicBool::new(false),
            addresses: Arc::new(all),
            mirrors: Mutex::default(),
            is_retired: Mutex::new(false),
        }
    }

    pub(super) fn end(&self) -> Address {
        self.start.offset(self.bytes)
    }

    /// Whether a device address is in it, or just past it as the end of an array is.
    pub(super) fn holds(&self, address: Address) -> bool {
        (self.start..=self.end()).contains(&address) && self.addresses.0.contains(&address)
    }

    /// Notes that the program has been given memory up to an address.
    pub fn use_until(&self, end: Address) {
        self.used.fetch_max(end.0 - self.start.0, Ordering::AcqRel);
    }

    /// Gives it a mirror on a context's node, unless it has one.
    pub fn place(&self, context: &Context) -> Result {
        let worker = &context.worker;
        let is_placed = || self.with_mirror(Arc::as_ptr(worker), |_| ()).is_some();
        if is_placed() {
            return Ok(());
        }
        let is_retired = self.is_retired.lock();
        if *is_retired || is_placed() {
            return Ok(());
        }
        let (Range { start, end }, device) = (self.addresses.0.clone(), context.device.index);
        let twin = Pages::new(self.bytes as usize)?;
        super::listen(worker);
        let request = MapMemory {
            device,
            address: start,
            bytes: end.0 - start.0,
        };
        DeviceHeap::of(context).insisting(|| worker.call(&request))?;
        let mut mirrors = self.mirrors.lock();
        // The program's own memory may be shared with others, whose writes Linux would not report.
        if mirrors.is_empty() && !self.is_adopted() {
            let is_tracked = tracker::track(self.start..self.end());
            self.is_tracked.store(is_tracked, Ordering::Relaxed);
        }
        mirrors.retain(|mirror| mirror.worker.strong_count() > 0);
        mirrors.push(Mirror {
            worker: Arc::downgrade(worker),
            device,
            twin,
            watched: 0,
            written: Vec::new(),
        });
        Ok(())
    }

    fn with_mirror<T>(&self, on: *const Worker, work: impl FnOnce(&mut Mirror) -> T) -> Option<T> {
        let mut mirrors = self.mirrors.lock();
        let found = mirrors.iter_mut().find(|it| it.worker.as_ptr() == on);
        found.map(work)
    }

    /// Notes that the host has written pages, of which some are in it.
    pub(super) fn note(&self, pages: &Range<Address>) {
        let offset = |address: Address| address.0.saturating_sub(self.start.0);
        for Mirror { written, .. } in &mut *self.mirrors.lock() {
            written.push(offset(pages.start)..offset(pages.end));
            if written.len() > MOST_NOTES {
                written.clear();
                written.push(0..self.bytes);
            }
        }
    }

    /// Has it compared whole from now on.
    pub(super) fn distrust_tracker(&self) {
        self.is_tracked.store(false, Ordering::Relaxed);
    }

    fn is_adopted(&self) -> bool {
        self.host.address() != self.start
    }

    /// Whether the program has unmapped it while it is registered, which NVIDIA's driver survives.
    fn is_gone(&self) -> bool {
        let ends = [self.host, self.host.offset(self.bytes - 1)];
        self.is_adopted() && ends.iter().any(|end| end.readable(1).is_empty())
    }

    /// Sends the host's changes to its mirror on a node.
    pub(super) fn publish(&self, worker: &Worker) -> Result {
        if self.is_gone() {
            return Ok(());
        }
        let bytes = self.used.load(Ordering::Acquire);
        let news = self.with_mirror(worker, |mirror| {
            let watched = std::mem::replace(&mut mirror.watched, bytes);
            (mirror.device, watched, std::mem::take(&mut mirror.written))
        });
        let Some((device, watched, mut suspects)) = news else {
            return Ok(());
        };
        if watched < bytes {
            worker.send(&WatchMirror {
                device,
                address: self.start,
                bytes,
            })?;
        }
        let is_tracked = self.is_tracked.load(Ordering::Relaxed);
        suspects.push(if is_tracked { watched } else { 0 }..bytes);
        for suspect in suspects {
            let end = suspect.end.min(bytes);
            for start in (suspect.start..end).step_by(Patch::WINDOW_BYTES) {
                let length = Patch::WINDOW_BYTES.min((end - start) as usize);
                let patch = self.with_mirror(worker, |mirror| self.compare(mirror, start, length));
                if let Some((patch, contents)) = patch.flatten() {
                    // Pointers are aligned in memory, and a registered start need not be.
                    let skipped = patch.address.0.wrapping_neg() as usize % size_of::<u64>();
                    super::expose(contents.get(skipped..).unwrap_or_default());
                    worker.send(&patch)?;
                }
            }
        }
        Ok(())
    }

    /// The changes in one window, and all of its contents.
    fn compare(&self, mirror: &Mirror, offset: u64, length: usize) -> Option<(Patch, Vec<u8>)> {
        let (host, mut twin) = (self.host.offset(offset), mirror.twin.start().offset(offset));
        if host.bytes(length) == twin.bytes(length) {
            return None;
        }
        // A copy, since other threads may go on writing.
        let contents = host.bytes(length).to_vec();
        let address = self.start.offset(offset);
        Patch::between(address, twin.bytes_mut(length), &contents).zip(Some(contents))
    }

    /// Takes in a node's changes, and says whether they were within its mirror.
    pub(super) fn receive(&self, from: &Weak<Worker>, patch: &Patch) -> bool {
        let offset = patch.address.0 - self.start.0;
        let apply = |mirror: &mut Mirror| {
            let extent = patch.extent();
            let extent = extent.filter(|extent| offset + extent.end as u64 <= mirror.watched);
            let extent = extent.ok_or(Error::InvalidValue)?;
            if self.is_writable && !self.is_gone() {
                for copy in [self.host, mirror.twin.start()] {
                    patch.apply(copy.offset(offset).bytes_mut(extent.end));
                }
            }
            Ok(())
        };
        (self.with_mirror(from.as_ptr(), apply)).is_none_or(|outcome: Result| outcome.is_ok())
    }

    /// Frees its mirrors. Nothing reads or writes the host's memory after this.
    pub(super) fn retire(&self) {
        let mut is_retired = self.is_retired.lock();
        *is_retired = true;
        let mirrors = std::mem::take(&mut *self.mirrors.lock());
        for mirror in mirrors {
            let Some(worker) = mirror.worker.upgrade() else {
                continue;
            };
            // A dead worker has freed everything.
            if mirror.watched > 0 {
                let address = self.start;
                let _ = worker.link().send(&ForgetMirror { address });
            }
            let (address, taken) = (self.addresses.0.start, self.addresses.clone());
            let pending = (taken, worker.slabs.unmapping(mirror.device));
            let _ = (worker.link()).request(&UnmapMemory { address }, move |_| drop(pending));
        }
    }
}
