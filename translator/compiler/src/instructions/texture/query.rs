//! `txq`, `suq` and `istypep`, which read the descriptor alone.

use telewarp_ptx::Operand as Syntax;
use telewarp_ptx::texture::{Role, flag};

use super::{descriptor::Image, int};
use crate::{
    Result,
    front::Decoder,
    ir::{Input, Meaning, Operation, Type},
    llvm::{Builder, Ty, Value},
};

/// Its inputs are the handle and a mipmap level.
#[derive(Clone, Copy, Debug)]
enum Query {
    Size(usize),
    Format,
    Channels,
    Layers,
    Levels,
    Flag(u32),
    Beyond(usize),
    /// What is so of every texture or surface that the driver can make.
    Always(u32),
    Is(Role),
    Never,
}

const SIZES: &[(&str, Query)] = &[
    ("width", Query::Size(0)),
    ("height", Query::Size(1)),
    ("depth", Query::Size(2)),
];
const OF_BOTH: &[(&str, Query)] = &[
    ("channel_data_type", Query::Format),
    ("channel_order", Query::Channels),
    ("array_size", Query::Layers),
];
const OF_TEXTURES: &[(&str, Query)] = &[
    ("normalized_coords", Query::Flag(flag::NORMALIZED)),
    ("filter_mode", Query::Flag(flag::LINEAR)),
    ("num_mipmap_levels", Query::Levels),
    ("addr_mode_0", Query::Beyond(0)),
    ("addr_mode_1", Query::Beyond(1)),
    ("addr_mode_2", Query::Beyond(2)),
    ("num_samples", Query::Always(0)),
    ("force_unnormalized_coords", Query::Always(0)),
];
/// 1 stands for rows in order.
const OF_SURFACES: &[(&str, Query)] = &[("memory_layout", Query::Always(1))];

pub fn decode(d: &mut Decoder) -> Result<()> {
    let (query, level) = match d.opcode() {
        "txq" if d.flag("level") => (d.require(SIZES)?, Some(d.input(2, Type::S32)?)),
        "txq" => (d.require(&[SIZES, OF_BOTH, OF_TEXTURES].concat())?, None),
        _ => (d.require(&[SIZES, OF_BOTH, OF_SURFACES].concat())?, None),
    };
    let ty = d.ty(&[&[Type::B32]])?;
    let Syntax::Address {
        base: Some(name),
        offset: 0,
    } = *d.operand(1)?
    else {
        return Err(d.invalid("a handle is written in square brackets"));
    };
    let handle = d.read(&Syntax::Name(name), Type::U64)?;
    let level = level.unwrap_or(Input::value(0, Type::S32));
    let output = d.output(0, ty)?;
    d.push(query, vec![output], vec![handle, level]);
    Ok(())
}

pub fn decode_role(d: &mut Decoder) -> Result<()> {
    let role = match d.ty(&[&[Type::TexRef, Type::SurfRef, Type::SamplerRef]])? {
        Type::TexRef => Query::Is(Role::Texture),
        Type::SurfRef => Query::Is(Role::Surface),
        // A kernel that names a sampler is refused, so no handle is one's.
        _ => Query::Never,
    };
    d.simple(role, Type::Pred, &[Type::U64])
}

impl Operation for Query {
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let image = Image::new(b, x[0]);
        vec![match *self {
            Self::Size(axis) => image.level(x[1]).size[axis],
            Self::Format => image.format(),
            Self::Channels => image.channels(),
            Self::Layers => image.layers(),
            Self::Levels => b.add(image.last_level(), int(1)),
            Self::Flag(flag) => b.resize(image.has(flag), Ty::I32, false),
            Self::Beyond(axis) => b.elements(image.beyond())[axis],
            Self::Always(value) => int(value),
            Self::Never => Ty::I1.constant(0),
            Self::Is(role) => {
                let is = b.variable(Ty::I1.constant(0));
                let check = || is.set(b.icmp("eq", image.role(), int(role as u32)));
                b.when(b.nonzero(x[0]), check);
                is.get()
            }
        }]
    }
}
