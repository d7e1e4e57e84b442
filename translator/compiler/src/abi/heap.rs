//! The heap of device `malloc`: a counter, a bit for each granule, then the granules.
//!
//! All zeros is an empty heap.

/// What memory is handed out in multiples of.
pub const GRANULE_BYTES: u64 = 32;
/// The largest heap.
pub const MAX_BYTES: u64 = 64 << 30;
/// Where the bitmap starts.
pub(crate) const BITMAP: u64 = 256;

/// The granules of a heap that holds this many bytes. Their bitmap keeps them aligned.
pub fn granules(bytes: u64) -> u64 {
    let granules = bytes.min(MAX_BYTES).div_ceil(GRANULE_BYTES);
    granules.next_multiple_of(8 * BITMAP)
}

/// The memory that a heap of this many granules takes.
pub fn footprint(granules: u64) -> u64 {
    BITMAP + granules / 8 + granules * GRANULE_BYTES
}
