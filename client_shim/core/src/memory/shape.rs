//! The geometry of a copy: slices of rows of bytes, laid out differently on its two sides.

/// How much is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub row_bytes: u64,
    pub rows: u64,
    pub slices: u64,
}

/// How far apart the rows and the slices of one side are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pitch {
    pub row: u64,
    pub slice: u64,
}

/// Bytes that are contiguous on both sides, by their offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Run {
    pub to: u64,
    pub from: u64,
    pub bytes: u64,
}

impl Extent {
    /// One row.
    pub fn linear(bytes: u64) -> Self {
        Self {
            row_bytes: bytes,
            rows: 1,
            slices: 1,
        }
    }

    pub(super) fn is_empty(self) -> bool {
        self.row_bytes == 0 || self.rows == 0 || self.slices == 0
    }

    /// The bytes from the first to the last, unless that overflows or rows or slices overlap.
    pub(super) fn span(self, pitch: Pitch) -> Option<u64> {
        let repeat = |span: u64, (count, pitch): (u64, u64)| match count {
            1 => Some(span),
            _ if pitch < span => None,
            _ => pitch.checked_mul(count - 1)?.checked_add(span),
        };
        let axes = [(self.rows, pitch.row), (self.slices, pitch.slice)];
        axes.into_iter().try_fold(self.row_bytes, repeat)
    }

    /// The longest runs that make up a copy whose spans are valid.
    pub(super) fn runs(mut self, to: Pitch, from: Pitch) -> impl Iterator<Item = Run> {
        if [to.row, from.row] == [self.row_bytes; 2] {
            self.row_bytes *= std::mem::replace(&mut self.rows, 1);
        }
        if self.rows == 1 && [to.slice, from.slice] == [self.row_bytes; 2] {
            self.row_bytes *= std::mem::replace(&mut self.slices, 1);
        }
        (0..self.slices).flat_map(move |slice| {
            (0..self.rows).map(move |row| Run {
                to: slice * to.slice + row * to.row,
                from: slice * from.slice + row * from.row,
                bytes: self.row_bytes,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_pair_the_same_bytes_as_three_loops() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let [row_bytes, rows, slices] = [(); 3].map(|()| rng.u64(1..4));
            let extent = Extent {
                row_bytes,
                rows,
                slices,
            };
            let [to, from] = [(); 2].map(|()| {
                let row = row_bytes + rng.u64(..2);
                let slice = row * (rows + rng.u64(..2));
                Pitch { row, slice }
            });
            let place = |pitch: Pitch, n: u64| {
                n % row_bytes
                    + n / row_bytes % rows * pitch.row
                    + n / row_bytes / rows * pitch.slice
            };
            let wanted = (0..row_bytes * rows * slices).map(|n| (place(to, n), place(from, n)));
            let wanted: Vec<_> = wanted.collect();
            let bytes = |run: Run| (0..run.bytes).map(move |n| (run.to + n, run.from + n));
            assert_eq!(
                Vec::from_iter(extent.runs(to, from).flat_map(bytes)),
                wanted
            );
            assert_eq!(extent.span(to), wanted.last().map(|last| last.0 + 1));
        }
    }

    #[test]
    fn overlapping_and_overflowing_rows_have_no_span() {
        let extent = Extent {
            rows: 3,
            ..Extent::linear(8)
        };
        let span = |row| extent.span(Pitch { row, slice: 0 });
        assert_eq!([7, 8, u64::MAX / 2].map(span), [None, Some(24), None]);
    }
}
