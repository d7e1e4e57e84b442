//! LLVM's types and values, as far as we use them.

use std::fmt;

use crate::ir::{self, Space, Type};

/// A type that is not a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    /// No value, or an aggregate whose type its user spells out.
    Void,
    /// An integer of so many bits.
    Int(u32),
    /// IEEE binary16.
    Half,
    /// bfloat16. Only atomics use it: elsewhere it is an `i16`.
    Bfloat,
    /// IEEE binary32.
    Float,
    /// IEEE binary64.
    Double,
    /// A pointer.
    Pointer(Space),
}

/// A scalar or a vector type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ty {
    /// The type of its elements.
    pub scalar: Scalar,
    /// How many there are. One makes it a scalar.
    pub lanes: u32,
}

impl Ty {
    /// `void`
    pub const VOID: Self = Self::new(Scalar::Void);
    /// `i1`
    pub const I1: Self = Self::int(1);
    /// `i32`
    pub const I32: Self = Self::int(32);
    /// `i64`
    pub const I64: Self = Self::int(64);
    /// `float`
    pub const F32: Self = Self::new(Scalar::Float);
    /// `double`
    pub const F64: Self = Self::new(Scalar::Double);

    /// A scalar type.
    pub const fn new(scalar: Scalar) -> Self {
        Self { scalar, lanes: 1 }
    }

    /// An integer type.
    pub const fn int(bits: u32) -> Self {
        Self::new(Scalar::Int(bits))
    }

    /// A pointer type.
    pub const fn pointer(space: Space) -> Self {
        Self::new(Scalar::Pointer(space))
    }

    /// The type that operations get a PTX type as.
    pub fn of(ty: Type) -> Self {
        match ty {
            Type::F16 => Self::new(Scalar::Half),
            Type::F16x2 => Self::new(Scalar::Half).times(2),
            Type::Bf16x2 => Self::int(16).times(2),
            Type::F32 => Self::F32,
            Type::F64 => Self::F64,
            _ => Self::int(ir::bits(ty)),
        }
    }

    /// A vector of this type's scalars.
    pub const fn times(self, lanes: u32) -> Self {
        Self { lanes, ..self }
    }

    /// As many lanes of another scalar.
    pub const fn with(self, scalar: Scalar) -> Self {
        Self { scalar, ..self }
    }

    /// As many integers of the same width.
    pub fn as_ints(self) -> Self {
        self.with(Scalar::Int(self.scalar_bits()))
    }

    /// The width of one element.
    pub fn scalar_bits(self) -> u32 {
        match self.scalar {
            Scalar::Void => 0,
            Scalar::Int(bits) => bits,
            Scalar::Half | Scalar::Bfloat => 16,
            Scalar::Float | Scalar::Pointer(Space::Shared | Space::Local) => 32,
            Scalar::Double | Scalar::Pointer(_) => 64,
        }
    }

    /// The width of all elements.
    pub fn bits(self) -> u32 {
        self.scalar_bits() * self.lanes
    }

    /// The constant with these bits, cut to size, in each element.
    pub fn constant(self, bits: u64) -> Value {
        let unused = 64 - self.scalar_bits().clamp(1, 64);
        Value {
            ty: self,
            name: Name::Constant(self, bits << unused >> unused),
        }
    }

    /// A floating-point constant. For `half` it must be zero or a normal number that fits exactly.
    pub fn float(self, value: f64) -> Value {
        let single = u64::from((value as f32).to_bits());
        self.constant(match self.scalar {
            Scalar::Double => value.to_bits(),
            Scalar::Half if value != 0.0 => {
                let rebias = (127 - 15) << 10;
                (single >> 31 << 15) | (((single & 0x7fff_ffff) >> 13) - rebias)
            }
            _ => single,
        })
    }

    /// A value of which nothing is known.
    pub fn undefined(self) -> Value {
        Value {
            ty: self,
            name: Name::Fixed("undef"),
        }
    }

    /// How the names of overloaded intrinsics spell the type.
    pub fn suffix(self) -> String {
        let vector = if self.lanes > 1 {
            format!("v{}", self.lanes)
        } else {
            String::new()
        };
        let kind = if matches!(self.scalar, Scalar::Int(_)) {
            'i'
        } else {
            'f'
        };
        format!("{vector}{kind}{}", self.scalar_bits())
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.lanes > 1 {
            return write!(f, "<{} x {}>", self.lanes, self.times(1));
        }
        f.write_str(match self.scalar {
            Scalar::Int(bits) => return write!(f, "i{bits}"),
            Scalar::Void => "void",
            Scalar::Half => "half",
            Scalar::Bfloat => "bfloat",
            Scalar::Float => "float",
            Scalar::Double => "double",
            Scalar::Pointer(Space::Generic) => "ptr",
            Scalar::Pointer(Space::Global) => "ptr addrspace(1)",
            Scalar::Pointer(Space::Shared) => "ptr addrspace(3)",
            Scalar::Pointer(Space::Constant) => "ptr addrspace(4)",
            Scalar::Pointer(Space::Local) => "ptr addrspace(5)",
        })
    }
}

/// A typed value. It prints with its type, and its `name` prints without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    /// Its type.
    pub ty: Ty,
    /// Its spelling.
    pub name: Name,
}

impl Value {
    /// A constant of the same type.
    pub fn like(self, bits: u64) -> Self {
        self.ty.constant(bits)
    }

    /// Its bits, if it is a constant.
    pub fn as_constant(self) -> Option<u64> {
        if let Name::Constant(_, bits) = self.name {
            Some(bits)
        } else {
            None
        }
    }

    /// The space that it points into, if it is a pointer.
    pub fn space(self) -> Option<Space> {
        if let Scalar::Pointer(space) = self.ty.scalar {
            Some(space)
        } else {
            None
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.ty, self.name)
    }
}

/// The spelling of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    /// The result of an instruction.
    Temporary(u32),
    /// These bits in each element.
    Constant(Ty, u64),
    /// A keyword or a parameter.
    Fixed(&'static str),
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Temporary(number) => write!(f, "%v{number}"),
            Self::Fixed(text) => f.write_str(text),
            Self::Constant(ty, bits) if ty.lanes > 1 => {
                write!(f, "splat ({})", ty.times(1).constant(bits))
            }
            Self::Constant(ty, bits) => match ty.scalar {
                Scalar::Int(_) => write!(f, "{bits}"),
                Scalar::Pointer(_) => write!(f, "inttoptr ({} {bits} to {ty})", ty.as_ints()),
                _ => write!(f, "bitcast ({} {bits} to {ty})", ty.as_ints()),
            },
        }
    }
}
