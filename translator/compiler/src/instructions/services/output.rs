//! `printf` and `assert`: they write the records that [`abi::output`](crate::abi::output) describes.

use super::{load, pointer, store, wide};
use crate::{
    abi::{
        Hidden,
        output::{self, Argument, Kind},
    },
    ir::Space,
    llvm::{Builder, Ordering, Scope, Ty, Value, Variable},
};

const BYTE: Ty = Ty::int(8);
/// The largest slot whose words go to `printf` in registers. A call has 31 for its arguments.
const MAX_REGISTER_BYTES: u64 = 96;

/// A record that is being measured or written.
struct Record<'a> {
    b: &'a Builder<'a>,
    ring: Value,
    ring_bytes: Value,
    start: Variable<'a>,
    length: Variable<'a>,
    /// The bytes that are ours: none while measuring. A string may have grown since then.
    room: Variable<'a>,
}

impl Record<'_> {
    fn place(&self, offset: Value) -> Value {
        let b = self.b;
        let mask = b.sub(self.ring_bytes, wide(1));
        b.offset(self.ring, b.and(b.add(self.start.get(), offset), mask))
    }

    fn byte(&self, byte: Value) {
        let (b, at) = (self.b, self.length.get());
        b.when(b.icmp("ult", at, self.room.get()), || {
            store(b, self.place(at), byte);
        });
        self.length.set(b.add(at, wide(1)));
    }

    /// Adds the eight bytes of an `i64`.
    fn number(&self, number: Value) {
        let (b, shift) = (self.b, self.b.variable(wide(0)));
        b.repeat(|| {
            self.byte(b.resize(b.lshr(number, shift.get()), BYTE, false));
            shift.set(b.add(shift.get(), wide(8)));
            b.icmp("ult", shift.get(), wide(64))
        });
    }

    /// Adds at most `most` bytes of a string, and a NUL.
    fn string(&self, address: Value, most: Value) {
        let (b, index) = (self.b, self.b.variable(wide(0)));
        b.repeat(|| {
            let byte = b.variable(BYTE.constant(0));
            let readable = b.and(b.nonzero(address), b.icmp("ult", index.get(), most));
            b.when(readable, || byte.set(byte_at(b, address, index.get())));
            self.byte(byte.get());
            index.set(b.add(index.get(), wide(1)));
            b.nonzero(byte.get())
        });
    }

    fn set_head(&self, kind: Kind, ordering: Ordering) {
        let b = self.b;
        let head = b.or(self.room.get(), wide(kind as u64));
        let (head, place) = (b.resize(head, Ty::I32, false), self.place(wide(0)));
        let order = format_args!("{} {ordering}", Scope::System);
        b.line(format_args!(
            "store atomic {head}, {place} {order}, align 4"
        ));
    }
}

fn byte_at(b: &Builder, address: Value, index: Value) -> Value {
    load(b, BYTE, pointer(b, Space::Generic, b.add(address, index)))
}

/// Runs `contents` once to measure a record and, if there is room for it, again to write it.
fn write(b: &Builder, kind: Kind, contents: impl FnOnce(&Record)) {
    let buffer = pointer(b, Space::Global, b.hidden(Hidden::OUTPUT, Ty::I64));
    let field = |offset: usize| b.offset(buffer, wide(offset as u64));
    // The buffer is in the host's memory, of which `Builder::atomic_update` promises otherwise.
    let add = |offset, amount: Value| {
        let (field, order) = (field(offset), Ordering::AcquireRelease);
        let access = format_args!("{field}, {amount} {} {order}", Scope::System);
        b.assign(Ty::I64, format_args!("atomicrmw add {access}"))
    };
    let record = Record {
        b,
        ring: field(output::RING),
        ring_bytes: b.hidden(Hidden::RING_BYTES, Ty::I64),
        start: b.variable(wide(0)),
        length: b.variable(wide(0)),
        room: b.variable(wide(0)),
    };
    b.repeat(|| {
        record.length.set(wide(output::HEAD_BYTES));
        contents(&record);
        let measured = b.not(b.nonzero(record.room.get()));
        b.when(b.and(measured, b.nonzero(record.ring_bytes)), || {
            let padding = output::HEAD_BYTES - 1;
            let size = b.and(b.add(record.length.get(), wide(padding)), wide(!padding));
            let end = b.add(add(output::CLAIMED, size), size);
            let read = field(output::READ);
            let read = b.atomic_load(Ty::I64, read, Scope::System, Ordering::Acquire);
            let limit = b.sub(b.add(read, record.ring_bytes), wide(kind.must_leave()));
            let fits = b.icmp("ule", end, limit);
            b.when(fits, || {
                record.start.set(add(output::PLACED, size));
                record.room.set(size);
                record.set_head(Kind::Unfinished, Ordering::Relaxed);
            });
            b.when(b.not(fits), || {
                add(output::CLAIMED, b.sub(wide(0), size));
                add(kind.losses(), wide(1));
            });
        });
        b.and(measured, b.nonzero(record.room.get()))
    });
    b.when(b.nonzero(record.room.get()), || {
        record.set_head(kind, Ordering::Release);
    });
}

