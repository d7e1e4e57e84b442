//! Atomic updates, done with the host's own atomics so that they hold across cores.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use half::bf16;

use crate::FaultKind;
use crate::isa::number::{narrow, widen, widen_brain};

/// How the old value and one or two operands make the new value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Update {
    Swap,
    /// The operands are the new value and the expected one.
    CompareSwap,
    CompareSwapFloat,
    Add,
    Sub,
    ReverseSub,
    Increment,
    Decrement,
    MinSigned,
    MaxSigned,
    Min,
    Max,
    And,
    Or,
    Xor,
    /// Clears the first operand's bits and sets the second's.
    MaskOr,
    AddFloat,
    MinFloat,
    MaxFloat,
    AddHalves,
    AddBrains,
}

impl Update {
    pub fn compares(self) -> bool {
        matches!(self, Self::CompareSwap | Self::CompareSwapFloat)
    }

    /// Values of four bytes come zero-extended.
    #[inline(always)]
    fn next(self, wide: bool, old: u64, a: u64, b: u64) -> u64 {
        let signed = |bits: u64| {
            if wide {
                bits as i64
            } else {
                (bits as i32).into()
            }
        };
        let single = |bits: u64| f32::from_bits(bits as u32);
        let float = |bits: u64| {
            if wide {
                f64::from_bits(bits)
            } else {
                single(bits).into()
            }
        };
        let replace_if = |condition| if condition { a } else { old };
        let halves = |add: fn(u32, u32) -> u32| {
            let half = |shift: u32| add((old >> shift) as u32, (a >> shift) as u32) << shift;
            u64::from(half(0) | half(16))
        };
        match self {
            Self::Swap => a,
            Self::CompareSwap => replace_if(old == b),
            Self::CompareSwapFloat => replace_if(float(old) == float(b)),
            Self::Add => old.wrapping_add(a),
            Self::Sub => old.wrapping_sub(a),
            Self::ReverseSub => a.wrapping_sub(old),
            Self::Increment if old >= a => 0,
            Self::Increment => old + 1,
            Self::Decrement if old == 0 || old > a => a,
            Self::Decrement => old - 1,
            Self::MinSigned => replace_if(signed(a) < signed(old)),
            Self::MaxSigned => replace_if(signed(a) > signed(old)),
            Self::Min => old.min(a),
            Self::Max => old.max(a),
            Self::And => old & a,
            Self::Or => old | a,
            Self::Xor => old ^ a,
            Self::MaskOr => old & !a | b,
            Self::AddFloat if wide => (float(old) + float(a)).to_bits(),
            Self::AddFloat => (single(old) + single(a)).to_bits().into(),
            Self::MinFloat | Self::MaxFloat if float(a).is_nan() => old,
            Self::MinFloat | Self::MaxFloat if float(old).is_nan() => a,
            Self::MinFloat => replace_if(float(a).total_cmp(&float(old)).is_lt()),
            Self::MaxFloat => replace_if(float(a).total_cmp(&float(old)).is_gt()),
            Self::AddHalves => halves(|a, b| narrow(widen(a) + widen(b))),
            Self::AddBrains => halves(|a, b| {
                bf16::from_f32(widen_brain(a) + widen_brain(b))
                    .to_bits()
                    .into()
            }),
        }
    }

    /// Updates the four or eight bytes at `address`, and returns what they held.
    ///
    /// # Safety
    ///
    /// `address` must be valid for reading and writing `bytes` bytes. Unless it is `contended`, no
    /// other thread may use them meanwhile.
    #[inline(always)]
    pub unsafe fn apply(
        self,
        address: u64,
        bytes: u8,
        [a, b]: [u64; 2],
        contended: bool,
    ) -> Result<u64, FaultKind> {
        if address & (u64::from(bytes) - 1) != 0 {
            return Err(FaultKind::Misaligned(address));
        }
        macro_rules! update {
            ($atomic:ty, $bits:ty) => {{
                // SAFETY: the caller's promise, and the alignment just checked.
                let cell = unsafe { <$atomic>::from_ptr(address as *mut $bits) };
                let [a, b] = [a as $bits, b as $bits].map(u64::from);
                let mut old = cell.load(SeqCst);
                loop {
                    let new = self.next(<$bits>::BITS == 64, old.into(), a, b) as $bits;
                    if !contended {
                        cell.store(new, Relaxed);
                    } else if let Err(newer) = cell.compare_exchange(old, new, SeqCst, SeqCst) {
                        old = newer;
                        continue;
                    }
                    break old.into();
                }
            }};
        }
        Ok(match bytes {
            8 => update!(AtomicU64, u64),
            _ => update!(AtomicU32, u32),
        })
    }
}
