//! The families of PTX instructions, one to a file.
//!
//! A family lists its opcodes with the functions that decode them, and defines
//! [`Operation`](crate::ir::Operation)s that emit their code. To add one, write its file and name
//! it in [`FAMILIES`].

mod async_copy;
mod atomic;
mod barrier;
mod bits;
mod carry;
mod compare;
mod convert;
mod directed;
mod dot;
mod elect;
mod float;
mod hints;
mod integer;
mod matrix;
mod mbarrier;
mod memory;
mod moves;
mod narrow;
mod rounding;
mod services;
mod shuffle;
mod special;
mod stack;
mod texture;
mod transcendental;
mod video;
mod warp;

pub use barrier::whole_block_barrier;
pub use bits::not;
pub use compare::integer_comparison;
pub use integer::multiply;
pub use memory::{load, store};
pub use services::Service;
pub use special::special_register;

use crate::{Result, front::Decoder, ir::Type};

/// Decodes one PTX instruction, and appends its IR.
pub type Decode = fn(&mut Decoder) -> Result<()>;

/// A family's opcodes.
type Opcodes = &'static [(&'static str, Decode)];

/// Every family. The first to list an opcode gets it.
const FAMILIES: &[Opcodes] = &[
    async_copy::OPCODES,
    atomic::OPCODES,
    barrier::OPCODES,
    bits::OPCODES,
    carry::OPCODES,
    compare::OPCODES,
    convert::OPCODES,
    dot::OPCODES,
    elect::OPCODES,
    float::OPCODES,
    hints::OPCODES,
    integer::OPCODES,
    matrix::OPCODES,
    mbarrier::OPCODES,
    memory::OPCODES,
    moves::OPCODES,
    stack::OPCODES,
    texture::OPCODES,
    transcendental::OPCODES,
    video::OPCODES,
    warp::OPCODES,
];

/// The function that decodes an opcode.
pub fn decoder(opcode: &str) -> Option<Decode> {
    let mut all = FAMILIES.iter().copied().flatten();
    all.find(|(name, _)| *name == opcode)
        .map(|&(_, decode)| decode)
}

const BITS: &[Type] = &[Type::B16, Type::B32, Type::B64];
const SIGNED: &[Type] = &[Type::S16, Type::S32, Type::S64];
const UNSIGNED: &[Type] = &[Type::U16, Type::U32, Type::U64];
const BYTES: &[Type] = &[Type::B8, Type::U8, Type::S8];
const WIDE_INTEGERS: &[Type] = &[Type::U32, Type::S32, Type::U64, Type::S64];
const FLOATS: &[Type] = &[Type::F32, Type::F64];
const HALVES: &[Type] = &[Type::F16, Type::F16x2, Type::Bf16, Type::Bf16x2];

/// Whether this is a signed, unsigned or untyped integer.
pub fn is_integer(ty: Type) -> bool {
    [BITS, SIGNED, UNSIGNED, BYTES]
        .iter()
        .any(|group| group.contains(&ty))
}

fn is_float(ty: Type) -> bool {
    FLOATS.contains(&ty) || HALVES.contains(&ty)
}