/// The body of `__assertfail`.
pub fn assertion(b: &Builder, x: &[Value]) -> Value {
    let (expression, file, line, function) = (x[0], x[1], x[2], x[3]);
    let pair = |low, high| b.bitcast(b.vector(&[low, high]), Ty::I64);
    let numbers = [
        pair(b.block_index(0), b.block_index(1)),
        pair(b.block_index(2), b.thread_index(0)),
        pair(b.thread_index(1), b.thread_index(2)),
        pair(line, line.like(0)),
    ];
    write(b, Kind::Assertion, |record| {
        each(b, &numbers, |number| record.number(number));
        each(b, &[file, function, expression], |text| {
            record.string(text, wide(output::MAX_ASSERTION_TEXT));
        });
    });
    Ty::VOID.undefined()
}

/// A loop over values, which keeps one copy of `body` in the code.
fn each(b: &Builder, values: &[Value], body: impl FnOnce(Value)) {
    let index = b.variable(wide(0));
    b.repeat(|| {
        body(pick(b, values, index.get()));
        index.set(b.add(index.get(), wide(1)));
        b.icmp("ult", index.get(), wide(values.len() as u64))
    });
}

/// `values[index]`, without memory.
fn pick(b: &Builder, values: &[Value], index: Value) -> Value {
    (1..)
        .zip(&values[1..])
        .fold(values[0], |other, (n, &value)| {
            b.select(b.icmp("eq", index, index.like(n)), value, other)
        })
}

/// Calls `vprintf`. It never reads past the slot that the arguments are known to be in.
pub fn print(b: &Builder, format: Value, arguments: Value) -> Value {
    let extend = |offset| b.resize(offset, Ty::I64, false);
    let (start, end) = match b.slot_around(arguments) {
        Some((slot, offset, size @ 4..=MAX_REGISTER_BYTES)) => {
            let word = |index| {
                let place = b.offset(slot, Ty::I32.constant(4 * index));
                let word = b.assign(Ty::I32, format_args!("load i32, {place}, align 1"));
                b.assign(Ty::I32, format_args!("freeze {word}"))
            };
            let mut passed = vec![format, extend(offset)];
            passed.extend((0..size / 4).map(word));
            return b.routine(&format!("printf.{size}"), Ty::I32, &passed, |b, x| {
                let word = |at| pick(b, &x[2..], b.lshr(at, wide(2)));
                formatted(b, x[0], [x[1], wide(size)], word)
            });
        }
        Some((slot, offset, size)) => {
            let slot = generic_address(b, slot);
            (b.add(slot, extend(offset)), b.add(slot, wide(size)))
        }
        None => {
            let start = generic_address(b, arguments);
            (start, b.select(b.nonzero(start), wide(u64::MAX), start))
        }
    };
    b.routine("printf", Ty::I32, &[format, start, end], |b, x| {
        let word = |at| load(b, Ty::I32, pointer(b, Space::Generic, at));
        formatted(b, x[0], [x[1], x[2]], word)
    })
}

fn generic_address(b: &Builder, pointer: Value) -> Value {
    let address = b.cast("ptrtoint", pointer, Ty::I64);
    match pointer.space() {
        Some(space @ (Space::Local | Space::Shared)) => b.add(b.window(space), address),
        _ => address,
    }
}

