//! Device code that was compiled in parts (`-rdc=true`).
//!
//! NVIDIA's device linker joins the parts' machine code only. Their PTX stays in a fatbin each,
//! which the wrapper of the linked fatbin lists, and is linked here.

use super::{Bytes, ImageError, units_in};
use crate::link::{Linker, Unit};

/// The PTX of a module that may have several parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Linked {
    /// The module.
    pub ptx: Vec<u8>,
    /// Why some parts are not in it: they have machine code only. The rest can run without them.
    pub left_out: Vec<ImageError>,
}

/// Links the fatbins of `parts`. `whole` is what NVIDIA's device linker made of them.
pub fn linked(whole: &[u8], parts: &[&[u8]]) -> Result<Linked, ImageError> {
    let parts: Vec<_> = parts.iter().map(|part| Bytes::new(part)).collect();
    link_parts(Some(Bytes::new(whole)), &parts)
}

pub(super) fn link_parts(whole: Option<Bytes>, parts: &[Bytes]) -> Result<Linked, ImageError> {
    let (mut units, mut lacking) = (Vec::new(), Vec::new());
    for &part in parts {
        match units_in(part) {
            Ok(found) => units.extend(found),
            Err(error @ ImageError::NoPtx { .. }) => lacking.push(error),
            Err(error) => return Err(error),
        }
    }
    let has_code = |error: &_| matches!(error, ImageError::NoPtx { is_empty, .. } if !is_empty);
    let has_no_machine_code = |error: &_| matches!(error, ImageError::NoPtx { architectures, .. } if architectures.is_empty());
    let mut left_out: Vec<_> = lacking.iter().filter(|e| has_code(e)).cloned().collect();
    // Link-time optimisation compiles its parts as one, whose PTX only the result can hold.
    if let Some(whole) = whole
        && (units.is_empty() || left_out.iter().any(has_no_machine_code))
    {
        match units_in(whole) {
            Ok(found) => (units, left_out) = (found, Vec::new()),
            Err(error) if parts.is_empty() => return Err(error),
            Err(_) => {}
        }
    }
    if units.is_empty() {
        let why = left_out.into_iter().chain(lacking).next();
        return Err(why.unwrap_or(ImageError::NoDeviceCode));
    }
    left_out.dedup();
    let ptx = join(units)?;
    Ok(Linked { ptx, left_out })
}

/// Makes one module of units. A single one is left as it is, and unread, unless it needs ours.
pub(super) fn join(mut units: Vec<Vec<u8>>) -> Result<Vec<u8>, ImageError> {
    if units.len() == 1 && !crate::link::needs_grid_barrier(&units[0]) {
        return Ok(units.remove(0));
    }
    let mut linker = Linker::default();
    for (number, text) in (1..).zip(units) {
        linker.add(Unit::read(format!("part {number}"), text)?)?;
    }
    Ok(linker.finish()?.into_bytes())
}
