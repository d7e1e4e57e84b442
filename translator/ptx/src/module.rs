//! A module of PTX, indexed once and parsed a function at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Index;
use std::sync::OnceLock;

use crate::error::{Lines, Parsed};
use crate::image::BYTE_ORDER_MARK;
use crate::parser::{Outline, Parser, too_many_items};
use crate::uses::Uses;
use crate::variables::lives_in_block;
use crate::{
    Block, Error, Function, FunctionId, Kernel, Location, Pos, Statement, Variable, Variables,
    limits,
};

/// The version of the PTX ISA.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// 8 of 8.5.
    pub major: u32,
    /// 5 of 8.5.
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// The NVIDIA architecture that a module was compiled for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    /// 90 of `sm_90a`.
    pub sm: u32,
    /// `a` of `sm_90a`: the features of one architecture, or with `f` of one family.
    pub suffix: Option<char>,
}

impl Target {
    /// Parses `sm_80`, `sm_90a` or `compute_80`.
    pub fn from_name(name: &str) -> Option<Self> {
        let rest = name.strip_prefix("sm_").or(name.strip_prefix("compute_"))?;
        let digits = rest.strip_suffix(['a', 'f']).unwrap_or(rest);
        Some(Self {
            sm: digits.parse().ok()?,
            suffix: rest[digits.len()..].chars().next(),
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.sm)?;
        self.suffix.map_or(Ok(()), |suffix| write!(f, "{suffix}"))
    }
}

/// A module of PTX, which owns its text.
///
/// Reading parses headers and variables only. An error inside a body shows when that body is asked
/// for, and affects no other.
pub struct Module {
    text: String,
    outline: Outline,
    /// By ascending function.
    kernels: Vec<Kernel>,
    variables: Variables,
    lines: OnceLock<Lines>,
    address_taken: OnceLock<Vec<FunctionId>>,
}

impl Module {
    /// Indexes `text`, up to its first NUL if it has one.
    pub fn read(text: impl Into<Vec<u8>>) -> Result<Self, Error> {
        let text = decode(text.into())?;
        let (outline, kernels, variables) =
            index(&text).map_err(|fault| fault.locate(&Lines::of(&text)))?;
        Ok(Self {
            text,
            outline,
            kernels,
            variables,
            lines: OnceLock::new(),
            address_taken: OnceLock::new(),
        })
    }

    /// The text that positions refer to.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its `.version`.
    pub fn version(&self) -> Version {
        self.outline.version
    }

    /// Its `.target`.
    pub fn target(&self) -> Target {
        self.outline.target
    }

    fn lines(&self) -> &Lines {
        self.lines.get_or_init(|| Lines::of(&self.text))
    }

    /// The line and column of `pos`. The first call counts the lines.
    pub fn location(&self, pos: Pos) -> Location {
        self.lines().location(pos)
    }

    /// An error about the item at `pos`.
    pub fn error(&self, pos: Pos, message: impl Into<String>) -> Error {
        Error {
            location: self.location(pos),
            message: message.into(),
        }
    }

    /// Every `.entry` and `.func`, defined or only declared, in the order of their ids.
    pub fn functions(&self) -> &[Function] {
        &self.outline.functions
    }

    /// The function that `name` means, through any `.alias`.
    pub fn function(&self, name: &str) -> Option<&Function> {
        self.outline.function(name)
    }

    /// Parses the body of one of this module's functions.
    pub fn body(&self, function: &Function) -> Result<Block<'_>, Error> {
        let Some(start) = function.body else {
            let message = format!("`{}` is declared but not defined", function.name);
            return Err(self.error(function.pos, message));
        };
        self.outline
            .body(&self.text, start)
            .map_err(|fault| fault.locate(self.lines()))
    }

    fn defined(&self) -> impl Iterator<Item = &Function> {
        self.functions()
            .iter()
            .filter(|function| function.body.is_some())
    }

    /// Parses every body, and returns the first error.
    pub fn check(&self) -> Result<(), Error> {
        self.defined()
            .try_for_each(|function| self.body(function).map(drop))
    }