/// The body of `vprintf`, whose arguments lie at `start..end` and are read by `word`. It returns
/// how many of them the format took, or -1 if there is no format.
fn formatted(
    b: &Builder,
    format: Value,
    [start, end]: [Value; 2],
    word: impl Fn(Value) -> Value,
) -> Value {
    let count = b.variable(Ty::I32.constant(u64::MAX));
    let contents = |record: &Record| {
        let (index, next) = (b.variable(wide(0)), b.variable(start));
        let conversion = Conversion::new(b);
        count.set(Ty::I32.constant(0));
        b.repeat(|| {
            let letter = byte_at(b, format, index.get());
            record.byte(letter);
            let size = conversion.advance(letter);
            b.when(b.nonzero(size), || {
                let at = b.and(
                    b.add(next.get(), b.sub(size, wide(1))),
                    b.sub(wide(0), size),
                );
                next.set(b.add(at, size));
                let allowed = Ty::I32.constant(output::MAX_ARGUMENTS);
                let allowed = b.icmp("ult", count.get(), allowed);
                let present = b.and(allowed, b.icmp("ule", next.get(), end));
                let value = b.variable(wide(0));
                b.when(present, || {
                    let halves = [word(at), word(b.sub(next.get(), wide(4)))];
                    value.set(b.bitcast(b.vector(&halves), Ty::I64));
                    count.set(b.add(count.get(), Ty::I32.constant(1)));
                });
                conversion.take(record, letter, present, value.get());
            });
            index.set(b.add(index.get(), wide(1)));
            b.nonzero(letter)
        });
    };
    b.when(b.nonzero(format), || write(b, Kind::Print, contents));
    count.get()
}

/// What has been read of the conversion that a format is in the middle of.
struct Conversion<'a> {
    b: &'a Builder<'a>,
    open: Variable<'a>,
    long: Variable<'a>,
    has_precision: Variable<'a>,
    precision: Variable<'a>,
}

impl<'a> Conversion<'a> {
    fn new(b: &'a Builder<'a>) -> Self {
        let flag = || b.variable(Ty::I1.constant(0));
        Self {
            b,
            open: flag(),
            long: flag(),
            has_precision: flag(),
            precision: b.variable(Ty::I32.constant(0)),
        }
    }

    fn among(&self, letter: Value, letters: &[u8]) -> Value {
        let b = self.b;
        letters.iter().fold(Ty::I1.constant(0), |any, &one| {
            b.or(any, b.icmp("eq", letter, letter.like(one.into())))
        })
    }

    /// Reads a letter. Returns the size of the argument that it calls for, or zero.
    fn advance(&self, letter: Value) -> Value {
        let (b, open) = (self.b, self.open.get());
        let is = |letters: &[u8]| b.and(open, self.among(letter, letters));
        let long_integer = b.and(self.long.get(), is(output::INTEGERS));
        let size = b.select(b.or(is(output::INTEGERS), is(b"*c")), wide(4), wide(0));
        let eight = b.or(long_integer, b.or(is(output::FLOATS), is(output::POINTERS)));

        let digit = b.resize(b.sub(letter, letter.like(b'0'.into())), Ty::I32, false);
        let is_digit = b.and(open, b.icmp("ult", digit, digit.like(10)));
        let longer = b.add(b.mul(self.precision.get(), digit.like(10)), digit);
        let precision = b.select(is_digit, longer, self.precision.get());
        (self.precision).set(b.select(is(b"."), digit.like(0), precision));
        for (flag, letters) in [(self.has_precision, &b"."[..]), (self.long, output::LONG)] {
            flag.set(b.or(b.and(open, flag.get()), is(letters)));
        }
        let goes_on = [output::FLAGS, output::LONG, b"h.*"].map(is);
        let goes_on = goes_on.into_iter().fold(is_digit, |x, y| b.or(x, y));
        (self.open).set(b.select(open, goes_on, self.among(letter, b"%")));
        b.select(eight, wide(8), size)
    }

    /// Records the argument that `letter` called for.
    fn take(&self, record: &Record, letter: Value, present: Value, value: Value) {
        let b = self.b;
        let tag = |argument: Argument| BYTE.constant(argument as u64);
        let is_text = b.and(self.among(letter, b"s"), b.nonzero(value));
        let kind = b.select(is_text, tag(Argument::Text), tag(Argument::Number));
        record.byte(b.select(present, kind, tag(Argument::Missing)));
        b.when(is_text, || {
            // With a precision, a string need not end in NUL. A negative one counts as none.
            let most = b.resize(self.precision.get(), Ty::I64, true);
            record.string(
                value,
                b.select(self.has_precision.get(), most, wide(u64::MAX)),
            );
        });
        b.when(b.and(present, b.not(is_text)), || record.number(value));
        self.precision.set(b.resize(value, Ty::I32, false));
    }
}
