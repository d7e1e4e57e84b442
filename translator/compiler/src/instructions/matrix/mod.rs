//! Instructions on matrices that are spread over the lanes of a warp.
//!
//! [`layout`] says once where each element lives. Everything else follows from that: what a lane
//! loads and stores, and which lanes it asks for the terms of a product.

mod chain;
mod element;
mod forms;
mod fragment;
mod layout;
mod mfma;
mod product;
mod sparse;
mod transfer;

use super::Opcodes;
use crate::{
    Result,
    front::Decoder,
    ir::{Agreement, Meaning, WarpSync},
};

pub const OPCODES: Opcodes = &[
    ("ldmatrix", transfer::load_rows),
    ("movmatrix", transfer::transpose),
    ("mma", forms::mma),
    ("wmma", |d| {
        if d.flag("mma") {
            forms::wmma(d)
        } else {
            transfer::load_or_store(d)
        }
    }),
];

const WHOLE_WARP: Meaning = Meaning::Warp(WarpSync {
    masked: false,
    orders_memory: false,
    agreement: Agreement::Never,
});

/// Takes `.sync.aligned`. Before ISA 6.3 the second word was implied.
fn synchronised(d: &mut Decoder) -> Result<()> {
    d.flag("aligned");
    d.require(&[("sync", ())])
}
