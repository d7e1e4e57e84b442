//! Expected results, written from the PTX ISA specification (9.1) for clarity and not for speed.
//!
//! A reference gives what each element of each output may be, lowest first, or `None` for a form
//! that it does not know.

mod approximate;
mod atomic;
mod bits;
mod compare;
mod convert;
mod float;
mod integer;
mod video;
mod warp;

use crate::expect::Expect;
use crate::form::{Form, Sample, mask};

pub const WARP: usize = 32;

type Results = Option<Vec<Expect>>;

#[derive(Clone, Copy)]
pub enum Reference {
    /// The result depends on one thread's inputs.
    Thread(fn(&Form, Sample) -> Results),
    /// It depends on the whole warp's, and on the lane.
    Warp(fn(&Form, &[Sample], usize) -> Results),
}

const REFERENCES: [(&str, Reference); 9] = [
    ("approximate", Reference::Thread(approximate::results)),
    ("atomic", Reference::Thread(atomic::results)),
    ("bits", Reference::Thread(bits::results)),
    ("compare", Reference::Thread(compare::results)),
    ("convert", Reference::Thread(convert::results)),
    ("float", Reference::Thread(float::results)),
    ("integer", Reference::Thread(integer::results)),
    ("video", Reference::Thread(video::results)),
    ("warp", Reference::Warp(warp::results)),
];

impl Reference {
    pub fn named(name: &str) -> Result<Self, String> {
        let found = REFERENCES.iter().find(|known| known.0 == name);
        let names = || REFERENCES.map(|known| known.0).join(", ");
        let unknown = || format!("`{name}` is unknown; the references are {}", names());
        found.map(|known| known.1).ok_or_else(unknown)
    }
}

impl Form {
    /// What `lane` may get, when its warp has these inputs.
    pub fn expected(&self, warp: &[Sample], lane: usize) -> Results {
        let mut results = match (&self.example, self.reference) {
            (Some(example), _) => example.results.clone(),
            (None, Reference::Thread(results)) => results(self, warp[lane])?,
            (None, Reference::Warp(results)) => results(self, warp, lane)?,
        };
        let mut masks = self.outputs.iter().flat_map(|o| o.elements(mask(64)));
        for result in &mut results {
            *result = result.within(masks.next()?);
        }
        masks.next().is_none().then_some(results)
    }
}

/// Applies `each` to the inputs' first elements, then for a packed type to their second.
fn by_element(form: &Form, sample: Sample, each: impl Fn(Sample) -> Option<Expect>) -> Results {
    let kind = form.type_from_end(0)?;
    let nth = |index| sample.map(|register| kind.elements(register).nth(index).unwrap_or(0));
    let indices = kind.elements(0).enumerate();
    indices.map(|(index, _)| each(nth(index))).collect()
}
