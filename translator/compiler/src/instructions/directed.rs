//! Arithmetic that rounds up, down or toward zero.
//!
//! The hardware's rounding mode is never changed. LLVM knows nothing of a change, and would not
//! guard inline assembly against the hazards of matrix and dot instructions. Instead each operation
//! rounds to nearest, works out exactly on which side the true result lies, and steps to the
//! neighbour if that side is the wrong one. If the hardware flushes subnormals, only sums stay
//! exact, and the step may lead to a subnormal that is left to the caller to flush.

use super::rounding::{self, Rounding};
use crate::llvm::{Builder, Scalar, Ty, Value};

/// A result rounded to nearest, and where the true one lies. For a NaN it lies on neither side.
pub struct Nearest {
    value: Value,
    /// Something with the sign of `value`, or zero if `above` and `below` speak of its magnitude.
    sign: Value,
    above: Value,
    below: Value,
}

impl Nearest {
    /// The true result compares with `value` as the first of a pair does with the second. Pairs
    /// that are equal or unordered say nothing.
    pub fn new(b: &Builder, value: Value, pairs: &[[Value; 2]]) -> Self {
        let any = |relation| {
            let each = pairs.iter().map(|&[x, y]| b.fcmp(relation, x, y));
            let none = value.ty.with(Scalar::Int(1)).constant(0);
            each.fold(none, |so_far, next| b.or(so_far, next))
        };
        Self {
            value,
            sign: value,
            above: any("ogt"),
            below: any("olt"),
        }
    }

    /// The true result is `value` plus something with the sign of `error`.
    fn with_error(b: &Builder, value: Value, error: Value) -> Self {
        Self::new(b, value, &[[error, error.like(0)]])
    }

    /// The result in any mode. `value` may be a float, or the bits of one.
    pub fn round(&self, b: &Builder, mode: Rounding) -> Value {
        let [bits, sign] = [self.value, self.sign].map(|x| b.bitcast(x, x.ty.as_ints()));
        let negative = b.icmp("slt", sign, sign.like(0));
        let (inward, outward) = (bits.like(u64::MAX), bits.like(1));
        let (wrong, step) = match mode {
            Rounding::Nearest => return self.value,
            Rounding::Up => (self.above, b.select(negative, inward, outward)),
            Rounding::Down => (self.below, b.select(negative, outward, inward)),
            Rounding::Zero => (b.select(negative, self.above, self.below), inward),
        };
        let step = b.select(wrong, step, bits.like(0));
        b.bitcast(b.add(bits, step), self.value.ty)
    }
}

pub fn negate(b: &Builder, x: Value) -> Value {
    b.assign(x.ty, format_args!("fneg {x}"))
}

/// `magnitude`, negative if just one of the factors is.
pub fn with_sign_of_product(b: &Builder, magnitude: Value, factors: [Value; 2]) -> Value {
    let [x, y] = factors.map(|factor| b.bitcast(factor, factor.ty.as_ints()));
    b.intrinsic(
        "copysign",
        &[magnitude, b.bitcast(b.xor(x, y), magnitude.ty)],
    )
}

fn minus(b: &Builder, x: Value, y: Value) -> Value {
    b.binary("fsub", x, y)
}

fn fma(b: &Builder, x: Value, y: Value, z: Value) -> Value {
    b.intrinsic("fma", &[x, y, z])
}

/// A fraction from a half up to one, and an exponent. Zeros, infinities and NaNs stay as they are.
fn split(b: &Builder, x: Value) -> (Value, Value) {
    let exponent = format!("amdgcn.frexp.exp.i32.{}", x.ty.suffix());
    let fraction = b.intrinsic("amdgcn.frexp.mant", &[x]);
    (fraction, b.call(&exponent, Ty::I32, &[x]))
}

/// `x` divided by a power of two.
fn unscale(b: &Builder, x: Value, exponent: Value) -> Value {
    let name = format!("ldexp.{}.i32", x.ty.suffix());
    b.call(&name, x.ty, &[x, b.sub(exponent.like(0), exponent)])
}

