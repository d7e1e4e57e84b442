//! What one pool holds, and who may use which part of it. This does no input or output.
//!
//! Invariant: `reserved` is `used`, plus the clean bytes, plus those of all batches.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::memory::ranges::FreeRanges;

/// Set when a stream has got past the frees of a batch.
pub type Passed = Arc<AtomicBool>;

/// A number of bytes, and the most that it has been.
#[derive(Clone, Copy, Default)]
pub struct Gauge {
    pub now: u64,
    pub high: u64,
}

impl Gauge {
    fn add(&mut self, bytes: u64) {
        self.now += bytes;
        self.high = self.high.max(self.now);
    }
}

/// Memory that was freed in one stream, which alone may use it until it has got that far.
struct Batch<S> {
    stream: S,
    ranges: FreeRanges,
    /// None while frees are still being added.
    passed: Option<Passed>,
}

/// The books of a pool whose streams are `S`.
pub struct Books<S> {
    /// What any stream may use.
    clean: FreeRanges,
    batches: Vec<Batch<S>>,
    pub used: Gauge,
    pub reserved: Gauge,
}

impl<S> Default for Books<S> {
    fn default() -> Self {
        Self {
            clean: FreeRanges::default(),
            batches: Vec::new(),
            used: Gauge::default(),
            reserved: Gauge::default(),
        }
    }
}

impl<S: PartialEq> Books<S> {
    /// Allocates from what a stream may use without waiting for another.
    pub fn allocate(&mut self, bytes: u64, stream: &S) -> Option<u64> {
        let mut own = self.batches.iter_mut().filter(|it| it.stream == *stream);
        let start = own.find_map(|batch| batch.ranges.take(bytes));
        let start = start.or_else(|| self.clean.take(bytes))?;
        self.used.add(bytes);
        Some(start)
    }

    /// Counts new memory, which is allocated already.
    pub fn grow(&mut self, bytes: u64) {
        self.reserved.add(bytes);
        self.used.add(bytes);
    }

    /// Frees memory in a stream's order or, with none, memory that no work uses.
    pub fn free(&mut self, range: Range<u64>, stream: Option<S>) {
        self.used.now -= range.end - range.start;
        let Some(stream) = stream else {
            self.clean.give(range);
            return;
        };
        let is_open = |it: &&mut Batch<S>| it.stream == stream && it.passed.is_none();
        match self.batches.iter_mut().find(is_open) {
            Some(batch) => _ = batch.ranges.give(range),
            None => self.batches.push(Batch {
                stream,
                ranges: range.into(),
                passed: None,
            }),
        }
    }

    /// Closes the chosen streams' batches. `watch` marks the present end of a stream.
    pub fn seal(&mut self, chosen: impl Fn(&S) -> bool, mut watch: impl FnMut(&S) -> Passed) {
        self.batches.retain(|batch| !batch.ranges.is_empty());
        for batch in self.batches.iter_mut().filter(|it| chosen(&it.stream)) {
            batch.passed.get_or_insert_with(|| watch(&batch.stream));
        }
    }

    /// The marks of the chosen streams' sealed batches.
    pub fn marks(&self, chosen: impl Fn(&S) -> bool) -> impl Iterator<Item = Passed> {
        let batches = self.batches.iter().filter(move |it| chosen(&it.stream));
        batches.filter_map(|batch| batch.passed.clone())
    }

    /// Makes clean the batches that their streams have passed, and all of the chosen streams'.
    pub fn collect(&mut self, chosen: impl Fn(&S) -> bool) {
        let is_passed = |passed: &Passed| passed.load(Ordering::Acquire);
        let is_clean =
            |it: &mut Batch<S>| it.passed.as_ref().is_some_and(is_passed) || chosen(&it.stream);
        for mut batch in self.batches.extract_if(.., is_clean) {
            while let Some(range) = batch.ranges.take_most(u64::MAX) {
                self.clean.give(range);
            }
        }
    }

    /// Whether some memory waits for a stream.
    pub fn has_batches(&self) -> bool {
        !self.batches.is_empty()
    }

    /// Takes out a clean piece, unless that would leave less than `keep` reserved.
    pub fn shed(&mut self, keep: u64) -> Option<Range<u64>> {
        let piece = self
            .clean
            .take_most(self.reserved.now.saturating_sub(keep))?;
        self.reserved.now -= piece.end - piece.start;
        Some(piece)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_stream_gets_what_another_may_still_use_and_the_books_balance() {
        const STREAMS: u8 = 3;
        for seed in 0..40 {
            let (mut rng, mut books) = (fastrand::Rng::with_seed(seed), Books::default());
            // For each byte that is free, the stream that may still be using it.
            let (mut user, mut held) = (Vec::<Option<u8>>::new(), Vec::<Range<usize>>::new());
            let mut reused = 0;
            for _ in 0..400 {
                let (stream, bytes) = (rng.u8(..STREAMS), rng.usize(1..20));
                match rng.u8(..8) {
                    0..3 => {
                        let found = books.allocate(bytes as u64, &stream);
                        reused += usize::from(found.is_some());
                        let start = found.map_or(user.len(), |start| start as usize);
                        if found.is_none() {
                            books.grow(bytes as u64);
                            user.resize(start + bytes, None);
                        }
                        let new = start..start + bytes;
                        assert!(user[new.clone()].iter().flatten().all(|&it| it == stream));
                        assert!(
                            held.iter()
                                .all(|old| old.end <= start || new.end <= old.start)
                        );
                        held.push(new);
                    }
                    3..6 if !held.is_empty() => {
                        let old = held.swap_remove(rng.usize(..held.len()));
                        books.free(old.start as u64..old.end as u64, Some(stream));
                        user[old].fill(Some(stream));
                    }
                    6 => {
                        books.seal(|_| true, |_| Passed::default());
                        (books.marks(|&it| it == stream))
                            .for_each(|it| it.store(true, Ordering::Release));
                        user.iter_mut()
                            .for_each(|it| _ = it.take_if(|it| *it == stream));
                        books.collect(|_| false);
                    }
                    _ => _ = books.shed(rng.u64(..400)),
                }
                assert_eq!(
                    books.used.now,
                    held.iter().map(|it| it.len() as u64).sum::<u64>()
                );
            }
            books.collect(|_| true);
            while books.shed(0).is_some() {}
            assert!(
                books.reserved.now == books.used.now && reused > 20,
                "seed {seed}"
            );
        }
    }
}
