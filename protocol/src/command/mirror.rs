//! Mirrors: device memory that stands in for the client's host memory.
//!
//! Each side keeps a copy of what the other is known to have, which starts as zeros, and sends the
//! bytes that differ from it in a [`Patch`]. Only those bytes are written, so the host and a kernel
//! can change different parts of one page, or of one word, at the same time.

use std::ops::Range;

use rkyv::{Archive, Deserialize, Serialize};

use crate::handle::{Address, StreamId};

/// Makes mapped memory a mirror, or a mirror longer. What is added must never have been written.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct WatchMirror {
    /// The device that the memory is on.
    pub device: u32,
    pub address: Address,
    pub bytes: u64,
}

/// Ends a mirror. It comes before the memory is unmapped.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct ForgetMirror {
    pub address: Address,
}

/// Announces work that may use mirrors. From here until that work is done, each successful answer
/// and each download is preceded by patches with all that has changed.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct BeginKernels;

/// Ends a [`BeginKernels`], whose work is done when the stream gets here.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct EndKernels {
    pub stream: StreamId,
}

/// Changed bytes of one mirror. It is a command that takes effect at once, or a worker's notice.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Patch {
    /// The start of a window of at most [`Patch::WINDOW_BYTES`].
    pub address: Address,
    pub spans: Vec<Span>,
}

/// Neighbouring bytes, of which some have changed.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// From the start of the window.
    pub offset: u32,
    pub data: Vec<u8>,
    /// A bit for each byte of the data, lowest first, which is set if the byte has changed.
    pub mask: Vec<u8>,
}

/// The bytes that one byte of a mask speaks for.
const WORD: usize = 8;

/// Equal stretches of this size are skipped with one comparison.
const STRIDE: usize = 512;

/// Bridging a gap up to this size takes less room than another span.
const LARGEST_GAP: usize = 2 * WORD;

impl Patch {
    /// The most memory that one patch is about.
    pub const WINDOW_BYTES: usize = 256 << 10;

    /// What turns `known` into `current`, if they differ. Afterwards they do not.
    pub fn between(address: Address, known: &mut [u8], current: &[u8]) -> Option<Self> {
        let mut changed: Vec<Range<usize>> = Vec::new();
        for stride in differences(known, current, 0..current.len(), STRIDE) {
            for word in differences(known, current, stride, WORD) {
                match changed.last_mut() {
                    Some(last) if word.start - last.end <= LARGEST_GAP => last.end = word.end,
                    _ => changed.push(word),
                }
            }
        }
        let span = |range: Range<usize>| {
            let (known, data) = (&mut known[range.clone()], &current[range.clone()]);
            let words = known.chunks(WORD).zip(data.chunks(WORD));
            let mask = words.map(|(old, new)| mask_of(old, new)).collect();
            known.copy_from_slice(data);
            Span {
                offset: range.start as u32,
                data: data.to_vec(),
                mask,
            }
        };
        let spans: Vec<_> = changed.into_iter().map(span).collect();
        (!spans.is_empty()).then_some(Self { address, spans })
    }

    /// The part of its window from the first span to the last, unless it is malformed.
    pub fn extent(&self) -> Option<Range<usize>> {
        let mut end = 0;
        for span in &self.spans {
            let range = span.range();
            if range.start < end || span.mask.len() != span.data.len().div_ceil(WORD) {
                return None;
            }
            end = range.end;
        }
        let start = self.spans.first()?.range().start;
        (end <= Self::WINDOW_BYTES).then_some(start..end)
    }

    /// Writes the changed bytes, and no others, to a window that holds the [extent](Self::extent).
    pub fn apply(&self, window: &mut [u8]) {
        for span in &self.spans {
            let place = &mut window[span.range()];
            (span.runs()).for_each(|run| place[run.clone()].copy_from_slice(&span.data[run]));
        }
    }

    /// The unbroken runs of changed bytes, as parts of the window.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.spans.iter().flat_map(|span| {
            let offset = span.offset as usize;
            (span.runs()).map(move |run| offset + run.start..offset + run.end)
        })
    }
}

