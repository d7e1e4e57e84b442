//! `malloc` and `free`, on the heap that [`abi::heap`](crate::abi::heap) lays out.
//!
//! A run of granules is claimed by setting its bits, a word at a time from the top down. Of two
//! threads that want overlapping runs, the one whose run ends lower wins. The other gives back what
//! it took and looks further up, so nobody waits.

use super::{load, pointer, store, wide};
use crate::{
    abi::{
        Hidden,
        heap::{BITMAP, GRANULE_BYTES, MAX_BYTES},
    },
    ir::Space,
    llvm::{Builder, Ordering, Scope, Ty, Value},
};

/// A block's first granule and its count of them lie before it. This is its least alignment too.
const HEADER_BYTES: u64 = 16;
/// Blocks over this fraction of the heap take the lowest place that fits, to keep large gaps whole.
/// Smaller ones are too many for that: each starts to look where the one before it ended.
const LARGE_FRACTION: u64 = 64;
const WORD_BITS: u64 = 64;

struct Heap<'a> {
    b: &'a Builder<'a>,
    /// It points at the count of granules ever asked for.
    start: Value,
    granules: Value,
}

/// The part of a run of granules that lies in one word of the bitmap.
struct Part {
    word: Value,
    /// The granule that the word's lowest bit stands for.
    word_start: Value,
    mask: Value,
    first: Value,
}

impl<'a> Heap<'a> {
    fn open(b: &'a Builder<'a>) -> Self {
        Self {
            b,
            start: pointer(b, Space::Global, b.hidden(Hidden::HEAP, Ty::I64)),
            granules: b.hidden(Hidden::HEAP_GRANULES, Ty::I64),
        }
    }

    fn address_of(&self, granule: Value) -> Value {
        let b = self.b;
        let bitmap_end = b.add(b.lshr(self.granules, wide(3)), wide(BITMAP));
        let offset = b.add(bitmap_end, b.mul(granule, wide(GRANULE_BYTES)));
        b.add(b.cast("ptrtoint", self.start, Ty::I64), offset)
    }

    /// The top part of the run `first..end`, which is not empty.
    fn top(&self, first: Value, end: Value) -> Part {
        let b = self.b;
        let word_start = b.and(b.sub(end, wide(1)), wide(!(WORD_BITS - 1)));
        let first = b.intrinsic("umax", &[first, word_start]);
        let ones = b.lshr(wide(u64::MAX), b.sub(wide(WORD_BITS), b.sub(end, first)));
        let offset = b.add(b.lshr(word_start, wide(3)), wide(BITMAP));
        Part {
            word: b.offset(self.start, offset),
            word_start,
            mask: b.shl(ones, b.sub(first, word_start)),
            first,
        }
    }

    fn update(&self, op: &str, word: Value, bits: Value) -> Value {
        (self.b).atomic_update(op, [word, bits], Scope::Device, Ordering::Relaxed)
    }

    fn release(&self, first: Value, end: Value) {
        let b = self.b;
        let end = b.variable(end);
        b.when(b.icmp("ult", first, end.get()), || {
            b.repeat(|| {
                let part = self.top(first, end.get());
                self.update("and", part.word, b.not(part.mask));
                end.set(part.first);
                b.icmp("ult", first, part.first)
            });
        });
    }

    /// Claims `first..end`. Returns `first` if that worked, and else the next place worth a try.
    fn claim(&self, first: Value, end: Value) -> Value {
        let b = self.b;
        let (lowest, next) = (b.variable(end), b.variable(first));
        b.repeat(|| {
            let part = self.top(first, lowest.get());
            let seen = b.atomic_load(Ty::I64, part.word, Scope::Device, Ordering::Relaxed);
            let seen = b.variable(seen);
            let taken = || b.and(seen.get(), part.mask);
            b.when(b.not(b.nonzero(taken())), || {
                seen.set(self.update("or", part.word, part.mask));
                b.when(b.nonzero(taken()), || {
                    self.update("and", part.word, b.or(b.not(part.mask), seen.get()));
                });
            });
            let lost = b.nonzero(taken());
            b.when(lost, || {
                let highest = b.sub(wide(WORD_BITS - 1), b.count_zeros("ctlz", taken()));
                let run = b.count_zeros("cttz", b.not(b.lshr(seen.get(), highest)));
                next.set(b.add(part.word_start, b.add(highest, run)));
            });
            lowest.set(b.select(lost, lowest.get(), part.first));
            b.and(b.not(lost), b.icmp("ult", first, part.first))
        });
        b.when(b.icmp("ne", next.get(), first), || {
            self.release(lowest.get(), end);
        });
        next.get()
    }

