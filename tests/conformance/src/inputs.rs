//! The values that a form is tried on. They depend only on the types of its inputs.
//!
//! The first half of the samples is every combination of edge values, as many as fit. The second
//! is random, but shaped so that ties, cancellations and the limits of narrower types are common.

use fastrand::Rng;

use crate::form::{Form, Sample, Type, mask};
use crate::format::Format;
use crate::reference::WARP;

/// How many threads run each form.
pub const SAMPLES: usize = 2048;

/// By the number of inputs that have edge values: how many of each fit in half of the samples.
const EDGES_THAT_FIT: [usize; 5] = [1, 1024, 32, 10, 5];

const SEED: u64 = 0x7e1e;

pub fn samples(form: &Form) -> Vec<Sample> {
    if let Some(example) = &form.example {
        return vec![example.inputs; SAMPLES];
    }
    let mut rng = Rng::with_seed(SEED);
    let mut samples = vec![Sample::default(); SAMPLES];
    let edges: Vec<_> = form.inputs.iter().map(|&input| edges(input)).collect();
    let fit = EDGES_THAT_FIT[edges.iter().filter(|edges| edges.len() > 2).count()];
    let mut stride = 1;
    for (column, (&input, edges)) in form.inputs.iter().zip(&edges).enumerate() {
        for sample in &mut samples {
            let like = form.inputs[..column]
                .iter()
                .position(|&other| other == input);
            sample[column] = match like.filter(|_| rng.u8(..8) == 0) {
                Some(other) => near(input, sample[other], &mut rng),
                None => random(input, &mut rng),
            };
        }
        if edges.len() > 2 {
            let edges = &edges[..fit.min(edges.len())];
            for (index, sample) in samples[..SAMPLES / 2].iter_mut().enumerate() {
                sample[column] = edges[index / stride % edges.len()];
            }
            stride *= edges.len();
        }
        for warp in samples.chunks_mut(WARP) {
            fill_by_warp(input, column, warp, &mut rng);
        }
    }
    samples
}

/// Gives a warp the values in which its lanes depend on each other.
fn fill_by_warp(input: Type, column: usize, warp: &mut [Sample], rng: &mut Rng) {
    let splits = [
        u32::MAX,
        0xffff,
        1,
        1 << 31,
        0x5555_5555,
        rng.u32(..),
        rng.u32(..),
    ];
    let split = splits[rng.usize(..splits.len())];
    let [common, change] = [rng.u64(..), rng.u64(..)];
    let kind = rng.u8(..4);
    for (lane, sample) in warp.iter_mut().enumerate() {
        let is_inside = (split >> lane) & 1 == 1;
        sample[column] = match (input, kind) {
            (Type::Members, _) => if is_inside { split } else { !split }.into(),
            (Type::Few { bits }, _) if rng.u8(..8) < kind => {
                (common ^ (change << (bits / 2))) & mask(bits)
            }
            (Type::Few { bits }, _) => common & mask(bits),
            (Type::Predicate, 0) => is_inside.into(),
            (Type::Predicate, 1) => common & 1,
            _ => continue,
        };
    }
}

/// The edge values of a type, the most telling first.
fn edges(input: Type) -> Vec<u64> {
    match input {
        Type::Integer { .. } => {
            let all = mask(input.register_bits());
            let sign = all / 2 + 1;
            let mut edges = vec![0, all, sign, sign - 1, 1, 2, all - 1, sign + 1];
            edges.extend([0x807f_ff01_7f80_00ff, 0xaaaa_aaaa_8000_7fff, 3, 7].map(|e| e & all));
            for bit in [7, 8, 15, 16, 23, 24, 31, 32, 53] {
                edges.extend([(1 << bit) & all, mask(bit) & all]);
            }
            edges
        }
        Type::Count => vec![
            0,
            1,
            31,
            32,
            8,
            33,
            63,
            64,
            255,
            256,
            15,
            16,
            17,
            65,
            0xffff_ffff,
        ],
        Type::Float(format) => float_edges(format),
        Type::Pair(format) => {
            let (low, high) = (float_edges(format), float_edges(format));
            let high = high.iter().cycle().skip(3);
            low.iter().zip(high).map(|(l, h)| l | (h << 16)).collect()
        }
        _ => Vec::new(),
    }
}

