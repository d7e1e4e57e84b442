//! Textures and surfaces, in ordinary code: an MI300X has no texture units.
//!
//! A handle is the address of a [`Descriptor`](telewarp_ptx::texture::Descriptor). Formats and
//! modes are known only when the kernel runs, so each kind of look-up is one routine for the whole
//! kernel. Nothing here waits for another lane. This file reads what all the instructions share.

mod cube;
mod descriptor;
mod format;
mod lookup;
mod query;
mod sample;
mod surface;

use telewarp_ptx::Operand as Syntax;

use super::Opcodes;
use crate::{
    Result,
    front::Decoder,
    ir::{Input, Type},
    llvm::{Builder, Ty, Value},
};

pub const OPCODES: Opcodes = &[
    ("tex", lookup::decode),
    ("tld4", lookup::decode),
    ("txq", query::decode),
    ("suq", query::decode),
    ("istypep", query::decode_role),
    ("suld", surface::load),
    ("sust", surface::store),
    ("sured", surface::reduce),
];

/// What an instruction's coordinates are.
#[derive(Clone, Copy, Debug)]
struct Geometry {
    name: &'static str,
    /// Whether a layer's index comes first.
    layered: bool,
    /// How many follow.
    axes: usize,
    /// Whether those are a direction from a cube's centre.
    cube: bool,
}

/// Only graphics interoperability makes the multi-sample textures of `.2dms` and `.a2dms`.
#[rustfmt::skip]
const GEOMETRIES: [Geometry; 7] = [
    Geometry { name: "1d",    layered: false, axes: 1, cube: false },
    Geometry { name: "2d",    layered: false, axes: 2, cube: false },
    Geometry { name: "3d",    layered: false, axes: 3, cube: false },
    Geometry { name: "a1d",   layered: true,  axes: 1, cube: false },
    Geometry { name: "a2d",   layered: true,  axes: 2, cube: false },
    Geometry { name: "cube",  layered: false, axes: 3, cube: true },
    Geometry { name: "acube", layered: true,  axes: 3, cube: true },
];

impl Geometry {
    fn take(d: &mut Decoder) -> Result<Self> {
        d.take(|word| GEOMETRIES.into_iter().find(|it| it.name == word))
            .ok_or_else(|| d.unsupported())
    }

    /// Takes `[handle, {coordinates}]`, as the handle, the layer or 0, and each axis.
    fn place(self, d: &mut Decoder, index: usize, ty: Type) -> Result<Vec<Input>> {
        let Syntax::Texture(parts) = d.operand(index)? else {
            return Err(d.invalid("a handle and coordinates are written in square brackets"));
        };
        let [handle, coordinates] = &parts[..] else {
            return Err(d.refuse("a sampler of its own"));
        };
        let coordinates = d.leading(coordinates, usize::from(self.layered) + self.axes)?;
        let (layer, axes) = coordinates.split_at(self.layered.into());
        let mut inputs = vec![d.read(handle, Type::U64)?];
        inputs.push(match layer {
            [layer] => d.read(layer, Type::U32)?,
            _ => Input::value(0, Type::U32),
        });
        for axis in axes {
            inputs.push(d.read(axis, ty)?);
        }
        Ok(inputs)
    }

    /// Takes a vector with an element for each axis.
    fn along_axes(self, d: &mut Decoder, index: usize, ty: Type) -> Result<Vec<Input>> {
        let vector = d.operand(index)?;
        let elements = d.leading(vector, self.axes)?;
        elements.iter().map(|axis| d.read(axis, ty)).collect()
    }
}

fn int(value: u32) -> Value {
    Ty::I32.constant(value.into())
}

fn float(value: f64) -> Value {
    Ty::F32.float(value)
}

fn widen(b: &Builder, value: Value) -> Value {
    b.resize(value, Ty::I64, false)
}

fn to_float(b: &Builder, value: Value) -> Value {
    b.cast("sitofp", value, Ty::F32)
}

/// The nearest number from `least` to `most`; for a NaN, `least`.
fn between(b: &Builder, value: Value, [least, most]: [Value; 2]) -> Value {
    b.intrinsic("minnum", &[b.intrinsic("maxnum", &[value, least]), most])
}

/// The nearest index below `count`, or 0.
fn clamp_index(b: &Builder, index: Value, count: Value) -> Value {
    let below = b.intrinsic("smin", &[index, b.sub(count, int(1))]);
    b.intrinsic("smax", &[below, int(0)])
}
