//! One register across a wave, and loops over it that the compiler turns into vector code.
//!
//! What is marked `inline(always)`, here and in `isa`, is meant to land in the interpreter's loop,
//! which is compiled once for the host's wide vector units and once for any host.

pub const LANES: usize = crate::WAVE_SIZE as usize;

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

/// The mask of the lanes that have any of `bits`.
#[inline(always)]
pub fn mask_of(lanes: &Lanes, bits: u32) -> u64 {
    let (mut low, mut high) = (0u32, 0u32);
    for lane in 0..LANES / 2 {
        low |= u32::from(lanes[lane] & bits != 0) << lane;
        high |= u32::from(lanes[lane + LANES / 2] & bits != 0) << lane;
    }
    u64::from(low) | u64::from(high) << 32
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
    for lane in 0..LANES {
        to[lane] ^= (to[lane] ^ from[lane]) & chosen[lane];
    }
}
