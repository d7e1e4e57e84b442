//! The enumerations of the interface, with the numbers that cuBLAS gives them.

macro_rules! enumerations {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident = $number:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($variant = $number,)*
        }

        impl $name {
            /// The value that has this number in cuBLAS.
            pub fn from_number(number: i64) -> Option<Self> {
                match number {
                    $($number => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    )*};
}

enumerations! {
    /// What is done to a matrix before it is used.
    Operation {
        None = 0,
        Transpose = 1,
        ConjugateTranspose = 2,
    }
    /// Which triangle of a matrix is stored.
    Fill {
        Lower = 0,
        Upper = 1,
    }
    /// Which factor of a product is the special matrix.
    Side {
        Left = 0,
        Right = 1,
    }
    /// Whether a triangular matrix's diagonal is stored.
    Diagonal {
        NonUnit = 0,
        Unit = 1,
    }
    /// An element's type. `cudaDataType` and `hipDataType` agree on the numbers.
    Type {
        F32 = 0,
        F64 = 1,
        F16 = 2,
        I8 = 3,
        C32 = 4,
        C64 = 5,
        I32 = 10,
        BF16 = 14,
    }
}

impl Type {
    /// The size of one element.
    pub fn bytes(self) -> u64 {
        match self {
            Self::I8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::C32 => 8,
            Self::C64 => 16,
        }
    }

    /// The type of an element's real part.
    #[must_use]
    pub fn real(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            real => real,
        }
    }

    /// Whether an element has an imaginary part.
    pub fn is_complex(self) -> bool {
        self.real() != self
    }

    /// The real type that a `cublasComputeType_t` computes in. The pedantic, fast and emulated
    /// variants only permit shortcuts, so each is served by its plain type. Programs written
    /// before CUDA 11 pass a `cudaDataType` instead.
    pub fn of_compute(number: i64) -> Option<Self> {
        match number {
            64 | 65 => Some(Self::F16),
            68 | 69 | 74 | 75 | 77 | 78 => Some(Self::F32),
            70 | 71 | 79 => Some(Self::F64),
            72 | 73 => Some(Self::I32),
            _ => Self::from_number(number).map(Self::real),
        }
    }

    /// Whether the element in `bytes` is zero, of either sign.
    pub fn is_zero(self, bytes: &[u8]) -> bool {
        let sign = if matches!(self, Self::I8 | Self::I32) {
            0
        } else {
            0x80
        };
        bytes.chunks(self.real().bytes() as usize).all(|part| {
            let top = part.split_last();
            top.is_some_and(|(top, rest)| top & !sign == 0 && rest.iter().all(|&byte| byte == 0))
        })
    }
}
