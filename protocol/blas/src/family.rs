//! From the catalogue's rows to routines: one for each precision and each batched form.

use std::sync::LazyLock;

use crate::catalogue::FAMILIES;
use crate::routine::{Element, Parameter, Place, Routine};
use crate::types::Type;

static ROUTINES: LazyLock<Vec<Routine>> = LazyLock::new(|| {
    let families = FAMILIES.iter().copied().flatten();
    let mut routines: Vec<_> = families.flat_map(Family::routines).collect();
    routines.sort_by(|a, b| a.name.cmp(&b.name));
    routines
});

impl Routine {
    /// Every routine, in the order of their names.
    pub fn all() -> &'static [Self] {
        &ROUTINES
    }

    /// The routine with this [name](Self::name).
    pub fn named(name: &str) -> Option<&'static Self> {
        let place = ROUTINES.binary_search_by(|routine| routine.name.as_str().cmp(name));
        place.ok().map(|place| &ROUTINES[place])
    }
}

/// How many problems a routine takes, and how it finds them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// Each vector and matrix is an array of pointers.
    Batched,
    /// Each vector and matrix has a stride.
    Strided,
}

/// A row of the catalogue.
pub struct Family {
    names: &'static str,
    /// Those of the plain form.
    parameters: &'static [Parameter],
    types: &'static [&'static [Type]],
    forms: &'static [Form],
    is_v2: bool,
}

impl Family {
    /// Routines of the reference BLAS, whose plain forms cuBLAS names with `_v2`.
    pub const fn classic(names: &'static str, parameters: &'static [Parameter]) -> Self {
        Self {
            is_v2: true,
            ..Self::extension(names, parameters)
        }
    }

    /// Routines that cuBLAS added.
    pub const fn extension(names: &'static str, parameters: &'static [Parameter]) -> Self {
        Self::typed(names, parameters, &[])
    }

    /// Routines that take their types as arguments.
    pub const fn typed(
        names: &'static str,
        parameters: &'static [Parameter],
        types: &'static [&'static [Type]],
    ) -> Self {
        Self {
            names,
            parameters,
            types,
            forms: &[Form::Plain],
            is_v2: false,
        }
    }

    /// The same routines, in these forms.
    pub const fn forms(self, forms: &'static [Form]) -> Self {
        Self { forms, ..self }
    }

    fn routines(&self) -> impl Iterator<Item = Routine> {
        let precisions = [Type::F32, Type::F64, Type::C32, Type::C64]
            .into_iter()
            .cycle();
        let names = self
            .names
            .split(' ')
            .zip(precisions)
            .filter(|&(name, _)| name != "-");
        names.flat_map(move |(name, precision)| {
            let precision = if name.starts_with('H') {
                Type::F16
            } else {
                precision
            };
            self.forms.iter().map(move |&form| Routine {
                name: form.name(name),
                is_v2: self.is_v2 && form == Form::Plain,
                precision: self.types.is_empty().then_some(precision),
                parameters: form.parameters(self.parameters),
                types: self.types,
            })
        })
    }
}

impl Form {
    fn name(self, plain: &str) -> String {
        let form = match self {
            Self::Plain => "",
            Self::Batched => "Batched",
            Self::Strided => "StridedBatched",
        };
        match plain.strip_suffix("Ex") {
            Some(stem) => format!("{stem}{form}Ex"),
            None => format!("{plain}{form}"),
        }
    }

    fn parameters(self, plain: &[Parameter]) -> Vec<Parameter> {
        let mut parameters = Vec::new();
        for &(mut parameter) in plain {
            if let (Self::Batched, Parameter::Operand(operand)) = (self, &mut parameter)
                && (operand.place, operand.element) == (Place::Device, Element::Same)
            {
                operand.place = Place::Pointers;
            }
            parameters.push(parameter);
            if self == Self::Strided
                && matches!(parameter, Parameter::Leading | Parameter::Increment)
            {
                parameters.push(Parameter::Stride);
            }
        }
        if self != Self::Plain {
            let compute = parameters
                .iter()
                .position(|p| matches!(p, Parameter::Compute));
            parameters.insert(compute.unwrap_or(parameters.len()), Parameter::Batch);
        }
        parameters
    }
}