/// `x + y`. Taking the larger term from the rounded sum is exact, and taking the smaller rounds to
/// something that cannot mislead.
pub fn add(b: &Builder, mode: Rounding, [x, y]: [Value; 2]) -> Value {
    // Terms that cancel give -0 in this mode alone.
    if mode == Rounding::Down {
        return negate(b, add(b, Rounding::Up, [x, y].map(|term| negate(b, term))));
    }
    let sum = b.fadd(x, y);
    if mode == Rounding::Zero {
        // The same test on magnitudes is shorter, and every `roundf` has this form.
        let [p, q, size] = [x, y, sum].map(|value| b.intrinsic("fabs", &[value]));
        let [larger, smaller] = ["maxnum", "minnum"].map(|name| b.intrinsic(name, &[p, q]));
        let pair = [
            with_sign_of_product(b, smaller, [x, y]),
            minus(b, size, larger),
        ];
        let (near, sign) = (Nearest::new(b, sum, &[pair]), sum.like(0));
        return Nearest { sign, ..near }.round(b, mode);
    }
    let pairs = [[y, minus(b, sum, x)], [x, minus(b, sum, y)]];
    Nearest::new(b, sum, &pairs).round(b, mode)
}

/// `x * y`. Here and below, the remainder is taken near one, where it cannot underflow.
pub fn multiply(b: &Builder, mode: Rounding, [x, y]: [Value; 2]) -> Value {
    let (product, (x, ex), (y, ey)) = (b.fmul(x, y), split(b, x), split(b, y));
    let scaled = unscale(b, product, b.add(ex, ey));
    Nearest::with_error(b, product, fma(b, x, y, negate(b, scaled))).round(b, mode)
}

/// `x / y`, given its nearest value.
pub fn divide(b: &Builder, mode: Rounding, [x, y]: [Value; 2], quotient: Value) -> Value {
    let ((x, ex), (y, ey)) = (split(b, x), split(b, y));
    let scaled = unscale(b, quotient, b.sub(ex, ey));
    let remainder = fma(b, negate(b, scaled), y, x);
    Nearest::with_error(b, quotient, b.fmul(remainder, y)).round(b, mode)
}

/// The square root of `x`, given its nearest value.
pub fn root(b: &Builder, mode: Rounding, x: Value, root: Value) -> Value {
    let half = b.binary("ashr", split(b, x).1, Ty::I32.constant(1));
    let (x, scaled) = (unscale(b, x, b.add(half, half)), unscale(b, root, half));
    Nearest::with_error(b, root, fma(b, negate(b, scaled), scaled, x)).round(b, mode)
}

/// `x * y + z`
pub fn fused(b: &Builder, mode: Rounding, [x, y, z]: [Value; 3]) -> Value {
    if mode == Rounding::Down {
        return negate(b, fused(b, Rounding::Up, [negate(b, x), y, negate(b, z)]));
    }
    let sum = fma(b, x, y, z);
    if sum.ty == Ty::F64 {
        return fused_doubles(b, [x, y, z], sum).round(b, mode);
    }
    // The product of two singles is a double, so this is a sum of two terms, as in `add`.
    let doubles = sum.ty.with(Scalar::Double);
    let [x, y, z, wide] = [x, y, z, sum].map(|value| b.cast("fpext", value, doubles));
    let product = b.fmul(x, y);
    let pairs = [[product, minus(b, wide, z)], [z, minus(b, wide, product)]];
    Nearest::new(b, sum, &pairs).round(b, mode)
}

/// [`fused`] for an f32 `x` from 0 to 1, which is how exponentials split their argument. If `z`
/// dwarfs `y` then the sum is close to it, and one more fma gives the error. That condition is
/// nearly always on constants, so LLVM keeps only one of the two ways.
pub fn fused_fraction(b: &Builder, mode: Rounding, [x, y, z]: [Value; 3], flush: bool) -> Value {
    let [factor, addend] = [y, z].map(|value| b.intrinsic("fabs", &[value]));
    let ascending = [
        [y.ty.float(1.0), factor],
        [b.fadd(factor, factor), addend],
        [y.ty.float(2f64.powi(23)), addend],
        [addend, y.ty.float(2f64.powi(126))],
    ];
    let each = ascending.map(|[low, high]| b.fcmp("ole", low, high));
    let close = each
        .into_iter()
        .fold(Ty::I1.constant(1), |p, q| b.and(p, q));
    let sum = fma(b, x, y, z);
    let error = fma(b, x, y, minus(b, z, sum));
    let near = Nearest::with_error(b, sum, error);
    let short = Nearest { sign: z, ..near }.round(b, mode);
    let long = fused(b, mode, [x, y, z]);
    // The last step is on bits, so the hardware cannot flush its result.
    b.select(
        close,
        short,
        if flush {
            rounding::flush(b, long)
        } else {
            long
        },
    )
}

