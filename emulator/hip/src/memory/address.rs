//! Addresses and ranges of them. As on ROCm, the host and the devices share one address space.

use std::ops::{Add, Range, Sub};

use super::PAGE;

/// An address on the host or on a device, passed as C passes a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Address(pub u64);

/// `len` bytes from `start`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: Address,
    pub len: u64,
}

impl Address {
    pub const NULL: Self = Self(0);

    /// Where `pointer` points.
    pub fn of<T>(pointer: *const T) -> Self {
        Self(pointer.expose_provenance() as u64)
    }

    pub fn is_null(self) -> bool {
        self == Self::NULL
    }

    pub fn pointer(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0 as usize)
    }
}

/// Stops at the last address, which no memory reaches, so a huge size fails every range check.
impl Add<u64> for Address {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }
}

impl Sub for Address {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0 - earlier.0
    }
}

impl Span {
    pub fn new(start: Address, len: u64) -> Self {
        Self { start, len }
    }

    pub fn end(self) -> Address {
        self.start + self.len
    }

    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end() <= self.end()
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end() && other.start < self.end()
    }

    /// The pages that the span touches.
    pub fn whole_pages(self) -> Self {
        let start = Address(self.start.0 / PAGE * PAGE);
        let end = Address((self.end() + (PAGE - 1)).0 / PAGE * PAGE);
        Self::new(start, end - start)
    }

    pub fn range(self) -> Range<u64> {
        self.start.0..self.end().0
    }
}
