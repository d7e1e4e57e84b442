//! What a program says about its use of managed memory.
//!
//! Every node that runs kernels has all of it, so advice is checked and remembered, and changes
//! nothing. A prefetch to a device sends the host's changes ahead of the next launch.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::{ATTACH_GLOBAL, ATTACH_HOST, ATTACH_SINGLE, Block};
use crate::host::{PAGE, Pointer};
use crate::memory::{Allocation, Kind, mirror};
use crate::stream::Stream;
use crate::{Error, Result, driver};

/// `CU_DEVICE_CPU` and `CU_DEVICE_INVALID`.
const CPU: i32 = -1;
pub const NO_DEVICE: i32 = -2;

/// `CUmemLocation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Location {
    kind: i32,
    id: i32,
}

impl Location {
    const DEVICE: i32 = 1;
    const HOST: i32 = 2;
    const HOST_NUMA: i32 = 3;
    const HOST_NUMA_CURRENT: i32 = 4;
    const NONE: Self = Self {
        kind: 0,
        id: NO_DEVICE,
    };

    /// A device, or the host, as the calls before CUDA 12.2 name them.
    pub fn of_device(id: i32) -> Self {
        let kind = if id == CPU { Self::HOST } else { Self::DEVICE };
        Self { kind, id }
    }

    fn device(self) -> i32 {
        match self.kind {
            Self::HOST | Self::HOST_NUMA => CPU,
            _ => self.id,
        }
    }

    fn checked(self) -> Result<Self> {
        let devices = 0..driver()?.devices().len() as i32;
        match self.kind {
            Self::DEVICE if devices.contains(&self.id) => Ok(self),
            Self::DEVICE => Err(Error::InvalidDevice),
            Self::HOST | Self::HOST_NUMA_CURRENT => Ok(Self::of_device(CPU)),
            Self::HOST_NUMA if self.id >= 0 => Ok(self),
            _ => Err(Error::InvalidValue),
        }
    }
}

#[derive(Clone, Default)]
struct Advice {
    is_read_mostly: bool,
    preferred: Option<Location>,
    prefetched: Option<Location>,
    accessed_by: BTreeSet<i32>,
}

/// The advice from each offset in a block to the next. Before the first there is none.
#[derive(Default)]
pub(super) struct Advised(BTreeMap<u64, Advice>);

impl Advised {
    fn at(&self, offset: u64) -> Advice {
        let before = self.0.range(..=offset).next_back();
        before.map(|entry| entry.1.clone()).unwrap_or_default()
    }
}

/// Whole pages of one block of managed memory.
pub struct Managed {
    block: Arc<Block>,
    offsets: Range<u64>,
}

impl Managed {
    /// The pages that hold `bytes` at `start`.
    pub fn at(start: Pointer, bytes: u64) -> Result<Self> {
        let (start, page) = (start.address(), PAGE as u64);
        let fits = |found: &Arc<Allocation>| found.is_managed() && found.covers(start, bytes);
        let found = Allocation::at(start)?.filter(|found| bytes > 0 && fits(found));
        let block = found.and_then(|found| found.block.clone());
        let block = block.ok_or(Error::InvalidValue)?;
        let offset = start.0 - block.start.0;
        let offsets = offset - offset % page..(offset + bytes).next_multiple_of(page);
        Ok(Self { block, offsets })
    }

    fn change(&self, change: impl Fn(&mut Advice)) {
        let mut advised = self.block.advised.lock();
        for edge in [self.offsets.start, self.offsets.end] {
            let advice = advised.at(edge);
            advised.0.insert(edge, advice);
        }
        (advised.0.range_mut(self.offsets.clone())).for_each(|entry| change(entry.1));
    }

    /// Takes a `CUmem_advise`. Only those that are about a location check it.
    pub fn advise(&self, advice: u32, location: Location) -> Result {
        match advice {
            1 | 2 => self.change(|it| it.is_read_mostly = advice == 1),
            3 | 4 => {
                let preferred = (advice == 3).then(|| location.checked()).transpose()?;
                self.change(|it| it.preferred = preferred);
            }
            5 | 6 if matches!(location.kind, Location::DEVICE | Location::HOST) => {
                let device = location.checked()?.device();
                self.change(|it| match advice {
                    5 => _ = it.accessed_by.insert(device),
                    _ => _ = it.accessed_by.remove(&device),
                });
            }
            _ => return Err(Error::InvalidValue),
        }
        Ok(())
    }

    /// The value of a `CUmem_range_attribute`, for a program that has room for so many numbers.
    pub fn attribute(&self, attribute: u32, room: usize) -> Result<Vec<i32>> {
        let advised = self.block.advised.lock();
        let mut all = advised.at(self.offsets.start);
        for (_, part) in advised.0.range(self.offsets.clone()) {
            all.is_read_mostly &= part.is_read_mostly;
            all.preferred = all.preferred.filter(|&it| Some(it) == part.preferred);
            all.prefetched = all.prefetched.filter(|&it| Some(it) == part.prefetched);
            all.accessed_by.retain(|it| part.accessed_by.contains(it));
        }
        let [preferred, prefetched] =
            [all.preferred, all.prefetched].map(|it| it.unwrap_or(Location::NONE));
        Ok(vec![match (attribute, room) {
            (3, 1..) => return Ok(all.accessed_by.into_iter().collect()),
            (1, 1) => all.is_read_mostly.into(),
            (2, 1) => preferred.device(),
            (4, 1) => prefetched.device(),
            (5, 1) => preferred.kind,
            (6, 1) => preferred.id,
            (7, 1) => prefetched.kind,
            (8, 1) => prefetched.id,
            _ => return Err(Error::InvalidValue),
        }])
    }
}

/// Prefetches ranges, or none of them if a location is wrong.
pub fn prefetch(ranges: &[(Managed, Location)], stream: &Stream) -> Result {
    stream.context.worker.check()?;
    let locations = ranges.iter().map(|(_, location)| location.checked());
    let locations = locations.collect::<Result<Vec<_>>>()?;
    for ((range, _), &location) in ranges.iter().zip(&locations) {
        range.change(|it| it.prefetched = Some(location));
    }
    if locations.contains(&Location::of_device(stream.context.device.ordinal.0)) {
        mirror::publish(&stream.context)?;
    }
    Ok(())
}

/// Whether it is any stream but the legacy one, which stands for many.
pub fn is_specific(stream: &Stream) -> bool {
    stream.id() != stream.context.legacy.id
}

/// Checks a program's promise about which streams use an allocation. The host may use its part of
/// managed memory while any kernel runs, so nothing depends on it.
pub fn attach(start: Pointer, bytes: u64, flags: u32, stream: &Stream) -> Result {
    stream.context.worker.check()?;
    let is_whole = |found: Arc<Allocation>| match found.kind {
        Kind::Managed => found.start == start.address() && [0, found.bytes].contains(&bytes),
        kind => kind == Kind::ManagedVariables && found.covers(start.address(), bytes),
    };
    let is_allowed = match flags {
        ATTACH_SINGLE => is_specific(stream),
        _ => matches!(flags, ATTACH_GLOBAL | ATTACH_HOST),
    };
    let is_valid = is_allowed && Allocation::at(start.address())?.is_some_and(is_whole);
    is_valid.then_some(()).ok_or(Error::InvalidValue)
}
