//! D = A × B + C for any layouts, on any GPU: each lane fetches the terms of its own elements.

use super::{
    WHOLE_WARP, chain,
    element::Element,
    fragment::{Fragment, pack},
    layout::{Axis, Layout, Place},
    mfma,
    sparse::Sparsity,
};
use crate::{
    instructions::{directed, rounding::Rounding},
    ir::{Meaning, Operation, Type},
    llvm::{Builder, Ty, Value},
};

const LARGEST_HALF: f64 = 65504.0;

/// One operand of a product.
#[derive(Debug)]
pub struct Matrix {
    pub element: Element,
    pub layout: Layout,
}

/// Its inputs are the registers of A, B and C, and then the metadata of a sparse A.
#[derive(Debug)]
pub struct Product {
    /// With its zeros, if it is sparse.
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub d: Matrix,
    pub sparsity: Option<Sparsity>,
    /// For single bits, the operation that stands for multiplication.
    pub logic: Option<&'static str>,
    /// Only doubles have a choice.
    pub rounding: Rounding,
    pub saturates: bool,
}

impl Product {
    /// The registers that A is given in.
    pub fn a_registers(&self) -> usize {
        let sparse = self.sparsity.as_ref();
        sparse.map_or(&self.a.layout, |a| &a.kept).registers()
    }

    /// Adds one element of A × B to `sum`.
    fn dot(&self, b: &Builder, factors: &[Fragment; 2], place: Place, sum: Value) -> Value {
        let (depth, elements) = (self.a.layout.extent(Axis::K), self.elements());
        let places = (0..depth).map(|k| place.with(Axis::K, k));
        if let Some(logic) = self.logic {
            let words = places.step_by(self.a.layout.packing() as usize);
            return words.fold(sum, |sum, at| {
                let both = b.binary(logic, factors[0].word(&at), factors[1].word(&at));
                b.add(sum, b.intrinsic("ctpop", &[both]))
            });
        }
        places.fold(sum, |sum, at| {
            let [x, y] = [0, 1].map(|n| elements[n].widen(b, factors[n].element(&at)));
            if elements[0].is_integer() {
                b.add(sum, b.mul(x, y))
            } else if self.rounding == Rounding::Nearest {
                b.intrinsic("fma", &[x, y, sum])
            } else {
                directed::fused(b, self.rounding, [x, y, sum])
            }
        })
    }

    fn elements(&self) -> [Element; 2] {
        [self.a.element, self.b.element]
    }

    fn add(&self, b: &Builder, term: Value, addend: Value) -> Value {
        match self.d.element {
            Element::S32 if self.saturates => b.intrinsic("sadd.sat", &[term, addend]),
            Element::S32 => b.add(term, addend),
            _ => b.fadd(term, addend),
        }
    }

    /// A sum as an element of D.
    fn narrow(&self, b: &Builder, mut sum: Value) -> Value {
        let half = self.d.element == Element::F16;
        if self.saturates && !self.d.element.is_integer() {
            let most = if half { LARGEST_HALF } else { f32::MAX.into() };
            let below = b.intrinsic("minnum", &[sum, Ty::F32.float(most)]);
            let finite = b.intrinsic("maxnum", &[below, Ty::F32.float(-most)]);
            sum = b.select(b.fcmp("uno", sum, sum), sum.like(0), finite);
        }
        if half {
            b.cast("fptrunc", sum, Ty::of(Type::F16))
        } else {
            sum
        }
    }
}

impl Operation for Product {
    fn meaning(&self) -> Meaning {
        WHOLE_WARP
    }

    fn emit(&self, b: &Builder, inputs: &[Value]) -> Vec<Value> {
        let (left, rest) = inputs.split_at(self.a_registers());
        let (right, rest) = rest.split_at(self.b.layout.registers());
        let (addends, metadata) = rest.split_at(self.c.layout.registers());
        let left = match &self.sparsity {
            Some(sparsity) => sparsity.expand(b, left, metadata[0]),
            None => left.to_vec(),
        };
        let factors = [
            Fragment::new(b, &self.a.layout, &left),
            Fragment::new(b, &self.b.layout, right),
        ];
        let layout = &self.d.layout;
        let chains = matches!(self.d.element, Element::F32 | Element::S32)
            && self.c.element == self.d.element
            && !self.saturates;
        let terms = match mfma::Factors::new(b, &factors, self.elements(), layout) {
            Some(ready) if chains => {
                return chain::accumulate(b, ready, layout, addends, |x, y| self.add(b, x, y));
            }
            ready => ready.map(|ready| mfma::leave(b, layout, &ready.onto(b, None))),
        };
        let addends = Fragment::new(b, &self.c.layout, addends);
        let element = |number| {
            let place = self.d.layout.place(number);
            let addend = self.c.element.widen(b, addends.element(&place));
            let sum = match &terms {
                Some(terms) => self.add(b, terms[number as usize], addend),
                // Only the final sum saturates, and the products alone cannot overflow.
                None if self.d.element.is_integer() => {
                    self.add(b, self.dot(b, &factors, place, addend.like(0)), addend)
                }
                None => self.dot(b, &factors, place, addend),
            };
            self.narrow(b, sum)
        };
        let elements: Vec<_> = (0..self.d.layout.elements()).map(element).collect();
        pack(b, &elements)
    }
}
