//! One register across a wave, and loops over it that the compiler turns into vector code.
//!
//! What is marked `inline(always)`, here and in `isa`, is meant to land in the interpreter's loop,
//! which is compiled once for the host's wide vector units and once for any host.

pub const LANES: usize = crate::WAVE_SIZE as usize;

/// Lanes in a run, which is what one of the host's wide vectors holds.
pub const RUN: usize = 8;

/// One dword for each lane.
pub type Lanes = [u32; LANES];

/// Proof that the host has AVX2 and FMA.
#[derive(Clone, Copy, Debug)]
pub struct WideHost(());

impl WideHost {
    pub fn detect() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt")
        {
            return Some(Self(()));
        }
        None
    }

    /// Runs `work`, which must be inlined, compiled for the wide vector units.
    #[inline(always)]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[cfg_attr(
            target_arch = "x86_64",
            target_feature(enable = "avx2,fma,bmi1,popcnt")
        )]
        #[inline(never)]
        unsafe fn wide<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `detect` found these features, or `self` would not exist.
        unsafe { wide(work) }
    }
}

/// The numbers of the set bits, in rising order.
#[inline(always)]
pub fn active(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

#[inline(always)]
pub fn map(lanes: &mut Lanes, f: impl Fn(u32) -> u32) {
    for lane in lanes {
        *lane = f(*lane);
    }
}

/// Gives each lane the value of the lane that `source` names.
#[inline(always)]
pub fn gather(to: &mut Lanes, from: &Lanes, source: impl Fn(usize) -> usize) {
    for (lane, to) in to.iter_mut().enumerate() {
        *to = from[source(lane) % LANES];
    }
}

/// Turns four dwords of each of four lanes into four lanes of each of four registers, and back.
#[inline(always)]
pub fn transpose(rows: [[u32; 4]; 4]) -> [[u32; 4]; 4] {
    // The compiler would move the dwords one by one.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE2, and its vectors are four dwords of any value.
    unsafe {
        use std::arch::x86_64::*;
        use std::mem::transmute;
        let [a, b, c, d] = transmute::<[[u32; 4]; 4], [__m128i; 4]>(rows);
        let (ab_low, ab_high) = (_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b));
        let (cd_low, cd_high) = (_mm_unpacklo_epi32(c, d), _mm_unpackhi_epi32(c, d));
        transmute::<[__m128i; 4], [[u32; 4]; 4]>([
            _mm_unpacklo_epi64(ab_low, cd_low),
            _mm_unpackhi_epi64(ab_low, cd_low),
            _mm_unpacklo_epi64(ab_high, cd_high),
            _mm_unpackhi_epi64(ab_high, cd_high),
        ])
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::array::from_fn(|column| rows.map(|row| row[column]))
}

/// The mask of the lanes that have any of `bits`.
#[inline(always)]
pub fn mask_of(lanes: &Lanes, bits: u32) -> u64 {
    // The compiler does not find the instruction that gathers a bit from each element.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE2, and each load reads one chunk of four lanes.
    unsafe {
        use std::arch::x86_64::*;
        let mut clear = 0;
        for (n, sixteen) in lanes
            .as_chunks::<4>()
            .0
            .as_chunks::<4>()
            .0
            .iter()
            .enumerate()
        {
            let test = |four: usize| {
                let values = _mm_loadu_si128(sixteen[four].as_ptr().cast());
                _mm_cmpeq_epi32(
                    _mm_and_si128(values, _mm_set1_epi32(bits as i32)),
                    _mm_setzero_si128(),
                )
            };
            let words = [
                _mm_packs_epi32(test(0), test(1)),
                _mm_packs_epi32(test(2), test(3)),
            ];
            clear |= (_mm_movemask_epi8(_mm_packs_epi16(words[0], words[1])) as u64) << (16 * n);
        }
        !clear
    }
    #[cfg(not(target_arch = "x86_64"))]
    (0..LANES)
        .map(|lane| u64::from(lanes[lane] & bits != 0) << lane)
        .sum()
}

/// The step from each lane to the next, if it is the same throughout every run.
#[inline(always)]
pub fn stride(lanes: &Lanes) -> Option<u32> {
    let stride = lanes[1].wrapping_sub(lanes[0]);
    let runs = lanes.as_chunks::<RUN>().0;
    // The compiler vectorises this across runs, at several times the cost.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE2, and each load reads half of a run.
    let regular = unsafe {
        use std::arch::x86_64::*;
        let step = |n: u32| stride.wrapping_mul(n) as i32;
        let (ramp, half) = (
            _mm_set_epi32(step(3), step(2), step(1), 0),
            _mm_set1_epi32(step(4)),
        );
        let mut differences = _mm_setzero_si128();
        for run in runs {
            let low = _mm_loadu_si128(run.as_ptr().cast());
            let high = _mm_loadu_si128(run[RUN / 2..].as_ptr().cast());
            let within = _mm_xor_si128(_mm_sub_epi32(low, _mm_shuffle_epi32::<0>(low)), ramp);
            let across = _mm_xor_si128(_mm_sub_epi32(high, low), half);
            differences = _mm_or_si128(differences, _mm_or_si128(within, across));
        }
        _mm_movemask_epi8(_mm_cmpeq_epi32(differences, _mm_setzero_si128())) == 0xffff
    };
    #[cfg(not(target_arch = "x86_64"))]
    let regular = runs
        .iter()
        .all(|run| run.windows(2).all(|it| it[1].wrapping_sub(it[0]) == stride));
    regular.then_some(stride)
}

/// Sets each lane to all ones or to zero, by its bit in `mask`.
#[inline(always)]
pub fn expand(lanes: &mut Lanes, mask: u64) {
    for lane in 0..LANES / 2 {
        lanes[lane] = (mask as u32 >> lane & 1).wrapping_neg();
        lanes[lane + LANES / 2] = ((mask >> 32) as u32 >> lane & 1).wrapping_neg();
    }
}

/// Copies the lanes in `mask`.
#[inline(always)]
pub fn blend(to: &mut Lanes, from: &Lanes, mask: u64) {
    if mask == u64::MAX {
        *to = *from;
        return;
    }
    let mut chosen = [0; LANES];
    expand(&mut chosen, mask);
    // If it sees a mask here, the compiler uses masked stores, which are slow on AMD's processors.
    let chosen = std::hint::black_box(&chosen);
    for lane in 0..LANES {
        to[lane] ^= (to[lane] ^ from[lane]) & chosen[lane];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_lane_breaks_a_stride_and_shows_in_a_mask() {
        let regular: Lanes =
            std::array::from_fn(|lane| (lane / RUN * 1000 + lane % RUN * 4) as u32);
        assert_eq!(stride(&regular), Some(4));
        for lane in 0..LANES {
            let mut broken = regular;
            broken[lane] += 1;
            assert_eq!((stride(&broken), mask_of(&broken, 1)), (None, 1 << lane));
        }
    }
}