impl Span {
    /// Its part of the window.
    pub fn range(&self) -> Range<usize> {
        self.offset as usize..self.offset as usize + self.data.len()
    }

    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = self.next(end, 0);
            end = self.next(start, u8::MAX);
            (start < end).then_some(start..end)
        })
    }

    /// The first byte from `at` on whose bit is not like those of `skipped`, or else the end.
    fn next(&self, mut at: usize, skipped: u8) -> usize {
        while at < self.data.len() {
            match (self.mask[at / WORD] ^ skipped) >> (at % WORD) {
                0 => at += WORD - at % WORD,
                bits => return self.data.len().min(at + bits.trailing_zeros() as usize),
            }
        }
        self.data.len()
    }
}

/// Those pieces of `within`, each of `size`, in which two buffers differ.
fn differences(
    left: &[u8],
    right: &[u8],
    within: Range<usize>,
    size: usize,
) -> impl Iterator<Item = Range<usize>> {
    let end = within.end;
    let pieces = within.step_by(size).map(move |at| at..end.min(at + size));
    pieces.filter(|piece| left[piece.clone()] != right[piece.clone()])
}

fn mask_of(old: &[u8], new: &[u8]) -> u8 {
    let bytes = old.iter().zip(new).rev();
    bytes.fold(0, |mask, (old, new)| mask << 1 | u8::from(old != new))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{self, MAX_PAYLOAD_BYTES};

    #[test]
    fn a_patch_writes_the_changed_bytes_and_no_others() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let old: Vec<u8> = (0..rng.usize(1..1500)).map(|_| rng.u8(..2)).collect();
            let mut new = old.clone();
            for _ in 0..rng.usize(..20) {
                let start = rng.usize(..new.len());
                let end = new.len().min(start + rng.usize(1..40));
                new[start..end].fill(rng.u8(..3));
            }
            let mut known = old.clone();
            let patch = Patch::between(Address(0), &mut known, &new);
            assert_eq!((&known, patch.is_some()), (&new, old != new));
            let Some(patch) = patch else { continue };

            let mut elsewhere = vec![9; new.len()];
            patch.apply(&mut elsewhere[..patch.extent().unwrap().end]);
            let changed = |&at: &usize| old[at] != new[at];
            let wanted = (0..new.len()).map(|at| if changed(&at) { new[at] } else { 9 });
            assert!(elsewhere.into_iter().eq(wanted));
            assert!(patch.runs().flatten().eq((0..new.len()).filter(changed)));
        }
    }

    #[test]
    fn the_most_scattered_changes_fit_a_frame() {
        for period in [1, LARGEST_GAP + WORD, LARGEST_GAP + 2 * WORD] {
            let mut new = vec![0; Patch::WINDOW_BYTES];
            new.iter_mut().step_by(period).for_each(|byte| *byte = 1);
            let patch = Patch::between(Address(0), &mut vec![0; new.len()], &new).unwrap();
            assert!(frame::to_bytes(&patch).len() < MAX_PAYLOAD_BYTES);
        }
    }

    #[test]
    fn malformed_patches_have_no_extent() {
        let extent = |spans: &[(u32, usize, usize)]| {
            let span = |&(offset, data, mask): &(u32, usize, usize)| Span {
                offset,
                data: vec![0; data],
                mask: vec![0; mask],
            };
            let (address, spans) = (Address(0), spans.iter().map(span).collect());
            Patch { address, spans }.extent()
        };
        assert_eq!(extent(&[(3, 9, 2), (12, 1, 1)]), Some(3..13));
        assert_eq!(extent(&[]), None);
        assert_eq!(extent(&[(3, 9, 1)]), None);
        assert_eq!(extent(&[(3, 9, 2), (11, 1, 1)]), None);
        assert_eq!(extent(&[(Patch::WINDOW_BYTES as u32, 1, 1)]), None);
    }
}