fn float_edges(format: Format) -> Vec<u64> {
    let (sign, infinity, normal) = (format.sign(), format.infinity(), format.least_normal());
    let one = format.nearest(1.0);
    let nan = infinity | (normal / 2);
    let mut edges = vec![0, sign, one, sign | one, infinity, nan, 1, infinity - 1];
    edges.extend([sign | (normal - 1), normal, sign | infinity, sign | nan]);
    edges.extend([infinity + 1, sign | 1, normal - 1, sign | normal]);
    edges.extend([sign | (infinity - 1), one - 1, one + 1, normal + 1]);
    let ties = [0.5, 1.5, 2.0, 2.5, 3.0, 0.1, 65504.0, 65520.0, 127.5, 255.5];
    let mut magnitudes = ties.map(|value| format.nearest(value)).to_vec();
    // The limits of each integer type and each narrower format, with their neighbours.
    let powers = [
        -150, -149, -134, -126, -25, -24, -14, 7, 8, 15, 16, 31, 32, 63, 64, 128,
    ];
    for power in powers.map(|exponent| format.nearest(2f64.powi(exponent))) {
        magnitudes.extend([power.saturating_sub(1), power, power + 1]);
    }
    edges.extend(magnitudes.iter().flat_map(|&bits| [bits, bits | sign]));
    edges
}

fn random(input: Type, rng: &mut Rng) -> u64 {
    match input {
        Type::Integer { .. } => {
            let bits = input.register_bits();
            let magnitude = match rng.bool() {
                true => rng.u64(..),
                false => with_ties(bits, rng) >> rng.u32(..bits),
            };
            (if rng.bool() {
                magnitude
            } else {
                magnitude.wrapping_neg()
            }) & mask(bits)
        }
        Type::Float(format) => random_float(format, rng),
        Type::Pair(format) => random_float(format, rng) | (random_float(format, rng) << 16),
        Type::Count if rng.u8(..16) == 0 => rng.u32(..).into(),
        Type::Count => rng.u64(..40) + 30 * u64::from(rng.u8(..4) == 0),
        Type::Immediate(value) => value,
        _ => rng.bool().into(),
    }
}

/// Random bits that end in a run of zeros or ones, give or take one: at or beside a tie.
fn with_ties(bits: u32, rng: &mut Rng) -> u64 {
    let tie = (rng.u64(..) | 1) << rng.u32(..bits);
    tie.wrapping_add_signed([0, 0, 1, -1][rng.usize(..4)]) & mask(bits)
}

fn random_float(format: Format, rng: &mut Rng) -> u64 {
    let exponent = match rng.u8(..8) {
        0 => return rng.u64(..) & mask(format.bits()),
        1 => rng.u64(..4) * format.least_normal(),
        2 => format.infinity() - rng.u64(1..4) * format.least_normal(),
        kind => {
            let ranges = [-152..-120, -27..66, -12..10];
            let range = ranges.get(usize::from(kind - 3)).cloned();
            format.nearest(2f64.powi(rng.i32(range.unwrap_or(-3..3))))
        }
    };
    let fraction = match rng.bool() {
        true => rng.u64(..format.least_normal()),
        false => with_ties(format.fraction_bits(), rng),
    };
    (rng.u64(..) & format.sign()) | exponent | fraction
}

/// A value equal or close to `other`, or for a float maybe to its negative.
fn near(input: Type, other: u64, rng: &mut Rng) -> u64 {
    let close = other ^ [0, 0, 1, 3][rng.usize(..4)];
    match input {
        Type::Integer { .. } => close,
        Type::Float(format) | Type::Pair(format) => close ^ (rng.u64(..) & format.sign()),
        _ => random(input, rng),
    }
}