    /// Claims so many granules in a row. Returns whether there was room, and the first.
    fn find(&self, count: Value) -> (Value, Value) {
        let b = self.b;
        let (at, found) = (b.variable(wide(0)), b.variable(Ty::I1.constant(0)));
        let small = b.icmp("ule", b.mul(count, wide(LARGE_FRACTION)), self.granules);
        b.when(small, || {
            let [asked, granules] = [self.update("add", self.start, count), self.granules]
                .map(|number| b.resize(number, Ty::I32, false));
            at.set(b.resize(b.binary("urem", asked, granules), Ty::I64, false));
        });
        let may_restart = b.variable(b.nonzero(at.get()));
        b.repeat(|| {
            let (first, end) = (at.get(), b.add(at.get(), count));
            let fits = b.icmp("ule", end, self.granules);
            let again = b.or(fits, may_restart.get());
            may_restart.set(b.and(fits, may_restart.get()));
            at.set(wide(0));
            b.when(fits, || {
                at.set(self.claim(first, end));
                found.set(b.icmp("eq", at.get(), first));
            });
            b.and(again, b.not(found.get()))
        });
        (found.get(), at.get())
    }
}

/// The body of `malloc`. It returns null unless the alignment is a power of two and there is room.
pub fn allocate(b: &Builder, x: &[Value]) -> Value {
    let (heap, bytes, alignment) = (Heap::open(b), x[0], x[1]);
    let result = b.variable(wide(0));
    let sane = b.and(
        b.icmp("ult", b.or(bytes, alignment), wide(MAX_BYTES)),
        b.icmp("eq", b.intrinsic("ctpop", &[alignment]), wide(1)),
    );
    b.when(sane, || {
        let alignment = b.intrinsic("umax", &[alignment, wide(HEADER_BYTES)]);
        let padded = b.add(b.add(bytes, alignment), wide(GRANULE_BYTES - 1));
        let count = b.binary("udiv", padded, wide(GRANULE_BYTES));
        let (found, first) = heap.find(count);
        b.when(found, || {
            b.fence(Scope::Device, Ordering::Acquire);
            let last_choice = b.add(heap.address_of(first), alignment);
            let block = b.and(last_choice, b.sub(wide(0), alignment));
            store(b, header(b, block), b.vector(&[first, count]));
            result.set(block);
        });
    });
    result.get()
}

/// The body of `free`. It traps on a header that `malloc` cannot have written.
pub fn free(b: &Builder, x: &[Value]) -> Value {
    let (heap, block) = (Heap::open(b), x[0]);
    b.when(b.nonzero(block), || {
        let fields = b.elements(load(b, Ty::I64.times(2), header(b, block)));
        let (first, end) = (fields[0], b.add(fields[0], fields[1]));
        let genuine = [
            b.icmp("ult", first, end),
            b.icmp("ule", end, heap.granules),
            b.icmp("ult", heap.address_of(first), block),
            b.icmp("ule", block, heap.address_of(end)),
        ];
        let genuine = genuine[1..].iter().fold(genuine[0], |x, &y| b.and(x, y));
        b.when(b.not(genuine), || {
            b.call("trap", Ty::VOID, &[]);
        });
        b.fence(Scope::Device, Ordering::Release);
        heap.release(first, end);
    });
    Ty::VOID.undefined()
}

fn header(b: &Builder, block: Value) -> Value {
    pointer(b, Space::Global, b.sub(block, wide(HEADER_BYTES)))
}
