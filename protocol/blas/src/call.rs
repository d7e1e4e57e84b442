//! The message that calls a routine, and the check that both of its ends make.

use rkyv::{Archive, Deserialize, Serialize};
use telewarp_protocol::handle::Address;

use crate::Refusal;
use crate::reading::{Bound, Reading};
use crate::routine::{Place, Routine};
use crate::types::{Diagonal, Fill, Operation, Side, Type};

/// Calls a routine of the catalogue. It travels in a `CallLibrary`.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct CallRoutine {
    /// A [`Routine::name`].
    pub routine: String,
    /// Whether this is the `_64` form.
    pub is_wide: bool,
    /// Whether results may depend on the order of atomic operations.
    pub allows_atomics: bool,
    /// A word for each parameter: an integer, a device address, or cuBLAS's number for a value.
    pub words: Vec<i64>,
    /// In host pointer mode, the value of each scalar. Results need device pointer mode.
    pub host_scalars: Option<Vec<Vec<u8>>>,
}

telewarp_protocol::messages! {
    0x0800 => CallRoutine,
}

/// A call whose arguments are valid.
#[derive(Clone, Debug)]
pub struct Call {
    pub routine: &'static Routine,
    /// Whether this is the `_64` form.
    pub is_wide: bool,
    /// Whether results may depend on the order of atomic operations.
    pub allows_atomics: bool,
    /// The pointer mode.
    pub has_host_scalars: bool,
    /// The arguments after the handle.
    pub arguments: Vec<Argument>,
    /// The device memory that the arguments point to. A call that has nothing to write has none,
    /// and need not be made.
    pub extents: Vec<Extent>,
}

/// One argument, in no vendor's numbering.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Argument {
    Operation(Operation),
    Fill(Fill),
    Side(Side),
    Diagonal(Diagonal),
    /// It fits the width that its parameter has.
    Integer(i64),
    Device(Address),
    /// A pointer to these bytes in host memory, which the caller must align.
    Host(Vec<u8>),
    Type(Type),
    /// `F16`, `F32`, `F64` or `I32`.
    Compute(Type),
    /// The library's default algorithm.
    Algorithm,
    /// A pointer to an `int` in host memory, which the library sets.
    Info,
}

/// Device memory that a call uses. It is never empty, and does not wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Which argument points to it, from 1.
    pub position: usize,
    pub address: Address,
    pub bytes: u64,
    pub is_written: bool,
    /// Whether it holds pointers, which like a kernel's can lead anywhere.
    pub is_indirect: bool,
}

impl CallRoutine {
    /// Checks the arguments as cuBLAS does, and works out the memory that they cover.
    pub fn check(&self) -> Result<Call, Refusal> {
        let routine = Routine::named(&self.routine).ok_or(Refusal::Malformed)?;
        let mut reading = Reading::new(routine, &self.words, self.is_wide)?;
        check_particulars(routine, &reading)?;
        let batch = reading.sizes.batch;
        let is_output = |bound: &Bound| bound.operand.is_written && !bound.is_empty();
        let has_work = batch > 0 && reading.operands.iter().any(is_output);

        let mut values = self.host_scalars.as_deref().map(<[_]>::iter);
        let mut extents = Vec::new();
        // An input is not read if the scalar before it is zero. `None` is one that may be.
        let mut is_scaled_away = Some(false);
        for bound in &reading.operands {
            let Bound { operand, index, .. } = *bound;
            let is_null = bound.address.0 == 0;
            let is_unused = match (operand.place, &mut values) {
                (Place::Scalar, Some(values)) => {
                    let fits = |value: &&Vec<u8>| value.len() as u64 == bound.scalar_bytes();
                    let value = values.next().filter(fits).filter(|_| !operand.is_written);
                    let value = value.ok_or(Refusal::Malformed)?;
                    is_scaled_away = Some(bound.element.is_zero(value));
                    reading.arguments[index] = Argument::Host(value.clone());
                    true
                }
                (Place::Scalar, None) => {
                    is_scaled_away = None;
                    false
                }
                (Place::Optional, _) => is_null,
                _ => !operand.is_written && is_scaled_away.unwrap_or(is_null),
            };
            if !has_work || is_unused || bound.is_empty() {
                continue;
            }
            if is_null {
                return Err(Refusal::invalid(index, "is null"));
            }
            extents.push(bound.extent(batch)?);
        }
        if values.is_some_and(|left| left.len() > 0) {
            return Err(Refusal::Malformed);
        }
        Ok(Call {
            routine,
            is_wide: self.is_wide,
            allows_atomics: self.allows_atomics,
            has_host_scalars: self.host_scalars.is_some(),
            arguments: reading.arguments,
            extents,
        })
    }
}

/// The rules that only one family has.
fn check_particulars(routine: &Routine, reading: &Reading) -> Result<(), Refusal> {
    let sizes = &reading.sizes;
    let in_place = |input: &Bound, operation, output: &Bound| {
        let is_same = input.address == output.address && output.address.0 != 0;
        if is_same && (operation != Operation::None || input.step != output.step) {
            let fault = "is also the output, so must have the same layout";
            return Err(Refusal::invalid(input.index, fault));
        }
        Ok(())
    };
    let unsupported = |case: &str| Err(Refusal::Unsupported(case.into()));
    match (&routine.name[1..], &reading.operands[..]) {
        ("geam", [_, a, _, b, c]) => {
            in_place(a, sizes.trans_a, c).and(in_place(b, sizes.trans_b, c))
        }
        ("trmm", [_, _, b, c]) => in_place(b, Operation::None, c),
        ("gelsBatched", _) if sizes.trans_a != Operation::None => unsupported("with a transpose"),
        ("gelsBatched", _) if sizes.m < sizes.n => unsupported("with fewer rows than columns"),
        ("getrsBatched", [_, pivots, _]) if pivots.address.0 == 0 && !pivots.is_empty() => {
            unsupported("without pivots")
        }
        _ => Ok(()),
    }
}
