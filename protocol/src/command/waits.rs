//! Waits that are not for one event: for a value in memory, and for whole contexts.

use std::time::Duration;

use rkyv::{Archive, Deserialize, Serialize};

use crate::handle::{Address, StreamId};

/// Holds a stream until a word of device memory meets a condition.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct WaitValue {
    pub stream: StreamId,
    pub address: Address,
    pub until: Until,
}

/// A condition on a word.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Until {
    /// Whether the word has 8 bytes, and not 4.
    pub wide: bool,
    pub comparison: Comparison,
    pub value: u64,
}

/// How a word is compared with a value. The numbers are CUDA's.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison(pub u8);

impl Comparison {
    /// The word has reached the value, counting in a cycle.
    pub const AT_LEAST: Self = Self(0);
    pub const EQUAL: Self = Self(1);
    /// Some bit is set in both.
    pub const AND: Self = Self(2);
    /// Some bit is clear in both.
    pub const NOR: Self = Self(3);

    /// Whether it is one of the above.
    pub fn is_known(self) -> bool {
        self.0 <= Self::NOR.0
    }
}

impl Until {
    /// The longest of the [`pauses`](Self::pauses).
    pub const LONGEST_PAUSE: Duration = Duration::from_millis(1);

    /// The endless pauses between looks at the word, which grow so that a long wait costs little.
    pub fn pauses() -> impl Iterator<Item = Duration> {
        let next = |&pause: &Duration| Some(Self::LONGEST_PAUSE.min(2 * pause));
        std::iter::successors(Some(Duration::from_micros(10)), next)
    }

    /// The size of the word.
    pub fn bytes(self) -> usize {
        if self.wide { 8 } else { 4 }
    }

    /// Whether a word of [`bytes`](Self::bytes) meets the condition.
    pub fn is_met_by(self, word: &[u8]) -> bool {
        // Both move to the top of 64 bits, so that one piece of arithmetic serves both sizes.
        let mut top = [0; 8];
        top[8 - self.bytes()..].copy_from_slice(word);
        let unused = 64 - 8 * self.bytes();
        let (word, value) = (u64::from_le_bytes(top), self.value << unused);
        match self.comparison {
            Comparison::AT_LEAST => word.wrapping_sub(value) as i64 >= 0,
            Comparison::EQUAL => word == value,
            Comparison::AND => word & value != 0,
            _ => !(word | value) >> unused != 0,
        }
    }
}

/// Makes a stream wait for all work so far of every stream in its context.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct FollowContext {
    pub stream: StreamId,
}

/// Makes all later work in a stream's context, in streams not yet created too, wait for that
/// stream. The stream must be given no further work.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct LeadContext {
    pub stream: StreamId,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_see_only_the_words_own_bits() {
        let cases = [
            (Comparison::AT_LEAST, 5, 5, [true, true]),
            (Comparison::AT_LEAST, 4, 5, [false, false]),
            (Comparison::AT_LEAST, 1, 0xffff_fff0, [true, false]),
            (Comparison::EQUAL, 7, 0x1_0000_0007, [true, false]),
            (Comparison::AND, 1 << 32, 1 << 32, [false, true]),
            (Comparison::NOR, 0xffff_0000, 0xffff, [false, true]),
            (Comparison::NOR, 0xfffe_0000, 0xffff, [true, true]),
        ];
        for (comparison, word, value, expected) in cases {
            let met = [false, true].map(|wide| {
                let until = Until {
                    wide,
                    comparison,
                    value,
                };
                until.is_met_by(&u64::to_le_bytes(word)[..until.bytes()])
            });
            assert_eq!(met, expected, "{comparison:?} {word:#x} {value:#x}");
        }
    }
}
