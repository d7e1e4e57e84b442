//! Converts between texels in memory and the four 32-bit channels that a kernel sees.

use telewarp_ptx::texture::{Number, flag};

use super::descriptor::{Image, Level, is_inside};
use super::{between, float, int, to_float, widen};
use crate::{
    ir::Space,
    llvm::{Builder, Scalar, Ty, Value},
};

/// A texel's channels, each the bits of an integer or an f32.
pub const CHANNELS: Ty = Ty::I32.times(4);
const HALF: Ty = Ty::new(Scalar::Half);
const SIGNED: [Number; 2] = [Number::Signed, Number::SignedFraction];
const FRACTIONS: [Number; 2] = [Number::UnsignedFraction, Number::SignedFraction];

fn pointer(b: &Builder, address: Value) -> Value {
    b.cast("inttoptr", address, Ty::pointer(Space::Global))
}

impl Image<'_> {
    /// The texel at an index, or `outside` if there is none. Channels that it lacks are 0.
    pub fn texel(self, level: &Level, index: [Value; 3], outside: Value) -> Value {
        let b = self.b;
        let texel = b.variable(outside);
        b.when(is_inside(b, index, level.size), || {
            let offset = b.mul(widen(b, index[0]), widen(b, self.texel_bytes()));
            let words = self.words(level.address(b, offset, index[1], index[2]));
            texel.set(b.vector(&words));
            b.when(b.icmp("ult", self.channel_bytes(), int(4)), || {
                texel.set(self.unpack(words));
            });
        });
        texel.get()
    }

    /// A texel's bytes. One of under four is cut out of its aligned word.
    fn words(self, address: Value) -> [Value; 4] {
        let (b, bytes) = (self.b, self.texel_bytes());
        let first = pointer(b, b.and(address, address.like(!3)));
        let load = |word: u64| {
            let at = b.offset(first, Ty::I64.constant(4 * word));
            b.assign(Ty::I32, format_args!("load i32, {at}, align 4"))
        };
        let (lowest, rest) = (load(0), [(); 3].map(|()| b.variable(int(0))));
        b.when(b.icmp("ugt", bytes, int(4)), || {
            rest[0].set(load(1));
            b.when(b.icmp("ugt", bytes, int(8)), || {
                rest[1].set(load(2));
                rest[2].set(load(3));
            });
        });
        let skipped = b.shl(b.and(b.resize(address, Ty::I32, false), int(3)), int(3));
        let [second, third, fourth] = rest.map(|word| word.get());
        [b.lshr(lowest, skipped), second, third, fourth]
    }

    /// The greatest integer that a channel holds.
    fn greatest(self) -> Value {
        let b = self.b;
        let unused = b.sub(int(32), b.shl(self.channel_bytes(), int(3)));
        let sign = b.resize(self.holds(SIGNED), Ty::I32, false);
        b.lshr(int(u32::MAX), b.add(unused, sign))
    }

    /// Widens channels of 8 or 16 bits.
    fn unpack(self, words: [Value; 4]) -> Value {
        let b = self.b;
        let whole = b.bitcast(b.vector(&words[..2]), Ty::I64);
        let bits = b.shl(self.channel_bytes(), int(3));
        let (unused, signed) = (b.sub(int(32), bits), self.holds(SIGNED));
        let integers = [0, 1, 2, 3].map(|channel| {
            let low = b.lshr(whole, widen(b, b.mul(bits, int(channel))));
            let high = b.shl(b.resize(low, Ty::I32, false), unused);
            let value = b.select(signed, b.binary("ashr", high, unused), b.lshr(high, unused));
            b.select(b.icmp("ugt", self.channels(), int(channel)), value, int(0))
        });
        let texel = b.variable(b.vector(&integers));
        let set = |floats: [Value; 4]| texel.set(b.bitcast(b.vector(&floats), CHANNELS));
        b.when(self.holds([Number::Float]), || {
            set(integers.map(|bits| b.cast("fpext", b.reinterpret(bits, HALF, false), Ty::F32)));
        });
        b.when(self.holds(FRACTIONS), || {
            let greatest = to_float(b, self.greatest());
            let step = b.call("amdgcn.rcp.f32", Ty::F32, &[greatest]);
            let fractions = integers.map(|value| {
                // One correction of the product gives the rounded quotient.
                let value = to_float(b, value);
                let near = b.fmul(value, step);
                let error = b.intrinsic("fma", &[b.fmul(near, float(-1.0)), greatest, value]);
                let quotient = b.intrinsic("fma", &[error, step, near]);
                b.intrinsic("maxnum", &[quotient, float(-1.0)])
            });
            set(fractions);
            b.when(self.has(flag::SRGB), || {
                let [red, green, blue] = [0, 1, 2].map(|it| from_srgb(b, fractions[it]));
                set([red, green, blue, fractions[3]]);
            });
        });
        texel.get()
    }

    /// Stores a texel. What a channel cannot hold saturates.
    pub fn store(self, address: Value, channels: &[Value]) {
        let b = self.b;
        let (bytes, greatest) = (self.channel_bytes(), self.greatest());
        for (channel, &bits) in (0..).zip(channels) {
            let real = b.bitcast(bits, Ty::F32);
            let below = b.intrinsic("smin", &[bits, greatest]);
            let signed = b.intrinsic("smax", &[below, b.not(greatest)]);
            let least = b.select(self.holds(SIGNED), float(-1.0), float(0.0));
            let number = b.select(b.fcmp("ord", real, real), real, float(0.0));
            let scaled = b.fmul(
                between(b, number, [least, float(1.0)]),
                to_float(b, greatest),
            );
            let fraction = b.cast("fptosi", b.intrinsic("rint", &[scaled]), Ty::I32);
            let half = b.reinterpret(b.cast("fptrunc", real, HALF), Ty::I32, false);
            let floating = b.select(b.icmp("eq", bytes, int(2)), half, bits);

            let unsigned = b.intrinsic("umin", &[bits, greatest]);
            let value = b.select(self.holds([Number::Signed]), signed, unsigned);
            let value = b.select(self.holds(FRACTIONS), fraction, value);
            let value = b.select(self.holds([Number::Float]), floating, value);
            let at = pointer(b, b.add(address, widen(b, b.mul(bytes, int(channel)))));
            let present = b.icmp("ugt", self.channels(), int(channel));
            for width in [1, 2, 4] {
                b.when(b.and(present, b.icmp("eq", bytes, int(width))), || {
                    let value = b.resize(value, Ty::int(8 * width), false);
                    b.line(format_args!("store {value}, {at}"));
                });
            }
        }
    }
}

/// The transfer function of IEC 61966-2-1.
fn from_srgb(b: &Builder, encoded: Value) -> Value {
    let base = b.intrinsic("fma", &[encoded, float(1.0 / 1.055), float(0.055 / 1.055)]);
    let exponent = b.fmul(b.intrinsic("log2", &[base]), float(2.4));
    let dark = b.fcmp("ole", encoded, float(0.04045));
    let line = b.fmul(encoded, float(1.0 / 12.92));
    b.select(dark, line, b.intrinsic("exp2", &[exponent]))
}
