//! `suld`, `sust` and `sured`: an address is found, and then accessed as any global memory is.

use telewarp_ptx::texture::Number;

use super::descriptor::{Image, is_inside};
use super::{Geometry, clamp_index, int, widen};
use crate::{
    Result,
    front::Decoder,
    instructions::WIDE_INTEGERS,
    ir::{self, Access, Input, Meaning, Operation, Space, Type},
    llvm::{Builder, Ordering, Scope, Ty, Value},
};

/// What an access out of range does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outside {
    Trap,
    Clamp,
    /// A load gives zeros, and a store is dropped.
    Zero,
}

/// Gives the address of a place, or null for no access.
#[derive(Debug)]
struct Locate {
    /// The size of the access, if x counts bytes. Otherwise x counts texels.
    bytes: Option<u32>,
    outside: Outside,
}

/// Its inputs are the address, the handle, and the values that it writes.
#[derive(Debug)]
enum Touch {
    Load {
        ty: Ty,
        volatile: bool,
    },
    Store,
    /// Converts channels to the surface's format.
    StoreTexel,
    /// By the names of `atomicrmw`, for a surface of unsigned and of signed integers.
    Reduce([&'static str; 2]),
}

const OUTSIDE: &[(&str, Outside)] = &[
    ("trap", Outside::Trap),
    ("clamp", Outside::Clamp),
    ("zero", Outside::Zero),
];
const UNTYPED: &[Type] = &[Type::B8, Type::B16, Type::B32, Type::B64];
const REDUCTIONS: &[(&str, [&str; 2])] = &[
    ("add", ["add"; 2]),
    ("and", ["and"; 2]),
    ("or", ["or"; 2]),
    ("min", ["umin", "min"]),
    ("max", ["umax", "max"]),
];

/// The modifiers that all three instructions have.
struct Form {
    geometry: Geometry,
    by_texel: bool,
    outside: Outside,
    ty: Type,
    lanes: usize,
}

impl Form {
    fn take(d: &mut Decoder, types: &[&[Type]]) -> Result<Self> {
        let form = Self {
            geometry: Geometry::take(d)?,
            by_texel: d.require(&[("b", false), ("p", true)])?,
            outside: d.choice(OUTSIDE).unwrap_or(Outside::Trap),
            ty: d.ty(types)?,
            lanes: d.choice(&[("v2", 2), ("v4", 4)]).unwrap_or(1),
        };
        if form.geometry.cube {
            return Err(d.unsupported());
        }
        d.allow_wider_registers();
        Ok(form)
    }

    fn whole(&self) -> Ty {
        Ty::of(self.ty).times(self.lanes as u32)
    }

    /// Takes the place, and gives the first inputs of a [`Touch`].
    fn locate(&self, d: &mut Decoder, index: usize) -> Result<Vec<Input>> {
        let place = self.geometry.place(d, index, Type::S32)?;
        let (handle, outside) = (place[0], self.outside);
        let bytes = (!self.by_texel).then_some(self.whole().bits() / 8);
        let address = d.compute(Locate { bytes, outside }, Type::U64, place);
        Ok(vec![Input::address(address.operand, Space::Global), handle])
    }

    fn write(&self, d: &mut Decoder, touch: Touch) -> Result<()> {
        let mut inputs = self.locate(d, 0)?;
        inputs.extend(d.input_vector(1, self.ty, self.lanes)?);
        d.push(touch, Vec::new(), inputs);
        Ok(())
    }
}

pub fn load(d: &mut Decoder) -> Result<()> {
    let form = Form::take(d, &[UNTYPED])?;
    if form.by_texel {
        return Err(d.unsupported());
    }
    d.any(&["ca", "cg", "cs"]);
    let (ty, volatile) = (form.whole(), d.flag("cv"));
    let inputs = form.locate(d, 1)?;
    let outputs = d.output_vector(0, form.ty, form.lanes)?;
    d.push(Touch::Load { ty, volatile }, outputs, inputs);
    Ok(())
}

pub fn store(d: &mut Decoder) -> Result<()> {
    let form = Form::take(d, &[UNTYPED])?;
    d.any(&["wb", "cg", "cs", "wt"]);
    match (form.by_texel, form.ty) {
        (false, _) => form.write(d, Touch::Store),
        (true, Type::B32) => form.write(d, Touch::StoreTexel),
        (true, _) => Err(d.unsupported()),
    }
}

pub fn reduce(d: &mut Decoder) -> Result<()> {
    let form = Form::take(d, &[WIDE_INTEGERS, &[Type::B32, Type::B64]])?;
    let names = d.require(REDUCTIONS)?;
    let stated = [names[usize::from(ir::is_signed(form.ty))]; 2];
    match (form.lanes, form.by_texel) {
        (1, true) => form.write(d, Touch::Reduce(names)),
        (1, false) => form.write(d, Touch::Reduce(stated)),
        _ => Err(d.unsupported()),
    }
}

impl Operation for Locate {
    /// A trap ends the whole launch, so no thread can tell when it came.
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let image = Image::new(b, x[0]);
        let (level, texel_bytes) = (image.level(int(0)), image.texel_bytes());
        let (mut index, mut size) = ([int(0), int(0), x[1]], level.size);
        index[..x.len() - 2].copy_from_slice(&x[2..]);
        // From here x counts whole accesses, which drops the low bits of a misaligned one.
        if let Some(bytes) = self.bytes {
            index[0] = b.binary("ashr", index[0], int(bytes.ilog2()));
            size[0] = b.lshr(b.mul(size[0], texel_bytes), int(bytes.ilog2()));
        }
        if self.outside == Outside::Clamp {
            index = [0, 1, 2].map(|axis| clamp_index(b, index[axis], size[axis]));
        }
        let inside = is_inside(b, index, size);
        if self.outside == Outside::Trap {
            b.when(b.not(inside), || {
                b.call("trap", Ty::VOID, &[]);
            });
        }
        let offset = b.mul(index[0], self.bytes.map_or(texel_bytes, int));
        let address = level.address(b, widen(b, offset), index[1], index[2]);
        vec![b.select(inside, address, address.like(0))]
    }
}

impl Operation for Touch {
    fn meaning(&self) -> Meaning {
        Meaning::Access(match self {
            Self::Load { volatile: true, .. } => Access::Observe,
            Self::Load { .. } => Access::Load,
            _ => Access::Store,
        })
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let (pointer, handle, values) = (x[0], x[1], &x[2..]);
        let address = b.cast("ptrtoint", pointer, Ty::I64);
        let inside = b.nonzero(address);
        // A row starts at a multiple of a texel's size, which may be less than the access's.
        let place = format!("{pointer}, align 1");
        match *self {
            Self::Load { ty, volatile } => {
                let kind = if volatile { "volatile " } else { "" };
                let loaded = b.variable(ty.constant(0));
                b.when(inside, || {
                    loaded.set(b.assign(ty, format_args!("load {kind}{ty}, {place}")));
                });
                return b.elements(loaded.get());
            }
            Self::Store => b.when(inside, || {
                b.line(format_args!("store {}, {place}", b.vector(values)));
            }),
            Self::StoreTexel => b.when(inside, || {
                let name = format!("texel.{}", values.len());
                let arguments = [&[handle, address], values].concat();
                b.routine(&name, Ty::VOID, &arguments, |b, x| {
                    Image::new(b, x[0]).store(x[1], &x[2..]);
                    Ty::VOID.undefined()
                });
            }),
            Self::Reduce([unsigned, signed]) => {
                let reduce = |name, chosen| {
                    b.when(b.and(inside, chosen), || {
                        let operands = [pointer, values[0]];
                        b.atomic_update(name, operands, Scope::Device, Ordering::Relaxed);
                    });
                };
                if unsigned == signed {
                    reduce(unsigned, inside);
                } else {
                    let is_signed = Image::new(b, handle).holds([Number::Signed]);
                    reduce(unsigned, b.not(is_signed));
                    reduce(signed, is_signed);
                }
            }
        }
        Vec::new()
    }
}
