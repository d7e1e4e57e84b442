//! What the specification allows one element of a result to be.

use std::fmt;

use crate::format::Format;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expect {
    /// The specification leaves it open.
    Any,
    /// These bits, as many of them as the element has.
    Bits(u64),
    /// A NaN, of any sign and payload.
    Nan(Format),
    /// A zero of either sign.
    Zero(Format),
    /// A number from `low` to `high`, in which the bits of `clear` are clear.
    Between {
        format: Format,
        low: f64,
        high: f64,
        clear: u64,
    },
}

impl Expect {
    /// These bits, or if they are a NaN, any NaN.
    pub fn float(format: Format, bits: u64) -> Self {
        match format.is_nan(bits) {
            true => Self::Nan(format),
            false => Self::Bits(bits),
        }
    }

    pub fn integer(value: i128) -> Self {
        Self::Bits(value as u64)
    }

    pub fn truth(value: bool) -> Self {
        Self::Bits(value.into())
    }

    /// The same, for an element that has only the bits of `mask`.
    pub fn within(self, mask: u64) -> Self {
        match self {
            Self::Bits(bits) => Self::Bits(bits & mask),
            other => other,
        }
    }

    pub fn allows(self, actual: u64) -> bool {
        match self {
            Self::Any => true,
            Self::Bits(bits) => actual == bits,
            Self::Nan(format) => format.is_nan(actual),
            Self::Zero(format) => format.magnitude(actual) == 0,
            Self::Between {
                format,
                low,
                high,
                clear,
            } => (low..=high).contains(&format.value(actual)) && actual & clear == 0,
        }
    }
}

impl fmt::Display for Expect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Any => write!(f, "anything"),
            Self::Bits(bits) => write!(f, "{bits:#x}"),
            Self::Nan(_) => write!(f, "NaN"),
            Self::Zero(_) => write!(f, "a zero"),
            Self::Between {
                low, high, clear, ..
            } => match clear {
                0 => write!(f, "{low:e} to {high:e}"),
                _ => write!(f, "{low:e} to {high:e} with {clear:#x} clear"),
            },
        }
    }
}
