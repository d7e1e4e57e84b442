//! Which host memory kernels may touch.

use std::ops::Range;

use crate::{FaultKind, Space};

/// What kernels may do with a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Loads only.
    Read,
    /// Loads, stores and atomics.
    ReadWrite,
}

/// A range of host memory that the device sees at the same address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The first byte's address.
    pub start: u64,
    /// Length in bytes.
    pub len: u64,
    /// What kernels may do there.
    pub access: Access,
}

impl Mapping {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.len)
    }

    pub(crate) fn allows(&self, bytes: &Range<u64>, access: Access) -> bool {
        self.start <= bytes.start && bytes.end <= self.end() && access <= self.access
    }
}

/// A snapshot of the mapped ranges, against which every global access is checked.
///
/// A kernel's own code object, arguments and dispatch packet are always mapped.
#[derive(Clone, Debug, Default)]
pub struct AddressSpace {
    /// Sorted and disjoint. Neighbours with equal access are merged, so accesses may span them.
    mappings: Vec<Mapping>,
}

impl AddressSpace {
    /// Takes ranges in any order. Where two overlap, the one that starts first decides the access.
    ///
    /// # Safety
    ///
    /// During every dispatch that uses the result, each range must be memory of this process that
    /// allows its access, and to which Rust holds no reference.
    pub unsafe fn new(ranges: impl IntoIterator<Item = Mapping>) -> Self {
        let mut ranges: Vec<Mapping> = ranges.into_iter().collect();
        ranges.sort_unstable_by_key(|range| range.start);
        let mut mappings: Vec<Mapping> = Vec::with_capacity(ranges.len());
        for range in ranges {
            let start = range.start.max(mappings.last().map_or(0, Mapping::end));
            let len = range.end().saturating_sub(start);
            match mappings.last_mut() {
                _ if len == 0 => {}
                Some(last) if last.end() == start && last.access == range.access => last.len += len,
                _ => mappings.push(Mapping {
                    start,
                    len,
                    ..range
                }),
            }
        }
        Self { mappings }
    }

    /// The mapping that holds all of `bytes` and allows `access`.
    pub fn find(&self, bytes: &Range<u64>, access: Access) -> Option<Mapping> {
        let after = self
            .mappings
            .partition_point(|mapping| mapping.start <= bytes.start);
        let mapping = self.mappings[..after].last()?;
        mapping.allows(bytes, access).then_some(*mapping)
    }
}

/// The global memory of one dispatch: the caller's, the code object's and the arguments.
pub(crate) struct Global<'a> {
    spaces: [&'a AddressSpace; 2],
    arguments: Mapping,
    /// The last mapping found, which most accesses hit again.
    recent: Mapping,
}

impl<'a> Global<'a> {
    /// # Safety
    ///
    /// `arguments` must be valid as for [`AddressSpace::new`].
    pub unsafe fn new(spaces: [&'a AddressSpace; 2], arguments: Mapping) -> Self {
        Self {
            spaces,
            arguments,
            recent: arguments,
        }
    }

    /// The mapping that allows `access` to `size` bytes at `address`.
    #[inline(always)]
    pub fn find(&mut self, address: u64, size: u32, access: Access) -> Result<Mapping, FaultKind> {
        let bytes = address..address.saturating_add(size.into());
        if !self.recent.allows(&bytes, access) {
            self.recent = (self
                .arguments
                .allows(&bytes, access)
                .then_some(self.arguments))
            .or_else(|| {
                self.spaces
                    .iter()
                    .find_map(|space| space.find(&bytes, access))
            })
            .ok_or(FaultKind::Memory {
                space: Space::Global,
                address,
                access,
            })?;
        }
        Ok(self.recent)
    }
}
