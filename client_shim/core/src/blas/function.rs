//! cuBLAS's computing functions by name and number, and how each one's words become calls.

use telewarp_blas::{Refusal, Routine};

use super::call::Request;
use super::variants::{VARIANTS, Words};
use super::{Blas, Result, Status};
use crate::{Handle, log};

/// A routine of the catalogue or one of the variants, in its plain or its `_64` form.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Function(u32);

impl Function {
    /// The function that has this symbol.
    pub fn named(symbol: &str) -> Option<Self> {
        let name = symbol.strip_prefix("cublas")?;
        let strip = |name, suffix| {
            str::strip_suffix(name, suffix).map_or((name, false), |rest| (rest, true))
        };
        let (name, is_wide) = strip(name, "_64");
        let (name, is_v2) = strip(name, "_v2");
        let variant = VARIANTS
            .iter()
            .position(|variant| variant.0 == name && !is_v2);
        let row = variant.or_else(|| {
            let routines = Routine::all();
            let row = routines
                .binary_search_by_key(&name, |routine| &routine.name)
                .ok()?;
            (routines[row].is_v2 == is_v2).then_some(VARIANTS.len() + row)
        })?;
        Some(Self(2 * row as u32 + u32::from(is_wide)))
    }

    /// A small number that no other function has.
    pub fn number(self) -> usize {
        self.0 as usize
    }

    fn row(self) -> usize {
        self.number() / 2
    }

    fn is_wide(self) -> bool {
        self.0 % 2 == 1
    }

    fn routine(self) -> &'static Routine {
        &Routine::all()[self.row() - VARIANTS.len()]
    }

    /// Its name in the documentation, less `cublas`.
    pub fn name(self) -> &'static str {
        VARIANTS
            .get(self.row())
            .map_or_else(|| self.routine().name.as_str(), |variant| variant.0)
    }

    /// Calls it. `word` gives the register or stack slot of each argument after the handle, and is
    /// asked only for those that the function has.
    pub fn call(self, handle: Handle<Blas>, word: &dyn Fn(usize) -> i64) -> Result {
        let blas = handle.get()?;
        let words = Words {
            word,
            is_wide: self.is_wide(),
        };
        let requests = match VARIANTS.get(self.row()) {
            Some((name, variant)) => variant
                .requests(name, words, &blas)
                .map_err(|why| self.refuse(name, &why))?,
            None => vec![Request::new(self.routine(), words.is_wide, (0..).map(word))],
        };
        blas.run(self, requests)
    }

    /// Says once why a call is refused, and gives cuBLAS's status for that. Positions are among
    /// the parameters of `routine`, which serves it.
    pub(super) fn refuse(self, routine: &str, refusal: &Refusal) -> Status {
        let name = self.name();
        if let Refusal::Unsupported(case) = refusal {
            return log::unsupported(format_args!("cublas{name} {case}")).into();
        }
        match routine == name {
            true => log::say_once(format_args!("cublas{name}: {refusal}")),
            false => log::say_once(format_args!("cublas{name}, as cublas{routine}: {refusal}")),
        }
        Status::InvalidValue
    }
}
