//! What a unit's names mean to other units.

use std::fmt;

use crate::parser::Outline;
use crate::{Function, Linkage, Space, Variable};

/// The claim that a unit makes to a name. Of the public ones, the later beats the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Binding {
    /// Defined for this unit alone.
    Private,
    /// Expected of another unit.
    Declared,
    /// Defined, unless another unit does.
    Weak,
    Strong,
}

impl Binding {
    fn of(linkage: Option<Linkage>, is_defined: bool) -> Self {
        match linkage {
            _ if !is_defined => Self::Declared,
            None => Self::Private,
            Some(Linkage::Weak | Linkage::Common) => Self::Weak,
            Some(_) => Self::Strong,
        }
    }
}

/// What units must agree on. Types are not part of it, since compilers choose them freely.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Function {
        is_kernel: bool,
        /// The bytes of each.
        params: Vec<u64>,
        returns: Vec<u64>,
    },
    Variable {
        space: Space,
        /// Unknown for an open array, and free for a `.common` variable.
        bytes: Option<u64>,
    },
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function {
                is_kernel,
                params,
                returns,
            } => {
                let kind = if *is_kernel { "kernel" } else { "function" };
                write!(
                    f,
                    "a {kind} that takes {params:?} bytes and returns {returns:?}"
                )
            }
            Self::Variable { space, bytes } => {
                write!(f, "a {space} variable")?;
                bytes.map_or(Ok(()), |bytes| write!(f, " of {bytes} bytes"))
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Symbol {
    pub name: String,
    pub binding: Binding,
    pub shape: Shape,
}

impl Symbol {
    pub fn all(outline: &Outline) -> Vec<Self> {
        let functions = (outline.functions.iter()).map(|declared| {
            // An alias has no body of its own.
            let meant = outline.function(&declared.name).unwrap_or(declared);
            Self::function(declared, meant.body.is_some())
        });
        (functions.chain(outline.declarations.iter().map(Self::variable))).collect()
    }

    fn function(function: &Function, is_defined: bool) -> Self {
        let sizes = |all: &[Variable]| all.iter().map(|each| each.size).collect();
        Self {
            name: function.name.clone(),
            binding: Binding::of(function.linkage, is_defined),
            shape: Shape::Function {
                is_kernel: function.is_kernel,
                params: sizes(&function.signature.params),
                returns: sizes(&function.signature.returns),
            },
        }
    }

    fn variable(variable: &Variable) -> Self {
        let Variable { linkage, space, .. } = *variable;
        let is_extern = linkage == Some(Linkage::Extern);
        // The launch defines dynamic shared memory, and every unit may call it what it likes.
        let is_dynamic = is_extern && space == Space::Shared && variable.size == 0;
        let is_fixed = variable.size > 0 && linkage != Some(Linkage::Common);
        Self {
            name: variable.name.clone(),
            binding: Binding::of(linkage.filter(|_| !is_dynamic), is_dynamic || !is_extern),
            shape: Shape::Variable {
                space,
                bytes: is_fixed.then_some(variable.size),
            },
        }
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        match (&self.shape, &other.shape) {
            (Shape::Variable { space: a, bytes: m }, Shape::Variable { space: b, bytes: n }) => {
                a == b && m.zip(*n).is_none_or(|(m, n)| m == n)
            }
            (a, b) => a == b,
        }
    }
}
