//! Links units of relocatable PTX (`nvcc -rdc=true`, `cuLink*`, nvJitLink) into one module.
//!
//! The result is text, so that the rest of the system knows only modules: the units one after
//! another, in which a private name that another unit has too is replaced. [`Module`](crate::Module)
//! then joins each declaration to its definition, and lets a strong definition beat a weak one.
//! Public names never change, nor does a private one that is unique, so the host finds them all.

mod rename;
mod symbol;

use std::collections::{HashMap, HashSet};

use self::symbol::{Binding, Symbol};
use crate::error::Lines;
use crate::module::decode;
use crate::parser::Parser;
use crate::{Error, Pos, limits};

/// Why units cannot be linked. Each names the units as [`Linker::add`] was told.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    /// A unit is not PTX.
    #[error("invalid PTX in {unit}: {error}")]
    Invalid {
        /// Which.
        unit: String,
        /// What is wrong with it.
        error: Error,
    },
    /// Two units define one name, and neither weakly.
    #[error("`{name}` is defined in both {} and {}", units[0], units[1])]
    Duplicate {
        /// The name.
        name: String,
        /// The two units.
        units: [String; 2],
    },
    /// Two units disagree on what a name is.
    #[error("`{name}` is {} in {}, but {} in {}", shapes[0], units[0], shapes[1], units[1])]
    Mismatch {
        /// The name.
        name: String,
        /// The two units.
        units: [String; 2],
        /// What each takes it for.
        shapes: [String; 2],
    },
    /// The result would be past [`limits::MODULE_BYTES`].
    #[error(
        "the linked PTX would be over the limit of {} bytes",
        limits::MODULE_BYTES
    )]
    TooLarge,
}

/// A name that a unit uses and none defines.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("undefined reference to `{name}` in {unit}")]
pub struct Undefined {
    /// The name.
    pub name: String,
    /// The first unit that uses it.
    pub unit: String,
}

/// One unit, whose declarations have been read.
#[derive(Clone, Debug)]
pub struct Unit {
    name: String,
    text: String,
    symbols: Vec<Symbol>,
}

impl Unit {
    /// Reads the declarations of `text`. Errors will call it `name`.
    pub fn read(name: impl Into<String>, text: impl Into<Vec<u8>>) -> Result<Self, LinkError> {
        let name = name.into();
        let invalid = |error| LinkError::Invalid {
            unit: name.clone(),
            error,
        };
        let text = decode(text.into()).map_err(invalid)?;
        let outline = Parser::new(&text, Pos(0)).and_then(|mut parser| parser.outline());
        let outline = outline.map_err(|fault| invalid(fault.locate(&Lines::of(&text))))?;
        let symbols = Symbol::all(&outline);
        Ok(Self {
            name,
            text,
            symbols,
        })
    }

    fn names(&self, wanted: impl Fn(Binding) -> bool) -> impl Iterator<Item = &str> {
        let symbols = self.symbols.iter();
        symbols.filter_map(move |symbol| wanted(symbol.binding).then_some(&*symbol.name))
    }
}

/// Collects units, and joins them.
#[derive(Clone, Debug, Default)]
pub struct Linker {
    units: Vec<Unit>,
    /// The strongest claim to each public name: the index of its unit, and of the symbol there.
    public: HashMap<String, (usize, usize)>,
    bytes: usize,
}

impl Linker {
    /// Adds a unit. If that fails, the linker is as it was.
    pub fn add(&mut self, unit: Unit) -> Result<(), LinkError> {
        if self.bytes + unit.text.len() > limits::MODULE_BYTES {
            return Err(LinkError::TooLarge);
        }
        let mut stronger = Vec::new();
        for (index, new) in unit.symbols.iter().enumerate() {
            if new.binding == Binding::Private {
                continue;
            }
            if let Some((other, old)) = self.claim(&new.name) {
                let name = || new.name.clone();
                let units = || [other.name.clone(), unit.name.clone()];
                if (old.binding, new.binding) == (Binding::Strong, Binding::Strong) {
                    let (name, units) = (name(), units());
                    return Err(LinkError::Duplicate { name, units });
                } else if !old.agrees_with(new) {
                    return Err(LinkError::Mismatch {
                        name: name(),
                        units: units(),
                        shapes: [old, new].map(|symbol| symbol.shape.to_string()),
                    });
                } else if old.binding >= new.binding {
                    continue;
                }
            }
            stronger.push((new.name.clone(), (self.units.len(), index)));
        }
        self.public.extend(stronger);
        self.bytes += unit.text.len();
        self.units.push(unit);
        Ok(())
    }

    /// Adds those of a library's units that define something still undefined, as often as that
    /// leaves something new undefined.
    pub fn add_needed(&mut self, mut library: Vec<Unit>) -> Result<(), LinkError> {
        let defines = |binding| matches!(binding, Binding::Weak | Binding::Strong);
        while let Some(index) =
            (library.iter()).position(|unit| unit.names(defines).any(|name| self.lacks(name)))
        {
            self.add(library.remove(index))?;
        }
        Ok(())
    }

    fn claim(&self, name: &str) -> Option<(&Unit, &Symbol)> {
        let &(unit, symbol) = self.public.get(name)?;
        Some((&self.units[unit], &self.units[unit].symbols[symbol]))
    }

    fn lacks(&self, name: &str) -> bool {
        (self.claim(name)).is_some_and(|(_, symbol)| symbol.binding == Binding::Declared)
    }

    /// Whether no unit has been added.
    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }

    /// The names that are used and not defined, with those that the device's runtime supplies.
    /// They do not stop [`Linker::text`]: only the kernels that need them cannot be translated.
    pub fn undefined(&self) -> Vec<Undefined> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        for unit in &self.units {
            let declared = unit.names(|binding| binding == Binding::Declared);
            let lacking = declared.filter(|name| self.lacks(name)).collect();
            let used = rename::used(&unit.text, lacking).into_iter();
            found.extend(
                used.filter(|name| seen.insert(*name))
                    .map(|name| Undefined {
                        name: name.to_owned(),
                        unit: unit.name.clone(),
                    }),
            );
        }
        found
    }

    /// The linked module.
    pub fn text(&self) -> Result<String, LinkError> {
        let all = self.units.iter().flat_map(|unit| unit.names(|_| true));
        let all: HashSet<_> = all.collect();
        let mut taken: HashSet<_> = self.public.keys().map(String::as_str).collect();
        // No name has this many `$` in a row, so what ends in them and a unit's number is new.
        let runs = all.iter().flat_map(|name| name.split(|c| c != '$'));
        let mark = "$".repeat(runs.map(str::len).max().unwrap_or(0) + 1);

        let mut linked = String::with_capacity(self.bytes + self.units.len());
        for (number, unit) in self.units.iter().enumerate() {
            let private = unit.names(|binding| binding == Binding::Private);
            let clashing = private.filter(|name| !taken.insert(name)).collect();
            rename::copy(
                &unit.text,
                &clashing,
                &format!("{mark}{number}"),
                &mut linked,
            )?;
            linked.push('\n');
        }
        Ok(linked)
    }
}
