//! The types that elements are stored in, and the one type that they are computed in.

use std::iter::Sum;
use std::ops::{Add, Div, Mul, Neg, Sub};

use half::{bf16, f16};

/// A `hipDataType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataType {
    F16,
    BF16,
    F32,
    F64,
    /// A complex number of two `f32`.
    C32,
    /// A complex number of two `f64`.
    C64,
    I8,
    I32,
    /// Only ever an index that a routine returns.
    I64,
}

impl DataType {
    /// The type with this value in `library_types.h`, if it is one that the emulator computes with.
    pub fn from_hip(value: i32) -> Option<Self> {
        Some(match value {
            0 => Self::F32,
            1 => Self::F64,
            2 => Self::F16,
            3 => Self::I8,
            4 => Self::C32,
            5 => Self::C64,
            10 => Self::I32,
            14 => Self::BF16,
            _ => return None,
        })
    }

    /// Bytes in an element.
    pub fn size(self) -> usize {
        match self {
            Self::I8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::C32 | Self::I64 => 8,
            Self::C64 => 16,
        }
    }

    /// The type of an element's real part.
    pub fn real(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            real => real,
        }
    }

    /// Whether elements have an imaginary part.
    pub fn is_complex(self) -> bool {
        self != self.real()
    }

    /// # Safety
    ///
    /// `at` must be readable for one element. It need not be aligned.
    #[inline]
    pub(crate) unsafe fn load(self, at: *const u8) -> Number {
        let complex = |[re, im]: [f64; 2]| Number { re, im };
        // SAFETY: the caller's promise, and any bits are a value of these types.
        unsafe {
            match self {
                Self::F16 => Number::real(at.cast::<f16>().read_unaligned().into()),
                Self::BF16 => Number::real(at.cast::<bf16>().read_unaligned().into()),
                Self::F32 => Number::real(at.cast::<f32>().read_unaligned().into()),
                Self::F64 => Number::real(at.cast::<f64>().read_unaligned()),
                Self::C32 => complex(at.cast::<[f32; 2]>().read_unaligned().map(f64::from)),
                Self::C64 => complex(at.cast::<[f64; 2]>().read_unaligned()),
                Self::I64 => Number::real(at.cast::<i64>().read_unaligned() as f64),
                Self::I8 => Number::real(at.cast::<i8>().read().into()),
                Self::I32 => Number::real(at.cast::<i32>().read_unaligned().into()),
            }
        }
    }

    /// Rounds to nearest. An `i8` saturates, and an `i32` wraps as an integer accumulator does.
    ///
    /// # Safety
    ///
    /// `at` must be writable for one element. It need not be aligned.
    #[inline]
    pub(crate) unsafe fn store(self, at: *mut u8, Number { re, im }: Number) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::F16 => at.cast::<f16>().write_unaligned(f16::from_f32(re as f32)),
                Self::BF16 => at.cast::<bf16>().write_unaligned(bf16::from_f32(re as f32)),
                Self::F32 => at.cast::<f32>().write_unaligned(re as f32),
                Self::F64 => at.cast::<f64>().write_unaligned(re),
                Self::C32 => (at.cast::<[f32; 2]>()).write_unaligned([re as f32, im as f32]),
                Self::C64 => at.cast::<[f64; 2]>().write_unaligned([re, im]),
                Self::I64 => at.cast::<i64>().write_unaligned(re as i64),
                Self::I8 => at.cast::<i8>().write(re.round_ties_even() as i8),
                Self::I32 => (at.cast::<i32>()).write_unaligned(re.round_ties_even() as i64 as i32),
            }
        }
    }
}

/// A complex number. Arithmetic on real ones stays real, even with infinities and NaNs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Number {
    pub re: f64,
    pub im: f64,
}

impl Number {
    pub const ZERO: Self = Self::real(0.0);
    pub const ONE: Self = Self::real(1.0);

    /// The number with no imaginary part.
    pub const fn real(re: f64) -> Self {
        Self { re, im: 0.0 }
    }

    /// The conjugate.
    pub fn conj(self) -> Self {
        self.conj_if(true)
    }

    /// The conjugate if `wanted`, or else the number.
    pub fn conj_if(self, wanted: bool) -> Self {
        let im = if wanted { -self.im } else { self.im };
        Self { im, ..self }
    }

    /// The distance from zero.
    pub fn abs(self) -> f64 {
        libm::hypot(self.re, self.im)
    }

    /// The sum of the parts' magnitudes, by which BLAS compares and adds up complex numbers.
    pub fn abs1(self) -> f64 {
        self.re.abs() + self.im.abs()
    }

    /// The Euclidean length of `values`, with no overflow on the way.
    pub fn norm(values: impl Iterator<Item = Self>) -> f64 {
        values.map(Self::abs).fold(0.0, libm::hypot)
    }

    fn map(self, part: impl Fn(f64) -> f64) -> Self {
        Self {
            re: part(self.re),
            im: if self.im == 0.0 { 0.0 } else { part(self.im) },
        }
    }
}

impl Add for Number {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            re: self.re + other.re,
            im: self.im + other.im,
        }
    }
}

impl Neg for Number {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(f64::neg)
    }
}

impl Sub for Number {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(other.neg())
    }
}

impl Mul for Number {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        if other.im == 0.0 {
            return self.map(|part| part * other.re);
        }
        Self {
            re: self.re * other.re - self.im * other.im,
            im: self.re * other.im + self.im * other.re,
        }
    }
}

impl Div for Number {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        if other.im == 0.0 {
            return self.map(|part| part / other.re);
        }
        // Dividing by the length twice keeps its square from overflowing.
        let length = other.abs();
        let shorten = |number: Self| number.map(|part| part / length);
        shorten(self * shorten(other.conj()))
    }
}

impl Sum for Number {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Self::add)
    }
}