/// A rounded sum, and what the rounding lost.
fn two_sum(b: &Builder, x: Value, y: Value) -> (Value, Value) {
    let sum = b.fadd(x, y);
    let y_kept = minus(b, sum, x);
    let x_kept = minus(b, sum, y_kept);
    (sum, b.fadd(minus(b, x, x_kept), minus(b, y, y_kept)))
}

/// Boldo and Muller's exact error of an fma, on terms that are scaled so that none underflows.
fn fused_doubles(b: &Builder, terms: [Value; 3], nearest: Value) -> Nearest {
    /// A term this many binary places below the other counts only by its sign.
    const NEGLIGIBLE: u64 = 200;
    /// Stands for the exponent of zero.
    const LOWEST: i32 = -4096;
    let [(x, ex), (y, ey), (z, ez)] = terms.map(|term| split(b, term));
    let [ep, ez] = [(b.fmul(x, y), b.add(ex, ey)), (z, ez)].map(|(term, exponent)| {
        let zero = b.fcmp("oeq", term, term.like(0));
        b.select(zero, exponent.like(LOWEST as u64), exponent)
    });
    let top = b.intrinsic("smax", &[ep, ez]);
    let [x, z] = [(x, ep), (z, ez)].map(|(term, exponent)| {
        let places = b.intrinsic("smin", &[b.sub(top, exponent), top.like(NEGLIGIBLE)]);
        unscale(b, term, places)
    });
    let (sum, product) = (fma(b, x, y, z), b.fmul(x, y));
    let (low, lowest) = two_sum(b, z, fma(b, x, y, negate(b, product)));
    let (high, middle) = two_sum(b, product, low);
    let error = b.fadd(b.fadd(minus(b, high, sum), middle), lowest);
    // These two differ only if the real result overflowed or is subnormal.
    let lost = minus(b, sum, unscale(b, nearest, top));
    let error = b.select(b.fcmp("one", lost, lost.like(0)), lost, error);
    Nearest::with_error(b, nearest, error)
}

/// `x * y + z` for bfloat16 values held as f32, in a form that a rounding to bfloat16 makes exact:
/// if the sum is not an f32, then its neighbour whose last bit is set.
pub fn fused_to_odd(b: &Builder, [x, y, z]: [Value; 3]) -> Value {
    /// The classes of `llvm.is.fpclass` that are finite and not zero.
    const PROPER: u64 = 0x198;
    let sum = fma(b, x, y, z);
    // The product is an f32, so one of these is the error, and the other has its sign or is zero.
    let if_addend_leads = fma(b, x, y, minus(b, z, sum));
    let if_product_leads = b.fadd(fma(b, x, y, negate(b, sum)), z);
    let error = b.fadd(if_addend_leads, if_product_leads);
    let inexact = b.call(
        &format!("is.fpclass.{}", sum.ty.suffix()),
        sum.ty.with(Scalar::Int(1)),
        &[error, Ty::I32.constant(PROPER)],
    );
    let [bits, error] = [sum, error].map(|value| b.bitcast(value, sum.ty.as_ints()));
    let cut = b.add(bits, b.binary("ashr", b.xor(bits, error), bits.like(31)));
    let odd = b.select(inexact, b.or(cut, bits.like(1)), bits);
    // Before sm_90, sums and products are written as fmas. Rounding those twice does no harm.
    let plain = [(y, 1.0), (y, -1.0), (x, -1.0), (z, -0.0)].map(|(value, constant)| {
        let whole = |value| b.bitcast(value, Ty::int(sum.ty.bits()));
        let equal = b.icmp("eq", whole(value), whole(sum.ty.float(constant)));
        b.and(b.call("is.constant.i1", Ty::I1, &[equal]), equal)
    });
    let plain = plain
        .into_iter()
        .fold(Ty::I1.constant(0), |p, q| b.or(p, q));
    b.select(plain, sum, b.bitcast(odd, sum.ty))
}