    /// The kernels that the module defines.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The kernel called `name`.
    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        let id = self.function(name)?.id;
        let index = self
            .kernels
            .binary_search_by_key(&id, |kernel| kernel.function);
        Some(&self.kernels[index.ok()?])
    }

    /// The variables of module scope, in every state space.
    pub fn declarations(&self) -> &[Variable] {
        &self.outline.declarations
    }

    /// The variable of module scope called `name`.
    pub fn declaration(&self, name: &str) -> Option<&Variable> {
        Some(&self.declarations()[*self.outline.declaration_indices.get(name)?])
    }

    /// The block of device memory that holds the `.global` and `.const` variables.
    pub fn variables(&self) -> &Variables {
        &self.variables
    }

    /// The functions that an indirect call can reach, by ascending id: those named by an
    /// initialiser, a `.calltargets`, or any operand but a callee.
    ///
    /// The first call parses every body. One that does not parse cannot run, and takes no address.
    pub fn address_taken(&self) -> &[FunctionId] {
        self.address_taken.get_or_init(|| {
            let given = self
                .declarations()
                .iter()
                .flat_map(|variable| &variable.initializer);
            let mut taken: BTreeSet<_> = given
                .flat_map(|initializer| &initializer.relocations)
                .filter_map(|relocation| Some(self.function(&relocation.symbol)?.id))
                .collect();
            for function in self.defined() {
                if let Ok(body) = self.body(function) {
                    taken.extend(Uses::of(self, function, &body).addresses_taken);
                }
            }
            taken.into_iter().collect()
        })
    }

    /// The bytes of static shared memory that `kernel` and all that it may call declare or name.
    /// This parses those functions.
    pub fn static_shared_bytes(&self, kernel: &Kernel) -> Result<u64, Error> {
        let mut shared = BTreeMap::new();
        let mut seen = BTreeSet::from([kernel.function]);
        let mut pending = vec![kernel.function];
        let mut calls_indirectly = false;
        while let Some(function) = pending.pop().map(|id| &self[id]) {
            let body = self.body(function)?;
            let mut uses = Uses::of(self, function, &body);
            shared.extend(uses.shared.iter().map(|&variable| {
                let bytes = variable
                    .size
                    .saturating_mul(variable.count.unwrap_or(1).into());
                (variable.pos, (bytes, variable.align))
            }));
            if uses.calls_indirectly && !std::mem::replace(&mut calls_indirectly, true) {
                uses.callees.extend(self.address_taken());
            }
            let runs = |id: &FunctionId| self[*id].body.is_some() && !self[*id].is_kernel;
            pending.extend(
                uses.callees
                    .into_iter()
                    .filter(runs)
                    .filter(|&id| seen.insert(id)),
            );
        }
        let sized = shared.into_values().filter(|&(bytes, _)| bytes > 0);
        Ok(sized.fold(0, |end: u64, (bytes, align)| {
            let start = end.checked_next_multiple_of(align).unwrap_or(u64::MAX);
            start.saturating_add(bytes)
        }))
    }
}

impl Index<FunctionId> for Module {
    type Output = Function;

    fn index(&self, id: FunctionId) -> &Function {
        &self.functions()[id.0 as usize]
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("bytes", &self.text.len())
            .field("target", &self.target())
            .field("kernels", &self.kernels.len())
            .finish_non_exhaustive()
    }
}

/// Makes text of what a program or a file holds.
pub(crate) fn decode(mut bytes: Vec<u8>) -> Result<String, Error> {
    bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(bytes.len()));
    if bytes.len() > limits::MODULE_BYTES {
        let (size, limit) = (bytes.len(), limits::MODULE_BYTES);
        return Err(Error {
            location: Location { line: 1, column: 1 },
            message: format!("the module has {size} bytes, and the limit is {limit}"),
        });
    }
    if bytes.starts_with(BYTE_ORDER_MARK) {
        bytes.drain(..BYTE_ORDER_MARK.len());
    }
    // PTX is ASCII, but its comments and file names come in any encoding. Their other bytes become
    // one that is as invalid outside them.
    const SUBSTITUTE: char = '\x1a';
    Ok(String::from_utf8(bytes).unwrap_or_else(|error| {
        let ascii = |&byte: &u8| {
            if byte.is_ascii() {
                byte.into()
            } else {
                SUBSTITUTE
            }
        };
        error.as_bytes().iter().map(ascii).collect()
    }))
}

fn index(text: &str) -> Parsed<(Outline, Vec<Kernel>, Variables)> {
    let outline = Parser::new(text, Pos(0))?.outline()?;
    let kernels = (outline.functions.iter())
        .filter(|function| function.is_kernel && function.body.is_some())
        .map(Kernel::of)
        .collect::<Parsed<_>>()?;
    let (mut statics, mut count) = (Vec::new(), 0);
    for &start in &outline.with_statics {
        // A body that does not parse fails when it is used, so it needs no variables.
        let Ok(body) = outline.body(text, start) else {
            continue;
        };
        let variables = statics_of(&body);
        count += variables.len();
        if count > limits::ITEMS as usize {
            return too_many_items(start);
        }
        statics.push(variables);
    }
    let variables = Variables::lay_out(&outline, &statics)?;
    Ok((outline, kernels, variables))
}

fn statics_of(body: &Block) -> Vec<Variable> {
    let mut statics = Vec::new();
    body.walk(&mut |statement| match statement {
        Statement::Variable(variable) if lives_in_block(variable) => {
            statics.push(Variable::clone(variable));
        }
        _ => {}
    });
    statics
}
