//! Keeps sums in MFMA's registers along a run of products that each add to the one before.
//!
//! Bringing a result home to CUDA's layout costs more than computing it. A lone product is cheapest
//! when MFMA starts from zero and C is added at home. When a second one takes that D as its C, the
//! first is done again with C moved into MFMA's layout, and the rest continue there, so every sum
//! is still rounded in the program's order. LLVM drops the results that nothing else reads.
//!
//! Only the latest product is remembered, as whole-wave registers cannot be spilled.

use super::{
    layout::Layout,
    mfma::{self, Factors, Tiles},
};
use crate::llvm::{Builder, Value};

/// The latest product.
struct Link {
    layout: Layout,
    results: Vec<Value>,
    sums: Sums,
}

enum Sums {
    /// It was the first of its run: its factors and its C.
    Lone(Factors, Vec<Value>),
    Kept(Tiles),
}

/// This lane's elements of A × B + C, where C and D have one layout and MFMA's own type.
pub fn accumulate(
    b: &Builder,
    factors: Factors,
    layout: &Layout,
    addends: &[Value],
    add: impl Fn(Value, Value) -> Value,
) -> Vec<Value> {
    let follows = |link: &Link| {
        let mut pairs = link.results.iter().zip(addends);
        link.layout == *layout
            && pairs.all(|(&result, &addend)| result.ty == addend.ty && b.are_same(result, addend))
    };
    let start = b.take_note().filter(follows).map(|link| match link.sums {
        Sums::Lone(first, addends) => first.onto(b, Some(&mfma::enter(b, layout, &addends))),
        Sums::Kept(tiles) => tiles,
    });
    let tiles = factors.onto(b, start.as_ref());
    let mut results = mfma::leave(b, layout, &tiles);
    let sums = if start.is_some() {
        Sums::Kept(tiles)
    } else {
        let terms = results.iter().zip(addends);
        results = terms.map(|(&term, &addend)| add(term, addend)).collect();
        Sums::Lone(factors, addends.to_vec())
    };
    b.leave_note(Link {
        layout: layout.clone(),
        results: results.clone(),
        sums,
    });
    results
}
