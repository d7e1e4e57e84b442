//! Expands the A of `mma.sp`, so that the dense product can do the rest.
//!
//! Of every four cells of a row, two are kept, each with its index. A cell is a 16-bit float, half
//! a `tf32`, a byte, or a pair of 4-bit integers.

use super::{
    element::Element,
    fragment::{Fragment, pack},
    layout::{Axis, Bit, Layout, evaluate},
};
use crate::llvm::{Builder, Value};

#[derive(Debug)]
pub struct Sparsity {
    /// The cells that are kept.
    pub kept: Layout,
    pub metadata: Layout,
    /// Which lanes of each quad have the metadata.
    pub selector: u32,
}

impl Sparsity {
    /// For an A with 16 rows and, zeros included, `depth` columns.
    pub fn new(element: Element, depth: u32, selector: u32) -> Self {
        let cell_bits = if element.is_integer() { 8 } else { 16 };
        let kept = depth * element.bits() / cell_bits / 2;
        Self {
            kept: Layout::factor(Axis::M, 16, kept, cell_bits),
            metadata: Layout::metadata(cell_bits, kept),
            selector,
        }
    }

    /// The registers of the dense A.
    pub fn expand(&self, b: &Builder, kept: &[Value], metadata: Value) -> Vec<Value> {
        let [rows, depth] = [Axis::M, Axis::K].map(|axis| self.kept.extent(axis));
        let dense = Layout::factor(Axis::M, rows, 2 * depth, self.kept.bits);
        let kept = Fragment::new(b, &self.kept, kept);
        let metadata = Fragment::new(b, &self.metadata, &[metadata]);
        let cell = |number| {
            let place = dense.place(number);
            let column = place[Axis::K];
            let wanted = evaluate(b, &column[..2]);
            let candidates = [Bit::Zero, Bit::One].map(|which| {
                let mut from = place.with(Axis::Replica, self.selector);
                from[Axis::K].copy_within(2.., 1);
                from[Axis::K][0] = which;
                let index = b.resize(metadata.element(&from), wanted.ty, false);
                let value = kept.element(&from);
                b.select(b.icmp("eq", index, wanted), value, value.like(0))
            });
            b.or(candidates[0], candidates[1])
        };
        pack(b, &(0..dense.elements()).map(cell).collect::<Vec<_>>())
    }
}
