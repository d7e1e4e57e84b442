//! The routines of `tex` and `tld4`: which texels a look-up reads, and with what weights.
//!
//! One loop goes over the texels, however many the descriptor's filters ask for, so a routine has
//! the code for addressing and formats once.

use telewarp_ptx::texture::{Beyond, flag};

use super::cube::Face;
use super::descriptor::{Image, Level};
use super::format::CHANNELS;
use super::lookup::{Detail, Lookup, Reading};
use super::{between, clamp_index, float, int, to_float};
use crate::llvm::{Builder, Ty, Value};

/// CUDA keeps this many bits of the way from one texel, or one level, to the next.
const FRACTION_BITS: u32 = 8;
const STEPS: u32 = 1 << FRACTION_BITS;
/// Past every texture and its mirror image, and small enough for fixed point.
const FAR: f64 = (1 << 19) as f64;
const REPEATING: [Beyond; 2] = [Beyond::Wrap, Beyond::Mirror];
const FACES: u32 = 6;

/// A place between two neighbours.
#[derive(Clone, Copy)]
struct Between {
    first: Value,
    /// The second one's weight.
    fraction: Value,
}

impl Between {
    fn from_fixed(b: &Builder, fixed: Value, blended: Value) -> Self {
        let steps = b.select(blended, b.and(fixed, int(STEPS - 1)), int(0));
        Self {
            first: b.binary("ashr", fixed, int(FRACTION_BITS)),
            fraction: b.fmul(to_float(b, steps), float(1.0 / f64::from(STEPS))),
        }
    }

    /// The index and the weight of the first for 0, and of the second for 1.
    fn neighbour(self, b: &Builder, which: Value) -> (Value, Value) {
        let rest = b.binary("fsub", float(1.0), self.fraction);
        let weight = b.select(b.nonzero(which), self.fraction, rest);
        (b.add(self.first, which), weight)
    }
}

struct Sampler<'a> {
    b: &'a Builder<'a>,
    image: Image<'a>,
    lookup: Lookup,
    face: Option<Face<'a>>,
    /// The layer, or a cube's first face.
    slice: Value,
    /// The coordinates, within the face if there is one.
    point: Vec<Value>,
    offsets: &'a [Value],
    /// Whether the coordinates run from 0 to 1.
    normalized: Value,
}

/// The body of a look-up's routine.
pub fn routine(b: &Builder, lookup: Lookup, x: &[Value]) -> Value {
    let (image, geometry) = (Image::new(b, x[0]), lookup.geometry);
    let (point, rest) = x[2..].split_at(geometry.axes);
    let (offsets, detail) = rest.split_at(geometry.axes);
    let last_layer = b.intrinsic("usub.sat", &[image.layers(), int(1)]);
    let layer = b.intrinsic("umin", &[x[1], last_layer]);
    let face = geometry.cube.then(|| Face::towards(b, point));
    let integers = lookup.reading == Reading::Fetch;
    let sampler = Sampler {
        b,
        image,
        lookup,
        slice: b.mul(layer, int(if geometry.cube { FACES } else { 1 })),
        point: (face.as_ref()).map_or(point.to_vec(), |face| face.point().to_vec()),
        offsets,
        normalized: match geometry.cube || integers {
            true => Ty::I1.constant(geometry.cube.into()),
            false => image.has(flag::NORMALIZED),
        },
        face,
    };
    match lookup.reading {
        Reading::Fetch => sampler.fetch(detail),
        Reading::Filter => sampler.filter(detail),
        Reading::Gather(channel) => sampler.gather(channel),
    }
}

