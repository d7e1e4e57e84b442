//! Decodes `tex` and `tld4`, and calls the routine for their kind of look-up.

use telewarp_ptx::Operand as Syntax;

use super::{Geometry, format::CHANNELS, sample};
use crate::{
    Result,
    front::Decoder,
    ir::{Input, Meaning, Operation, Type},
    llvm::{Builder, Scalar, Ty, Value},
};

/// How a look-up chooses its mipmap level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// It takes the first.
    Base,
    /// One input gives it.
    Level,
    /// From the coordinates' change along the screen's two axes.
    Gradients,
}

/// What a look-up makes of the texels around its coordinates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// The coordinates are integers, and name one texel.
    Fetch,
    /// It filters them as the descriptor says.
    Filter,
    /// It gives this channel of each of four.
    Gather(usize),
}

/// Its inputs are the handle, the layer, the coordinates, their offsets, and what `detail` needs.
#[derive(Clone, Copy, Debug)]
pub struct Lookup {
    pub geometry: Geometry,
    pub detail: Detail,
    pub reading: Reading,
    result: Type,
}

const DETAILS: &[(&str, Detail)] = &[
    ("base", Detail::Base),
    ("level", Detail::Level),
    ("grad", Detail::Gradients),
];
const GATHERED: &[(&str, usize)] = &[("r", 0), ("g", 1), ("b", 2), ("a", 3)];
const RESULTS: &[Type] = &[Type::U32, Type::S32, Type::F32, Type::F16, Type::F16x2];

pub fn decode(d: &mut Decoder) -> Result<()> {
    let geometry = Geometry::take(d)?;
    let lanes = d.require(&[("v2", 2), ("v4", 4)])?;
    let (result, coordinate) = (d.ty(&[RESULTS])?, d.ty(&[&[Type::S32, Type::F32]])?);
    let (reading, detail) = match (d.opcode(), coordinate) {
        ("tld4", _) => (Reading::Gather(d.require(GATHERED)?), None),
        (_, Type::S32) => (Reading::Fetch, d.choice(DETAILS)),
        _ => (Reading::Filter, d.choice(DETAILS)),
    };
    let gathers = matches!(reading, Reading::Gather(_));
    if (lanes == 2) != (result == Type::F16x2)
        || coordinate == Type::S32 && (geometry.cube || gathers)
        || gathers && geometry.axes != 2 && !geometry.cube
    {
        return Err(d.unsupported());
    }
    let detail = detail.unwrap_or(Detail::Base);

    let mut inputs = geometry.place(d, 1, coordinate)?;
    let (details, next) = match detail {
        Detail::Base => (Vec::new(), 2),
        Detail::Level => (vec![d.input(2, coordinate)?], 3),
        Detail::Gradients => {
            let [across, down] = [2, 3].map(|index| geometry.along_axes(d, index, Type::F32));
            ([across?, down?].concat(), 4)
        }
    };
    let offset = d.operand_count() > next
        && (matches!(d.operand(next)?, Syntax::Vector(_)) || d.lanes(next)? > 1);
    if d.operand_count() > next + usize::from(offset) {
        return Err(d.refuse("a depth comparison"));
    }
    inputs.extend(match offset {
        true if geometry.cube => return Err(d.invalid("a cube takes no offsets")),
        true => geometry.along_axes(d, next, Type::S32)?,
        false => vec![Input::value(0, Type::S32); geometry.axes],
    });
    inputs.extend(details);

    let (channels, resident) = match d.operand(0)? {
        Syntax::Pair(channels, resident) => (&**channels, Some(&**resident)),
        channels => (channels, None),
    };
    let mut outputs = Vec::new();
    for channel in d.leading(channels, lanes)? {
        outputs.push(d.write(&channel, result)?);
    }
    outputs.extend(resident.map(|it| d.write(it, Type::Pred)).transpose()?);
    let lookup = Lookup {
        geometry,
        detail,
        reading,
        result,
    };
    d.push(lookup, outputs, inputs);
    Ok(())
}

impl Operation for Lookup {
    /// What a kernel writes to a texture that it reads is undefined until the next kernel.
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let name = format!(
            "{:?}.{}.{:?}",
            self.reading, self.geometry.name, self.detail
        );
        let texel = b.routine(&name, CHANNELS, x, |b, x| sample::routine(b, *self, x));
        let floats = || b.bitcast(texel, Ty::F32.times(4));
        let halves = || b.elements(b.cast("fptrunc", floats(), CHANNELS.with(Scalar::Half)));
        let mut results = match self.result {
            Type::F32 => b.elements(floats()),
            Type::F16 => halves(),
            Type::F16x2 => halves().chunks(2).map(|pair| b.vector(pair)).collect(),
            _ => b.elements(texel),
        };
        // No array is sparse, so every texel is resident.
        results.push(Ty::I1.constant(1));
        results
    }
}