impl Sampler<'_> {
    fn fetch(&self, detail: &[Value]) -> Value {
        let b = self.b;
        let level = match self.lookup.detail {
            Detail::Level => b.intrinsic("smax", &[detail[0], int(0)]),
            _ => self.levels(detail).first,
        };
        let mut index = [int(0), int(0), self.slice];
        for (axis, &coordinate) in self.point.iter().enumerate() {
            index[axis] = b.add(coordinate, self.offsets[axis]);
        }
        (self.image).texel(&self.image.level(level), index, CHANNELS.constant(0))
    }

    fn filter(&self, detail: &[Value]) -> Value {
        let (b, floats) = (self.b, Ty::F32.times(4));
        let (levels, blended) = (self.levels(detail), self.image.has(flag::LINEAR));
        let corners = b.select(blended, int(1 << self.point.len()), int(1));
        let sum = b.variable(CHANNELS.constant(0));
        let at_level = |which| {
            let (index, share) = levels.neighbour(b, which);
            let level = self.image.level(index);
            let place = self.place(&level, blended);
            count(b, corners, |corner| {
                let (texel, weight) = self.corner(&level, &place, corner);
                let weight = b.fmul(weight, share);
                // A texel alone keeps its bits, which may be an integer's, and one of no weight
                // adds no NaN.
                let alone = b.fcmp("oeq", weight, float(1.0));
                let before = sum.get();
                sum.set(b.select(alone, texel, before));
                b.when(
                    b.and(b.not(alone), b.fcmp("ogt", weight, float(0.0))),
                    || {
                        let [texel, before] = [texel, before].map(|it| b.bitcast(it, floats));
                        let after = b.intrinsic("fma", &[b.vector(&[weight; 4]), texel, before]);
                        sum.set(b.bitcast(after, CHANNELS));
                    },
                );
            });
        };
        if self.lookup.detail == Detail::Base {
            at_level(int(0));
        } else {
            let both = b.fcmp("ogt", levels.fraction, float(0.0));
            count(b, b.select(both, int(2), int(1)), at_level);
        }
        sum.get()
    }

    fn gather(&self, channel: usize) -> Value {
        let (b, level) = (self.b, self.image.level(int(0)));
        let place = self.place(&level, Ty::I1.constant(1));
        let found = b.variable(CHANNELS.constant(0));
        count(b, int(4), |corner| {
            let value = b.elements(self.corner(&level, &place, corner).0)[channel];
            let insert = format_args!("insertelement {}, {value}, {corner}", found.get());
            found.set(b.assign(CHANNELS, insert));
        });
        // Anticlockwise from the lower left, where rows count downwards.
        let corners = b.elements(found.get());
        b.vector(&[2, 3, 1, 0].map(|corner| corners[corner]))
    }

    /// The mipmap levels to read.
    fn levels(&self, detail: &[Value]) -> Between {
        let (b, image) = (self.b, self.image);
        let wanted = match self.lookup.detail {
            Detail::Base => {
                return Between {
                    first: int(0),
                    fraction: float(0.0),
                };
            }
            Detail::Level => detail[0],
            Detail::Gradients => {
                let (across, down) = detail.split_at(detail.len() / 2);
                let squares = [across, down].map(|change| self.squared_texels(change));
                let longer = b.intrinsic("maxnum", &squares);
                b.fmul(b.intrinsic("log2", &[longer]), float(0.5))
            }
        };
        let range = b.elements(image.level_range());
        let level = between(b, b.fadd(wanted, image.level_bias()), [range[0], range[1]]);
        let level = between(b, level, [float(0.0), to_float(b, image.last_level())]);
        let fixed = b.intrinsic("rint", &[b.fmul(level, float(STEPS.into()))]);
        let blended = image.has(flag::LINEAR_LEVELS);
        let to_nearest = b.select(blended, int(0), int(STEPS / 2));
        let fixed = b.add(b.cast("fptosi", fixed, Ty::I32), to_nearest);
        Between::from_fixed(b, fixed, blended)
    }

    /// The square of a gradient's length, in texels of the first level.
    fn squared_texels(&self, change: &[Value]) -> Value {
        let (b, size) = (self.b, self.image.level(int(0)).size);
        let change = (self.face.as_ref()).map_or(change.to_vec(), |it| it.gradient(change).into());
        change
            .iter()
            .zip(size)
            .fold(float(0.0), |sum, (&by, size)| {
                let texels = self.in_texels(by, size);
                b.intrinsic("fma", &[texels, texels, sum])
            })
    }

    fn in_texels(&self, coordinate: Value, size: Value) -> Value {
        let b = self.b;
        let scale = b.select(self.normalized, to_float(b, size), float(1.0));
        b.fmul(coordinate, scale)
    }

    /// Where the point is among a level's texels, along each axis.
    fn place(&self, level: &Level, blended: Value) -> Vec<Between> {
        let b = self.b;
        let along = |(axis, &coordinate): (usize, &Value)| {
            // Dropping whole pairs of the texture and its image is exact.
            let pairs = b.intrinsic("trunc", &[b.fmul(coordinate, float(0.5))]);
            let near = b.intrinsic("fma", &[pairs, float(-2.0), coordinate]);
            let coordinate = b.select(self.image.ends_in(axis, REPEATING), near, coordinate);
            let texels = self.in_texels(coordinate, level.size[axis]);
            let texels = between(b, texels, [float(-FAR), float(FAR)]);
            let steps = b.fmul(texels, float(STEPS.into()));
            let [nearest, below] = ["rint", "floor"].map(|round| b.intrinsic(round, &[steps]));
            let fixed = b.cast("fptosi", b.select(blended, nearest, below), Ty::I32);
            // Blending goes between texels' centres.
            let fixed = b.sub(fixed, b.select(blended, int(STEPS / 2), int(0)));
            let offset = b.shl(self.offsets[axis], int(FRACTION_BITS));
            Between::from_fixed(b, b.add(fixed, offset), blended)
        };
        self.point.iter().enumerate().map(along).collect()
    }

    /// A texel around a place, and its weight. `corner` has a bit for each axis.
    fn corner(&self, level: &Level, place: &[Between], corner: Value) -> (Value, Value) {
        let b = self.b;
        let (mut wanted, mut weight) = ([int(0), int(0), self.slice], float(1.0));
        let mut index = wanted;
        for (axis, between) in place.iter().enumerate() {
            let which = b.and(b.lshr(corner, int(axis as u32)), int(1));
            let (neighbour, share) = between.neighbour(b, which);
            (wanted[axis], weight) = (neighbour, b.fmul(weight, share));
            index[axis] = self.bring_in(axis, neighbour, level.size[axis]);
        }
        if let Some(face) = &self.face {
            let chosen = b.variable(b.vector(&[index[0], index[1], face.index()]));
            b.when(self.image.has(flag::SEAMLESS), || {
                chosen.set(b.vector(&face.continued([wanted[0], wanted[1]], level.size[0])));
            });
            let chosen = b.elements(chosen.get());
            index = [chosen[0], chosen[1], b.add(self.slice, chosen[2])];
        }
        (self.image.texel(level, index, self.image.border()), weight)
    }

    /// The index that stands for one which may be past an axis's end. The border's stay outside.
    fn bring_in(&self, axis: usize, index: Value, size: Value) -> Value {
        let (b, image) = (self.b, self.image);
        let clamps = image.ends_in(axis, [Beyond::Clamp]);
        let result = b.variable(b.select(clamps, clamp_index(b, index, size), index));
        let outside = b.and(b.icmp("uge", index, size), b.nonzero(size));
        b.when(b.and(outside, image.ends_in(axis, REPEATING)), || {
            let twice = b.shl(size, int(1));
            let period = b.select(image.ends_in(axis, [Beyond::Mirror]), twice, size);
            // From a texel's centre, an approximate quotient has the right floor.
            let centre = b.fadd(to_float(b, index), float(0.5));
            let inverse = b.call("amdgcn.rcp.f32", Ty::F32, &[to_float(b, period)]);
            let periods = b.intrinsic("floor", &[b.fmul(centre, inverse)]);
            let rest = b.sub(index, b.mul(b.cast("fptosi", periods, Ty::I32), period));
            result.set(b.intrinsic("smin", &[rest, b.add(twice, b.not(rest))]));
        });
        result.get()
    }
}

/// Runs `body` for each number below `end`, which is at least 1.
fn count(b: &Builder, end: Value, body: impl FnOnce(Value)) {
    let counter = b.variable(int(0));
    b.repeat(|| {
        body(counter.get());
        counter.set(b.add(counter.get(), int(1)));
        b.icmp("ult", counter.get(), end)
    });
}
